//! Scheduling: held work and each stream's turn, timelines, watchers, and failure and its spread.
//!
//! It reads the ordering part, and changes nothing there.

mod failure;
mod held;
mod timelines;
mod watch;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

pub(crate) use failure::Loss;
pub(crate) use held::{Claim, Share};
pub(crate) use timelines::Reach;
pub(crate) use watch::{Registration, Wants};

use super::keys::TimelineKey;
use super::operation::{Constraints, Label, Outcome, Task};
use super::order::{Order, Point, Slot, Tracked};
use crate::backend::{BufferKey, Use};
use crate::sync::ThreadToken;
use crate::{Error, Stats};

/// What stands at the front of a stream. One thread issues on a stream at a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Everything submitted has been issued.
    #[default]
    Clear,
    /// A thread is in the driver with the next operation.
    Issuing,
    /// A thread is in user code for the next operation.
    Running(ThreadToken),
    /// The next operation waits for timeline values whose signals are not issued.
    Gated,
    /// The next operation follows one that is not issued.
    Behind(Point),
    /// The next operation waits for room under the limit on work in flight.
    Throttled,
    /// The next operation is in the queue of ready work.
    Ready,
    /// The next operation is a closure, in the queue of those that are ready.
    ReadyClosure,
    /// The next operation is ready, and the thread that submitted it will issue it.
    Reserved(ThreadToken),
}

/// An operation that waits on the host.
pub(crate) struct Held {
    pub label: Label,
    pub uses: Vec<Use>,
    pub tracked: Tracked,
    pub constraints: Constraints,
    pub task: Task,
    pub outcome: Outcome,
    /// Why it will be skipped, if that is known already.
    pub failure: Option<Error>,
    /// How many of its timeline waits are registered, once it has come to the front.
    open_gates: Option<usize>,
}

impl Held {
    pub fn new(label: Label, uses: &[Use], tracked: Tracked, constraints: Constraints, task: Task) -> Self {
        let (uses, outcome) = (uses.to_vec(), Outcome::default());
        Self { label, uses, tracked, constraints, task, outcome, failure: None, open_gates: None }
    }
}

/// A stream whose first held operation can be issued.
struct Ready {
    slot: Slot,
    /// The thread that made it ready, once that has let go of the lock.
    thread: Option<ThreadToken>,
    /// That thread may never issue it.
    left: bool,
}

#[derive(Default)]
struct Stream {
    device: u32,
    turn: Turn,
    /// A thread waits for the turn to change.
    watched: bool,
    /// It is among the suspects.
    suspected: bool,
    held: VecDeque<Held>,
    /// Other streams that are `Behind` a position here.
    followers: BinaryHeap<Reverse<(u64, Slot)>>,
    signals: VecDeque<(u64, TimelineKey, u64)>,
    footprints: VecDeque<failure::Footprint>,
    /// The uses of those, one after another.
    footprint_uses: VecDeque<Use>,
    watchers: watch::Watchers,
    /// The first failure that no `synchronize` has reported.
    unreported: Option<Error>,
    /// If the device was lost, the last position that is known to have succeeded.
    lost_after: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Schedule {
    /// Indexed by slot.
    streams: Vec<Stream>,
    /// What any thread could issue, and what needs one that may run user code.
    ready: VecDeque<Ready>,
    ready_closures: VecDeque<Slot>,
    /// Streams whose wait may have closed a cycle.
    suspects: Vec<Slot>,
    /// How many streams have those turns.
    throttled: usize,
    gated: usize,
    timelines: SlotMap<TimelineKey, timelines::Timeline>,
    /// For each promised buffer, the timeline that reaches 1 when it is filled.
    gates: FxHashMap<BufferKey, TimelineKey>,
    failures: failure::Failures,
    watch: watch::Watch,
    /// Set when there may be something for the end of a call to do.
    needs_attention: bool,
    /// Rises whenever a waiting thread might have to look again.
    epoch: u64,
}

impl Schedule {
    pub fn new(devices: usize) -> Self {
        Self { failures: failure::Failures::new(devices), ..Self::default() }
    }

    pub fn open_stream(&mut self, slot: Slot, device: u32) {
        self.streams.resize_with(self.streams.len().max(slot.index() + 1), Stream::default);
        let old = &mut self.streams[slot.index()];
        // Callbacks of the slot's last stream may still be due.
        *old = Stream {
            device,
            watchers: std::mem::take(&mut old.watchers),
            suspected: old.suspected,
            ..Stream::default()
        };
    }

    /// Tells waiting threads to look again.
    #[inline]
    pub fn changed(&mut self) {
        self.epoch += 1;
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.needs_attention
    }

    #[inline]
    pub fn set_needs_attention(&mut self, needs_attention: bool) {
        self.needs_attention = needs_attention;
    }

    /// Whether the drop of a signaller could make held work ready.
    pub fn has_gated_work(&self) -> bool {
        self.gated > 0
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.live_timelines = self.timelines.len() as u64;
        stats.held = self.streams.iter().map(|stream| stream.held.len() as u64).sum();
    }

    /// Panics if the state contradicts itself.
    pub fn check_invariants(&self, order: &Order) {
        self.check_turns(order);
        self.check_timelines(order);
        self.check_failures();
    }

    /// About how much `check_invariants` looks at.
    pub fn size(&self) -> usize {
        self.timelines.values().map(timelines::Timeline::size).sum::<usize>() + self.failures.size()
    }
}
