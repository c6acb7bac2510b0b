//! Counters that only rise, and the operations and futures that wait for them.
//!
//! A wait for a value binds to the lowest issued signal that satisfies it, and is then an ordinary
//! dependency. Until there is one, the operation stays on the host: no stream is parked (C64 to C68, O9).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::{Schedule, Turn};
use crate::backend::BufferKey;
use crate::engine::keys::TimelineKey;
use crate::engine::operation::Constraints;
use crate::engine::order::{Frontier, Order, Point, Slot, Why};
use crate::name::Quoted;
use crate::{Error, ErrorKind, Name, Result};

pub(super) struct Timeline {
    name: Name,
    value: u64,
    issued: BTreeMap<u64, Point>,
    unissued: BTreeMap<u64, Point>,
    /// The value, the stream whose first held operation wants it, and which of its waits that is.
    gated: BTreeSet<(u64, Slot, usize)>,
    pub futures: BTreeSet<(u64, u64)>,
    failure: Option<Error>,
    /// Why no further signal will be submitted.
    closed: Option<Closed>,
    refs: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Closed {
    Abandoned,
    BrokenPromise,
    ShutDown,
}

/// How a wait for one value stands.
pub(crate) enum Reach {
    Reached,
    Issued(Point),
    Unissued(Point),
    Unsignalled,
    Failed(Error),
}

/// Each leaves the timeline unchanged.
#[derive(Debug, thiserror::Error)]
enum BadSignal {
    #[error("cannot signal {} to {requested}: it has already been raised to {current}", Quoted(.timeline))]
    NotRising { timeline: Name, current: u64, requested: u64 },
    #[error("cannot signal {} to {requested}: another operation signals that value", Quoted(.timeline))]
    Taken { timeline: Name, requested: u64 },
}

impl From<BadSignal> for Error {
    fn from(bad: BadSignal) -> Self {
        Self::new(ErrorKind::InvalidArgument, bad)
    }
}

impl Timeline {
    pub fn size(&self) -> usize {
        1 + self.issued.len() + self.unissued.len()
    }

    fn is_abandoned(&self) -> bool {
        self.closed.is_some_and(|why| why != Closed::ShutDown)
    }

    fn check_signal(&self, requested: u64) -> Result<(), BadSignal> {
        // Counting issued signals makes the answer independent of how far the device has got.
        let current = self.issued.last_key_value().map_or(self.value, |(&value, _)| value);
        if requested <= current {
            return Err(BadSignal::NotRising { timeline: self.name.clone(), current, requested });
        }
        if self.unissued.contains_key(&requested) {
            return Err(BadSignal::Taken { timeline: self.name.clone(), requested });
        }
        Ok(())
    }

    /// The highest signal below `value` that has been submitted and has not finished.
    fn pending_below(&self, value: u64) -> Option<(u64, Point)> {
        let below = [&self.issued, &self.unissued].map(|signals| signals.range(..value).next_back());
        below.into_iter().flatten().map(|(&value, &point)| (value, point)).max()
    }

    fn never_reaches(&self, value: u64) -> Option<Error> {
        let Self { name, value: current, .. } = self;
        let quoted = Quoted(name);
        self.failure.clone().or_else(|| {
            Some(match self.closed? {
                Closed::Abandoned => Error::new(
                    ErrorKind::Abandoned,
                    format!(
                        "timeline {quoted} cannot reach {value}: its last signaller was dropped at {current}"
                    ),
                ),
                Closed::BrokenPromise => {
                    Error::new(ErrorKind::Abandoned, format!("the {name} was dropped before it was finished"))
                }
                Closed::ShutDown => Error::new(
                    ErrorKind::ShutDown,
                    format!("the runtime was shut down before timeline {quoted} reached {value}"),
                ),
            })
        })
    }
}

impl Schedule {
    pub fn add_timeline(&mut self, name: Name, value: u64) -> TimelineKey {
        self.timelines.insert(Timeline {
            name,
            value,
            issued: BTreeMap::new(),
            unissued: BTreeMap::new(),
            gated: BTreeSet::new(),
            futures: BTreeSet::new(),
            failure: None,
            closed: None,
            refs: 1,
        })
    }

    pub(super) fn retain_timeline(&mut self, key: TimelineKey) {
        self.timelines[key].refs += 1;
    }

    pub fn release_timeline(&mut self, key: TimelineKey) {
        self.timelines[key].refs -= 1;
        if self.timelines[key].refs == 0 {
            self.timelines.remove(key);
        }
    }

    pub fn reach(&self, key: TimelineKey, value: u64) -> Reach {
        let timeline = &self.timelines[key];
        if timeline.value >= value {
            Reach::Reached
        } else if let Some((_, &point)) = timeline.issued.range(value..).next() {
            Reach::Issued(point)
        } else if let Some((_, &point)) = timeline.unissued.range(value..).next() {
            Reach::Unissued(point)
        } else {
            timeline.never_reaches(value).map_or(Reach::Unsignalled, Reach::Failed)
        }
    }

    /// A timeline's name and value, whether or not it has failed.
    pub fn describe_timeline(&self, key: TimelineKey) -> Option<(&Name, u64)> {
        self.timelines.get(key).map(|timeline| (&timeline.name, timeline.value))
    }

    /// Whether at most one signal can still come that would reach `value`.
    pub fn has_last_chance(&self, key: TimelineKey, value: u64) -> bool {
        let timeline = &self.timelines[key];
        timeline.is_abandoned() && timeline.unissued.range(value..).nth(1).is_none()
    }

    /// What the first held operation of a `Gated` stream still waits for, and the signal for each, if there is one.
    pub fn open_waits(&self, slot: Slot) -> impl Iterator<Item = (TimelineKey, u64, Option<Point>)> {
        self.front(slot).constraints.waits.iter().filter_map(|&(key, value)| match self.reach(key, value) {
            Reach::Unissued(signal) => Some((key, value, Some(signal))),
            Reach::Unsignalled => Some((key, value, None)),
            _ => None,
        })
    }

    /// Makes the users of a promised buffer wait for `gate` to reach 1.
    pub fn add_gate(&mut self, buffer: BufferKey, gate: TimelineKey) {
        self.retain_timeline(gate);
        self.gates.insert(buffer, gate);
    }

    /// Makes an operation wait for a buffer's gate. Says if the buffer still has one.
    pub fn wait_at_gate(&mut self, buffer: BufferKey, constraints: &mut Constraints) -> bool {
        let Some(&gate) = self.gates.get(&buffer) else { return false };
        if let Reach::Reached = self.reach(gate, 1) {
            self.remove_gate(buffer);
            return false;
        }
        if constraints.waits.last() != Some(&(gate, 1)) {
            constraints.waits.push((gate, 1));
        }
        true
    }

    pub(super) fn remove_gate(&mut self, buffer: BufferKey) {
        self.gates.remove(&buffer).into_iter().for_each(|gate| self.release_timeline(gate));
    }

    pub(super) fn check_timelines(&self, order: &Order) {
        for timeline in self.timelines.values() {
            assert!(
                timeline.issued.keys().all(|&value| value > timeline.value),
                "a reached value is in flight"
            );
            assert!(
                timeline.issued.values().all(|&point| order.is_issued(point) && !order.is_finished(point))
            );
            assert!(timeline.unissued.values().all(|&point| !order.is_issued(point)));
            assert!(timeline.gated.iter().all(|&(_, slot, _)| self.turn(slot) == Turn::Gated));
        }
    }

    pub fn timeline_value(&self, key: TimelineKey) -> Result<u64> {
        let timeline = &self.timelines[key];
        timeline.failure.clone().map_or(Ok(timeline.value), Err)
    }

    /// The last issued signal on each stream: polling these brings the value up to date.
    pub fn signals_in_flight(&self, key: TimelineKey) -> Vec<Point> {
        let mut last = Frontier::default();
        self.timelines[key].issued.values().for_each(|&point| last.add(point));
        last.points().collect()
    }

    pub fn signal_from_host(&mut self, order: &Order, key: TimelineKey, value: u64) -> Result<()> {
        self.timeline_value(key)?;
        self.timelines[key].check_signal(value)?;
        self.raise(order, key, value);
        Ok(())
    }

    pub fn check_signals(&self, signals: &[(TimelineKey, u64)]) -> Result<()> {
        let mut seen = BTreeSet::new();
        for &(key, requested) in signals {
            let timeline = &self.timelines[key];
            timeline.check_signal(requested)?;
            if signals.len() > 1 && !seen.insert((key, requested)) {
                return Err(BadSignal::Taken { timeline: timeline.name.clone(), requested }.into());
            }
        }
        Ok(())
    }

    /// Notes an operation's signals. Returns the lower signals that it follows, so that a value vouches for
    /// all the work below it.
    pub(super) fn add_signals(&mut self, point: Point, signals: &[(TimelineKey, u64)]) -> Vec<(Point, Why)> {
        let mut lower = Vec::new();
        for &(key, value) in signals {
            let timeline = &mut self.timelines[key];
            if timeline.failure.is_none() {
                lower.extend(timeline.pending_below(value).map(|(_, point)| (point, Why::LowerSignal(key))));
                timeline.unissued.insert(value, point);
            }
        }
        lower
    }

    pub(super) fn signal_issued(&mut self, order: &Order, key: TimelineKey, value: u64, point: Point) {
        let timeline = &mut self.timelines[key];
        if timeline.unissued.remove(&value).is_none() || value <= timeline.value {
            return;
        }
        let bound = timeline.issued.range(..value).next_back().map_or(timeline.value, |(&lower, _)| lower);
        timeline.issued.insert(value, point);
        timeline.refs += 1;
        self.streams[point.slot().index()].signals.push_back((point.position(), key, value));
        self.recheck(order, key, bound + 1..=value);
    }

    pub(super) fn signal_finished(&mut self, order: &Order, key: TimelineKey, value: u64) {
        if self.timelines[key].issued.contains_key(&value) {
            self.raise(order, key, value);
        }
    }

    fn raise(&mut self, order: &Order, key: TimelineKey, value: u64) {
        let timeline = &mut self.timelines[key];
        timeline.value = value;
        while let Some(first) = timeline.issued.first_entry().filter(|first| *first.key() <= value) {
            first.remove();
        }
        self.recheck(order, key, 0..=value);
    }

    /// The signal of `value` will never come. Lower signals do not depend on it, and still count.
    pub(super) fn signal_failed(&mut self, order: &Order, key: TimelineKey, value: u64, error: &Error) {
        let timeline = &mut self.timelines[key];
        let pending = timeline.unissued.remove(&value).or(timeline.issued.remove(&value)).is_some();
        if pending && value > timeline.value {
            let floor = timeline.pending_below(value).map_or(timeline.value, |(lower, _)| lower);
            self.fail_above(order, key, floor, error);
        }
    }

    pub fn fail_timeline(&mut self, order: &Order, key: TimelineKey, error: &Error) {
        self.keep_cause(error);
        self.fail_above(order, key, self.timelines[key].value, error);
    }

    fn fail_above(&mut self, order: &Order, key: TimelineKey, floor: u64, error: &Error) {
        let timeline = &mut self.timelines[key];
        timeline.failure.get_or_insert_with(|| error.clone());
        if let Some(first) = floor.checked_add(1) {
            timeline.issued.split_off(&first);
            timeline.unissued.split_off(&first);
            self.recheck(order, key, first..=u64::MAX);
        }
    }

    /// The last signaller, or a promise, is gone.
    pub fn abandon_timeline(&mut self, order: &Order, key: TimelineKey, promise: bool) {
        self.close_timeline(order, key, if promise { Closed::BrokenPromise } else { Closed::Abandoned });
    }

    fn close_timeline(&mut self, order: &Order, key: TimelineKey, why: Closed) {
        self.timelines[key].closed.get_or_insert(why);
        self.recheck(order, key, 0..=u64::MAX);
        let still_gated: Vec<_> = self.timelines[key].gated.iter().map(|&(_, slot, _)| slot).collect();
        still_gated.into_iter().for_each(|slot| self.suspect(slot));
    }

    /// Fails every wait that needs a signal which has not been submitted.
    pub fn close_all_timelines(&mut self, order: &Order) {
        for key in self.timelines.keys().collect::<Vec<_>>() {
            self.close_timeline(order, key, Closed::ShutDown);
        }
    }

    /// Fails the first held operation of every stream that waits for a timeline.
    pub fn fail_gated(&mut self, order: &Order, error: &Error) {
        let gated: Vec<_> = order.slots().filter(|&slot| self.turn(slot) == Turn::Gated).collect();
        gated.into_iter().for_each(|slot| self.fail_front(order, slot, error.clone()));
    }

    /// Looks again at the waits for some values.
    fn recheck(&mut self, order: &Order, key: TimelineKey, values: RangeInclusive<u64>) {
        let (first, last) = values.into_inner();
        let timeline = &mut self.timelines[key];
        let futures: Vec<_> = timeline.futures.range((first, 0)..=(last, u64::MAX)).copied().collect();
        let gated = timeline.gated.range((first, Slot(0), 0)..=(last, Slot(u16::MAX), usize::MAX));
        for entry @ (value, slot, _) in gated.copied().collect::<Vec<_>>() {
            // A failure found just now may have taken the operation's other waits away.
            if !self.timelines[key].gated.contains(&entry) {
                continue;
            }

            if self.bind(order, slot, key, value) {
                self.timelines[key].gated.remove(&entry);
                let held = self.front_mut(slot);
                held.open_gates = held.open_gates.map(|open| open - 1);
                if held.open_gates == Some(0) || held.failure.is_some() {
                    self.advance(order, slot);
                }
            }
        }
        for entry in futures {
            self.timelines[key].futures.remove(&entry);
            self.wake(entry.1);
        }
        self.changed();
    }

    /// Settles one wait of a held operation, if its signal is issued or will never be.
    fn bind(&mut self, order: &Order, slot: Slot, key: TimelineKey, value: u64) -> bool {
        match self.reach(key, value) {
            Reach::Unissued(_) | Reach::Unsignalled => return false,
            Reach::Reached => {}
            Reach::Failed(error) => drop(self.front_mut(slot).failure.get_or_insert(error)),
            Reach::Issued(point) => {
                // The signalling operation can still fail, if its device is lost.
                self.front_mut(slot).constraints.after.push((point, None));
                if !order.follows(slot, point) {
                    self.front_mut(slot).tracked.deps.add(point, Why::Timeline(key));
                }
            }
        }
        true
    }

    /// Registers the waits of an operation that has come to the front of its stream.
    pub(super) fn open_gates(&mut self, order: &Order, slot: Slot) {
        let mut open = 0;
        for index in 0..self.front(slot).constraints.waits.len() {
            let (key, value) = self.front(slot).constraints.waits[index];
            if !self.bind(order, slot, key, value) {
                self.timelines[key].gated.insert((value, slot, index));
                open += 1;
            }
        }
        self.front_mut(slot).open_gates = Some(open);
    }

    /// Stops waiting, for an operation that has failed already.
    pub(super) fn abandon_gates(&mut self, slot: Slot) {
        let held = &mut self.streams[slot.index()].held[0];
        held.open_gates = Some(0);
        for (index, &(key, value)) in held.constraints.waits.iter().enumerate() {
            self.timelines[key].gated.remove(&(value, slot, index));
        }
    }
}
