//! Takes an operation from the user's call, and has it issued at once or held.
//!
//! The usual launch takes the lock twice: once to find its waits and claim its stream's turn, and once, after
//! the driver call, to say that it is issued.

use std::mem::take;
use std::sync::Arc;

use super::payload::Payload;
use super::state::Phase;
use super::{Locked, Patience};
use crate::backend::Signature;
use crate::engine::{Kind, Label, Order, Outcome, Plan, Point, Slot, Task, Tracked, Turn, Use};
use crate::kernel::Loaded;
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
    /// How long to wait for room on the stream, if not for ever.
    pub patience: Option<Patience>,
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
    /// Compiles a kernel for a device, unless that has been done.
    #[inline(never)]
    pub fn load(&mut self, kernel: &Kernel, device: u32) -> Result<Loaded> {
        if let Some(loaded) = self.kernels.get(&(kernel.id(), device)) {
            return Ok(loaded.clone());
        }
        self.check_open()?;
        self.engine.check_device(device)?;
        let raw = self.call_device(device, |backend| backend.load(device, kernel))?;
        let signature = self.driver(|driver| driver.parameters(raw))?.map(|all| Arc::new(Signature(all)));
        let loaded = Loaded { raw, signature };
        if self.kernels.len() >= KNOWN_KERNELS {
            self.kernels.clear();
        }
        self.kernels.insert((kernel.id(), device), loaded.clone());
        kernel.first_load().get_or_init(|| (self.shared.id, loaded.clone()));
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
        self.admit_and_check(&op, payload.kind())?;
        Ok(self.accept(op, payload))
    }

    fn admit_and_check(&mut self, op: &Submission<'_>, kind: Kind) -> Result<()> {
        let extra = op.extra.as_deref();
        if extra.is_some_and(|extra| !extra.captured.is_empty()) {
            return Err(Error::invalid("a captured operation can be followed only inside its capture"));
        }
        let only_signals =
            kind == Kind::Nothing && extra.is_some_and(|extra| !extra.order.signals.is_empty());
        let patience = extra.and_then(|extra| extra.patience).unwrap_or(Patience::DEVICE);
        self.admit(op.slot, (!only_signals).then_some(patience))?;
        self.engine.check(op.slot, op.uses, extra.map(|extra| &extra.order))
    }

    /// Takes a transfer as a series of operations, one for each of `chunks` of its last use, with nothing between
    /// them. They are held until `Engine::supply` gives each its work, and the last fails if any does.
    pub fn submit_chunks(&mut self, op: Submission<'_>, chunks: &[Use]) -> Result<Vec<Receipt>> {
        self.check_not_capturing("a transfer to or from the host")?;
        self.admit_and_check(&op, Kind::Copy)?;
        let Order { mut after, mut waits, mut signals } =
            op.extra.map(|extra| extra.order).unwrap_or_default();
        let label = Label { takes: op.label.takes.map(|all| all / chunks.len() as u32), ..op.label.clone() };
        let (mut uses, last) = (op.uses.to_vec(), op.uses.len() - 1);
        let receipts = chunks.iter().enumerate().map(|(index, &chunk)| {
            uses[last] = chunk;
            let signals = if index + 1 == chunks.len() { take(&mut signals) } else { Vec::new() };
            let order = Order { after: take(&mut after), waits: take(&mut waits), signals };
            let (point, outcome) =
                self.engine.submit_held(op.slot, label.clone(), &uses, order, Task::Caller(this_thread()));
            after.push((point, Some(outcome.clone())));
            Receipt { point, fate: Fate::Pending(outcome) }
        });
        Ok(receipts.collect())
    }

    /// Gives a chunk its work, and issues it if it is ready. This runs no user code, which could wait for the rest.
    pub fn supply(&mut self, chunk: Point, work: Result<Task>) {
        self.engine.supply(chunk, work);
        while self.check_running().is_ok() && self.issue_ready() {}
    }

    /// Applies back-pressure: waits while the stream's backlog is one that will clear by itself. Work that
    /// waits for a missing signal or for user code does not count, and closures and callbacks never wait here.
    #[cold]
    pub fn admit(&mut self, slot: Slot, patience: Option<Patience>) -> Result<()> {
        self.check_open()?;
        if let Some(patience) = patience.filter(|_| !in_user_code()) {
            self.wait(patience, |state, wants| {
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
        let outcome =
            self.engine.hold(point, op.label.clone(), op.uses, take(tracked), order, payload.detach());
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
