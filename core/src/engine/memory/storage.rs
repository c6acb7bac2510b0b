//! Where a buffer's bytes lie, and what the driver must be given back.

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::occupied::Extent;
use super::pool::BlockKey;
use crate::backend::{HostMemory, HostRegion, RawEvent, RawGraph, RawMemory, RawStream};
use crate::engine::host_block::HostBlock;
use crate::engine::keys::PoolKey;

pub(crate) type Owner = Box<dyn Any + Send>;

/// Memory that belongs to other code, and how to give it back.
pub(crate) struct Foreign {
    pub extent: Extent,
    pub owner: Owner,
    pub release: Box<dyn FnOnce(Owner) + Send>,
}

pub(crate) enum Storage {
    Empty,
    Block(PoolKey, BlockKey),
    Foreign(Box<Foreign>),
    Host(Box<HostStorage>),
}

/// The user's own memory. Dropping this leaks it, since a device may know its address.
#[derive(Debug)]
pub(crate) struct Borrowed {
    owner: ManuallyDrop<Arc<dyn Any + Send + Sync>>,
    region: HostRegion,
}

impl Borrowed {
    pub fn new(owner: Arc<dyn Any + Send + Sync>, region: HostRegion) -> Self {
        Self { owner: ManuallyDrop::new(owner), region }
    }

    pub fn region(&self) -> HostRegion {
        self.region
    }

    /// Drops the owner, which runs user code.
    pub fn release(self) {
        drop(ManuallyDrop::into_inner(self.owner));
    }
}

pub(crate) enum HostStorage {
    Block(HostBlock),
    Borrowed(Borrowed),
}

/// A driver object that a handle stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Object {
    Event(RawEvent),
    Graph(RawGraph),
}

/// A release, for the next thread that may call the driver.
#[derive(Debug)]
pub(crate) enum Chore {
    Destroy(Object),
    Free(PoolKey, RawMemory, usize),
    FreeHost(Box<dyn HostMemory>, usize),
    Return(Borrowed),
    DestroyStream(RawStream),
}

impl Chore {
    /// Whether it frees memory, which some drivers do only once the whole device is idle (C35).
    pub fn frees(&self) -> bool {
        match self {
            Self::Free(..) | Self::FreeHost(..) => true,
            Self::Return(borrowed) => borrowed.region.pinned,
            Self::Destroy(_) | Self::DestroyStream(_) => false,
        }
    }
}
