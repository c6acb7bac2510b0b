//! The largest programs that are accepted. Later releases may raise these.

/// Bytes in a file.
pub const MAX_FILE_BYTES: usize = 1 << 30;
/// Bytes in a name or label.
pub const MAX_NAME_BYTES: usize = 4096;
/// Loops inside one another, and callbacks inside one another.
pub const MAX_NESTING: usize = 256;
/// Statements run, once loops and graph launches are expanded. A launch counts once more for
/// every eight regions.
pub const MAX_STATEMENTS: u64 = 100_000_000;
/// Dependencies in flight: for each stream, event and signal, the independent streams that it follows
/// and that the host has not waited for.
pub const MAX_DEPENDENCIES: usize = 50_000_000;
/// Operations and waits in a picture.
pub const MAX_DRAWN: usize = 2_000_000;
/// Ranks in a collective.
pub const MAX_RANKS: u32 = 1024;
/// Pieces in all of a file's strided regions.
pub const MAX_PIECES: u64 = 1 << 24;
