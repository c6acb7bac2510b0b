//! Brings resident buffers to their device, and makes room there by evicting others.

use super::memory::Allocated;
use super::wait::Stopwatch;
use super::{Locked, Patience, Request, Room};
use crate::engine::{Evictable, Point, PoolKey, Purpose, ResidentKey};
use crate::options::GRANULE;
use crate::sync::{in_user_code, this_thread};
use crate::{ErrorKind, Result};

#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub key: ResidentKey,
    /// False if all of it is about to be overwritten.
    pub contents: bool,
}

/// What came of trying to make room in a pool.
pub(super) enum Eviction {
    /// Something has changed, so the request should look again.
    Done,
    /// There may be room after one of these operations, or after another thread's call.
    Soon(Vec<Point>),
    Impossible,
}

impl Locked<'_> {
    /// Brings distinct residents of one pool to its device, and returns a new reference to each copy. A prefetch
    /// leaves out those for which there is no room.
    pub fn fetch(
        &mut self,
        pool: PoolKey,
        wanted: &[Wanted],
        purpose: Purpose,
    ) -> Result<Vec<Option<Allocated>>> {
        self.check_open()?;
        self.engine.check_device(self.engine.pools[pool].device)?;
        let copies = match wanted.iter().all(|each| self.engine.residency.is_on_device(each.key)) {
            true => wanted.iter().map(|each| self.engine.hold_copy(each.key, purpose)).collect(),
            false => self.fetch_alone(pool, wanted, purpose)?,
        };
        let to_load = wanted.iter().zip(&copies).filter(|(each, copy)| each.contents && copy.is_some());
        self.engine.load(pool, &to_load.map(|(each, _)| each.key).collect::<Vec<_>>());
        if purpose == Purpose::Operation {
            self.engine.residency.begin_fetched_operation(pool);
        }
        Ok(copies)
    }

    /// Finds the missing ones memory, while no other thread does that in their pool.
    fn fetch_alone(
        &mut self,
        pool: PoolKey,
        wanted: &[Wanted],
        purpose: Purpose,
    ) -> Result<Vec<Option<Allocated>>> {
        self.check_not_capturing("loading a resident buffer (hold its `buffer()` from before the capture)")?;
        let thread = this_thread();
        while self.engine.residency.fetcher(pool).is_some_and(|(fetcher, _)| fetcher != thread) {
            if purpose == Purpose::Prefetch {
                return Ok(Vec::new());
            }
            // The fetcher may be waiting for the buffers of the closure that this thread is in.
            if in_user_code() {
                return self.find_memory(pool, wanted, purpose);
            }
            self.wait_for_memory(&[], Patience::HOST, &mut Stopwatch::default())?;
            self.check_open()?;
        }
        let outer = self.engine.residency.fetcher(pool);
        self.engine.residency.set_fetcher(pool, Some((thread, purpose)));
        let mut found = self.find_memory(pool, wanted, purpose);
        // Those that were there already may have cut the pool into pieces too small for the rest.
        if found.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
            && self.check_open().is_ok()
            && wanted.len() > 1
            && let bytes = self.bytes_of(wanted.iter())
            && bytes <= self.engine.pools[pool].budget()
        {
            found = self
                .evict(pool, 1, usize::MAX, Evictable::Any)
                .and_then(|_| self.wait_for_freed(pool))
                .and_then(|()| self.regrow(pool, bytes))
                .and_then(|()| self.find_memory(pool, wanted, purpose));
        }
        self.engine.residency.set_fetcher(pool, outer);
        self.engine.memory_changed();
        found
    }

    /// Waits until what a pool has freed is idle, and so lies in as few pieces as it can.
    fn wait_for_freed(&mut self, pool: PoolKey) -> Result<()> {
        let mut points = self.engine.unissued_moves(pool);
        loop {
            let is_last = points.is_empty();
            points.extend(self.engine.pools[pool].uses_of_freed());
            self.wait(Patience::HOST, |state, wants| {
                wants.points.extend(points.iter().copied().filter(|&point| !state.engine.is_finished(point)));
                wants.points.is_empty().then_some(())
            })?;
            self.check_open()?;
            if is_last {
                return Ok(());
            }
            points = self.engine.unissued_moves(pool);
        }
    }

    fn bytes_of<'a>(&self, wanted: impl Iterator<Item = &'a Wanted>) -> usize {
        wanted
            .map(|each| self.engine.residency.request_of(each.key).0.next_multiple_of(GRANULE))
            .fold(0, usize::saturating_add)
    }

    fn find_memory(
        &mut self,
        pool: PoolKey,
        wanted: &[Wanted],
        purpose: Purpose,
    ) -> Result<Vec<Option<Allocated>>> {
        let mut copies: Vec<_> = wanted.iter().map(|each| self.engine.hold_copy(each.key, purpose)).collect();
        let missing: Vec<_> = (0..wanted.len()).filter(|&index| copies[index].is_none()).collect();
        let room = if purpose == Purpose::Prefetch { Room::Hint } else { Room::Freed };
        let found =
            self.evict_for_several(pool, missing.iter().map(|&index| &wanted[index])).and_then(|()| {
                for index in missing {
                    let key = wanted[index].key;
                    self.make_copy(pool, key, room)?;
                    copies[index] = self.engine.hold_copy(key, purpose);
                    self.pass_on_names();
                    self.check_open()?;
                }
                Ok(())
            });
        match found {
            Err(error) if room != Room::Hint || error.kind() != ErrorKind::OutOfMemory => {
                copies.into_iter().flatten().for_each(|(buffer, _)| self.engine.release_buffer(buffer));
                Err(error)
            }
            _ => self.check_open().map(|()| copies),
        }
    }

    /// Makes room for several buffers at once, so that all the write-backs are one operation.
    fn evict_for_several<'a>(
        &mut self,
        pool: PoolKey,
        missing: impl Iterator<Item = &'a Wanted> + Clone,
    ) -> Result<()> {
        let [Some(first), Some(_)] = [0, 1].map(|index| missing.clone().nth(index)) else { return Ok(()) };
        let unused = self.engine.pools[pool].budget() - self.engine.pools[pool].stats.live_bytes;
        self.engine.residency.expect(first.key);
        let (each, all) = (self.engine.residency.request_of(first.key).0, self.bytes_of(missing));
        self.evict(pool, each, all.saturating_sub(unused), Evictable::Any)?;
        self.check_open()
    }

    fn make_copy(&mut self, pool: PoolKey, key: ResidentKey, room: Room) -> Result<()> {
        let residency = &mut self.engine.residency;
        residency.expect(key);
        let ((bytes, site), slot) = (residency.request_of(key), residency.load_stream(pool));
        let (buffer, region) =
            self.alloc(Request { slot, device: self.engine.device_of(slot), pool, bytes, site }, room)?;
        self.check_open()?;
        self.engine.add_copy(key, buffer, region);
        Ok(())
    }

    /// For a request that has found no memory.
    pub(super) fn make_room(&mut self, request: Request, room: Room) -> Result<Eviction> {
        let Request { pool, bytes, .. } = request;
        if !self.engine.residency.serves(pool) || self.is_capturing() {
            return Ok(Eviction::Impossible);
        }
        let unissued = self.engine.unissued_moves(pool);
        if !unissued.is_empty() {
            return Ok(Eviction::Soon(unissued));
        }
        if self.evict(pool, bytes, 1, if room == Room::Now { Evictable::Idle } else { Evictable::Any })? {
            return Ok(Eviction::Done);
        }
        // From inside a closure, the operation that is about to let go of its buffers may be this thread's own.
        if in_user_code() {
            return Ok(Eviction::Impossible);
        }
        let holders = self.engine.holders_that_will_move(pool);
        let soon = !holders.is_empty() || self.engine.residency.has_fetched_operations(pool);
        Ok(if soon { Eviction::Soon(holders) } else { Eviction::Impossible })
    }

    /// Evicts at least `wanted` bytes if it can, for requests of `bytes` each. Says if anything has changed.
    fn evict(&mut self, pool: PoolKey, bytes: usize, wanted: usize, which: Evictable) -> Result<bool> {
        let mut changed = false;
        loop {
            self.check_open()?;
            let victims = self.engine.victims(pool, bytes, wanted, which, this_thread());
            let homeless = victims.iter().filter(|&&key| self.engine.needs_home(key));
            let homeless: Vec<_> =
                homeless.map(|&key| (key, self.engine.residency.request_of(key))).collect();
            if homeless.is_empty() {
                self.engine.evict(pool, &victims);
                return Ok(changed || !victims.is_empty());
            }
            // This lets go of the lock, so the victims are then chosen again.
            for (key, (bytes, site)) in homeless {
                let (buffer, region) = self.any_host_buffer(bytes, site)?;
                self.engine.add_home(key, buffer, region);
            }
            changed = true;
        }
    }
}
