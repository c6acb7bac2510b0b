//! The way of an operation from the user's call to the driver.
//!
//! The usual launch takes the lock twice: once to find its waits and claim its stream's turn, and once, after
//! the driver call, to say that it is issued.

use std::time::{Duration, Instant};

use super::payload::{Outlet, Payload};
use super::state::Phase;
use super::sync::{in_user_code, this_thread};
use super::wait::nap;
use super::{Locked, Patience};
use crate::backend::{RawEvent, RawKernel};
use crate::engine::{Held, Issued, Kind, Label, Order, Outcome, Plan, Point, Slot, Tracked, Turn, Use};
use crate::{Error, ErrorKind, Kernel, Result};

/// The table from `Kernel` values to loaded kernels is emptied at this size. Backends remember the sources.
const KNOWN_KERNELS: usize = 4096;
/// How long an operation waits for an event on a stream that other code is capturing.
const LONGEST_CAPTURE: Duration = Duration::from_secs(30);

/// The order that the user asked for. Most operations have none.
#[derive(Default)]
pub(crate) struct Extra {
    pub order: Order,
    /// Earlier operations of a capture: its identity, and their places in it.
    pub captured: Vec<(u64, Point)>,
}

pub(crate) struct Submission<'a> {
    pub slot: Slot,
    pub label: &'a Label,
    pub uses: &'a [Use],
    pub extra: Option<Box<Extra>>,
}

/// How to learn an accepted operation's result.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub point: Point,
    pub fate: Fate,
}

#[derive(Clone, Debug)]
pub(crate) enum Fate {
    /// It was issued, and only the loss of a device can fail it.
    Issued,
    Pending(Outcome),
    /// It is part of the graph of this capture, and the point is its place there.
    Captured(u64),
}

impl Receipt {
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.fate {
            Fate::Pending(outcome) => Some(outcome),
            _ => None,
        }
    }
}

impl Locked<'_> {
    #[inline]
    pub fn load(&mut self, kernel: &Kernel, device: u32) -> Result<RawKernel> {
        match self.kernels.get(&(kernel.id(), device)) {
            Some(&loaded) => Ok(loaded),
            None => self.load_anew(kernel, device),
        }
    }

    #[cold]
    fn load_anew(&mut self, kernel: &Kernel, device: u32) -> Result<RawKernel> {
        self.check_open()?;
        self.engine.check_device(device)?;
        let loaded = self.call_device(device, |backend| backend.load(device, kernel))?;
        if self.kernels.len() >= KNOWN_KERNELS {
            self.kernels.clear();
        }
        self.kernels.insert((kernel.id(), device), loaded);
        Ok(loaded)
    }

    #[inline(always)]
    pub fn submit(&mut self, op: Submission<'_>, payload: &mut impl Payload) -> Result<Receipt> {
        payload.prepare(self)?;
        let state = &mut **self;
        if op.extra.is_some()
            || state.phase != Phase::Open
            || !state.captures.is_empty()
            || !state.engine.is_open(op.slot)
        {
            return self.submit_slowly(op, payload);
        }
        state.engine.check(op.slot, op.uses, None)?;
        Ok(self.take(op, true, payload))
    }

    #[inline(never)]
    fn submit_slowly(&mut self, op: Submission<'_>, payload: &mut impl Payload) -> Result<Receipt> {
        if self.is_capturing() {
            return self.capture_operation(op, payload);
        }
        if op.extra.as_ref().is_some_and(|extra| !extra.captured.is_empty()) {
            return Err(Error::invalid("a captured operation can be followed only inside its capture"));
        }
        let signals = op.extra.as_ref().is_some_and(|extra| !extra.order.signals.is_empty());
        self.admit(op.slot, !(signals && payload.kind() == Kind::Nothing))?;
        self.engine.check(op.slot, op.uses, op.extra.as_ref().map(|extra| &extra.order))?;
        Ok(self.accept(op, payload))
    }

    /// Applies back-pressure: waits while the stream's backlog is one that will clear by itself. Work that
    /// waits for a missing signal or for user code does not count, and closures and callbacks never wait here.
    #[cold]
    pub fn admit(&mut self, slot: Slot, may_wait: bool) -> Result<()> {
        self.check_open()?;
        if may_wait && !in_user_code() {
            self.wait(Patience::DEVICE, |state, wants| {
                let engine = &mut state.engine;
                let cause = match engine.turn(slot) {
                    Turn::Gated | Turn::Behind(_) if engine.has_backlog(slot) => {
                        engine.bottleneck(slot).unwrap_or(slot)
                    }
                    _ => slot,
                };
                match (engine.turn(cause), engine.over_limit(cause)) {
                    (Turn::Clear | Turn::Throttled, Some(point)) => wants.points.push(point),
                    (Turn::Issuing | Turn::Ready, _) => engine.watch_turn(cause),
                    _ => return Some(()),
                }
                None
            })?;
        }
        self.check_open()
    }

    /// Takes an operation that has passed every check.
    pub fn accept(&mut self, op: Submission<'_>, payload: &mut impl Payload) -> Receipt {
        let open = op.extra.is_none() && self.engine.is_open(op.slot);
        self.take(op, open, payload)
    }

    /// `open` says that nothing but its accesses could hold the operation back.
    #[inline(always)]
    fn take(&mut self, op: Submission<'_>, open: bool, payload: &mut impl Payload) -> Receipt {
        let (kind, mut tracked) = (payload.kind(), Tracked::default());
        let Submission { slot, label, uses, .. } = op;
        let engine = &mut self.engine;
        let point = engine.submit(slot, uses, &mut tracked);
        let turn = if kind == Kind::Run { Turn::Running(this_thread()) } else { Turn::Issuing };
        if !(open && kind != Kind::Defer && engine.claim(slot, &tracked, turn)) {
            return self.hold(point, op, &mut tracked, payload);
        }
        self.record_missing_marks(slot, &tracked, label.may_block);
        let mut plan = Plan::new(kind);
        self.engine.plan(&mut plan, slot, label, uses, &tracked);
        let failure = self.carry_out(&plan, label, uses, &[], payload);
        self.engine.pass_turn(slot);
        Receipt {
            point,
            fate: failure.map_or(Fate::Issued, |error| Fate::Pending(Outcome::new(error.into()))),
        }
    }

    #[inline(never)]
    fn hold(
        &mut self,
        point: Point,
        op: Submission<'_>,
        tracked: &mut Tracked,
        payload: &mut impl Payload,
    ) -> Receipt {
        let (kind, order) = (payload.kind(), op.extra.map(|extra| extra.order).unwrap_or_default());
        let outcome = self.engine.hold(
            point,
            op.label.clone(),
            op.uses,
            std::mem::take(tracked),
            order,
            payload.detach(),
        );
        if kind == Kind::Run && self.await_turns(&[point]).is_ok() {
            let held = self.engine.take_front(op.slot, Turn::Running(this_thread()));
            let plan = self.plan_held(op.slot, &held);
            self.carry_out_held(&plan, held, payload);
        }
        Receipt { point, fate: Fate::Pending(outcome) }
    }

    /// Waits until the held operations that this thread will issue are all ready. If that can never be, they
    /// fail.
    pub(super) fn await_turns(&mut self, points: &[Point]) -> Result<()> {
        let waited = self.wait(Patience::HOST, |state, wants| {
            wants.points.extend(points.iter().copied().filter(|&point| !state.engine.is_reserved_for(point)));
            wants.points.is_empty().then_some(())
        });
        waited.inspect_err(|error| points.iter().for_each(|&point| self.engine.cancel(point, error.clone())))
    }

    #[inline(always)]
    fn record_missing_marks(&mut self, slot: Slot, tracked: &Tracked, may_block: bool) {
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
                    self.engine.lose_device(device, Error::new(ErrorKind::DeviceLost, text), None);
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
    fn carry_out(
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
            self.engine.lose_device(plan.stream.device(), error, Some(plan.point.slot()));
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
