//! The simulated driver behind CUDA's C interface.
//!
//! A program that loads this library as `libcuda.so` runs with no GPU, and with the checker watching.
//! `tidelock exec` arranges that. Copies move real bytes, and kernels are executed from their PTX.
//!
//! The product is the shared library. The Rust items serve the `tidelock` command and the fuzzer, and are
//! not a stable interface.

#[doc(hidden)]
pub mod annotations;
#[doc(hidden)]
pub mod protocol;
use tidelock_ptx as ptx;

#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
mod cuda;
