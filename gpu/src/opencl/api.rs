//! What OpenCL's status codes mean, and finding devices.

use std::sync::{Mutex, Once, PoisonError};

use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device, get_device_ids};
use opencl3::error_codes::*;
use opencl3::platform::platform::get_platform_ids;
use opencl3::types::cl_device_id;
use tidelock::{Error, ErrorKind, Result};

use crate::DriverError;
use crate::error::unavailable;
use crate::exit::{self, Pass};

/// The ICD loader's answer when no vendor has registered a driver.
const PLATFORM_NOT_FOUND: i32 = -1001;

const INSTALL_DRIVER: &str =
    "install your GPU vendor's OpenCL driver, or PoCL for the CPU (`apt install pocl-opencl-icd`)";

/// Names the call that a status came from.
pub(super) trait Called<T> {
    fn of(self, call: &'static str) -> Result<T>;
}

impl<T, E: Into<ClError>> Called<T> for std::result::Result<T, E> {
    #[inline]
    fn of(self, call: &'static str) -> Result<T> {
        self.map_err(|status| failure(call, status.into().0))
    }
}

#[cold]
pub(super) fn failure(call: &'static str, code: i32) -> Error {
    let kind = match code {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY => ErrorKind::OutOfMemory,
        // Other calls also report exhaustion this way (O28), but from them it can mean nearly anything.
        CL_OUT_OF_RESOURCES | CL_INVALID_BUFFER_SIZE if call == "clCreateBuffer" => ErrorKind::OutOfMemory,
        DLOPEN_FUNCTION_NOT_AVAILABLE => ErrorKind::Unsupported,
        _ => ErrorKind::Driver,
    };
    Error::new(kind, driver_error(call, code))
}

pub(super) fn driver_error(call: &'static str, code: i32) -> DriverError {
    DriverError { call, code, name: error_text(code).into(), detail: String::new() }
}

/// Every device of every platform, GPUs first. There is at least one.
pub(super) fn all_devices(_: &Pass) -> Result<Vec<cl_device_id>> {
    // Drivers set themselves up during these calls, and not all of them can do that on two threads at once.
    static FINDING: Mutex<()> = Mutex::new(());
    static ARMED: Once = Once::new();
    let _finding = FINDING.lock().unwrap_or_else(PoisonError::into_inner);
    let devices = find_devices();
    ARMED.call_once(exit::arm);
    devices
}

fn find_devices() -> Result<Vec<cl_device_id>> {
    let platforms = match get_platform_ids() {
        Err(DLOPEN_RUNTIME_LOAD_FAILED | DLOPEN_FUNCTION_NOT_AVAILABLE) => {
            return Err(unavailable(format!(
                "cannot load the OpenCL library: install it (`apt install ocl-icd-libopencl1`), and {INSTALL_DRIVER}"
            )));
        }
        Err(PLATFORM_NOT_FOUND) => Vec::new(),
        found => found.map_err(|code| {
            unavailable(format!("OpenCL does not start ({}): {INSTALL_DRIVER}", error_text(code)))
        })?,
    };
    if platforms.is_empty() {
        return Err(unavailable(format!("OpenCL has no driver: {INSTALL_DRIVER}")));
    }
    // One broken platform must not hide the others.
    let of_platform = |platform| get_device_ids(platform, CL_DEVICE_TYPE_ALL).unwrap_or_default();
    let mut devices: Vec<_> = platforms.into_iter().flat_map(of_platform).collect();
    if devices.is_empty() {
        return Err(unavailable(format!("no OpenCL driver sees a device: {INSTALL_DRIVER}")));
    }
    devices.sort_by_key(|&id| Device::new(id).dev_type().unwrap_or(0) & CL_DEVICE_TYPE_GPU == 0);
    Ok(devices)
}
