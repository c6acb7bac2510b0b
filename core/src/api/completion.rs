//! The result of one operation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use crate::runtime::{Awaited, Core, Patience, Pending, Receipt, Status};
use crate::{Error, ErrorKind, Result};

/// Stands for the end of one operation. It can be waited for, awaited, or dropped, which cancels nothing.
#[derive(Clone)]
pub struct Completion {
    pub(super) core: Arc<Core>,
    pub(super) receipt: Receipt,
}

impl Completion {
    fn check_not_captured(&self) -> Result<()> {
        match self.receipt.status {
            Status::Captured(_) => Err(Error::new(
                ErrorKind::Capturing,
                "a captured operation runs only as part of its graph, so wait for the graph's launch",
            )),
            _ => Ok(()),
        }
    }

    fn wait_with(&self, patience: Patience) -> Result<()> {
        self.check_not_captured()?;
        self.core.wait(Awaited::Operation(&self.receipt), patience).map(drop)
    }

    /// Waits for the operation to end, and gives its result.
    pub fn wait(&self) -> Result<()> {
        self.wait_with(Patience::DEVICE)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. The error then says what the operation is waiting for.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.wait_with(Patience::at_most(timeout))
    }

    /// Whether the operation has ended, or its error if it has failed. Never waits.
    pub fn is_done(&self) -> Result<bool> {
        self.check_not_captured()?;
        self.core.is_done(Awaited::Operation(&self.receipt))
    }

    /// Calls `callback` once with the result, when the operation ends. It holds up no stream, and may call
    /// the runtime.
    ///
    /// Callbacks run on the runtime's own threads, or in a simulation on a thread that calls the runtime. Those
    /// of one stream run one at a time, so one must not wait for another. None runs once the process exits.
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        self.check_not_captured()?;
        self.core.on_complete(&self.receipt, Box::new(callback))
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").field("position", &self.receipt.point.position()).finish_non_exhaustive()
    }
}

impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = CompletionFuture;

    fn into_future(self) -> CompletionFuture {
        CompletionFuture { completion: self, pending: Pending::default() }
    }
}

/// An awaited [`Completion`]. It works on any executor, and dropping it cancels only the wait.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct CompletionFuture {
    completion: Completion,
    pending: Pending,
}

impl Future for CompletionFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        let Self { completion, pending } = self.get_mut();
        completion.check_not_captured()?;
        completion.core.poll(pending, context.waker(), Awaited::Operation(&completion.receipt)).map_ok(drop)
    }
}

impl Drop for CompletionFuture {
    fn drop(&mut self) {
        self.completion.core.cancel(&mut self.pending);
    }
}
