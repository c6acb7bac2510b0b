//! The OpenCL backend.

mod adopt;
mod api;
mod backend;
mod command_buffer;
mod device;
mod kernel;
mod parts;
mod queue;
mod signature;
mod stores;
mod submit;
mod timestamp;
mod unchecked;
mod view;

use std::fmt;
use std::ptr::null_mut;

use opencl3::context::context::{CL_CONTEXT_PLATFORM, create_context, release_context};
use opencl3::types::{cl_command_queue, cl_context, cl_device_id, cl_mem};
use tidelock::Result;
use tidelock::backend::Region;

use self::api::Called;
use self::device::Device;
pub use self::view::OpenClView;
use crate::error::{invalid, unavailable};
use crate::exit::{self, Driver};
use crate::life::Life;

/// Devices of one platform with OpenCL 1.2 or later. Pass it to [`Runtime::new`](tidelock::Runtime::new).
pub struct OpenCl {
    context: cl_context,
    devices: Box<[Device]>,
    /// Maps and unmaps pinned memory, which must not queue behind any stream's work.
    mapping_queue: cl_command_queue,
    life: Life,
}

// SAFETY: Every call is thread-safe but those on kernel objects (O32), which one thread borrows at a time.
unsafe impl Send for OpenCl {}
// SAFETY: As for `Send`.
unsafe impl Sync for OpenCl {}

impl OpenCl {
    /// The device at this place in [`device_names`](Self::device_names), as the runtime's device 0.
    pub fn new(index: u32) -> Result<Self> {
        Self::with_devices(&[index])
    }

    /// Several devices of one platform. The runtime numbers them by their place in `indices`.
    pub fn with_devices(indices: &[u32]) -> Result<Self> {
        let pass = exit::pass(Driver::OpenCl)?;
        let all = api::all_devices(&pass)?;
        let find = |&index: &u32| {
            let absent =
                || unavailable(format!("there is no OpenCL device {index}: the drivers see {}", all.len()));
            all.get(index as usize).copied().ok_or_else(absent)
        };
        let ids = indices.iter().map(find).collect::<Result<Vec<_>>>()?;
        let platform_of = |id| opencl3::device::Device::new(id).platform().of("clGetDeviceInfo");
        let platform =
            platform_of(*ids.first().ok_or_else(|| invalid("an OpenCL backend needs at least one device"))?)?;
        for &id in &ids {
            // Events and buffers cannot cross contexts (O33), and a context cannot span platforms.
            if platform_of(id)? != platform {
                return Err(invalid(format!("OpenCL devices {indices:?} are not all of one platform")));
            }
        }
        let mut distinct = ids.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let properties = [CL_CONTEXT_PLATFORM, platform as _, 0];
        let context =
            create_context(&distinct, properties.as_ptr(), None, null_mut()).of("clCreateContext")?;
        // SAFETY: The context is new, and holds the devices.
        unsafe { Self::assemble(context, &ids) }
    }

    /// The devices of every platform, GPUs first.
    pub fn device_names() -> Result<Vec<String>> {
        let name = |id| opencl3::device::Device::new(id).name().of("clGetDeviceInfo");
        let pass = exit::pass(Driver::OpenCl)?;
        api::all_devices(&pass)?.into_iter().map(name).collect()
    }

    /// # Safety
    ///
    /// The caller gives up one reference to the context, which holds all the devices, at least one.
    unsafe fn assemble(context: cl_context, ids: &[cl_device_id]) -> Result<Self> {
        exit::arm();
        // SAFETY: The caller vouches for the context.
        unsafe {
            let devices: Result<Box<[_]>> = ids.iter().map(|&id| Device::describe(id)).collect();
            devices
                .and_then(|devices| {
                    let mapping_queue = devices[0].create_queue(context, 0)?;
                    Ok(Self { context, mapping_queue, devices, life: Life::new(Driver::OpenCl) })
                })
                .inspect_err(|_| _ = release_context(context))
        }
    }
}

impl fmt::Debug for OpenCl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.devices.iter().map(|device| &device.info.name).collect();
        f.debug_tuple("OpenCl").field(&names).finish()
    }
}

#[inline]
fn object(region: Region) -> cl_mem {
    region.memory.bits() as cl_mem
}
