//! A command that is kept, so that it can be part of a graph.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;
use smallvec::SmallVec;

use super::{Argument, Command, Mode, Piece, RawKernel, RawStream, Record, Region, Use, Work};
use crate::error::Site;
use crate::{Grid, Kernel, Name};

/// Which commands a backend can [build a graph](super::Backend::build_graph) of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GraphNodes {
    /// It builds none.
    None,
    /// Launches, which then cannot be changed.
    FixedLaunches,
    /// Launches, single copies within the device or to and from pinned memory, and aligned fills of 1, 2 or 4 bytes. Each
    /// can be [changed](super::Backend::update_graph) to another of its kind.
    Changeable,
}

/// One command of a graph.
#[derive(Clone, Debug)]
pub struct Node {
    name: Name,
    location: Site,
    takes: Option<Duration>,
    uses: Vec<Use>,
    work: Kept,
    args: Vec<KeptArgument>,
    /// The scalars one after another, or a fill's pattern.
    bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Kept {
    Launch(Kernel, RawKernel, Grid),
    Copy([Piece; 1]),
    Fill(Region),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum KeptArgument {
    Buffer(Region, Mode),
    Scalar(usize),
}

/// The work of a node, while it borrows from the caller.
#[derive(Clone, Copy)]
pub(crate) enum NodeWork<'a> {
    Launch(&'a Kernel, RawKernel, Grid, &'a [Argument<'a>]),
    Copy(Piece),
    Fill(Region, &'a [u8]),
}

impl NodeWork<'_> {
    /// Whether a graph on `device` can hold it.
    #[inline]
    pub fn fits(self, nodes: GraphNodes, device: u32) -> bool {
        match self {
            Self::Launch(..) => nodes != GraphNodes::None,
            _ if nodes != GraphNodes::Changeable => false,
            Self::Copy(Piece::Copy(from, to)) => {
                from.memory.device() == device && to.memory.device() == device
            }
            Self::Copy(piece) => !piece.is_pageable(),
            Self::Fill(to, pattern) => {
                matches!(pattern.len(), 1 | 2 | 4) && to.offset.is_multiple_of(pattern.len())
            }
        }
    }

    /// A hash of what a graph cannot change, and of all that a driver could refuse it for.
    #[inline]
    pub fn shape(self, nodes: GraphNodes) -> u64 {
        /// Every driver takes so many blocks along each axis.
        const FEW_BLOCKS: u32 = 65_535;
        let mut hasher = FxHasher::default();
        match self {
            Self::Launch(kernel, loaded, grid, args) => {
                let is_fixed = nodes != GraphNodes::Changeable;
                (kernel.name(), loaded.bits(), grid.threads, grid.shared_bytes).hash(&mut hasher);
                if is_fixed
                    || grid.blocks[1].max(grid.blocks[2]) > FEW_BLOCKS
                    || grid.blocks[0] > i32::MAX as u32
                {
                    grid.blocks.hash(&mut hasher);
                }
                args.iter().filter(|_| is_fixed).for_each(|arg| match arg {
                    Argument::Buffer(region, _) => region.hash(&mut hasher),
                    Argument::Scalar(bytes) => bytes.hash(&mut hasher),
                });
            }
            Self::Copy(piece) => (1, std::mem::discriminant(&piece)).hash(&mut hasher),
            Self::Fill(_, pattern) => (2, pattern.len()).hash(&mut hasher),
        }
        hasher.finish()
    }
}

impl Node {
    /// Shows it as a command on `stream`, with no wait and no event.
    pub fn with_command<R>(&self, stream: RawStream, look: impl FnOnce(Command<'_>) -> R) -> R {
        let mut bytes = &self.bytes[..];
        let args = self.args.iter().map(|arg| match *arg {
            KeptArgument::Buffer(region, mode) => Argument::Buffer(region, mode),
            KeptArgument::Scalar(len) => {
                Argument::Scalar(bytes.split_off(..len).expect("each scalar's bytes were kept"))
            }
        });
        let args: SmallVec<[_; 16]> = args.collect();
        let work = match self.work {
            Kept::Launch(ref kernel, loaded, grid) => Work::Launch { kernel, loaded, grid, args: &args },
            Kept::Copy(ref piece) => Work::Copies(piece),
            Kept::Fill(to) => Work::Fill { to, pattern: &self.bytes },
        };
        let Self { ref name, location, takes, ref uses, .. } = *self;
        look(Command { stream, waits: &[], work, record: Record::No, name, location, takes, uses })
    }

    /// A node for `set` to fill in.
    pub(crate) fn blank(location: Site) -> Self {
        let work = Kept::Fill(Region::new(super::RawMemory::new(0, 0), 0, 0));
        Self {
            name: "".into(),
            location,
            takes: None,
            uses: Vec::new(),
            work,
            args: Vec::new(),
            bytes: Vec::new(),
        }
    }

    /// Makes it another command, in the storage that it has. Returns the kernel that it gives up, which is the user's to drop.
    #[inline]
    pub(crate) fn set(
        &mut self,
        label: (&Name, Site, Option<Duration>),
        uses: &[Use],
        work: NodeWork<'_>,
    ) -> Option<Kernel> {
        (self.name, self.location, self.takes) = (label.0.clone(), label.1, label.2);
        self.uses.clear();
        self.args.clear();
        self.bytes.clear();
        let kept = match work {
            NodeWork::Launch(kernel, loaded, grid, args) => {
                self.uses.extend_from_slice(uses);
                self.args.extend(args.iter().map(|arg| match *arg {
                    Argument::Buffer(region, mode) => KeptArgument::Buffer(region, mode),
                    Argument::Scalar(bytes) => {
                        self.bytes.extend_from_slice(bytes);
                        KeptArgument::Scalar(bytes.len())
                    }
                }));
                if let Kept::Launch(old, old_loaded, old_grid) = &mut self.work
                    && old.id() == kernel.id()
                {
                    (*old_loaded, *old_grid) = (loaded, grid);
                    return None;
                }
                Kept::Launch(kernel.clone(), loaded, grid)
            }
            NodeWork::Copy(piece) => Kept::Copy([piece]),
            NodeWork::Fill(to, pattern) => {
                self.bytes.extend_from_slice(pattern);
                Kept::Fill(to)
            }
        };
        match std::mem::replace(&mut self.work, kept) {
            Kept::Launch(kernel, ..) => Some(kernel),
            _ => None,
        }
    }

    pub(crate) fn label(&self) -> (&Name, Site) {
        (&self.name, self.location)
    }

    pub(crate) fn is_launch(&self) -> bool {
        matches!(self.work, Kept::Launch(..))
    }

    /// Whether a real driver would be given the same. With `checked`, whether a simulated one would.
    #[inline]
    pub(crate) fn is_same(&self, other: &Self, checked: bool) -> bool {
        let is_same_work = match (&self.work, &other.work) {
            (Kept::Launch(ours, loaded, grid), Kept::Launch(theirs, other_loaded, other_grid)) => {
                (loaded, grid) == (other_loaded, other_grid) && (!checked || ours.id() == theirs.id())
            }
            (Kept::Copy(ours), Kept::Copy(theirs)) => ours == theirs,
            (Kept::Fill(ours), Kept::Fill(theirs)) => ours == theirs,
            _ => false,
        };
        let access = |used: &Use| (used.region, used.mode);
        let is_same_to_check = || {
            (&self.name, self.takes) == (&other.name, other.takes)
                && self.uses.iter().map(access).eq(other.uses.iter().map(access))
        };
        is_same_work
            && self.args == other.args
            && self.bytes == other.bytes
            && (!checked || is_same_to_check())
    }
}
