//! tidelock orders GPU work. Each operation says which bytes it reads and writes; tidelock adds the waits that
//! are needed between streams, and reuses memory only when that is safe.
//!
//! Start from [`Runtime`], with a backend from `tidelock-gpu` (CUDA, OpenCL) or `tidelock-sim` (a simulator).
//!
//! # Errors and failures
//!
//! A call that returns `Err` was refused, and changed nothing. An operation that was accepted can still fail:
//! the driver rejects it, its closure fails, its input is the output of a failed operation, or its device is
//! lost. Its [`Completion`], every operation that reads what it should have written, and its stream's next
//! [`synchronize`](Stream::synchronize) then give the first cause.
//!
//! # Features
//!
//! `half` exports the `f16` and `bf16` of the crate of that name, and lets them be elements.
//!
//! # Handles
//!
//! All handles are `Send + Sync`, and keep their runtime alive. Any of them may be dropped at any moment, on any
//! thread: a drop never waits for the device, calls a driver or starts a thread.
#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

mod api;
pub mod backend;
mod engine;
mod error;
mod grid;
mod host_call;
mod kernel;
mod name;
mod options;
mod raw;
mod runtime;
/// The parts of a [`Snapshot`].
pub mod snapshot {
    pub use crate::engine::report::{Edge, Node};
}
mod stats;
mod sync;

pub use api::*;
pub use backend::context::Context;
pub use bytemuck::Pod;
pub use engine::report::Snapshot;
pub use error::{Error, ErrorKind, Refused, Result};
pub use grid::Grid;
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use host_call::HostCall;
pub use kernel::{HostBody, Kernel};
pub use name::Name;
pub use options::{PoolOptions, StreamOptions};
pub use stats::{Allocation, MemoryStats, Stats};
