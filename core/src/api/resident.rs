//! Buffers that live on the host and visit the device.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use slotmap::{Key, KeyData};

use super::buffer::BufferHandle;
use super::draft::Draft;
use super::{bytes_of, check_same_runtime};
use crate::backend::{Argument, Mode, Region};
use crate::engine::{BufferKey, PoolKey, Purpose, ResidentKey, Use};
use crate::runtime::{Core, Wanted};
use crate::{Access, Buffer, Error, ErrorKind, HostBuffer, Name, Pool, Result, StreamOptions};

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
        self.pool.core().on_drop(|locked| {
            let open = locked.check_open().is_ok();
            locked.engine.remove_resident(self.key, open);
        });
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
        let key = self.core().enter(|locked| {
            locked.check_open()?;
            let budget = locked.engine.pools[pool].budget();
            if bytes > budget {
                let text = format!(
                    "a resident buffer of {bytes} bytes can never fit pool `{}`, whose budget is {budget}",
                    self.name()
                );
                return Err(Error::new(ErrorKind::OutOfMemory, text));
            }
            locked.engine.add_resident(pool, movers.each_ref().map(|stream| stream.0.slot), bytes, home, site)
        })?;
        let proxy = BufferHandle::new(
            self.core(),
            BufferKey::null(),
            Region::not_fetched(key.data().as_ffi(), bytes),
        );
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
                    "pool `{}` cannot prefetch a buffer of pool `{}`",
                    self.name(),
                    pool.name()
                )));
            }
            if resident.proxy.region().len > 0 && seen.insert(*key) {
                wanted.push(Wanted { key: *key, contents: true });
            }
        }
        self.core().enter(|locked| {
            let copies = locked.fetch(self.0.key, &wanted, Purpose::Prefetch)?;
            copies.into_iter().flatten().for_each(|(buffer, _)| locked.engine.release_buffer(buffer));
            Ok(())
        })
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
        self.handle.pool.0.runtime.inspect(|engine| engine.residency.is_on_device(self.handle.key))
    }

    /// Names it, and with it its loads and write-backs.
    #[must_use]
    pub fn named(self, name: impl Into<Name>) -> Self {
        let name = name.into();
        if let Ok(mut locked) = self.handle.pool.core().lock() {
            locked.engine.name_resident(self.handle.key, name);
        }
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
        let wanted = [Wanted { key: *key, contents: true }];
        let copy =
            pool.core().enter(|locked| locked.fetch(pool.0.key, &wanted, Purpose::Handle))?.pop().flatten();
        let (buffer, region) = copy.expect("only a prefetch leaves one out");
        Ok(Buffer::new(BufferHandle::new(pool.core(), buffer, region), self.len()))
    }
}

/// Keeps the copies that one operation uses, in one pool, on the device.
pub(super) struct Fetched {
    core: Arc<Core>,
    pool: PoolKey,
    copies: Vec<(ResidentKey, BufferKey, Region)>,
}

impl Drop for Fetched {
    fn drop(&mut self) {
        self.core.on_drop(|locked| {
            self.copies.iter().for_each(|&(_, buffer, _)| locked.engine.release_buffer(buffer));
            locked.engine.residency.end_fetched_operation(self.pool);
            locked.engine.memory_changed();
        });
    }
}

fn resident_of(region: Region) -> Option<ResidentKey> {
    region.resident().map(|bits| KeyData::from_ffi(bits).into())
}

impl Draft<'_> {
    /// Brings the operation's resident buffers to the device, and points its uses and arguments at them there.
    #[cold]
    pub(super) fn fetch_residents(&mut self, args: &mut [Argument<'_>]) -> Result<Vec<Fetched>> {
        // Declared before the lock is taken, and so dropped without it.
        let (core, mut fetched) = (self.stream.core(), Vec::new());
        core.enter(|locked| {
            locked.check_open()?;
            let residency = &locked.engine.residency;
            let wanted = self.uses.iter().filter_map(|used| {
                let key = resident_of(used.region)?;
                let whole = used.region.len == residency.request_of(key).0;
                Some((residency.pool_of(key), key, used.mode == Mode::Overwrite && whole))
            });
            // Every thread takes the pools in one order. Of a buffer's uses, one that needs its contents is kept.
            let mut wanted: Vec<_> = wanted.collect();
            wanted.sort_unstable();
            wanted.dedup_by_key(|&mut (_, key, _)| key);
            let mut devices = wanted.iter().map(|&(pool, ..)| locked.engine.pools[pool].device);
            devices
                .find(|&device| device != self.stream.device())
                .map_or(Ok(()), |device| Err(self.wrong_device(device)))?;
            for of_one_pool in wanted.chunk_by(|a, b| a.0 == b.0) {
                let pool = of_one_pool[0].0;
                let wanted: Vec<_> = of_one_pool
                    .iter()
                    .map(|&(_, key, replaced)| Wanted { key, contents: !replaced })
                    .collect();
                let copies =
                    wanted.iter().zip(locked.fetch(pool, &wanted, Purpose::Operation)?.into_iter().flatten());
                let copies = copies.map(|(each, (buffer, region))| (each.key, buffer, region)).collect();
                fetched.push(Fetched { core: core.clone(), pool, copies });
            }
            Ok(())
        })?;
        let place = |proxy: Region| {
            let key = resident_of(proxy)?;
            let find = |each: &Fetched| {
                each.copies.binary_search_by_key(&key, |copy| copy.0).ok().map(|at| each.copies[at])
            };
            fetched
                .iter()
                .find_map(find)
                .map(|(_, buffer, region)| (buffer, region.part(proxy.offset, proxy.len)))
        };
        for used in &mut self.uses {
            (used.buffer, used.region) = place(used.region).unwrap_or((used.buffer, used.region));
        }
        for arg in args {
            if let Argument::Buffer(region, _) = arg {
                *region = place(*region).map_or(*region, |(_, placed)| placed);
            }
        }
        Ok(fetched)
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
