//! What a run has done, in numbers.

/// How many calls of each kind were made, and how many objects exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Calls of every kind, refused ones too. One command of a runtime's is one call.
    pub calls: u64,
    /// Launches of kernels and graphs.
    pub launches: u64,
    /// Copies.
    pub copies: u64,
    /// Fills.
    pub fills: u64,
    /// Records of events.
    pub records: u64,
    /// Waits of a stream for an event.
    pub waits: u64,
    /// Queries of events and streams.
    pub queries: u64,
    /// Waits of the host.
    pub syncs: u64,
    /// Allocations of device and pinned memory.
    pub allocations: u64,
    /// Releases of device and pinned memory.
    pub frees: u64,
    /// Calls that a [`Quirk`](crate::Quirk) has made wait for the device.
    pub held_up_calls: u64,
    /// Faults that have struck.
    pub faults: u64,
    /// Calls refused for a bad handle or value.
    pub invalid_calls: u64,
    /// Calls made after the exit began.
    pub calls_after_exit: u64,
    /// Statements that the checker could not use, or that could not be written.
    pub unchecked: u64,
    /// Streams that exist, apart from default streams.
    pub live_streams: u64,
    /// Events that exist.
    pub live_events: u64,
    /// Allocations of device memory that exist.
    pub live_allocations: u64,
    /// Allocations of pinned memory that exist.
    pub live_pinned: u64,
    /// Graphs that exist.
    pub live_graphs: u64,
    /// Graphs that step scopes have built.
    pub graphs_built: u64,
    /// Nodes that they have changed in place.
    pub graph_updates: u64,
    /// Bytes allocated, over all devices.
    pub device_bytes: u64,
    /// Commands that have not finished.
    pub pending: u64,
}
