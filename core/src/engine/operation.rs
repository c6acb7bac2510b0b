//! What the engine knows of an operation: its label, the order that was asked for, and what it does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;

use super::host_block::HostBlock;
use super::keys::{ObjectKey, TimelineKey, TransferKey};
use super::order::Point;
use crate::backend::{Argument, Mode, Piece, RawEvent, RawGraph, RawKernel, Region, Shape, Use};
use crate::error::Site;
use crate::sync::ThreadToken;
use crate::{Context, Error, Grid, Kernel, Name, Result};

/// User code that is due.
pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// Where a failure is left for the handles of its operation. The handles own it, so the engine keeps no
/// history of failures.
pub(crate) type Outcome = Arc<OnceLock<Error>>;

#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub name: Name,
    pub site: Site,
    pub takes: Option<Duration>,
    pub may_block: bool,
    /// It is part of a call that returns its failure, so the failure goes no further.
    pub only_orders: bool,
}

impl Label {
    #[inline]
    #[track_caller]
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            name: name.into(),
            site: std::panic::Location::caller(),
            takes: None,
            may_block: false,
            only_orders: false,
        }
    }
}

/// The order that the user asked for, beyond the accesses. Failure travels along all of it.
#[derive(Debug, Default)]
pub(crate) struct Constraints {
    pub after: Vec<(Point, Option<Outcome>)>,
    pub waits: Vec<(TimelineKey, u64)>,
    pub signals: Vec<(TimelineKey, u64)>,
}

/// What sort of work an operation is, for the counters and for the choice to record an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Nothing,
    Launch,
    Copy,
    Upload,
    Download,
    Fill,
    Graph,
    Timestamp,
    /// A closure that the submitting thread runs.
    Run,
    /// A closure that may run later, on another thread.
    Defer,
}

pub(crate) type Deferred = Box<dyn FnOnce(&Context<'_>) -> Result<()> + Send>;

/// An operation's work, in a form that can wait on the host.
#[derive(Default)]
pub(crate) enum Task {
    #[default]
    Nothing,
    Plain(Repeatable),
    Transfer {
        download: bool,
        device: Region,
        host: HostBlock,
        /// Where the host memory goes afterwards, if not back to its pool.
        claim: Option<TransferKey>,
    },
    Graph(ObjectKey, RawGraph),
    Replay(Arc<[Recorded]>),
    Timestamp(ObjectKey, Option<RawEvent>),
    /// The work stays with a thread that waits for its turn.
    Caller(ThreadToken),
    Defer(Option<Deferred>, Vec<Use>),
    /// A launch whose kernel a helper must load first, with the shapes of its arguments.
    Unloaded(Box<Launch>, Vec<Shape>),
}

pub(crate) struct Launch {
    pub kernel: Kernel,
    pub loaded: RawKernel,
    pub grid: Grid,
    pub args: Vec<OwnedArgument>,
}

impl Launch {
    pub fn arguments(&self) -> SmallVec<[Argument<'_>; 16]> {
        let borrowed = self.args.iter().map(|arg| match *arg {
            OwnedArgument::Buffer(region, mode) => Argument::Buffer(region, mode),
            OwnedArgument::Scalar(ref bytes) => Argument::Scalar(bytes),
        });
        borrowed.collect()
    }
}

pub(crate) enum OwnedArgument {
    Buffer(Region, Mode),
    Scalar(SmallVec<[u8; 16]>),
}

/// Work that can be issued any number of times.
pub(crate) enum Repeatable {
    Launch(Box<Launch>),
    Copy { from: Region, to: Region },
    Copies(Vec<Piece>),
    Fill { to: Region, pattern: SmallVec<[u8; 16]> },
}

impl Repeatable {
    /// Points it at other device memory.
    pub fn relocate(&mut self, place: impl Fn(Region) -> Region) {
        let relocate = |region: &mut Region| *region = place(*region);
        match self {
            Self::Launch(launch) => launch.args.iter_mut().for_each(|arg| match arg {
                OwnedArgument::Buffer(region, _) => relocate(region),
                OwnedArgument::Scalar(_) => {}
            }),
            Self::Copy { from, to } => [from, to].into_iter().for_each(relocate),
            Self::Copies(pieces) => pieces.iter_mut().for_each(|piece| match piece {
                Piece::Copy(from, to) => [from, to].into_iter().for_each(relocate),
                Piece::Upload(_, region) | Piece::Download(region, _) => relocate(region),
            }),
            Self::Fill { to, .. } => relocate(to),
        }
    }
}

/// One command of a graph on a backend that has none of its own.
pub(crate) struct Recorded {
    pub label: Label,
    pub uses: Vec<Use>,
    pub work: Repeatable,
}

impl Task {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Nothing => Kind::Nothing,
            Self::Plain(Repeatable::Launch(_)) => Kind::Launch,
            Self::Plain(Repeatable::Copy { .. }) => Kind::Copy,
            Self::Plain(Repeatable::Copies(pieces)) => {
                match pieces.iter().rfind(|piece| !matches!(piece, Piece::Copy(..))) {
                    Some(Piece::Download(..)) => Kind::Download,
                    Some(_) => Kind::Upload,
                    None => Kind::Copy,
                }
            }
            Self::Plain(Repeatable::Fill { .. }) => Kind::Fill,
            Self::Transfer { download: true, .. } => Kind::Download,
            Self::Transfer { .. } => Kind::Upload,
            Self::Graph(..) | Self::Replay(_) => Kind::Graph,
            Self::Timestamp(..) => Kind::Timestamp,
            Self::Caller(_) => Kind::Run,
            Self::Defer(..) => Kind::Defer,
            Self::Unloaded(..) => Kind::Defer,
        }
    }

    /// How many commands the driver gets for it.
    pub fn pieces(&self) -> usize {
        match self {
            Self::Plain(Repeatable::Copies(pieces)) => pieces.len(),
            Self::Replay(commands) => commands.len(),
            _ => 1,
        }
    }

    /// The driver object that must outlive the task.
    pub fn object(&self) -> Option<ObjectKey> {
        match self {
            Self::Graph(key, _) | Self::Timestamp(key, _) => Some(*key),
            _ => None,
        }
    }
}
