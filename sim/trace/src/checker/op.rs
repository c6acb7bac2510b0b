//! What a stream or the host does, with every name resolved to the object that it meant at the call.

use smallvec::SmallVec;

use super::finding::{Party, Site};
use crate::program::{Mode, Name, Test};

slotmap::new_key_type! {
    pub(super) struct StreamKey;
    pub(super) struct BufferKey;
    pub(super) struct TimelineKey;
    pub(super) struct MarkKey;
    pub(super) struct EventKey;
    pub(super) struct GraphKey;
    pub(super) struct CollectiveKey;
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Who {
    pub site: Site,
    /// The call that submitted it: `site` itself, or a launch of the graph that captured it.
    pub submitted: Site,
    pub stream: Option<Name>,
    pub label: Option<Name>,
}

impl Who {
    pub fn party(self) -> Party {
        Party {
            site: self.site,
            submitted: self.submitted,
            stream: self.stream,
            label: self.label,
            access: None,
        }
    }
}

/// An access, in bytes from the start of its buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub buffer: BufferKey,
    pub from: u64,
    pub to: u64,
    pub mode: Mode,
    pub through: Name,
}

pub(super) type Touches = SmallVec<[Touch; 3]>;

/// A wait for a flag in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Until {
    pub flag: Touch,
    pub test: Test,
    pub value: u64,
}

impl Until {
    pub fn accepts(&self, value: u64) -> bool {
        self.test.passes(value, self.value, self.flag.to - self.flag.from)
    }
}

/// Why a stream waits for a mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edge {
    /// Whether a statement asks for it, and not the default stream's rule or a graph launch.
    pub written: bool,
    /// Whether its site is on trial as a redundant wait.
    pub judged: bool,
}

impl Edge {
    pub const IMPLIED: Self = Self { written: false, judged: false };
    pub const WRITTEN: Self = Self { written: true, judged: false };
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Work {
        label: Option<Name>,
        touches: Touches,
    },
    Allocate(BufferKey),
    Free(BufferKey),
    Signal(TimelineKey, u64),
    Await(TimelineKey, u64),
    Expect(TimelineKey, u64),
    Post(Touch, u64),
    Until(Until),
    /// A callback that never returns.
    Hang,
    /// A callback's driver call, which is refused.
    Forbidden,
    Record(MarkKey),
    Wait(MarkKey, Edge),
    /// The stream has no more work.
    Retire,
}

impl Op {
    /// Work that touches the given regions, less the empty ones.
    pub fn work(label: Option<Name>, touches: impl IntoIterator<Item = Touch>) -> Self {
        Self::Work { label, touches: touches.into_iter().filter(|touch| touch.from < touch.to).collect() }
    }
}
