//! The host's threads, each with what it has waited for beyond what all of them have.
//!
//! Only waits belong to one thread. Calls and host accesses are taken in the order written, whoever makes them.

use std::collections::BTreeMap;

use super::clock::{Clock, Entry, Epoch};
use super::order::Order;
use crate::program::Name;

/// A thread. `None` is the first.
pub(super) type Thread = Option<Name>;

#[derive(Clone, Debug, Default)]
pub(super) struct Threads {
    current: Thread,
    is_retired: bool,
    own: Clock,
    others: BTreeMap<Thread, Clock>,
    /// Rises whenever `own` may have changed.
    version: u64,
}

impl Threads {
    /// What the current thread has seen and some other has not.
    pub fn own(&self) -> &Clock {
        &self.own
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn is_alone(&self) -> bool {
        self.others.is_empty()
    }

    /// A new thread starts with all that any thread has waited for.
    pub fn switch(&mut self, thread: Thread, order: &mut Order) {
        if thread == self.current && !self.is_retired {
            return;
        }
        let clock = self.others.remove(&thread).unwrap_or_else(|| order.heard().clone());
        let before = (std::mem::replace(&mut self.current, thread), std::mem::replace(&mut self.own, clock));
        if !std::mem::take(&mut self.is_retired) {
            self.others.extend([before]);
        }
        self.settle(order);
    }

    pub fn notify(&mut self, thread: Thread, order: &mut Order) {
        self.others.entry(thread).and_modify(|clock| *clock = order.merged(clock, &self.own));
        self.settle(order);
    }

    pub fn retire(&mut self, thread: Thread, order: &mut Order) {
        self.is_retired |= thread == self.current;
        self.others.remove(&thread);
        self.settle(order);
    }

    /// The current thread waits for `clock`.
    pub fn sync(&mut self, clock: &Clock, order: &mut Order) {
        if self.is_alone() {
            return order.sync(clock);
        }
        order.hear(clock);
        self.own.absorb(clock);
        self.settle(order);
    }

    /// Hands over to `order` what every thread has seen.
    fn settle(&mut self, order: &mut Order) {
        self.version += 1;
        let mut common = Clock::default();
        for &Entry { at: Epoch { chain, tick }, .. } in &self.own.entries {
            let tick = self.others.values().map(|other| other.tick(chain)).fold(tick, u64::min);
            if tick > order.settled(chain) {
                common.advance(Epoch { chain, tick });
            }
        }
        if !common.entries.is_empty() {
            order.sync(&common);
        }
        self.own.entries.retain(|entry| !order.is_settled(entry.at));
    }
}
