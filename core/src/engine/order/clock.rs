//! Positions on streams, and vector clocks of them.
//!
//! Invariant: positions in a slot only rise, even when a new stream takes the slot over, so an old
//! point never needs to be found and erased.

use super::tree::Tree;

/// The most streams that can be live at once.
pub(crate) const MAX_STREAMS: usize = 1 << (64 - POSITION_BITS);
const POSITION_BITS: u32 = 52;

/// A stream's index in every vector clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Slot(pub u16);

impl Slot {
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0)
    }

    #[inline]
    pub fn at(self, position: u64) -> Point {
        Point(u64::from(self.0) << POSITION_BITS | position)
    }

    /// A point after all of the slot's operations.
    pub fn last_point(self) -> Point {
        self.at((1 << POSITION_BITS) - 1)
    }
}

/// One operation. Positions start at 1, so the default point is one that has always finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Point(u64);

impl Point {
    #[inline]
    pub fn slot(self) -> Slot {
        Slot((self.0 >> POSITION_BITS) as u16)
    }

    #[inline]
    pub fn position(self) -> u64 {
        self.0 & ((1 << POSITION_BITS) - 1)
    }
}

/// Slots below the first of these have a place in a clock itself, and those below the second in its vector.
const INLINE: usize = 8;
const DENSE: usize = 72;

/// For each slot, the last position that something follows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    low: [u64; INLINE],
    /// Empty only if `high` is.
    middle: Vec<u64>,
    high: Tree,
}

impl Clock {
    #[inline(always)]
    pub fn get(&self, slot: Slot) -> u64 {
        if slot.index() < INLINE {
            return self.low[slot.index()];
        }
        match self.middle.get(slot.index() - INLINE) {
            Some(&position) => position,
            None => self.high.get(slot.index()),
        }
    }

    #[inline(always)]
    pub fn covers(&self, point: Point) -> bool {
        self.get(point.slot()) >= point.position()
    }

    #[inline(always)]
    pub(super) fn raise(&mut self, point: Point) {
        match self.low.get_mut(point.slot().index()) {
            Some(known) => *known = point.position().max(*known),
            None => self.raise_far(point),
        }
    }

    #[inline(never)]
    fn raise_far(&mut self, point: Point) {
        match self.middle.get_mut(point.slot().index() - INLINE) {
            Some(known) => *known = point.position().max(*known),
            None => self.extend_to(point),
        }
    }

    #[cold]
    fn extend_to(&mut self, point: Point) {
        let index = point.slot().index();
        if index >= DENSE {
            self.middle.resize(self.middle.len().max(1), 0);
            return self.high.raise(index, point.position());
        }
        self.middle.resize(index - INLINE, 0);
        self.middle.push(point.position());
    }

    #[inline]
    pub(super) fn join(&mut self, other: &Self) {
        raise_each(&mut self.low, &other.low);
        if !other.middle.is_empty() {
            self.middle.resize(self.middle.len().max(other.middle.len()), 0);
            raise_each(&mut self.middle, &other.middle);
            if !other.high.is_empty() {
                self.high.join(&other.high);
            }
        }
    }

    /// Copies `other` into the storage that this clock has already.
    #[inline]
    pub(super) fn assign(&mut self, other: &Self) {
        self.low = other.low;
        if !(self.middle.is_empty() && other.middle.is_empty()) {
            self.middle.clone_from(&other.middle);
            self.high.clone_from(&other.high);
        }
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        let all = self.low.iter().chain(&self.middle).copied().enumerate().chain(self.high.positions());
        all.filter(|&(_, position)| position > 0).map(|(index, position)| Slot(index as u16).at(position))
    }
}

#[inline(always)]
fn raise_each(ours: &mut [u64], theirs: &[u64]) {
    for (ours, &theirs) in ours.iter_mut().zip(theirs) {
        // Positions are far below 2^63. Unlike `max`, this is vectorised on every x86-64 processor.
        let ahead = theirs.wrapping_sub(*ours) as i64;
        *ours += (ahead & !(ahead >> 63)) as u64;
    }
}

/// Slots below this have a place of their own in a frontier, which needs no search and no allocation.
const NEAR: usize = 4;

/// A sparse clock: the latest point on each of a few streams.
#[derive(Clone, Debug, Default)]
pub(crate) struct Frontier {
    near: [u64; NEAR],
    #[expect(
        clippy::box_collection,
        reason = "most frontiers have none, and each buffer and block has a frontier"
    )]
    far: Option<Box<Vec<Point>>>,
}

impl Frontier {
    #[inline]
    pub fn add(&mut self, point: Point) {
        match self.near.get_mut(point.slot().index()) {
            Some(known) => *known = point.position().max(*known),
            None => self.add_far(point),
        }
    }

    fn add_far(&mut self, point: Point) {
        let far = self.far.get_or_insert_default();
        match far.iter_mut().find(|known| known.slot() == point.slot()) {
            Some(known) => *known = point.max(*known),
            None => far.push(point),
        }
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        raise_each(&mut self.near, &other.near);
        if let Some(far) = &other.far {
            far.iter().for_each(|&point| self.add_far(point));
        }
    }

    #[inline]
    pub fn forget(&mut self, finished: &Clock) {
        for (position, &done) in self.near.iter_mut().zip(&finished.low) {
            *position = if *position > done { *position } else { 0 };
        }
        self.forget_far(finished);
    }

    /// As `forget`, for only the points that make a frontier slow.
    #[inline]
    pub fn forget_far(&mut self, finished: &Clock) {
        if let Some(far) = &mut self.far {
            far.retain(|point| !finished.covers(*point));
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.near = [0; NEAR];
        if let Some(far) = &mut self.far {
            far.clear();
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.near.iter().all(|&position| position == 0) && self.far.as_ref().is_none_or(|far| far.is_empty())
    }

    #[inline]
    pub fn is_covered_by(&self, clock: &Clock) -> bool {
        let mut covered = true;
        self.visit(|point| covered &= clock.covers(point));
        covered
    }

    /// As `points`, but faster, because it may also give points at position 0.
    #[inline(always)]
    pub fn visit(&self, mut visit: impl FnMut(Point)) {
        for index in 0..NEAR {
            visit(Slot(index as u16).at(self.near[index]));
        }
        if let Some(far) = &self.far {
            for &point in far.iter() {
                visit(point);
            }
        }
    }

    /// As `visit`, but it may leave out what `known` covers.
    #[inline(always)]
    pub fn visit_beyond(&self, known: &Clock, mut visit: impl FnMut(Point)) {
        for index in 0..NEAR {
            if self.near[index] > known.low[index] {
                visit(Slot(index as u16).at(self.near[index]));
            }
        }
        if let Some(far) = &self.far {
            for &point in far.iter() {
                visit(point);
            }
        }
    }

    pub fn points(&self) -> impl Iterator<Item = Point> + Clone {
        let near = (0..).zip(self.near).map(|(index, position)| Slot(index).at(position));
        near.filter(|point| point.position() > 0).chain(self.far.iter().flat_map(|far| far.iter().copied()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frontier_keeps_the_latest_unfinished_point_of_each_slot() {
        let [near, far] = [Slot(1), Slot(100)];
        let (mut frontier, mut finished) = (Frontier::default(), Clock::default());
        [near.at(5), far.at(7), near.at(3), far.at(6)].into_iter().for_each(|point| frontier.add(point));
        [near.at(5), far.at(6)].into_iter().for_each(|point| finished.raise(point));
        assert!(!frontier.is_covered_by(&finished));
        frontier.forget(&finished);
        assert_eq!(frontier.points().collect::<Vec<_>>(), [far.at(7)]);
        finished.raise(far.at(7));
        assert!(frontier.is_covered_by(&finished) && !frontier.is_empty());
        frontier.add(near.at(9));
        frontier.clear();
        assert!(frontier.is_empty());
    }
}
