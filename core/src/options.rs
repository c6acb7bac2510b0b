//! Settings for pools and streams.

use crate::{Error, Result};

/// The size and offset of every block of a pool is a multiple of this.
pub(crate) const GRANULE: usize = 256;

/// How one device's memory is pooled.
///
/// By default the pool starts empty, and grows to keep streams apart until it holds 1 GiB or a few times the peak of live
/// bytes. After that it reuses freed memory behind a wait. With a [`budget`](Self::budget) it grows up to that instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PoolOptions {
    pub(crate) initial: usize,
    pub(crate) budget: usize,
    pub(crate) pass_through: bool,
}

impl PoolOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { initial: 0, budget: usize::MAX, pass_through: false }
    }

    /// Reserves this many bytes at the start: a multiple of 256, within the budget. OpenCL's memory objects
    /// cannot be split, so nothing is reserved there.
    pub const fn initial(self, bytes: usize) -> Self {
        Self { initial: bytes, ..self }
    }

    /// Never holds more than this many bytes from the driver: a multiple of 256.
    pub const fn budget(self, bytes: usize) -> Self {
        Self { budget: bytes, ..self }
    }

    /// Makes each buffer a driver allocation of its own, freed once its uses have finished. This is slow, and
    /// lets a memory checker see each buffer's bounds.
    pub const fn pass_through(self, pass_through: bool) -> Self {
        Self { pass_through, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { initial, budget, pass_through } = *self;
        let problem = if !initial.is_multiple_of(GRANULE) {
            format!("a pool's initial size must be a multiple of {GRANULE} bytes, and {initial} is not")
        } else if budget != usize::MAX && !budget.is_multiple_of(GRANULE) {
            format!("a pool's budget must be a multiple of {GRANULE} bytes, and {budget} is not")
        } else if initial > budget {
            format!("a pool's initial size of {initial} bytes is over its budget of {budget}")
        } else if pass_through && initial > 0 {
            "a pass-through pool keeps no memory, so it cannot have an initial size".into()
        } else {
            return Ok(());
        };
        Err(Error::invalid(problem))
    }
}

impl Default for PoolOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Where a stream runs, and how urgently. By default it is on device 0, with priority 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct StreamOptions {
    pub(crate) device: u32,
    pub(crate) priority: i32,
}

impl StreamOptions {
    /// The defaults.
    pub const fn new() -> Self {
        Self { device: 0, priority: 0 }
    }

    /// The device, as an index into [`Runtime::devices`](crate::Runtime::devices).
    pub const fn device(self, device: u32) -> Self {
        Self { device, ..self }
    }

    /// A hint that orders nothing: smaller is more urgent, and the driver clamps it to its range.
    pub const fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }
}
