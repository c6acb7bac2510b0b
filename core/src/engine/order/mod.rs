//! Ordering: who touched which bytes last, what each stream follows, and the fewest waits and events.
//!
//! It uses no other part of the engine. An operation is a position on its stream.

mod capture;
mod clock;
mod deps;
mod habits;
mod hazards;
mod history;
mod labels;
mod marks;
mod streams;
mod tree;
mod waits;

use slotmap::SlotMap;

pub(crate) use capture::Recorder;
pub(crate) use clock::{Clock, Frontier, Point, Slot};
pub(crate) use deps::{Dep, Why};
pub(crate) use hazards::Hazard;
pub(crate) use history::{Follower, History, Tracked};
pub(crate) use marks::{LateMark, Pin};
pub(crate) use waits::Fence;

use crate::Stats;

/// A stream that nothing waits for still gets an event after this many operations.
const LONGEST_PERIOD: u64 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub precise: bool,
    pub max_in_flight: u64,
    /// The most entries that a stream may have in the driver's queue: its operations, waits, events and pieces.
    pub max_queued: u64,
}

pub(crate) struct Order {
    settings: Settings,
    mark_period: u64,
    /// Indexed by slot. Points name slots, which outlive their streams, so this is no arena.
    streams: Vec<streams::Stream>,
    free_slots: Vec<Slot>,
    live_streams: usize,
    closing_streams: usize,
    /// How many were left after a new stream last had them polled.
    closing_after_poll: usize,
    /// What the host has seen finish.
    finished: Clock,
    /// Operations marked `may_block` that may not have finished.
    blocking: Frontier,
    habits: habits::Habits,
    marks: SlotMap<streams::MarkKey, marks::Mark>,
    /// For each device, the marks whose events are free.
    spare_marks: Vec<Vec<streams::MarkKey>>,
    /// Streams that have gone a while without a poll.
    polls_due: Vec<Slot>,
    /// The count of records at which to consider polling every stream, and at which that was last done.
    look_at: u64,
    all_polled_at: u64,
    waits: u64,
    records: u64,
}

impl Order {
    pub fn new(settings: Settings, devices: usize) -> Self {
        Self {
            settings,
            // With too few marks in flight, back-pressure would drain the stream each time.
            mark_period: (settings.max_in_flight / 4).min(settings.max_queued / 3).clamp(1, LONGEST_PERIOD),
            streams: Vec::new(),
            free_slots: Vec::new(),
            live_streams: 0,
            closing_streams: 0,
            closing_after_poll: 0,
            finished: Clock::default(),
            blocking: Frontier::default(),
            habits: habits::Habits::new(),
            marks: SlotMap::default(),
            spare_marks: vec![Vec::new(); devices],
            polls_due: Vec::new(),
            look_at: 0,
            all_polled_at: 0,
            waits: 0,
            records: 0,
        }
    }

    pub fn count(&self, stats: &mut Stats) {
        (stats.waits, stats.records, stats.live_events) = (self.waits, self.records, self.marks.len() as u64);
        stats.live_streams = (self.live_streams + self.closing_streams) as u64;
        stats.in_flight = self.slots().map(|slot| self.in_flight(slot)).sum();
    }

    /// Panics if the state contradicts itself.
    pub fn check_invariants(&self) {
        self.check_streams();
        self.check_marks();
    }

    /// About how much `check_invariants` looks at.
    pub fn size(&self) -> usize {
        self.streams.len() + self.marks.len()
    }
}
