//! Puts one command on a queue. Its waits and its event ride on the work's own call, which is much cheaper than
//! a barrier before it and a marker after.

use std::ffi::c_void;
use std::ptr::null_mut;

use opencl3::command_queue::{
    enqueue_copy_buffer, enqueue_fill_buffer, enqueue_read_buffer, enqueue_write_buffer,
};
use opencl3::event::release_event;
use opencl3::types::{CL_NON_BLOCKING, cl_event};
use smallvec::SmallVec;
use tidelock::Result;
use tidelock::backend::{Command, Piece, RawEvent, Record, Region, Work};

use super::api::Called;
use super::command_buffer::CommandBuffer;
use super::queue::Enqueue;
use super::{OpenCl, kernel, object};
use crate::error::unsupported;
use crate::fill::{self, FillPart};
use crate::host;

/// The widest pattern that `clEnqueueFillBuffer` takes (O31).
const WIDEST_PATTERN: usize = 128;

/// # Safety
///
/// As for `Backend::submit`.
pub(super) unsafe fn issue(backend: &OpenCl, command: Command<'_>) -> Result<Option<RawEvent>> {
    let Command { stream, waits, work, record, .. } = command;
    // A bare event may come from any thread, and has no work to fail. Other code's work gets a marker, which fails with it.
    let is_bare = matches!(work, Work::Nothing) && waits.is_empty();
    if is_bare && record == Record::No {
        return Ok(None);
    }
    let waits: SmallVec<[cl_event; 8]> = waits.iter().map(|event| event.bits() as cl_event).collect();
    let to = backend.on(stream, &waits);
    // SAFETY: The runtime passes live handles. Each event carries one reference, which may go early (O7).
    unsafe {
        let event = enqueue(to, work)?;
        if record == Record::No {
            to.leave(event);
            return Ok(None);
        }
        let event = to.publish(if is_bare { event } else { to.share(event)? })?;
        if let Record::Reuse(old) = record {
            let _ = release_event(old.bits() as cl_event);
        }
        Ok(Some(RawEvent::new(stream.device(), event as u64)))
    }
}

/// # Safety
///
/// As for `Backend::submit`.
unsafe fn enqueue(on: Enqueue<'_>, work: Work<'_>) -> Result<cl_event> {
    // SAFETY: The runtime keeps every region and host range alive until the command has finished (O17).
    unsafe {
        match work {
            Work::Nothing | Work::Foreign => on.nothing(),
            Work::Launch { loaded, grid, args, .. } => kernel::launch(on, loaded, grid, args),
            Work::Graph(graph) => CommandBuffer::enqueue(graph, on),
            Work::Copy { from, to, .. } => copy(on, from, to),
            Work::Fill { to, pattern, .. } => fill(on, to, pattern),
            Work::Upload { from, to, .. } => upload(on, host::address(from), to),
            Work::Download { from, to, .. } => download(on, from, host::address(to)),
            Work::Copies(pieces) => {
                let mut series = Series::new(on);
                pieces.iter().try_for_each(|piece| {
                    series.add(|on| match *piece {
                        Piece::Copy(from, to) => copy(on, from, to),
                        Piece::Upload(from, to) => upload(on, from.as_ptr().cast(), to),
                        Piece::Download(from, to) => download(on, from, to.as_ptr().cast()),
                    })
                })?;
                Ok(series.last)
            }
            _ => Err(unsupported("the opencl backend does not know this kind of work")),
        }
    }
}

/// Commands that stand for one. The first takes the waits, and the last gives the event.
struct Series<'a> {
    on: Enqueue<'a>,
    last: cl_event,
}

impl<'a> Series<'a> {
    fn new(on: Enqueue<'a>) -> Self {
        Self { on, last: null_mut() }
    }

    /// After an error, it holds no event.
    fn add(&mut self, enqueue: impl FnOnce(Enqueue<'a>) -> Result<cl_event>) -> Result<()> {
        let event = enqueue(self.on);
        let earlier = std::mem::replace(&mut self.last, *event.as_ref().unwrap_or(&null_mut()));
        if !earlier.is_null() {
            // SAFETY: The series held this one reference (O7).
            unsafe { self.on.leave(earlier) };
        }
        self.on = self.on.next();
        event.map(drop)
    }
}

/// # Safety
///
/// The handles are live, and `to.len` bytes at `from` stay untouched until the command has finished.
unsafe fn upload(on: Enqueue<'_>, from: *mut c_void, to: Region) -> Result<cl_event> {
    // SAFETY: The caller vouches for both sides.
    unsafe {
        enqueue_write_buffer(
            on.queue,
            object(to),
            CL_NON_BLOCKING,
            to.offset,
            to.len,
            from,
            on.count(),
            on.waits(),
        )
    }
    .of("clEnqueueWriteBuffer")
}

/// # Safety
///
/// As for `upload`.
unsafe fn download(on: Enqueue<'_>, from: Region, to: *mut c_void) -> Result<cl_event> {
    // SAFETY: The caller vouches for both sides.
    unsafe {
        enqueue_read_buffer(
            on.queue,
            object(from),
            CL_NON_BLOCKING,
            from.offset,
            from.len,
            to,
            on.count(),
            on.waits(),
        )
    }
    .of("clEnqueueReadBuffer")
}

/// The devices share a context, so the driver moves either buffer to the queue's device (O23).
///
/// # Safety
///
/// The handles are live, and the regions are of one size and do not overlap.
unsafe fn copy(on: Enqueue<'_>, from: Region, to: Region) -> Result<cl_event> {
    let (source, target) = (object(from), object(to));
    // SAFETY: The caller vouches for the regions (O31).
    unsafe {
        enqueue_copy_buffer(on.queue, source, target, from.offset, to.offset, to.len, on.count(), on.waits())
    }
    .of("clEnqueueCopyBuffer")
}

/// # Safety
///
/// The handles are live.
unsafe fn fill(on: Enqueue<'_>, to: Region, pattern: &[u8]) -> Result<cl_event> {
    let part = |offset, len| Region::new(to.memory, to.offset + offset, len);
    let mut series = Series::new(on);
    fill::plan(to.offset as u64, to.len, pattern, WIDEST_PATTERN, |step| {
        // SAFETY: Every step lies within `to` and is aligned to its unit, which the call copies (O17, O31).
        series.add(|on| unsafe {
            match step {
                FillPart::Copy { offset, len } => copy(on, part(0, len), part(offset, len)),
                FillPart::Set { offset, len, unit } => {
                    let (bytes, at) = (unit.as_ptr().cast(), to.offset + offset);
                    enqueue_fill_buffer(
                        on.queue,
                        object(to),
                        bytes,
                        unit.len(),
                        at,
                        len,
                        on.count(),
                        on.waits(),
                    )
                    .of("clEnqueueFillBuffer")
                }
            }
        })
    })?;
    Ok(series.last)
}
