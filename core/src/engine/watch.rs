//! Futures and callbacks that wait for something, filed under what they wait for.
//!
//! The runtime checks a goal and registers its waker under one lock, so no wake-up is lost (P8).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::clock::{Frontier, Point, Slot};
use super::{Engine, Foreign, HostStorage, Outcome, TimelineKey, Turn};
use crate::Result;

/// User code that is due.
pub(crate) type Callback = Box<dyn FnOnce() + Send>;

/// What a waiter is waiting for: any of these may end its wait.
#[derive(Debug, Default)]
pub(crate) struct Wants {
    pub points: SmallVec<[Point; 2]>,
    pub values: Vec<(TimelineKey, u64)>,
    /// Device memory to come back to its pool.
    pub memory: bool,
}

pub(super) enum Watcher {
    Future,
    Callback(Box<dyn FnOnce(Result<()>) + Send>, Option<Outcome>),
    Release(Box<Foreign>, Frontier),
    ReleaseHost(Box<HostStorage>, Frontier),
}

/// One stream's watchers.
#[derive(Default)]
pub(super) struct Watchers {
    waiting: BTreeMap<(u64, u64), Watcher>,
    /// A stream's callbacks run in order, one at a time, so that a blocked one ties up only one thread.
    due: VecDeque<Callback>,
    /// The stream is in `Watch::due`, or one of its callbacks is running.
    busy: bool,
}

#[derive(Default)]
pub(crate) struct Watch {
    next_ticket: u64,
    wakers: FxHashMap<u64, Waker>,
    memory_futures: BTreeSet<u64>,
    /// Threads that wait for memory.
    pub memory_waiters: usize,
    /// Rises whenever a request for memory that failed might now succeed.
    pub memory_version: u64,
    due: VecDeque<Slot>,
    /// Callbacks that are due or running.
    pub callbacks_due: usize,
    /// Callbacks, deferred closures and imported buffers that will need a thread that may run user code.
    pub(super) background: usize,
    /// To be woken once the lock is released.
    pub woken: Vec<Waker>,
}

impl Watch {
    fn ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket
    }

    pub fn has_futures(&self) -> bool {
        !self.wakers.is_empty()
    }
}

impl Engine {
    /// The goal of knowing an operation's result.
    pub fn settled(&self, point: Point, wants: &mut Wants) -> Option<()> {
        wants.points.push(point);
        self.is_settled(point).then_some(())
    }

    /// Files a future's waker under all that it wants.
    pub fn register(&mut self, wants: &Wants, waker: Waker) -> u64 {
        let ticket = self.watch.ticket();
        self.watch.wakers.insert(ticket, waker);
        for point in &wants.points {
            self.streams[point.slot().index()]
                .watchers
                .waiting
                .insert((point.position(), ticket), Watcher::Future);
        }
        for &(key, value) in &wants.values {
            self.timelines[key].futures.insert((value, ticket));
        }
        if wants.memory {
            self.watch.memory_futures.insert(ticket);
        }
        self.needs_attention = true;
        self.changed();
        ticket
    }

    /// Undoes `register`. The waker comes back, to be dropped outside the lock, unless it was woken.
    pub fn unregister(&mut self, wants: &Wants, ticket: u64) -> Option<Waker> {
        for point in &wants.points {
            self.streams[point.slot().index()].watchers.waiting.remove(&(point.position(), ticket));
        }
        for &(key, value) in &wants.values {
            self.timelines[key].futures.remove(&(value, ticket));
        }
        self.watch.memory_futures.remove(&ticket);
        self.watch.wakers.remove(&ticket)
    }

    pub(super) fn wake(&mut self, ticket: u64) {
        self.watch.woken.extend(self.watch.wakers.remove(&ticket));
        self.changed();
    }

    pub fn wake_all(&mut self) {
        let mut wakers: Vec<_> = self.watch.wakers.drain().collect();
        wakers.sort_by_key(|&(ticket, _)| ticket);
        self.watch.woken.extend(wakers.into_iter().map(|(_, waker)| waker));
        self.changed();
    }

    #[inline]
    pub fn memory_changed(&mut self) {
        self.watch.memory_version += 1;
        if self.watch.memory_waiters > 0 || !self.watch.memory_futures.is_empty() {
            std::mem::take(&mut self.watch.memory_futures).into_iter().for_each(|ticket| self.wake(ticket));
            self.changed();
        }
    }

    pub fn on_finished(
        &mut self,
        point: Point,
        outcome: Option<Outcome>,
        call: Box<dyn FnOnce(Result<()>) + Send>,
    ) {
        self.watch.background += 1;
        self.add_watcher(point, Watcher::Callback(call, outcome));
    }

    /// Has imported memory given back once all of `last` has finished.
    pub(super) fn release_foreign_after(&mut self, foreign: Box<Foreign>, mut last: Frontier, lane: Slot) {
        last.forget(&self.finished);
        let next = last.points().next();
        match next {
            Some(point) => self.add_watcher(point, Watcher::Release(foreign, last)),
            None => self.make_due(lane, Box::new(move || (foreign.release)(foreign.owner))),
        }
    }

    pub(super) fn add_watcher(&mut self, point: Point, watcher: Watcher) {
        let ticket = self.watch.ticket();
        if self.is_settled(point) && !matches!(watcher, Watcher::Release(..)) {
            return self.fire(point, ticket, watcher);
        }
        self.streams[point.slot().index()].watchers.waiting.insert((point.position(), ticket), watcher);
        self.needs_attention = true;
        self.changed();
    }

    /// The next operation on a stream whose end may release a host buffer.
    pub(super) fn next_host_release(&self, slot: Slot) -> Option<Point> {
        let mut waiting = self.streams[slot.index()].watchers.waiting.iter();
        waiting
            .find(|(_, watcher)| matches!(watcher, Watcher::ReleaseHost(..)))
            .map(|(key, _)| slot.at(key.0))
    }

    /// Whether a future or a callback waits for a position after `after`, up to `through`.
    pub(super) fn is_watched_between(&self, after: Point, through: u64) -> bool {
        let waiting = &self.streams[after.slot().index()].watchers.waiting;
        !waiting.is_empty() && waiting.range((after.position() + 1, 0)..(through + 1, 0)).next().is_some()
    }

    /// Fires the watchers of everything up to `through` on its stream.
    pub(super) fn fire_watchers(&mut self, through: Point) {
        let slot = through.slot();
        while let Some(first) = self.streams[slot.index()].watchers.waiting.first_entry()
            && first.key().0 <= through.position()
        {
            let ((position, ticket), watcher) = first.remove_entry();
            self.fire(slot.at(position), ticket, watcher);
        }
    }

    fn fire(&mut self, point: Point, ticket: u64, watcher: Watcher) {
        match watcher {
            Watcher::Future => self.wake(ticket),
            Watcher::Callback(call, outcome) => {
                let result = self.failure_of(point, outcome.as_ref()).map_or(Ok(()), Err);
                self.make_due(point.slot(), Box::new(move || call(result)));
            }
            Watcher::ReleaseHost(storage, last) => self.release_host_after(storage, last),
            Watcher::Release(foreign, last) => self.release_foreign_after(foreign, last, point.slot()),
        }
    }

    fn make_due(&mut self, slot: Slot, callback: Callback) {
        let watchers = &mut self.streams[slot.index()].watchers;
        watchers.due.push_back(callback);
        if !std::mem::replace(&mut watchers.busy, true) {
            self.watch.due.push_back(slot);
        }
        self.watch.callbacks_due += 1;
        self.needs_attention = true;
        self.changed();
    }

    /// Takes a callback to run. `callback_done` must follow.
    pub fn take_callback(&mut self) -> Option<(Slot, Callback)> {
        let slot = self.watch.due.pop_front()?;
        self.watch.background -= 1;
        Some((
            slot,
            self.streams[slot.index()].watchers.due.pop_front().expect("a due stream has a callback"),
        ))
    }

    pub fn callback_done(&mut self, slot: Slot) {
        let watchers = &mut self.streams[slot.index()].watchers;
        watchers.busy = !watchers.due.is_empty();
        if watchers.busy {
            self.watch.due.push_back(slot);
        }
        self.watch.callbacks_due -= 1;
        self.changed();
    }

    pub fn has_user_jobs(&self) -> bool {
        !self.watch.due.is_empty() || !self.ready_closures.is_empty()
    }

    /// Whether something must make progress even if no thread waits for it.
    #[inline]
    pub fn has_background_work(&self) -> bool {
        self.watch.background + self.throttled_streams > 0 || self.watch.has_futures()
    }

    /// Adds the points whose end would let held work be issued.
    pub fn want_room(&self, wants: &mut Wants) {
        if self.throttled_streams > 0 {
            let throttled = self.slots().filter(|&slot| self.turn(slot) == Turn::Throttled);
            wants.points.extend(throttled.filter_map(|slot| self.over_limit(slot)));
        }
    }

    /// Adds the issued points whose end would wake a future or make a callback due.
    pub fn want_watched(&self, wants: &mut Wants) {
        if self.has_background_work() {
            let first = |slot: Slot| {
                self.streams[slot.index()].watchers.waiting.first_key_value().map(|(key, _)| slot.at(key.0))
            };
            wants.points.extend(self.slots().filter_map(first).filter(|&point| self.is_issued(point)));
        }
    }
}
