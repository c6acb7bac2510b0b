//! Chooses a free block for a request: from the exact-size cache, or else by best fit.

use super::{BlockKey, Fit, List, Pool};
use crate::MemoryStats;
use crate::engine::clock::{Frontier, Point, Slot};
use crate::engine::streams::Progress;

/// A cache or a pool of at most this size is too small to be worth defragmenting.
const SMALL_CACHE: usize = 8 << 20;
const SMALL_POOL: usize = 256 << 20;
/// How many blocks of one list are tried for one that the stream already follows.
const TRIES: usize = 8;

/// How hard to look for a free block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// Only where it is cheap.
    Quick,
    /// Everywhere, for a block that needs no wait.
    Thorough,
    /// Also among blocks that other streams still use.
    BehindWait,
}

impl Pool {
    #[inline]
    pub(in crate::engine) fn take(
        &mut self,
        bytes: usize,
        slot: Slot,
        search: Search,
        progress: Progress<'_>,
    ) -> Option<BlockKey> {
        if self.options.pass_through {
            return None;
        }
        let size = self.block_size(bytes);
        if let Some(cached) = self.cache.get_mut(&size) {
            let usable = |key: &BlockKey| progress.follows_all(slot, &self.blocks[*key].uses);
            for index in (cached.len().saturating_sub(TRIES)..cached.len()).rev() {
                if usable(&cached[index]) {
                    self.cached_bytes -= size;
                    return Some(cached.swap_remove(index));
                }
            }
        }
        self.search(bytes, slot, search, progress)
    }

    fn search(
        &mut self,
        bytes: usize,
        slot: Slot,
        search: Search,
        progress: Progress<'_>,
    ) -> Option<BlockKey> {
        if search != Search::Quick {
            self.tidy(progress);
        } else if !self.can_afford_cache() {
            self.empty_cache(progress);
        }
        let mut best = [List::Stream(slot), List::Anyone]
            .into_iter()
            .filter_map(|list| self.fits(list, bytes).next())
            .min();
        if best.is_none() && search != Search::Quick {
            let follows = |fit: &Fit| progress.follows_all(slot, &self.blocks[fit.key].uses);
            best = self.lists().filter_map(|list| self.fits(list, bytes).take(TRIES).find(follows)).min();
        }
        if best.is_none() && search == Search::BehindWait {
            let any = |pool: &Self| pool.lists().filter_map(|list| pool.fits(list, bytes).next()).min();
            best = any(self).or_else(|| {
                self.refile(self.unfinished.iter().map(|&(_, key)| key).collect(), true, progress);
                any(self)
            });
            self.stats.waits += u64::from(best.is_some());
        }
        let key = best?.key;
        self.unlist(key);
        self.split(key, self.block_size(bytes), progress);
        Some(key)
    }

    /// Cached blocks fragment a pool by up to a quarter, so a search merges them first. But merging every time
    /// would keep a loop over a few sizes from ever hitting the cache, so they stay where that costs little.
    fn can_afford_cache(&self) -> bool {
        let MemoryStats { reserved_bytes, peak_live_bytes, .. } = self.stats;
        self.cached_bytes <= SMALL_CACHE
            || reserved_bytes <= SMALL_POOL
            || reserved_bytes / 4 * 3 >= peak_live_bytes
    }

    /// The blocks of one list that can hold `bytes`, smallest first.
    fn fits(&self, list: List, bytes: usize) -> impl Iterator<Item = Fit> {
        let largest = if self.whole_objects { self.block_size(bytes) } else { usize::MAX };
        let from = self.free.range((list, Fit { size: bytes, ..Fit::default() })..);
        from.take_while(move |(other, fit)| *other == list && fit.size <= largest).map(|&(_, fit)| fit)
    }

    fn lists(&self) -> impl Iterator<Item = List> {
        let end = Fit { size: usize::MAX, ..Fit::default() };
        let first = self.free.first().map(|&(list, _)| list);
        std::iter::successors(first, move |&list| {
            self.free.range((list, end)..).next().map(|&(next, _)| next)
        })
    }

    /// Unfinished uses of free blocks that could hold `bytes`, a few for each list.
    pub fn uses_in_the_way(&self, bytes: usize) -> Vec<Point> {
        let mut last = Frontier::default();
        for fit in self.lists().flat_map(|list| self.fits(list, bytes).take(TRIES)) {
            last.join(&self.blocks[fit.key].uses);
        }
        last.points().collect()
    }
}
