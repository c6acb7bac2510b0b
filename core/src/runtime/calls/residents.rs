//! Buffers that live on the host and visit the device.

use std::sync::Arc;

use crate::backend::{BufferKey, Mode, Region, Use};
use crate::engine::memory::Purpose;
use crate::engine::order::Slot;
use crate::engine::{PoolKey, ResidentKey};
use crate::error::Site;
use crate::name::Quoted;
use crate::runtime::fetch::{self, Wanted};
use crate::runtime::request::Allocated;
use crate::runtime::root::Core;
use crate::{Error, ErrorKind, Name, Result};

/// Keeps the copies that one operation uses on the device.
pub(crate) struct Fetched {
    core: Arc<Core>,
    pools: Vec<PoolKey>,
    copies: Vec<(ResidentKey, Allocated)>,
}

impl Fetched {
    /// Where the bytes that a resident's region stands for lie now.
    pub fn place(&self, proxy: Region) -> Option<(BufferKey, Region)> {
        let index = self.copies.binary_search_by_key(&ResidentKey::of(proxy)?, |copy| copy.0).ok()?;
        let (buffer, region) = self.copies[index].1;
        Some((buffer, region.part(proxy.offset, proxy.len)))
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        self.core.on_drop(|locked| {
            self.copies.iter().for_each(|&(_, (buffer, _))| locked.release_buffer(buffer));
            self.pools
                .iter()
                .for_each(|&pool| locked.engine.memory.residency_mut().end_fetched_operation(pool));
            locked.engine.memory.changed();
        });
    }
}

impl Core {
    /// `movers` are the pool's streams, for loads and for write-backs.
    pub fn add_resident(
        &self,
        pool: PoolKey,
        movers: [Slot; 2],
        bytes: usize,
        home: Option<Use>,
        site: Site,
    ) -> Result<ResidentKey> {
        self.enter(|locked| {
            locked.check_open()?;
            let state = locked.engine.memory.pool(pool);
            let (name, budget) = (Quoted(state.name().unwrap_or_default()), state.budget());
            if bytes > budget {
                let text = format!(
                    "a resident buffer of {bytes} bytes can never fit pool {name}, whose budget is {budget}"
                );
                return Err(Error::new(ErrorKind::OutOfMemory, text));
            }
            locked.engine.memory.add_resident(pool, movers, bytes, home, site)
        })
    }

    pub fn remove_resident(&self, key: ResidentKey) {
        self.on_drop(|locked| {
            let open = locked.check_open().is_ok();
            locked.engine.remove_resident(key, open);
        });
    }

    pub fn name_resident(&self, key: ResidentKey, name: Name) {
        if let Ok(mut locked) = self.shared().lock() {
            locked.engine.memory.name_resident(key, name);
        }
    }

    pub fn is_on_device(&self, key: ResidentKey) -> bool {
        self.inspect(|engine| engine.memory.residency().is_on_device(key))
    }

    pub fn prefetch(&self, pool: PoolKey, wanted: &[Wanted]) -> Result<()> {
        self.enter(|locked| {
            let copies = fetch::fetch(locked, pool, wanted, Purpose::Prefetch)?;
            copies.into_iter().flatten().for_each(|(buffer, _)| locked.release_buffer(buffer));
            Ok(())
        })
    }

    /// Brings a resident to the device, and gives a reference to its copy there.
    pub fn fetch_handle(&self, pool: PoolKey, key: ResidentKey) -> Result<Allocated> {
        let mut copies = self
            .enter(|locked| fetch::fetch(locked, pool, &[Wanted { key, contents: true }], Purpose::Handle))?;
        Ok(copies.pop().flatten().expect("only a prefetch leaves one out"))
    }

    /// Brings the residents among an operation's uses to the device, if `check_device` accepts each one's.
    pub fn fetch_uses(
        self: &Arc<Self>,
        uses: &[Use],
        check_device: impl Fn(u32) -> Result<()>,
    ) -> Result<Fetched> {
        // Declared before the lock is taken, and so dropped without it.
        let mut fetched = Fetched { core: self.clone(), pools: Vec::new(), copies: Vec::new() };
        self.enter(|locked| {
            locked.check_open()?;
            let memory = &locked.engine.memory;
            let wanted = uses.iter().filter_map(|used| {
                let key = ResidentKey::of(used.region)?;
                let whole = used.region.len == memory.residency().request_of(key).0;
                Some((memory.residency().pool_of(key), key, used.mode == Mode::Overwrite && whole))
            });
            // Every thread takes the pools in one order. Of a buffer's uses, one that needs its contents is kept.
            let mut wanted: Vec<_> = wanted.collect();
            wanted.sort_unstable();
            wanted.dedup_by_key(|&mut (_, key, _)| key);
            wanted.iter().try_for_each(|&(pool, ..)| check_device(memory.pool(pool).device()))?;
            for of_one_pool in wanted.chunk_by(|a, b| a.0 == b.0) {
                let pool = of_one_pool[0].0;
                let wanted: Vec<_> = of_one_pool
                    .iter()
                    .map(|&(_, key, replaced)| Wanted { key, contents: !replaced })
                    .collect();
                let copies = fetch::fetch(locked, pool, &wanted, Purpose::Operation)?;
                fetched.pools.push(pool);
                fetched.copies.extend(wanted.iter().map(|each| each.key).zip(copies.into_iter().flatten()));
            }
            Ok(())
        })?;
        fetched.copies.sort_unstable_by_key(|copy| copy.0);
        Ok(fetched)
    }
}
