//! The stand-in driver's own controls. They work only inside a [`Kind::StandIn`](crate::Kind) scenario.

use std::ffi::{CString, c_char, c_int, c_void};
use std::slice;

use tidelock::{Grid, HostCall, Kernel};

use crate::drivers::function;

/// Calls `tidelock_NAME`, whose type is that of the arguments and the result.
macro_rules! control {
    ($name:literal($($argument:expr),*) -> $result:ty) => {
        function::<unsafe extern "C" fn($(control!(@any $argument)),*) -> $result>(concat!("tidelock_", $name))($($argument),*)
    };
    (@any $argument:expr) => { _ };
}

/// What a kernel does with one parameter. The driver sees only addresses, so it must be told the extents.
#[derive(Clone, Copy)]
pub enum Param {
    /// It reads this many 32-bit words.
    Reads(u32),
    /// It may read and write this many 32-bit words.
    Writes(u32),
    /// The parameter is a 32-bit value.
    Word,
}

/// Describes each parameter of a launch, given a way to read those that are words.
pub type Layout = fn(&dyn Fn(usize) -> u32) -> Vec<Param>;

#[repr(C)]
struct Access {
    address: u64,
    bytes: u64,
    writes: u32,
}

struct Registered {
    kernel: Kernel,
    layout: Layout,
}

type Params = *const *const c_void;
type Describe = unsafe extern "C" fn(&Registered, Params, &[u32; 6], *mut Access, usize) -> usize;
type Body = unsafe extern "C" fn(&Registered, Params, &[u32; 6], *const *mut u8) -> c_int;

/// Makes the stand-in check the kernel's accesses and run its host body or else its PTX.
pub fn register(kernel: &Kernel, layout: Layout) {
    let name = CString::new(&**kernel.name()).expect("a kernel's name has no NUL");
    let user: *const Registered = Box::leak(Box::new(Registered { kernel: kernel.clone(), layout }));
    let body = kernel.host_body().map(|_| body as Body);
    // SAFETY: The types are the stand-in's, and `user` lives for ever.
    let status =
        unsafe { control!("register_kernel"(name.as_ptr(), describe as Describe, body, user) -> c_int) };
    assert_eq!(status, 0);
}

/// The value of parameter `index`.
unsafe fn param<T>(params: Params, index: usize) -> T {
    // SAFETY: The layout names the parameters that the kernel has, and their types.
    unsafe { params.add(index).read().cast::<T>().read_unaligned() }
}

unsafe extern "C" fn describe(
    of: &Registered,
    params: Params,
    _: &[u32; 6],
    out: *mut Access,
    room: usize,
) -> usize {
    let mut count = 0;
    // SAFETY: The driver passes the launch's parameters, and room for `room` accesses.
    unsafe {
        for (index, kind) in (of.layout)(&|index| param(params, index)).into_iter().enumerate() {
            let (Param::Reads(words) | Param::Writes(words)) = kind else { continue };
            if count < room {
                let writes = matches!(kind, Param::Writes(_)).into();
                out.add(count).write(Access {
                    address: param(params, index),
                    bytes: u64::from(words) * 4,
                    writes,
                });
            }
            count += 1;
        }
    }
    count
}

unsafe extern "C" fn body(of: &Registered, params: Params, dims: &[u32; 6], data: *const *mut u8) -> c_int {
    let &[x, y, z, width, height, depth] = dims;
    let (mut call, mut buffers) = (HostCall::new(Grid::new([x, y, z], [width, height, depth])), Vec::new());
    // SAFETY: The driver passes a separate copy of the bytes of each access that `describe` gave, in order.
    unsafe {
        for (index, kind) in (of.layout)(&|index| param(params, index)).into_iter().enumerate() {
            let (Param::Reads(words) | Param::Writes(words)) = kind else {
                call.push(4, false).copy_from_slice(&param::<[u8; 4]>(params, index));
                continue;
            };
            let bytes = slice::from_raw_parts_mut(data.add(buffers.len()).read(), words as usize * 4);
            call.push(bytes.len(), matches!(kind, Param::Writes(_))).copy_from_slice(bytes);
            buffers.push((index, bytes));
        }
    }
    let ran = of.kernel.host_body().map_or(Ok(()), |body| body(&call));
    let copy_back =
        |(index, bytes): (usize, &mut [u8])| call.read(index).map(|new| bytes.copy_from_slice(&new));
    ran.and_then(|()| buffers.into_iter().try_for_each(copy_back)).is_err().into()
}

/// The checker's errors and the broken driver rules so far. Empty when all is well.
pub fn errors() -> String {
    let mut text = vec![0u8; 64 << 10];
    // SAFETY: The driver writes at most the given length.
    let len = unsafe { control!("errors"(text.as_mut_ptr().cast::<c_char>(), text.len()) -> usize) };
    String::from_utf8_lossy(&text[..len.min(text.len() - 1)]).into_owned()
}

/// Live `streams`, `events`, `allocations`, `pinned`, `modules`, `graphs` or `contexts`; or `calls`, `launches`,
/// `records` or `waits` so far.
pub fn count(what: &str) -> u64 {
    let name = CString::new(what).expect("a counter's name has no NUL");
    // SAFETY: The name is a C string.
    let count = unsafe { control!("count"(name.as_ptr()) -> u64) };
    assert_ne!(count, u64::MAX, "the stand-in does not count {what}");
    count
}

pub(crate) fn inject(fault: &std::ffi::CStr, after: u64) {
    // SAFETY: The name is a C string.
    assert_eq!(unsafe { control!("inject"(fault.as_ptr(), after) -> c_int) }, 0);
}

pub(crate) fn lose_device(device: u32) {
    // SAFETY: It takes only a number.
    assert_eq!(unsafe { control!("lose_device"(device as c_int) -> c_int) }, 0);
}

/// Holds a `CUstream`'s later work until the returned function is called.
pub(crate) fn stall(stream: *mut c_void) -> impl FnOnce() + Send + use<> {
    let mut token = 0u64;
    // SAFETY: The stand-in checks the handle, and the pointer is to a local.
    assert_eq!(unsafe { control!("stall"(stream, &raw mut token) -> c_int) }, 0);
    // SAFETY: It takes only a number.
    move || _ = unsafe { control!("release"(token) -> c_int) }
}
