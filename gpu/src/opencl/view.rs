//! What a `run` closure sees of OpenCL.

use std::ffi::c_void;
use std::fmt;

use tidelock::backend::Native;
use tidelock::{Buffer, Context, Pod, Result};

use super::OpenCl;

/// The OpenCL objects of one running operation, from [`Context::native`]. None comes with a new reference unless
/// its method says so.
pub struct OpenClView<'a> {
    backend: &'a OpenCl,
    operation: &'a Context<'a>,
}

impl Native for OpenCl {
    type View<'a> = OpenClView<'a>;

    unsafe fn view<'a>(&'a self, operation: &'a Context<'a>) -> OpenClView<'a> {
        OpenClView { backend: self, operation }
    }
}

impl OpenClView<'_> {
    /// The `cl_command_queue` that the operation's work must go on.
    pub fn queue(&self) -> *mut c_void {
        OpenCl::queue_handle(self.operation.raw_stream())
    }

    /// The queue's `cl_context`.
    pub fn context(&self) -> *mut c_void {
        self.backend.context
    }

    /// The queue's `cl_device_id`.
    pub fn device_id(&self) -> *mut c_void {
        self.backend.devices[self.operation.raw_stream().device() as usize].id
    }

    /// The `cl_mem` of a buffer that the operation declared, and the buffer's offset in bytes within it. The object
    /// may be longer than the buffer, and is null if the buffer is empty.
    pub fn object<T: Pod>(&self, buffer: &Buffer<T>) -> Result<(*mut c_void, usize)> {
        self.operation.region(buffer).map(OpenCl::object)
    }

    /// As [`object`](Self::object), for a buffer that the operation declared as written.
    pub fn object_mut<T: Pod>(&self, buffer: &Buffer<T>) -> Result<(*mut c_void, usize)> {
        self.operation.region_mut(buffer).map(OpenCl::object)
    }

    /// Makes the operation finish only after some `cl_event`s. Declare on it the buffers that their commands used,
    /// and tidelock orders later uses after those commands.
    ///
    /// Mark the operation [`may_block`](tidelock::Op::may_block) if that work could be waiting for tidelock.
    ///
    /// # Safety
    ///
    /// The events are live. Their queues must have been flushed, or the stream may wait for ever.
    pub unsafe fn wait_events(&self, events: &[*mut c_void]) -> Result<()> {
        let on = self.backend.on(self.operation.raw_stream(), events);
        // SAFETY: The caller vouches for the events, and the barrier's own event is ours.
        unsafe { on.nothing().map(|barrier| on.leave(barrier)) }
    }

    /// A `cl_event` that finishes once the operation's buffers are ready for the uses that it declared. Its queue
    /// has been flushed, and the caller must release it.
    pub fn record_event(&self) -> Result<*mut c_void> {
        let on = self.backend.on(self.operation.raw_stream(), &[]);
        // SAFETY: The queue lives while the operation runs, and the marker's event is ours.
        unsafe { on.publish(on.nothing()?) }
    }
}

impl fmt::Debug for OpenClView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenClView").field("queue", &self.queue()).finish()
    }
}
