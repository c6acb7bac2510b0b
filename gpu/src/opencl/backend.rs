//! The `Backend` contract, in terms of OpenCL. Handles are the driver's own, each with one reference.
//!
//! No user event is ever made (O9, O10), and no callback is ever set (O14, O15).

use std::ptr::{null, null_mut};
use std::time::Duration;

use opencl3::command_queue::{enqueue_map_buffer, enqueue_unmap_mem_object, release_command_queue};
use opencl3::context::context::release_context;
use opencl3::error_codes::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
use opencl3::event::{
    CL_COMPLETE, CL_PROFILING_COMMAND_END, get_event_profiling_info, release_event, wait_for_events,
};
use opencl3::memory::{
    CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, create_buffer, release_mem_object,
};
use opencl3::types::{CL_BLOCKING, cl_event, cl_mem, cl_mem_flags};
use tidelock::backend::{
    Backend, Command, DeviceInfo, ExitGate, HostMemory, Node, Parameter, RawEvent, RawGraph, RawKernel,
    RawMemory, RawStream,
};
use tidelock::{Error, ErrorKind, Kernel, Result};

use super::api::Called;
use super::command_buffer::CommandBuffer;
use super::device::Device;
use super::queue::Enqueue;
use super::{OpenCl, kernel, submit, unchecked};
use crate::error::{device_at, explained, unsupported};
use crate::exit::{self, Driver};
use crate::host::PinnedBytes;

// SAFETY: Queues are in order (O1) and commands carry their waits. Every event is flushed as it is made (O3).
// `query` confirms a completion with a real wait, which makes the memory visible (O6).
unsafe impl Backend for OpenCl {
    fn name(&self) -> &'static str {
        "opencl"
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        self.devices.iter().map(|device| device.info.clone()).collect()
    }

    fn create_stream(&self, device: u32, _name: &str, priority: i32) -> Result<RawStream> {
        // SAFETY: We hold the context, and the device is in it.
        let queue = self
            .life
            .during(|| unsafe { device_at(&self.devices, device)?.create_queue(self.context, priority) })?;
        Ok(RawStream::new(device, queue as u64))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        self.device(stream).timestamps.forget(stream.bits() as _);
        // SAFETY: We hold one reference, whether we made the queue or adopted it.
        let _ = unsafe { release_command_queue(stream.bits() as _) };
    }

    unsafe fn submit(&self, command: Command<'_>) -> Result<Option<RawEvent>> {
        // SAFETY: The caller's duties are the same.
        unsafe { submit::issue(self, command) }
    }

    unsafe fn query(&self, event: RawEvent) -> Result<bool> {
        match unchecked::status(event.bits() as cl_event)? {
            1.. => Ok(false),
            _ => self.confirm(event),
        }
    }

    unsafe fn wait(&self, event: RawEvent) -> Result<()> {
        match self.confirm(event)? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Driver, "an earlier command was terminated")),
        }
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        // SAFETY: We hold one reference, and the driver keeps the event while commands need it (O7).
        let _ = unsafe { release_event(event.bits() as cl_event) };
    }

    fn alloc(&self, device: u32, bytes: usize) -> Result<RawMemory> {
        let object = self.life.during(|| self.create_buffer(device_at(&self.devices, device)?, 0, bytes))?;
        Ok(RawMemory::new(device, object as u64))
    }

    unsafe fn free(&self, memory: RawMemory) {
        // SAFETY: We hold one reference.
        let _ = unsafe { release_mem_object(memory.bits() as cl_mem) };
    }

    fn alloc_host(&self, bytes: usize) -> Result<Box<dyn HostMemory>> {
        self.life.during(|| self.alloc_pinned(bytes))
    }

    unsafe fn free_host(&self, memory: Box<dyn HostMemory>) {
        let Some(&PinnedBytes { start, object, .. }) = PinnedBytes::of(&*memory) else { return };
        // SAFETY: Every use has finished, and the box that gave access goes with this call.
        unsafe {
            if let Ok(unmapped) = enqueue_unmap_mem_object(self.mapping_queue, object, start, 0, null()) {
                let _ = wait_for_events(&[unmapped]);
                let _ = release_event(unmapped);
            }
            let _ = release_mem_object(object);
        }
    }

    fn load(&self, device: u32, kernel: &Kernel) -> Result<RawKernel> {
        let target = device_at(&self.devices, device)?;
        let entry = self.life.during(|| kernel::load(self.context, target.id, &target.programs, kernel))?;
        Ok(RawKernel::new(device, entry))
    }

    unsafe fn parameters(&self, kernel: RawKernel) -> Option<Vec<Parameter>> {
        // SAFETY: The kernel is one that `load` gave.
        Some(unsafe { kernel::Entry::of(kernel) }.parameters.clone())
    }

    unsafe fn close(&self) {
        self.life.end();
        self.devices.iter().for_each(|device| device.unchecked.release_all());
        // SAFETY: We hold one reference to each, and no other call follows.
        unsafe {
            self.devices.iter().for_each(|device| kernel::unload_all(&device.programs));
            let _ = release_command_queue(self.mapping_queue);
            let _ = release_context(self.context);
        }
    }

    unsafe fn timestamp(&self, stream: RawStream) -> Result<RawEvent> {
        let (device, on) = (self.device(stream), self.on(stream, &[]));
        // SAFETY: The queue is live, and the fill's event is ours.
        let event = unsafe { on.publish(on.share(device.timestamps.enqueue(self.context, on.queue)?)?) }?;
        Ok(RawEvent::new(stream.device(), event as u64))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        let nanoseconds = |event: RawEvent| {
            let time = get_event_profiling_info(event.bits() as cl_event, CL_PROFILING_COMMAND_END);
            time.of("clGetEventProfilingInfo").map(u64::from)
        };
        Ok(Duration::from_nanos(nanoseconds(end)?.saturating_sub(nanoseconds(start)?)))
    }

    unsafe fn build_graph(&self, stream: RawStream, nodes: &[Node]) -> Result<RawGraph> {
        let extension = self
            .device(stream)
            .command_buffers
            .ok_or_else(|| unsupported("the device has no command buffers"))?;
        // SAFETY: The caller's duties are the same.
        unsafe { extension.build(stream, nodes) }
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        // SAFETY: The runtime is done with it.
        unsafe { CommandBuffer::destroy(graph) }
    }

    fn exit_gate(&self) -> Option<&ExitGate> {
        Some(exit::gate(Driver::OpenCl))
    }
}

impl OpenCl {
    fn device(&self, stream: RawStream) -> &Device {
        &self.devices[stream.device() as usize]
    }

    pub(super) fn on<'a>(&'a self, stream: RawStream, after: &'a [cl_event]) -> Enqueue<'a> {
        Enqueue::new(stream.bits() as _, after, &self.device(stream).unchecked)
    }

    /// Waits for an event, which makes its work's writes visible (O6), and says if all that work succeeded.
    fn confirm(&self, event: RawEvent) -> Result<bool> {
        let status = match wait_for_events(&[event.bits() as cl_event]) {
            Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST) => {
                unchecked::status(event.bits() as cl_event)?.min(-1)
            }
            waited => waited.of("clWaitForEvents").map(|()| CL_COMPLETE)?,
        };
        self.devices[event.device() as usize].unchecked.vouch(status)
    }

    /// A host-allocated buffer that stays mapped, and that no command ever names (O25, O26).
    fn alloc_pinned(&self, bytes: usize) -> Result<Box<dyn HostMemory>> {
        let object = self.create_buffer(&self.devices[0], CL_MEM_ALLOC_HOST_PTR, bytes)?;
        let (queue, access, mut start) = (self.mapping_queue, CL_MAP_READ | CL_MAP_WRITE, null_mut());
        // SAFETY: The map is complete on return. The object keeps its context alive, so it outlasts `close`.
        unsafe {
            let mapped =
                enqueue_map_buffer(queue, object, CL_BLOCKING, access, 0, bytes, &mut start, 0, null());
            let _ = release_event(
                mapped.of("clEnqueueMapBuffer").inspect_err(|_| _ = release_mem_object(object))?,
            );
            Ok(PinnedBytes::zeroed(start, bytes, object))
        }
    }

    fn create_buffer(&self, device: &Device, flags: cl_mem_flags, bytes: usize) -> Result<cl_mem> {
        let limit = device.max_allocation;
        // The driver may leave finding the memory, and so this refusal, until the first use (O27).
        if bytes as u64 > limit {
            let message =
                format!("{bytes} bytes is more than the {limit} that {} allows one buffer", device.info.name);
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        // SAFETY: We hold the context, and pass no host pointer.
        unsafe { create_buffer(self.context, CL_MEM_READ_WRITE | flags, bytes, null_mut()) }
            .of("clCreateBuffer")
            .map_err(|error| explained(error, format!("asking for {bytes} bytes")))
    }
}
