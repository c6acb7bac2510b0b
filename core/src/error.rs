//! One error type for refused calls and failed operations.

use std::error::Error as StdError;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::Name;
use crate::name::Quoted;

/// The result of a call into tidelock.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A line of the user's program.
pub(crate) type Site = &'static Location<'static>;

pub(crate) type Cause = Arc<dyn StdError + Send + Sync>;

/// What went wrong, broadly. The message has the evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call makes no sense: a foreign handle, a range out of bounds, a stated limit passed.
    InvalidArgument,
    /// Device or host memory, or its budget, is used up.
    OutOfMemory,
    /// A wait ran out of time. The work goes on, and the message says what it waits for.
    Timeout,
    /// A wait can never end.
    Deadlock,
    /// The last signaller or promise was dropped before it delivered.
    Abandoned,
    /// A closure panicked.
    Panicked,
    /// The driver refused one call. The device is still usable.
    Driver,
    /// The device has failed for good.
    DeviceLost,
    /// A library, driver or device is missing. The message says what to install.
    Unavailable,
    /// This backend cannot do that.
    Unsupported,
    /// The call is not allowed while a graph is being captured.
    Capturing,
    /// Something else is using the object now; the call may succeed later.
    Busy,
    /// The runtime was shut down, or the process is exiting.
    ShutDown,
    /// The process was forked after the driver was loaded.
    Forked,
    /// An error of the user's own, from [`Error::other`].
    Other,
}

/// A refused call, or the first cause of a failed operation. Cheap to clone.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Inner);

#[derive(Clone, Debug)]
struct Inner(Arc<Details>);

#[derive(Debug)]
struct Details {
    kind: ErrorKind,
    cause: Cause,
    origin: Origin,
    /// It is the reason for presuming that a device is lost.
    presumed: bool,
}

/// A message lists this many of the operations that may have been at fault.
const SUSPECTS_SHOWN: usize = 8;

#[derive(Debug)]
enum Origin {
    Unknown,
    Operation(Name, Site),
    /// One of these, or none of ours if there are none.
    Among(Vec<(Name, Site)>),
}

impl Error {
    /// An error of the given kind, from a message or from another error.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self(Inner(Arc::new(Details {
            kind,
            cause: cause.into().into(),
            origin: Origin::Unknown,
            presumed: false,
        })))
    }

    /// An error of the user's own. [`Error::downcast_ref`] gives it back.
    pub fn other(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::new(ErrorKind::Other, cause)
    }

    /// What went wrong, broadly.
    pub fn kind(&self) -> ErrorKind {
        self.0.0.kind
    }

    /// The name of the operation that failed first, if an operation did and it is known which.
    pub fn operation(&self) -> Option<&str> {
        if let Origin::Operation(name, _) = &self.0.0.origin { Some(name) } else { None }
    }

    /// Where the operation that failed first was submitted.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        if let Origin::Operation(_, site) = self.0.0.origin { Some(site) } else { None }
    }

    /// The error that this one was made from, if it is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.0.0.cause.downcast_ref()
    }

    pub(crate) fn cause(&self) -> &Cause {
        &self.0.0.cause
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message.into())
    }

    /// For backends: names the operation that failed, unless an earlier one is named already.
    #[cold]
    #[must_use]
    pub fn at(self, name: &Name, location: &'static Location<'static>) -> Self {
        self.with_origin(Origin::Operation(name.clone(), location))
    }

    /// As `at`, where any of several operations may have been at fault.
    pub(crate) fn among(self, suspects: Vec<(Name, Site)>) -> Self {
        match &suspects[..] {
            [(name, site)] => self.at(name, site),
            _ => self.with_origin(Origin::Among(suspects)),
        }
    }

    /// Whether it is the driver's word that a device's work is over.
    pub(crate) fn proves_loss(&self) -> bool {
        self.kind() == ErrorKind::DeviceLost && !self.0.0.presumed
    }

    /// This, as the reason for giving up on a device.
    pub(crate) fn into_loss(self) -> Self {
        if matches!(self.kind(), ErrorKind::DeviceLost | ErrorKind::ShutDown) {
            return self;
        }
        let (kind, cause) = (ErrorKind::DeviceLost, self.cause().clone());
        Self(Inner(Arc::new(Details { kind, cause, origin: Origin::Unknown, presumed: true })))
    }

    fn with_origin(self, origin: Origin) -> Self {
        let Details { kind, cause, origin: Origin::Unknown, presumed } = &*self.0.0 else { return self };
        Self(Inner(Arc::new(Details { kind: *kind, cause: cause.clone(), origin, presumed: *presumed })))
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { cause, origin, presumed, .. } = &*self.0;
        if *presumed {
            f.write_str(
                "the device is presumed lost, and its memory is held until its work is seen to finish: ",
            )?;
        }
        match origin {
            Origin::Operation(name, site) => write!(f, "{} at {site} failed: {cause}", Quoted(name)),
            Origin::Among(suspects) if !suspects.is_empty() => {
                write!(
                    f,
                    "{cause}\n  the driver does not say which operation was at fault; these were unfinished:"
                )?;
                suspects
                    .iter()
                    .take(SUSPECTS_SHOWN)
                    .try_for_each(|(name, site)| write!(f, "\n  {} at {site}", Quoted(name)))?;
                match suspects.len().saturating_sub(SUSPECTS_SHOWN) {
                    0 => Ok(()),
                    more => write!(f, "\n  and {more} more"),
                }
            }
            _ => cause.fmt(f),
        }
    }
}

impl StdError for Inner {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.source()
    }
}

// `main` and `unwrap` print this form, so it has to be readable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

/// A refused call that gives back the value it would have consumed. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Refused<T> {
    /// Why the call was refused.
    pub error: Error,
    /// The value, unchanged.
    pub value: T,
}

impl<T> Refused<T> {
    /// Pairs an error with the value to give back.
    pub fn new(error: Error, value: T) -> Self {
        Self { error, value }
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}
