//! A deterministic GPU driver simulator that finds ordering bugs without a GPU.

#![deny(unsafe_code)]

pub mod backend;
pub mod checker;
pub mod driver;
pub mod explore;
pub mod program;

#[doc(inline)]
pub use backend::Sim;
#[doc(inline)]
pub use driver::{Builder, Counts, Diagnosis, Driver, Fault, Profile, Schedule, Span, Stall, Task};
#[doc(inline)]
pub use explore::{Explorer, check, check_driver};
