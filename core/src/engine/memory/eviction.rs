//! Chooses which of a pool's resident buffers leaves the device. It knows only their sizes and their uses.
//!
//! Least-recently-used misses every time on a cyclic pass that is larger than the pool. So each buffer has a
//! fixed rank, and the lowest goes: the high ranks stay for good, and the low ones stream through a few blocks.
//! Ranks step by the golden ratio in order of first use, which spreads the streamed buffers evenly over the
//! pass, so that copies overlap all of its work. Two rules come first. A buffer that has been idle for longer
//! than the incoming one goes whatever its rank, which follows a change of working set. And one whose work has
//! probably not ended stays, since a copy into its memory would have to wait for that.

use std::collections::{BTreeMap, BTreeSet};

use slotmap::{Key, SecondaryMap};

/// 2³² over the golden ratio.
const RANK_STEP: u32 = 0x9e37_79b9;
/// A buffer's work has probably ended once this many times the incoming size has been loaded since its use.
const LOADS_AHEAD: u64 = 2;
/// This many of the lowest ranks are searched for a buffer whose memory suits the incoming one as it is.
const CANDIDATES: usize = 256;

#[derive(Clone, Copy)]
struct Entry {
    bytes: usize,
    rank: u32,
    /// The counts of uses and of loaded bytes, at its last use.
    used_at: u64,
    loaded_at: u64,
    /// It has been prefetched, and not used since.
    awaited: bool,
}

/// What room is wanted for.
#[derive(Clone, Copy)]
pub(super) struct Incoming {
    pub bytes: usize,
    /// From `last_use`, if it is a resident buffer.
    pub last_use: u64,
    /// It is needed now, and so may displace what has been prefetched.
    pub urgent: bool,
}

#[derive(Default)]
pub(super) struct Eviction<K: Key> {
    /// Every buffer that has been used.
    entries: SecondaryMap<K, Entry>,
    /// Those that are on the device.
    by_rank: BTreeSet<(u32, K)>,
    by_use: BTreeMap<u64, K>,
    last_rank: u32,
    uses: u64,
    loaded: u64,
}

impl<K: Key> Eviction<K> {
    /// When a buffer was last used, or zero.
    pub fn last_use(&self, key: K) -> u64 {
        self.entries.get(key).map_or(0, |entry| entry.used_at)
    }

    /// Notes a use or a prefetch of a buffer that is on the device, or has just been given memory there.
    pub fn touch(&mut self, key: K, bytes: usize, awaited: bool) {
        let earlier = self.entries.get(key).copied();
        let rank = earlier.map_or(self.last_rank.wrapping_add(RANK_STEP), |earlier| earlier.rank);
        if earlier.is_none() {
            self.last_rank = rank;
        }
        if earlier.and_then(|earlier| self.by_use.remove(&earlier.used_at)).is_none() {
            self.by_rank.insert((rank, key));
            self.loaded += bytes as u64;
        }
        self.uses += 1;
        self.by_use.insert(self.uses, key);
        self.entries.insert(key, Entry { bytes, rank, used_at: self.uses, loaded_at: self.loaded, awaited });
    }

    /// Notes that a buffer has left the device.
    pub fn evicted(&mut self, key: K) {
        if let Some(entry) = self.entries.get(key) {
            self.by_rank.remove(&(entry.rank, key));
            self.by_use.remove(&entry.used_at);
        }
    }

    pub fn forget(&mut self, key: K) {
        self.evicted(key);
        self.entries.remove(key);
    }

    /// The buffer to evict, among those that `may_go`. `waste` says how badly the block of a buffer of some size suits.
    pub fn victim(
        &self,
        incoming: Incoming,
        may_go: impl Fn(K) -> bool,
        waste: impl Fn(usize) -> usize,
    ) -> Option<K> {
        let by_use = || self.by_use.values().copied().filter(|&key| may_go(key));
        let mut stale = by_use().take_while(|&key| self.entries[key].used_at < incoming.last_use);
        if let Some(oldest) = stale.find(|&key| incoming.urgent || !self.entries[key].awaited) {
            return Some(oldest);
        }
        let has_rested = |&key: &K| {
            let entry = &self.entries[key];
            !entry.awaited
                && self.loaded - entry.loaded_at >= LOADS_AHEAD * incoming.bytes as u64
                && may_go(key)
        };
        let lowest = self.by_rank.iter().map(|&(_, key)| key).filter(has_rested).take(CANDIDATES);
        let waste = |key: &K| waste(self.entries[*key].bytes);
        let exact = lowest.clone().find(|key| waste(key) == 0);
        exact
            .or_else(|| lowest.min_by_key(waste))
            .or_else(|| by_use().find(|&key| !self.entries[key].awaited))
            .or_else(|| incoming.urgent.then(|| by_use().next_back())?)
    }
}
