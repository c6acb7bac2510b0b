//! Brings resident buffers to their device.

use super::request::{Allocated, Request, Room};
use super::state::Locked;
use super::wait::{self, Patience};
use super::{alloc, chores, evict, grow};
use crate::engine::memory::{Evictable, Purpose};
use crate::engine::{PoolKey, ResidentKey};
use crate::options::GRANULE;
use crate::sync::{in_user_code, this_thread};
use crate::{ErrorKind, Result};

#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub key: ResidentKey,
    /// False if all of it is about to be overwritten.
    pub contents: bool,
}

type Copies = Vec<Option<Allocated>>;

/// Brings distinct residents of one pool to its device, and returns a new reference to each copy. A prefetch
/// leaves out those for which there is no room.
pub(super) fn fetch(
    locked: &mut Locked<'_>,
    pool: PoolKey,
    wanted: &[Wanted],
    purpose: Purpose,
) -> Result<Copies> {
    locked.check_open()?;
    locked.engine.schedule.check_device(locked.engine.memory.pool(pool).device())?;
    let copies = match wanted.iter().all(|each| locked.engine.memory.residency().is_on_device(each.key)) {
        true => hold_copies(locked, wanted, purpose),
        false => fetch_alone(locked, pool, wanted, purpose)?,
    };
    let to_load = wanted.iter().zip(&copies).filter(|(each, copy)| each.contents && copy.is_some());
    locked.engine.load(pool, to_load.map(|(each, _)| each.key));
    if purpose == Purpose::Operation {
        locked.engine.memory.residency_mut().begin_fetched_operation(pool);
    }
    Ok(copies)
}

fn hold_copies(locked: &mut Locked<'_>, wanted: &[Wanted], purpose: Purpose) -> Copies {
    wanted.iter().map(|each| locked.engine.memory.hold_copy(each.key, purpose)).collect()
}

/// Finds the missing ones memory, while no other thread does that in their pool.
fn fetch_alone(
    locked: &mut Locked<'_>,
    pool: PoolKey,
    wanted: &[Wanted],
    purpose: Purpose,
) -> Result<Copies> {
    locked.check_not_capturing("loading a resident buffer (hold its `buffer()` from before the capture)")?;
    let thread = this_thread();
    while locked.engine.memory.residency().fetcher(pool).is_some_and(|(fetcher, _)| fetcher != thread) {
        if purpose == Purpose::Prefetch {
            return Ok(Vec::new());
        }
        // The fetcher may be waiting for the buffers of the closure that this thread is in.
        if in_user_code() {
            return find_memory(locked, pool, wanted, purpose);
        }
        wait::for_memory(locked, &[], &mut { Patience::HOST })?;
        locked.check_open()?;
    }
    let outer = locked.engine.memory.residency().fetcher(pool);
    locked.engine.memory.residency_mut().set_fetcher(pool, Some((thread, purpose)));
    let mut found = find_memory(locked, pool, wanted, purpose);
    // Those that were there already may have cut the pool into pieces too small for the rest.
    if found.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        && locked.check_open().is_ok()
        && wanted.len() > 1
        && let bytes = bytes_of(locked, wanted.iter())
        && bytes <= locked.engine.memory.pool(pool).budget()
    {
        found = evict::evict(locked, pool, 1, usize::MAX, Evictable::Any)
            .and_then(|_| wait_for_freed(locked, pool))
            .and_then(|()| grow::regrow(locked, pool, bytes))
            .and_then(|()| find_memory(locked, pool, wanted, purpose));
    }
    locked.engine.memory.residency_mut().set_fetcher(pool, outer);
    locked.engine.memory.changed();
    found
}

/// Waits until what a pool has freed is idle, and so lies in as few pieces as it can.
fn wait_for_freed(locked: &mut Locked<'_>, pool: PoolKey) -> Result<()> {
    loop {
        let mut points = locked.engine.unissued_moves(pool);
        let is_last = points.is_empty();
        points.extend(locked.engine.memory.pool(pool).uses_of_freed());
        wait::until(locked, &mut { Patience::HOST }, |state, wants| {
            wants.points.extend(points.iter().copied().filter(|&point| !state.engine.is_settled(point)));
            wants.points.is_empty().then_some(())
        })?;
        locked.check_open()?;
        locked.engine.schedule.check_device(locked.engine.memory.pool(pool).device())?;
        if is_last {
            return Ok(());
        }
    }
}

fn bytes_of<'a>(locked: &Locked<'_>, wanted: impl Iterator<Item = &'a Wanted>) -> usize {
    let residency = locked.engine.memory.residency();
    wanted
        .map(|each| residency.request_of(each.key).0.next_multiple_of(GRANULE))
        .fold(0, usize::saturating_add)
}

fn find_memory(
    locked: &mut Locked<'_>,
    pool: PoolKey,
    wanted: &[Wanted],
    purpose: Purpose,
) -> Result<Copies> {
    let mut copies = hold_copies(locked, wanted, purpose);
    let missing: Vec<_> = (0..wanted.len()).filter(|&index| copies[index].is_none()).collect();
    let room = if purpose == Purpose::Prefetch { Room::Hint } else { Room::Freed };
    let found = evict_for_several(locked, pool, missing.iter().map(|&index| &wanted[index])).and_then(|()| {
        for index in missing {
            let key = wanted[index].key;
            make_copy(locked, pool, key, room)?;
            copies[index] = locked.engine.memory.hold_copy(key, purpose);
            chores::pass_on_names(locked);
        }
        Ok(())
    });
    match found {
        Err(error) if room != Room::Hint || error.kind() != ErrorKind::OutOfMemory => {
            copies.into_iter().flatten().for_each(|(buffer, _)| locked.release_buffer(buffer));
            Err(error)
        }
        _ => locked.check_open().map(|()| copies),
    }
}

/// Makes room for several buffers at once, so that all the write-backs are one operation.
fn evict_for_several<'a>(
    locked: &mut Locked<'_>,
    pool: PoolKey,
    missing: impl Iterator<Item = &'a Wanted> + Clone,
) -> Result<()> {
    let [Some(first), Some(_)] = [0, 1].map(|index| missing.clone().nth(index)) else { return Ok(()) };
    let (all, memory) = (bytes_of(locked, missing), &mut locked.engine.memory);
    let unused = memory.pool(pool).budget() - memory.pool(pool).stats().live_bytes;
    memory.residency_mut().expect(first.key);
    let each = memory.residency().request_of(first.key).0;
    evict::evict(locked, pool, each, all.saturating_sub(unused), Evictable::Any)?;
    locked.check_open()
}

fn make_copy(locked: &mut Locked<'_>, pool: PoolKey, key: ResidentKey, room: Room) -> Result<()> {
    let residency = locked.engine.memory.residency_mut();
    residency.expect(key);
    let ((bytes, site), [slot, _]) = (residency.request_of(key), residency.movers(pool));
    let request = Request { slot, device: locked.engine.order.device_of(slot), pool, bytes, site };
    let (buffer, region) = alloc::alloc(locked, request, room)?;
    locked.check_open()?;
    locked.change_memory(|memory, order| memory.add_copy(order, key, buffer, region));
    Ok(())
}
