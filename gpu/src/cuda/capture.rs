//! Native graphs. The first stream begins the capture, and the others fork from it and join it (C54).

use std::ptr::null_mut;
use std::sync::atomic::Ordering;

use cudarc::driver::sys::{CUgraph, CUstreamCaptureMode};
use tidelock::backend::{RawGraph, RawStream};
use tidelock::{Error, ErrorKind, Result};

use super::Cuda;
use super::api::{self, cu};
use super::graph::Executable;
use super::stream::{LEGACY, StreamState, follow};
use crate::error::{invalid, unsupported};

impl Cuda {
    /// # Safety
    ///
    /// As for `Backend::begin_capture`.
    pub(super) unsafe fn begin(&self, streams: &[RawStream]) -> Result<()> {
        // SAFETY: The runtime passes live streams of one device, whose context `relaxed` makes current.
        self.device(origin(streams)?.device()).relaxed(|| unsafe {
            let states: Vec<_> = streams.iter().map(|&raw| StreamState::of(raw)).collect();
            for state in &states {
                if state.handle as usize <= LEGACY {
                    return Err(unsupported("CUDA cannot capture the default stream: use any other"));
                }
                if state.in_foreign_capture()? {
                    return Err(Error::new(
                        ErrorKind::Capturing,
                        "other code is capturing this stream already",
                    ));
                }
            }
            // Relaxed, so that the pool can grow meanwhile and other threads are not restricted (C57).
            cu!(cuStreamBeginCapture_v2(
                states[0].handle,
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            states.iter().for_each(|state| state.in_our_capture.store(true, Ordering::Release));
            let forked = states[1..].iter().try_for_each(|state| follow(state.handle, states[0].handle));
            if forked.is_err()
                && let Ok(graph) = finish(&states)
            {
                api::cuGraphDestroy(graph);
            }
            forked
        })
    }

    /// # Safety
    ///
    /// As for `Backend::end_capture`.
    pub(super) unsafe fn end(&self, streams: &[RawStream]) -> Result<RawGraph> {
        let device = origin(streams)?.device();
        // SAFETY: As in `begin`.
        self.device(device).relaxed(|| unsafe {
            let graph = finish(&streams.iter().map(|&raw| StreamState::of(raw)).collect::<Vec<_>>())?;
            Executable::instantiate(device, graph, Vec::new())
        })
    }
}

fn origin(streams: &[RawStream]) -> Result<RawStream> {
    streams.first().copied().ok_or_else(|| invalid("a capture needs at least one stream"))
}

/// Ends the capture even if a join fails, since nothing else makes the streams usable again (C59).
///
/// # Safety
///
/// The streams are live and of the current context, and the first began the capture.
unsafe fn finish(states: &[&StreamState]) -> Result<CUgraph> {
    let (origin, mut graph) = (states[0].handle, null_mut());
    // SAFETY: The streams are live and of the current context, and the pointer is to a local.
    unsafe {
        let joined = states[1..].iter().try_for_each(|state| follow(origin, state.handle));
        let ended = cu!(cuStreamEndCapture(origin, &mut graph));
        states.iter().for_each(|state| state.in_our_capture.store(false, Ordering::Release));
        if joined.is_err() && ended.is_ok() {
            api::cuGraphDestroy(graph);
        }
        joined.and(ended).map(|()| graph)
    }
}
