//! The state machine that decides what waits for what. It has no thread, clock, lock or driver call, and it
//! never runs or drops a value of the user's: those leave as data, for the runtime to deal with.
//!
//! It has three parts, each of which owns its state: `order`, and over that `schedule` and `memory`, which do not
//! know each other. `report` reads all three. The files beside this one hold the steps that span them.
//!
//! An operation is a position on its stream. It is *submitted* when its dependencies are known, *issued*
//! when the driver has it, and *finished* when the host has seen it end.

mod host_block;
mod issue;
mod keys;
pub(crate) mod memory;
mod moves;
mod operation;
pub(crate) mod order;
pub(crate) mod report;
mod retire;
pub(crate) mod schedule;
mod spans;
mod submit;

use std::task::Waker;

pub(crate) use host_block::HostBlock;
pub(crate) use issue::{Issued, Plan};
pub(crate) use keys::*;
use memory::{Memory, Notice};
pub(crate) use operation::*;
use order::{Order, Point};
use report::Report;
use schedule::{Registration, Schedule, Wants};
pub(crate) use spans::Spans;
pub(crate) use submit::Submitted;

use crate::Stats;

pub(crate) struct Engine {
    pub order: Order,
    pub schedule: Schedule,
    pub memory: Memory,
    counters: Stats,
}

impl Engine {
    pub fn new(order: Order, schedule: Schedule, memory: Memory) -> Self {
        Self { order, schedule, memory, counters: Stats::default() }
    }

    pub fn report(&self) -> Report<'_> {
        Report::new(&self.order, &self.schedule, &self.memory)
    }

    /// Tells the schedule what has happened to memory. The runtime does this before it lets go of the lock.
    #[inline]
    pub fn deliver_notices(&mut self) {
        if !self.memory.has_notices() {
            return;
        }
        for notice in self.memory.take_notices() {
            match notice {
                Notice::Changed => self.schedule.wake_memory_futures(),
                Notice::Look => self.schedule.set_needs_attention(true),
                Notice::Gone(buffer) => self.schedule.forget_buffer(buffer),
                Notice::Due(slot, callback) => self.schedule.add_due(slot, callback),
            }
        }
        self.schedule.changed();
    }

    /// Whether there may be something for the end of a call to do.
    #[inline]
    pub fn needs_attention(&self) -> bool {
        self.schedule.needs_attention() | self.memory.needs_attention() | self.order.has_due_polls()
    }

    pub fn clear_attention(&mut self) {
        self.deliver_notices();
        self.schedule.set_needs_attention(false);
        self.memory.clear_attention();
    }

    /// Whether an operation's result is known.
    pub fn is_settled(&self, point: Point) -> bool {
        self.schedule.is_settled(&self.order, point)
    }

    /// The next operations whose end will give pinned memory back.
    pub fn returning_transfers(&self) -> Vec<Point> {
        self.memory
            .returning_transfers(&self.order)
            .into_iter()
            .filter(|&point| !self.is_settled(point))
            .collect()
    }

    /// The next use that each free segment of these pools waits for.
    pub fn awaited_by_segments(&self, pools: impl Iterator<Item = PoolKey>) -> Vec<Point> {
        let uses = pools.flat_map(|pool| self.memory.pool(pool).pending_segments().1);
        uses.filter(|&point| self.order.is_finished(point) || !self.is_settled(point)).collect()
    }

    /// Files a future's waker under all that it wants.
    pub fn register(&mut self, wants: Wants, waker: Waker) -> Registration {
        self.deliver_notices();
        if wants.memory {
            self.memory.count_waiter(true);
        }
        self.schedule.register(wants, waker)
    }

    /// The waker comes back, to be dropped outside the lock, unless it was woken.
    pub fn unregister(&mut self, registration: Registration) -> Option<Waker> {
        if registration.wants.memory {
            self.memory.count_waiter(false);
        }
        self.schedule.unregister(registration)
    }

    /// Whether something must make progress even if no thread waits for it.
    pub fn has_background_work(&self) -> bool {
        self.schedule.has_background_work() || self.memory.has_imports() || self.memory.has_waiting_chores()
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.counters;
        self.order.count(&mut stats);
        self.schedule.count(&mut stats);
        self.memory.count(&mut stats);
        stats
    }

    pub fn count_queries(&mut self, queries: u64) {
        self.counters.queries += queries;
    }

    /// Panics if the state contradicts itself. Returns about how many items it looked at.
    pub fn check_invariants(&self) -> usize {
        self.order.check_invariants();
        self.schedule.check_invariants(&self.order);
        self.memory.check_invariants();
        self.order.size() + self.schedule.size() + self.memory.size()
    }
}
