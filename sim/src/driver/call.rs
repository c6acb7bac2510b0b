//! One call into the driver: the lock, and the rules that every call obeys.

use std::cell::Cell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tidelock::backend::ExitGate;

use super::chances::Fault;
use super::error::{Code, Error, Result};
use super::options::Builder;
use super::schedule::Turn;
use super::state::State;
use super::witness::Site;
use crate::program::Refusal;

thread_local! {
    /// The driver whose callback or kernel this thread is running.
    static INSIDE: Cell<Option<u32>> = const { Cell::new(None) };
}

pub(crate) struct Shared {
    pub id: u32,
    pub gate: ExitGate,
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    pub fn new(id: u32, state: State) -> Self {
        Self { id, gate: ExitGate::new(), state: Mutex::new(state), changed: Condvar::new() }
    }

    fn guard(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The state, for something that is not a call to a real driver.
    pub fn lock(&self, site: Site) -> Call<'_> {
        let mut call = Call { shared: self, state: None, site, exits: false };
        call.resume(self.guard());
        call
    }

    /// Makes a driver call.
    pub fn call<T>(&self, site: Site, body: impl FnOnce(&mut Call<'_>) -> Result<T>) -> Result<T> {
        let mut call = self.lock(site);
        call.counts.calls += 1;
        if INSIDE.get() == Some(self.id) {
            call.witness.refuse(Refusal::InCallback, None);
            return Err(Error::new(Code::InCallback, "a callback may not call the driver"));
        }
        if call.exited {
            call.counts.calls_after_exit += 1;
            call.witness.refuse(Refusal::AfterExit, None);
            return Err(Error::new(Code::Exited, "the driver was called after the process began to exit"));
        }
        call.exits = call.faults.strikes(Fault::Exit);
        call.take_turn(Turn::Blind);
        let outcome = body(&mut call);
        call.wait_for_room();
        outcome.inspect_err(|error| {
            call.counts.invalid_calls +=
                u64::from(matches!(error.code(), Code::InvalidValue | Code::InvalidHandle));
        })
    }
}

/// The driver's state, locked.
pub(crate) struct Call<'a> {
    shared: &'a Shared,
    state: Option<MutexGuard<'a, State>>,
    site: Site,
    /// The process begins to exit as this call returns.
    exits: bool,
}

impl<'a> Call<'a> {
    fn resume(&mut self, mut state: MutexGuard<'a, State>) {
        state.witness.site = self.site;
        self.state = Some(state);
    }

    fn leave(&mut self) -> MutexGuard<'a, State> {
        let mut state = self.state.take().expect("a call holds the lock");
        // Waking only on a change keeps two sleepers from waking each other for ever.
        if state.sleepers > 0 && state.take_change() {
            self.shared.changed.notify_all();
        }
        state
    }

    /// Waits for another thread to change something.
    pub fn sleep(&mut self) {
        let mut state = self.leave();
        state.sleepers += 1;
        state = self.shared.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        self.resume(state);
    }

    /// Runs `code`, which does not unwind, without the lock.
    pub fn run_user_code<T>(&mut self, code: impl FnOnce() -> T) -> T {
        drop(self.leave());
        let outer = INSIDE.replace(Some(self.shared.id));
        let outcome = code();
        INSIDE.set(outer);
        self.resume(self.shared.guard());
        outcome
    }
}

impl Deref for Call<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.state.as_ref().expect("a call holds the lock")
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.state.as_mut().expect("a call holds the lock")
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.exits {
            // Closing the gate takes each runtime's lock.
            drop(self.leave());
            self.shared.gate.close(Duration::ZERO);
            self.resume(self.shared.guard());
            self.exit();
        }
        // Dropping a body runs user code, which may come back to the driver.
        let discarded = (!self.discarded.is_empty()).then(|| std::mem::take(&mut self.discarded));
        drop(self.leave());
        drop(discarded);
    }
}

/// A simulated GPU driver. Clones share it, and any thread may call it.
///
/// A name that is given to an object is what findings and saved programs call it.
#[derive(Clone)]
pub struct Driver {
    pub(crate) shared: Arc<Shared>,
}

impl Driver {
    /// One CUDA device, on a random schedule.
    pub fn new(seed: u64) -> Self {
        Self::builder(seed).build_driver()
    }

    /// Sets up another kind of simulator.
    pub fn builder(seed: u64) -> Builder {
        Builder::new(seed)
    }

    fn from_options(options: Builder) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { shared: Arc::new(Shared::new(id, State::new(id, options))) }
    }

    #[track_caller]
    pub(super) fn call<T>(&self, body: impl FnOnce(&mut Call<'_>) -> Result<T>) -> Result<T> {
        self.shared.call(Some(Location::caller()), body)
    }

    #[track_caller]
    pub(super) fn lock_here(&self) -> Call<'_> {
        self.shared.lock(Some(Location::caller()))
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}

impl Builder {
    /// Makes the raw driver, with no backend over it.
    pub fn build_driver(self) -> Driver {
        Driver::from_options(self)
    }
}
