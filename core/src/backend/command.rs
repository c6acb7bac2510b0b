//! What the runtime asks a backend to put on a stream.

use std::panic::Location;
use std::time::Duration;

use super::{HostMemory, HostRegion, Mode, RawEvent, RawGraph, RawKernel, RawStream, Region, Use};
use crate::{Grid, Kernel};

/// Waits, then work, then perhaps an event, all on one stream.
#[derive(Debug)]
#[non_exhaustive]
pub struct Command<'a> {
    /// Where it all goes.
    pub stream: RawStream,
    /// Recorded events, of any device, that the work and all later work on the stream must follow.
    pub waits: &'a [RawEvent],
    /// What to do.
    pub work: Work<'a>,
    /// Whether an event must follow the work.
    pub record: Record,
    /// The operation's name, for diagnostics.
    pub name: &'a str,
    /// Where the operation was submitted, for diagnostics.
    pub location: &'static Location<'static>,
    /// How long a simulated device should take, if the user said.
    pub takes: Option<Duration>,
    pub(crate) uses: &'a [Use],
}

impl Command<'_> {
    /// The device bytes that the work touches, none of them empty, for backends that check.
    pub fn accesses(&self) -> impl Iterator<Item = (Region, Mode)> {
        self.uses.iter().filter(|used| used.region.on_host().is_none()).map(|used| (used.region, used.mode))
    }
}

/// Whether [`Backend::submit`](super::Backend::submit) must return an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    /// No event.
    No,
    /// A new event.
    New,
    /// An event of this device that the runtime no longer needs, finished or not, comes with the request. The backend
    /// records it again, or releases it and makes another. If the call fails, it stays the runtime's.
    Reuse(RawEvent),
}

/// The work of a command. Copies and fills are never empty, and a grid always has threads.
#[derive(Debug)]
#[non_exhaustive]
pub enum Work<'a> {
    /// Only the waits and the event.
    Nothing,
    /// As `Nothing`, for a real driver: user code has just put work with the command's accesses on the
    /// stream.
    Foreign,
    /// A kernel launch.
    #[non_exhaustive]
    Launch {
        /// The kernel's description.
        kernel: &'a Kernel,
        /// What [`Backend::load`](super::Backend::load) made of it on this device.
        loaded: RawKernel,
        /// The shape of the launch.
        grid: Grid,
        /// The arguments, which are valid only during the call.
        args: &'a [Argument<'a>],
    },
    /// A copy between regions of one size that do not overlap. One of them may be on another device.
    #[non_exhaustive]
    Copy {
        /// The source.
        from: Region,
        /// The target.
        to: Region,
    },
    /// Repeats a pattern of 1 to 128 bytes, whose length divides the region's.
    #[non_exhaustive]
    Fill {
        /// The target. Its offset may have any alignment.
        to: Region,
        /// The pattern, which is valid only during the call.
        pattern: &'a [u8],
    },
    /// Copies the first `to.len` bytes of host memory to the device.
    #[non_exhaustive]
    Upload {
        /// The source.
        from: Host<'a>,
        /// The target.
        to: Region,
    },
    /// Copies device memory to the first `from.len` bytes of host memory.
    #[non_exhaustive]
    Download {
        /// The source.
        from: Region,
        /// The target.
        to: Host<'a>,
    },
    /// Launches a graph from [`Backend::end_capture`](super::Backend::end_capture) or [`Backend::build_graph`](super::Backend::build_graph).
    Graph(RawGraph),
    /// One or more copies, in any order. None writes what another reads or writes.
    Copies(&'a [Piece]),
}

/// One copy among [several](Work::Copies). Its two sides have one size. Its host memory stays in place until the
/// command has finished, and meanwhile is written only by commands that are ordered with this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// From the first to the second. One of them may be on another device.
    Copy(Region, Region),
    /// From the host to the device.
    Upload(HostRegion, Region),
    /// From the device to the host.
    Download(Region, HostRegion),
}

impl Piece {
    /// At most one side is on the host.
    pub(crate) fn between(from: Region, to: Region) -> Self {
        match (from.on_host(), to.on_host()) {
            (Some(from), _) => Self::Upload(from, to),
            (_, Some(to)) => Self::Download(from, to),
            _ => Self::Copy(from, to),
        }
    }

    pub(crate) fn is_pageable(&self) -> bool {
        matches!(self, Self::Upload(host, _) | Self::Download(_, host) if !host.pinned)
    }
}

/// One argument of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Argument<'a> {
    /// Device memory. The kernel may touch less of it; [`Command::accesses`] says what.
    Buffer(Region, Mode),
    /// A value's bytes, which may have any alignment.
    Scalar(&'a [u8]),
}

/// The host side of a transfer. It stays in place and untouched until the command has finished.
#[derive(Debug)]
pub enum Host<'a> {
    /// Memory from [`Backend::alloc_host`](super::Backend::alloc_host).
    Pinned(&'a mut dyn HostMemory),
    /// Ordinary memory, used when the pinned budget is spent. The call may block.
    Pageable(&'a mut [u8]),
}
