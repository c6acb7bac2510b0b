//! What the driver keeps for each of its objects.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tidelock::HostBody;
use tidelock_trace::capture::{Point, Recorded};

use super::bytes::{BlockKey, Place};
use super::error::Error;
use super::handles::{Id, Memory, Span};
use super::queue::{Bound, NodeKey, Work};
use crate::program::{StreamKind, Test};

#[derive(Default)]
pub(crate) struct Device {
    pub legacy: Option<Id>,
    pub streams: Vec<Id>,
    /// The last commands of destroyed streams, and whether each stream was blocking.
    pub orphans: Vec<(NodeKey, bool)>,
    pub used_bytes: usize,
    /// Why the device failed.
    pub lost: Option<Error>,
}

pub(crate) struct StreamState {
    pub device: u32,
    pub kind: StreamKind,
    pub lane: u32,
    /// The last command. Like every node key, it stands for finished work once it has left the queue.
    pub tail: NodeKey,
    /// Nothing starts on this OpenCL queue until it is flushed (O3).
    pub needs_flush: bool,
    /// What holds the commands since the last flush.
    pub gate: Option<NodeKey>,
    /// Where queues are bounded, the command that each entry lasts until.
    pub entries: VecDeque<NodeKey>,
}

pub(crate) struct EventState {
    pub device: u32,
    pub timed: bool,
    pub snapshot: Snapshot,
}

#[derive(Clone)]
pub(crate) enum Snapshot {
    Unrecorded,
    Recorded { stream: Id, node: NodeKey, time_ns: Option<Arc<AtomicU64>> },
    Captured(Point),
}

impl EventState {
    pub fn node(&self) -> NodeKey {
        match self.snapshot {
            Snapshot::Recorded { node, .. } => node,
            Snapshot::Unrecorded | Snapshot::Captured(_) => NodeKey::default(),
        }
    }

    /// The work that notes the time for a record of this event, and where it notes it.
    pub fn stamp(&self) -> (Work, Option<Arc<AtomicU64>>) {
        let time_ns = self.timed.then(Arc::<AtomicU64>::default);
        (time_ns.clone().map_or(Work::Join, Work::Stamp), time_ns)
    }
}

impl From<&Snapshot> for Recorded {
    fn from(snapshot: &Snapshot) -> Self {
        match *snapshot {
            Snapshot::Unrecorded => Self::Never,
            Snapshot::Recorded { .. } => Self::Outside,
            Snapshot::Captured(point) => Self::At(point),
        }
    }
}

pub(crate) struct Allocation {
    /// `None` for pinned host memory.
    pub device: Option<u32>,
    pub len: usize,
    pub block: BlockKey,
    /// It counts against its device's capacity.
    pub committed: bool,
    /// For memory that a graph allocates at each launch: whether it is allocated now (C61).
    pub in_graph: Option<bool>,
    /// A kernel or a copy may have written values to it that were not known when it was submitted.
    pub is_opaque: bool,
}

/// Pinned memory that a runtime knows by its address.
pub(crate) struct SharedMemory {
    pub memory: Memory,
    /// A copy has been given it since the host last took it back.
    pub lent: bool,
}

#[derive(Clone)]
pub(crate) enum GraphNode {
    Work(Work, u64),
    Record(Id),
    Wait(Id),
}

/// What a capture has recorded.
#[derive(Default)]
pub(crate) struct Recording {
    /// How many launches it has had.
    pub launches: u32,
    /// Each step, and the earlier steps that it follows.
    pub steps: Vec<(GraphNode, [Option<usize>; 2])>,
    /// The memory that the graph allocates, and whether it frees it too.
    pub memory: Vec<(Id, bool)>,
}

pub(crate) struct GraphState {
    pub recording: Recording,
    /// The end of its last launch, which the next one follows on any stream.
    pub last_launch: NodeKey,
}

pub(crate) struct Group {
    pub body: Arc<HostBody>,
    /// For each rank: how many of the open rounds it has joined.
    pub joined: Vec<usize>,
    /// The rounds that still lack a rank, oldest first.
    pub open: VecDeque<Round>,
}

pub(crate) struct Round {
    /// One command that is last on every rank's stream. Each missing rank holds it.
    pub node: NodeKey,
    /// For each rank that has joined: its device and its arguments.
    pub ranks: Vec<Option<(u32, Vec<Bound>)>>,
}

/// Bytes that streams post values to, and wait on.
pub(crate) struct Flag {
    pub span: Span,
    pub place: Place,
    /// What it held when the driver last looked.
    pub value: u64,
    /// Whether the checker knows how it came by that.
    pub is_told: bool,
    pub posts: VecDeque<(NodeKey, u64)>,
}

/// A stream's wait for a flag.
#[derive(Clone, Copy)]
pub(crate) struct Gate {
    /// It is open to question once this has finished.
    pub reached: NodeKey,
    /// Held until the flag passes.
    pub node: NodeKey,
    pub flag: (Id, usize),
    pub test: Test,
    pub value: u64,
}
