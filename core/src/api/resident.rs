//! Buffers that live on the host and visit the device.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use slotmap::Key;

use super::buffer::BufferHandle;
use super::{bytes_of, check_same_runtime};
use crate::backend::{BufferKey, Use};
use crate::name::Quoted;
use crate::runtime::{ResidentKey, Wanted};
use crate::{Access, Buffer, Error, HostBuffer, Name, Pool, Result, StreamOptions};

/// Elements whose home is on the host, and which are on their pool's device while there is room.
///
/// Work that uses them, or [`Pool::prefetch`], brings them there. When the pool is full, any request for its memory
/// evicts others, which are first written back if they were written. The copies run on two streams of the pool's
/// own, beside other work. A clone is another handle to the same buffer.
pub struct Resident<T> {
    handle: Arc<ResidentHandle>,
    /// Stands in accesses for the copy on the device, wherever that will be.
    proxy: Buffer<T>,
}

struct ResidentHandle {
    pool: Pool,
    key: ResidentKey,
}

impl Drop for ResidentHandle {
    fn drop(&mut self) {
        self.pool.core().remove_resident(self.key);
    }
}

impl Pool {
    /// A resident buffer whose home is `home`, and whose contents are therefore its.
    ///
    /// A [frozen](HostBuffer::freeze) home makes it read-only, and can be shared. Any other home is the resident
    /// buffer's alone: its other uses are refused until that is dropped, and then see the last contents.
    #[track_caller]
    pub fn resident<T: Pod>(&self, home: &HostBuffer<T>) -> Result<Resident<T>> {
        check_same_runtime(self.core(), &home.0.handle.core, "host buffer")?;
        self.add_resident(home.len(), Some(home.0.read().view()).filter(|home| home.region.len > 0))
    }

    /// A resident buffer of `len` elements with unspecified values. It gets a home only when it is first written
    /// back: in pinned memory while the [budget](crate::RuntimeBuilder::pinned_budget) has room, and else not.
    #[track_caller]
    pub fn alloc_resident<T: Pod>(&self, len: usize) -> Result<Resident<T>> {
        self.add_resident(len, None)
    }

    #[track_caller]
    fn add_resident<T>(&self, len: usize, home: Option<Use>) -> Result<Resident<T>> {
        let (bytes, site, pool) = (bytes_of::<T>(len)?, Location::caller(), self.0.key);
        let stream = |job| {
            self.0
                .runtime
                .stream_with(format!("{} {job}", self.name()), StreamOptions::new().device(self.device()))
        };
        let movers = match self.0.movers.get() {
            Some(movers) => movers,
            None => {
                let made = [stream("loads")?, stream("write-backs")?];
                self.0.movers.get_or_init(|| made)
            }
        };
        let key = self.core().add_resident(
            pool,
            movers.each_ref().map(|stream| stream.0.slot),
            bytes,
            home,
            site,
        )?;
        let proxy = BufferHandle::new(self.core(), BufferKey::null(), key.proxy(bytes));
        Ok(Resident {
            handle: Arc::new(ResidentHandle { pool: self.clone(), key }),
            proxy: Buffer::new(proxy, len),
        })
    }

    /// Starts bringing some of this pool's resident buffers to the device, all in one operation.
    ///
    /// This is a hint, and does not wait for room. It takes them in order for as long as they fit, and evicts
    /// nothing that has been prefetched and not yet used.
    pub fn prefetch<'a, T: 'a>(&self, residents: impl IntoIterator<Item = &'a Resident<T>>) -> Result<()> {
        let (mut wanted, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
        for resident in residents {
            let ResidentHandle { pool, key } = &*resident.handle;
            if !Arc::ptr_eq(&pool.0, &self.0) {
                return Err(Error::invalid(format!(
                    "pool {} cannot prefetch a buffer of pool {}",
                    Quoted(self.name()),
                    Quoted(pool.name())
                )));
            }
            if resident.proxy.home().len > 0 && seen.insert(*key) {
                wanted.push(Wanted { key: *key, contents: true });
            }
        }
        self.core().prefetch(self.0.key, &wanted)
    }
}

impl<T> Resident<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.proxy.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.proxy.is_empty()
    }

    /// Whether it has memory on the device now. Its load may not have finished.
    pub fn is_on_device(&self) -> bool {
        self.handle.pool.core().is_on_device(self.handle.key)
    }

    /// Names it, and with it its loads and write-backs.
    #[must_use]
    pub fn named(self, name: impl Into<Name>) -> Self {
        self.handle.pool.core().name_resident(self.handle.key, name.into());
        self
    }

    /// As [`Buffer::read`]. Submitting the operation brings the elements to the device.
    pub fn read(&self) -> Access<'_> {
        self.proxy.read()
    }

    /// As [`Buffer::write`].
    pub fn write(&self) -> Access<'_> {
        self.proxy.write()
    }

    /// As [`Buffer::overwrite`]. The old values are not loaded.
    pub fn overwrite(&self) -> Access<'_> {
        self.proxy.overwrite()
    }

    /// Brings the elements to the device, and gives them as an ordinary buffer, for copies, fills, closures and
    /// graphs. They are not evicted while that buffer, or a clone or slice of it, lives. Writes through it
    /// after the resident buffer has been dropped do not reach the home.
    pub fn buffer(&self) -> Result<Buffer<T>> {
        let ResidentHandle { pool, key } = &*self.handle;
        let (buffer, region) = pool.core().fetch_handle(pool.0.key, *key)?;
        Ok(Buffer::new(BufferHandle::new(pool.core(), buffer, region), self.len()))
    }
}

impl<T> Clone for Resident<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), proxy: self.proxy.clone() }
    }
}

impl<T> fmt::Debug for Resident<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resident").field("len", &self.len()).field("pool", &self.handle.pool.name()).finish()
    }
}
