//! What the backend keeps for a stream. A `RawStream` is the address of one of these, so finding it takes no
//! lock.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::driver::sys::{CUevent_flags, CUresult, CUstream, CUstreamCaptureStatus};
use tidelock::Result;
use tidelock::backend::RawStream;

use super::api::{self, cu};
use super::device::{Device, Owner};

/// The special handles (C3, C4). Through the entry points that cudarc binds, null also means legacy.
pub(super) const LEGACY: usize = 1;
pub(super) const PER_THREAD: usize = 2;

pub(super) struct StreamState {
    pub(super) handle: CUstream,
    /// Present on an adopted stream, which we never destroy.
    pub(super) owner: Option<Owner>,
    /// Whether other code could capture the stream: it knows the handle, or the stream has waited for its event.
    exposed: AtomicBool,
    /// Whether the runtime itself is capturing it.
    pub(super) in_our_capture: AtomicBool,
    #[cfg(feature = "cudarc-0_19")]
    pub(super) wrapper: super::wrappers::StreamWrapper,
}

impl StreamState {
    pub(super) fn leak(device: u32, handle: CUstream, owner: Option<Owner>) -> RawStream {
        let state = Self {
            handle,
            exposed: AtomicBool::new(owner.is_some()),
            owner,
            in_our_capture: AtomicBool::new(false),
            #[cfg(feature = "cudarc-0_19")]
            wrapper: Default::default(),
        };
        RawStream::new(device, Box::into_raw(Box::new(state)) as u64)
    }

    /// # Safety
    ///
    /// `raw` came from `leak`, and is not destroyed during `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(raw: RawStream) -> &'a Self {
        // SAFETY: The caller vouches for the address.
        unsafe { &*(raw.bits() as *const Self) }
    }

    /// # Safety
    ///
    /// `raw` came from `leak`, and is not used again.
    pub(super) unsafe fn reclaim(raw: RawStream) -> Box<Self> {
        // SAFETY: The caller vouches for the address.
        unsafe { Box::from_raw(raw.bits() as *mut Self) }
    }

    pub(super) fn destroy(self, device: &Device) {
        #[cfg(feature = "cudarc-0_19")]
        if self.wrapper.is_shared() {
            // Safe code can still reach the stream, perhaps through a cuBLAS handle.
            return;
        }
        let _ = device.relaxed(|| match self.owner {
            Some(owner) => {
                drop(ManuallyDrop::into_inner(owner));
                Ok(())
            }
            // SAFETY: We made this stream, and nothing else refers to it.
            None => unsafe { cu!(cuStreamDestroy_v2(self.handle)) },
        });
    }

    /// The handle, for other code or for a wait on its events.
    pub(super) fn expose(&self) -> CUstream {
        self.exposed.store(true, Ordering::Release);
        self.handle
    }

    /// Whether other code is capturing the stream. It costs a driver call only once the stream is exposed.
    ///
    /// # Safety
    ///
    /// The stream's context is current.
    #[inline]
    pub(super) unsafe fn in_foreign_capture(&self) -> Result<bool> {
        if !self.exposed.load(Ordering::Acquire) || self.in_our_capture.load(Ordering::Acquire) {
            return Ok(false);
        }
        // SAFETY: The handle lives as long as `self`.
        unsafe { is_capturing(self.handle) }
    }
}

/// Whether a call on `stream` would enter or break a capture.
///
/// # Safety
///
/// The stream is live, and its context is current.
pub(super) unsafe fn is_capturing(stream: CUstream) -> Result<bool> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: The caller vouches for the stream, and the pointer is to a local.
    match unsafe { api::cuStreamIsCapturing(stream, &mut status) } {
        // The legacy stream is out of bounds while any blocking stream is captured (C56).
        CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT => Ok(true),
        result => api::check("cuStreamIsCapturing", result)
            .map(|()| status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
    }
}

/// Orders the later work of `follower` after the work that `leader` has now.
///
/// # Safety
///
/// Both streams are live, and the leader's context is current.
pub(super) unsafe fn follow(follower: CUstream, leader: CUstream) -> Result<()> {
    if follower == leader {
        return Ok(());
    }
    let mut event = null_mut();
    // SAFETY: The wait binds to the record as it is made (C6), so the event can go at once (C8).
    unsafe {
        cu!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        let ordered =
            cu!(cuEventRecord(event, leader)).and_then(|()| cu!(cuStreamWaitEvent(follower, event, 0)));
        api::cuEventDestroy_v2(event);
        ordered
    }
}
