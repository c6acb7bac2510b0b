//! Keeps pinned host memory for reuse, by size class, within a budget. Never calls a backend.
//!
//! Invariant: a block comes back only when its transfer has finished, so any idle block may be used at once.

use std::collections::BTreeMap;

use super::pool::size_class;
use crate::MemoryStats;
use crate::backend::HostMemory;
use crate::engine::host_block::{HostBlock, PinnedBlock};

const SMALLEST: usize = 4096;

/// Budget that is set aside while the driver pins memory. Each of the three methods that take it ends that.
#[must_use]
pub(crate) struct HostGrowth(usize);

impl HostGrowth {
    pub fn bytes(&self) -> usize {
        self.0
    }
}

/// A block to free, and its size.
pub(super) type Evicted = (Box<dyn HostMemory>, usize);

pub(crate) struct HostPool {
    budget: usize,
    idle: BTreeMap<usize, Vec<Box<dyn HostMemory>>>,
    idle_bytes: usize,
    stats: MemoryStats,
}

impl HostPool {
    pub fn new(budget: usize) -> Self {
        Self { budget, idle: BTreeMap::new(), idle_bytes: 0, stats: MemoryStats::default() }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn stats(&self) -> MemoryStats {
        self.stats
    }

    pub fn check_invariants(&self) {
        assert_eq!(
            self.idle.iter().map(|(capacity, blocks)| capacity * blocks.len()).sum::<usize>(),
            self.idle_bytes
        );
        assert!(
            self.idle_bytes + self.stats.live_bytes <= self.stats.reserved_bytes
                && self.stats.reserved_bytes <= self.budget
        );
    }

    pub fn take(&mut self, len: usize) -> Option<HostBlock> {
        self.take_at_most(len, size_class(len.max(SMALLEST)))
    }

    /// As `take`, however large the block is.
    pub fn take_any(&mut self, len: usize) -> Option<HostBlock> {
        self.take_at_most(len, usize::MAX)
    }

    pub fn lacks_block_for(&self, len: usize) -> bool {
        self.idle.range(len..).next().is_none()
    }

    fn take_at_most(&mut self, len: usize, most: usize) -> Option<HostBlock> {
        let (&capacity, blocks) = self.idle.range_mut(len..=most).next()?;
        let memory = blocks.pop().expect("empty classes are removed");
        if blocks.is_empty() {
            self.idle.remove(&capacity);
        }
        self.idle_bytes -= capacity;
        self.stats.count_allocation(len);
        Some(HostBlock::Pinned(PinnedBlock { memory, capacity, len }))
    }

    /// Sets budget aside for a new block of at least `len` bytes. Also returns the idle blocks that must be
    /// freed to make room.
    pub fn begin_growth(
        &mut self,
        len: usize,
        exact: bool,
        may_evict: bool,
    ) -> Option<(HostGrowth, Vec<Evicted>)> {
        let room = self.budget - self.stats.reserved_bytes + if may_evict { self.idle_bytes } else { 0 };
        let capacity = [if exact { len } else { size_class(len.max(SMALLEST)) }, len]
            .into_iter()
            .find(|&capacity| capacity <= room)?;
        let evicted = self.shed(capacity.saturating_sub(self.budget - self.stats.reserved_bytes));
        self.stats.reserved_bytes += capacity;
        Some((HostGrowth(capacity), evicted))
    }

    pub fn cancel_growth(&mut self, HostGrowth(capacity): HostGrowth) {
        self.stats.reserved_bytes -= capacity;
    }

    pub fn finish_growth(
        &mut self,
        growth: HostGrowth,
        len: usize,
        memory: Box<dyn HostMemory>,
    ) -> HostBlock {
        let capacity = growth.bytes();
        self.cancel_growth(growth);
        self.stats.count_growth(capacity);
        self.stats.count_allocation(len);
        HostBlock::Pinned(PinnedBlock { memory, capacity, len })
    }

    /// Ends a growth with the user's own memory, pinned where it lies.
    pub fn count_borrowed(&mut self, growth: HostGrowth) {
        let len = growth.bytes();
        self.cancel_growth(growth);
        self.stats.count_growth(len);
        self.stats.count_allocation(len);
    }

    pub fn uncount_borrowed(&mut self, len: usize) {
        self.stats.count_free(len);
        self.stats.reserved_bytes -= len;
    }

    pub fn give_back(&mut self, block: PinnedBlock) {
        self.stats.count_free(block.len);
        self.idle_bytes += block.capacity;
        self.idle.entry(block.capacity).or_default().push(block.memory);
    }

    /// Takes out idle blocks, largest first, until they come to `bytes`.
    pub fn shed(&mut self, mut bytes: usize) -> Vec<Evicted> {
        let mut shed = Vec::new();
        while bytes > 0
            && let Some(mut class) = self.idle.last_entry()
        {
            let capacity = *class.key();
            shed.extend(class.get_mut().pop().map(|memory| (memory, capacity)));
            if class.get().is_empty() {
                class.remove();
            }
            self.idle_bytes -= capacity;
            self.stats.reserved_bytes -= capacity;
            bytes = bytes.saturating_sub(capacity);
        }
        shed
    }
}
