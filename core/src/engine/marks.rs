//! Events. A mark is an event recorded at a position, with the clock of what that position follows.
//!
//! Invariants: a mark is visible only after the driver has recorded it (P7), and its event is recorded again
//! only when no thread is using it. Waits that the driver has already keep the old record (C5, C6).

use smallvec::SmallVec;

use super::clock::{Clock, Point, Slot};
use super::streams::{Life, Stream};
use super::{Chore, Engine, MarkKey, Object};
use crate::backend::{RawEvent, RawStream, Record};

pub(super) const LONGEST_PERIOD: u64 = 256;
/// A poll asks about this many events of one stream at the most.
const PROBES: usize = 8;
/// A stream's newest marks are all kept. Of the older ones, at least one in this many positions is.
const RECENT: usize = 4;
const WIDEST_GAP: u64 = 32;

pub(super) struct Mark {
    pub event: RawEvent,
    point: Point,
    /// Includes the mark's own point.
    pub clock: Clock,
    /// One for its stream's list, and one for each thread that is using the event.
    refs: u32,
    /// Something asked for an event at just this position.
    demanded: bool,
}

/// An event that is about to be recorded outside its stream's turn.
pub(crate) struct LateMark {
    pub stream: RawStream,
    pub record: Record,
    point: Point,
    clock: Clock,
    spare: Option<MarkKey>,
}

/// Marks that are kept from reuse while a thread asks the driver about them.
pub(crate) type Pinned = SmallVec<[(MarkKey, RawEvent); PROBES]>;

impl Engine {
    /// The earliest mark at or after an issued, unfinished point.
    #[inline]
    pub(super) fn mark_for(&self, point: Point) -> Option<(u64, MarkKey)> {
        let marks = &self.streams[point.slot().index()].marks;
        let position = point.position();
        let behind = marks.back()?.0.checked_sub(position)?;
        // Where every operation has a mark, the distance gives the index.
        let guess = marks[(marks.len() - 1).saturating_sub(behind as usize)];
        Some(if guess.0 >= position { guess } else { marks[marks.partition_point(|mark| mark.0 < position)] })
    }

    /// Whether a wait on `slot` for this mark orders it after `point`. A device that is lost may let its waiters
    /// through without having waited itself, so another device's mark speaks only for its own device.
    #[inline]
    pub(super) fn vouches(&self, key: MarkKey, slot: Slot, point: Point) -> bool {
        let (mark, device) = (&self.marks[key], |slot: Slot| self.streams[slot.index()].raw.device());
        mark.clock.covers(point)
            && (mark.event.device() == device(slot) || mark.event.device() == device(point.slot()))
    }

    /// Notes that a stream has waited for a mark.
    #[inline(always)]
    pub(super) fn follow_mark(&mut self, slot: Slot, key: MarkKey) {
        let (mark, stream) = (&self.marks[key], &mut self.streams[slot.index()]);
        if mark.event.device() == stream.raw.device() {
            return stream.clock.join(&mark.clock);
        }
        for point in mark.clock.points() {
            if self.vouches(key, slot, point) {
                self.streams[slot.index()].clock.raise(point);
            }
        }
    }

    /// Whether the host could not learn of this issued point's end without a new event.
    #[inline]
    pub fn lacks_mark(&self, point: Point) -> bool {
        self.streams[point.slot().index()].marked < point.position()
    }

    /// Prepares an event for all that is issued on a stream. `finish_late_mark` must follow.
    pub fn begin_late_mark(&mut self, slot: Slot) -> LateMark {
        let (record, spare) = self.take_spare(self.streams[slot.index()].device());
        let mut clock = spare.map(|key| std::mem::take(&mut self.marks[key].clock)).unwrap_or_default();
        let stream = &mut self.streams[slot.index()];
        stream.recorders += 1;
        clock.assign(&stream.clock);
        LateMark { stream: stream.raw, record, point: slot.at(stream.issued), clock, spare }
    }

    pub fn finish_late_mark(&mut self, late: LateMark, event: Option<RawEvent>) {
        let slot = late.point.slot();
        self.streams[slot.index()].recorders -= 1;
        if let Some(key) = self.store_event(late.spare, event) {
            // Another thread may have been quicker. Its event then comes earlier, or at least no later than
            // an operation that may block, so this one must not be used.
            if self.lacks_mark(late.point) {
                self.marks[key].clock = late.clock;
                self.publish(key, late.point, true);
            } else {
                self.unpin(key);
            }
        }
        self.bury_if_finished(slot);
    }

    #[inline(always)]
    pub(super) fn take_spare(&mut self, device: usize) -> (Record, Option<MarkKey>) {
        match self.devices[device].spare_marks.pop() {
            Some(key) => (Record::Reuse(self.marks[key].event), Some(key)),
            None => (Record::New, None),
        }
    }

    /// Finds a home for what the driver made of a `take_spare`.
    #[inline(always)]
    pub(super) fn store_event(&mut self, spare: Option<MarkKey>, event: Option<RawEvent>) -> Option<MarkKey> {
        let Some(event) = event else {
            let key = spare?;
            self.devices[self.marks[key].event.device() as usize].spare_marks.push(key);
            return None;
        };
        self.counters.records += 1;
        let Some(key) = spare else {
            return Some(self.marks.insert(Mark {
                event,
                point: Point::default(),
                clock: Clock::default(),
                refs: 1,
                demanded: false,
            }));
        };
        let mark = &mut self.marks[key];
        (mark.event, mark.refs) = (event, 1);
        Some(key)
    }

    #[inline(always)]
    pub(super) fn publish(&mut self, key: MarkKey, point: Point, demanded: bool) {
        let mark = &mut self.marks[key];
        (mark.point, mark.demanded) = (point, demanded);
        let stream = &mut self.streams[point.slot().index()];
        stream.marks.push_back((point.position(), key));
        stream.marked = point.position();
    }

    /// Recycles a mark that every other stream already follows. Where each operation has an event, thousands would
    /// otherwise be live, and each would be out of the processor's caches by the time it was reused.
    #[inline]
    pub(super) fn thin_marks(&mut self, slot: Slot) {
        let marks = &self.streams[slot.index()].marks;
        let Some(index) = marks.len().checked_sub(RECENT + 1).filter(|&index| index > 0) else { return };
        let (position, key) = marks[index];
        let passed = |stream: &Stream| stream.life == Life::Gone || stream.clock.covers(slot.at(position));
        // A waiter that lost its mark would wait for the next, which must not be behind anything that blocks.
        if marks[index + 1].0 - marks[index - 1].0 <= WIDEST_GAP
            && self.streams.iter().all(passed)
            && !(self.settings.precise || self.marks[key].demanded)
            && self.blocking.is_empty()
            // With several devices, a mark is the only record of what its position follows on the others.
            && self.devices.len() == 1
            && !self.is_watched_between(slot.at(marks[index - 1].0), position)
        {
            // By hand, because `remove` costs more in finding how to move so few than in moving them.
            let marks = &mut self.streams[slot.index()].marks;
            (index..index + RECENT).for_each(|at| marks[at] = marks[at + 1]);
            marks.pop_back();
            self.unpin(key);
        }
    }

    #[inline]
    pub(super) fn pin(&mut self, key: MarkKey) -> RawEvent {
        let mark = &mut self.marks[key];
        mark.refs += 1;
        mark.event
    }

    #[inline(always)]
    pub fn unpin(&mut self, key: MarkKey) {
        let mark = &mut self.marks[key];
        mark.refs -= 1;
        if mark.refs == 0 {
            self.devices[mark.event.device() as usize].spare_marks.push(key);
        }
    }

    /// Pins the events whose end shows the end of these points, where there are any yet.
    pub fn pin_marks_for(&mut self, points: &[Point]) -> Pinned {
        let mut pinned = Pinned::new();
        for &point in points {
            if !self.is_finished(point)
                && let Some((_, key)) = self.mark_for(point)
            {
                pinned.push((key, self.pin(key)));
            }
        }
        pinned
    }

    /// Of a stream's events before a position, pins the first, the last and a few between, oldest first.
    pub fn pin_probes(&mut self, slot: Slot, before: u64) -> Pinned {
        let count = self.streams[slot.index()].marks.partition_point(|mark| mark.0 < before);
        let probes = count.min(PROBES);
        let pinned = (0..probes).map(|probe| {
            let (_, key) = self.streams[slot.index()].marks[probe * (count - 1) / (probes - 1).max(1)];
            (key, self.pin(key))
        });
        pinned.collect()
    }

    pub fn position_of(&self, key: MarkKey) -> u64 {
        self.marks[key].point.position()
    }

    /// Pins the events of the unfinished work on other devices that this mark follows. A device that fails may
    /// let its waiters through, so the mark's end proves nothing until those are known to be healthy.
    pub fn pin_witnesses(&mut self, key: MarkKey) -> Pinned {
        let mut witnesses = Pinned::new();
        let (mut next, mut seen) = (Some(key).filter(|_| self.devices.len() > 1), 0);
        while let Some(key) = next {
            let mark = &self.marks[key];
            let remote =
                |point: &Point| self.streams[point.slot().index()].raw.device() != mark.event.device();
            let points: Vec<_> = mark.clock.points().filter(remote).collect();
            for witness in self.pin_marks_for(&points) {
                if witnesses.contains(&witness) { self.unpin(witness.0) } else { witnesses.push(witness) }
            }
            next = witnesses.get(seen).map(|witness| witness.0);
            seen += 1;
        }
        witnesses
    }

    /// Lets go of a witness whose device proved healthy. If it has finished, so has all that it follows.
    pub fn dismiss_witness(&mut self, key: MarkKey) {
        if self.is_finished(self.marks[key].point) {
            self.mark_finished(key);
        }
        self.unpin(key);
    }

    /// The host has seen this mark's event finish, and with it all that it follows.
    pub fn mark_finished(&mut self, key: MarkKey) {
        if self.devices[self.marks[key].event.device() as usize].lost.is_some() {
            return;
        }
        let clock = std::mem::take(&mut self.marks[key].clock);
        clock.points().for_each(|point| self.retire_through(point));
        self.marks[key].clock = clock;
        self.shed_due_segments();
    }

    /// Gives the driver back every event that is not in use.
    pub fn shed_events(&mut self) {
        for device in 0..self.devices.len() {
            for key in std::mem::take(&mut self.devices[device].spare_marks) {
                let mark = self.marks.remove(key).expect("spare keys are live");
                self.add_chore(Chore::Destroy(Object::Event(mark.event)));
            }
        }
    }

    /// Whether the operation being issued at `point` should be followed by an event, though none is demanded.
    ///
    /// An event after each operation costs driver calls, while a late one makes its consumer wait for
    /// unrelated work. So events thin out for as long as no consumer is hurt.
    #[inline(always)]
    pub(super) fn wants_mark(&mut self, point: Point, likely_wanted: bool) -> bool {
        let stream = &mut self.streams[point.slot().index()];
        let unmarked = point.position() - stream.marked;
        let last = stream.life == Life::Closing && stream.held.is_empty();
        if self.settings.precise || unmarked >= self.mark_period || last {
            return true;
        }
        if self.live_streams + self.closing_streams == 1 {
            return false;
        }
        stream.calm += 1;
        likely_wanted || unmarked >= stream.calm / 64
    }
}
