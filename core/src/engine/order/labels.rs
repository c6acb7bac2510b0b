//! The name and site of each unfinished operation that has had its turn on one stream.
//!
//! A position has its place in a ring, so a finished operation's label needs no retiring: it is written over.

use super::habits::Habit;
use crate::Name;
use crate::error::Site;

const LEAST_ROOM: usize = 4;

#[derive(Default)]
pub(super) struct Labels {
    /// Its length is a power of two.
    ring: Vec<(Name, Site, Habit)>,
    last: u64,
}

impl Labels {
    /// Labels the next position. Those up to `finished` need theirs no longer.
    #[inline(always)]
    pub fn push(&mut self, position: u64, finished: u64, label: (&Name, Site), habit: Habit) {
        if position - finished > self.ring.len() as u64 {
            self.grow(label);
        }
        let index = self.index(position);
        let entry = &mut self.ring[index];
        entry.0.assign(label.0);
        (entry.1, entry.2, self.last) = (label.1, habit, position);
    }

    /// Doubles the ring. Each label is then in both halves, and so in its new place.
    #[cold]
    fn grow(&mut self, filler: (&Name, Site)) {
        match self.ring.len() {
            0 => self.ring = vec![(filler.0.clone(), filler.1, Habit::default()); LEAST_ROOM],
            _ => self.ring.extend_from_within(..),
        }
    }

    /// The label of an unfinished position, if it has had its turn.
    pub fn get(&self, position: u64) -> Option<(&Name, Site)> {
        let (name, site, _) = (position <= self.last).then(|| &self.ring[self.index(position)])?;
        Some((name, site))
    }

    /// The habit of an unfinished position that has had its turn.
    #[inline(always)]
    pub fn habit(&self, position: u64) -> Habit {
        self.ring[self.index(position)].2
    }

    #[inline(always)]
    fn index(&self, position: u64) -> usize {
        position as usize & (self.ring.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unfinished_positions_keep_their_labels_as_the_ring_grows() {
        let mut labels = Labels::default();
        for position in 101..400 {
            let finished = 100 + (position - 100) / 3;
            labels.push(
                position,
                finished,
                (&position.to_string().into(), std::panic::Location::caller()),
                Habit::default(),
            );
            for earlier in finished + 1..=position {
                assert_eq!(labels.get(earlier).unwrap().0.to_string(), earlier.to_string());
            }
            assert!(labels.get(position + 1).is_none());
        }
        assert_eq!(labels.ring.len(), 256);
    }
}
