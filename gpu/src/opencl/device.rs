//! One device of the context, and its queues.

use opencl3::command_queue::{
    CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_PROPERTIES, create_command_queue,
    create_command_queue_with_properties,
};
use opencl3::types::{cl_command_queue, cl_context, cl_device_id};
use tidelock::Result;
use tidelock::backend::{DeviceInfo, GraphNodes};

use super::api::Called;
use super::command_buffer::Extension;
use super::kernel::Entry;
use super::timestamp::Timestamps;
use super::unchecked::Unchecked;
use crate::error::unavailable;
use crate::programs::Programs;

// From `cl_khr_priority_hints`.
const PRIORITY: u64 = 0x1096;
const PRIORITY_HIGH: u64 = 1;
const PRIORITY_LOW: u64 = 4;

pub(super) struct Device {
    pub(super) id: cl_device_id,
    pub(super) info: DeviceInfo,
    pub(super) max_allocation: u64,
    pub(super) programs: Programs<(), Entry>,
    pub(super) unchecked: Unchecked,
    pub(super) timestamps: Timestamps,
    pub(super) command_buffers: Option<Extension>,
    has_priorities: bool,
}

impl Device {
    pub(super) fn describe(id: cl_device_id) -> Result<Self> {
        const ASK: &str = "clGetDeviceInfo";
        let device = opencl3::device::Device::new(id);
        let (name, version) = (device.name().of(ASK)?, device.version().of(ASK)?);
        // Markers with wait lists, and fills, came with 1.2.
        if version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1") {
            return Err(unavailable(format!(
                "{name} has only {version}: install a driver for OpenCL 1.2 or later"
            )));
        }
        let mut info = DeviceInfo::new(name);
        // Disjoint bytes of one object are not independent (O21, O22, O24).
        info.whole_objects = true;
        info.memory_bytes = Some(device.global_mem_size().of(ASK)?);
        // The driver counts in bits (O20).
        info.argument_alignment = (device.mem_base_addr_align().of(ASK)? as usize / 8).next_power_of_two();
        let command_buffers = Extension::of(device);
        info.graph_nodes = command_buffers.map_or(GraphNodes::None, |_| GraphNodes::FixedLaunches);
        Ok(Self {
            id,
            command_buffers,
            info,
            max_allocation: device.max_mem_alloc_size().of(ASK)?,
            programs: Programs::new(),
            unchecked: Unchecked::default(),
            timestamps: Timestamps::default(),
            has_priorities: !version.starts_with("OpenCL 1.")
                && device.extensions().of(ASK)?.contains("cl_khr_priority_hints"),
        })
    }

    /// An in-order queue (O1). It always profiles, because timestamps cannot be switched on later.
    ///
    /// # Safety
    ///
    /// The context is live, and holds this device.
    pub(super) unsafe fn create_queue(&self, context: cl_context, priority: i32) -> Result<cl_command_queue> {
        if priority != 0 && self.has_priorities {
            let hint = if priority < 0 { PRIORITY_HIGH } else { PRIORITY_LOW };
            let properties = [CL_QUEUE_PROPERTIES.into(), CL_QUEUE_PROFILING_ENABLE, PRIORITY, hint, 0];
            // SAFETY: The list ends in zero.
            return unsafe { create_command_queue_with_properties(context, self.id, properties.as_ptr()) }
                .of("clCreateCommandQueueWithProperties");
        }
        // SAFETY: The caller vouches for the context.
        unsafe { create_command_queue(context, self.id, CL_QUEUE_PROFILING_ENABLE) }
            .of("clCreateCommandQueue")
    }
}
