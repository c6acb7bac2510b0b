//! Threads, time and blocking. The runtime has no other access to them, so a simulation runs the code that ships.

mod simulated;
mod system;

use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Backend, RawEvent};
use crate::engine::order::Point;

/// A simulator's own, or else the operating system's.
pub(super) fn for_backend(backend: &Arc<dyn Backend>) -> Box<dyn Executor> {
    match backend.simulation() {
        Some(_) => Box::new(simulated::Simulated::new(backend.clone())),
        None => Box::new(system::System::new()),
    }
}

/// Whom a change may concern.
#[derive(Clone, Copy)]
pub(super) enum Bell {
    Waiters,
    Helpers,
}

/// A bell, and how often it had rung. It is taken under the runtime's lock, so that no ring is missed (P8).
#[derive(Clone, Copy)]
pub(super) struct Ticket(Bell, u64);

/// A sleep. It may end sooner than any of this asks.
pub(super) struct Rest {
    pub ticket: Ticket,
    pub until: Option<Duration>,
    /// Issued operations whose end should end it.
    pub points: Vec<Point>,
    /// When the sleeper last saw progress.
    pub since: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Woken {
    Again,
    TimedOut,
    /// Nothing could ever end the sleep.
    Stuck,
}

/// A runtime, as its executor sees it. Each method takes the runtime's lock.
pub(super) trait Work: Send + Sync {
    /// Does a helper's work until it would sleep, or with `None`, until it is not needed any more.
    fn help(&self, rested: Option<Rest>) -> Option<Rest>;

    /// Calls `look` with the events that show the ends of these operations, if there are any.
    fn with_events(&self, points: &[Point], look: &mut dyn FnMut(&[RawEvent]));

    fn has_futures(&self) -> bool;

    fn wake_futures(&self);

    /// Shuts a dropped runtime down if its work has finished. Says if nothing is left to do.
    fn reap(&self, may_wait: bool) -> bool;
}

pub(super) trait Executor: Send + Sync {
    /// The time since some fixed moment.
    fn now(&self) -> Duration;

    fn listen(&self, bell: Bell) -> Ticket;

    /// Ends the rests of `everyone` who listens, or of at least one. It may be called under the runtime's lock.
    fn ring(&self, bell: Bell, everyone: bool);

    /// Puts the calling thread to sleep. It passes its runtime unless it holds a turn that helpers could wait for.
    fn rest(&self, work: Option<&dyn Work>, rest: &Rest) -> Woken;

    /// The calling thread is about to block in the driver until an operation ends, and hears no bell there.
    fn before_blocking(&self, work: &dyn Work, point: Point) -> Woken;

    /// Starts a helper. Says if it could.
    fn spawn(&self, work: Arc<dyn Work>) -> bool;

    /// A call of the user's is about to return, and may have left work for helpers.
    fn end_call(&self, work: &dyn Work);

    /// As `end_call`, for a drop, which must run nothing but wakers.
    fn end_drop(&self, work: &dyn Work);

    /// Keeps a runtime whose last handle is gone, since its device may still be using its memory.
    fn adopt(&self, orphan: Arc<dyn Work>);

    /// Keeps a runtime for good, since its driver is out of reach.
    fn leak(&self, orphan: Arc<dyn Work>);

    /// Shuts down the dropped runtimes whose work has finished. Says if any is left.
    fn reap(&self, may_wait: bool) -> bool;

    /// Whether the engine's invariants are checked after each step.
    fn audits(&self) -> bool;
}

/// How long to sleep between polls. The system adds some 50 µs to any sleep, so the least is asked for until the wait has
/// lasted so long that a later end is no part of it worth counting.
pub(super) fn nap(waited: Duration) -> Duration {
    (waited / 100_000).clamp(Duration::from_micros(5), Duration::from_millis(1))
}
