//! Pools, and the life of a buffer.

use std::task::{Poll, Waker};

use super::waits::Pending;
use crate::backend::{BufferKey, Region};
use crate::engine::{PoolKey, TimelineKey};
use crate::runtime::alloc::{self, Place};
use crate::runtime::request::{Allocated, Request, Room};
use crate::runtime::root::Core;
use crate::runtime::state::Locked;
use crate::runtime::{captured, chores, grow};
use crate::{MemoryStats, Name, PoolOptions, Result};

impl Core {
    pub fn add_pool(&self, name: &Name, device: u32, options: PoolOptions) -> Result<PoolKey> {
        self.enter(|locked| {
            locked.check_open()?;
            locked.engine.schedule.check_device(device)?;
            let pool = locked.engine.memory.add_pool(device, Some(name.clone()), options);
            grow::fill(locked, pool).inspect_err(|_| close_pool(locked, pool)).map(|()| pool)
        })
    }

    pub fn close_pool(&self, pool: PoolKey) {
        self.on_drop(|locked| close_pool(locked, pool));
    }

    pub fn pool_stats(&self, pool: PoolKey) -> MemoryStats {
        self.inspect(|engine| engine.memory.pool(pool).stats())
    }

    #[inline]
    pub fn alloc(&self, request: Request, room: Room) -> Result<Allocated> {
        self.enter(|locked| {
            if locked.captures.is_empty() {
                alloc::alloc(locked, request, room)
            } else {
                captured::alloc(locked, request, room)
            }
        })
    }

    pub fn poll_alloc(
        &self,
        pending: &mut Pending,
        waker: &Waker,
        request: Request,
        place: &mut Place,
    ) -> Poll<Result<Allocated>> {
        self.poll_with(pending, waker, |locked| alloc::poll(locked, request, place))
    }

    pub fn cancel_alloc(&self, pending: &mut Pending, place: &mut Place) {
        self.cancel(pending);
        self.on_drop(|locked| place.leave(locked));
    }

    #[inline(always)]
    pub fn release_buffer(&self, key: BufferKey) {
        self.on_drop(|locked| locked.release_buffer(key));
    }

    pub fn name_buffer(&self, key: BufferKey, region: Region, name: Name) {
        if let Ok(mut locked) = self.shared().lock() {
            locked.engine.memory.name_buffer(key, region, name);
            chores::pass_on_names(&mut locked);
        }
    }

    pub fn freeze(&self, key: BufferKey) -> Result<()> {
        self.lock_open()?.engine.memory.freeze(key)
    }

    pub fn is_frozen(&self, key: BufferKey) -> Result<bool> {
        Ok(self.lock_open()?.engine.memory.is_read_only(key))
    }

    /// Makes a buffer's users wait for `gate` to reach 1. Says if its memory's last owner is still using it.
    pub fn promise(&self, key: BufferKey, gate: TimelineKey) -> Result<bool> {
        let engine = &mut self.lock_open()?.engine;
        engine.schedule.add_gate(key, gate);
        engine.memory.set_gated(key, true);
        Ok(engine.memory.inherits_uses(&engine.order, key))
    }

    fn lock_open(&self) -> Result<Locked<'_>> {
        let locked = self.shared().lock()?;
        locked.check_open().map(|()| locked)
    }
}

fn close_pool(locked: &mut Locked<'_>, pool: PoolKey) {
    locked.change_memory(|memory, order| memory.close_pool(order, pool));
}
