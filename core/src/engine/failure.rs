//! Carries a failure's first cause to its dependents, and to nothing else (P9).
//!
//! A failed operation poisons the bytes that it should have written. Poison is looked at when an operation
//! is issued. All that it follows has been issued by then, so the result is that of running in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{Frontier, Point, Slot};
use super::streams::Life;
use super::{BufferKey, Engine, Label, Order, Outcome, Spans, Turn, Use};
use crate::backend::Mode;
use crate::error::Cause;
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Failures {
    pub any_lost: bool,
    /// A failure on a stream that is gone, which no `synchronize` has reported.
    pub unreported: Option<Error>,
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
    pub position: u64,
    sequence: u64,
    uses: Vec<Use>,
    sources: Vec<Point>,
}

/// The first failure among the bytes that `uses` read.
fn poisoned<'a>(uses: &[Use], poison: impl Fn(BufferKey) -> Option<&'a Spans<Error>>) -> Option<Error> {
    let mut reads = uses.iter().filter(|used| used.mode != Mode::Overwrite);
    reads.find_map(|used| Some(poison(used.buffer)?.overlapping(used.range()).last()?.1.clone()))
}

impl Engine {
    pub fn check_device(&self, device: u32) -> Result<()> {
        match self.devices.get(device as usize) {
            Some(device) => device.lost.clone().map_or(Ok(()), Err),
            None => Err(Error::invalid(format!(
                "there is no device {device}: the backend has {}",
                self.devices.len()
            ))),
        }
    }

    /// Whether an operation's result is known.
    #[inline]
    pub fn is_settled(&self, point: Point) -> bool {
        self.is_finished(point) || self.streams[point.slot().index()].lost_after.is_some()
    }

    pub fn failure_of(&self, point: Point, outcome: Option<&Outcome>) -> Option<Error> {
        outcome.and_then(|outcome| outcome.get().cloned()).or_else(|| {
            let stream = &self.streams[point.slot().index()];
            match stream.lost_after {
                Some(last_good) if point.position() > last_good => self.devices[stream.device()].lost.clone(),
                _ => self.failures.undone.get(&point).cloned(),
            }
        })
    }

    pub fn first_failure(&self, operations: &[(Point, Option<Outcome>)]) -> Option<Error> {
        operations.iter().find_map(|(point, outcome)| self.failure_of(*point, outcome.as_ref()))
    }

    /// The first failure on a stream since the last call, or the loss of its device.
    pub fn take_unreported(&mut self, slot: Slot) -> Option<Error> {
        let stream = &mut self.streams[slot.index()];
        let lost = self.devices[stream.device()].lost.as_ref().filter(|_| stream.life != Life::Gone);
        stream.unreported.take().or_else(|| lost.cloned())
    }

    /// Leaves a stream's unreported failure to the runtime, because the stream's user is gone.
    pub fn disown_failure(&mut self, slot: Slot) {
        let failure = self.streams[slot.index()].unreported.take();
        self.failures.unreported = self.failures.unreported.take().or(failure);
    }

    pub fn take_any_unreported(&mut self) -> Option<Error> {
        let of_gone = self.failures.unreported.take();
        self.slots().fold(of_gone, |first, slot| first.or(self.take_unreported(slot)))
    }

    /// The loss that cut one of these operations short on its own device, if one did.
    pub(super) fn first_loss(&self, operations: &Frontier) -> Option<Error> {
        operations.points().find_map(|point| {
            let stream = &self.streams[point.slot().index()];
            stream.lost_after.filter(|&last_good| point.position() > last_good)?;
            self.devices[stream.device()].lost.clone()
        })
    }

    pub(super) fn poison_of(&self, used: &Use) -> Option<Error> {
        poisoned(&[*used], |key| self.buffers[key].poison.as_deref())
    }

    /// Why an operation with these uses must be skipped, if it must.
    pub(super) fn inherited_failure(&self, slot: Slot, uses: &[Use]) -> Option<Error> {
        let own = self.streams[slot.index()].raw.device();
        let mut devices = std::iter::once(own).chain(uses.iter().map(|used| used.region.memory.device()));
        poisoned(uses, |key| self.buffers[key].poison.as_deref())
            .or_else(|| devices.find_map(|device| self.devices.get(device as usize)?.lost.clone()))
    }

    /// Poisons what a failed operation should have written, or heals what a good one overwrote.
    #[cold]
    pub(super) fn spread_outcome(
        &mut self,
        point: Point,
        label: &Label,
        uses: &[Use],
        failure: Option<Error>,
    ) -> Option<Error> {
        let failure = failure.map(|error| error.at(&label.name, label.site));
        // A device may have been lost while the operation was with the driver.
        let failure = failure.or_else(|| self.inherited_failure(point.slot(), uses));
        if label.only_orders {
            return failure.inspect(|error| self.keep_cause(error));
        }
        if let Some(error) = &failure {
            self.keep_cause(error);
            self.streams[point.slot().index()].unreported.get_or_insert_with(|| error.clone());
        } else if self.devices.len() > 1 {
            self.failures.issue_count += 1;
            let (position, sequence) = (point.position(), self.failures.issue_count);
            let footprint = Footprint { position, sequence, uses: uses.to_vec(), sources: Vec::new() };
            self.streams[point.slot().index()].footprints.push_back(footprint);
        }
        for used in uses.iter().filter(|used| used.mode.writes()) {
            match &failure {
                Some(error) if used.fulfils => self.break_promise(used.buffer, error),
                Some(error) => self.poison(used.buffer, used.range(), error),
                // A chunk comes before all else in the program's order, even if it is issued later.
                None if used.fulfils => {}
                None => self.heal(used),
            }
        }
        failure
    }

    pub(super) fn note_sources(&mut self, point: Point, order: &Order) {
        let last = self.streams[point.slot().index()].footprints.back_mut();
        if let Some(footprint) = last.filter(|footprint| footprint.position == point.position()) {
            footprint.sources = order.after.iter().map(|&(source, _)| source).collect();
        }
    }

    fn break_promise(&mut self, key: BufferKey, error: &Error) {
        if let Some(gate) = self.buffers[key].gate {
            self.fail_timeline(gate, error);
        }
    }

    fn poison(&mut self, key: BufferKey, range: std::ops::Range<usize>, error: &Error) {
        let Some(buffer) = self.buffers.get_mut(key) else { return };
        self.poisoned_buffers += usize::from(buffer.poison.is_none());
        buffer.poison.get_or_insert_default().set(range, error.clone());
    }

    pub(super) fn heal(&mut self, used: &Use) {
        let slot = &mut self.buffers[used.buffer].poison;
        if let Some(poison) = slot {
            poison.remove(used.range());
            if poison.is_empty() {
                *slot = None;
                self.poisoned_buffers -= 1;
            }
        }
    }

    /// Fails all that is unfinished on a device.
    pub fn lose_device(&mut self, device: u32, error: Error) {
        self.keep_cause(&error);
        if self.devices[device as usize].lost.is_some() {
            return;
        }
        let error = self.blame(device, error);
        self.devices[device as usize].lost = Some(error.clone());
        self.failures.any_lost = true;
        let on_device = |slot: &Slot| {
            let stream = &self.streams[slot.index()];
            stream.raw.device() == device && stream.life != Life::Gone
        };
        let slots: Vec<_> = self.slots().filter(on_device).collect();
        for &slot in &slots {
            self.streams[slot.index()].lost_after = Some(self.finished.get(slot));
        }
        self.undo_dependents(device, &error);
        for slot in slots {
            if !self.is_finished(self.last_submitted(slot)) {
                self.streams[slot.index()].unreported.get_or_insert_with(|| error.clone());
            }
            self.retire_through(self.last_issued(slot));
            self.fire_watchers(self.last_submitted(slot));
            if self.turn(slot) == Turn::Gated {
                self.advance(slot);
            }
        }
        self.memory_changed();
        self.wake_all();
    }

    /// A driver does not say which operation lost a device (C44). So one is named only if it is the only suspect.
    fn blame(&self, device: u32, error: Error) -> Error {
        let on_device = self.slots().filter(|&slot| self.device_of(slot) == device);
        let mut suspects = Vec::new();
        let mut seen = FxHashSet::default();
        for slot in on_device {
            let labels =
                (self.finished.get(slot) + 1..).map_while(|at| self.streams[slot.index()].labels.get(at));
            suspects
                .extend(labels.filter(|&label| seen.insert(label)).map(|(name, site)| (name.clone(), site)));
        }
        error.among(suspects)
    }

    /// Goes through the unfinished operations in the order of their issue, and fails those that used what a
    /// lost device held or should have made.
    fn undo_dependents(&mut self, device: u32, error: &Error) {
        let mut unfinished: Vec<_> = (self.slots())
            .flat_map(|slot| self.streams[slot.index()].footprints.iter().map(move |print| (slot, print)))
            .collect();
        unfinished.sort_by_key(|(_, print)| print.sequence);
        let mut poison = BTreeMap::<BufferKey, Spans<Error>>::new();
        for (slot, print) in unfinished {
            let point = slot.at(print.position);
            let lost = self.failure_of(point, None).is_some();
            let failed = lost
                || print.uses.iter().any(|used| used.region.memory.device() == device)
                || print.sources.iter().any(|&source| self.failure_of(source, None).is_some())
                || poisoned(&print.uses, |key| poison.get(&key)).is_some();
            for used in print.uses.iter().filter(|used| used.mode.writes() && (failed || !used.fulfils)) {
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
        for &point in self.failures.undone.keys().filter(|&&point| !self.finished.covers(point)) {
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
}
