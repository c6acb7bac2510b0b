//! The driver API, with less to type. Only the program that runs under the command may use it.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

pub use cudarc::driver::sys::CUresult::*;
pub use cudarc::driver::sys::*;

pub const KERNELS: &str = concat!(include_str!("../../../ptx/tests/kernels.ptx"), "\0");

/// Makes calls that must succeed.
macro_rules! ok {
    ($($call:expr);* $(;)?) => {{ $(assert_eq!(unsafe { $call }, CUDA_SUCCESS, "{}", stringify!($call));)* }};
}
pub(crate) use ok;

/// The output of a call that must succeed.
#[track_caller]
pub fn make<T>(call: impl FnOnce(*mut T) -> CUresult) -> T {
    let mut out = MaybeUninit::uninit();
    assert_eq!(call(out.as_mut_ptr()), CUDA_SUCCESS);
    unsafe { out.assume_init() }
}

/// Makes a device's primary context current, and two non-blocking streams in it.
pub fn start(device: i32) -> [CUstream; 2] {
    ok!(cuInit(0); cuCtxSetCurrent(make(|out| cuDevicePrimaryCtxRetain(out, device))));
    [(); 2].map(|()| make(|out| unsafe { cuStreamCreate(out, 1) }))
}

pub fn alloc(bytes: usize) -> CUdeviceptr {
    make(|out| unsafe { cuMemAlloc_v2(out, bytes) })
}

pub fn download<const N: usize>(from: CUdeviceptr) -> [u8; N] {
    make(|out: *mut [u8; N]| unsafe { cuMemcpyDtoH_v2(out.cast(), from, N) })
}

pub fn link(earlier: CUstream, later: CUstream) {
    let event = make(|out| unsafe { cuEventCreate(out, 2) });
    ok!(cuEventRecord(event, earlier); cuStreamWaitEvent(later, event, 0); cuEventDestroy_v2(event));
}

pub fn function(image: &[u8], name: &CStr) -> CUfunction {
    let module = make(|out| unsafe { cuModuleLoadData(out, image.as_ptr().cast()) });
    make(|out| unsafe { cuModuleGetFunction(out, module, name.as_ptr()) })
}

/// Narrower parameters read the low bytes of their words.
pub fn pointers(arguments: &[u64]) -> Vec<*mut c_void> {
    arguments.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast()).collect()
}

pub fn launch(stream: CUstream, function: CUfunction, arguments: &[u64]) {
    ok!(cuLaunchKernel(function, 1, 1, 1, 16, 1, 1, 0, stream, pointers(arguments).as_mut_ptr(), null_mut()));
}

pub fn kernel(name: &CStr) -> CUfunction {
    function(KERNELS.as_bytes(), name)
}
