//! The host side of a transfer.

use crate::backend::HostMemory;

#[derive(Debug)]
pub(crate) struct PinnedBlock {
    pub memory: Box<dyn HostMemory>,
    pub capacity: usize,
    /// The bytes that were asked for.
    pub len: usize,
}

#[derive(Debug)]
pub(crate) enum HostBlock {
    Pinned(PinnedBlock),
    Pageable(Vec<u8>),
}

impl HostBlock {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Pinned(block) => &block.memory.bytes()[..block.len],
            Self::Pageable(bytes) => bytes,
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pinned(block) => &mut block.memory.bytes_mut()[..block.len],
            Self::Pageable(bytes) => bytes,
        }
    }

    /// Must come between a transfer and the host's next use of the bytes.
    pub fn reclaim(&mut self) {
        if let Self::Pinned(block) = self {
            block.memory.reclaim();
        }
    }
}
