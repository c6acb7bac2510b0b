//! Decides when a pool that has no budget should reuse memory behind a wait, and not grow.
//!
//! Growing keeps streams apart, so that they overlap. Unchecked, it also lets a host that runs ahead of its device reserve
//! memory for all that it has queued, and gives each of several streams a copy of one working set.

use super::Pool;
use crate::engine::order::Slot;

/// Streams that work side by side may have this much, whatever is live.
const AMPLE: usize = 1 << 30;
/// A stream that fills buffers for others may be this many ahead of them.
const AHEAD: usize = 3;
/// This many allocations in a row by one stream are a turn with a working set.
const LONG_TURN: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thrift {
    Grow,
    /// Grow only if no freed block will do.
    Reuse,
    /// And give back the segments that will not do, first.
    Replace,
}

/// Who has been allocating.
#[derive(Default)]
pub(super) struct Turns {
    slot: Slot,
    in_a_row: u32,
    /// As many as the stream before it made in a row.
    before: u32,
}

impl Turns {
    #[inline]
    pub fn count(&mut self, slot: Slot) {
        if slot != self.slot {
            *self = Self { slot, in_a_row: 0, before: self.in_a_row };
        }
        self.in_a_row = self.in_a_row.saturating_add(1);
    }

    fn follows_long_turn(&self, slot: Slot) -> bool {
        LONG_TURN <= if slot == self.slot { self.before } else { self.in_a_row }
    }
}

impl Pool {
    /// `feeds_others` says that other streams have used what this one allocated. Its waits would stall a pipeline.
    pub(in crate::engine::memory) fn thrift(&self, bytes: usize, slot: Slot, feeds_others: bool) -> Thrift {
        if self.options.budget < usize::MAX || self.options.pass_through {
            return Thrift::Grow;
        }
        let live = self.stats.peak_live_bytes.max(self.stats.live_bytes.saturating_add(bytes));
        let growth = self.growth_sizes(bytes, None).first().copied().unwrap_or(bytes);
        let (grown, lean) =
            (growth.saturating_add(self.stats.reserved_bytes + self.growing), live.saturating_add(live / 2));
        let limit = match (feeds_others, self.turns.follows_long_turn(slot)) {
            // It leaves some for the requests of the others.
            (true, _) => lean.max(AMPLE / 8 * 7).max(live.saturating_add(bytes.saturating_mul(AHEAD))),
            (false, false) => lean.max(AMPLE),
            (false, true) => lean,
        };
        match grown {
            _ if grown > live.saturating_mul(1 + AHEAD).max(AMPLE) => Thrift::Replace,
            _ if grown > limit => Thrift::Reuse,
            _ => Thrift::Grow,
        }
    }
}
