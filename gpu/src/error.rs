//! The errors that both backends raise.

use tidelock::backend::Backend;
use tidelock::{Error, ErrorKind, Result, Runtime};

/// A driver call that failed. [`Error::downcast_ref`] finds it inside a [`tidelock::Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} returned {name} ({code}){}{detail}", if detail.is_empty() { "" } else { ": " })]
pub struct DriverError {
    pub(crate) call: &'static str,
    pub(crate) code: i32,
    pub(crate) name: String,
    pub(crate) detail: String,
}

impl DriverError {
    /// The driver's function, such as `cuLaunchKernel`. A fault in earlier work can surface from any call. Where
    /// the function is unknown, this names the source instead, such as `cudarc`.
    pub fn call(&self) -> &'static str {
        self.call
    }

    /// The `CUresult` or OpenCL status.
    pub fn code(&self) -> i32 {
        self.code
    }
}

/// Adds what the backend knows, such as a compiler's log, to a driver's error.
#[cold]
pub(crate) fn explained(error: Error, detail: String) -> Error {
    match error.downcast_ref::<DriverError>() {
        Some(cause) => Error::new(error.kind(), DriverError { detail, ..cause.clone() }),
        None => error,
    }
}

#[cold]
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message.into())
}

#[cold]
pub(crate) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message.into())
}

#[cold]
pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message.into())
}

/// The runtime's backend, which the caller needs to be the one called `name`.
pub(crate) fn backend_of<'a, B: Backend>(runtime: &'a Runtime, name: &str) -> Result<&'a B> {
    runtime.backend().ok_or_else(|| {
        invalid(format!("this needs the {name} backend, and the runtime has {}", runtime.backend_name()))
    })
}

/// A device that safe code has named.
pub(crate) fn device_at<D>(devices: &[D], index: u32) -> Result<&D> {
    let absent = || invalid(format!("there is no device {index} among {}", devices.len()));
    devices.get(index as usize).ok_or_else(absent)
}
