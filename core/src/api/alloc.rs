//! Allocation on a stream.

use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use bytemuck::Pod;

use super::buffer::BufferHandle;
use super::bytes_of;
use crate::error::Site;
use crate::runtime::{Allocated, Pending, Place, Request, Room};
use crate::{Buffer, Result, Stream};

impl Stream {
    /// Allocates `len` elements with unspecified values from this handle's [pool](Self::with_pool).
    ///
    /// Any stream may use the buffer; this one is least likely to have to wait for its memory. When memory is
    /// short, the call waits for what has been freed already, asks the runtime's
    /// [handler](crate::RuntimeBuilder::on_out_of_memory), and then fails.
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_with(len, Room::Freed)
    }

    /// As [`alloc`](Self::alloc), but fails rather than make this thread or this stream wait for other work.
    #[track_caller]
    pub fn try_alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_with(len, Room::Now)
    }

    /// As [`alloc`](Self::alloc), but waits up to `timeout` for other buffers to be dropped.
    #[track_caller]
    pub fn alloc_timeout<T: Pod>(&self, len: usize, timeout: Duration) -> Result<Buffer<T>> {
        self.alloc_with(len, Room::Dropped(Some(timeout)))
    }

    /// As [`alloc`](Self::alloc), but a future that waits for other buffers to be dropped.
    #[track_caller]
    pub fn alloc_async<T: Pod>(&self, len: usize) -> AllocFuture<T> {
        AllocFuture {
            stream: self.clone(),
            len,
            site: Location::caller(),
            pending: Pending::default(),
            place: Place::default(),
            element: PhantomData,
        }
    }

    #[inline]
    #[track_caller]
    fn alloc_with<T>(&self, len: usize, room: Room) -> Result<Buffer<T>> {
        let request = self.request::<T>(len, Location::caller())?;
        self.core().alloc(request, room).map(|allocated| self.wrap(allocated, len))
    }

    #[inline]
    fn request<T>(&self, len: usize, site: Site) -> Result<Request> {
        Ok(Request {
            slot: self.0.slot,
            device: self.device(),
            pool: self.0.pool,
            bytes: bytes_of::<T>(len)?,
            site,
        })
    }

    #[inline]
    fn wrap<T>(&self, (key, region): Allocated, len: usize) -> Buffer<T> {
        Buffer::new(BufferHandle::new(self.core(), key, region), len)
    }
}

/// An allocation that waits for room, from [`Stream::alloc_async`]. Dropping it allocates nothing.
///
/// From its first poll it has a place in its pool's queue, and memory may be set aside for it.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct AllocFuture<T> {
    stream: Stream,
    len: usize,
    site: Site,
    pending: Pending,
    place: Place,
    element: PhantomData<fn() -> T>,
}

impl<T> Future for AllocFuture<T> {
    type Output = Result<Buffer<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        let Self { stream, len, site, pending, place, .. } = self.get_mut();
        let request = stream.request::<T>(*len, site)?;
        let polled = stream.core().poll_alloc(pending, context.waker(), request, place);
        polled.map_ok(|allocated| stream.wrap(allocated, *len))
    }
}

impl<T> Drop for AllocFuture<T> {
    fn drop(&mut self) {
        self.stream.core().cancel_alloc(&mut self.pending, &mut self.place);
    }
}
