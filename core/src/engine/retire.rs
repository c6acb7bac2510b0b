//! Lets go of what finished operations held, and lists what the driver should get back.
//!
//! All that a stream keeps for its work in flight is in queues ordered by position, so retiring is popping
//! (P3). Nothing owns anything else, so nothing is dropped in a chain.

use super::clock::{Point, Slot};
use super::streams::Life;
use super::{Borrowed, Engine, HostBlock, ObjectKey, PoolKey, TransferKey, Turn};
use crate::backend::{HostMemory, RawEvent, RawGraph, RawMemory, RawStream};

/// A driver object that a handle stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Object {
    Event(RawEvent),
    Graph(RawGraph),
}

/// A release, for the next thread that may call the driver.
#[derive(Debug)]
pub(crate) enum Chore {
    Destroy(Object),
    Free(PoolKey, RawMemory, usize),
    FreeHost(Box<dyn HostMemory>),
    Return(Borrowed),
    DestroyStream(RawStream),
}

impl Engine {
    /// Everything up to `point` on its stream has finished, or is lost.
    pub(super) fn retire_through(&mut self, point: Point) {
        let (slot, position) = (point.slot(), point.position());
        if self.is_finished(point) {
            return;
        }
        self.finished.raise(point);
        self.changed();
        let stream = &mut self.streams[slot.index()];
        stream.marked = stream.marked.max(position);

        stream.waits.drain(..stream.waits.partition_point(|note| note.position <= position));
        stream.footprints.drain(..stream.footprints.partition_point(|print| print.position <= position));
        while let Some((_, key)) = pop_if(&mut self.streams[slot.index()].marks, |mark| mark.0 <= position) {
            self.unpin(key);
        }
        // Values are published here, under the same lock as the completion that a waiter sees (P4).
        while let Some((at, key, value)) =
            pop_if(&mut self.streams[slot.index()].signals, |s| s.0 <= position)
        {
            match self.failure_of(slot.at(at), None) {
                None => self.signal_finished(key, value),
                Some(error) => self.signal_failed(key, value, &error),
            }
            self.release_timeline(key);
        }
        while let Some((_, host, claim)) =
            pop_if(&mut self.streams[slot.index()].lent_host, |l| l.0 <= position)
        {
            match claim.and_then(|key| self.transfers.get_mut(key)) {
                // A lost device may still be writing it.
                _ if self.streams[slot.index()].lost_after.is_some() => std::mem::forget(host),
                Some(claimed) => *claimed = Some(host),
                None => self.give_back_host(host),
            }
        }
        self.fire_watchers(point);
        if self.turn(slot) == Turn::Throttled && self.over_limit(slot).is_none() {
            self.throttled_streams -= 1;
            self.advance(slot);
        }
        self.bury_if_finished(slot);
    }

    pub fn add_chore(&mut self, chore: Chore) {
        self.chores.push(chore);
        self.needs_attention = true;
    }

    pub fn has_chores(&self) -> bool {
        !self.chores.is_empty()
    }

    pub fn take_chore(&mut self) -> Option<Chore> {
        self.chores.pop()
    }

    pub fn take_due_poll(&mut self) -> Option<Slot> {
        self.polls_due.pop()
    }

    /// Makes a place for a driver object, with one reference.
    pub fn add_object(&mut self, object: Option<Object>) -> ObjectKey {
        self.objects.insert((object, 1))
    }

    pub fn object(&self, key: ObjectKey) -> Option<Object> {
        self.objects.get(key)?.0
    }

    pub fn release_object(&mut self, key: ObjectKey) {
        let Some((_, refs)) = self.objects.get_mut(key) else { return };
        *refs -= 1;
        if *refs == 0
            && let Some((Some(object), _)) = self.objects.remove(key)
        {
            self.add_chore(Chore::Destroy(object));
        }
    }

    /// Makes a place for host memory to come back to.
    pub fn add_claim(&mut self) -> TransferKey {
        self.transfers.insert(None)
    }

    /// Gives up a claim, and takes its memory if that has come back.
    pub fn take_claim(&mut self, key: TransferKey) -> Option<HostBlock> {
        self.transfers.remove(key).flatten()
    }

    pub fn give_back_host(&mut self, host: HostBlock) {
        if let HostBlock::Pinned(block) = host {
            self.host_pool.give_back(block);
        }
    }

    /// The next transfer on each stream whose end will give pinned memory back to its pool.
    pub fn returning_transfers(&self) -> Vec<Point> {
        let returns = |(_, host, claim): &&(u64, HostBlock, Option<TransferKey>)| {
            matches!(host, HostBlock::Pinned(_)) && claim.is_none_or(|key| !self.transfers.contains_key(key))
        };
        let next = |slot: Slot| {
            self.streams[slot.index()].lent_host.iter().find(returns).map(|lent| slot.at(lent.0))
        };
        self.slots().flat_map(|slot| [next(slot), self.next_host_release(slot)]).flatten().collect()
    }

    /// Gives the driver back all that is idle. Returns the bytes of device memory among it.
    pub fn shed(&mut self) -> usize {
        self.shed_events();

        for memory in self.host_pool.shed(usize::MAX) {
            self.add_chore(Chore::FreeHost(memory));
        }
        self.pools.keys().collect::<Vec<_>>().into_iter().map(|pool| self.shed_segments(pool)).sum()
    }

    /// Turns everything into chores. All work has finished and every buffer is released.
    pub fn shed_everything(&mut self) {
        debug_assert_eq!(
            [
                self.read_only_buffers,
                self.lent_buffers,
                self.poisoned_buffers,
                self.throttled_streams,
                self.watch.background
            ],
            [0; 5],
            "a count that guards a fast path has drifted"
        );
        for slot in self.slots() {
            if self.streams[slot.index()].life == Life::Open {
                self.close_stream(slot);
            }
        }
        for (_, host) in std::mem::take(&mut self.transfers) {
            host.into_iter().for_each(|host| self.give_back_host(host));
        }
        for (_, (object, _)) in std::mem::take(&mut self.objects) {
            self.chores.extend(object.map(Chore::Destroy));
        }
        self.dismiss_all_waiters();
        // Chores are taken from the back, so streams go last.
        self.shed();
    }
}

fn pop_if<T>(queue: &mut std::collections::VecDeque<T>, due: impl FnOnce(&T) -> bool) -> Option<T> {
    if due(queue.front()?) { queue.pop_front() } else { None }
}
