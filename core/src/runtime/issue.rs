//! Sends an operation whose turn has come to the driver, with the events that it needs first.

use std::time::{Duration, Instant};

use super::Locked;
use super::payload::{Outlet, Payload};
use super::wait::nap;
use crate::backend::RawEvent;
use crate::engine::{Held, Issued, Label, Outcome, Plan, Point, Slot, Tracked, Use};
use crate::{Error, ErrorKind};

/// How long an operation waits for an event on a stream that other code is capturing.
const LONGEST_CAPTURE: Duration = Duration::from_secs(30);

impl Locked<'_> {
    #[inline(always)]
    pub(super) fn record_missing_marks(&mut self, slot: Slot, tracked: &Tracked, may_block: bool) {
        if (may_block || !tracked.deps.0.is_empty())
            && let Some(source) = self.engine.missing_mark(slot, tracked, may_block)
        {
            self.record_marks_from(source, slot, tracked, may_block);
        }
    }

    fn record_marks_from(&mut self, first: Slot, slot: Slot, tracked: &Tracked, may_block: bool) {
        let (mut next, mut busy_since) = (Some(first), None);
        while let Some(source) = next {
            if let Err(busy) = self.mark(source) {
                // The stream's own mark is asked for last. Our work there will be refused, and cannot block.
                if source == slot {
                    return;
                }
                let waited = busy_since.get_or_insert_with(Instant::now).elapsed();
                self.sleep(Some(nap(waited)));
                // The capture may be this thread's own, and the operation can neither go on nor be taken back.
                if waited > LONGEST_CAPTURE {
                    let text = format!(
                        "work that this depends on could not be waited for in {LONGEST_CAPTURE:?}: {busy}"
                    );
                    let device = self.engine.device_of(source);
                    self.engine.lose_device(device, Error::new(ErrorKind::DeviceLost, text));
                }
            }
            next = self.engine.missing_mark(slot, tracked, may_block);
        }
    }

    /// Issues a held operation whose turn this thread has taken.
    pub(super) fn issue_held(&mut self, slot: Slot, mut held: Held) {
        let plan = self.plan_held(slot, &held);
        let mut task = std::mem::take(&mut held.task);
        let object = task.object();
        self.carry_out_held(&plan, held, &mut task);
        object.into_iter().for_each(|key| self.engine.release_object(key));
    }

    pub(super) fn plan_held(&mut self, slot: Slot, held: &Held) -> Plan {
        self.record_missing_marks(slot, &held.tracked, held.label.may_block);
        let mut plan = Plan::new(held.task.kind());
        self.engine.plan(&mut plan, slot, &held.label, &held.uses, &held.tracked);
        self.engine.plan_held(&mut plan, held);
        plan
    }

    pub(super) fn carry_out_held(&mut self, plan: &Plan, held: Held, payload: &mut impl Payload) {
        let failure = self.carry_out(plan, &held.label, &held.uses, &held.order.after, payload);
        self.engine.finish_held(plan.point, &held, failure);
        self.engine.pass_turn(plan.point.slot());
    }

    /// Sends a planned operation to the driver, and returns its failure, if it has one.
    #[inline(always)]
    pub(super) fn carry_out(
        &mut self,
        plan: &Plan,
        label: &Label,
        uses: &[Use],
        after: &[(Point, Option<Outcome>)],
        payload: &mut impl Payload,
    ) -> Option<Error> {
        if self.trace.is_some() {
            return self.carry_out_timed(plan, label, uses, after, payload);
        }
        self.send_and_finish(plan, label, uses, after, payload)
    }

    #[inline(always)]
    pub(super) fn send_and_finish(
        &mut self,
        plan: &Plan,
        label: &Label,
        uses: &[Use],
        after: &[(Point, Option<Outcome>)],
        payload: &mut impl Payload,
    ) -> Option<Error> {
        // The exit hook loses every device, and `shutdown` waits for every turn: the plan knows the phase.
        let (mut issued, mut fatal) = (Issued::default(), None);
        self.driver_unchecked(
            #[inline(always)]
            |driver| {
                let Plan { stream, record, ref waits, .. } = *plan;
                let outlet = Outlet { driver, stream, waits, record, label, uses, capturing: false };
                let failure = match &plan.skip {
                    None => match payload.send(&outlet) {
                        Ok(None) => None,
                        Ok(Some(event)) => {
                            issued.event = Some(RawEvent::new(event.device(), event.bits()));
                            None
                        }
                        Err(error) => Some(error),
                    },
                    Some(error) => Some(error.clone()),
                };
                payload.discard();
                if let Some(error) = failure {
                    (issued, fatal) = recover(plan, &outlet, error);
                }
            },
        );
        if let Some(error) = fatal {
            self.engine.lose_device(plan.stream.device(), error);
            // The call that brought the news need not be the one at fault (C44).
            let loss = self.engine.check_device(plan.stream.device()).err();
            issued.failure = issued.failure.filter(|error| error.kind() != ErrorKind::DeviceLost).or(loss);
        }
        if let Some(task) = payload.remains() {
            self.engine.keep_remains(plan, task);
        }
        if !after.is_empty() {
            // The device of an operation that this follows may have been lost meanwhile.
            issued.failure = issued.failure.or_else(|| self.engine.first_failure(after));
        }
        self.engine.finish(plan, label, uses, issued)
    }
}

/// Sends the waits and the event of an operation that failed or is skipped, since later work counts on both.
/// Returns the error that lost the device too, if one did.
#[cold]
fn recover(plan: &Plan, outlet: &Outlet<'_>, error: Error) -> (Issued, Option<Error>) {
    let sent = if plan.silent {
        Ok(None)
    } else if plan.skip.is_none() && error.kind() == ErrorKind::DeviceLost && plan.is_drivers_own() {
        Err(error.clone())
    } else {
        outlet.send_nothing().or_else(|again| match again.kind() {
            // Other code is capturing the stream, so the host does the waiting.
            ErrorKind::Busy => {
                outlet.waits.iter().try_for_each(|&event| outlet.driver.wait(event)).map(|()| None)
            }
            _ => Err(again),
        })
    };
    let (event, fatal) = sent.map_or_else(|fatal| (None, Some(fatal)), |event| (event, None));
    (Issued { event, failure: Some(error) }, fatal)
}
