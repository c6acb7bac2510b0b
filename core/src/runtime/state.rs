//! What a runtime's handles share, and the guard through which all of it is changed.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::driver::Driver;

use super::helpers::Helpers;
use super::lock::Lock;
use super::trace::Trace;
use super::{Log, OutOfMemoryHandler};
use crate::backend::{Backend, DeviceInfo, ExitGate, exiting};
use crate::engine::{Engine, Recorder};
use crate::kernel::Loaded;
use crate::sync::{self, Condvar, MutexGuard};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Open,
    /// No new work is taken, and the old is finishing.
    Closing,
    /// One thread is giving everything back to the driver.
    Releasing,
    Closed,
    /// The process is exiting. What is left is leaked.
    Exited,
}

pub(crate) struct State {
    pub engine: Engine,
    pub(super) phase: Phase,
    /// Threads that are in the driver, or are copying to or from its staging memory.
    pub(super) calls: usize,
    /// A thread waits for there to be none.
    pub(super) calls_awaited: bool,
    /// Threads that sleep until the epoch rises.
    sleepers: usize,
    /// The epoch that sleepers were last told of.
    announced: u64,
    pub(super) helpers: Helpers,
    pub(super) kernels: FxHashMap<(u64, u32), Loaded>,
    pub(super) captures: Vec<Recorder>,
    pub(super) log: Option<Log>,
    pub(super) trace: Option<Box<Trace>>,
}

pub(crate) struct Shared {
    pub(super) id: u64,
    state: Lock<State>,
    changed: Condvar,
    pub(super) background: Condvar,
    pub backend: Box<dyn Backend>,
    pub devices: Vec<DeviceInfo>,
    pub(super) gate: Option<ExitGate>,
    pub(super) simulated: bool,
    began: Instant,
    pub(super) out_of_memory: Option<OutOfMemoryHandler>,
    pub(super) this: std::sync::Weak<Self>,
}

/// The handles' reference to a runtime. Helper threads hold `Shared` alone, so this is dropped with the last
/// handle.
pub(crate) struct Core(Arc<Shared>);

impl Core {
    pub fn new(
        backend: Box<dyn Backend>,
        devices: Vec<DeviceInfo>,
        mut engine: Engine,
        out_of_memory: Option<OutOfMemoryHandler>,
        log: Option<Log>,
    ) -> Self {
        engine.freed = log.is_some().then(Vec::new);
        engine.renamed = backend.simulation().map(|_| Vec::new());
        let state = State {
            engine,
            phase: Phase::Open,
            calls: 0,
            calls_awaited: false,
            sleepers: 0,
            announced: 0,
            helpers: Helpers::default(),
            kernels: FxHashMap::default(),
            captures: Vec::new(),
            trace: None,
            log,
        };
        let shared = Arc::new_cyclic(|this| Shared {
            id: sync::fresh_id(),
            state: Lock::new(state),
            changed: Condvar::new(),
            background: Condvar::new(),
            gate: backend.exit_gate().cloned(),
            simulated: backend.simulation().is_some(),
            began: Instant::now(),
            backend,
            devices,
            out_of_memory,
            this: this.clone(),
        });
        if let Some(gate) = &shared.gate {
            gate.register(&shared);
        }
        Self(shared)
    }
}

impl Deref for Core {
    type Target = Shared;

    #[inline(always)]
    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        super::shutdown::orphan(&self.0);
    }
}

impl Shared {
    /// Fails in a forked child, where the lock may belong to a thread that no longer exists.
    #[inline(always)]
    pub fn lock(&self) -> Result<Locked<'_>> {
        if let Some(gate) = &self.gate {
            gate.check_not_forked()?;
        }
        Ok(Locked { shared: self, guard: Some(self.state.lock()) })
    }

    /// The time since the runtime began, which in a simulation is virtual.
    pub fn now(&self) -> Duration {
        self.backend.simulation().map_or_else(|| self.began.elapsed(), |simulation| simulation.now())
    }

    pub fn is_forked(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.check_not_forked().is_err())
    }

    /// Carries out one of the user's calls, and then whatever that made due.
    #[inline(always)]
    pub fn enter<T>(&self, call: impl FnOnce(&mut Locked<'_>) -> Result<T>) -> Result<T> {
        let mut locked = self.lock()?;
        let result = call(&mut locked);
        locked.settle();
        locked.unlock();
        result
    }

    /// Does the bookkeeping of a `Drop`: no wait, no driver call and no new thread (P5).
    #[inline(always)]
    pub fn on_drop(&self, note: impl FnOnce(&mut Locked<'_>)) {
        let Ok(mut locked) = self.lock() else { return };
        note(&mut locked);
        locked.log_frees();
        // A simulation has no thread to act on the change, so its futures must.
        if self.simulated && locked.engine.needs_attention && locked.engine.watch.has_futures() {
            locked.engine.wake_all();
        }
        locked.unlock();
    }
}

/// The lock. Letting go of it wakes whoever should know of the changes made under it.
pub(crate) struct Locked<'a> {
    pub shared: &'a Shared,
    guard: Option<MutexGuard<'a, State>>,
}

impl Deref for Locked<'_> {
    type Target = State;

    #[inline(always)]
    fn deref(&self) -> &State {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut State {
        self.guard.as_mut().expect("the lock is held")
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

impl<'a> Locked<'a> {
    #[inline(always)]
    fn release(&mut self) {
        if self.guard.as_ref().is_some_and(|state| state.engine.epoch != state.announced) {
            self.release_and_announce();
        }
        if let Some(guard) = self.guard.take() {
            drop(guard);
        }
    }

    /// As dropping it, but sure to be inlined.
    #[inline(always)]
    pub fn unlock(mut self) {
        self.release();
        std::mem::forget(self);
    }

    #[cold]
    fn release_and_announce(&mut self) {
        self.announce();
        let woken = std::mem::take(&mut self.engine.watch.woken);
        self.guard = None;
        for waker in woken {
            // A panic here would leave the operation that woke it half issued.
            let _ = sync::user_code(|| {
                waker.wake();
                Ok(())
            });
        }
    }

    fn announce(&mut self) {
        if self.announced == self.engine.epoch {
            return;
        }
        self.announced = self.engine.epoch;
        if self.sleepers > 0 {
            self.shared.changed.notify_all();
        }
        self.rouse_helpers();
    }

    #[inline(always)]
    pub fn unlocked<T>(&mut self, call: impl FnOnce() -> T) -> T {
        self.release();
        let result = call();
        self.relock();
        result
    }

    #[inline(always)]
    fn relock(&mut self) {
        // The old value is `None`, and forgetting it keeps its drop off the launch path.
        std::mem::forget(self.guard.replace(self.shared.state.lock()));
    }

    /// Calls the driver without the lock, unless the runtime is closed. The exit hook and `shutdown` wait for
    /// the call, and see whatever the caller does with its result before it next lets go of the lock.
    #[inline(always)]
    pub(super) fn driver<T>(&mut self, call: impl FnOnce(Driver<'a>) -> T) -> Result<T> {
        self.check_running()?;
        Ok(self.driver_unchecked(call))
    }

    #[inline(always)]
    pub(super) fn driver_unchecked<T>(&mut self, call: impl FnOnce(Driver<'a>) -> T) -> T {
        let driver = Driver::new(self.shared);
        self.begin_call();
        self.release();
        let result = call(driver);
        self.relock();
        self.end_call();
        result
    }

    /// Makes `shutdown` and the exit hook wait until `end_call`.
    #[inline(always)]
    pub fn begin_call(&mut self) {
        self.calls += 1;
    }

    #[inline(always)]
    pub fn end_call(&mut self) {
        self.calls -= 1;
        if self.calls_awaited && self.calls == 0 {
            self.calls_awaited = false;
            self.engine.changed();
        }
    }

    /// Sleeps until the epoch rises, or for at most `limit`. It may return early.
    pub(super) fn sleep(&mut self, limit: Option<Duration>) {
        let shared = self.shared;
        self.announce_before_sleep();
        self.sleepers += 1;
        self.sleep_on(&shared.changed, limit);
        self.sleepers -= 1;
    }

    /// Comes before the thread counts itself as asleep, so that it does not use up its own notice.
    pub(super) fn announce_before_sleep(&mut self) {
        if self.engine.watch.woken.is_empty() {
            self.announce();
        }
    }

    pub(super) fn sleep_on(&mut self, condvar: &Condvar, limit: Option<Duration>) {
        // Wakers cannot be called under the lock, and loom's timed waits never time out.
        if !self.engine.watch.woken.is_empty() || cfg!(loom) && limit.is_some() {
            return self.unlocked(sync::thread::yield_now);
        }
        let guard = self.guard.take().expect("the lock is held");
        self.guard = Some(match limit {
            Some(limit) => condvar.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0,
            None => condvar.wait(guard).unwrap_or_else(PoisonError::into_inner),
        });
    }

    /// Refuses new work once shutdown has begun.
    #[inline(always)]
    pub fn check_open(&self) -> Result<()> {
        if self.phase == Phase::Open { Ok(()) } else { Err(self.closed()) }
    }

    /// Refuses to go on once the driver is out of reach.
    #[inline(always)]
    pub fn check_running(&self) -> Result<()> {
        if self.phase <= Phase::Closing { Ok(()) } else { Err(self.closed()) }
    }

    pub fn check_not_exited(&self) -> Result<()> {
        if self.phase == Phase::Exited { Err(exiting()) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn closed(&self) -> Error {
        match self.phase {
            Phase::Exited => exiting(),
            _ => Error::new(ErrorKind::ShutDown, "the runtime has been shut down"),
        }
    }
}
