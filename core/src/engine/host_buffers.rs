//! Buffers in host memory. Their uses are tracked like any other buffer's.
//!
//! Invariant: their memory is released only once every use has been seen to finish. A lost device may still be
//! using it, so it is then leaked, and the host may not touch it (P11).

use std::any::Any;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::clock::{Frontier, Point};
use super::watch::Watcher;
use super::{BufferKey, Chore, Engine, Extent, HostBlock, Storage, Use};
use crate::backend::{HostRegion, Region};
use crate::error::Site;
use crate::{Error, ErrorKind, Result};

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

impl Engine {
    pub fn add_host_buffer(&mut self, mut storage: HostStorage, site: Site) -> (BufferKey, Region) {
        let region = match &mut storage {
            HostStorage::Block(block) => {
                let pinned = matches!(block, HostBlock::Pinned(_));
                HostRegion::of(std::ptr::from_mut(block.bytes_mut()), pinned)
            }
            HostStorage::Borrowed(borrowed) => borrowed.region,
        };
        let region = region.to_region();
        (self.add_buffer(region.memory.device(), region.len, Storage::Host(Box::new(storage)), site), region)
    }

    /// The user's memory has been unpinned and given back.
    pub fn forget_borrowed(&mut self, region: HostRegion) {
        self.occupied.remove(Extent::on_host(region));
        if region.pinned {
            self.host_pool.uncount_borrowed(region.len);
        }
    }

    /// Releases host memory once all of `last` has finished.
    pub(super) fn release_host_after(&mut self, storage: Box<HostStorage>, mut last: Frontier) {
        if self.first_loss(&last).is_some() {
            return std::mem::forget(storage);
        }
        last.forget(&self.finished);
        let next = last.points().next();
        match (next, *storage) {
            (Some(point), storage) => self.add_watcher(point, Watcher::ReleaseHost(Box::new(storage), last)),
            (None, HostStorage::Block(block)) => self.give_back_host(block),
            (None, HostStorage::Borrowed(borrowed)) => self.add_chore(Chore::Return(borrowed)),
        }
    }

    /// The operations that must finish before the host makes this access.
    pub fn host_conflicts(&self, used: &Use) -> Vec<Point> {
        let mut last = Frontier::default();
        self.buffers[used.buffer]
            .hazards
            .peek(Some(used.range()), used.mode.writes(), &mut |point, _| last.add(point));
        last.points().collect()
    }

    /// Refuses an access by the host, whose conflicts have all ended, if one of them failed. An overwrite clears
    /// the failure, as it does on a device.
    pub fn begin_host_access(&mut self, used: &Use) -> Result<()> {
        let mut risky = Frontier::default();
        self.buffers[used.buffer].hazards.peek(None, used.mode.writes(), &mut |point, _| risky.add(point));
        if let Some(loss) = self.first_loss(&risky) {
            let text =
                format!("a lost device may still be using {}: {loss}", self.buffers[used.buffer].describe());
            return Err(Error::new(ErrorKind::DeviceLost, text));
        }
        self.poison_of(used).map_or(Ok(()), Err)?;
        if used.mode.writes() {
            self.heal(used);
        }
        Ok(())
    }
}
