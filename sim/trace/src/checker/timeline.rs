//! A timeline: the signals that have run, and the streams that wait for more.

use std::collections::{BTreeMap, BTreeSet};

use super::clock::{Clock, Epoch};
use super::finding::Cause;
use super::memory::Running;
use super::op::{StreamKey, Who};
use crate::program::Name;

/// Signals are looked at this many at a time, and kept at least this long.
const WINDOW: usize = 64;

#[derive(Clone, Copy, Debug)]
struct Signal {
    value: u64,
    at: Epoch,
    who: Who,
}

/// What an await follows.
pub(super) enum Release<'a> {
    /// Nothing that it does not follow already.
    Free,
    After(&'a Clock),
    Blocked,
}

#[derive(Clone, Debug)]
pub(super) struct Timeline {
    pub name: Name,
    /// How many timelines were declared before it.
    pub serial: u64,
    /// Every statement still to run follows a signal of this value, or it is the initial one.
    floor: u64,
    signals: BTreeMap<u64, (Signal, Clock)>,
    /// How many entries those clocks have.
    pub entries: usize,
    highest: Option<Signal>,
    /// The signals that no later one follows: just the last, in a correct program.
    frontier: Vec<Signal>,
    pub waiters: BTreeSet<(u64, StreamKey)>,
    /// Values that are known to be signalled later than a higher one.
    pub foreseen: BTreeSet<u64>,
    /// The values that the host would have signalled, had it not been stuck.
    pub unreached: BTreeSet<u64>,
}

impl Timeline {
    pub fn new(name: Name, serial: u64, value: u64) -> Self {
        Self {
            name,
            serial,
            floor: value,
            signals: BTreeMap::new(),
            entries: 0,
            highest: None,
            frontier: Vec::new(),
            waiters: BTreeSet::new(),
            foreseen: BTreeSet::new(),
            unreached: BTreeSet::new(),
        }
    }

    pub fn value(&self) -> u64 {
        self.highest.map_or(self.floor, |signal| signal.value)
    }

    pub fn release(&self, value: u64) -> Release<'_> {
        match self.signals.range(value..).next() {
            _ if value <= self.floor => Release::Free,
            Some((&lowest, (_, clock))) if self.foreseen.range(value..lowest).next().is_none() => {
                Release::After(clock)
            }
            _ => Release::Blocked,
        }
    }

    pub fn signal(&mut self, value: u64, step: &mut Running<'_>) {
        let new = Signal { value, at: step.at, who: step.who };
        self.frontier.retain(|old| !step.order.follows(step.clock, old.at));
        for old in &self.frontier {
            let cause = Cause::UnorderedSignal { value, other: old.value };
            step.findings.add(cause, self.name, new.who.party(), Some(old.who.party()));
        }
        if self.frontier.len() < WINDOW {
            self.frontier.push(new);
        }
        if value > self.value() {
            self.highest = Some(new);
        } else {
            let cause = Cause::NotRising { value, current: self.value() };
            step.findings.add(cause, self.name, new.who.party(), self.highest.map(|old| old.who.party()));
        }
        self.foreseen.remove(&value);
        if value > self.floor && !self.signals.contains_key(&value) {
            self.signals.insert(value, (new, step.clock.clone()));
            self.entries += step.clock.entries.len();
        }
        while self.signals.len() > WINDOW
            && let Some(lowest) = self.signals.first_entry()
            && step.order.is_settled(lowest.get().0.at)
        {
            let (signal, clock) = lowest.remove();
            self.floor = signal.value;
            self.entries -= clock.entries.len();
        }
    }

    pub fn expect(&self, value: u64, step: &mut Running<'_>) {
        let mut enough = self.signals.range(value..).map(|(_, (signal, _))| signal).take(WINDOW).peekable();
        let signal = enough.peek().map(|signal| signal.who.site);
        if value > self.floor && !enough.any(|signal| step.order.follows(step.clock, signal.at)) {
            step.findings.add(Cause::Stale { value, signal }, self.name, step.who.party(), None);
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.signals.len()
    }
}
