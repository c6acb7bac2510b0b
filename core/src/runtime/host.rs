//! Gets host memory for transfers: from the pinned pool, from the driver, or by pinning the user's own.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;

use super::memory::Allocated;
use super::{Locked, Patience};
use crate::backend::HostRegion;
use crate::engine::{Borrowed, Borrower, Chore, Extent, HostBlock, HostStorage, Use};
use crate::error::Site;
use crate::{Error, ErrorKind, Result};

/// Pinning takes long enough at this size that rounding it up, in the hope of reuse, is not worth the memory.
const EXACT_FROM: usize = 16 << 20;

pub(crate) fn zeroed<T: Pod>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("out of host memory for {len} elements of {} bytes", size_of::<T>()),
        )
    })
}

impl Locked<'_> {
    /// Pinned memory for `len` bytes, if the budget has room. With `wait`, transfers that will return some
    /// are waited for first.
    pub fn pinned(&mut self, len: usize, wait: bool) -> Result<HostBlock> {
        loop {
            self.check_open()?;
            if let Some(block) = self.engine.host_pool.take(len) {
                return Ok(block);
            }
            let capturing = self.is_capturing();
            if !capturing {
                self.refresh(&self.engine.returning_transfers());
            }
            let error = match self.engine.host_pool.take(len).map_or_else(|| self.grow_pinned(len), Ok) {
                Ok(block) => return Ok(block),
                Err(error) => error,
            };
            let returning = self.engine.returning_transfers();
            if !wait || capturing || returning.is_empty() || len > self.engine.host_pool.budget {
                return Err(error);
            }
            self.wait(Patience::HOST, |state, wants| {
                wants.points.extend_from_slice(&returning);
                returning.iter().any(|&point| state.engine.is_finished(point)).then_some(())
            })?;
        }
    }

    /// Sets budget aside for a block of at least `len` bytes, and returns its size.
    fn make_pinned_room(&mut self, len: usize, exact: bool) -> Result<usize> {
        self.check_open()?;
        let pool = &mut self.engine.host_pool;
        let Some((capacity, evicted)) = pool.begin_growth(len, exact) else {
            let (live, budget) = (pool.stats.live_bytes, pool.budget);
            let text = format!(
                "out of pinned memory: asked for {len} bytes, with {live} in use of a budget of {budget}"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, text));
        };
        evicted.into_iter().for_each(|memory| self.engine.add_chore(Chore::FreeHost(memory)));
        self.run_chores();
        Ok(capacity)
    }

    fn grow_pinned(&mut self, len: usize) -> Result<HostBlock> {
        let capacity = self.make_pinned_room(len, len >= EXACT_FROM)?;
        match self.driver(|driver| driver.backend().alloc_host(capacity)).and_then(|memory| memory) {
            Ok(memory) => Ok(self.engine.host_pool.finish_growth(len, capacity, memory)),
            Err(error) => {
                self.engine.host_pool.cancel_growth(capacity);
                Err(error)
            }
        }
    }

    /// A host buffer with unspecified contents: pinned if the budget has room, and otherwise not.
    pub(super) fn any_host_buffer(&mut self, bytes: usize, site: Site) -> Result<Allocated> {
        let block = self.pinned(bytes, false).or_else(|_| zeroed(bytes).map(HostBlock::Pageable))?;
        self.add_host_buffer(HostStorage::Block(block), site)
    }

    pub fn add_host_buffer(&mut self, storage: HostStorage, site: Site) -> Result<Allocated> {
        let (buffer, region) = self.engine.add_host_buffer(storage, site);
        // Shutdown may have released the buffers while the driver was pinning this one.
        self.check_open().inspect_err(|_| self.engine.release_buffer(buffer)).map(|()| (buffer, region))
    }

    /// Makes a host buffer of the memory that `owner` keeps alive, and pins it if the budget and the driver allow.
    pub fn borrow_host(
        &mut self,
        owner: &Arc<dyn Any + Send + Sync>,
        mut region: HostRegion,
        writable: bool,
        site: Site,
    ) -> Result<Allocated> {
        self.check_open()?;
        let extent = Extent::on_host(region);
        if self.engine.occupied.overlaps(extent) && !self.is_capturing() {
            // It may be that of a buffer which has been dropped.
            self.refresh(&self.engine.returning_transfers());
            self.run_chores();
        }
        if self.engine.occupied.overlaps(extent) {
            let text = "this memory overlaps a host buffer that is live or still being copied; use a slice of that one";
            return Err(Error::new(ErrorKind::Busy, text));
        }
        self.engine.occupied.add(extent);
        if region.len > 0 && self.make_pinned_room(region.len, true).is_ok() {
            region.pinned = matches!(self.driver(|driver| driver.pin(region, writable)), Ok(Ok(())));
            let pool = &mut self.engine.host_pool;
            if region.pinned { pool.count_borrowed(region.len) } else { pool.cancel_growth(region.len) }
        }
        let (buffer, region) =
            self.add_host_buffer(HostStorage::Borrowed(Borrowed::new(owner.clone(), region)), site)?;
        if !writable {
            self.engine.freeze(buffer)?;
        }
        Ok((buffer, region))
    }

    /// Waits until the host may use some bytes of a host buffer, and keeps operations and `shutdown` away from them
    /// until `end_host_access`.
    pub fn begin_host_access(&mut self, used: &Use) -> Result<()> {
        self.check_may_wait()?;
        self.check_open()?;
        self.engine.check_uses(&[*used])?;
        self.engine.lend(used, Borrower::Host);
        self.begin_call();
        let conflicts = self.engine.host_conflicts(used);
        let ready = conflicts
            .into_iter()
            .try_for_each(|point| self.wait_for(point, Patience::DEVICE))
            .and_then(|()| {
                let region = used.region.on_host().expect("it is a host buffer");
                self.engine.begin_host_access(used)?;
                self.driver(|driver| driver.backend().host_access(region, used.mode))
            });
        ready.inspect_err(|_| self.end_host_access(used))
    }

    pub fn end_host_access(&mut self, used: &Use) {
        self.engine.end_loan(used, Borrower::Host);
        self.end_call();
    }
}
