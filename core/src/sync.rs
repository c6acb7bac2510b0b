//! Threads and locks: the standard library's, or loom's when the models are built.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::PoisonError;
use std::sync::atomic::AtomicU64;

#[cfg(loom)]
pub(crate) use loom::{
    sync::atomic::{AtomicU8, Ordering},
    sync::{Condvar, Mutex, MutexGuard},
    thread,
};
#[cfg(not(loom))]
pub(crate) use std::{
    sync::atomic::{AtomicU8, Ordering},
    sync::{Condvar, Mutex, MutexGuard},
    thread,
};

use crate::{Error, ErrorKind, Result};

/// Identifies a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ThreadToken(pub u64);

impl ThreadToken {
    pub const NOBODY: Self = Self(0);
}

// Neither has a destructor, so both still work while a thread's other locals are being dropped.
#[cfg(not(loom))]
thread_local! {
    static TOKEN: Cell<u64> = const { Cell::new(0) };
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}
#[cfg(loom)]
loom::thread_local! {
    static TOKEN: Cell<u64> = Cell::new(0);
    static DEPTH: Cell<u32> = Cell::new(0);
}

/// No user code runs under our locks, so a poisoned one has nothing more to report than the first panic did.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number above zero that the process has not seen before.
pub(crate) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn this_thread() -> ThreadToken {
    TOKEN.with(|token| {
        if token.get() == 0 {
            token.set(fresh_id());
        }
        ThreadToken(token.get())
    })
}

/// Whether this thread is inside a closure or callback that a runtime called.
pub(crate) fn in_user_code() -> bool {
    DEPTH.with(Cell::get) > 0
}

/// Runs user code, and turns its panic into an error.
pub(crate) fn user_code<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    DEPTH.with(|depth| depth.set(depth.get() + 1));
    let result = catch_unwind(AssertUnwindSafe(code));
    DEPTH.with(|depth| depth.set(depth.get() - 1));
    result.unwrap_or_else(|panic| Err(panicked("panicked", panic)))
}

/// Runs user code that has nobody to report to, such as a drop. The panic hook reports a panic.
pub(crate) fn unheard_user_code(code: impl FnOnce()) {
    let _ = user_code(|| {
        code();
        Ok(())
    });
}

#[cold]
pub(crate) fn panicked(what: &str, panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    let error = Error::new(ErrorKind::Panicked, format!("{what}: {}", text.unwrap_or("(not a message)")));
    // The payload's own drop may panic, and so may that panic's.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
    error
}

/// Marks a branch off the launch path. Each unmarked one halves how hot the compiler takes that path to be, until it stops
/// inlining there.
#[cold]
#[inline(always)]
pub(crate) fn rarely() {}
