//! Turns each kind of work into commands for the backend. Runs without the lock.

use smallvec::SmallVec;

use super::Locked;
use super::driver::Driver;
use crate::backend::{Argument, Command, Host, Number, Piece, RawEvent, RawKernel, RawStream, Record, Work};
use crate::engine::{HostBlock, Kind, Label, Launch, OwnedArgument, Repeatable, Step, Task, Use};
use crate::sync::{this_thread, user_code};
use crate::{Context, Grid, Kernel, Result};

/// What the backend made of a command's `record`.
pub(crate) type Sent = Result<Option<RawEvent>>;

/// Where one operation's commands go, and what must come before and after them.
#[derive(Clone, Copy)]
pub(crate) struct Outlet<'a> {
    pub driver: Driver<'a>,
    pub stream: RawStream,
    pub waits: &'a [RawEvent],
    pub record: Record,
    pub label: &'a Label,
    pub uses: &'a [Use],
    pub capturing: bool,
}

impl Outlet<'_> {
    #[inline(always)]
    fn send(&self, work: Work<'_>) -> Sent {
        let Self { stream, waits, record, label, uses, .. } = *self;
        let (name, location, takes) = (&*label.name, label.site, label.takes);
        self.driver.submit(Command { stream, waits, work, record, name, location, takes, uses })
    }

    /// Sends the waits and the event alone, if there are any.
    pub fn send_nothing(&self) -> Sent {
        if self.waits.is_empty() && self.record == Record::No {
            return Ok(None);
        }
        Self { uses: &[], ..*self }.send(Work::Nothing)
    }

    /// Sends the waits, and returns an outlet for what follows them.
    pub fn after_waits(&self) -> Result<Self> {
        Self { record: Record::No, ..*self }.send_nothing()?;
        Ok(Self { waits: &[], ..*self })
    }

    fn run(&self, views: &[Use], closure: impl FnOnce(&Context<'_>) -> Result<()>) -> Sent {
        let rest = self.after_waits()?;
        let Self { driver, stream, capturing, .. } = *self;
        user_code(|| closure(&Context { backend: driver.backend(), stream, views, capturing }))?;
        rest.send(Work::Foreign)
    }

    fn repeat(&self, work: &Repeatable) -> Sent {
        match *work {
            Repeatable::Copy { from, to } => self.send(Work::Copy { from, to }),
            Repeatable::Copies(ref pieces) => self.copy(pieces),
            Repeatable::Fill { to, ref pattern } => self.send(Work::Fill { to, pattern }),
            Repeatable::Launch(ref launch) => {
                let args = launch.args.iter().map(|arg| match *arg {
                    OwnedArgument::Buffer(region, mode) => Argument::Buffer(region, mode),
                    OwnedArgument::Scalar(ref bytes) => Argument::Scalar(bytes),
                });
                let args: SmallVec<[_; 16]> = args.collect();
                let Launch { ref kernel, loaded, grid, .. } = **launch;
                self.send(Work::Launch { kernel, loaded, grid, args: &args })
            }
        }
    }

    fn copy(&self, pieces: &[Piece]) -> Sent {
        if !pieces.iter().any(|piece| piece.is_pageable() && matches!(piece, Piece::Download(..))) {
            return self.send(Work::Copies(pieces));
        }
        // A later upload may read pageable memory during its call, ahead of its waits (C27). So the bytes must be
        // there by the time that this counts as issued.
        let event = Self { record: Record::New, ..*self }.send(Work::Copies(pieces))?;
        event.map_or(Ok(()), |event| self.driver.wait_and_destroy(event))?;
        Self { waits: &[], ..*self }.send_nothing()
    }

    /// The order of capture respects every dependency, so one stream can run all of a graph's commands.
    fn replay(&self, steps: &[Step]) -> Sent {
        let Some((last, earlier)) = steps.split_last() else { return self.send_nothing() };
        let mut waits = self.waits;
        for Step { label, uses, work } in earlier {
            Outlet { waits: std::mem::take(&mut waits), record: Record::No, label, uses, ..*self }
                .repeat(work)?;
        }
        Outlet { waits, label: &last.label, uses: &last.uses, ..*self }.repeat(&last.work)
    }
}

/// An operation's work. It may borrow from the caller, which is what keeps a launch off the heap.
pub(crate) trait Payload {
    fn kind(&self) -> Kind;

    /// A last chance to refuse the operation. May let go of the lock.
    #[inline(always)]
    fn prepare(&mut self, _locked: &mut Locked<'_>) -> Result<()> {
        Ok(())
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent;

    /// Drops whatever is the user's, whether or not it was sent. Called without the lock.
    #[inline(always)]
    fn discard(&mut self) {}

    /// What the engine must keep once the work is issued.
    #[inline(always)]
    fn remains(&mut self) -> Option<Task> {
        None
    }

    /// The work in a form that can be held.
    fn detach(&mut self) -> Task;
}

impl Payload for Task {
    fn kind(&self) -> Kind {
        Task::kind(self)
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        match self {
            Self::Nothing | Self::Caller(_) => outlet.send_nothing(),
            Self::Plain(work) => outlet.repeat(work),
            Self::Graph(_, graph) => outlet.send(Work::Graph(*graph)),
            Self::Replay(steps) => outlet.replay(steps),
            Self::Transfer { download, device, host, .. } => {
                let host = match host {
                    HostBlock::Pinned(block) => Host::Pinned(&mut *block.memory),
                    HostBlock::Pageable(bytes) => Host::Pageable(bytes),
                };
                outlet.send(match download {
                    true => Work::Download { from: *device, to: host },
                    false => Work::Upload { from: host, to: *device },
                })
            }
            Self::Timestamp(_, event) => {
                let rest = outlet.after_waits()?;
                *event = Some(outlet.driver.timestamp(outlet.stream)?);
                rest.send_nothing()
            }
            Self::Defer(closure, views) => match closure.take() {
                Some(closure) => outlet.run(views, closure),
                None => outlet.send_nothing(),
            },
        }
    }

    fn discard(&mut self) {
        if matches!(self, Self::Plain(Repeatable::Launch(_)) | Self::Replay(_) | Self::Defer(..)) {
            let task = std::mem::take(self);
            let _ = user_code(|| {
                drop(task);
                Ok(())
            });
        }
    }

    fn remains(&mut self) -> Option<Task> {
        Some(std::mem::take(self))
    }

    fn detach(&mut self) -> Task {
        std::mem::take(self)
    }
}

pub(crate) struct BorrowedLaunch<'a> {
    pub kernel: &'a Kernel,
    /// Only its device means anything until `prepare`.
    pub loaded: RawKernel,
    pub grid: &'a Grid,
    pub args: &'a [Argument<'a>],
    /// The type of each argument's value or elements.
    pub numbers: &'a [Option<Number>],
}

impl Payload for BorrowedLaunch<'_> {
    #[inline(always)]
    fn kind(&self) -> Kind {
        Kind::Launch
    }

    #[inline(always)]
    fn prepare(&mut self, locked: &mut Locked<'_>) -> Result<()> {
        let (device, looked_up) = (self.loaded.device(), &mut None);
        let loaded = match self.kernel.first_load().get() {
            Some((runtime, loaded)) if *runtime == locked.shared.id && loaded.raw.device() == device => {
                loaded
            }
            _ => looked_up.insert(locked.load(self.kernel, device)?),
        };
        self.loaded = loaded.raw;
        loaded
            .signature
            .as_ref()
            .map_or(Ok(()), |signature| signature.check(self.kernel.name(), self.args, self.numbers))
    }

    #[inline(always)]
    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        let Self { kernel, loaded, grid: &grid, args, .. } = *self;
        outlet.send(Work::Launch { kernel, loaded, grid, args })
    }

    fn detach(&mut self) -> Task {
        let args = self.args.iter().map(|arg| match *arg {
            Argument::Buffer(region, mode) => OwnedArgument::Buffer(region, mode),
            Argument::Scalar(bytes) => OwnedArgument::Scalar(bytes.into()),
        });
        let launch = Launch {
            kernel: self.kernel.clone(),
            loaded: self.loaded,
            grid: *self.grid,
            args: args.collect(),
        };
        Task::Plain(Repeatable::Launch(Box::new(launch)))
    }
}

/// A closure that runs on the thread that submits it.
pub(crate) struct Closure<'a, F> {
    closure: Option<F>,
    views: &'a [Use],
}

impl<'a, F: FnOnce(&Context<'_>) -> Result<()>> Closure<'a, F> {
    pub fn new(views: &'a [Use], closure: F) -> Self {
        Self { closure: Some(closure), views }
    }
}

impl<F: FnOnce(&Context<'_>) -> Result<()>> Payload for Closure<'_, F> {
    fn kind(&self) -> Kind {
        Kind::Run
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        outlet.run(self.views, self.closure.take().expect("an operation is sent once"))
    }

    fn detach(&mut self) -> Task {
        Task::Caller(this_thread())
    }
}
