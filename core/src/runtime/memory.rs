//! Gets device memory for a request: from the pool, from the driver, or by waiting for what is being freed.

use std::fmt::Write;
use std::time::Duration;

use super::log::Action;
use super::wait::Stopwatch;
use super::{Locked, Patience, reap_orphans};
use crate::backend::{RawMemory, Region};
use crate::engine::{BlockKey, BufferKey, Point, Search, Slot, Storage, Wants};
use crate::error::Site;
use crate::options::GRANULE;
use crate::{Error, ErrorKind, Result};

/// How many of the largest live buffers an out-of-memory error names.
const NAMED: usize = 5;
/// Growth is tried again if another thread freed memory while the driver was refusing, up to this many times.
const GROWTH_ATTEMPTS: usize = 4;

pub(crate) type OutOfMemoryHandler = Box<dyn Fn(u32, usize) -> bool + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub slot: Slot,
    pub device: u32,
    /// At most `isize::MAX`.
    pub bytes: usize,
    pub site: Site,
}

/// What a request may wait for when memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// Nothing, neither on the host nor on the device.
    Now,
    /// The end of the work that uses memory which has been freed already.
    Freed,
    /// Buffers that are still live to be dropped, for at most this long.
    Dropped(Option<Duration>),
}

type Allocated = (BufferKey, Region);

impl Locked<'_> {
    #[inline]
    pub fn alloc(&mut self, request: Request, room: Room) -> Result<Allocated> {
        self.check_open()?;
        self.engine.check_device(request.device)?;
        if request.bytes > 0
            && let Some(block) = self.engine.find_block(request.slot, request.bytes, Search::Quick)
        {
            return Ok(self.make_buffer(request, block));
        }
        self.alloc_slowly(request, room)
    }

    #[inline]
    fn make_buffer(&mut self, request: Request, block: BlockKey) -> Allocated {
        let region = self.engine.devices[request.device as usize].pool.region(block, request.bytes);
        self.log(Action::Allocate, region, request.slot);
        (
            self.engine.add_buffer(
                request.device,
                request.bytes,
                Storage::Block(block, request.slot),
                request.site,
            ),
            region,
        )
    }

    #[cold]
    fn alloc_slowly(&mut self, request: Request, room: Room) -> Result<Allocated> {
        let timeout = if let Room::Dropped(timeout) = room { timeout } else { None };
        let patience = timeout.map_or(Patience::HOST, Patience::at_most);
        let mut watch = Stopwatch::default();
        loop {
            let wants = match self.try_alloc(request, room)? {
                Ok(allocated) => return Ok(allocated),
                Err(wants) => wants,
            };
            let version = self.engine.watch.memory_version;
            // Counted throughout, so that a drop during one of the wait's polls is not missed.
            self.engine.watch.memory_waiters += 1;
            let waited = self.wait_timed(patience, &mut watch, |state, out| {
                (out.points, out.memory) = (wants.points.clone(), true);
                let finished = wants.points.iter().any(|&point| state.engine.is_finished(point));
                (finished || state.engine.watch.memory_version != version).then_some(())
            });
            self.engine.watch.memory_waiters -= 1;
            match waited {
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    return Err(self.out_of_memory(request, ErrorKind::Timeout, &format!("\n{error}")));
                }
                waited => waited?,
            }
        }
    }

    /// Allocates, fails, or says what to wait for before trying again.
    pub fn try_alloc(&mut self, request: Request, room: Room) -> Result<Result<Allocated, Wants>> {
        let Request { device, bytes, site, .. } = request;
        self.check_open()?;
        self.engine.check_device(device)?;
        if bytes == 0 {
            let region = Region::new(RawMemory::new(device, 0), 0, 0);
            return Ok(Ok((self.engine.add_buffer(device, 0, Storage::Empty, site), region)));
        }
        let possible = bytes.next_multiple_of(GRANULE) <= self.engine.devices[device as usize].pool.budget();
        let may_wait = possible && room != Room::Now && !self.is_capturing();
        let mut asked = false;
        loop {
            if possible {
                if let Some(block) = self.find_or_grow(request, room)? {
                    return Ok(Ok(self.make_buffer(request, block)));
                }
                // The search let go of the lock, and nobody would wake a waiter for a loss that came meanwhile.
                self.engine.check_device(device)?;
                if may_wait && let Some(points) = self.freed_soon(request) {
                    return Ok(Err(Wants { points: points.into(), memory: true, ..Wants::default() }));
                }
            }
            // The handler runs without the lock, so a waiting request looks once more before it sleeps.
            if asked {
                return Ok(Err(Wants { memory: true, ..Wants::default() }));
            }
            let handler = self.shared.out_of_memory.as_ref();
            if !handler.is_some_and(|handler| self.unlocked(|| handler(device, bytes))) {
                asked = may_wait && matches!(room, Room::Dropped(_));
                if !asked {
                    return Err(self.out_of_memory(request, ErrorKind::OutOfMemory, ""));
                }
            }
        }
    }

    /// In order: a block that needs no wait, new memory, a block behind a wait, and new memory again once
    /// idle segments are given back. If there is none, the lock has been held since that was last true.
    fn find_or_grow(&mut self, request: Request, room: Room) -> Result<Option<BlockKey>> {
        let Request { slot, bytes, .. } = request;
        let device = request.device as usize;
        let capturing = self.is_capturing();
        self.check_open()?;
        let mut found = self.engine.find_block(slot, bytes, Search::Thorough);
        if found.is_none() && !capturing {
            while self.issue_ready() {}
            let pool = &self.engine.devices[device].pool;
            let in_the_way = if pool.passes_through() { Vec::new() } else { pool.uses_in_the_way(bytes) };
            self.refresh(&in_the_way);
            self.check_open()?;
            found = self.engine.find_block(slot, bytes, Search::Thorough);
        }
        let search = if room == Room::Now { Search::Thorough } else { Search::BehindWait };
        let mut reclaimed = capturing;
        while found.is_none() {
            found = self.grow(request)?.or_else(|| self.engine.find_block(slot, bytes, search));
            if found.is_some() || capturing {
                break;
            }
            if !std::mem::replace(&mut reclaimed, true) {
                let (_, points) = self.engine.devices[device].pool.pending_segments();
                self.refresh(&points);
                self.unlocked(reap_orphans);
            } else if self.engine.shed_segments(device) == 0 && !self.engine.has_chores()
                || !self.run_chores()
            {
                break;
            }
        }
        Ok(found)
    }

    fn grow(&mut self, request: Request) -> Result<Option<BlockKey>> {
        let device = request.device as usize;
        for _ in 0..GROWTH_ATTEMPTS {
            self.check_open()?;
            let pool = &self.engine.devices[device].pool;
            let frees = pool.frees;
            for size in pool.growth_sizes(request.bytes) {
                match self.add_segment(request.device, size, request.bytes) {
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                    result => return result,
                }
            }
            if self.engine.devices[device].pool.frees == frees {
                break;
            }
        }
        self.check_open().map(|()| None)
    }

    /// Asks the driver for `size` bytes, and takes a block for `bytes` of them, unless that is zero.
    pub fn add_segment(&mut self, device: u32, size: usize, bytes: usize) -> Result<Option<BlockKey>> {
        let pool = &mut self.engine.devices[device as usize].pool;
        if size > pool.headroom() {
            return Err(Error::new(ErrorKind::OutOfMemory, "another thread took the rest of the budget"));
        }
        pool.begin_growth(size);
        let memory = self.call_device(device, |backend| backend.alloc(device, size));
        let block = self.engine.finish_growth(device as usize, size, memory.clone().ok(), bytes);
        memory.map(|_| block)
    }

    /// The work whose end would return enough memory, if any would. Empty if another thread is in the driver.
    fn freed_soon(&mut self, request: Request) -> Option<Vec<Point>> {
        let pool = &mut self.engine.devices[request.device as usize].pool;
        pool.awaited |= pool.is_changing();
        let (bytes, points) = pool.pending_segments();
        let enough = bytes > 0 && pool.headroom().saturating_add(bytes) >= request.bytes;
        if enough { Some(points) } else { pool.is_changing().then(Vec::new) }
    }

    fn out_of_memory(&mut self, request: Request, kind: ErrorKind, more: &str) -> Error {
        let Request { slot, device, bytes, site } = request;
        self.log(Action::Failure, Region::new(RawMemory::new(device, 0), 0, bytes), slot);
        let pool = &self.engine.devices[device as usize].pool;
        let (live, reserved) = (pool.stats.live_bytes, pool.stats.reserved_bytes);
        let mut text = format!(
            "out of memory on device {device}: {site} asked for {bytes} bytes, with {live} live and {reserved} reserved"
        );
        if pool.budget() < usize::MAX {
            let _ = write!(text, " of a budget of {}", pool.budget());
        }
        for allocation in self.engine.allocations().iter().filter(|each| each.device == device).take(NAMED) {
            let _ = write!(text, "\n  {allocation}");
        }
        Error::new(kind, text + more)
    }
}
