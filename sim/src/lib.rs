//! A deterministic GPU driver simulator that finds ordering bugs without a GPU.
//!
//! | To test | Start from |
//! |---|---|
//! | Code that uses a [`tidelock::Runtime`] | [`check`], or [`Sim`] for one run |
//! | Code with its own streams and events | [`check_driver`], or [`Driver`] |
//! | A list of driver calls, or a `.tide` file | [`program::Program`] |
//!
//! Items that this documentation does not show serve the `tidelock` command, and are not a stable interface.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

mod backend;
pub mod driver;
mod explore;

pub use backend::{Sim, View};
#[doc(inline)]
pub use driver::{Builder, Counts, Diagnosis, Driver, Fault, Profile, Quirk, Schedule, Span, Stall, Task};
pub use explore::{Explorer, Failure, Outcome, Summary, check, check_driver};
#[doc(inline)]
pub use tidelock_trace::{checker, program};
