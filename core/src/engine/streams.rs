//! The life of a stream: its slot, its positions, and whose turn it is to issue on it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::clock::{Clock, Frontier, MAX_STREAMS, Point, Slot};
use super::failure::Footprint;
use super::host_pool::HostBlock;
use super::labels::Labels;
use super::{Chore, Dep, Engine, Held, MarkKey, ThreadToken, TimelineKey, TransferKey, watch};
use crate::backend::RawStream;

use crate::{Error, Name, Result};

/// What stands at the front of a stream. One thread issues on a stream at a time, and this is its claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// Everything submitted has been issued.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Open,
    /// Its handles are gone, but not its work.
    Closing,
    Gone,
}

/// A wait that was sent to the driver, kept until its operation finishes so that it can be explained.
#[derive(Clone, Copy, Debug)]
pub(super) struct WaitNote {
    pub position: u64,
    pub event_at: u64,
    pub dep: Dep,
}

pub(super) struct Stream {
    pub name: Name,
    pub raw: RawStream,
    pub life: Life,
    pub turn: Turn,
    pub submitted: u64,
    pub issued: u64,
    /// The last issued operation, and all that it follows.
    pub clock: Clock,
    /// A thread waits for the turn to change.
    pub watched: bool,
    /// It is among the engine's suspects.
    pub suspected: bool,
    pub held: VecDeque<Held>,
    /// The last position that was held with a resident buffer's copy among its uses.
    pub last_resident_user: u64,
    /// Other streams that are `Behind` a position here.
    pub followers: BinaryHeap<Reverse<(u64, Slot)>>,

    /// The events of unfinished positions, in order.
    pub marks: VecDeque<(u64, MarkKey)>,
    /// The last position that has an event, or has finished.
    pub marked: u64,
    /// Operations since a consumer last had to wait for more than it needed.
    pub calm: u64,
    /// Threads that are recording an event here without holding the turn.
    pub recorders: u32,

    pub labels: Labels,
    pub waits: VecDeque<WaitNote>,
    pub signals: VecDeque<(u64, TimelineKey, u64)>,
    pub lent_host: VecDeque<(u64, HostBlock, Option<TransferKey>)>,
    pub footprints: VecDeque<Footprint>,
    pub watchers: watch::Watchers,
    /// The first failure that no `synchronize` has reported.
    pub unreported: Option<Error>,
    /// If the device was lost, the last position that is known to have succeeded.
    pub lost_after: Option<u64>,
}

impl Stream {
    fn new(name: Name, raw: RawStream, position: u64, watchers: watch::Watchers) -> Self {
        Self {
            name,
            raw,
            life: Life::Open,
            turn: Turn::Clear,
            submitted: position,
            issued: position,
            clock: Clock::default(),
            watched: false,
            suspected: false,
            held: VecDeque::new(),
            last_resident_user: 0,
            followers: BinaryHeap::new(),
            marks: VecDeque::new(),
            marked: position,
            calm: 0,
            recorders: 0,
            labels: Labels::default(),
            waits: VecDeque::new(),
            signals: VecDeque::new(),
            lent_host: VecDeque::new(),
            footprints: VecDeque::new(),
            watchers,
            unreported: None,
            lost_after: None,
        }
    }

    #[inline]
    pub fn device(&self) -> usize {
        self.raw.device() as usize
    }
}

impl Engine {
    pub fn check_room_for_stream(&self) -> Result<()> {
        if self.free_slots.is_empty() && self.streams.len() == MAX_STREAMS {
            return Err(Error::invalid(format!("a runtime can have at most {MAX_STREAMS} streams at once")));
        }
        Ok(())
    }

    pub fn open_stream(&mut self, name: Name, raw: RawStream) -> Result<Slot> {
        self.check_room_for_stream()?;
        self.check_device(raw.device())?;
        self.live_streams += 1;
        let Some(slot) = self.free_slots.pop() else {
            self.streams.push(Stream::new(name, raw, 0, Default::default()));
            return Ok(Slot(self.streams.len() as u16 - 1));
        };
        let old = &mut self.streams[slot.index()];
        // Callbacks of the old stream may still be due.
        *old = Stream::new(name, raw, old.issued, std::mem::take(&mut old.watchers));
        Ok(slot)
    }

    pub fn close_stream(&mut self, slot: Slot) {
        let stream = &mut self.streams[slot.index()];
        if stream.life == Life::Open {
            stream.life = Life::Closing;
            self.live_streams -= 1;
            self.closing_streams += 1;
            self.bury_if_finished(slot);
        }
    }

    /// Destroys a closed stream once nothing of it is left, and frees its slot.
    pub(super) fn bury_if_finished(&mut self, slot: Slot) {
        let stream = &mut self.streams[slot.index()];
        if stream.life != Life::Closing || stream.recorders > 0 || self.finished.get(slot) < stream.submitted
        {
            return;
        }
        stream.life = Life::Gone;
        self.closing_streams -= 1;
        self.closing_after_poll = self.closing_after_poll.min(self.closing_streams);
        // A lost stream keeps its slot, which is how its old completions know that they failed.
        if stream.lost_after.is_none() {
            self.free_slots.push(slot);
        }
        let raw = stream.raw;
        self.disown_failure(slot);
        self.add_chore(Chore::DestroyStream(raw));
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> + use<> {
        (0..self.streams.len() as u16).map(Slot)
    }

    /// Whether a new stream should first look for closed ones that have finished. It does so each time their
    /// number doubles, so that making many costs linear time.
    pub fn is_closing_poll_due(&mut self) -> bool {
        let due = self.closing_streams > 2 * self.closing_after_poll || self.check_room_for_stream().is_err();
        if due {
            self.closing_after_poll = self.closing_streams;
        }
        due
    }

    pub fn closing_slots(&self) -> impl Iterator<Item = Slot> {
        let any = if self.closing_streams > 0 { usize::MAX } else { 0 };
        self.slots().take(any).filter(|slot| self.streams[slot.index()].life == Life::Closing)
    }

    #[inline]
    pub fn turn(&self, slot: Slot) -> Turn {
        self.streams[slot.index()].turn
    }

    /// Asks for the epoch to rise when the operation now being issued on this stream is done.
    pub fn watch_turn(&mut self, slot: Slot) {
        self.streams[slot.index()].watched = true;
    }

    /// Whether a thread that does not have the stream's turn is recording an event on it.
    pub fn is_being_marked(&self, slot: Slot) -> bool {
        self.streams[slot.index()].recorders > 0
    }

    pub fn stream_name(&self, slot: Slot) -> &Name {
        &self.streams[slot.index()].name
    }

    pub fn device_of(&self, slot: Slot) -> u32 {
        self.streams[slot.index()].raw.device()
    }

    pub fn last_submitted(&self, slot: Slot) -> Point {
        slot.at(self.streams[slot.index()].submitted)
    }

    pub fn last_issued(&self, slot: Slot) -> Point {
        slot.at(self.streams[slot.index()].issued)
    }

    #[inline]
    pub fn is_issued(&self, point: Point) -> bool {
        self.streams[point.slot().index()].issued >= point.position()
    }

    #[inline]
    pub fn is_finished(&self, point: Point) -> bool {
        self.finished.covers(point)
    }

    #[inline]
    pub(super) fn in_flight(&self, slot: Slot) -> u64 {
        self.streams[slot.index()].issued - self.finished.get(slot)
    }

    /// The operation that must finish before another may be issued, if the stream is at its limit.
    #[inline]
    pub fn over_limit(&self, slot: Slot) -> Option<Point> {
        let excess = self.in_flight(slot).checked_sub(self.settings.max_in_flight)?;
        Some(slot.at(self.finished.get(slot) + excess + 1))
    }

    /// Whether an operation submitted now would have its turn at once.
    #[inline]
    pub fn is_open(&self, slot: Slot) -> bool {
        self.turn(slot) == Turn::Clear && self.in_flight(slot) < self.settings.max_in_flight
    }

    /// Whether new work on `slot` is already ordered after `point`.
    #[inline]
    pub(super) fn follows(&self, slot: Slot, point: Point) -> bool {
        self.progress().follows(slot, point)
    }

    #[inline]
    pub(super) fn progress(&self) -> Progress<'_> {
        Progress { finished: &self.finished, streams: &self.streams }
    }
}

/// How far each stream has got, for the parts of the engine that only ask.
#[derive(Clone, Copy)]
pub(super) struct Progress<'a> {
    pub finished: &'a Clock,
    pub streams: &'a [Stream],
}

impl Progress<'_> {
    #[inline]
    pub fn follows_all(&self, slot: Slot, points: &Frontier) -> bool {
        let mut all = true;
        points.visit(|point| all &= point.position() == 0 || self.follows(slot, point));
        all
    }

    #[inline]
    pub fn follows(&self, slot: Slot, point: Point) -> bool {
        self.streams[slot.index()].clock.covers(point) || self.finished.covers(point) || point.slot() == slot
    }
}
