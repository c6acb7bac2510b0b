//! Serves a request for device memory, or has it wait in its pool's queue.

use std::fmt::Write;
use std::time::Duration;

use super::evict::{self, Eviction};
use super::records::Action;
use super::request::{Allocated, Request, Room};
use super::state::Locked;
use super::wait::{self, Patience};
use super::{chores, grow, recording};
use crate::backend::{RawMemory, Region};
use crate::engine::PoolKey;
use crate::engine::memory::{BlockKey, Search, Storage, Ticket};
use crate::engine::order::Point;
use crate::engine::schedule::Wants;
use crate::name::Quoted;
use crate::options::GRANULE;
use crate::{Error, ErrorKind, Result};

/// How many of the largest live buffers an out-of-memory error names.
const NAMED: usize = 5;

/// A request's place in its pool's queue, if it has had to wait.
#[derive(Debug, Default)]
pub(crate) struct Place {
    queued: Option<(PoolKey, Ticket)>,
    /// When a future began to give way to an older request.
    paused_at: Option<Duration>,
}

impl Place {
    fn ticket(&self) -> Option<Ticket> {
        self.queued.map(|(_, ticket)| ticket)
    }

    pub(super) fn leave(&mut self, locked: &mut Locked<'_>) {
        if let Some((pool, ticket)) = self.queued.take() {
            locked.change_memory(|memory, order| memory.leave_queue(order, pool, ticket));
        }
    }
}

#[inline(always)]
pub(super) fn alloc(locked: &mut Locked<'_>, request: Request, room: Room) -> Result<Allocated> {
    let Request { slot, pool, bytes, .. } = request;
    locked.check_open()?;
    if bytes > 0
        && !locked.engine.schedule.has_failures()
        && !matches!(room, Room::Dropped(_))
        && let Some(block) =
            locked.change_memory(|memory, order| memory.find_block(order, pool, slot, bytes, Search::Quick))
    {
        return Ok(make_buffer(locked, request, block));
    }
    alloc_slowly(locked, request, room)
}

#[inline]
fn make_buffer(locked: &mut Locked<'_>, request: Request, block: BlockKey) -> Allocated {
    let Request { slot, pool, bytes, site, .. } = request;
    let (buffer, region) = locked.engine.memory.hand_out(pool, block, bytes, slot, site);
    recording::log(locked, Action::Allocate, region, slot);
    (buffer, region)
}

#[cold]
fn alloc_slowly(locked: &mut Locked<'_>, request: Request, room: Room) -> Result<Allocated> {
    let timeout = if let Room::Dropped(timeout) = room { timeout } else { None };
    let (mut patience, mut place) = (Patience::HOST, Place::default());
    loop {
        let wants = match try_alloc(locked, request, room, &mut place)? {
            Ok(allocated) => return Ok(allocated),
            Err(wants) => wants,
        };
        let pause = pause_of(locked, request, &place).filter(|_| matches!(room, Room::Dropped(_)));
        patience.set_timeout(timeout.into_iter().chain(pause).min());
        match wait::for_memory(locked, &wants.points, &mut patience) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Timeout && pause.is_some() => end_pause(locked, request),
            Err(error) => {
                place.leave(locked);
                return Err(match error.kind() {
                    ErrorKind::Timeout => {
                        out_of_memory(locked, request, ErrorKind::Timeout, &format!("\n{error}"))
                    }
                    _ => error,
                });
            }
        }
    }
}

fn pause_of(locked: &Locked<'_>, request: Request, place: &Place) -> Option<Duration> {
    locked.engine.memory.pool(request.pool).pause(place.ticket())
}

fn end_pause(locked: &mut Locked<'_>, request: Request) {
    locked.change_memory(|memory, order| memory.end_pause(order, request.pool));
}

/// As `try_alloc`, for a future. A helper wakes it at the end of a pause.
pub(super) fn poll(
    locked: &mut Locked<'_>,
    request: Request,
    place: &mut Place,
) -> Result<Result<Allocated, Wants>> {
    loop {
        let attempt = try_alloc(locked, request, Room::Dropped(None), place);
        let Some(pause) = matches!(attempt, Ok(Err(_))).then(|| pause_of(locked, request, place)).flatten()
        else {
            place.paused_at = None;
            return attempt;
        };
        let now = locked.shared.executor.now();
        let end = *place.paused_at.get_or_insert(now) + pause;
        if now < end {
            locked.helpers.set_alarm(end);
            return attempt;
        }
        place.paused_at = None;
        end_pause(locked, request);
    }
}

/// Allocates, fails, or says what to wait for before trying again. In that case it keeps a place in the queue.
fn try_alloc(
    locked: &mut Locked<'_>,
    request: Request,
    room: Room,
    place: &mut Place,
) -> Result<Result<Allocated, Wants>> {
    loop {
        let attempt = attempt(locked, request, room, place.ticket());
        let Ok(Err(_)) = attempt else {
            place.leave(locked);
            return attempt;
        };
        let (Request { pool, slot, bytes, .. }, patient) = (request, room != Room::Freed);
        let Some(ticket) = place.ticket() else {
            let ticket =
                locked.change_memory(|memory, order| memory.join_queue(order, pool, slot, bytes, patient));
            place.queued = Some((pool, ticket));
            continue;
        };
        // It may have been served while the attempt was without the lock.
        if !locked.engine.memory.pool(pool).has_block_for(ticket) {
            return attempt;
        }
    }
}

fn attempt(
    locked: &mut Locked<'_>,
    request: Request,
    room: Room,
    ticket: Option<Ticket>,
) -> Result<Result<Allocated, Wants>> {
    let Request { device, pool, bytes, site, .. } = request;
    locked.check_open()?;
    locked.engine.schedule.check_device(device)?;
    if bytes == 0 {
        let region = Region::new(RawMemory::new(device, 0), 0, 0);
        return Ok(Ok((locked.engine.memory.add_buffer(device, 0, Storage::Empty, site), region)));
    }
    let possible = bytes.next_multiple_of(GRANULE) <= locked.engine.memory.pool(pool).budget();
    let may_wait = possible && !matches!(room, Room::Now | Room::Hint) && !locked.is_capturing();
    let patient = may_wait && room != Room::Freed;
    let wants =
        |points: Vec<Point>| Ok(Err(Wants { points: points.into(), memory: true, ..Wants::default() }));
    if patient && locked.engine.memory.pool(pool).must_give_way(ticket) {
        return wants(Vec::new());
    }
    let mut asked = false;
    loop {
        if possible {
            if let Some(block) = grow::find_or_grow(locked, request, room, ticket)? {
                return Ok(Ok(make_buffer(locked, request, block)));
            }
            // The search let go of the lock, and nobody would wake a waiter for a loss that came meanwhile.
            locked.engine.schedule.check_device(device)?;
            let eviction = match freed_soon(locked, request, patient, ticket) {
                Some(points) => Eviction::Soon(points),
                None => evict::make_room(locked, request, room)?,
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
        let handler = locked.shared.out_of_memory.as_ref();
        if !handler.is_some_and(|handler| locked.unlocked(|| handler(device, bytes))) {
            asked = patient;
            if !asked {
                return Err(out_of_memory(locked, request, ErrorKind::OutOfMemory, ""));
            }
        }
    }
}

/// The work whose end would return enough memory, if any would. Empty if the driver is about to be, or is being, asked.
fn freed_soon(
    locked: &mut Locked<'_>,
    request: Request,
    patient: bool,
    ticket: Option<Ticket>,
) -> Option<Vec<Point>> {
    // The work that holds frees back may be waiting for this thread.
    let frees_come = patient || !chores::are_held_back(locked);
    let memory = &mut locked.engine.memory;
    let mut rivals = memory.rival_pools(request.pool, request.bytes, ticket);
    let changing = rivals.iter().filter(|&&pool| memory.await_change(pool)).count() > 0;
    rivals.retain(|&pool| pool != request.pool || memory.pool(pool).will_have_room(request.bytes, ticket));
    let points = locked.engine.awaited_by_segments(rivals.into_iter());
    (changing && frees_come || !points.is_empty()).then_some(points)
}

fn out_of_memory(locked: &mut Locked<'_>, request: Request, kind: ErrorKind, more: &str) -> Error {
    let Request { slot, device, bytes, site, .. } = request;
    recording::log(locked, Action::Failure, Region::new(RawMemory::new(device, 0), 0, bytes), slot);
    let (memory, pool) = (&locked.engine.memory, locked.engine.memory.pool(request.pool));
    let (live, reserved) = (pool.stats().live_bytes, pool.stats().reserved_bytes);
    let within = pool.name().map(|name| format!(" in pool {}", Quoted(name))).unwrap_or_default();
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
    if memory.has_waiting_chores() {
        text += "; idle memory goes back to the driver once the work in flight has ended, since a free would wait for that";
    }
    for allocation in memory.allocations(Some(request.pool)).iter().take(NAMED) {
        let _ = write!(text, "\n  {allocation}");
    }
    Error::new(kind, text + more)
}
