//! Stops all driver calls when the process exits or forks (P5).
//!
//! A runtime already counts its driver calls under its own lock, so the gate adds no atomic write to them.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::sync::{AtomicU8, Mutex, Ordering, lock};
use crate::{Error, ErrorKind, Result};

const OPEN: u8 = 0;
const CLOSED: u8 = 1;
const FORKED: u8 = 2;

/// Lets a backend stop every runtime that uses it, from an exit hook or a fork handler.
#[derive(Clone)]
pub struct ExitGate(Arc<Gate>);

struct Gate {
    state: AtomicU8,
    runtimes: Mutex<Vec<Weak<dyn Stoppable>>>,
}

/// A runtime, as the gate sees it.
pub(crate) trait Stoppable: Send + Sync {
    /// Fails all unfinished work, and refuses more.
    fn stop(&self);

    /// Waits until no thread is in the driver, or `timeout` has passed since `start`.
    fn await_calls(&self, start: Instant, timeout: Duration);
}

impl ExitGate {
    /// An open gate.
    pub fn new() -> Self {
        Self(Arc::new(Gate { state: AtomicU8::new(OPEN), runtimes: Mutex::new(Vec::new()) }))
    }

    /// Closes the gate for good. All unfinished work fails, its memory is leaked, and no backend call starts
    /// afterwards. Waits at most `timeout` for calls in progress, and joins no thread.
    pub fn close(&self, timeout: Duration) {
        if self.0.state.fetch_max(CLOSED, Ordering::SeqCst) == FORKED {
            return;
        }
        let runtimes = std::mem::take(&mut *lock(&self.0.runtimes));
        let runtimes: Vec<_> = runtimes.iter().filter_map(Weak::upgrade).collect();
        runtimes.iter().for_each(|runtime| runtime.stop());
        if let Some(start) = (!timeout.is_zero()).then(Instant::now) {
            runtimes.iter().for_each(|runtime| runtime.await_calls(start, timeout));
        }
    }

    /// Says that this process is the child of a fork. Every call then fails, and no handle touches a lock.
    /// This is one atomic store, so a fork handler may call it.
    pub fn forked(&self) {
        self.0.state.store(FORKED, Ordering::SeqCst);
    }

    /// Fails once the gate is closed, or after a fork.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.0.state.load(Ordering::Acquire) {
            OPEN => Ok(()),
            CLOSED => Err(exiting()),
            _ => Err(forked()),
        }
    }

    #[inline]
    pub(crate) fn check_not_forked(&self) -> Result<()> {
        if self.0.state.load(Ordering::Relaxed) == FORKED { Err(forked()) } else { Ok(()) }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn register(&self, runtime: &Arc<impl Stoppable + 'static>) {
        if self.check_not_forked().is_err() {
            return;
        }
        let mut runtimes = lock(&self.0.runtimes);
        runtimes.retain(|runtime| runtime.strong_count() > 0);
        runtimes.push(Arc::downgrade(runtime) as _);
        drop(runtimes);
        if self.check().is_err() {
            runtime.stop();
        }
    }
}

impl Default for ExitGate {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ExitGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExitGate").field("open", &self.check().is_ok()).finish()
    }
}

#[cold]
pub(crate) fn exiting() -> Error {
    Error::new(ErrorKind::ShutDown, "the process is exiting, so the driver can no longer be called")
}

#[cold]
fn forked() -> Error {
    Error::new(
        ErrorKind::Forked,
        "this process was forked after the driver was loaded, and must exec before it uses a GPU",
    )
}
