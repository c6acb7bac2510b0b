//! Stops a stream on the device, so that a missing wait shows every time and not once in a long while.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys;
use opencl3::event::{CL_COMPLETE, create_user_event, release_event, set_user_event_status};
use tidelock::backend::Native;
use tidelock::{Context, Error, Grid, Op, Result};
use tidelock_gpu::{Cuda, OpenCl};
use tidelock_sim::Sim;

use crate::{Kind, kernels, standin};

type Release = Box<dyn FnOnce() + Send>;

/// Holds back a stream's later work until it is released or dropped, on any thread.
#[must_use = "dropping a stall releases it"]
pub struct Stall(Option<Release>);

impl Stall {
    #[track_caller]
    pub(crate) fn new(kind: Kind, op: Op<'_>) -> Result<Self> {
        // Otherwise an event for the work before the stall could be recorded behind it.
        let op = op.may_block();
        if kind == Kind::Gpu {
            return spin(op).map(|release| Self(Some(release)));
        }
        let mut release = None;
        let completion = op.run(|context| {
            release = Some(match kind {
                Kind::OpenCl => behind_user_event(context)?,
                Kind::StandIn => Box::new(standin::stall(native::<Cuda>(context).stream())),
                _ => {
                    let stall = native::<Sim>(context).stall()?;
                    Box::new(move || stall.release())
                }
            });
            Ok(())
        })?;
        if release.is_none() {
            completion.wait()?;
        }
        Ok(Self(release))
    }

    /// Lets the stream go on.
    pub fn release(self) {}
}

impl Drop for Stall {
    fn drop(&mut self) {
        if let Some(release) = self.0.take() {
            release();
        }
    }
}

fn native<'a, B: Native>(context: &'a Context<'a>) -> B::View<'a> {
    context.native::<B>().expect("the stream is of the fixture's backend")
}

fn behind_user_event(context: &Context<'_>) -> Result<Release> {
    let view = native::<OpenCl>(context);
    let event =
        create_user_event(view.context()).map_err(|status| Error::other(format!("status {status}")))?;
    // SAFETY: The event is live.
    unsafe { view.wait_events(&[event]) }?;
    let event = event as usize;
    Ok(Box::new(move || {
        set_user_event_status(event as _, CL_COMPLETE).expect("the event is set only here");
        // SAFETY: This is our one reference.
        let _ = unsafe { release_event(event as _) };
    }))
}

/// A host function would hold up those of other streams too (C17), so a kernel spins instead.
#[track_caller]
fn spin(op: Op<'_>) -> Result<Release> {
    let mut flag = null_mut();
    // SAFETY: A runtime has left its context current. The flag is never freed, and unified addressing lets the
    // kernel read it where the host does (C37).
    unsafe {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        sys::cuMemHostAlloc(&mut flag, 4, flags).result().map_err(Error::other)?;
        flag.cast::<u32>().write(0);
        op.launch(&kernels::SPIN, Grid::new([1; 3], [1; 3]), (flag as u64,))?;
        let flag = AtomicU32::from_ptr(flag.cast());
        Ok(Box::new(|| flag.store(1, Ordering::SeqCst)))
    }
}
