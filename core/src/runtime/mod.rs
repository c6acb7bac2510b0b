//! Locks, waits and threads around the engine, and every call into a backend.
//!
//! There is one lock, around the engine. It is a leaf: no driver call and no user code runs under it (P10).
//! A stream's order is kept by its turn, which a thread claims under the lock and keeps while it is away.

mod capture;
mod chrome;
mod driver;
mod exit;
mod helpers;
mod host;
mod issue;
mod lock;
mod log;
mod memory;
mod payload;

mod progress;
mod residency;
mod shutdown;
mod sink;
mod state;
mod submit;
mod trace;

mod wait;

pub(crate) use capture::Captured;
pub(crate) use host::zeroed;
pub(crate) use log::Log;
pub(crate) use memory::{OutOfMemoryHandler, Place, Request, Room};
pub(crate) use payload::{BorrowedLaunch, Closure, Payload};
pub(crate) use residency::Wanted;
pub(crate) use shutdown::reap_orphans;
pub(crate) use state::{Core, Locked, Shared};
pub(crate) use submit::{Extra, Fate, Receipt, Submission};

pub(crate) use wait::{Patience, Pending};
