//! Makes room in a pool by evicting its resident buffers.

use super::host;
use super::request::{Request, Room};
use super::state::Locked;
use crate::Result;
use crate::engine::PoolKey;
use crate::engine::memory::Evictable;
use crate::engine::order::Point;
use crate::sync::{in_user_code, this_thread};

/// What came of trying to make room in a pool.
pub(super) enum Eviction {
    /// Something has changed, so the request should look again.
    Done,
    /// There may be room after one of these operations, or after another thread's call.
    Soon(Vec<Point>),
    Impossible,
}

/// For a request that has found no memory.
pub(super) fn make_room(locked: &mut Locked<'_>, request: Request, room: Room) -> Result<Eviction> {
    let Request { pool, bytes, .. } = request;
    if !locked.engine.memory.residency().serves(pool) || locked.is_capturing() {
        return Ok(Eviction::Impossible);
    }
    let unissued = locked.engine.unissued_moves(pool);
    if !unissued.is_empty() {
        return Ok(Eviction::Soon(unissued));
    }
    if evict(locked, pool, bytes, 1, if room == Room::Now { Evictable::Idle } else { Evictable::Any })? {
        return Ok(Eviction::Done);
    }
    // From inside a closure, the operation that is about to let go of its buffers may be this thread's own.
    if in_user_code() {
        return Ok(Eviction::Impossible);
    }
    let holders = locked.engine.holders_that_will_move(pool);
    let soon = !holders.is_empty() || locked.engine.memory.residency().has_fetched_operations(pool);
    Ok(if soon { Eviction::Soon(holders) } else { Eviction::Impossible })
}

/// Evicts at least `wanted` bytes if it can, for requests of `bytes` each. Says if anything has changed.
pub(super) fn evict(
    locked: &mut Locked<'_>,
    pool: PoolKey,
    bytes: usize,
    wanted: usize,
    which: Evictable,
) -> Result<bool> {
    let mut changed = false;
    loop {
        locked.check_open()?;
        let memory = &locked.engine.memory;
        let victims = memory.victims(&locked.engine.order, pool, bytes, wanted, which, this_thread());
        let homeless = victims.iter().filter(|&&key| memory.needs_home(key));
        let homeless: Vec<_> = homeless.map(|&key| (key, memory.residency().request_of(key))).collect();
        if homeless.is_empty() {
            locked.engine.evict(pool, &victims);
            return Ok(changed || !victims.is_empty());
        }
        // This lets go of the lock, so the victims are then chosen again.
        for (key, (bytes, site)) in homeless {
            let (buffer, region) = host::any_buffer(locked, bytes, site)?;
            locked.change_memory(|memory, order| memory.add_home(order, key, buffer, region));
        }
        changed = true;
    }
}
