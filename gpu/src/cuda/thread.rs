//! The driver's per-thread state, borrowed for a call and put back.
//!
//! The guards exist only inside calls that have passed the exit gate, so their drops may call the driver.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUstreamCaptureMode};
use tidelock::Result;

use super::api::{self, cu};

/// Keeps a context current (C49). A thread that had another gets it back. One that had none keeps this one,
/// which makes its later calls cheaper.
///
/// The other context stays on the thread's stack and is never named to the driver, since any thread may have
/// destroyed it, or may do so meanwhile (C13).
#[derive(Debug)]
pub(super) struct Current {
    pushed: bool,
}

impl Current {
    /// # Safety
    ///
    /// The driver has started, and `context` is live.
    #[inline]
    pub(super) unsafe fn enter(context: CUcontext) -> Result<Self> {
        let mut previous = null_mut();
        // SAFETY: The pointer is to a local. Other code may change the context at any time, so it is not cached.
        unsafe { cu!(cuCtxGetCurrent(&mut previous)) }?;
        if previous == context {
            return Ok(Self { pushed: false });
        }
        let pushed = !previous.is_null();
        // SAFETY: The caller vouches for the context.
        unsafe { if pushed { cu!(cuCtxPushCurrent_v2(context)) } else { cu!(cuCtxSetCurrent(context)) } }?;
        Ok(Self { pushed })
    }

    /// Ends the guard after code that may have destroyed `context`, which pops it too.
    pub(super) fn leave_if_still(mut self, context: CUcontext) {
        let mut top = null_mut();
        // SAFETY: The pointer is to a local.
        unsafe { api::cuCtxGetCurrent(&mut top) };
        self.pushed &= top == context;
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            // SAFETY: The pointer is to a temporary.
            unsafe { api::cuCtxPopCurrent_v2(&mut null_mut()) };
        }
    }
}

/// Puts the thread in relaxed capture mode, so that its queries, waits, allocations and frees do not
/// invalidate a capture that another library has open (C57, C58).
pub(super) struct Relaxed {
    previous: CUstreamCaptureMode,
}

impl Relaxed {
    const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

    /// # Safety
    ///
    /// The driver has started.
    pub(super) unsafe fn enter() -> Result<Self> {
        let mut previous = Self::MODE;
        // SAFETY: The pointer is to a local.
        unsafe { cu!(cuThreadExchangeStreamCaptureMode(&mut previous)) }?;
        Ok(Self { previous })
    }
}

impl Drop for Relaxed {
    fn drop(&mut self) {
        if self.previous != Self::MODE {
            // SAFETY: The pointer is to a mode that the driver gave us.
            unsafe { api::cuThreadExchangeStreamCaptureMode(&mut self.previous) };
        }
    }
}
