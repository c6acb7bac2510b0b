//! What a closure on the raw stream is given.

use std::any::Any;
use std::fmt;

use super::{Backend, RawStream, Use};

/// The stream and the buffers of an operation, inside [`Op::run`](crate::Op::run) or
/// [`Op::defer`](crate::Op::defer).
pub struct Context<'a> {
    pub(crate) backend: &'a dyn Backend,
    pub(crate) stream: RawStream,
    pub(crate) views: &'a [Use],
    pub(crate) capturing: bool,
}

impl Context<'_> {
    /// The backend's own view of the stream and the buffers, if the backend is a `B`.
    #[allow(unsafe_code)]
    pub fn native<B: Native>(&self) -> Option<B::View<'_>> {
        let backend = (self.backend as &dyn Any).downcast_ref::<B>()?;
        // SAFETY: This is the backend of the runtime that made the context.
        Some(unsafe { backend.view(self) })
    }

    /// The stream, as its backend knows it.
    pub fn raw_stream(&self) -> RawStream {
        self.stream
    }

    /// Whether the work is being captured into a graph, and so will run later, any number of times.
    pub fn is_capturing(&self) -> bool {
        self.capturing
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("stream", &self.stream).finish_non_exhaustive()
    }
}

/// A backend that shows its own objects to [`Op::run`](crate::Op::run), through [`Context::native`].
pub trait Native: Backend {
    /// The backend's view of one running operation.
    type View<'a>;

    /// Makes the view.
    ///
    /// # Safety
    ///
    /// The context comes from the runtime that owns this backend.
    #[allow(unsafe_code)]
    unsafe fn view<'a>(&'a self, context: &'a Context<'a>) -> Self::View<'a>;
}
