//! Graphs of launches, through `cl_khr_command_buffer`.
//!
//! The extension is provisional. Only the five functions that have kept their form through its revisions are used.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use opencl3::device::{Device, get_device_data};
use opencl3::kernel::release_kernel;
use opencl3::types::{cl_command_queue, cl_event, cl_kernel};
use tidelock::Result;
use tidelock::backend::{Node, RawGraph, RawStream, Work};

use super::api::Called;
use super::kernel::{Entry, Extents};
use super::parts::Parts;
use super::queue::Enqueue;
use crate::error::unsupported;

type Handle = *mut c_void;

const CAPABILITIES: u32 = 0x12A9;
const REQUIRED_QUEUE_PROPERTIES: u32 = 0x12AA;
const FLAGS: u64 = 0x1293;
/// Revisions that have this capability refuse a buffer that is still pending, unless it has the flag.
const CAN_USE_SIMULTANEOUSLY: u64 = 1 << 2;
const SIMULTANEOUS_USE: u64 = 1;

type RecordLaunch = unsafe extern "system" fn(
    Handle,
    cl_command_queue,
    *const u64,
    cl_kernel,
    u32,
    *const usize,
    *const usize,
    *const usize,
    u32,
    *const u32,
    *mut u32,
    *mut Handle,
) -> i32;

#[derive(Clone, Copy)]
pub(super) struct Extension {
    create: unsafe extern "system" fn(u32, *const cl_command_queue, *const u64, *mut i32) -> Handle,
    record_launch: RecordLaunch,
    finalize: unsafe extern "system" fn(Handle) -> i32,
    enqueue: unsafe extern "system" fn(
        u32,
        *mut cl_command_queue,
        Handle,
        u32,
        *const cl_event,
        *mut cl_event,
    ) -> i32,
    release: unsafe extern "system" fn(Handle) -> i32,
    flags: u64,
}

/// What a `RawGraph` points to.
pub(super) struct CommandBuffer {
    extension: Extension,
    handle: Handle,
    /// Each launch has a kernel object and sub-buffers of its own, in case the driver looks at them again.
    launches: Vec<(cl_kernel, Parts)>,
}

fn check(status: i32, call: &'static str) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(status).of(call) }
}

impl Extension {
    pub(super) fn of(device: Device) -> Option<Self> {
        device.extensions().ok()?.split(' ').find(|&name| name == "cl_khr_command_buffer")?;
        let bits = |what| Some(u64::from_ne_bytes(get_device_data(device.id(), what).ok()?.try_into().ok()?));
        if bits(REQUIRED_QUEUE_PROPERTIES)? & !opencl3::command_queue::CL_QUEUE_PROFILING_ENABLE != 0 {
            return None;
        }
        let flags = if bits(CAPABILITIES)? & CAN_USE_SIMULTANEOUSLY != 0 { SIMULTANEOUS_USE } else { 0 };
        // SAFETY: The types are those of the extension's specification.
        unsafe {
            Some(Self {
                create: function(device, c"clCreateCommandBufferKHR")?,
                record_launch: function(device, c"clCommandNDRangeKernelKHR")?,
                finalize: function(device, c"clFinalizeCommandBufferKHR")?,
                enqueue: function(device, c"clEnqueueCommandBufferKHR")?,
                release: function(device, c"clReleaseCommandBufferKHR")?,
                flags,
            })
        }
    }

    /// # Safety
    ///
    /// As for `Backend::build_graph`.
    pub(super) unsafe fn build(self, stream: RawStream, nodes: &[Node]) -> Result<RawGraph> {
        let (queue, mut status) = (stream.bits() as cl_command_queue, 0);
        // SAFETY: The queue is live, the list ends in zero, and the caller vouches for the nodes.
        unsafe {
            let handle = (self.create)(1, &queue, [FLAGS, self.flags, 0].as_ptr(), &mut status);
            check(status, "clCreateCommandBufferKHR")?;
            let (mut buffer, mut last) =
                (CommandBuffer { extension: self, handle, launches: Vec::new() }, None);
            let recorded = nodes.iter().try_for_each(|node| {
                node.with_command(stream, |command| buffer.record(command.work, &mut last))
            });
            match recorded.and_then(|()| check((self.finalize)(handle), "clFinalizeCommandBufferKHR")) {
                Ok(()) => Ok(RawGraph::new(stream.device(), Box::into_raw(Box::new(buffer)) as u64)),
                Err(error) => {
                    buffer.release();
                    Err(error)
                }
            }
        }
    }
}

/// # Safety
///
/// `F` is the type of a pointer to the function.
unsafe fn function<F: Copy>(device: Device, name: &CStr) -> Option<F> {
    let library = cl3::load_library().as_ref().ok()?;
    let address = library.clGetExtensionFunctionAddressForPlatform(device.platform().ok()?, name.as_ptr())?;
    // SAFETY: The caller vouches for the type.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

impl CommandBuffer {
    /// Adds a launch behind the `last` one.
    ///
    /// # Safety
    ///
    /// The launch's kernel and memory are live.
    unsafe fn record(&mut self, work: Work<'_>, last: &mut Option<u32>) -> Result<()> {
        let Work::Launch { loaded, grid, args, .. } = work else {
            return Err(unsupported("a command buffer of the opencl backend holds only launches"));
        };
        let (Extents { dimensions, global, local }, mut point) = (Extents::of(grid), 0);
        let (count, after) = (u32::from(last.is_some()), last.as_ref().map_or(null(), std::ptr::from_ref));
        // SAFETY: The kernel object is new, and the pointers are to locals.
        unsafe {
            let entry = Entry::of(loaded);
            self.launches.push((entry.new_kernel()?, Parts::default()));
            let (kernel, parts) = self.launches.last_mut().expect("it was just pushed");
            entry.set_arguments(*kernel, args, parts)?;
            let status = (self.extension.record_launch)(
                self.handle,
                null_mut(),
                null(),
                *kernel,
                dimensions,
                null(),
                global.as_ptr(),
                local.as_ptr(),
                count,
                after,
                &mut point,
                null_mut(),
            );
            check(status, "clCommandNDRangeKernelKHR").map(|()| *last = Some(point))
        }
    }

    /// # Safety
    ///
    /// The graph is a live one that was built for this queue, and its memory is live.
    pub(super) unsafe fn enqueue(graph: RawGraph, on: Enqueue<'_>) -> Result<cl_event> {
        let mut event = null_mut();
        // SAFETY: `build` leaked a box at this address. With no queue given, the buffer goes to its own.
        let status = unsafe {
            let this = &*(graph.bits() as *const Self);
            (this.extension.enqueue)(0, null_mut(), this.handle, on.count(), on.waits(), &mut event)
        };
        check(status, "clEnqueueCommandBufferKHR").map(|()| event)
    }

    /// # Safety
    ///
    /// The graph is a live one, and is not used again.
    pub(super) unsafe fn destroy(graph: RawGraph) {
        // SAFETY: `build` leaked this box.
        unsafe { Box::from_raw(graph.bits() as *mut Self) }.release();
    }

    fn release(self) {
        // SAFETY: We hold one reference to each, and the driver keeps them while the buffer is pending.
        unsafe {
            (self.extension.release)(self.handle);
            for (kernel, parts) in self.launches {
                let _ = release_kernel(kernel);
                parts.release();
            }
        }
    }
}
