//! What a point in a program is known to follow.
//!
//! Work is numbered along *chains*: runs of work that are totally ordered, at most one for each
//! stream. Every statement follows all that the host had waited for when it was submitted, so a
//! clock holds that moment, and entries only for what it follows beyond it. Clocks therefore stay
//! as small as the work in flight, however many streams have come and gone.

use smallvec::SmallVec;

use super::Site;

/// The number of a chain.
pub(super) type Chain = u32;

/// The host's own chain, whose positions are moments of host time.
pub(super) const HOST: Chain = Chain::MAX;

/// A piece of work: a position on a chain, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch {
    pub chain: Chain,
    pub tick: u64,
}

/// The waits that lie on *every* path from a piece of work to a clock, with no work after them.
/// Work that relies on the entry proves them needed; a second path round them clears them.
pub(super) type Via = SmallVec<[Site; 4]>;

#[derive(Debug)]
pub(super) struct Entry {
    pub at: Epoch,
    pub via: Via,
}

impl Clone for Entry {
    fn clone(&self) -> Self {
        Self { at: self.at, via: if self.via.is_empty() { Via::new() } else { Via::from_slice(&self.via) } }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Clock {
    /// The moment of host time that this point follows.
    pub time: u64,
    /// Sorted by chain.
    pub entries: Vec<Entry>,
    /// The host's `syncs` when entries that it covers were last dropped.
    pub tidied: u64,
    /// The latest node of the trace, when one is being kept.
    pub node: Option<u32>,
}

impl Clock {
    pub fn at(time: u64) -> Self {
        Self { time, ..Self::default() }
    }

    pub fn find(&self, chain: Chain) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&chain, |entry| entry.at.chain)
    }

    pub fn entry(&self, chain: Chain) -> Option<&Entry> {
        self.find(chain).ok().map(|index| &self.entries[index])
    }

    /// The last position on `chain` that has an entry.
    pub fn tick(&self, chain: Chain) -> u64 {
        self.entry(chain).map_or(0, |entry| entry.at.tick)
    }

    /// Makes the clock follow the streams' work in `other`, by way of no wait.
    pub fn absorb(&mut self, other: &Self) {
        for entry in other.entries.iter().filter(|entry| entry.at.chain != HOST) {
            if self.tick(entry.at.chain) < entry.at.tick {
                self.advance(entry.at);
            }
        }
    }

    /// Makes the clock follow work that it does itself.
    pub fn advance(&mut self, at: Epoch) {
        match self.find(at.chain) {
            Ok(index) => self.entries[index].at = at,
            Err(index) => self.entries.insert(index, Entry { at, via: Via::new() }),
        }
    }
}
