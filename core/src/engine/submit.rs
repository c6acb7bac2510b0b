//! Takes an operation in. It then either gets its stream's turn, or is held.

use super::Engine;
use super::operation::{Constraints, Label, Outcome, Task};
use super::order::{Point, Slot, Tracked};
use super::schedule::{Claim, Held, Share, Turn};
use crate::Result;
use crate::backend::Use;

/// An operation that has its position, and must be given to `claim` or `hold` before the lock is released.
#[must_use]
pub(crate) struct Submitted(Point);

impl Submitted {
    #[inline]
    pub fn point(&self) -> Point {
        self.0
    }
}

impl Engine {
    /// Refuses an operation that cannot be accepted. Nothing after this can refuse it.
    #[inline(always)]
    pub fn check(&self, slot: Slot, uses: &[Use], constraints: Option<&Constraints>) -> Result<()> {
        if self.schedule.has_failures() {
            self.schedule.check_device(self.order.device_of(slot))?;
        }
        self.memory.check_uses(uses)?;
        if let Some(constraints) = constraints {
            self.schedule.check_signals(&constraints.signals)?;
        }
        Ok(())
    }

    /// Whether an operation submitted now would have its turn at once.
    #[inline(always)]
    pub fn is_open(&self, slot: Slot) -> bool {
        self.schedule.turn(slot) == Turn::Clear && self.order.has_room(slot)
    }

    /// Gives an operation its position and finds its hazards.
    #[inline(always)]
    pub fn submit(&mut self, slot: Slot, uses: &[Use], tracked: &mut Tracked) -> Submitted {
        let point = self.order.submit(slot);
        self.counters.operations += 1;
        self.memory.track(&self.order, point, uses, tracked);
        Submitted(point)
    }

    /// Takes the turn of an open stream, if the operation can be issued now.
    #[inline(always)]
    pub fn claim(&mut self, operation: Submitted, tracked: &Tracked, turn: Turn) -> Result<Claim, Submitted> {
        let mut is_ready = !tracked.gated;
        for dep in &tracked.deps.0 {
            is_ready &= self.order.is_issued(dep.point);
        }
        match is_ready {
            true => Ok(self.schedule.claim(operation.0.slot(), turn)),
            false => Err(operation),
        }
    }

    /// Keeps an operation, and all that it refers to, until it can be issued.
    pub fn hold(&mut self, Submitted(point): Submitted, mut held: Held) -> Outcome {
        self.memory.hold_uses(point, &held.uses);
        held.task.object().into_iter().for_each(|object| self.memory.retain_object(object));
        for used in held.uses.iter().filter(|used| held.tracked.gated && !used.fulfils) {
            if !self.schedule.wait_at_gate(used.buffer, &mut held.constraints) {
                self.memory.set_gated(used.buffer, false);
            }
        }
        self.schedule.hold(&self.order, point, held)
    }

    /// Submits an operation and holds it, all in one step.
    pub fn submit_held(
        &mut self,
        slot: Slot,
        label: Label,
        uses: &[Use],
        constraints: Constraints,
        task: Task,
    ) -> (Point, Outcome) {
        let mut tracked = Tracked::default();
        let operation = self.submit(slot, uses, &mut tracked);
        (operation.0, self.hold(operation, Held::new(label, uses, tracked, constraints, task)))
    }

    /// Takes a held operation that is ready, and its stream's turn.
    pub fn take_ready(&mut self, share: Share<'_>) -> Option<(Claim, Held)> {
        // Only when all else is still, since a stream that is about to move needs no search.
        if !self.schedule.has_ready(&self.order, share) {
            self.break_cycles();
        }
        self.schedule.take_ready(&self.order, share)
    }

    /// Fails an operation in each cycle that has closed, so that no wait outlives its last possible signal (P9).
    pub fn break_cycles(&mut self) {
        while let Some(slot) = self.schedule.take_suspect() {
            if let Some((gated, error)) = self.report().closed_cycle(slot) {
                self.schedule.fail_front(&self.order, gated, error);
            }
        }
    }
}
