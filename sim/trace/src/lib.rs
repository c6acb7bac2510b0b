//! The calls that a host makes to a GPU driver, as data and as `.tide` text, and the checker that finds their
//! ordering bugs. `tidelock-sim` has both modules under the same names.
//!
//! Items that this documentation does not show serve tidelock's other crates, and are not a stable interface.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

#[doc(hidden)]
pub mod capture;
pub mod checker;
#[cfg(feature = "report")]
#[doc(hidden)]
pub mod picture;
pub mod program;
#[cfg(feature = "report")]
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod run;
mod shrink;
#[doc(hidden)]
pub mod timing;
