//! The bytes that an operation touches, and how.

use std::ops::Range;

use super::Region;

slotmap::new_key_type! {
    pub(crate) struct BufferKey;
}

/// How an operation uses a range of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// It only reads them.
    Read,
    /// It may read them and may write them.
    Write,
    /// It writes all of them, and reads none first.
    Overwrite,
}

impl Mode {
    /// Whether the bytes may change.
    #[inline]
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// An access to one non-empty range of one buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Use {
    pub buffer: BufferKey,
    /// Where `region` starts within the buffer.
    pub start: usize,
    pub region: Region,
    pub mode: Mode,
    /// A chunk of a promised buffer, which goes ahead of the work that waits for the promise.
    pub fulfils: bool,
}

impl Use {
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.region.len
    }
}
