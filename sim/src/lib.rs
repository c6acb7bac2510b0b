//! A deterministic GPU driver simulator that finds ordering bugs without a GPU.

pub mod checker;
pub mod program;
