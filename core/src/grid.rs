//! The shape of a launch.

/// Blocks of threads, which OpenCL calls work-groups of work-items.
///
/// A grid with no threads launches nothing, and still orders what it declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks along x, y and z.
    pub blocks: [u32; 3],
    /// Threads in a block along x, y and z.
    pub threads: [u32; 3],
    /// CUDA's dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Grid {
    /// `blocks` blocks of `threads` threads.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// At least `threads` threads along x, in blocks of 256. The kernel must check its index.
    pub const fn linear(threads: u32) -> Self {
        Self::new([threads.div_ceil(256), 1, 1], [256, 1, 1])
    }

    /// Asks for dynamic shared memory.
    #[must_use]
    pub const fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    #[inline]
    pub(crate) fn is_empty(self) -> bool {
        let Self { blocks: [x, y, z], threads: [width, height, depth], .. } = self;
        x.min(y).min(z).min(width).min(height).min(depth) == 0
    }
}
