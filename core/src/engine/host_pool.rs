//! Keeps pinned host memory for reuse, by size class, within a budget. Never calls a backend.
//!
//! Invariant: a block comes back only when its transfer has finished, so any idle block may be used at once.

use std::collections::BTreeMap;

use super::pool::size_class;
use crate::MemoryStats;
use crate::backend::HostMemory;

const SMALLEST: usize = 4096;

#[derive(Debug)]
pub(crate) struct PinnedBlock {
    pub memory: Box<dyn HostMemory>,
    capacity: usize,
    /// The bytes that were asked for.
    len: usize,
}

/// The host side of a transfer.
#[derive(Debug)]
pub(crate) enum HostBlock {
    Pinned(PinnedBlock),
    Pageable(Vec<u8>),
}

impl HostBlock {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Pinned(block) => &block.memory.bytes()[..block.len],
            Self::Pageable(bytes) => bytes,
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pinned(block) => &mut block.memory.bytes_mut()[..block.len],
            Self::Pageable(bytes) => bytes,
        }
    }

    /// Must come between a transfer and the host's next use of the bytes.
    pub fn reclaim(&mut self) {
        if let Self::Pinned(block) = self {
            block.memory.reclaim();
        }
    }
}

pub(crate) struct HostPool {
    pub budget: usize,
    idle: BTreeMap<usize, Vec<Box<dyn HostMemory>>>,
    idle_bytes: usize,
    pub stats: MemoryStats,
}

impl HostPool {
    pub fn new(budget: usize) -> Self {
        Self { budget, idle: BTreeMap::new(), idle_bytes: 0, stats: MemoryStats::default() }
    }

    pub fn take(&mut self, len: usize) -> Option<HostBlock> {
        let (&capacity, blocks) = self.idle.range_mut(len..=size_class(len.max(SMALLEST))).next()?;
        let memory = blocks.pop().expect("empty classes are removed");
        if blocks.is_empty() {
            self.idle.remove(&capacity);
        }
        self.idle_bytes -= capacity;
        self.stats.count_allocation(len);
        Some(HostBlock::Pinned(PinnedBlock { memory, capacity, len }))
    }

    /// Sets budget aside for a new block of at least `len` bytes. Returns its size, and the idle blocks that
    /// must be freed to make room. `finish_growth` or `cancel_growth` must follow.
    pub fn begin_growth(&mut self, len: usize, exact: bool) -> Option<(usize, Vec<Box<dyn HostMemory>>)> {
        let room = self.budget - (self.stats.reserved_bytes - self.idle_bytes);
        let capacity = [if exact { len } else { size_class(len.max(SMALLEST)) }, len]
            .into_iter()
            .find(|&capacity| capacity <= room)?;
        let evicted = self.shed(capacity.saturating_sub(self.budget - self.stats.reserved_bytes));
        self.stats.reserved_bytes += capacity;
        Some((capacity, evicted))
    }

    pub fn cancel_growth(&mut self, capacity: usize) {
        self.stats.reserved_bytes -= capacity;
    }

    pub fn finish_growth(&mut self, len: usize, capacity: usize, memory: Box<dyn HostMemory>) -> HostBlock {
        self.cancel_growth(capacity);
        self.stats.count_growth(capacity);
        self.stats.count_allocation(len);
        HostBlock::Pinned(PinnedBlock { memory, capacity, len })
    }

    /// Ends a growth with the user's own memory, pinned where it lies.
    pub fn count_borrowed(&mut self, len: usize) {
        self.cancel_growth(len);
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
    pub fn shed(&mut self, mut bytes: usize) -> Vec<Box<dyn HostMemory>> {
        let mut shed = Vec::new();
        while bytes > 0
            && let Some(mut class) = self.idle.last_entry()
        {
            let capacity = *class.key();
            shed.extend(class.get_mut().pop());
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
