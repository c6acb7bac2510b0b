//! Where the lanes of a warp are, once they have gone separate ways.
//!
//! The group that is deepest in calls, and then earliest in the code, runs first. That brings lanes together again
//! where their ways meet.

use std::cmp::Reverse;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum State {
    Ready,
    /// It has had a long turn, and lets the others have one.
    Resting,
    /// Its step needs these lanes too.
    Gathering(u32),
    AtBarrier,
}

/// Lanes that are at the same step.
#[derive(Clone, Copy, Hash)]
pub(super) struct Group {
    pub step: usize,
    pub depth: u32,
    pub lanes: u32,
    pub state: State,
}

#[derive(Default, Hash)]
pub(super) struct Groups(pub Vec<Group>);

impl Groups {
    pub fn add(&mut self, group: Group) {
        let is_same = |other: &&mut Group| {
            (other.step, other.depth, other.state) == (group.step, group.depth, group.state)
        };
        match self.0.iter_mut().find(is_same) {
            _ if group.lanes == 0 => {}
            Some(other) => other.lanes |= group.lanes,
            None => self.0.push(group),
        }
    }

    /// Takes the group to run, with the step at which it must stop to let another go first.
    pub fn next(&mut self) -> Option<(Group, usize)> {
        let ready = self.0.iter().enumerate().filter(|(_, group)| group.state == State::Ready);
        let group = self.0.swap_remove(ready.min_by_key(|(_, group)| (Reverse(group.depth), group.step))?.0);
        let ahead = self.0.iter().filter(|other| other.state == State::Ready && other.depth == group.depth);
        Some((group, ahead.map(|other| other.step).min().unwrap_or(usize::MAX)))
    }

    /// Takes the lanes that are gathering at the same step.
    pub fn gather(&mut self, group: Group) -> u32 {
        let is_here = |other: &mut Group| {
            matches!(other.state, State::Gathering(_))
                && (other.step, other.depth) == (group.step, group.depth)
        };
        self.0.extract_if(.., is_here).fold(0, |lanes, other| lanes | other.lanes)
    }

    /// Makes groups ready, so many steps further on. Returns whether there were any.
    pub fn wake(&mut self, steps: usize, mut is_due: impl FnMut(&Group) -> bool) -> bool {
        let woken: smallvec::SmallVec<[_; 4]> = self.0.extract_if(.., |group| is_due(group)).collect();
        woken
            .iter()
            .for_each(|group| self.add(Group { step: group.step + steps, state: State::Ready, ..*group }));
        !woken.is_empty()
    }

    pub fn lanes(&self, is_counted: impl Fn(&Group) -> bool) -> u32 {
        self.0.iter().filter(|group| is_counted(group)).fold(0, |lanes, group| lanes | group.lanes)
    }
}
