//! CUDA's result codes.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};

use tidelock_sim::driver::{self, Code};

pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! statuses {
    ($($name:ident = $number:literal, $text:literal;)*) => {
        $(#[allow(dead_code, reason = "some are here only to be named")] pub const $name: u32 = $number;)*

        /// The code's name and description.
        pub fn describe(status: u32) -> Option<[&'static CStr; 2]> {
            let name = match status {
                0 => return Some([c"CUDA_SUCCESS", c"no error"]),
                $($number => [concat!("CUDA_ERROR_", stringify!($name), "\0"), concat!($text, "\0")],)*
                _ => return None,
            };
            Some(name.map(|text| CStr::from_bytes_until_nul(text.as_bytes()).unwrap_or_default()))
        }
    };
}

statuses! {
    INVALID_VALUE = 1, "invalid argument";
    OUT_OF_MEMORY = 2, "out of memory";
    NOT_INITIALIZED = 3, "the driver is not initialised";
    DEINITIALIZED = 4, "the driver is shutting down";
    STUB_LIBRARY = 34, "the driver is a stub library";
    NO_DEVICE = 100, "there is no device";
    INVALID_DEVICE = 101, "there is no such device";
    INVALID_IMAGE = 200, "the module's image is invalid";
    INVALID_CONTEXT = 201, "there is no valid context";
    UNSUPPORTED_LIMIT = 215, "there is no such limit";
    INVALID_PTX = 218, "the PTX cannot be read";
    FILE_NOT_FOUND = 301, "the file cannot be read";
    INVALID_HANDLE = 400, "invalid handle";
    ILLEGAL_STATE = 401, "the object is in the wrong state for this call";
    NOT_FOUND = 500, "there is no symbol of that name";
    NOT_READY = 600, "the work has not finished";
    ILLEGAL_ADDRESS = 700, "a kernel used an illegal address";
    LAUNCH_OUT_OF_RESOURCES = 701, "the launch needs too many resources";
    LAUNCH_TIMEOUT = 702, "a kernel did not end";
    PEER_ACCESS_ALREADY_ENABLED = 704, "peer access is already enabled";
    PEER_ACCESS_NOT_ENABLED = 705, "peer access is not enabled";
    CONTEXT_IS_DESTROYED = 709, "the context was destroyed";
    ASSERT = 710, "a kernel failed an assertion";
    HOST_MEMORY_ALREADY_REGISTERED = 712, "the memory is already registered";
    HOST_MEMORY_NOT_REGISTERED = 713, "the memory is not registered";
    MISALIGNED_ADDRESS = 716, "a kernel used a misaligned address";
    LAUNCH_FAILED = 719, "a kernel failed";
    NOT_PERMITTED = 800, "the call is not permitted here";
    NOT_SUPPORTED = 801, "the simulated driver does not support this call";
    SYSTEM_DRIVER_MISMATCH = 803, "the driver's library and kernel module differ";
    STREAM_CAPTURE_UNSUPPORTED = 900, "the call is not allowed during a capture";
    STREAM_CAPTURE_INVALIDATED = 901, "an earlier error ruined the capture";
    STREAM_CAPTURE_MERGE = 902, "the call would join two captures";
    STREAM_CAPTURE_UNMATCHED = 903, "the capture began on another stream";
    STREAM_CAPTURE_UNJOINED = 904, "the capture has work that was not joined";
    STREAM_CAPTURE_ISOLATION = 905, "the call would depend on work outside the capture";
    STREAM_CAPTURE_IMPLICIT = 906, "the default stream would depend on a capture";
    CAPTURED_EVENT = 907, "the event was last recorded in a capture";
    STREAM_CAPTURE_WRONG_THREAD = 908, "the capture began on another thread";
    UNKNOWN = 999, "unknown error";
}

/// What every call returns once the devices are lost (C43).
pub static STICKY: AtomicU32 = AtomicU32::new(ILLEGAL_ADDRESS);

/// Not one of CUDA's: no thread can go on.
pub const DEADLOCK: u32 = u32::MAX;

/// A call that did not succeed.
#[derive(Clone, Debug)]
pub struct Error {
    pub status: u32,
    /// What the program did wrong. `None` for an answer that a correct program can get.
    pub misuse: Option<String>,
    /// Why a module cannot be loaded.
    pub log: String,
}

/// A code that a correct program can get.
pub fn answer(status: u32) -> Error {
    Error { status, misuse: None, log: String::new() }
}

/// A code that shows a mistake in the program.
pub fn misuse(status: u32, what: impl Into<String>) -> Error {
    Error { misuse: Some(what.into()), ..answer(status) }
}

/// A call, or a use of one, that the library lacks.
pub fn not_supported(what: &str) -> Error {
    misuse(NOT_SUPPORTED, what)
}

/// Refuses an argument unless `holds`.
pub fn require(holds: bool, what: &str) -> Result {
    if holds { Ok(()) } else { Err(misuse(INVALID_VALUE, what)) }
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Self {
        let status = match error.code() {
            Code::OutOfMemory => return answer(OUT_OF_MEMORY),
            Code::LaunchRefused => return answer(LAUNCH_OUT_OF_RESOURCES),
            Code::DeviceLost => return answer(STICKY.load(Ordering::Relaxed)),
            Code::NotReady => return answer(NOT_READY),
            Code::Deadlock => DEADLOCK,
            Code::Unsupported => NOT_SUPPORTED,
            Code::InvalidValue => INVALID_VALUE,
            Code::InvalidHandle => INVALID_HANDLE,
            Code::InCallback => NOT_PERMITTED,
            Code::Exited => DEINITIALIZED,
            Code::IllegalState => ILLEGAL_STATE,
            Code::CaptureUnsupported => STREAM_CAPTURE_UNSUPPORTED,
            Code::CaptureInvalidated => STREAM_CAPTURE_INVALIDATED,
            Code::CaptureMerge => STREAM_CAPTURE_MERGE,
            Code::CaptureUnmatched => STREAM_CAPTURE_UNMATCHED,
            Code::CaptureUnjoined => STREAM_CAPTURE_UNJOINED,
            Code::CaptureIsolation => STREAM_CAPTURE_ISOLATION,
            Code::CaptureImplicit => STREAM_CAPTURE_IMPLICIT,
            Code::CapturedEvent => CAPTURED_EVENT,
            Code::CaptureWrongThread => STREAM_CAPTURE_WRONG_THREAD,
            _ => UNKNOWN,
        };
        misuse(status, error.to_string())
    }
}
