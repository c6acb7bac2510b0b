//! What a closure on the raw stream is given.

use std::any::Any;
use std::fmt;

use crate::backend::{Backend, Native, RawStream, Region};
use crate::engine::Use;
use crate::{Buffer, Error, Result};

/// The stream and the buffers of an operation, inside [`Op::run`](crate::Op::run) or
/// [`Op::defer`](crate::Op::defer).
pub struct Context<'a> {
    backend: &'a dyn Backend,
    stream: RawStream,
    views: &'a [Use],
    capturing: bool,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        backend: &'a dyn Backend,
        stream: RawStream,
        views: &'a [Use],
        capturing: bool,
    ) -> Self {
        Self { backend, stream, views, capturing }
    }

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

    /// Where a buffer lies, if the operation declared it, or a buffer that it is a slice of.
    pub fn region<T>(&self, buffer: &Buffer<T>) -> Result<Region> {
        self.declared(buffer, false)
    }

    /// As [`region`](Self::region), if the operation declared that it writes the buffer.
    pub fn region_mut<T>(&self, buffer: &Buffer<T>) -> Result<Region> {
        self.declared(buffer, true)
    }

    fn declared<T>(&self, buffer: &Buffer<T>, writes: bool) -> Result<Region> {
        let wanted = buffer.read().view();
        let ours = std::ptr::addr_eq(&*buffer.handle.core.backend, self.backend);
        let covers = |view: &Use| {
            let within = view.start <= wanted.start && wanted.range().end <= view.range().end;
            view.buffer == wanted.buffer && within && (view.mode.writes() || !writes)
        };
        if ours && self.views.iter().any(covers) {
            return Ok(wanted.region);
        }
        let verb = if writes { "writes" } else { "reads" };
        Err(Error::invalid(format!("the operation did not declare that it {verb} this buffer")))
    }
}

impl fmt::Debug for Context<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("stream", &self.stream).finish_non_exhaustive()
    }
}
