//! Positions on streams, and vector clocks of them.
//!
//! Invariant: positions in a slot only rise, even when a new stream takes the slot over, so an old
//! point never needs to be found and erased.

use smallvec::SmallVec;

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

/// For each slot, the last position that something follows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock(SmallVec<[u64; 4]>);

impl Clock {
    #[inline]
    pub fn get(&self, slot: Slot) -> u64 {
        self.0.get(slot.index()).copied().unwrap_or(0)
    }

    #[inline]
    pub fn covers(&self, point: Point) -> bool {
        self.get(point.slot()) >= point.position()
    }

    #[inline]
    pub fn raise(&mut self, point: Point) {
        let index = point.slot().index();
        if index >= self.0.len() {
            self.0.resize(index + 1, 0);
        }
        self.0[index] = self.0[index].max(point.position());
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        for (ours, &theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = theirs.max(*ours);
        }
    }

    /// Copies `other` into the storage that this clock has already.
    #[inline]
    pub fn assign(&mut self, other: &Self) {
        if self.0.len() == other.0.len() {
            self.0.copy_from_slice(&other.0);
        } else {
            self.0.clone_from(&other.0);
        }
    }

    pub fn points(&self) -> impl Iterator<Item = Point> {
        self.0.iter().enumerate().map(|(index, &position)| Slot(index as u16).at(position))
    }
}

/// A sparse clock: the latest point on each of a few streams.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frontier(SmallVec<[Point; 4]>);

impl Frontier {
    #[inline]
    pub fn add(&mut self, point: Point) {
        match self.0.iter_mut().find(|known| known.slot() == point.slot()) {
            Some(known) => *known = point.max(*known),
            None => self.0.push(point),
        }
    }

    #[inline]
    pub fn join(&mut self, other: &Self) {
        other.points().for_each(|point| self.add(point));
    }

    #[inline]
    pub fn forget(&mut self, finished: &Clock) {
        if !self.0.is_empty() {
            self.0.retain(|point| !finished.covers(*point));
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn points(&self) -> impl Iterator<Item = Point> + Clone {
        self.0.iter().copied()
    }
}
