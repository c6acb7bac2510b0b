//! Shares contexts, streams, memory and events with a program that uses cudarc 0.19.
//!
//! ```no_run
//! use cudarc::driver::CudaContext;
//! use tidelock::Runtime;
//! use tidelock_gpu::cudarc_0_19 as bridge;
//!
//! let context = CudaContext::new(0)?;
//! let theirs = context.new_stream()?;
//! let slice = theirs.clone_htod(&[1.0f32, 2.0])?;
//!
//! let runtime = Runtime::new(bridge::backend(&[&context])?);
//! let stream = bridge::adopt_stream(&runtime, "compute", &theirs)?;
//! let buffer = bridge::adopt_slice(&stream, slice)?;
//! stream.fill(&buffer, 3.0)?;
//! let slice = bridge::into_slice(&stream, buffer)?;
//! assert_eq!(theirs.clone_dtoh(&slice)?, [3.0, 3.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cudarc::driver::{self, CudaContext, CudaEvent, CudaSlice, CudaStream, DevicePtrMut, DriverError};
use tidelock::{Buffer, Context, Error, ErrorKind, Name, Op, Pod, Refused, Result, Runtime, Stream};

use super::api::{self, cu};
use super::device::Device;
use super::thread::{Current, Relaxed};
use super::{Cuda, CudaView, adopt, stream};
use crate::error::{backend_of, invalid};

/// A backend that works in cudarc's contexts, one for each of the runtime's devices, and keeps them alive.
pub fn backend(contexts: &[&Arc<CudaContext>]) -> Result<Cuda> {
    let _pass = api::start()?;
    // SAFETY: Each context lives as long as its `Arc`.
    Cuda::assemble(contexts.iter().map(|&one| unsafe { Device::adopt(one.cu_ctx(), Box::new(one.clone())) }))
}

/// Makes a cudarc stream one of the runtime's streams. cudarc code may go on using it for its own slices.
///
/// The per-thread default stream is refused: use [`wait_event`] and [`record_event`] with it.
pub fn adopt_stream(runtime: &Runtime, name: impl Into<Name>, stream: &Arc<CudaStream>) -> Result<Stream> {
    let name = name.into();
    let devices = &backend_of::<Cuda>(runtime, "cuda")?.devices;
    let device = devices.iter().position(|device| device.context == stream.context().cu_ctx());
    let device = device.ok_or_else(|| {
        invalid(format!("stream `{name}` is in none of the runtime's contexts", name = name.escape_debug()))
    })?;
    // SAFETY: The stream lives as long as its `Arc`.
    unsafe { adopt::adopt_stream(runtime, name, device as u32, stream.cu_stream(), Box::new(stream.clone())) }
}

/// Takes over a slice without copying it. This counts as a write on `stream`, after all work so far on the
/// slice's own stream and all that cudarc has tracked. The memory is freed after the buffer's last use, unless
/// [`into_slice`] takes it back.
#[track_caller]
pub fn adopt_slice<T: Pod>(
    stream: &Stream,
    mut slice: CudaSlice<T>,
) -> Result<Buffer<T>, Refused<CudaSlice<T>>> {
    let follow_uses = |view: &CudaView<'_>| {
        let own = own_stream(view, &slice)?;
        // Taking the pointer for writing makes its own stream wait for the uses that cudarc has tracked.
        let address = slice.device_ptr_mut(&own).0;
        own.context().check_err().map_err(error)?;
        // SAFETY: `own_stream` has checked that both are streams of the current context.
        unsafe { stream::follow(view.stream.expose(), own.cu_stream()) }.map(|()| address)
    };
    let address = match attempt(stream, "adopt slice", follow_uses) {
        Ok(address) => address,
        Err(error) => return Err(Refused::new(error, slice)),
    };
    let region = Cuda::region(stream.device(), address, slice.num_bytes());
    let owner = Adopted { slice: ManuallyDrop::new(slice), address };
    // SAFETY: The slice owns the region and is out of the user's reach, and `stream` follows its earlier uses.
    let imported = unsafe { stream.import(region, owner, |owner| _ = owner.free()) };
    imported.map_err(|refused| Refused::new(refused.error, ManuallyDrop::into_inner(refused.value.slice)))
}

/// Gives back a slice that [`adopt_slice`] took, without copying it. `stream` and the slice's own stream are
/// both ordered after all the buffer's uses. Refused unless `buffer` is the only handle to an adopted slice.
#[track_caller]
pub fn into_slice<T: Pod>(stream: &Stream, buffer: Buffer<T>) -> Result<CudaSlice<T>, Refused<Buffer<T>>> {
    let mut slice = ManuallyDrop::into_inner(buffer.into_owner::<Adopted<T>>(stream)?.slice);
    let hand_over = |view: &CudaView<'_>| {
        let own = own_stream(view, &slice)?;
        // SAFETY: `own_stream` has checked that both are streams of the current context.
        unsafe { stream::follow(own.cu_stream(), view.stream.handle) }?;
        // Dropping the guard records a write, which cudarc's tracking makes other streams follow.
        drop(slice.device_ptr_mut(&own));
        own.context().check_err().map_err(error)
    };
    if attempt(stream, "return slice", hand_over).is_err() {
        // The buffer is gone, so the call cannot be refused any more. A host wait gives the same order, even
        // during shutdown, and it ends early only if the device has stopped.
        match stream.op("return slice").submit() {
            Ok(returned) => drop(returned.wait()),
            Err(_) => drop(stream.synchronize()),
        }
    }
    Ok(slice)
}

/// Ends `op` as work done elsewhere, before `event` was recorded. Later uses of the buffers that it declares
/// follow that work.
#[track_caller]
pub fn wait_event(op: Op<'_>, event: &CudaEvent) -> Result<()> {
    // SAFETY: The event is live while it is borrowed.
    run(op.may_block(), |view| unsafe { view.wait_event(event.cu_event().cast()) })
}

/// Ends `op` with an event that finishes once its buffers are ready for the uses that it declares.
#[track_caller]
pub fn record_event(op: Op<'_>) -> Result<CudaEvent> {
    run(op, |view| {
        let event = view.tracked()?.new_event(None).map_err(error)?;
        // SAFETY: The event is new, and was made in the stream's context.
        unsafe { view.record_event(event.cu_event().cast()) }.map(|()| event)
    })
}

/// Turns cudarc's error into tidelock's, for `?` inside `run`. Unlike [`Error::other`], it tells a lost device
/// from a refused call.
pub fn error(error: DriverError) -> Error {
    api::failure("cudarc", error.0)
}

/// cudarc's view of a running operation, for its launch builder and its library wrappers.
///
/// The methods are unsafe for the reason that cudarc's `disable_event_tracking` is: cudarc does not track what
/// they return, and tidelock orders only what the operation declared, and only on its stream.
pub trait ViewExt: sealed::Sealed {
    /// The operation's stream: the user's own `Arc`, if [`adopt_stream`] was given one. The driver's stream is
    /// never destroyed if a clone outlives the runtime's.
    ///
    /// # Safety
    ///
    /// Unless it is the user's own, its context has event tracking off. The caller orders every cudarc slice that
    /// is used on it, or allocated through that context, against the slice's other uses and its drop.
    unsafe fn cudarc_stream(&self) -> Result<&Arc<CudaStream>>;

    /// A buffer that the operation declared.
    ///
    /// # Safety
    ///
    /// It is used only as declared, by work on the operation's stream or that this stream waits for before the
    /// closure returns. Any other work may find the memory unwritten, reused or freed. The slice's own `stream` is
    /// untracked, as for [`cudarc_stream`](Self::cudarc_stream).
    unsafe fn slice<T: Pod>(&self, buffer: &Buffer<T>) -> Result<driver::CudaView<'_, T>>;

    /// A buffer that the operation declared as written.
    ///
    /// # Safety
    ///
    /// As for [`slice`](Self::slice).
    unsafe fn slice_mut<T: Pod>(&self, buffer: &Buffer<T>) -> Result<driver::CudaViewMut<'_, T>>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for crate::CudaView<'_> {}
}

impl ViewExt for CudaView<'_> {
    unsafe fn cudarc_stream(&self) -> Result<&Arc<CudaStream>> {
        self.users_own().map_or_else(|| self.untracked(), Ok)
    }

    unsafe fn slice<T: Pod>(&self, buffer: &Buffer<T>) -> Result<driver::CudaView<'_, T>> {
        let (at, len) = (self.ptr(buffer)?, buffer.len());
        // SAFETY: Declared memory outlives the operation, only a view gets out, and any bytes are a valid `T`.
        let view = unsafe { self.lent.slice(self.untracked()?, at, len * size_of::<T>()).transmute(len) };
        Ok(view.expect("the slice has the buffer's size"))
    }

    unsafe fn slice_mut<T: Pod>(&self, buffer: &Buffer<T>) -> Result<driver::CudaViewMut<'_, T>> {
        let (at, len) = (self.ptr_mut(buffer)?, buffer.len());
        // SAFETY: As in `slice`.
        let view = unsafe { self.lent.slice(self.untracked()?, at, len * size_of::<T>()).transmute_mut(len) };
        Ok(view.expect("the slice has the buffer's size"))
    }
}

impl CudaView<'_> {
    fn users_own(&self) -> Option<&Arc<CudaStream>> {
        self.stream.owner.as_ref()?.downcast_ref()
    }

    /// A context that safe code may have.
    fn tracked(&self) -> Result<&Arc<CudaContext>> {
        self.entered()?;
        match self.users_own() {
            Some(stream) => Ok(stream.context()),
            // SAFETY: The view keeps the context current, and it is kept while its wrapper is shared.
            None => unsafe { self.device.wrapper.tracked(self.device.handle, self.device.context) },
        }
    }

    fn untracked(&self) -> Result<&Arc<CudaStream>> {
        self.entered()?;
        // SAFETY: The view keeps the context current, and both objects are kept while their wrappers are shared.
        unsafe {
            let context = self.device.wrapper.untracked(self.device.handle, self.device.context)?;
            Ok(self.stream.wrapper.get(context, self.stream.expose()))
        }
    }
}

/// Runs `calls` as the operation, and returns what it returned.
#[track_caller]
fn run<R>(op: Op<'_>, calls: impl FnOnce(&CudaView<'_>) -> Result<R>) -> Result<R> {
    let mut outcome = None;
    let completion = op.run(|operation: &Context<'_>| {
        let view =
            operation.native::<Cuda>().ok_or_else(|| invalid("this needs a runtime on the cuda backend"));
        outcome.insert(view.and_then(|view| calls(&view))).as_ref().map(drop).map_err(Clone::clone)
    })?;
    // A closure is skipped only when one of its inputs has failed.
    outcome.unwrap_or_else(|| {
        Err(completion.wait().err().unwrap_or_else(|| invalid("the operation was skipped")))
    })
}

/// As `run`, for calls whose failure is only the caller's to see, and not the stream's.
#[track_caller]
fn attempt<R>(
    stream: &Stream,
    name: &'static str,
    calls: impl FnOnce(&CudaView<'_>) -> Result<R>,
) -> Result<R> {
    backend_of::<Cuda>(stream.runtime(), "cuda")?;
    run(stream.op(name).may_block(), |view| Ok(calls(view)))?
}

fn own_stream<T>(view: &CudaView<'_>, slice: &CudaSlice<T>) -> Result<Arc<CudaStream>> {
    view.entered()?;
    adopt::refuse_per_thread(slice.stream().cu_stream())?;
    if slice.context().cu_ctx() != view.device.context {
        return Err(invalid("the slice and the stream are in different CUDA contexts"));
    }
    for handle in [slice.stream().cu_stream(), view.stream.handle] {
        // SAFETY: Both streams are live, and in the current context.
        if unsafe { stream::is_capturing(handle) }? {
            return Err(Error::new(ErrorKind::Capturing, "a slice cannot change hands during a capture"));
        }
    }
    Ok(slice.stream().clone())
}

/// A slice in the runtime's care. Its own drop calls the driver, so it leaks unless it is released (P5).
struct Adopted<T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    address: u64,
}

impl<T> Adopted<T> {
    /// cudarc would free it in its stream's order. That needs a current context, and breaks a capture of that
    /// stream (C61). Every use has finished, so a plain free serves.
    fn free(self) -> Result<()> {
        let _pass = api::start()?;
        let (context, stream) = (self.slice.context(), self.slice.stream().cu_stream());
        // SAFETY: The slice keeps its context and stream alive, and never frees the memory that it owned.
        unsafe {
            let _current = Current::enter(context.cu_ctx())?;
            let _relaxed = Relaxed::enter()?;
            let freed = if self.address == 0 { Ok(()) } else { cu!(cuMemFree_v2(self.address)) };
            // With tracking on, `leak` makes the stream wait for the slice's two events, which a capture
            // forbids (C55). Then they are left behind.
            if !(context.is_managing_stream_synchronization() && stream::is_capturing(stream)?) {
                ManuallyDrop::into_inner(self.slice).leak();
            }
            freed
        }
    }
}
