//! The commands of one device that have not been seen to succeed.
//!
//! A command that is terminated says so only through its own event, and later ones of its queue may still succeed
//! (O10). So every command's event is kept until it has been looked at, which happens before any success is reported.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::event::{CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, get_event_info, release_event};
use opencl3::types::{cl_command_queue, cl_event};
use tidelock::{Error, ErrorKind, Result};

use super::api::{Called, driver_error};
use crate::DriverError;

#[derive(Default)]
pub(super) struct Unchecked(Mutex<Commands>);

#[derive(Default)]
struct Commands {
    /// For each queue that has any, one reference to each event, in order.
    queues: BTreeMap<usize, VecDeque<usize>>,
    /// The status of the first command that was terminated.
    failure: Option<i32>,
    reported: bool,
}

/// Positive until the command has ended, and negative if it was terminated.
pub(super) fn status(event: cl_event) -> Result<i32> {
    Ok(get_event_info(event, CL_EVENT_COMMAND_EXECUTION_STATUS).of("clGetEventInfo")?.to_int())
}

impl Unchecked {
    fn commands(&self) -> MutexGuard<'_, Commands> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// # Safety
    ///
    /// The caller gives up one reference to the event, which is of the queue's latest command.
    pub(super) unsafe fn add(&self, queue: cl_command_queue, event: cl_event) {
        self.commands().queues.entry(queue as usize).or_default().push_back(event as usize);
    }

    /// Whether a command that has ended with `status` vouches for all that it follows.
    ///
    /// Other queues may run on after a failure. Until they have ended too, the first answer is an error that presumes the
    /// loss of the device, and later ones are "not yet".
    pub(super) fn vouch(&self, status: i32) -> Result<bool> {
        let mut commands = self.commands();
        commands.sweep()?;
        let Some(failure) = commands.failure.or((status < 0).then_some(status)) else { return Ok(true) };
        commands.failure = Some(failure);
        let cause = DriverError { detail: "it was terminated".into(), ..driver_error("a command", failure) };
        match (commands.queues.is_empty(), std::mem::replace(&mut commands.reported, true)) {
            (true, _) => Err(Error::new(ErrorKind::DeviceLost, cause)),
            (false, false) => Err(Error::new(ErrorKind::Driver, cause)),
            (false, true) => Ok(false),
        }
    }

    pub(super) fn release_all(&self) {
        std::mem::take(&mut self.commands().queues).into_values().flatten().for_each(release);
    }
}

impl Commands {
    fn sweep(&mut self) -> Result<()> {
        for events in self.queues.values_mut() {
            while let Some(&first) = events.front()
                && let ended @ ..=CL_COMPLETE = status(first as cl_event)?
            {
                self.failure = self.failure.or((ended < 0).then_some(ended));
                events.pop_front().into_iter().for_each(release);
            }
        }
        self.queues.retain(|_, events| !events.is_empty());
        Ok(())
    }
}

fn release(event: usize) {
    // SAFETY: This is the reference that `add` was given.
    let _ = unsafe { release_event(event as cl_event) };
}
