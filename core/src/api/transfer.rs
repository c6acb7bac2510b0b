//! Copies between host and device.
//!
//! The engine owns the host memory of a transfer until it has finished, and no handle borrows it meanwhile. So
//! safe code can neither touch nor free it, even by forgetting a handle (P11).

use std::fmt;
use std::marker::PhantomData;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use bytemuck::Pod;

use super::check_same_runtime;
use super::draft::Draft;
use super::op::check_lengths;
use super::pinned::{Staging, zeroed};
use crate::engine::{Task, TransferKey};
use crate::runtime::Core;
use crate::{
    Access, Buffer, Completion, CompletionFuture, Error, ErrorKind, Op, Pinned, Refused, Result, Stream,
};

impl Draft<'_> {
    /// Submits a transfer of the access that was added last. If it is refused, `host` keeps its memory.
    fn transfer(
        &mut self,
        device: &Access<'_>,
        host: &mut Staging,
        claim: Option<TransferKey>,
    ) -> Result<Completion> {
        let Some(block) = host.block.take_if(|_| device.bytes > 0) else {
            return self.submit(&mut Task::Nothing);
        };
        let mut task = Task::Transfer {
            download: !device.mode.writes(),
            device: device.view().region,
            host: block,
            claim,
        };
        let submitted = self.submit(&mut task);
        if let Task::Transfer { host: block, .. } = task {
            host.block = Some(block);
        }
        submitted
    }

    pub(super) fn upload(&mut self, bytes: &[u8], to: &Access<'_>) -> Result<Completion> {
        let mut host = Staging::new(self.stream.core(), bytes.len())?;
        host.bytes_mut().copy_from_slice(bytes);
        self.transfer(to, &mut host, None)
    }

    /// Submits a transfer whose host memory the caller gets back.
    fn round_trip<R>(
        &mut self,
        device: &Access<'_>,
        host: &mut Staging,
        finish: Finish<R>,
    ) -> Result<Transfer<R>> {
        let core = self.stream.core();
        check_same_runtime(core, &host.core, "pinned memory")?;
        let claim = Claim { core: core.clone(), key: core.lock()?.engine.add_claim(), bytes: device.bytes };
        let completion = self.transfer(device, host, Some(claim.key))?;
        Ok(Transfer { completion, claim, finish })
    }
}

fn to_vec<T: Pod>(host: Staging, len: usize) -> Result<Vec<T>> {
    let mut elements = zeroed(len)?;
    if !host.bytes().is_empty() {
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(host.bytes());
    }
    Ok(elements)
}

impl Op<'_> {
    /// As [`Stream::upload_to`].
    pub fn upload_to<T: Pod>(self, data: impl AsRef<[T]>, to: &Buffer<T>) -> Result<Completion> {
        let (data, to_all) = (data.as_ref(), to.overwrite());
        check_lengths(data.len(), to.len())?;
        self.finish(|draft| {
            draft.add(&to_all)?;
            draft.upload(bytemuck::try_cast_slice(data).unwrap_or_default(), &to_all)
        })
    }

    /// As [`Stream::download`].
    pub fn download<T: Pod>(self, from: &Buffer<T>) -> Result<Transfer<Vec<T>>> {
        self.finish(|draft| {
            draft.add(&from.read())?;
            let mut host = Staging::new(draft.stream.core(), from.region().len)?;
            draft.round_trip(&from.read(), &mut host, Finish { convert: to_vec, copied: Some(from.len()) })
        })
    }

    /// As [`Stream::upload_pinned`].
    pub fn upload_pinned<T: Pod>(self, from: Pinned<T>, to: &Buffer<T>) -> PinnedResult<T> {
        let lengths = check_lengths(from.len(), to.len());
        self.move_pinned(lengths, from, &to.overwrite())
    }

    /// As [`Stream::download_pinned`].
    pub fn download_pinned<T: Pod>(self, from: &Buffer<T>, to: Pinned<T>) -> PinnedResult<T> {
        let lengths = check_lengths(from.len(), to.len());
        self.move_pinned(lengths, to, &from.read())
    }

    fn move_pinned<T>(
        self,
        lengths: Result<()>,
        mut host: Pinned<T>,
        device: &Access<'_>,
    ) -> PinnedResult<T> {
        let finish =
            Finish { convert: |memory, _| Ok(Pinned { memory, element: PhantomData }), copied: None };
        let submitted = self.finish(|draft| {
            lengths?;
            draft.add(device)?;
            draft.round_trip(device, &mut host.memory, finish)
        });
        submitted.map_err(|error| Refused::new(error, host))
    }
}

type PinnedResult<T> = Result<Transfer<Pinned<T>>, Refused<Pinned<T>>>;

impl Stream {
    /// Starts copying pinned memory to a buffer of the same length. The transfer gives the memory back.
    #[track_caller]
    pub fn upload_pinned<T: Pod>(&self, from: Pinned<T>, to: &Buffer<T>) -> PinnedResult<T> {
        self.op("upload").upload_pinned(from, to)
    }

    /// Starts copying a buffer to pinned memory of the same length. The transfer gives the memory back.
    #[track_caller]
    pub fn download_pinned<T: Pod>(&self, from: &Buffer<T>, to: Pinned<T>) -> PinnedResult<T> {
        self.op("download").download_pinned(from, to)
    }
}

/// The right to a transfer's host memory once it has finished.
struct Claim {
    core: Arc<Core>,
    key: TransferKey,
    bytes: usize,
}

impl Claim {
    fn redeem(&self, brief: bool) -> Result<Staging> {
        if self.bytes == 0 {
            return Ok(Staging { core: self.core.clone(), block: None, brief: false });
        }
        let mut locked = self.core.lock()?;
        // The driver may have unmapped its pinned memory by now (C46).
        locked.check_not_exited()?;
        let block = locked.engine.take_claim(self.key);
        if brief && block.is_some() {
            locked.begin_call();
        }
        drop(locked);
        let gone = || {
            Error::new(
                ErrorKind::ShutDown,
                "the transfer's memory is gone: it was taken already, or released by shutdown",
            )
        };
        Ok(Staging::from_block(&self.core, block.ok_or_else(gone)?, brief))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.core.on_drop(|locked| {
            if let Some(block) = locked.engine.take_claim(self.key) {
                locked.engine.give_back_host(block);
            }
        });
    }
}

struct Finish<R> {
    convert: fn(Staging, usize) -> Result<R>,
    /// The number of elements to copy out, if the value is not the memory itself.
    copied: Option<usize>,
}

/// A copy between host and device that ends by giving a value. It can be waited for or awaited. Dropping it
/// cancels nothing, and its host memory goes back to the pool when the copy ends.
#[must_use = "wait for a transfer, or await it, to get its value"]
pub struct Transfer<R> {
    completion: Completion,
    claim: Claim,
    finish: Finish<R>,
}

impl<R> Transfer<R> {
    /// The copy's completion, for timeouts, queries and callbacks.
    pub fn completion(&self) -> &Completion {
        &self.completion
    }

    /// Waits for the copy, and gives its value.
    pub fn wait(self) -> Result<R> {
        self.completion.wait()?;
        self.value()
    }

    fn value(&self) -> Result<R> {
        let Finish { convert, copied } = self.finish;
        convert(self.claim.redeem(copied.is_some())?, copied.unwrap_or(0))
    }
}

impl<R> fmt::Debug for Transfer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("bytes", &self.claim.bytes).finish_non_exhaustive()
    }
}

impl<R> IntoFuture for Transfer<R> {
    type Output = Result<R>;
    type IntoFuture = TransferFuture<R>;

    fn into_future(self) -> TransferFuture<R> {
        TransferFuture { done: self.completion.clone().into_future(), transfer: self }
    }
}

/// An awaited [`Transfer`]. It works on any executor, and is safe to drop at any moment.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct TransferFuture<R> {
    done: CompletionFuture,
    transfer: Transfer<R>,
}

impl<R> Future for TransferFuture<R> {
    type Output = Result<R>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<R>> {
        let Self { done, transfer } = self.get_mut();
        Pin::new(done).poll(context).map(|done| done.and_then(|()| transfer.value()))
    }
}
