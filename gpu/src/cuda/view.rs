//! What a `run` closure sees of CUDA.

use std::ffi::c_void;
use std::fmt;

use tidelock::backend::Native;
use tidelock::{Buffer, Context, Pod, Result};

use super::api::cu;
use super::device::Device;
use super::stream::StreamState;
use super::thread::Current;
use super::{Cuda, address};

/// The CUDA objects of one running operation, from [`Context::native`].
///
/// The stream's context is current while the view lives, so keep it until the last call that needs one.
pub struct CudaView<'a> {
    pub(super) operation: &'a Context<'a>,
    pub(super) device: &'a Device,
    pub(super) stream: &'a StreamState,
    #[cfg(feature = "cudarc-0_19")]
    pub(super) lent: super::wrappers::Lent,
    current: Result<Current>,
}

impl Native for Cuda {
    type View<'a> = CudaView<'a>;

    unsafe fn view<'a>(&'a self, operation: &'a Context<'a>) -> CudaView<'a> {
        let raw = operation.raw_stream();
        let device = self.device(raw.device());
        CudaView {
            operation,
            device,
            // SAFETY: The runtime makes views for its own backend, and keeps the stream while the operation runs.
            stream: unsafe { StreamState::of(raw) },
            #[cfg(feature = "cudarc-0_19")]
            lent: Default::default(),
            current: device.enter(),
        }
    }
}

impl CudaView<'_> {
    /// The `CUstream` that the operation's work must go on.
    pub fn stream(&self) -> *mut c_void {
        self.stream.expose().cast()
    }

    /// The stream's `CUcontext`.
    pub fn context(&self) -> *mut c_void {
        self.device.context.cast()
    }

    /// The `CUdeviceptr` of a buffer that the operation declared.
    pub fn ptr<T: Pod>(&self, buffer: &Buffer<T>) -> Result<u64> {
        self.entered()?;
        self.operation.region(buffer).map(address)
    }

    /// The `CUdeviceptr` of a buffer that the operation declared as written.
    pub fn ptr_mut<T: Pod>(&self, buffer: &Buffer<T>) -> Result<u64> {
        self.entered()?;
        self.operation.region_mut(buffer).map(address)
    }

    /// Makes the operation finish only after a `CUevent`. Declare on it the buffers that the work before the
    /// event used, and tidelock orders their later uses after that work.
    ///
    /// Mark the operation [`may_block`](tidelock::Op::may_block) if that work could be waiting for tidelock.
    ///
    /// # Safety
    ///
    /// The event is live. It must have been recorded already, or it orders nothing.
    pub unsafe fn wait_event(&self, event: *mut c_void) -> Result<()> {
        self.entered()?;
        // An event from other code's capture pulls the stream into it (C54), so the stream must be watched.
        let stream = self.stream.expose();
        // SAFETY: The caller vouches for the event, and the stream lives while the operation runs.
        unsafe { cu!(cuStreamWaitEvent(stream, event.cast(), 0)) }
    }

    /// Records a `CUevent` that finishes once the operation's buffers are ready for the uses that it declared.
    ///
    /// # Safety
    ///
    /// The event is live, and belongs to the stream's context.
    pub unsafe fn record_event(&self, event: *mut c_void) -> Result<()> {
        self.entered()?;
        // SAFETY: The caller vouches for the event.
        unsafe { cu!(cuEventRecord(event.cast(), self.stream.handle)) }
    }

    pub(super) fn entered(&self) -> Result<()> {
        self.current.as_ref().map(drop).map_err(Clone::clone)
    }
}

impl fmt::Debug for CudaView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CudaView")
            .field("device", &self.device.info.name)
            .field("stream", &self.stream.handle)
            .finish()
    }
}
