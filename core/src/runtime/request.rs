//! A request for device memory.

use std::time::Duration;

use crate::backend::{BufferKey, Region};
use crate::engine::PoolKey;
use crate::engine::order::Slot;
use crate::error::Site;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub slot: Slot,
    pub device: u32,
    pub pool: PoolKey,
    /// At most `isize::MAX`.
    pub bytes: usize,
    pub site: Site,
}

pub(crate) type Allocated = (BufferKey, Region);

/// What a request may wait for when memory is short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    /// Nothing, neither on the host nor on the device.
    Now,
    /// Other work on the device, but nothing on the host. The request is only a hint, and fails quietly.
    Hint,
    /// The end of the work that uses memory which has been freed already.
    Freed,
    /// Buffers that are still live to be dropped, for at most this long.
    Dropped(Option<Duration>),
}
