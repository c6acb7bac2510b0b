//! Decides how much to ask the driver for within the budget, and what to give back to it.

use super::{Block, BlockKey, Pool};
use crate::backend::RawMemory;
use crate::engine::clock::{Frontier, Point};
use crate::engine::streams::Progress;
use crate::options::GRANULE;

const LEAST_GROWTH: usize = 64 << 20;
/// A pool of `r` bytes grows by the square root of `r` times this. That wastes the least for a given number of
/// driver allocations: the step is 7% of 2.5 GiB and 3% of 13 GiB.
const GROWTH_SCALE: u128 = 12 << 20;

impl Pool {
    /// The size of the free segments that are still in use, and the next use that each waits for.
    pub fn pending_segments(&self) -> (usize, Vec<Point>) {
        let pending =
            self.idle_segments.iter().map(|&key| &self.blocks[key]).filter(|block| !block.uses.is_empty());
        let bytes = pending.clone().map(|block| block.size).sum();
        let mut points: Vec<_> = pending.filter_map(|block| block.uses.points().next()).collect();
        points.sort_unstable();
        points.dedup_by_key(|point| point.slot());
        (bytes, points)
    }

    /// Takes out the segments that are free and finished. `shrunk` must follow for each.
    pub(in crate::engine) fn shed(&mut self, progress: Progress<'_>) -> Vec<(RawMemory, usize)> {
        self.tidy(progress);
        let keys: Vec<_> =
            self.idle_segments.iter().copied().filter(|&key| self.blocks[key].uses.is_empty()).collect();
        let shed = keys.into_iter().map(|key| {
            self.unlist(key);
            let block = self.blocks.remove(key).expect("free keys are live");
            self.shrinking += block.size;
            (block.memory, block.size)
        });
        shed.collect()
    }

    pub fn shrunk(&mut self, bytes: usize) {
        self.frees += 1;
        self.shrinking -= bytes;
        self.stats.reserved_bytes -= bytes;
    }

    /// Whether the driver is allocating or freeing for this pool now.
    pub fn is_changing(&self) -> bool {
        self.growing + self.shrinking > 0
    }

    pub fn headroom(&self) -> usize {
        self.options.budget - self.stats.reserved_bytes - self.growing
    }

    /// The sizes to ask the driver for, best first, that would hold `bytes` and fit the budget.
    pub fn growth_sizes(&self, bytes: usize) -> Vec<usize> {
        let (least, size, room) = (bytes.next_multiple_of(GRANULE), self.block_size(bytes), self.headroom());
        // A whole multiple of the request wastes nothing if more requests of this size follow.
        let step = (self.stats.reserved_bytes as u128 * GROWTH_SCALE).isqrt() as usize;
        let reach = step.max(LEAST_GROWTH).min(room);
        let generous =
            if self.whole_objects || self.options.pass_through { size } else { reach / size * size };
        let mut sizes = vec![generous, least];
        sizes.retain(|&size| least <= size && size <= room);
        sizes.dedup();
        sizes
    }

    /// The size to reserve at the start, if any.
    pub fn initial_size(&self) -> Option<usize> {
        Some(self.options.initial).filter(|&size| size > 0 && !self.whole_objects)
    }

    /// Sets budget aside while the driver allocates. `finish_growth` must follow.
    pub fn begin_growth(&mut self, size: usize) {
        self.growing += size;
    }

    /// Adds a segment, and takes a block for `bytes` from it unless that is zero.
    pub(in crate::engine) fn finish_growth(
        &mut self,
        size: usize,
        memory: Option<RawMemory>,
        bytes: usize,
        progress: Progress<'_>,
    ) -> Option<BlockKey> {
        self.growing -= size;
        let memory = memory?;
        self.stats.count_growth(size);
        let segment = self.stats.driver_allocations;
        let uses = Frontier::default();
        let key = self.blocks.insert(Block {
            memory,
            segment,
            offset: 0,
            size,
            before: None,
            after: None,
            uses,
            list: None,
        });
        if bytes == 0 {
            self.list(key, progress);
            return None;
        }
        self.split(key, self.block_size(bytes), progress);
        Some(key)
    }
}
