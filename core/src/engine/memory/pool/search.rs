//! Chooses a free block for a request: from the exact-size cache, or else by best fit.

use super::{BlockKey, Fit, List, Pool};
use crate::MemoryStats;
use crate::engine::order::{Frontier, Order, Point, Slot};

/// A cache or a pool of at most this size is too small to be worth defragmenting.
const SMALL_CACHE: usize = 8 << 20;
const SMALL_POOL: usize = 256 << 20;
/// How many blocks of one list are tried for one that the stream already follows.
const TRIES: usize = 8;
/// How many blocks of one list are compared to find the one that was freed first.
const COMPARED: usize = 64;
/// A stream with this many freed blocks still in use has enough work queued to keep the device busy.
const BACKLOG: usize = 4;
/// A stream with a backlog leaves one part in this many of a budget idle, for the requests of others.
const RESERVE: usize = 8;

/// How hard to look for a free block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// Only where it is cheap.
    Quick,
    /// Everywhere, for a block that needs no wait.
    Thorough,
    /// Only among the stream's own backlog, if idle memory is scarce.
    Backlog,
    /// Also among blocks that other streams still use.
    BehindWait,
}

impl Pool {
    #[inline]
    pub fn take(&mut self, bytes: usize, slot: Slot, search: Search, order: &Order) -> Option<BlockKey> {
        if self.options.pass_through {
            return None;
        }
        let size = self.block_size(bytes);
        if let Some(cached) = self.cache.get_mut(&size) {
            let usable = |key: &BlockKey| order.follows_all(slot, &self.blocks[*key].uses);
            for index in (cached.len().saturating_sub(TRIES)..cached.len()).rev() {
                if usable(&cached[index]) {
                    self.cached_bytes -= size;
                    return Some(cached.swap_remove(index));
                }
            }
        }
        self.search(bytes, slot, search, order)
    }

    fn search(&mut self, bytes: usize, slot: Slot, search: Search, order: &Order) -> Option<BlockKey> {
        if search != Search::Quick {
            self.tidy(order);
        } else if !self.can_afford_cache() {
            self.empty_cache(order);
        }
        let best = |list| self.fits(list, bytes).next();
        let key = match search {
            Search::Backlog => self.oldest_of_backlog(bytes, slot),
            Search::Quick if self.is_scarce(bytes) => best(List::Stream(slot)).map(|fit| fit.key),
            _ => [List::Stream(slot), List::Anyone].into_iter().filter_map(best).min().map(|fit| fit.key),
        };
        let key = match (key, search) {
            (Some(key), _) => key,
            (None, Search::Quick | Search::Backlog) => return None,
            (None, Search::Thorough) => self.without_wait(bytes, slot, order)?,
            (None, Search::BehindWait) => {
                self.without_wait(bytes, slot, order).or_else(|| self.behind_wait(bytes, order))?
            }
        };
        self.unlist(key);
        self.split(key, self.block_size(bytes), order);
        if matches!(search, Search::Backlog | Search::BehindWait) {
            self.stats.waits += u64::from(!order.follows_all(slot, &self.blocks[key].uses));
        }
        Some(key)
    }

    /// A block in another stream's list that this one already follows, or else one with an idle end.
    fn without_wait(&mut self, bytes: usize, slot: Slot, order: &Order) -> Option<BlockKey> {
        let follows = |fit: &Fit| order.follows_all(slot, &self.blocks[fit.key].uses);
        let followed = self.lists().filter_map(|list| self.fits(list, bytes).take(TRIES).find(follows)).min();
        followed.map(|fit| fit.key).or_else(|| self.part_idle_end(self.block_size(bytes), order))
    }

    /// Finds a block with `size` idle bytes at one end, and lists that end as a block of its own.
    fn part_idle_end(&mut self, size: usize, order: &Order) -> Option<BlockKey> {
        let idle_end = |&(_, Fit { key, offset, size: whole, .. }): &(List, Fit)| {
            let busy = &self.blocks[key].busy;
            let (front, back) = (busy.start - offset, offset + whole - busy.end);
            let ends = [(front, key, front, false), (back, key, whole - back, true)];
            ends.into_iter().filter(|end| end.0 >= size).min()
        };
        let largest = |list| {
            let end = Fit { size: usize::MAX, ..Fit::default() };
            self.free.range((list, Fit::default())..(list, end)).rev().take(TRIES)
        };
        let in_use = self.lists().filter(|&list| list != List::Anyone);
        let (_, key, at, is_back) = in_use.flat_map(largest).filter_map(idle_end).min()?;
        self.unlist(key);
        let back = self.cut(key, at);
        [key, back].into_iter().for_each(|part| self.list(part, order));
        Some(if is_back { back } else { key })
    }

    fn behind_wait(&mut self, bytes: usize, order: &Order) -> Option<BlockKey> {
        let oldest = |pool: &Self| pool.oldest(pool.close_fits(bytes));
        oldest(self).or_else(|| {
            self.refile(self.unfinished.iter().map(|&(_, key)| key).collect(), true, order);
            oldest(self)
        })
    }

    /// Blocks that can hold `bytes`, and are less than twice as large as the smallest that can.
    fn close_fits(&self, bytes: usize) -> impl Iterator<Item = Fit> {
        let smallest = self.lists().filter_map(|list| self.fits(list, bytes).next()).min();
        let close = move |fit: &Fit| smallest.is_some_and(|smallest| fit.size / 2 < smallest.size);
        self.lists().flat_map(move |list| self.fits(list, bytes).take(COMPARED).take_while(close))
    }

    /// The block that was freed first, and so will probably be idle first.
    fn oldest(&self, fits: impl Iterator<Item = Fit>) -> Option<BlockKey> {
        fits.min_by_key(|&fit| (self.blocks[fit.key].stamp, fit)).map(|fit| fit.key)
    }

    /// Whether `bytes` more would eat into the reserve, while freed memory that would do is still in use.
    pub fn is_scarce(&self, bytes: usize) -> bool {
        let budget = self.options.budget;
        let idle = budget - self.stats.live_bytes - self.busy_bytes - self.cached_bytes;
        idle.saturating_sub(bytes) < budget / RESERVE
            && (self.busy_bytes + self.cached_bytes) / BACKLOG >= bytes
    }

    fn oldest_of_backlog(&self, bytes: usize, slot: Slot) -> Option<BlockKey> {
        let is_own = |fit: &Fit| {
            let block = &self.blocks[fit.key];
            block.origin == slot && block.busy_bytes() >= bytes
        };
        let own = || self.lists().flat_map(|list| self.fits(list, bytes).take(COMPARED)).filter(is_own);
        own().nth(BACKLOG - 1).filter(|_| self.is_scarce(bytes)).and_then(|_| self.oldest(own()))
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

    /// What is left over if the block that holds `held` bytes serves for `wanted`, or the maximum if it cannot.
    pub fn waste(&self, held: usize, wanted: usize) -> usize {
        let left = self.block_size(held).checked_sub(self.block_size(wanted));
        left.filter(|&left| left == 0 || !self.whole_objects).unwrap_or(usize::MAX)
    }

    /// Unfinished uses of free blocks that could hold `bytes`, a few for each list.
    pub fn uses_in_the_way(&self, bytes: usize) -> Vec<Point> {
        if self.options.pass_through {
            return Vec::new();
        }
        let mut last = Frontier::default();
        for fit in self.lists().flat_map(|list| self.fits(list, bytes).take(TRIES)) {
            last.join(&self.blocks[fit.key].uses);
        }
        last.points().collect()
    }
}
