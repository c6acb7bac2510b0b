//! Streams, and the short forms of their operations.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::{check_same_runtime, draft};
use crate::backend::RawStream;
use crate::name::Quoted;
use crate::runtime::{Core, Label, PoolKey, Slot};
use crate::{
    Args, Buffer, Completion, Error, Graph, Grid, Kernel, Name, Op, Pool, Result, Runtime, Signaller,
    Timeline, Transfer,
};

/// A queue of work that a device runs in order. A clone is another handle to the same stream.
///
/// Operations on different streams are ordered wherever they use the same bytes and one of them writes, as if
/// all had run in the order of their submission. Dropping a stream cancels nothing.
#[derive(Clone)]
pub struct Stream(pub(super) Arc<StreamHandle>);

pub(super) struct StreamHandle {
    runtime: Runtime,
    name: Name,
    pub slot: Slot,
    pub raw: RawStream,
    /// A launch needs a closer look if an argument's offset has one of these bits.
    pub unusual_offsets: usize,
    pub pool: PoolKey,
    pub is_adopted: bool,
    /// For a handle from `with_pool`: the one that closes the stream, and the pool that it keeps open.
    borrowed: Option<(Stream, Pool)>,
}

impl Drop for StreamHandle {
    fn drop(&mut self) {
        if self.borrowed.is_none() {
            self.runtime.core.close_stream(self.slot);
        }
    }
}

impl Stream {
    pub(super) fn new(
        runtime: Runtime,
        name: Name,
        (slot, raw, pool): (Slot, RawStream, PoolKey),
        is_adopted: bool,
    ) -> Self {
        let device = &runtime.devices()[raw.device() as usize];
        let unusual_offsets = if device.whole_objects { usize::MAX } else { device.argument_alignment - 1 };
        Self(Arc::new(StreamHandle {
            runtime,
            name,
            slot,
            raw,
            unusual_offsets,
            pool,
            is_adopted,
            borrowed: None,
        }))
    }

    /// Another handle to the same stream, which allocates from `pool` and not from its device's own.
    pub fn with_pool(&self, pool: &Pool) -> Result<Self> {
        check_same_runtime(self.core(), pool.core(), "pool")?;
        if pool.device() != self.device() {
            return Err(Error::invalid(format!(
                "pool {} is on device {}, and stream {} on device {}",
                Quoted(pool.name()),
                pool.device(),
                Quoted(self.name()),
                self.device()
            )));
        }
        let first = self.0.borrowed.as_ref().map_or(self, |(first, _)| first).clone();
        let (runtime, name, borrowed) =
            (self.0.runtime.clone(), self.0.name.clone(), Some((first, pool.clone())));
        Ok(Self(Arc::new(StreamHandle { runtime, name, pool: pool.0.key, borrowed, ..*self.0 })))
    }

    #[inline]
    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.runtime.core
    }

    /// The runtime that it belongs to.
    pub fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> u32 {
        self.0.raw.device()
    }

    /// Starts a named operation, which can declare accesses, wait, signal and run any library's call.
    #[track_caller]
    pub fn op(&self, name: impl Into<Name>) -> Op<'_> {
        Op::new(self, Label::new(name))
    }

    /// Launches a kernel. Its accesses come from its arguments: `(x.read(), y.write(), 2.0f32)`.
    ///
    /// # Safety
    ///
    /// The arguments match the kernel's parameters, and on this grid the kernel touches only the elements
    /// that they declare, in the way that they declare.
    #[inline]
    #[track_caller]
    #[allow(unsafe_code)]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<Completion> {
        let label = Label::new(kernel.name().clone());
        draft::launch(self, &label, kernel, grid, args)
    }

    /// Copies a buffer to another of the same length. One of the two may be on another device.
    #[track_caller]
    pub fn copy<T: Pod>(&self, from: &Buffer<T>, to: &Buffer<T>) -> Result<Completion> {
        self.op("copy").copy(from, to)
    }

    /// Sets every element to `value`, which may have up to 128 bytes, or more if they repeat.
    #[track_caller]
    pub fn fill<T: Pod>(&self, to: &Buffer<T>, value: T) -> Result<Completion> {
        self.op("fill").fill(to, value)
    }

    /// Makes a buffer with a copy of `data`. The data is staged during the call, and sent asynchronously.
    #[track_caller]
    pub fn upload<T: Pod>(&self, data: impl AsRef<[T]>) -> Result<Buffer<T>> {
        let data = data.as_ref();
        let buffer = self.alloc(data.len())?;
        self.upload_to(data, &buffer)?;
        Ok(buffer)
    }

    /// As [`upload`](Self::upload), but waits for other buffers to be dropped as
    /// [`alloc_timeout`](Self::alloc_timeout) does. The timeout also covers the wait for room on the stream.
    #[track_caller]
    pub fn upload_timeout<T: Pod>(&self, data: impl AsRef<[T]>, timeout: Duration) -> Result<Buffer<T>> {
        let (data, start) = (data.as_ref(), self.core().now());
        let buffer = self.alloc_timeout(data.len(), timeout)?;
        let left = timeout.saturating_sub(self.core().now().saturating_sub(start));
        self.op("upload").admitted_within(left).upload_to(data, &buffer)?;
        Ok(buffer)
    }

    /// As [`upload`](Self::upload), into a buffer of the same length.
    #[track_caller]
    pub fn upload_to<T: Pod>(&self, data: impl AsRef<[T]>, to: &Buffer<T>) -> Result<Completion> {
        self.op("upload").upload_to(data, to)
    }

    /// Starts copying a buffer to the host.
    #[track_caller]
    pub fn download<T: Pod>(&self, from: &Buffer<T>) -> Result<Transfer<Vec<T>>> {
        self.op("download").download(from)
    }

    /// Launches a graph as one operation, with all the accesses that were captured in it.
    #[track_caller]
    pub fn launch_graph(&self, graph: &Graph) -> Result<Completion> {
        self.op(graph.name().clone()).launch_graph(graph)
    }

    /// Holds back later work on this stream until a timeline reaches `value`.
    ///
    /// If the timeline fails, only this operation fails: to fail work with it, use [`Op::wait`].
    #[track_caller]
    pub fn wait(&self, timeline: &Timeline, value: u64) -> Result<Completion> {
        self.op("wait").wait(timeline, value).submit()
    }

    /// Raises a timeline to `value` once the earlier work on this stream has finished, or failed. To fail the
    /// timeline with some work, use [`Op::signal`].
    #[track_caller]
    pub fn signal(&self, signaller: &Signaller, value: u64) -> Result<Completion> {
        self.op("signal").signal(signaller, value).submit()
    }

    /// Waits for all the work submitted so far. Returns the first failure since the last call, if any.
    pub fn synchronize(&self) -> Result<()> {
        self.core().synchronize_stream(self.0.slot)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("name", &self.name()).field("device", &self.device()).finish()
    }
}
