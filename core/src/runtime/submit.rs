//! Takes an operation from the user's call, and has it issued at once or held.
//!
//! The usual launch takes the lock twice: once to find its waits and claim its stream's turn, and once, after
//! the driver call, to say that it is issued.

use super::payload::Payload;
use super::state::Phase;
use super::{Locked, Patience};
use crate::backend::RawKernel;
use crate::engine::{Kind, Label, Order, Outcome, Plan, Point, Slot, Tracked, Turn, Use};
use crate::sync::{in_user_code, this_thread};
use crate::{Error, Kernel, Result};

/// The table from `Kernel` values to loaded kernels is emptied at this size. Backends remember the sources.
const KNOWN_KERNELS: usize = 4096;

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
    #[inline(always)]
    pub fn load(&mut self, kernel: &Kernel, device: u32) -> Result<RawKernel> {
        match kernel.first_load().get() {
            Some(&(runtime, loaded)) if runtime == self.shared.id && loaded.device() == device => Ok(loaded),
            _ => self.look_up(kernel, device),
        }
    }

    #[inline(never)]
    fn look_up(&mut self, kernel: &Kernel, device: u32) -> Result<RawKernel> {
        if let Some(&loaded) = self.kernels.get(&(kernel.id(), device)) {
            return Ok(loaded);
        }
        self.check_open()?;
        self.engine.check_device(device)?;
        let loaded = self.call_device(device, |backend| backend.load(device, kernel))?;
        if self.kernels.len() >= KNOWN_KERNELS {
            self.kernels.clear();
        }
        self.kernels.insert((kernel.id(), device), loaded);
        kernel.first_load().get_or_init(|| (self.shared.id, loaded));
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
}
