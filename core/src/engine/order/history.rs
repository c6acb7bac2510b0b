//! Who last touched which bytes of one buffer, and what a new use must therefore follow.

use std::ops::Range;

use super::Order;
use super::clock::{Clock, Frontier, Point, Slot};
use super::deps::{Deps, Why};
use super::hazards::{Hazard, Hazards, Touch};
use crate::backend::{BufferKey, Use};
use crate::sync::rarely;

/// For this many uses after it is made, and after it passes to another stream, a buffer's uses are told apart by their number.
const YOUTH: u8 = 4;
const YOUTH_AFTER_CROSSING: u8 = 32;

/// What tracking an operation's uses found.
#[derive(Default)]
pub(crate) struct Tracked {
    pub deps: Deps,

    /// A hash of how long each of its buffers has been with this stream.
    pub ages: u32,
    /// It uses a promised buffer that may not be filled yet.
    pub gated: bool,
}

/// Collects what one operation must follow.
pub(crate) struct Follower<'a> {
    point: Point,
    device: u32,
    clock: &'a Clock,
    finished: &'a Clock,
    tracked: &'a mut Tracked,
}

impl<'a> Follower<'a> {
    #[inline(always)]
    pub fn new(order: &'a Order, point: Point, tracked: &'a mut Tracked) -> Self {
        let stream = &order.streams[point.slot().index()];
        Self { point, device: stream.raw.device(), clock: &stream.clock, finished: &order.finished, tracked }
    }

    #[inline(always)]
    fn follow(&mut self, earlier: Point, why: impl FnOnce() -> Why) {
        if !self.clock.covers(earlier)
            && earlier.slot() != self.point.slot()
            && !self.finished.covers(earlier)
        {
            self.tracked.deps.add(earlier, why());
        }
    }

    #[inline(always)]
    fn for_hazards_of(&mut self, key: BufferKey) -> impl FnMut(Point, Hazard) {
        #[inline(always)]
        move |earlier, hazard| self.follow(earlier, || Why::Hazard(hazard, key))
    }
}

/// The streams whose uses are among a buffer's hazards: the last, by its slot, and whether there are several.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Users(u16);

impl Users {
    const NONE: Self = Self(u16::MAX);
    const SEVERAL: u16 = 1 << 15;
}

pub(crate) struct History {
    hazards: Hazards,
    bytes: usize,
    device: u32,
    users: Users,

    /// Falls with each use, to zero.
    youth: u8,
    /// It is known to have no unfinished inherited uses and no gate, and not to be frozen.
    plain: bool,
    /// A stream of another device has used it.
    used_remotely: bool,
    /// A write to any part of it conflicts with every other use.
    whole_object: bool,
    /// Its reads are not tracked.
    frozen: bool,
    /// It is a promised buffer that may not be filled yet.
    gated: bool,
}

impl History {
    #[inline]
    pub fn new(device: u32, bytes: usize, whole_object: bool) -> Self {
        let (hazards, users) = (Hazards::default(), Users::NONE);
        Self {
            hazards,
            bytes,
            device,
            users,

            youth: YOUTH,
            plain: false,
            used_remotely: false,
            whole_object,
            frozen: false,
            gated: false,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn device(&self) -> u32 {
        self.device
    }

    pub fn freeze(&mut self) {
        (self.plain, self.frozen) = (false, true);
    }

    pub fn set_gated(&mut self, gated: bool) {
        (self.plain, self.gated) = (false, gated);
    }

    /// The bytes on which a use conflicts with others.
    pub fn extent_of(&self, used: &Use) -> Range<usize> {
        if self.whole_object { 0..self.bytes } else { used.range() }
    }

    /// Notes a use, and finds what it must follow. `inherited` gives the last uses of the memory by earlier owners.
    #[inline(always)]
    pub fn track<'a>(
        &mut self,
        used: &Use,
        inherited: impl FnOnce() -> Option<&'a Frontier>,
        follower: &mut Follower<'_>,
    ) {
        let (slot, writes) = (follower.point.slot(), used.mode.writes());
        if self.device != follower.device {
            rarely();
            self.used_remotely = true;
        }
        let touch = Touch { by: follower.point, writes, remote: self.used_remotely };
        let alone = self.users == Users(slot.0);
        if !self.plain || used.region.len != self.bytes || self.hazards.has_parts() {
            rarely();
            // A copy, so that the usual case can keep it in registers.
            let (inherited, mut follower) = (
                if self.plain { None } else { inherited() },
                Follower { tracked: follower.tracked, ..*follower },
            );
            if !self.track_slowly(used, touch, inherited, &mut follower) {
                return;
            }
        } else if alone {
            self.hazards.touch_undivided(touch, follower.clock, |_, _| {});
        } else {
            self.hazards.touch_undivided(touch, follower.clock, follower.for_hazards_of(used.buffer));
        }
        if !alone && self.users == Users::NONE {
            self.users = Users(slot.0);
        } else if !alone {
            // Without a branch, which the processor could not predict.
            let users = Users(slot.0 | Users::SEVERAL);
            let crossed = std::mem::replace(&mut self.users, users) != users;
            self.youth = std::hint::select_unpredictable(crossed, YOUTH_AFTER_CROSSING, self.youth);
        }
        let (ages, youth) = (follower.tracked.ages, u32::from(self.youth));
        follower.tracked.ages = std::hint::select_unpredictable(youth > 0, ages.rotate_left(7) ^ youth, ages);
        self.youth = self.youth.saturating_sub(1);
    }

    /// Whether any stream but this one has used it.
    #[inline]
    pub fn has_user_besides(&self, slot: Slot) -> bool {
        self.users != Users(slot.0) && self.users != Users::NONE
    }

    /// Whether it is as it was allocated.
    pub fn is_untouched(&self) -> bool {
        self.users == Users::NONE && !self.frozen && !self.gated
    }

    /// Tracks any use. Says if it was noted among the hazards.
    #[inline(never)]
    fn track_slowly(
        &mut self,
        used: &Use,
        touch: Touch,
        inherited: Option<&Frontier>,
        follower: &mut Follower<'_>,
    ) -> bool {
        follower.tracked.gated |= self.gated && !used.fulfils;
        if !self.plain {
            let inherited = inherited.filter(|uses| !uses.is_covered_by(follower.finished));
            if let Some(uses) = inherited {
                uses.visit(|earlier| follower.follow(earlier, || Why::Reuse(used.buffer)));
            }
            self.plain = inherited.is_none() && !self.gated && !self.frozen;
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

    /// Adds its last use on every stream to `last`.
    #[inline(always)]
    pub fn add_last_uses(&self, order: &Order, last: &mut Frontier) {
        self.hazards.last_uses(last);
        if self.frozen {
            // Its reads left no trace, so any stream may be reading it.
            order.slots().for_each(|slot| last.add(order.last_issued(slot)));
        }
    }

    /// What an access by the host to a part, or to all, must wait for.
    pub fn conflicts(&self, part: Option<Range<usize>>, writes: bool) -> Frontier {
        let mut last = Frontier::default();
        self.hazards.peek(part, writes, &mut |point, _| last.add(point));
        last
    }

    /// Whether anything has written it since the write at `point`, or at all if that is the default.
    pub fn is_written_since(&self, point: Point) -> bool {
        self.hazards.is_written_since(point)
    }

    pub fn intervals(&self) -> usize {
        self.hazards.intervals()
    }
}
