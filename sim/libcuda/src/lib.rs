//! The simulated driver behind CUDA's C interface.
