//! Pinned host memory, as both drivers hand it out.

use std::any::Any;
use std::ffi::c_void;

use tidelock::backend::{Host, HostMemory};

/// Bytes that a driver has pinned. Dropping it leaks them.
#[derive(Debug)]
pub(crate) struct PinnedBytes {
    pub(crate) start: *mut c_void,
    len: usize,
    /// What the driver wants back in order to free it.
    pub(crate) object: *mut c_void,
}

// SAFETY: It owns plain bytes, as a `Vec<u8>` does.
unsafe impl Send for PinnedBytes {}
// SAFETY: A shared reference only reads.
unsafe impl Sync for PinnedBytes {}

impl PinnedBytes {
    /// # Safety
    ///
    /// `start` points to `len` writable bytes that nothing else uses until the result is freed.
    pub(crate) unsafe fn zeroed(start: *mut c_void, len: usize, object: *mut c_void) -> Box<dyn HostMemory> {
        // SAFETY: The caller vouches for the range. Drivers return it uninitialised.
        unsafe { start.cast::<u8>().write_bytes(0, len) };
        Box::new(Self { start, len, object })
    }

    pub(crate) fn of(memory: &dyn HostMemory) -> Option<&Self> {
        (memory as &dyn Any).downcast_ref()
    }
}

impl HostMemory for PinnedBytes {
    fn bytes(&self) -> &[u8] {
        // SAFETY: The bytes are initialised and ours, and the runtime does not ask during a transfer.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `bytes`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }
}

/// Where the host side of a transfer starts.
pub(crate) fn address(host: Host<'_>) -> *mut c_void {
    match host {
        Host::Pinned(memory) => memory.bytes_mut().as_mut_ptr().cast(),
        Host::Pageable(bytes) => bytes.as_mut_ptr().cast(),
    }
}
