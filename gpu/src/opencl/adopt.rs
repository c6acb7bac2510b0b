//! Contexts, queues and buffers that other code made. Each is retained, so the caller keeps its own reference.

use std::ffi::c_void;

use opencl3::command_queue::{
    CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, get_command_queue_info,
    release_command_queue, retain_command_queue,
};
use opencl3::context::context::{CL_CONTEXT_DEVICES, get_context_info, retain_context};
use opencl3::memory::{
    CL_MEM_CONTEXT, CL_MEM_SIZE, get_mem_object_info, release_mem_object, retain_mem_object,
};
use opencl3::types::{cl_command_queue, cl_device_id, cl_mem};
use tidelock::backend::{RawMemory, RawStream, Region};
use tidelock::{Buffer, Name, Pod, Refused, Result, Runtime, Stream};

use super::OpenCl;
use super::api::Called;
use super::queue::properties;
use crate::error::{backend_of, device_at, invalid, unsupported};
use crate::exit::{self, Driver};

/// One reference to an adopted `cl_mem`.
struct Adopted(usize);

impl OpenCl {
    /// Works in an existing context. The runtime's devices are the context's, in its order.
    ///
    /// # Safety
    ///
    /// `context` is a live `cl_context`.
    pub unsafe fn from_context(context: *mut c_void) -> Result<Self> {
        let _pass = exit::pass(Driver::OpenCl)?;
        let ids = get_context_info(context, CL_CONTEXT_DEVICES).of("clGetContextInfo")?.to_vec_intptr();
        let ids: Vec<_> = ids.into_iter().map(|id| id as cl_device_id).collect();
        // SAFETY: The context is live, and a context always has a device.
        unsafe {
            retain_context(context).of("clRetainContext")?;
            Self::assemble(context, &ids)
        }
    }

    /// Makes an existing in-order queue one of the runtime's streams.
    ///
    /// # Safety
    ///
    /// `queue` is a live `cl_command_queue`, and is not one of the runtime's streams already.
    pub unsafe fn adopt_queue(
        runtime: &Runtime,
        name: impl Into<Name>,
        queue: *mut c_void,
    ) -> Result<Stream> {
        let name = name.into();
        backend_of::<Self>(runtime, "opencl")?;
        // It covers the release below, which the runtime does not count.
        let _pass = exit::pass(Driver::OpenCl)?;
        let device = runtime.with_backend(|backend: &Self| {
            let ask = |what| {
                get_command_queue_info(queue, what)
                    .of("clGetCommandQueueInfo")
                    .map(|answer| answer.to_ptr() as cl_mem)
            };
            let (context, id) = (ask(CL_QUEUE_CONTEXT)?, ask(CL_QUEUE_DEVICE)?);
            let device =
                backend.devices.iter().position(|device| device.id == id && context == backend.context);
            let device = device.ok_or_else(|| {
                invalid(format!("queue `{name}` is not in the runtime's context", name = name.escape_debug()))
            })?;
            if properties(queue)? & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
                return Err(unsupported(format!(
                    "queue `{name}` is out of order, and a stream must be in order: \
                     order work across it with `wait_events` and `record_event`",
                    name = name.escape_debug()
                )));
            }
            // SAFETY: The caller vouches for the queue.
            unsafe { retain_command_queue(queue) }.of("clRetainCommandQueue").map(|()| device as u32)
        })?;
        // SAFETY: The reference just taken goes to the runtime, or is given back.
        unsafe {
            let adopted = runtime.adopt_stream(name, RawStream::new(device, queue as u64));
            adopted.inspect_err(|_| _ = release_command_queue(queue))
        }
    }

    /// Makes an existing buffer object one of the runtime's buffers, without copying it. This counts as a write on
    /// `stream`. Its size must be a whole number of elements.
    ///
    /// # Safety
    ///
    /// `memory` is a live buffer or sub-buffer, and `stream` follows all its uses so far. Until [`into_object`]
    /// gives it back, it is used only through the result, and its parent and overlapping sub-buffers not at all.
    ///
    /// [`into_object`]: Self::into_object
    #[track_caller]
    pub unsafe fn adopt_buffer<T: Pod>(stream: &Stream, memory: *mut c_void) -> Result<Buffer<T>> {
        backend_of::<Self>(stream.runtime(), "opencl")?;
        let bytes = stream.runtime().with_backend(|backend: &Self| {
            let ask = |what| get_mem_object_info(memory, what).of("clGetMemObjectInfo");
            if ask(CL_MEM_CONTEXT)?.to_ptr() as cl_mem != backend.context {
                return Err(invalid("the buffer object is not in the runtime's context"));
            }
            let bytes = ask(CL_MEM_SIZE)?.to_size();
            // SAFETY: The caller vouches for the object.
            unsafe { retain_mem_object(memory) }.of("clRetainMemObject").map(|()| bytes)
        })?;
        let region = Region::new(RawMemory::new(stream.device(), memory as u64), 0, bytes);
        // SAFETY: The reference just taken keeps the object alive, and the caller vouches for its other uses.
        unsafe { stream.import(region, Adopted(memory as usize), Adopted::release) }.map_err(|refused| {
            refused.value.release();
            refused.error
        })
    }

    /// Gives back the `cl_mem` that [`adopt_buffer`](Self::adopt_buffer) took, with a reference that the caller
    /// must release. `stream` is ordered after all its uses. Refused unless `buffer` is its only handle.
    #[track_caller]
    pub fn into_object<T: Pod>(
        stream: &Stream,
        buffer: Buffer<T>,
    ) -> Result<*mut c_void, Refused<Buffer<T>>> {
        buffer.into_owner::<Adopted>(stream).map(|adopted| adopted.0 as cl_mem)
    }

    /// The `cl_context`, without a new reference.
    pub fn context(&self) -> *mut c_void {
        self.context
    }

    /// The `cl_device_id` of one of the runtime's devices.
    pub fn device_id(&self, device: u32) -> Result<*mut c_void> {
        Ok(device_at(&self.devices, device)?.id)
    }

    /// The `cl_mem` of a region, such as an [`Export`](tidelock::Export)'s, and the offset in bytes within it.
    pub fn object(region: Region) -> (*mut c_void, usize) {
        (super::object(region), region.offset)
    }

    /// The `cl_command_queue` behind a raw stream, such as an [`Export`](tidelock::Export)'s.
    pub fn queue_handle(stream: RawStream) -> *mut c_void {
        stream.bits() as cl_command_queue
    }
}

impl Adopted {
    fn release(self) {
        if let Ok(_pass) = exit::pass(Driver::OpenCl) {
            // SAFETY: `self` stands for one reference.
            let _ = unsafe { release_mem_object(self.0 as cl_mem) };
        }
    }
}
