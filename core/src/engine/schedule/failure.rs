//! Carries a failure's first cause to its dependents, and to nothing else (P9).
//!
//! A failed operation poisons the bytes that it should have written. Poison is looked at when an operation
//! is issued. All that it follows has been issued by then, so the result is that of running in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Schedule, Stream, Turn};
use crate::backend::{BufferKey, Mode, Use};
use crate::engine::operation::{Constraints, Label, Outcome};
use crate::engine::order::{Order, Point, Slot};
use crate::engine::spans::Spans;
use crate::error::Cause;
use crate::{Error, ErrorKind, Result};

/// How much is known of a lost device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    /// Its work may still be running, so that stays unfinished until an event shows otherwise (P13).
    Presumed,
    /// The driver has said that its work is over.
    Proven,
}

#[derive(Default)]
pub(super) struct Failures {
    lost: Vec<Option<(Loss, Error)>>,
    /// A device is lost or a buffer is poisoned. Until then, the launch path skips those checks.
    any: bool,
    poison: FxHashMap<BufferKey, Spans<Error>>,
    /// A failure on a stream that is gone, which no `synchronize` has reported.
    unreported: Option<Error>,
    /// Operations that were issued on healthy devices, and then turned out to depend on a lost one.
    undone: BTreeMap<Point, Error>,
    /// The user's errors may hold handles, so the last reference must not go under the lock. These are it.
    causes: FxHashMap<usize, Cause>,
    sweep_at: usize,
    issue_count: u64,
}

/// What an unfinished operation used. Kept only where there are several devices, since losing one of them
/// fails work that has been issued on the others.
pub(super) struct Footprint {
    position: u64,
    sequence: u64,
    /// How many it has.
    uses: usize,
    sources: Vec<Point>,
}

/// The first failure among the bytes that `uses` read.
fn poisoned<'a>(uses: &[Use], poison: impl Fn(BufferKey) -> Option<&'a Spans<Error>>) -> Option<Error> {
    let mut reads = uses.iter().filter(|used| used.mode != Mode::Overwrite);
    reads.find_map(|used| Some(poison(used.buffer)?.overlapping(used.range()).last()?.1.clone()))
}

impl Failures {
    pub fn new(devices: usize) -> Self {
        Self { lost: vec![None; devices], ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.poison.len()
    }

    fn loss(&self, device: u32) -> Option<Error> {
        self.lost.get(device as usize)?.as_ref().map(|(_, error)| error.clone())
    }
}

impl Schedule {
    #[inline]
    pub fn has_failures(&self) -> bool {
        self.failures.any
    }

    /// Whether an operation that succeeds leaves nothing to note here.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !self.failures.any && self.failures.lost.len() == 1
    }

    #[inline]
    pub fn check_device(&self, device: u32) -> Result<()> {
        match self.failures.lost.get(device as usize) {
            Some(None) => Ok(()),
            Some(Some((_, error))) => Err(error.clone()),
            None => Err(Error::invalid(format!(
                "there is no device {device}: the backend has {}",
                self.failures.lost.len()
            ))),
        }
    }

    pub fn loss_of(&self, device: u32) -> Option<Loss> {
        self.failures.lost[device as usize].as_ref().map(|&(loss, _)| loss)
    }

    /// Whether a stream's device was lost while the stream was live.
    #[inline]
    pub fn is_lost(&self, slot: Slot) -> bool {
        self.streams[slot.index()].lost_after.is_some()
    }

    /// The loss that cut an operation short on its own device, if one did.
    pub fn cut_short(&self, point: Point) -> Option<Error> {
        let stream = &self.streams[point.slot().index()];
        stream
            .lost_after
            .filter(|&last_good| point.position() > last_good)
            .and_then(|_| self.failures.loss(stream.device))
    }

    pub fn failure_of(&self, point: Point, outcome: Option<&Outcome>) -> Option<Error> {
        let own = outcome.and_then(|outcome| outcome.get().cloned());
        own.or_else(|| self.cut_short(point)).or_else(|| self.failures.undone.get(&point).cloned())
    }

    /// The first failure on a stream since the last call, or the loss of its device.
    pub fn take_unreported(&mut self, order: &Order, slot: Slot) -> Option<Error> {
        let stream = &mut self.streams[slot.index()];
        stream
            .unreported
            .take()
            .or_else(|| self.failures.loss(stream.device).filter(|_| !order.is_gone(slot)))
    }

    /// Whether an operation's result is known.
    #[inline]
    pub fn is_settled(&self, order: &Order, point: Point) -> bool {
        order.is_finished(point) || self.streams[point.slot().index()].lost_after.is_some()
    }

    pub fn first_failure(&self, operations: &[(Point, Option<Outcome>)]) -> Option<Error> {
        operations.iter().find_map(|(point, outcome)| self.failure_of(*point, outcome.as_ref()))
    }

    /// Leaves a stream's unreported failure to the runtime, because the stream's user is gone.
    pub fn disown_failure(&mut self, slot: Slot) {
        let failure = self.streams[slot.index()].unreported.take();
        self.failures.unreported = self.failures.unreported.take().or(failure);
    }

    pub fn take_any_unreported(&mut self, order: &Order) -> Option<Error> {
        let of_gone = self.failures.unreported.take();
        order.slots().fold(of_gone, |first, slot| first.or(self.take_unreported(order, slot)))
    }

    pub fn poison_of(&self, used: &Use) -> Option<Error> {
        poisoned(&[*used], |key| self.failures.poison.get(&key))
    }

    pub fn is_poisoned(&self, buffer: BufferKey) -> bool {
        self.failures.poison.contains_key(&buffer)
    }

    pub fn poisoned_buffers(&self) -> Vec<BufferKey> {
        self.failures.poison.keys().copied().collect()
    }

    /// Why an operation with these uses must be skipped, if it must.
    pub fn inherited_failure(&self, slot: Slot, uses: &[Use]) -> Option<Error> {
        let own = self.streams[slot.index()].device;
        let mut devices = std::iter::once(own).chain(uses.iter().map(|used| used.region.memory.device()));
        poisoned(uses, |key| self.failures.poison.get(&key))
            .or_else(|| devices.find_map(|device| self.failures.loss(device)))
    }

    /// Poisons what a failed operation should have written, or heals what a good one overwrote.
    #[cold]
    pub fn spread_outcome(
        &mut self,
        order: &Order,
        point: Point,
        label: &Label,
        uses: &[Use],
        failure: Option<Error>,
    ) -> Option<Error> {
        let failure = failure.map(|error| error.at(&label.name, label.site));
        // Work that was held when its device was lost has had that for its result ever since.
        let failure = match failure {
            Some(loss) if loss.kind() == ErrorKind::DeviceLost => Some(loss),
            // A device may have been lost while the operation was with the driver.
            other => self.cut_short(point).or(other).or_else(|| self.inherited_failure(point.slot(), uses)),
        };
        if label.only_orders {
            return failure.inspect(|error| self.keep_cause(error));
        }
        if let Some(error) = &failure {
            self.keep_cause(error);
            self.streams[point.slot().index()].unreported.get_or_insert_with(|| error.clone());
        } else if self.failures.lost.len() > 1 {
            self.failures.issue_count += 1;
            let (position, sequence) = (point.position(), self.failures.issue_count);
            let footprint = Footprint { position, sequence, uses: uses.len(), sources: Vec::new() };
            let stream = &mut self.streams[point.slot().index()];
            stream.footprints.push_back(footprint);
            stream.footprint_uses.extend(uses);
        }
        for used in uses.iter().filter(|used| used.mode.writes()) {
            match &failure {
                Some(error) if used.fulfils => self.break_promise(order, used.buffer, error),
                Some(error) => self.poison(used.buffer, used.range(), error),
                // A chunk comes before all else in the program's order, even if it is issued later.
                None if used.fulfils => {}
                None => self.heal(used),
            }
        }
        failure
    }

    pub(super) fn note_sources(&mut self, point: Point, constraints: &Constraints) {
        let last = self.streams[point.slot().index()].footprints.back_mut();
        if let Some(footprint) = last.filter(|footprint| footprint.position == point.position()) {
            footprint.sources = constraints.after.iter().map(|&(source, _)| source).collect();
        }
    }

    fn break_promise(&mut self, order: &Order, key: BufferKey, error: &Error) {
        if let Some(&gate) = self.gates.get(&key) {
            self.fail_timeline(order, gate, error);
        }
    }

    fn poison(&mut self, key: BufferKey, range: std::ops::Range<usize>, error: &Error) {
        self.failures.poison.entry(key).or_default().set(range, error.clone());
        self.failures.any = true;
    }

    pub fn heal(&mut self, used: &Use) {
        if let Some(poison) = self.failures.poison.get_mut(&used.buffer) {
            poison.remove(used.range());
            if poison.is_empty() {
                self.remove_poison(used.buffer);
            }
        }
    }

    fn remove_poison(&mut self, key: BufferKey) {
        let Failures { poison, lost, any, .. } = &mut self.failures;
        poison.remove(&key);
        *any = !poison.is_empty() || lost.iter().any(Option::is_some);
    }

    /// Forgets the poison and the gate of a buffer that is gone.
    pub fn forget_buffer(&mut self, key: BufferKey) {
        self.remove_poison(key);
        self.remove_gate(key);
    }

    /// Fails all that is unfinished on a device. It retires nothing.
    pub fn lose_device(&mut self, order: &Order, device: u32, loss: Loss, error: Error) {
        self.keep_cause(&error);
        if let Some((known, _)) = &mut self.failures.lost[device as usize] {
            return *known = loss.max(*known);
        }
        let error = blame(order, device, error);
        (self.failures.lost[device as usize], self.failures.any) = (Some((loss, error.clone())), true);
        let slots: Vec<_> =
            order.slots().filter(|&slot| order.device_of(slot) == device && !order.is_gone(slot)).collect();
        for &slot in &slots {
            self.streams[slot.index()].lost_after = Some(order.finished().get(slot));
        }
        self.undo_dependents(order, device, &error);
        for slot in slots {
            if !order.is_finished(order.last_submitted(slot)) {
                self.streams[slot.index()].unreported.get_or_insert_with(|| error.clone());
            }
            self.settle_through(order, order.last_submitted(slot));
            if self.turn(slot) == Turn::Gated {
                self.advance(order, slot);
            }
        }
        self.wake_all();
    }

    /// The results of everything up to `point` on its stream are known.
    pub fn settle_through(&mut self, order: &Order, point: Point) {
        let (slot, position) = (point.slot(), point.position());
        self.changed();
        let Stream { footprints: prints, footprint_uses, .. } = &mut self.streams[slot.index()];
        if !prints.is_empty() {
            let ended = prints.drain(..prints.partition_point(|print| print.position <= position));
            footprint_uses.drain(..ended.map(|print| print.uses).sum::<usize>());
        }
        // Values are published here, under the same lock as the completion that a waiter sees (P4).
        while let Some(&(at, key, value)) =
            self.streams[slot.index()].signals.front().filter(|s| s.0 <= position)
        {
            self.streams[slot.index()].signals.pop_front();
            match self.failure_of(slot.at(at), None) {
                None => self.signal_finished(order, key, value),
                Some(error) => self.signal_failed(order, key, value, &error),
            }
            self.release_timeline(key);
        }
        self.fire_watchers(point);
        if self.turn(slot) == Turn::Throttled && self.over_limit(order, slot).is_none() {
            self.advance(order, slot);
        }
    }

    /// Passes on the result of a held operation that is now issued, and lets go of its timelines.
    pub fn finish_held(
        &mut self,
        order: &Order,
        point: Point,
        constraints: &Constraints,
        outcome: &Outcome,
        failure: Option<&Error>,
    ) {
        self.note_sources(point, constraints);
        for &(key, value) in &constraints.signals {
            match failure {
                None => self.signal_issued(order, key, value, point),
                Some(error) => self.signal_failed(order, key, value, error),
            }
        }
        if let Some(error) = failure {
            outcome.get_or_init(|| error.clone());
        }
        constraints.waits.iter().chain(&constraints.signals).for_each(|&(key, _)| self.release_timeline(key));
        self.changed();
    }

    /// Goes through the unfinished operations in the order of their issue, and fails those that used what a
    /// lost device held or should have made.
    fn undo_dependents(&mut self, order: &Order, device: u32, error: &Error) {
        let mut unfinished = Vec::new();
        for (slot, stream) in order.slots().zip(&self.streams) {
            let mut uses = stream.footprint_uses.iter().copied();
            unfinished.extend(
                stream
                    .footprints
                    .iter()
                    .map(|print| (slot, print, Vec::from_iter(uses.by_ref().take(print.uses)))),
            );
        }
        unfinished.sort_by_key(|(_, print, _)| print.sequence);
        let mut poison = BTreeMap::<BufferKey, Spans<Error>>::new();
        for (slot, print, uses) in unfinished {
            let point = slot.at(print.position);
            let lost = self.failure_of(point, None).is_some();
            let failed = lost
                || uses.iter().any(|used| used.region.memory.device() == device)
                || print.sources.iter().any(|&source| self.failure_of(source, None).is_some())
                || poisoned(&uses, |key| poison.get(&key)).is_some();
            for used in uses.iter().filter(|used| used.mode.writes() && (failed || !used.fulfils)) {
                let spans = poison.entry(used.buffer).or_default();
                if failed { spans.set(used.range(), error.clone()) } else { spans.remove(used.range()) }
            }
            if failed && !lost {
                self.failures.undone.insert(point, error.clone());
            }
        }
        for (key, spans) in poison {
            spans.iter().for_each(|(range, error)| self.poison(key, range, error));
        }
        for &point in self.failures.undone.keys().filter(|&&point| !order.finished().covers(point)) {
            self.streams[point.slot().index()].unreported.get_or_insert_with(|| error.clone());
        }
    }

    pub fn keep_cause(&mut self, error: &Error) {
        let cause = error.cause();
        self.failures.causes.entry(Arc::as_ptr(cause).addr()).or_insert_with(|| cause.clone());
        self.needs_attention = true;
    }

    /// Takes out the causes that nothing else refers to, once there are enough to be worth the search.
    pub fn take_stale_causes(&mut self, all: bool) -> Vec<Cause> {
        let failures = &mut self.failures;
        if !all && failures.causes.len() <= failures.sweep_at {
            return Vec::new();
        }
        let stale = failures.causes.extract_if(|_, cause| Arc::strong_count(cause) == 1);
        let stale = stale.map(|(_, cause)| cause).collect();
        failures.sweep_at = 2 * failures.causes.len();
        stale
    }

    pub(super) fn check_failures(&self) {
        let Failures { poison, lost, any, .. } = &self.failures;
        assert_eq!(*any, !poison.is_empty() || lost.iter().any(Option::is_some));
        assert!(poison.values().all(|spans| !spans.is_empty()));
    }
}

/// A driver does not say which operation lost a device (C44). So one is named only if it is the only suspect.
fn blame(order: &Order, device: u32, error: Error) -> Error {
    let (mut suspects, mut seen) = (Vec::new(), FxHashSet::default());
    for slot in order.slots().filter(|&slot| order.device_of(slot) == device) {
        let labels = (order.finished().get(slot) + 1..).map_while(|at| order.label(slot.at(at)));
        suspects.extend(labels.filter(|&label| seen.insert(label)).map(|(name, site)| (name.clone(), site)));
    }
    error.among(suspects)
}
