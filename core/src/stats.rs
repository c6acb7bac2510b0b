//! Counters for what a runtime has issued and what it holds.

use std::fmt;
use std::panic::Location;

use crate::Name;

/// Totals since the runtime began, and what is live now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Operations accepted, of every kind.
    pub operations: u64,
    /// Kernels and graphs launched.
    pub launches: u64,
    /// Copies, uploads and downloads issued.
    pub copies: u64,
    /// Fills issued.
    pub fills: u64,
    /// Waits for events that were put on streams.
    pub waits: u64,
    /// Events recorded.
    pub records: u64,
    /// Times that the driver was asked whether an event had finished.
    pub queries: u64,
    /// Operations that failed or were skipped when their turn came.
    pub failed: u64,
    /// Transfers that went through ordinary memory, because no pinned memory was to be had. These may block.
    pub pageable_copies: u64,
    /// Streams, including dropped ones whose work is not known to have finished.
    pub live_streams: u64,
    /// Buffers that a handle, a graph or a held operation refers to.
    pub live_buffers: u64,
    /// Timelines and promises.
    pub live_timelines: u64,
    /// Driver events used for ordering, busy or pooled.
    pub live_events: u64,
    /// Byte ranges that are tracked apart from their buffers.
    pub live_intervals: u64,
    /// Operations issued and not yet seen to finish.
    pub in_flight: u64,
    /// Operations waiting on the host.
    pub held: u64,
}

/// The state of one memory pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Bytes in live allocations, as they were asked for.
    pub live_bytes: usize,
    /// The most that `live_bytes` has been.
    pub peak_live_bytes: usize,
    /// Bytes allocated in all.
    pub total_bytes: usize,
    /// Bytes that the pool has from the driver.
    pub reserved_bytes: usize,
    /// The most that `reserved_bytes` has been.
    pub peak_reserved_bytes: usize,
    /// Allocations in all.
    pub allocations: u64,
    /// Allocations that are live.
    pub live_allocations: u64,
    /// Times that the pool got memory from the driver.
    pub driver_allocations: u64,
    /// Allocations that got memory which another stream was still using, and so had to follow it.
    pub waits: u64,
    /// Bytes of [resident buffers](crate::Resident) that were copied to the device.
    pub loaded_bytes: u64,
    /// Bytes of resident buffers that were copied back to their homes.
    pub written_back_bytes: u64,
}

impl MemoryStats {
    #[inline]
    pub(crate) fn count_allocation(&mut self, bytes: usize) {
        self.live_bytes += bytes;
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
        self.total_bytes = self.total_bytes.saturating_add(bytes);
        self.allocations += 1;
        self.live_allocations += 1;
    }

    #[inline]
    pub(crate) fn count_free(&mut self, bytes: usize) {
        self.live_bytes -= bytes;
        self.live_allocations -= 1;
    }

    pub(crate) fn count_growth(&mut self, bytes: usize) {
        self.reserved_bytes += bytes;
        self.peak_reserved_bytes = self.peak_reserved_bytes.max(self.reserved_bytes);
        self.driver_allocations += 1;
    }
}

/// A live buffer from a device pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// Its name, if it was [given one](crate::Buffer::named).
    pub name: Option<Name>,
    /// Where it was allocated.
    pub location: &'static Location<'static>,
    /// Its device.
    pub device: u32,
    /// Its size.
    pub bytes: usize,
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes ", self.bytes)?;
        if let Some(name) = &self.name {
            write!(f, "in {}, ", crate::name::Quoted(name))?;
        }
        write!(f, "from {}", self.location)
    }
}
