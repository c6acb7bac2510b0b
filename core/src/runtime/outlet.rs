//! Sends an operation's commands to the backend, between its waits and its event. Runs without the lock.

use super::driver::Driver;
use crate::backend::{Command, Piece, RawEvent, RawStream, Record, Use, Work};
use crate::engine::{Label, Launch, Recorded, Repeatable};
use crate::sync::user_code;
use crate::{Context, Result};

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
    pub fn send(&self, work: Work<'_>) -> Sent {
        self.send_made(|| work)
    }

    #[inline(always)]
    pub fn send_made<'w>(&'w self, work: impl FnOnce() -> Work<'w>) -> Sent {
        self.driver.submit(
            #[inline(always)]
            || {
                let Self { stream, waits, record, label, uses, .. } = *self;
                let (name, location, takes) = (&*label.name, label.site, label.takes);
                Command { stream, waits, work: work(), record, name, location, takes, uses }
            },
        )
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

    pub fn run(&self, views: &[Use], closure: impl FnOnce(&Context<'_>) -> Result<()>) -> Sent {
        let rest = self.after_waits()?;
        let Self { driver, stream, capturing, .. } = *self;
        user_code(|| closure(&Context { backend: driver.backend(), stream, views, capturing }))?;
        rest.send(Work::Foreign)
    }

    pub fn repeat(&self, work: &Repeatable) -> Sent {
        match *work {
            Repeatable::Copy { from, to } => self.send(Work::Copy { from, to }),
            Repeatable::Copies(ref pieces) => self.copy(pieces),
            Repeatable::Fill { to, ref pattern } => self.send(Work::Fill { to, pattern }),
            Repeatable::Launch(ref launch) => {
                let args = launch.arguments();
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
    pub fn replay(&self, commands: &[Recorded]) -> Sent {
        let Some((last, earlier)) = commands.split_last() else { return self.send_nothing() };
        let mut waits = self.waits;
        for Recorded { label, uses, work } in earlier {
            Outlet { waits: std::mem::take(&mut waits), record: Record::No, label, uses, ..*self }
                .repeat(work)?;
        }
        Outlet { waits, label: &last.label, uses: &last.uses, ..*self }.repeat(&last.work)
    }
}
