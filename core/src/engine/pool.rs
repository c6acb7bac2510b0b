//! Decides when device memory may be reused, and by whom. Never calls a backend.
//!
//! Invariant: a free block remembers its last use on every stream until that use finishes. Both halves of a
//! split keep those uses and a merge joins them, and the next owner inherits them (P2). So any free block is
//! safe for any stream; the search only prefers those that need no wait.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use slotmap::{SlotMap, new_key_type};

use super::Search;
use super::clock::{Frontier, Point, Slot};
use super::streams::Progress;
use crate::backend::{RawMemory, Region};
use crate::{MemoryStats, PoolOptions};

/// Every block's size and offset is a multiple of this.
pub(crate) const GRANULE: usize = 256;
const LEAST_GROWTH: usize = 64 << 20;
/// A pool of `r` bytes grows by the square root of `r` times this. That wastes the least for a given number of
/// driver allocations: the step is 7% of 2.5 GiB and 3% of 13 GiB.
const GROWTH_SCALE: u128 = 12 << 20;
/// A cache or a pool of at most this size is too small to be worth defragmenting.
const SMALL_CACHE: usize = 8 << 20;
const SMALL_POOL: usize = 256 << 20;
/// How many blocks of one list are tried for one that the stream already follows.
const TRIES: usize = 8;
/// The exact-size cache is emptied when it has this many sizes.
const CACHED_SIZES: usize = 1024;

new_key_type! {
    pub(crate) struct BlockKey;
}

/// Rounds up by less than an eighth, so that unsplittable blocks of nearly one size can serve each other.
pub(super) fn size_class(bytes: usize) -> usize {
    bytes.checked_next_multiple_of((1 << bytes.ilog2()) / 8 + usize::from(bytes < 8)).unwrap_or(bytes)
}

/// Who can use a free block with no wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum List {
    Anyone,
    Stream(Slot),
    NoOne,
}

impl List {
    fn of(unfinished: &Frontier, progress: Progress<'_>) -> Self {
        let follows_all = |&slot: &Slot| progress.follows_all(slot, unfinished);
        match unfinished.points().map(Point::slot).find(follows_all) {
            Some(slot) => Self::Stream(slot),
            None if unfinished.is_empty() => Self::Anyone,
            None => Self::NoOne,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default)]
struct Fit {
    size: usize,
    /// Older segments and lower offsets fill first, which leaves whole segments free.
    segment: u64,
    offset: usize,
    key: BlockKey,
}

struct Block {
    memory: RawMemory,
    segment: u64,
    offset: usize,
    size: usize,
    before: Option<BlockKey>,
    after: Option<BlockKey>,
    uses: Frontier,
    /// Its list, if it is free and not in the cache.
    list: Option<List>,
}

impl Block {
    fn fit(&self, key: BlockKey) -> Fit {
        Fit { size: self.size, segment: self.segment, offset: self.offset, key }
    }

    fn is_segment(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

pub(crate) struct Pool {
    options: PoolOptions,
    whole_objects: bool,
    blocks: SlotMap<BlockKey, Block>,
    /// Blocks as they were freed, by size. They merge with their neighbours only when a search needs it.
    cache: FxHashMap<usize, Vec<BlockKey>>,
    cached_bytes: usize,
    free: BTreeSet<(List, Fit)>,
    /// Each free block with unfinished uses, under one of them.
    unfinished: BTreeSet<(Point, BlockKey)>,
    /// Free blocks that are whole segments.
    idle_segments: BTreeSet<BlockKey>,
    /// Bytes that the driver is allocating now.
    growing: usize,
    /// Bytes that the driver is about to free.
    shrinking: usize,
    /// Segments that the driver has freed.
    pub frees: u64,
    /// A request is waiting to see how another thread's growth ends.
    pub awaited: bool,
    pub stats: MemoryStats,
}

impl Pool {
    pub fn new(options: PoolOptions, whole_objects: bool) -> Self {
        Self {
            options,
            whole_objects,
            blocks: SlotMap::default(),
            cache: FxHashMap::default(),
            cached_bytes: 0,
            free: BTreeSet::new(),
            unfinished: BTreeSet::new(),
            idle_segments: BTreeSet::new(),
            growing: 0,
            shrinking: 0,
            frees: 0,
            awaited: false,
            stats: MemoryStats::default(),
        }
    }

    #[inline]
    pub fn whole_objects(&self) -> bool {
        self.whole_objects
    }

    #[inline]
    pub fn passes_through(&self) -> bool {
        self.options.pass_through
    }

    pub fn budget(&self) -> usize {
        self.options.budget
    }

    #[inline]
    pub fn region(&self, key: BlockKey, len: usize) -> Region {
        let block = &self.blocks[key];
        Region::new(block.memory, block.offset, len)
    }

    /// The size of block that `bytes` gets.
    #[inline]
    fn block_size(&self, bytes: usize) -> usize {
        let size = bytes.next_multiple_of(GRANULE);
        if self.whole_objects && !self.options.pass_through { size_class(size) } else { size }
    }

    #[inline]
    pub(super) fn take(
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

    /// Cuts an unlisted block down to `size`, and frees the rest.
    fn split(&mut self, key: BlockKey, size: usize, progress: Progress<'_>) {
        let block = &self.blocks[key];
        if self.whole_objects || block.size <= size {
            return;
        }
        let (offset, uses) = (block.offset + size, block.uses.clone());
        let rest =
            self.blocks.insert(Block { offset, size: block.size - size, before: Some(key), uses, ..*block });
        let block = &mut self.blocks[key];
        block.size = size;
        if let Some(after) = block.after.replace(rest) {
            self.blocks[after].before = Some(rest);
        }
        self.list(rest, progress);
    }

    /// Counts a taken block as allocated, and returns the uses that its new owner inherits.
    #[inline]
    pub(super) fn hand_out(&mut self, key: BlockKey, bytes: usize) -> Frontier {
        self.stats.count_allocation(bytes);
        std::mem::take(&mut self.blocks[key].uses)
    }

    #[inline]
    pub(super) fn give_back(&mut self, key: BlockKey, bytes: usize, uses: Frontier, progress: Progress<'_>) {
        self.stats.count_free(bytes);
        let block = &mut self.blocks[key];
        block.uses = uses;
        // Reusing a large block where it lies could split the rest of a budget in two.
        if block.size > self.options.budget / 64 {
            return self.merge(key, false, progress);
        }
        self.cached_bytes += block.size;
        self.cache.entry(block.size).or_default().push(key);
        if self.cache.len() >= CACHED_SIZES {
            self.empty_cache(progress);
        }
    }

    fn empty_cache(&mut self, progress: Progress<'_>) {
        self.cached_bytes = 0;
        let mut cached: Vec<_> = self.cache.drain().flat_map(|(_, keys)| keys).collect();
        cached.sort_unstable();
        cached.into_iter().for_each(|key| self.merge(key, false, progress));
    }

    /// Frees an unlisted block, as one with its free neighbours. Blocks that different streams are still using
    /// stay apart unless `force` is set, since neither stream could use the two together without a wait.
    fn merge(&mut self, mut key: BlockKey, force: bool, progress: Progress<'_>) {
        loop {
            let block = &mut self.blocks[key];
            block.uses.forget(progress.finished);
            let (ours, before, after) = (List::of(&block.uses, progress), block.before, block.after);
            let joins = |other: &BlockKey| {
                let theirs = self.blocks[*other].list;
                theirs.is_some_and(|theirs| force || theirs == ours || theirs.min(ours) == List::Anyone)
            };
            match (before.filter(joins), after.filter(joins)) {
                (_, Some(after)) => {
                    self.unlist(after);
                    self.absorb(key, after);
                }
                (Some(before), None) => {
                    self.unlist(before);
                    self.absorb(before, key);
                    key = before;
                }
                (None, None) => return self.list(key, progress),
            }
        }
    }

    /// Merges again those of `keys` that are still free.
    fn refile(&mut self, keys: Vec<BlockKey>, force: bool, progress: Progress<'_>) {
        for key in keys {
            if self.blocks.get(key).is_some_and(|block| block.list.is_some()) {
                self.unlist(key);
                self.merge(key, force, progress);
            }
        }
    }

    fn absorb(&mut self, key: BlockKey, next: BlockKey) {
        let next = self.blocks.remove(next).expect("neighbours are live");
        let block = &mut self.blocks[key];
        block.size += next.size;
        block.uses.join(&next.uses);
        block.after = next.after;
        if let Some(after) = next.after {
            self.blocks[after].before = Some(key);
        }
    }

    fn list(&mut self, key: BlockKey, progress: Progress<'_>) {
        let block = &mut self.blocks[key];
        block.uses.forget(progress.finished);
        let list = List::of(&block.uses, progress);
        self.unfinished.extend(block.uses.points().next().map(|first| (first, key)));
        block.list = Some(list);
        self.free.insert((list, block.fit(key)));
        if block.is_segment() {
            self.idle_segments.insert(key);
        }
    }

    fn unlist(&mut self, key: BlockKey) {
        let block = &mut self.blocks[key];
        let list = block.list.take().expect("only free blocks are unlisted");
        self.free.remove(&(list, block.fit(key)));
        if let Some(first) = block.uses.points().next() {
            self.unfinished.remove(&(first, key));
        }
        if block.is_segment() {
            self.idle_segments.remove(&key);
        }
    }

    /// Merges all that is cached, and files again the blocks whose uses have finished.
    fn tidy(&mut self, progress: Progress<'_>) {
        self.empty_cache(progress);
        for last in progress.finished.points() {
            let finished = (last.slot().at(0), BlockKey::default())
                ..(last.slot().at(last.position() + 1), BlockKey::default());
            let keys: Vec<_> = self.unfinished.range(finished).map(|&(_, key)| key).collect();
            self.refile(keys, false, progress);
        }
    }

    /// Unfinished uses of free blocks that could hold `bytes`, a few for each list.
    pub fn uses_in_the_way(&self, bytes: usize) -> Vec<Point> {
        let mut last = Frontier::default();
        for fit in self.lists().flat_map(|list| self.fits(list, bytes).take(TRIES)) {
            last.join(&self.blocks[fit.key].uses);
        }
        last.points().collect()
    }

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
    pub(super) fn shed(&mut self, progress: Progress<'_>) -> Vec<(RawMemory, usize)> {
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
    pub(super) fn finish_growth(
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
