//! The memory that a runtime already tracks. Two buffers over the same bytes would not be ordered with each other.

use std::collections::BTreeMap;

use crate::backend::{HostRegion, Region};

/// Where a range of bytes lies: its device, its allocation unless that is an address, and its first byte.
type Start = (Option<u32>, u64, u64);

/// Disjoint ranges, each with its end.
#[derive(Default)]
pub(super) struct Occupied(BTreeMap<Start, u64>);

#[derive(Clone, Copy)]
pub(crate) struct Extent(Start, u64);

impl Extent {
    pub fn on_device(region: Region, addresses: bool) -> Self {
        let (bits, offset) = (region.memory.bits(), region.offset as u64);
        let (allocation, first) = if addresses { (0, bits.saturating_add(offset)) } else { (bits, offset) };
        Self((Some(region.memory.device()), allocation, first), first.saturating_add(region.len as u64))
    }

    pub fn on_host(region: HostRegion) -> Self {
        Self((None, 0, region.base as u64), (region.base + region.len) as u64)
    }

    fn is_empty(self) -> bool {
        self.0.2 == self.1
    }
}

impl Occupied {
    pub fn overlaps(&self, extent @ Extent((device, allocation, first), end): Extent) -> bool {
        let last = self.0.range((device, allocation, 0)..(device, allocation, end)).next_back();
        !extent.is_empty() && last.is_some_and(|(_, &other_end)| other_end > first)
    }

    pub fn add(&mut self, extent: Extent) {
        self.0.extend((!extent.is_empty()).then_some((extent.0, extent.1)));
    }

    pub fn remove(&mut self, extent: Extent) {
        if !extent.is_empty() {
            self.0.remove(&extent.0);
        }
    }
}
