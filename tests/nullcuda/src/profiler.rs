//! The least of a profiler: NVTX attaches it, and it logs each range as `<name>`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::Mutex;

/// NVTX's numbers for its table of callbacks, its core module, and two functions there.
const CALLBACKS: u32 = 1;
const CORE: c_int = 1;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

static LOG: Mutex<String> = Mutex::new(String::new());

#[repr(C)]
pub struct Callbacks {
    bytes: usize,
    function_table: unsafe extern "C" fn(c_int, *mut *mut *mut *const c_void, *mut c_uint) -> c_int,
}

unsafe extern "C" fn push(name: *const c_char) -> c_int {
    // SAFETY: NVTX passes on its caller's C string.
    LOG.lock().unwrap().extend(["<", &unsafe { CStr::from_ptr(name) }.to_string_lossy()]);
    0
}

extern "C" fn pop() -> c_int {
    LOG.lock().unwrap().push('>');
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn InitializeInjectionNvtx2(
    export: unsafe extern "C" fn(u32) -> *const Callbacks,
) -> c_int {
    let (mut table, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: NVTX gives a table of the addresses of its function pointers, for a profiler to set.
    unsafe {
        ((*export(CALLBACKS)).function_table)(CORE, &mut table, &mut len);
        **table.add(RANGE_PUSH_A) = push as *const c_void;
        **table.add(RANGE_POP) = pop as *const c_void;
    }
    1
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tidelock_ranges(text: *mut u8, room: usize) -> usize {
    let log = LOG.lock().unwrap();
    let len = log.len().min(room);
    // SAFETY: The caller has `room` bytes at `text`.
    unsafe { text.copy_from(log.as_ptr(), len) };
    len
}
