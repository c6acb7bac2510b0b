//! Gets device memory for a request: from the pool, from the driver, or by waiting for what is being freed.

use std::fmt::Write;
use std::time::{Duration, Instant};

use super::log::Action;
use super::residency::Eviction;
use super::wait::Stopwatch;
use super::{Locked, Patience, Shared, reap_orphans};
use crate::backend::{RawMemory, Region};
use crate::engine::{BlockKey, BufferKey, Engine, Point, PoolKey, Search, Slot, Storage, Ticket, Wants};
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
    pub pool: PoolKey,
    /// At most `isize::MAX`.
    pub bytes: usize,
    pub site: Site,
}

/// What a request may wait for when memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// Nothing, neither on the host nor on the device.
    Now,
    /// Other work on the device, but nothing on the host. The request is only a hint, and fails quietly.
    Hint,
    /// The end of the work that uses memory which has been freed already.
    Freed,
    /// Buffers that are still live to be dropped, for at most this long.
    Dropped(Option<Duration>),
}

pub(crate) type Allocated = (BufferKey, Region);

/// A request's place in its pool's queue, if it has had to wait. One that gives up must `leave`.
#[derive(Debug, Default)]
pub(crate) struct Place {
    queued: Option<(PoolKey, Ticket)>,
    /// When a future began to give way to an older request, and its polls since then.
    paused: Option<(Instant, u32)>,
}

impl Place {
    fn ticket(&self) -> Option<Ticket> {
        self.queued.map(|(_, ticket)| ticket)
    }

    /// Whether its future must wake itself, since nothing else will.
    pub fn must_spin(&self, shared: &Shared) -> bool {
        self.paused.is_some() && shared.simulated
    }

    pub fn leave(&mut self, locked: &mut Locked<'_>) {
        if let Some((pool, ticket)) = self.queued.take() {
            locked.engine.leave_queue(pool, ticket);
        }
    }
}

impl Locked<'_> {
    #[inline]
    pub fn alloc(&mut self, request: Request, room: Room) -> Result<Allocated> {
        self.check_open()?;
        self.engine.check_device(request.device)?;
        if request.bytes > 0
            && !matches!(room, Room::Dropped(_))
            && let Some(block) =
                self.engine.find_block(request.pool, request.slot, request.bytes, Search::Quick)
        {
            return Ok(self.make_buffer(request, block));
        }
        self.alloc_slowly(request, room)
    }

    #[inline]
    fn make_buffer(&mut self, request: Request, block: BlockKey) -> Allocated {
        let Request { slot, device, pool, bytes, site } = request;
        let region = self.engine.pools[pool].hand_out(block, bytes, slot);
        self.log(Action::Allocate, region, slot);
        (self.engine.add_buffer(device, bytes, Storage::Block(pool, block), site), region)
    }

    #[cold]
    fn alloc_slowly(&mut self, request: Request, room: Room) -> Result<Allocated> {
        let timeout = if let Room::Dropped(timeout) = room { timeout } else { None };
        let patience = timeout.map_or(Patience::HOST, Patience::at_most);
        let (mut watch, mut place) = (Stopwatch::default(), Place::default());
        loop {
            let wants = match self.try_alloc(request, room, &mut place)? {
                Ok(allocated) => return Ok(allocated),
                Err(wants) => wants,
            };
            let pause = self.pause_of(request, room, &place);
            let patience =
                pause.map_or(patience, |pause| Patience::at_most(pause.min(timeout.unwrap_or(pause))));
            if let Err(error) = self.wait_for_memory(&wants.points, patience, &mut watch) {
                if pause.is_some() && error.kind() == ErrorKind::Timeout {
                    self.engine.end_pause(request.pool);
                    continue;
                }
                place.leave(self);
                return Err(match error.kind() {
                    ErrorKind::Timeout => {
                        self.out_of_memory(request, ErrorKind::Timeout, &format!("\n{error}"))
                    }
                    _ => error,
                });
            }
        }
    }

    fn pause_of(&self, request: Request, room: Room, place: &Place) -> Option<Duration> {
        self.engine.pools[request.pool].pause(place.ticket()).filter(|_| matches!(room, Room::Dropped(_)))
    }

    /// As `try_alloc`, for a future. A helper wakes it at the end of a pause. A simulation has none, so there the
    /// future wakes itself, and a poll counts as a millisecond.
    pub fn poll_alloc(&mut self, request: Request, place: &mut Place) -> Result<Result<Allocated, Wants>> {
        loop {
            let attempt = self.try_alloc(request, Room::Dropped(None), place);
            let waits = matches!(attempt, Ok(Err(_)));
            let Some(pause) = waits.then(|| self.pause_of(request, Room::Dropped(None), place)).flatten()
            else {
                place.paused = None;
                return attempt;
            };
            let (since, polls) = place.paused.get_or_insert((Instant::now(), 0));
            *polls += 1;
            if pause
                > if self.shared.simulated { Duration::from_millis((*polls).into()) } else { since.elapsed() }
            {
                self.helpers.set_alarm(*since + pause);
                return attempt;
            }
            place.paused = None;
            self.engine.end_pause(request.pool);
        }
    }

    /// Waits until one of `points` finishes, or a request for memory that has just failed might succeed.
    pub(super) fn wait_for_memory(
        &mut self,
        points: &[Point],
        patience: Patience,
        watch: &mut Stopwatch,
    ) -> Result<()> {
        let version = self.engine.watch.memory_version;
        // Counted throughout, so that a drop during one of the wait's polls is not missed.
        self.engine.watch.memory_waiters += 1;
        let waited = self.wait_timed(patience, watch, |state, wants| {
            (wants.points, wants.memory) = (points.into(), true);
            let finished = points.iter().any(|&point| state.engine.is_finished(point));
            (finished || state.engine.watch.memory_version != version).then_some(())
        });
        self.engine.watch.memory_waiters -= 1;
        waited
    }

    /// Allocates, fails, or says what to wait for before trying again. In that case it keeps a place in the queue.
    fn try_alloc(
        &mut self,
        request: Request,
        room: Room,
        place: &mut Place,
    ) -> Result<Result<Allocated, Wants>> {
        loop {
            let attempt = self.attempt(request, room, place.ticket());
            let Ok(Err(_)) = attempt else {
                place.leave(self);
                return attempt;
            };
            let Request { pool, slot, bytes, .. } = request;
            let Some(ticket) = place.ticket() else {
                place.queued = Some((pool, self.engine.join_queue(pool, slot, bytes, room != Room::Freed)));
                continue;
            };
            // It may have been served while the attempt was without the lock.
            if !self.engine.pools[pool].has_block_for(ticket) {
                return attempt;
            }
        }
    }

    fn attempt(
        &mut self,
        request: Request,
        room: Room,
        ticket: Option<Ticket>,
    ) -> Result<Result<Allocated, Wants>> {
        let Request { device, pool, bytes, site, .. } = request;
        self.check_open()?;
        self.engine.check_device(device)?;
        if bytes == 0 {
            let region = Region::new(RawMemory::new(device, 0), 0, 0);
            return Ok(Ok((self.engine.add_buffer(device, 0, Storage::Empty, site), region)));
        }
        let possible = bytes.next_multiple_of(GRANULE) <= self.engine.pools[pool].budget();
        let may_wait = possible && !matches!(room, Room::Now | Room::Hint) && !self.is_capturing();
        let patient = may_wait && room != Room::Freed;
        let wants =
            |points: Vec<Point>| Ok(Err(Wants { points: points.into(), memory: true, ..Wants::default() }));
        if patient && self.engine.pools[pool].must_give_way(ticket) {
            return wants(Vec::new());
        }
        let mut asked = false;
        loop {
            if possible {
                if let Some(block) = self.find_or_grow(request, room, ticket)? {
                    return Ok(Ok(self.make_buffer(request, block)));
                }
                // The search let go of the lock, and nobody would wake a waiter for a loss that came meanwhile.
                self.engine.check_device(device)?;
                let eviction = match self.freed_soon(request, ticket) {
                    Some(points) => Eviction::Soon(points),
                    None => self.make_room(request, room)?,
                };
                match eviction {
                    Eviction::Done => continue,
                    Eviction::Soon(points) if may_wait => return wants(points),
                    Eviction::Soon(_) | Eviction::Impossible => {}
                }
            }
            if room == Room::Hint {
                return Err(Error::new(ErrorKind::OutOfMemory, "there is no room to prefetch into"));
            }
            // The handler runs without the lock, so a waiting request looks once more before it sleeps. One that
            // has yet to join the queue will be back at once, and asks then.
            if asked || patient && ticket.is_none() {
                return wants(Vec::new());
            }
            let handler = self.shared.out_of_memory.as_ref();
            if !handler.is_some_and(|handler| self.unlocked(|| handler(device, bytes))) {
                asked = patient;
                if !asked {
                    return Err(self.out_of_memory(request, ErrorKind::OutOfMemory, ""));
                }
            }
        }
    }

    /// In order: a block that needs no wait, new memory, a block behind a wait, and new memory again once
    /// idle segments are given back. If there is none, the lock has been held since that was last true.
    fn find_or_grow(
        &mut self,
        request: Request,
        room: Room,
        ticket: Option<Ticket>,
    ) -> Result<Option<BlockKey>> {
        let Request { slot, pool, bytes, .. } = request;
        let find = |engine: &mut Engine, search| {
            let granted = ticket.and_then(|ticket| engine.pools[pool].take_granted(ticket));
            granted.or_else(|| engine.find_block(pool, slot, bytes, search))
        };
        let capturing = self.is_capturing();
        self.check_open()?;
        let queues = room != Room::Now && self.engine.pools[pool].is_scarce(bytes);
        let mut found = find(&mut self.engine, if queues { Search::Quick } else { Search::Thorough });
        if found.is_none() && !capturing {
            while self.issue_ready() {}
            self.refresh(&self.engine.pools[pool].uses_in_the_way(bytes));
            self.check_open()?;
        }
        found = found.or_else(|| queues.then(|| find(&mut self.engine, Search::Backlog))?);
        found = found.or_else(|| find(&mut self.engine, Search::Thorough));
        let search = if room == Room::Now { Search::Thorough } else { Search::BehindWait };
        let mut reclaimed = capturing;
        while found.is_none() {
            found = self.grow(request, ticket)?.or_else(|| find(&mut self.engine, search));
            if found.is_some() || capturing {
                break;
            }
            let rivals = self.engine.rival_pools(pool, bytes, ticket).into_iter();
            if !std::mem::replace(&mut reclaimed, true) {
                self.refresh(
                    &rivals.flat_map(|pool| self.engine.pools[pool].pending_segments().1).collect::<Vec<_>>(),
                );
                self.unlocked(reap_orphans);
            } else if rivals.map(|pool| self.engine.shed_segments(pool)).sum::<usize>() == 0
                && !self.engine.has_chores()
                || !self.run_chores()
            {
                break;
            }
        }
        Ok(found)
    }

    fn grow(&mut self, request: Request, ticket: Option<Ticket>) -> Result<Option<BlockKey>> {
        let Request { pool, bytes, .. } = request;
        for _ in 0..GROWTH_ATTEMPTS {
            self.check_open()?;
            let frees = self.engine.pools[pool].frees;
            for size in self.engine.pools[pool].growth_sizes(bytes, ticket) {
                // Another thread may have taken the rest of the budget while the driver refused a larger size.
                if size <= self.engine.pools[pool].headroom(ticket) {
                    match self.add_segment(pool, size, bytes) {
                        Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                        result => return result,
                    }
                }
            }
            if self.engine.pools[pool].frees == frees {
                break;
            }
        }
        self.check_open().map(|()| None)
    }

    /// Reserves a new pool's initial size.
    pub fn fill_pool(&mut self, pool: PoolKey) -> Result<()> {
        self.engine.pools[pool]
            .initial_size()
            .map_or(Ok(()), |size| self.add_segment(pool, size, 0).map(drop))
    }

    /// Swaps a pool's idle segments for one of `size` bytes, if its blocks can share one and there is room.
    pub(super) fn regrow(&mut self, pool: PoolKey, size: usize) -> Result<()> {
        self.check_open()?;
        self.engine.shed_segments(pool);
        self.run_chores();
        self.check_open()?;
        if !self.engine.pools[pool].splits() || size > self.engine.pools[pool].headroom(None) {
            return Ok(());
        }
        self.add_segment(pool, size, 0).map(drop)
    }

    /// Asks the driver for `size` bytes, and takes a block for `bytes` of them, unless that is zero.
    fn add_segment(&mut self, pool: PoolKey, size: usize, bytes: usize) -> Result<Option<BlockKey>> {
        let device = self.engine.pools[pool].device;
        self.engine.pools[pool].begin_growth(size);
        let memory = self.call_device(device, |backend| backend.alloc(device, size));
        let block = self.engine.finish_growth(pool, size, memory.clone().ok(), bytes);
        memory.map(|_| block)
    }

    /// The work whose end would return enough memory, if any would. Empty if another thread is in the driver.
    fn freed_soon(&mut self, request: Request, ticket: Option<Ticket>) -> Option<Vec<Point>> {
        let (mut points, mut changing) = (Vec::new(), false);
        for key in self.engine.rival_pools(request.pool, request.bytes, ticket) {
            let pool = &mut self.engine.pools[key];
            changing |= pool.is_changing();
            pool.awaited |= pool.is_changing();
            if key != request.pool || pool.will_have_room(request.bytes, ticket) {
                points.extend(pool.pending_segments().1);
            }
        }
        (changing || !points.is_empty()).then_some(points)
    }

    fn out_of_memory(&mut self, request: Request, kind: ErrorKind, more: &str) -> Error {
        let Request { slot, device, bytes, site, .. } = request;
        self.log(Action::Failure, Region::new(RawMemory::new(device, 0), 0, bytes), slot);
        let pool = &self.engine.pools[request.pool];
        let (live, reserved) = (pool.stats.live_bytes, pool.stats.reserved_bytes);
        let within = pool.name.as_ref().map(|name| format!(" in pool `{name}`")).unwrap_or_default();
        let mut text = format!(
            "out of memory{within} on device {device}: {site} asked for {bytes} bytes, with {live} live and {reserved} reserved"
        );
        if pool.budget() < usize::MAX {
            let _ = write!(text, " of a budget of {}", pool.budget());
        }
        let freed = pool.bytes_freed_and_in_use();
        if freed > 0 {
            let _ = write!(text, "; {freed} more have been freed, but unfinished work still uses them");
        }
        for allocation in self.engine.allocations(Some(request.pool)).iter().take(NAMED) {
            let _ = write!(text, "\n  {allocation}");
        }
        Error::new(kind, text + more)
    }
}
