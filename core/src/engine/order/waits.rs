//! Chooses the waits and the event of the operation whose turn it is.
//!
//! A wait is sent only if nothing else implies it (P7): not the stream's clock, not another wait of the same
//! operation, and not a completion that the host has seen.

use smallvec::SmallVec;

use super::clock::{Point, Slot};
use super::deps::{Dep, fewest};

use super::habits::Habit;
use super::streams::{MarkKey, WaitNote};
use super::{LONGEST_PERIOD, Order};
use crate::Name;
use crate::backend::{RawEvent, RawStream, Record};
use crate::error::Site;

/// What goes to the driver around one operation's work. It pins the events until it is given to `issued`.
#[must_use]
pub(crate) struct Fence {
    pub point: Point,
    pub stream: RawStream,
    pub waits: SmallVec<[RawEvent; 4]>,
    pub record: Record,
    /// The host is likely to wait for the event.
    for_host: bool,
    pinned: SmallVec<[MarkKey; 4]>,
    spare: Option<MarkKey>,
}

impl Order {
    /// A stream that needs an event before the next operation on `slot` can wait for `deps`.
    pub fn missing_mark(&mut self, slot: Slot, deps: &[Dep], may_block: bool) -> Option<Slot> {
        let mut waits = false;
        for dep in deps.iter().filter(|dep| !self.follows(slot, dep.point)) {
            if self.lacks_mark(dep.point) {
                return Some(dep.point.slot());
            }
            waits = true;
        }
        // An event recorded late would come behind an operation that blocks, or behind a wait for one, and
        // its consumer may be the very thing that the blocked operation needs.
        if !self.blocking.is_empty() {
            self.blocking.forget(&self.finished);
        }
        let blocks = may_block || waits && !self.blocking.is_empty();
        (blocks && self.lacks_mark(self.last_issued(slot))).then_some(slot)
    }

    /// Starts on the next operation of `slot`, with no wait and no event.
    #[inline(always)]
    pub fn begin_issue(&mut self, slot: Slot, label: (&Name, Site), ages: u32) -> Fence {
        let habit =
            if self.has_several_streams() { Habit::of(label.0, label.1, ages) } else { Habit::default() };
        let stream = &mut self.streams[slot.index()];
        stream.labels.push(stream.issued + 1, self.finished.get(slot), label, habit);
        Fence {
            point: slot.at(stream.issued + 1),
            stream: stream.raw,
            waits: SmallVec::new(),
            record: Record::No,
            for_host: false,
            pinned: SmallVec::new(),
            spare: None,
        }
    }

    /// Adds the waits for `deps`, none of whose marks is missing, and an event if one is due or `likely_wanted`.
    #[inline(always)]
    pub fn complete(&mut self, fence: &mut Fence, deps: &[Dep], may_block: bool, likely_wanted: bool) {
        if !deps.is_empty() {
            self.choose_waits(fence, deps);
        }
        if may_block {
            self.blocking.add(fence.point);
        }
        if self.wants_mark(fence.point, likely_wanted) {
            (fence.record, fence.spare) = self.take_spare(fence.stream.device() as usize);
        }
    }

    /// Has an event follow the operation, for the host to wait for.
    #[inline(never)]
    pub fn demand_mark(&mut self, fence: &mut Fence) {
        fence.for_host = true;
        if fence.record == Record::No {
            (fence.record, fence.spare) = self.take_spare(fence.stream.device() as usize);
        }
    }

    #[inline(never)]
    fn choose_waits(&mut self, fence: &mut Fence, deps: &[Dep]) {
        let slot = fence.point.slot();
        let mark_for = |dep: &Dep| self.mark_for(dep.point).expect("missing marks were recorded");
        if let [dep] = deps {
            if !self.follows(slot, dep.point) {
                self.add_wait(fence, dep, mark_for(dep));
            }
            return;
        }
        let mut needed: SmallVec<[(&Dep, (u64, MarkKey)); 4]> = SmallVec::new();
        for dep in deps.iter().filter(|dep| !self.follows(slot, dep.point)) {
            needed.push((dep, mark_for(dep)));
        }
        fewest(
            self,
            &needed,
            |order, (_, (_, key)), (dep, (position, _))| {
                order.vouches(key, slot, dep.point.slot().at(position))
            },
            |order, (dep, mark)| order.add_wait(fence, dep, mark),
        );
    }

    #[inline(always)]
    fn add_wait(&mut self, fence: &mut Fence, dep: &Dep, (position, key): (u64, MarkKey)) {
        let producer = &self.streams[dep.point.slot().index()];
        // Behind the producer's last operation, a late event would have been as good.
        self.habits
            .reward(producer.labels.habit(dep.point.position()), producer.issued > dep.point.position());
        fence.waits.push(self.retain(key));
        fence.pinned.push(key);
        let note = WaitNote { position: fence.point.position(), event_at: position, dep: *dep };
        self.streams[fence.point.slot().index()].waits.push_back(note);
        self.waits += 1;
    }

    /// The driver has the operation, as `pieces` commands, and has made `event` of its record.
    #[inline(always)]
    pub fn issued(
        &mut self,
        fence: &Fence,
        pieces: usize,
        event: &Option<RawEvent>,
        is_watched_between: impl FnOnce(Point, u64) -> bool,
    ) {
        let slot = fence.point.slot();
        // Only now, because an event recorded meanwhile may have come before the waits.
        if !fence.pinned.is_empty() {
            self.follow_waits(fence);
        }
        let stream = &mut self.streams[slot.index()];
        stream.issued = fence.point.position();
        stream.clock.raise(fence.point);
        stream.extra_entries += pieces as i64 - 1;
        if fence.record != Record::No {
            self.keep_event(fence, event, is_watched_between);
        }
        if fence.point.position().is_multiple_of(LONGEST_PERIOD) {
            self.polls_due.push(slot);
        }
    }

    #[inline(never)]
    fn follow_waits(&mut self, fence: &Fence) {
        self.streams[fence.point.slot().index()].extra_entries += fence.pinned.len() as i64;
        for &key in &fence.pinned {
            self.follow_mark(fence.point.slot(), key);
            self.release(key);
        }
    }

    #[inline(never)]
    fn keep_event(
        &mut self,
        fence: &Fence,
        &event: &Option<RawEvent>,
        is_watched_between: impl FnOnce(Point, u64) -> bool,
    ) {
        let Some(key) = self.store_event(fence.spare, event) else { return };
        let stream = &mut self.streams[fence.point.slot().index()];
        stream.extra_entries += 1;
        self.marks[key].clock.assign(&stream.clock);
        let entries = stream.extra_entries;
        self.publish(key, fence.point, entries, fence.for_host);
        self.thin_marks(fence.point.slot(), is_watched_between);
    }
}
