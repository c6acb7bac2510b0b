//! Host memory for transfers, while the host has it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;

use super::bytes_of;
use crate::runtime::{Call, Core, HostBlock, zeroed};
use crate::{Error, Result, Runtime};

/// Host memory that goes back to its pool when it is dropped.
pub(super) struct Staging {
    pub core: Arc<Core>,
    pub block: Option<HostBlock>,
    /// While the library itself is copying, this keeps `shutdown` and the exit from taking the memory away.
    pub call: Option<Call>,
}

impl Staging {
    /// Pinned memory if there is any to be had at once, or else ordinary memory.
    pub fn new(core: &Arc<Core>, bytes: usize) -> Result<Self> {
        Self::or_pageable(core, core.staging(bytes)?, bytes)
    }

    /// As `new`, for a chunk of a transfer that has been accepted.
    pub fn for_chunk(core: &Arc<Core>, bytes: usize) -> Result<Self> {
        Self::or_pageable(core, core.chunk_staging(bytes)?, bytes)
    }

    fn or_pageable(core: &Arc<Core>, pinned: Option<(HostBlock, Call)>, bytes: usize) -> Result<Self> {
        let (block, call) = pinned.unzip();
        Ok(Self::from_block(core, block.map_or_else(|| zeroed(bytes).map(HostBlock::Pageable), Ok)?, call))
    }

    pub fn from_block(core: &Arc<Core>, mut block: HostBlock, call: Option<Call>) -> Self {
        block.reclaim();
        Self { core: core.clone(), block: Some(block), call }
    }

    pub fn bytes(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], HostBlock::bytes)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], HostBlock::bytes_mut)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let pinned = self.block.take().filter(|block| matches!(block, HostBlock::Pinned(_)));
        if pinned.is_some() || self.call.is_some() {
            self.core.release_staging(pinned, self.call.take());
        }
    }
}

/// Elements in pinned host memory, from [`Runtime::pinned`]. Transfers of them need no staging copy.
///
/// The memory is the driver's. Do not touch it while the process exits, or in a forked child.
pub struct Pinned<T> {
    pub(super) memory: Staging,
    pub(super) element: PhantomData<fn(T) -> T>,
}

impl<T: Pod> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // Size and alignment were checked when it was made, except where there are no bytes to align.
        bytemuck::try_cast_slice(self.memory.bytes()).unwrap_or_default()
    }
}

impl<T: Pod> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::try_cast_slice_mut(self.memory.bytes_mut()).unwrap_or_default()
    }
}

impl<T> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("bytes", &self.memory.bytes().len()).finish()
    }
}

/// The size of `len` elements, if pinned memory can hold them.
pub(super) fn pinned_bytes<T>(len: usize) -> Result<usize> {
    if align_of::<T>() > 16 || size_of::<T>() == 0 {
        return Err(Error::invalid(
            "a pinned element must have a size, and an alignment of at most 16 bytes",
        ));
    }
    bytes_of::<T>(len)
}

impl Runtime {
    /// Allocates `len` zeroed elements of pinned host memory. Their alignment can be at most 16 bytes.
    ///
    /// If the [budget](crate::RuntimeBuilder::pinned_budget) is spent, this waits for the transfers that will
    /// return memory to it, and then fails.
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Pinned<T>> {
        let bytes = pinned_bytes::<T>(len)?;
        let pinned = (bytes > 0).then(|| self.core.pinned(bytes)).transpose()?;
        let mut memory = Staging::or_pageable(&self.core, pinned, bytes)?;
        memory.bytes_mut().fill(0);
        self.core.release_staging(None, memory.call.take());
        Ok(Pinned { memory, element: PhantomData })
    }
}
