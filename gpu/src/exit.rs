//! Keeps tidelock out of a driver that is being torn down, or that belongs to the parent of a fork.
//!
//! The hook waits a bounded time for calls in progress. It joins no thread and releases nothing (C46, C47).

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering, fence};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use tidelock::Result;
use tidelock::backend::ExitGate;

/// How long an exiting process waits for each driver's calls in progress.
const GRACE: Duration = Duration::from_secs(1);

/// The C library never forgets an exit handler, so their number is capped.
const MAX_HOOKS: u32 = 256;

/// One gate for each driver, so that a forked child can use a driver that its parent never loaded.
static GATES: [OnceLock<ExitGate>; 2] = [OnceLock::new(), OnceLock::new()];

unsafe extern "C" {
    fn atexit(hook: extern "C" fn()) -> c_int;
}

#[derive(Clone, Copy)]
pub(crate) enum Driver {
    #[cfg(feature = "cuda")]
    Cuda = 0,
    #[cfg(feature = "opencl")]
    OpenCl = 1,
}

/// The gate of a driver that is about to be used.
pub(crate) fn gate(driver: Driver) -> &'static ExitGate {
    static FIRST_USE: Once = Once::new();
    FIRST_USE.call_once(watch_forks);
    GATES[driver as usize].get_or_init(ExitGate::new)
}

/// Lets the driver be called from outside a runtime, which would otherwise count the call itself. The hook waits
/// for passes too.
pub(crate) struct Pass(());

static PASSES: AtomicU32 = AtomicU32::new(0);

pub(crate) fn pass(driver: Driver) -> Result<Pass> {
    PASSES.fetch_add(1, Ordering::Relaxed);
    let pass = Pass(());
    // With the hook's fence: either it sees this pass, or this sees the closed gate.
    fence(Ordering::SeqCst);
    gate(driver).check().map(|()| pass)
}

impl Drop for Pass {
    fn drop(&mut self) {
        PASSES.fetch_sub(1, Ordering::Release);
    }
}

extern "C" fn close_gates() {
    static CLOSED: Once = Once::new();
    CLOSED.call_once(|| {
        let start = Instant::now();
        gates().for_each(|gate| gate.close(GRACE));
        fence(Ordering::SeqCst);
        while PASSES.load(Ordering::Acquire) > 0 && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// Puts the hook ahead of every exit handler registered so far; they run last in, first out. Drivers register
/// theirs as they start, and again when they first compile, so this follows both.
pub(crate) fn arm() {
    static HOOKS: AtomicU32 = AtomicU32::new(0);
    if HOOKS.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| (n < MAX_HOOKS).then_some(n + 1)).is_ok()
    {
        // SAFETY: The hook takes no arguments and does not unwind.
        unsafe { atexit(close_gates) };
    }
}

fn gates() -> impl Iterator<Item = &'static ExitGate> {
    GATES.iter().filter_map(OnceLock::get)
}

fn watch_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            gates().for_each(ExitGate::forked);
            // Their holders were not copied, so the child's exit must not wait for them.
            PASSES.store(0, Ordering::Relaxed);
        }
        // SAFETY: The handler only loads and stores atomics, which is allowed after a fork.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}
