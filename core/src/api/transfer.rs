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
use smallvec::{SmallVec, smallvec};

use super::check_same_runtime;
use super::draft::Draft;
use super::op::check_lengths;
use super::pinned::Staging;
use crate::backend::{Region, Use};
use crate::runtime::{Core, Task, TransferKey, zeroed};
use crate::{
    Access, Buffer, Completion, CompletionFuture, Error, ErrorKind, Op, Pinned, Refused, Result, Stream,
};

/// A larger transfer of ordinary memory is staged in chunks.
const LARGEST_WHOLE: usize = 2 * CHUNK;
/// Large enough to hide the cost of an operation, and small enough to stay in the processor's cache.
const CHUNK: usize = 2 << 20;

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
        let core = self.stream.core();
        let stage = |mut host: Staging, bytes: &[u8]| {
            host.bytes_mut().copy_from_slice(bytes);
            host
        };
        if bytes.len() <= LARGEST_WHOLE {
            return self.transfer(to, &mut stage(Staging::new(core, bytes.len())?, bytes), None);
        }
        // The device copies each chunk while the next is being staged.
        let mut last = None;
        for ((region, completion), bytes) in self.submit_chunks()?.into_iter().zip(bytes.chunks(CHUNK)) {
            supply(
                &completion,
                false,
                region,
                Staging::for_chunk(core, bytes.len()).map(|host| stage(host, bytes)),
                None,
            );
            last = Some(completion);
        }
        core.end_chunks().map(|()| last.expect("there are several chunks"))
    }

    fn download<T: Pod>(&mut self, from: &Buffer<T>) -> Result<Transfer<Vec<T>>> {
        let (core, bytes) = (self.stream.core(), from.home().len);
        let finish = Finish::Copy {
            len: from.len(),
            make: zeroed,
            bytes: |elements| bytemuck::cast_slice_mut(elements),
        };
        if bytes <= LARGEST_WHOLE {
            return self.round_trip(&from.read(), &mut Staging::new(core, bytes)?, finish);
        }
        // The host copies each chunk out while the next is on its way.
        let claims = (0..bytes).step_by(CHUNK).map(|start| Claim::new(core, CHUNK.min(bytes - start)));
        let claims = claims.collect::<Result<Vec<_>>>()?;
        let chunks = self.submit_chunks()?.into_iter().zip(claims).map(|((region, completion), claim)| {
            supply(&completion, true, region, Staging::for_chunk(core, region.len), Some(claim.key));
            (completion, claim)
        });
        let transfer = Transfer { chunks: chunks.collect(), finish };
        core.end_chunks().map(|()| transfer)
    }

    /// Submits a transfer of the access that was added last, as chunks that `supply` must give their memory.
    fn submit_chunks(&mut self) -> Result<Vec<(Region, Completion)>> {
        let (core, whole) = (self.stream.core(), self.uses[self.uses.len() - 1]);
        let chunk = |at| Use {
            start: whole.start + at,
            region: whole.region.part(at, CHUNK.min(whole.region.len - at)),
            ..whole
        };
        let chunks: Vec<_> = (0..whole.region.len).step_by(CHUNK).map(chunk).collect();
        let op = self.submission(&mut [])?;
        let receipts = core.submit_chunks(op, &chunks)?;
        let completions = receipts.into_iter().map(|receipt| Completion { core: core.clone(), receipt });
        Ok(chunks.iter().map(|chunk| chunk.region).zip(completions).collect())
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
        let claim = Claim::new(core, device.bytes)?;
        let completion = self.transfer(device, host, Some(claim.key))?;
        Ok(Transfer { chunks: smallvec![(completion, claim)], finish })
    }
}

fn supply(
    chunk: &Completion,
    download: bool,
    device: Region,
    mut host: Result<Staging>,
    claim: Option<TransferKey>,
) {
    let block =
        host.as_mut().map(|host| host.block.take().expect("it is new")).map_err(|error| error.clone());
    chunk.core.supply(&chunk.receipt, block.map(|host| Task::Transfer { download, device, host, claim }));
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
            draft.download(from)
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
        let finish = Finish::Keep(|memory| Pinned { memory, element: PhantomData });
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
    fn new(core: &Arc<Core>, bytes: usize) -> Result<Self> {
        Ok(Self { core: core.clone(), key: core.add_claim()?, bytes })
    }

    fn redeem(&self, to_copy: bool) -> Result<Staging> {
        if self.bytes == 0 {
            return Ok(Staging { core: self.core.clone(), block: None, call: None });
        }
        let gone = || {
            Error::new(
                ErrorKind::ShutDown,
                "the transfer's memory is gone: it was taken already, or released by shutdown",
            )
        };
        let (block, call) = self.core.redeem(self.key, to_copy)?.ok_or_else(gone)?;
        Ok(Staging::from_block(&self.core, block, call))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.core.release_claim(self.key);
    }
}

/// How a transfer's host memory becomes its value.
enum Finish<R> {
    Keep(fn(Staging) -> R),
    /// The bytes are copied into a new value of `len` elements.
    Copy {
        len: usize,
        make: fn(usize) -> Result<R>,
        bytes: fn(&mut R) -> &mut [u8],
    },
}

/// A copy between host and device that ends by giving a value. It can be waited for or awaited. Dropping it
/// cancels nothing, and its host memory goes back to the pool when the copy ends.
#[must_use = "wait for a transfer, or await it, to get its value"]
pub struct Transfer<R> {
    /// At least one. The last fails if any does.
    chunks: SmallVec<[(Completion, Claim); 1]>,
    finish: Finish<R>,
}

impl<R> Transfer<R> {
    /// The copy's completion, for timeouts, queries and callbacks.
    pub fn completion(&self) -> &Completion {
        &self.chunks[self.chunks.len() - 1].0
    }

    /// Waits for the copy, and gives its value.
    pub fn wait(self) -> Result<R> {
        self.value(Completion::wait)
    }

    /// `arrival` says how each chunk's copy went.
    fn value(&self, arrival: impl Fn(&Completion) -> Result<()>) -> Result<R> {
        match self.finish {
            Finish::Keep(wrap) => {
                arrival(self.completion()).and_then(|()| self.chunks[0].1.redeem(false)).map(wrap)
            }
            Finish::Copy { len, make, bytes } => {
                let mut value = make(len)?;
                for (index, (completion, claim)) in self.chunks.iter().enumerate() {
                    arrival(completion)?;
                    if claim.bytes > 0 {
                        bytes(&mut value)[index * CHUNK..][..claim.bytes]
                            .copy_from_slice(claim.redeem(true)?.bytes());
                    }
                }
                Ok(value)
            }
        }
    }
}

impl<R> fmt::Debug for Transfer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.chunks.iter().map(|(_, claim)| claim.bytes).sum();
        f.debug_struct("Transfer").field("bytes", &bytes).finish_non_exhaustive()
    }
}

impl<R> IntoFuture for Transfer<R> {
    type Output = Result<R>;
    type IntoFuture = TransferFuture<R>;

    fn into_future(self) -> TransferFuture<R> {
        TransferFuture { done: self.completion().clone().into_future(), transfer: self }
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
        Pin::new(done).poll(context).map(|done| done.and_then(|()| transfer.value(|_| Ok(()))))
    }
}
