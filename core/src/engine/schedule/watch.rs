//! Futures and callbacks that wait for something, filed under what they wait for.
//!
//! The runtime checks a goal and registers its waker under one lock, so no wake-up is lost (P8).

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::task::Waker;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Reach, Schedule, Turn};
use crate::Result;
use crate::engine::keys::TimelineKey;
use crate::engine::operation::{Callback, Outcome};
use crate::engine::order::{Order, Point, Slot};

/// What a waiter is waiting for: any of these may end its wait.
#[derive(Debug, Default)]
pub(crate) struct Wants {
    pub points: SmallVec<[Point; 2]>,
    pub values: Vec<(TimelineKey, u64)>,
    /// Device memory to come back to its pool.
    pub memory: bool,
}

enum Watcher {
    Future,
    Callback(Box<dyn FnOnce(Result<()>) + Send>, Option<Outcome>),
}

/// A future's place among the watchers, until it is given to `unregister`.
#[derive(Debug)]
#[must_use]
pub(crate) struct Registration {
    pub wants: Wants,
    ticket: u64,
}

/// The right to run one of a stream's callbacks. The next waits until this is given to `callback_done`.
#[must_use]
pub(crate) struct CallbackTurn(Slot);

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
pub(super) struct Watch {
    next_ticket: u64,
    wakers: FxHashMap<u64, Waker>,
    memory_futures: BTreeSet<u64>,
    due: VecDeque<Slot>,
    /// Callbacks that are due or running.
    callbacks_due: usize,
    /// Callbacks and deferred closures that will need a thread that may run user code.
    pub jobs: usize,
    /// To be woken once the lock is released.
    woken: Vec<Waker>,
}

impl Watch {
    fn ticket(&mut self) -> u64 {
        self.next_ticket += 1;
        self.next_ticket
    }
}

impl Schedule {
    pub fn has_futures(&self) -> bool {
        !self.watch.wakers.is_empty()
    }

    /// The signals that would end a wait, and that are still held.
    pub fn unissued_signals(&self, wants: &Wants) -> impl Iterator<Item = Point> {
        wants.values.iter().filter_map(|&(key, value)| match self.reach(key, value) {
            Reach::Unissued(signal) => Some(signal),
            _ => None,
        })
    }

    pub fn callbacks_due(&self) -> usize {
        self.watch.callbacks_due
    }

    pub fn has_woken(&self) -> bool {
        !self.watch.woken.is_empty()
    }

    pub fn take_woken(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.watch.woken)
    }

    pub fn wake_memory_futures(&mut self) {
        std::mem::take(&mut self.watch.memory_futures).into_iter().for_each(|ticket| self.wake(ticket));
    }

    /// Calls `call` with the result of the operation at `point`.
    pub fn on_settled(
        &mut self,
        order: &Order,
        point: Point,
        outcome: Option<Outcome>,
        call: Box<dyn FnOnce(Result<()>) + Send>,
    ) {
        let (ticket, watcher) = (self.watch.ticket(), Watcher::Callback(call, outcome));
        self.watch.jobs += 1;
        if self.is_settled(order, point) {
            return self.fire(point, ticket, watcher);
        }
        self.streams[point.slot().index()].watchers.waiting.insert((point.position(), ticket), watcher);
        self.needs_attention = true;
        self.changed();
    }

    /// Has a callback run after those that are due on a stream.
    pub fn add_due(&mut self, slot: Slot, callback: Callback) {
        self.watch.jobs += 1;
        self.make_due(slot, callback);
    }

    /// The goal of knowing an operation's result.
    pub fn settled(&self, order: &Order, point: Point, wants: &mut Wants) -> Option<()> {
        wants.points.push(point);
        self.is_settled(order, point).then_some(())
    }

    /// Files a future's waker under all that it wants.
    pub fn register(&mut self, wants: Wants, waker: Waker) -> Registration {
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
        Registration { wants, ticket }
    }

    /// The waker comes back, to be dropped outside the lock, unless it was woken.
    pub fn unregister(&mut self, Registration { wants, ticket }: Registration) -> Option<Waker> {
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

    /// Whether a future or a callback waits for a position after `after`, up to `through`.
    pub fn is_watched_between(&self, after: Point, through: u64) -> bool {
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

    /// Takes a callback to run.
    pub fn take_callback(&mut self) -> Option<(CallbackTurn, Callback)> {
        let slot = self.watch.due.pop_front()?;
        self.watch.jobs -= 1;
        Some((
            CallbackTurn(slot),
            self.streams[slot.index()].watchers.due.pop_front().expect("a due stream has a callback"),
        ))
    }

    pub fn callback_done(&mut self, CallbackTurn(slot): CallbackTurn) {
        let watchers = &mut self.streams[slot.index()].watchers;
        watchers.busy = !watchers.due.is_empty();
        if watchers.busy {
            self.watch.due.push_back(slot);
        }
        self.watch.callbacks_due -= 1;
        self.changed();
    }

    /// Whether there are futures, callbacks or deferred closures.
    #[inline]
    pub fn has_background_work(&self) -> bool {
        self.watch.jobs > 0 || self.has_futures()
    }

    pub fn has_throttled_work(&self) -> bool {
        self.throttled > 0
    }

    /// Adds the points whose end would let held work be issued.
    pub fn want_room(&self, order: &Order, wants: &mut Wants) {
        if self.throttled > 0 {
            let throttled = order.slots().filter(|&slot| self.turn(slot) == Turn::Throttled);
            wants.points.extend(throttled.filter_map(|slot| self.over_limit(order, slot)));
        }
    }

    /// Adds the issued points whose end would wake a future or make a callback due.
    pub fn want_watched(&self, order: &Order, wants: &mut Wants) {
        if self.has_background_work() {
            let first = |slot: Slot| {
                self.streams[slot.index()].watchers.waiting.first_key_value().map(|(key, _)| slot.at(key.0))
            };
            wants.points.extend(order.slots().filter_map(first).filter(|&point| order.is_issued(point)));
        }
    }
}
