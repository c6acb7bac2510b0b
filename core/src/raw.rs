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
}
