//! Timestamps. Some drivers, such as Intel's for GPUs, do not time a marker in its queue's order. So a timestamp is a
//! fill of four bytes, in an object that only its queue uses (O22).

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, enqueue_fill_buffer};
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use opencl3::types::{cl_command_queue, cl_context, cl_event, cl_mem};
use tidelock::Result;

use super::api::Called;
use super::queue;
use crate::error::unsupported;

const PATTERN: [u8; 4] = [0; 4];

/// The object of each queue that has had a timestamp.
#[derive(Default)]
pub(super) struct Timestamps(Mutex<BTreeMap<usize, usize>>);

impl Timestamps {
    fn objects(&self) -> MutexGuard<'_, BTreeMap<usize, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// The context and its queue are live.
    pub(super) unsafe fn enqueue(&self, context: cl_context, queue: cl_command_queue) -> Result<cl_event> {
        let len = PATTERN.len();
        let object = match self.objects().entry(queue as usize) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(_) if queue::properties(queue)? & CL_QUEUE_PROFILING_ENABLE == 0 => {
                return Err(unsupported(
                    "timestamps need a queue that was made with CL_QUEUE_PROFILING_ENABLE",
                ));
            }
            Entry::Vacant(place) => {
                // SAFETY: The caller vouches for the context, and there is no host pointer.
                let object = unsafe { create_buffer(context, CL_MEM_READ_WRITE, len, null_mut()) };
                *place.insert(object.of("clCreateBuffer")? as usize)
            }
        };
        // SAFETY: The object lives as long as its queue, and the call copies the pattern (O17).
        unsafe {
            enqueue_fill_buffer(queue, object as cl_mem, PATTERN.as_ptr().cast(), len, 0, len, 0, null())
        }
        .of("clEnqueueFillBuffer")
    }

    pub(super) fn forget(&self, queue: cl_command_queue) {
        let object = self.objects().remove(&(queue as usize));
        // SAFETY: The table held this one reference.
        object.into_iter().for_each(|object| _ = unsafe { release_mem_object(object as cl_mem) });
    }
}
