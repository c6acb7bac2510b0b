//! The CUDA backend.

mod adopt;
mod api;
mod backend;
mod capture;
#[cfg(feature = "cudarc-0_19")]
pub mod cudarc_0_19;
mod device;
mod graph;
mod kernel;
#[cfg(feature = "nvtx")]
mod ranges;
mod signature;
mod stream;
mod submit;
mod thread;
mod view;
#[cfg(feature = "cudarc-0_19")]
mod wrappers;

use std::fmt;
use std::sync::atomic::AtomicUsize;

use cudarc::driver::sys::{CUdeviceptr, CUevent_flags};
use tidelock::Result;
use tidelock::backend::Region;

use self::api::cu;
use self::device::Device;
pub use self::view::CudaView;
use crate::error::{invalid, unavailable};
use crate::exit::{self, Driver};
use crate::life::Life;

/// NVIDIA GPUs, through the CUDA driver API. Pass it to [`Runtime::new`](tidelock::Runtime::new).
///
/// It uses each device's primary context, which it shares with cudarc and the CUDA runtime. A thread that has
/// another context current finds that one current again after every call.
pub struct Cuda {
    devices: Box<[Device]>,
    event_flags: u32,
    pinned_blocks: AtomicUsize,
    life: Life,
    #[cfg(feature = "nvtx")]
    profiled: bool,
}

impl Cuda {
    /// The GPU with this CUDA ordinal, as the runtime's device 0.
    pub fn new(ordinal: u32) -> Result<Self> {
        Self::with_devices(&[ordinal])
    }

    /// Several GPUs. The runtime numbers them by their place in `ordinals`. Peer access is switched on between
    /// those that support it.
    pub fn with_devices(ordinals: &[u32]) -> Result<Self> {
        let (_pass, count) = (api::start()?, Self::device_count()?);
        if count == 0 {
            return Err(unavailable(api::no_device()));
        }
        if let Some(ordinal) = ordinals.iter().find(|&&ordinal| ordinal >= count) {
            return Err(unavailable(format!(
                "there is no CUDA device {ordinal}: the driver sees {count} (check CUDA_VISIBLE_DEVICES)"
            )));
        }
        // SAFETY: The driver has started.
        Self::assemble(ordinals.iter().map(|&ordinal| unsafe { Device::primary(ordinal) }))
    }

    /// How many GPUs the driver sees.
    pub fn device_count() -> Result<u32> {
        let _pass = api::start()?;
        let mut count = 0;
        // SAFETY: The pointer is to a local.
        unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
        Ok(count.try_into().unwrap_or(0))
    }

    /// Makes a thread that waits for the GPU sleep. By default it spins, which costs a core and wakes sooner.
    #[must_use]
    pub fn with_sleeping_waits(mut self) -> Self {
        self.event_flags |= CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
        self
    }

    fn assemble(opening: impl Iterator<Item = Result<Device>>) -> Result<Self> {
        let mut devices: Vec<Device> = Vec::new();
        for device in opening {
            // SAFETY: Nothing has used the devices opened so far.
            let device = device.inspect_err(|_| devices.iter().for_each(|open| unsafe { open.close(false) }));
            devices.push(device?);
        }
        if devices.is_empty() {
            return Err(invalid("a CUDA backend needs at least one device"));
        }
        for device in &devices {
            devices
                .iter()
                .filter(|peer| peer.handle != device.handle)
                .for_each(|peer| device.try_to_reach(peer));
        }
        exit::arm();
        let event_flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        Ok(Self {
            devices: devices.into(),
            event_flags,
            pinned_blocks: AtomicUsize::new(0),
            life: Life::new(Driver::Cuda),
            #[cfg(feature = "nvtx")]
            profiled: ranges::is_profiled(),
        })
    }

    /// The device of a handle that this backend made.
    #[inline]
    fn device(&self, index: u32) -> &Device {
        &self.devices[index as usize]
    }
}

impl fmt::Debug for Cuda {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cuda")
            .field(&self.devices.iter().map(|device| &device.info.name).collect::<Vec<_>>())
            .finish()
    }
}

#[inline]
fn address(region: Region) -> CUdeviceptr {
    region.memory.bits() + region.offset as u64
}
