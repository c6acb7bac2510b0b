//! Why the simulated driver refused a call.

use std::panic::Location;

use tidelock::ErrorKind;

/// The result of a call into the simulated driver.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A driver's error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Code {
    /// A size, range, rank or device number makes no sense.
    InvalidValue,
    /// The object was destroyed, or belongs to another driver or device.
    InvalidHandle,
    /// The device's capacity is used up, or [`Fault::Alloc`](crate::Fault::Alloc) struck.
    OutOfMemory,
    /// [`Fault::Launch`](crate::Fault::Launch) struck. That launch never happened.
    LaunchRefused,
    /// The device has failed for good (C43).
    DeviceLost,
    /// An event that was asked for its time has not finished.
    NotReady,
    /// A callback or a kernel's body called the driver (C16).
    InCallback,
    /// The process has begun to exit (C46).
    Exited,
    /// The wait cannot end, and there is no other thread to end it.
    Deadlock,
    /// The profile has no such call.
    Unsupported,
    /// A capture was begun twice, or ended without having begun.
    IllegalState,
    /// The call is not allowed during a capture (C56, C57).
    CaptureUnsupported,
    /// An earlier violation ruined the capture (C59).
    CaptureInvalidated,
    /// The wait would join two captures (C54).
    CaptureMerge,
    /// The capture began on another stream (C53).
    CaptureUnmatched,
    /// A stream of the capture was not joined back (C54).
    CaptureUnjoined,
    /// The event was recorded outside the capture (C55).
    CaptureIsolation,
    /// The default stream was used while a blocking stream is captured (C56).
    CaptureImplicit,
    /// The event was last recorded in a capture (C56).
    CapturedEvent,
    /// The capture began on another thread (C53).
    CaptureWrongThread,
}

/// A refused call. `?` turns it into a [`tidelock::Error`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
    /// For a lost device: the command that was at fault, and the message without it.
    culprit: Option<Box<(Culprit, String)>>,
}

/// A command's name, and where it was submitted.
pub(crate) type Culprit = (tidelock::Name, Option<&'static Location<'static>>);

impl Error {
    #[cold]
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), culprit: None }
    }

    pub(crate) fn loss(device: u32, cause: &str, culprit: Option<Culprit>) -> Self {
        let lost = |who: &str| format!("device {device} is lost: {who}{cause}");
        let message = match &culprit {
            Some((name, Some(site))) => lost(&format!("`{name}` at {site} ", name = name.escape_debug())),
            Some((name, None)) => lost(&format!("`{name}` ", name = name.escape_debug())),
            None => lost(""),
        };
        Self {
            code: Code::DeviceLost,
            message,
            culprit: culprit.map(|culprit| Box::new((culprit, lost("its body ")))),
        }
    }

    /// What a real driver would return.
    pub fn code(&self) -> Code {
        self.code
    }
}

impl From<Error> for tidelock::Error {
    fn from(error: Error) -> Self {
        let kind = match error.code {
            Code::InvalidValue | Code::InvalidHandle => ErrorKind::InvalidArgument,
            Code::OutOfMemory => ErrorKind::OutOfMemory,
            Code::DeviceLost => ErrorKind::DeviceLost,
            Code::Exited => ErrorKind::ShutDown,
            Code::Deadlock => ErrorKind::Deadlock,
            Code::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::Driver,
        };
        match error.culprit.as_deref() {
            Some(((name, Some(site)), message)) => {
                Self::new(kind, Error::new(error.code, message)).at(name, site)
            }
            _ => Self::new(kind, error),
        }
    }
}
