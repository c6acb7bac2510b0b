//! What an operation must follow, and the fewest waits that give all of it (P7).

use smallvec::SmallVec;

use super::clock::Point;
use super::hazards::Hazard;
use crate::backend::BufferKey;
use crate::engine::keys::TimelineKey;

/// Why one operation follows another.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Why {
    Hazard(Hazard, BufferKey),
    Reuse(BufferKey),
    Timeline(TimelineKey),
    LowerSignal(TimelineKey),
    After,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Dep {
    pub point: Point,
    pub why: Why,
}

/// The latest operation to follow on each other stream.
#[derive(Debug, Default)]
pub(crate) struct Deps(pub SmallVec<[Dep; 4]>);

impl Deps {
    #[inline(never)]
    pub fn add(&mut self, point: Point, why: Why) {
        match self.0.iter_mut().find(|dep| dep.point.slot() == point.slot()) {
            Some(dep) if dep.point < point => *dep = Dep { point, why },
            Some(_) => {}
            None => self.0.push(Dep { point, why }),
        }
    }
}

/// Sends each of `waits` that no other implies. No two imply each other, so one that is left out is implied by one that
/// is sent.
#[inline(always)]
pub(super) fn fewest<S, W: Copy>(
    state: &mut S,
    waits: &[W],
    implies: impl Fn(&S, W, W) -> bool,
    mut send: impl FnMut(&mut S, W),
) {
    for (index, &wait) in waits.iter().enumerate() {
        if !waits.iter().enumerate().any(|(at, &other)| at != index && implies(state, other, wait)) {
            send(state, wait);
        }
    }
}
