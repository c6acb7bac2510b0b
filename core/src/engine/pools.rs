//! Every pool of device memory: each device's own, and those that the user made.

use super::clock::Slot;
use super::streams::Progress;
use super::{BlockKey, Chore, Engine, Pool, PoolKey, Search, Ticket};
use crate::backend::{RawMemory, Region};

impl Engine {
    #[inline(always)]
    fn pool_at_work(&mut self, key: PoolKey) -> (&mut Pool, Progress<'_>) {
        (&mut self.pools[key], Progress { finished: &self.finished, streams: &self.streams })
    }

    pub fn add_pool(&mut self, pool: Pool) -> PoolKey {
        let sheds = pool.sheds_at_once();
        let key = self.pools.insert(pool);
        self.shedding_pools.extend(sheds.then_some(key));
        key
    }

    /// The pool's last handle is gone. It lasts until its buffers are, and their memory is back with the driver.
    pub fn close_pool(&mut self, key: PoolKey) {
        if !self.pools[key].sheds_at_once() {
            self.shedding_pools.push(key);
        }
        self.pools[key].close();
        self.residency.forget_pool(key);
        self.shed_segments(key);
        self.remove_pool_if_spent(key);
    }

    fn remove_pool_if_spent(&mut self, key: PoolKey) {
        if self.pools[key].is_spent() {
            self.pools.remove(key);
            self.shedding_pools.retain(|&other| other != key);
        }
    }

    #[inline]
    pub fn find_block(
        &mut self,
        pool: PoolKey,
        slot: Slot,
        bytes: usize,
        search: Search,
    ) -> Option<BlockKey> {
        let (pool, progress) = self.pool_at_work(pool);
        pool.take(bytes, slot, search, progress)
    }

    /// Ends a pool's growth by `size`, and takes a block for `bytes` from the new memory, if there is any.
    pub fn finish_growth(
        &mut self,
        pool: PoolKey,
        size: usize,
        memory: Option<RawMemory>,
        bytes: usize,
    ) -> Option<BlockKey> {
        // If every refusal woke the other waiters, two of them would keep each other trying for ever.
        if std::mem::take(&mut self.pools[pool].awaited) || memory.is_some() {
            self.memory_changed();
        }
        if let Some(memory) = memory {
            self.occupied.add(self.extent(Region::new(memory, 0, size)));
        }
        let (pool, progress) = self.pool_at_work(pool);
        pool.finish_growth(size, memory, bytes, progress)
    }

    /// Gives the driver every segment of a pool that is free and finished. Returns their size.
    pub fn shed_segments(&mut self, key: PoolKey) -> usize {
        let (pool, progress) = self.pool_at_work(key);
        let idle = pool.shed(progress);
        let bytes = idle.iter().map(|&(_, bytes)| bytes).sum();
        for (memory, bytes) in idle {
            self.occupied.remove(self.extent(Region::new(memory, 0, bytes)));
            self.add_chore(Chore::Free(key, memory, bytes));
        }
        bytes
    }

    /// Sheds the pools that keep no idle memory, now that more work has finished.
    pub(super) fn shed_due_segments(&mut self) {
        for index in 0..self.shedding_pools.len() {
            self.shed_segments(self.shedding_pools[index]);
        }
    }

    /// The driver has freed a segment.
    pub fn finish_shrinking(&mut self, key: PoolKey, bytes: usize) {
        let (pool, progress) = self.pool_at_work(key);
        pool.shrunk(bytes);
        pool.serve(progress);
        self.remove_pool_if_spent(key);
        self.memory_changed();
    }

    /// The pools whose idle memory could make room for `bytes` in this one: itself alone if its budget is what
    /// stands in the way, and otherwise all of its device's.
    pub fn rival_pools(&self, key: PoolKey, bytes: usize, ticket: Option<Ticket>) -> Vec<PoolKey> {
        let (pool, all) = (&self.pools[key], self.pools.iter());
        let within_budget = pool.headroom(ticket) >= bytes;
        all.filter(|&(other, rival)| other == key || within_budget && rival.device == pool.device)
            .map(|(other, _)| other)
            .collect()
    }

    pub fn join_queue(&mut self, pool: PoolKey, slot: Slot, bytes: usize, patient: bool) -> Ticket {
        let (pool, progress) = self.pool_at_work(pool);
        pool.join(bytes, slot, patient, progress)
    }

    pub fn end_pause(&mut self, pool: PoolKey) {
        let (pool, progress) = self.pool_at_work(pool);
        pool.end_pause(progress);
        self.memory_changed();
    }

    pub(super) fn dismiss_all_waiters(&mut self) {
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        self.pools.values_mut().for_each(|pool| pool.dismiss_all(progress));
    }

    pub fn leave_queue(&mut self, pool: PoolKey, ticket: Ticket) {
        let (pool, progress) = self.pool_at_work(pool);
        pool.leave(ticket, progress);
        self.memory_changed();
    }
}
