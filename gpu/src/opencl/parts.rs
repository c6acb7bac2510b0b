//! Gives a kernel a slice of a buffer. A kernel takes whole objects, so a slice needs a sub-buffer (O20).
//!
//! The runtime has refused the launch if a slice that is written overlaps another argument (O21).

use std::ptr::null_mut;

use opencl3::memory::{
    CL_BUFFER_CREATE_TYPE_REGION, CL_MEM_ASSOCIATED_MEMOBJECT, CL_MEM_OFFSET, create_sub_buffer,
    get_mem_object_info, release_mem_object,
};
use opencl3::types::cl_mem;
use smallvec::SmallVec;
use tidelock::Result;
use tidelock::backend::{Argument, Region};

use super::api::Called;
use super::object;

/// The sub-buffers made for one launch.
#[derive(Default)]
pub(super) struct Parts(SmallVec<[(Region, cl_mem); 4]>);

impl Parts {
    /// An object that starts where `region`, one of the launch's `args`, does.
    ///
    /// # Safety
    ///
    /// The region's memory is live.
    pub(super) unsafe fn pointer_to(&mut self, region: Region, args: &[Argument<'_>]) -> Result<cl_mem> {
        if region.len == 0 {
            return Ok(null_mut());
        }
        let mut of_same_object = args.iter().filter_map(|arg| match *arg {
            Argument::Buffer(other, _) if other.memory == region.memory => Some(other),
            _ => None,
        });
        // An object and one of its sub-buffers must not be used together, so all get one or none does.
        if of_same_object.all(|other| other.offset == 0) {
            return Ok(object(region));
        }
        if let Some(&(_, part)) = self.0.iter().find(|&&(made_for, _)| made_for == region) {
            return Ok(part);
        }
        // SAFETY: The caller vouches for the memory.
        let part = unsafe { sub_buffer(region) }?;
        self.0.push((region, part));
        Ok(part)
    }

    /// Each lasts until the commands that use it end (O16).
    pub(super) fn release(self) {
        for (_, part) in self.0 {
            // SAFETY: We hold one reference.
            let _ = unsafe { release_mem_object(part) };
        }
    }
}

/// An adopted object may be a sub-buffer already. Those cannot nest, so the new one is then its sibling.
///
/// # Safety
///
/// The region's memory is live.
unsafe fn sub_buffer(region: Region) -> Result<cl_mem> {
    let ask = |what| get_mem_object_info(object(region), what).of("clGetMemObjectInfo");
    let (parent, origin) = match ask(CL_MEM_ASSOCIATED_MEMOBJECT)?.to_ptr() {
        0 => (object(region), 0),
        parent => (parent as cl_mem, ask(CL_MEM_OFFSET)?.to_size()),
    };
    let bounds = [origin + region.offset, region.len];
    // SAFETY: A sub-buffer keeps its parent alive (O16), and `bounds` has the layout of `cl_buffer_region`.
    unsafe { create_sub_buffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, bounds.as_ptr().cast()) }
        .of("clCreateSubBuffer")
}
