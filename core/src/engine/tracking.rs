//! Finds what an operation must follow from the buffers that it uses, and notes it as their latest use.

use slotmap::SlotMap;

use super::buffers::{Buffer, Users};
use super::clock::{Clock, Point, Slot};
use super::hazards::{Hazard, Touch};
use super::{BufferKey, Deps, Engine, Pool, PoolKey, Use, Why};

/// What tracking an operation's uses found.
#[derive(Default)]
pub(crate) struct Tracked {
    pub deps: Deps,
    /// It writes a buffer that several streams use, so another stream is likely to want its event.
    pub shared_write: bool,
    /// It uses a promised buffer that may not be filled yet.
    pub gated: bool,
}

/// Collects what one operation must follow.
struct Follower<'a> {
    slot: Slot,
    clock: &'a Clock,
    finished: &'a Clock,
    deps: &'a mut Deps,
}

impl Follower<'_> {
    #[inline(always)]
    fn follow(&mut self, earlier: Point, why: impl FnOnce() -> Why) {
        if !self.clock.covers(earlier) && earlier.slot() != self.slot && !self.finished.covers(earlier) {
            self.deps.add(earlier, why());
        }
    }

    #[inline(always)]
    fn for_hazards_of(&mut self, key: BufferKey) -> impl FnMut(Point, Hazard) {
        #[inline(always)]
        move |earlier, hazard| self.follow(earlier, || Why::Hazard(hazard, key))
    }
}

impl Buffer {
    /// Tracks any use. Says if it was noted among the hazards.
    #[inline(never)]
    fn track_slowly(
        &mut self,
        used: &Use,
        touch: Touch,
        pools: &SlotMap<PoolKey, Pool>,
        follower: &mut Follower<'_>,
    ) -> bool {
        if !self.plain {
            let inherited = self.inherited(pools).filter(|uses| !uses.is_covered_by(follower.finished));
            if let Some(uses) = inherited {
                uses.visit(|earlier| follower.follow(earlier, || Why::Reuse(used.buffer)));
            }
            self.plain = inherited.is_none() && self.gate.is_none() && !self.frozen;
        }
        let (finished, mut conflict) = (follower.finished, follower.for_hazards_of(used.buffer));
        let range = self.extent_of(used);
        if used.fulfils {
            self.hazards.keep_alive_for(touch.by);
        } else if self.frozen {
            self.hazards.peek((range.len() < self.bytes).then_some(range), false, &mut conflict);
        } else if range.len() == self.bytes {
            // If this write's device is lost, it follows nothing and poisons only its own bytes. The rest of the
            // object is then still the last writer's.
            if touch.remote && touch.writes && used.region.len < self.bytes {
                self.hazards.keep_last_write();
            }
            self.hazards.touch_whole(touch, &mut conflict);
        } else {
            self.hazards.touch_part(range, touch, finished, &mut conflict);
        }
        !used.fulfils && !self.frozen
    }
}

impl Engine {
    /// Notes the uses of the operation at `point`, and finds what it must follow.
    #[inline(always)]
    pub(super) fn track(&mut self, point: Point, uses: &[Use], tracked: &mut Tracked) {
        let stream = &self.streams[point.slot().index()];
        let (device, finished) = (stream.raw.device(), &self.finished);
        let mut follower =
            Follower { slot: point.slot(), clock: &stream.clock, finished, deps: &mut tracked.deps };
        for used in uses {
            let buffer = &mut self.buffers[used.buffer];
            let writes = used.mode.writes();
            buffer.used_remotely |= buffer.device != device;
            let touch = Touch { by: point, writes, remote: buffer.used_remotely };
            let alone = buffer.users == Users::One(point.slot());
            if !buffer.plain || used.region.len != buffer.bytes {
                tracked.gated |= buffer.gate.is_some() && !used.fulfils;
                if !buffer.track_slowly(used, touch, &self.pools, &mut follower) {
                    continue;
                }
            } else if alone {
                buffer.hazards.touch_whole(touch, &mut |_, _| {});
            } else {
                buffer.hazards.touch_whole(touch, &mut follower.for_hazards_of(used.buffer));
            }
            if !alone {
                let first = buffer.users == Users::None;
                buffer.users = if first { Users::One(point.slot()) } else { Users::Several };
                tracked.shared_write |= writes & !first;
            }
        }
    }
}
