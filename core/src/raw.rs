//! Driver objects, as numbers that only their backend can interpret.

macro_rules! raw_handle {
    ($(#[$doc:meta] $name:ident)*) => {$(
        #[$doc]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name {
            bits: u64,
            device: u32,
        }

        impl $name {
            /// Wraps a pointer or an index of the backend's own.
            #[inline]
            pub const fn new(device: u32, bits: u64) -> Self {
                Self { bits, device }
            }

            /// The device that it belongs to, counted within its backend.
            #[inline]
            pub const fn device(self) -> u32 {
                self.device
            }

            /// What the backend wrapped.
            #[inline]
            pub const fn bits(self) -> u64 {
                self.bits
            }
        }
    )*};
}

raw_handle! {
    /// A driver's in-order queue.
    RawStream
    /// A driver's event, which stands for a stream's work up to one point.
    RawEvent
    /// One driver allocation: a device address or a memory object.
    RawMemory
    /// A compiled kernel.
    RawKernel
    /// A captured graph, ready to launch.
    RawGraph
}

/// Within the runtime, these stand in for the device of memory that is on none. No backend sees them.
const PINNED: u32 = u32::MAX;
const PAGEABLE: u32 = u32::MAX - 1;
const NOT_FETCHED: u32 = u32::MAX - 2;

/// Bytes within one piece of host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct HostRegion {
    /// The address at which the piece starts, as it was allocated or pinned.
    pub base: usize,
    /// The first byte, counted from there.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
    /// Whether the backend has allocated or pinned the piece. A copy of any other may block.
    pub pinned: bool,
}

impl HostRegion {
    pub(crate) fn of(bytes: *const [u8], pinned: bool) -> Self {
        Self { base: bytes.expose_provenance(), offset: 0, len: bytes.len(), pinned }
    }

    /// The first byte.
    pub fn as_ptr(self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.base + self.offset)
    }

    pub(crate) fn to_region(self) -> Region {
        let memory = RawMemory::new(if self.pinned { PINNED } else { PAGEABLE }, self.base as u64);
        Region::new(memory, self.offset, self.len)
    }
}

/// Bytes within one driver allocation. The memory of an empty region may be null.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// The allocation.
    pub memory: RawMemory,
    /// The first byte, counted from the allocation's start.
    pub offset: usize,
    /// The number of bytes.
    pub len: usize,
}

impl Region {
    /// `len` bytes of `memory`, from `offset`.
    #[inline]
    pub const fn new(memory: RawMemory, offset: usize, len: usize) -> Self {
        Self { memory, offset, len }
    }

    #[inline]
    pub(crate) const fn part(self, offset: usize, len: usize) -> Self {
        Self::new(self.memory, self.offset + offset, len)
    }

    pub(crate) fn on_host(self) -> Option<HostRegion> {
        let Self { memory: RawMemory { bits, device }, offset, len } = self;
        let pinned = device == PINNED;
        (pinned || device == PAGEABLE).then_some(HostRegion { base: bits as usize, offset, len, pinned })
    }

    /// Stands for the bytes of a resident buffer, which has no place on its device until it is fetched.
    pub(crate) fn not_fetched(resident: u64, len: usize) -> Self {
        Self::new(RawMemory::new(NOT_FETCHED, resident), 0, len)
    }

    #[inline]
    pub(crate) fn resident(self) -> Option<u64> {
        (self.memory.device == NOT_FETCHED).then_some(self.memory.bits)
    }
}
