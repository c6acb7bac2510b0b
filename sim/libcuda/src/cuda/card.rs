//! The made-up card, of compute capability 8.0, that every device describes itself as.

/// The version of CUDA that the library claims. It has the entry points of later ones too.
pub const VERSION: i32 = 13_000;
pub const NAME: &str = "tidelock simulated device";
pub const MULTIPROCESSORS: i32 = 108;
pub const MAX_BLOCKS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub const MAX_THREADS: [u32; 3] = [1024, 1024, 64];
pub const THREADS_PER_BLOCK: i32 = 1024;
pub const THREADS_PER_MULTIPROCESSOR: i32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: i32 = 32;
pub const SHARED_BYTES: i32 = 48 << 10;
pub const MOST_SHARED_BYTES: i32 = 163 << 10;
