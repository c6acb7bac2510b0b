//! Command queues: where an enqueue call goes, and what it waits for.

use std::ptr::null;

use opencl3::command_queue::{
    CL_QUEUE_PROPERTIES, enqueue_barrier_with_wait_list, enqueue_marker_with_wait_list, flush,
    get_command_queue_info,
};
use opencl3::event::{release_event, retain_event};
use opencl3::types::{cl_command_queue, cl_event};
use tidelock::Result;

use super::api::Called;
use super::unchecked::Unchecked;

pub(super) fn properties(queue: cl_command_queue) -> Result<u64> {
    get_command_queue_info(queue, CL_QUEUE_PROPERTIES).of("clGetCommandQueueInfo").map(u64::from)
}

#[derive(Clone, Copy)]
pub(super) struct Enqueue<'a> {
    pub(super) queue: cl_command_queue,
    after: &'a [cl_event],
    unchecked: &'a Unchecked,
}

impl<'a> Enqueue<'a> {
    pub(super) fn new(queue: cl_command_queue, after: &'a [cl_event], unchecked: &'a Unchecked) -> Self {
        Self { queue, after, unchecked }
    }

    /// For the command after the one that took the waits.
    pub(super) fn next(self) -> Self {
        Self { after: &[], ..self }
    }

    /// Has a command's result looked at later.
    ///
    /// # Safety
    ///
    /// The caller gives up one reference to the event of the queue's latest command.
    pub(super) unsafe fn leave(self, event: cl_event) {
        // SAFETY: The caller's duties are the same.
        unsafe { self.unchecked.add(self.queue, event) }
    }

    /// As `leave`, and gives the caller another reference.
    ///
    /// # Safety
    ///
    /// As for `leave`.
    pub(super) unsafe fn share(self, event: cl_event) -> Result<cl_event> {
        // SAFETY: The caller's reference keeps the event live until it has two.
        unsafe {
            let retained = retain_event(event);
            self.leave(event);
            retained.of("clRetainEvent").map(|()| event)
        }
    }

    pub(super) fn count(self) -> u32 {
        self.after.len() as u32
    }

    /// An empty list must be null (O2).
    pub(super) fn waits(self) -> *const cl_event {
        if self.after.is_empty() { null() } else { self.after.as_ptr() }
    }

    /// A command that does nothing. In an in-order queue it follows all earlier commands too (O1).
    ///
    /// # Safety
    ///
    /// The queue and the events are live.
    pub(super) unsafe fn nothing(self) -> Result<cl_event> {
        // SAFETY: The caller vouches for the handles.
        unsafe {
            if self.after.is_empty() {
                enqueue_marker_with_wait_list(self.queue, 0, null()).of("clEnqueueMarkerWithWaitList")
            } else {
                enqueue_barrier_with_wait_list(self.queue, self.count(), self.waits())
                    .of("clEnqueueBarrierWithWaitList")
            }
        }
    }

    /// Makes sure that `event` will finish without further calls (O3, O4), or else releases it.
    ///
    /// # Safety
    ///
    /// The queue is live, and the caller owns a reference to the event.
    pub(super) unsafe fn publish(self, event: cl_event) -> Result<cl_event> {
        // SAFETY: The reference is ours to give up.
        flush(self.queue).of("clFlush").map(|()| event).inspect_err(|_| _ = unsafe { release_event(event) })
    }
}
