//! What real drivers do that their calls' descriptions do not lead one to expect.
//!
//! A call that waits because of a quirk orders nothing, so the checker does not hear of it (C35).

use super::call::{Call, Driver};
use super::error::{Code, Error, Result};
use super::handles::{Id, Span};
use super::options::Quirk;
use super::queue::NodeKey;
use super::state::State;

/// How many commands, waits and events a stream holds before a submission waits (C67).
pub(crate) const QUEUE_DEPTH: usize = 1024;

impl State {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Counts an entry of a stream's queue, which lasts until `node` has finished.
    pub fn add_entry(&mut self, stream: Id, node: NodeKey) {
        if !self.has(Quirk::BoundedQueues) {
            return;
        }
        let state = &mut self.streams[stream];
        state.entries.push_back(node);
        while state.entries.front().is_some_and(|&oldest| !self.queue.is_pending(oldest)) {
            state.entries.pop_front();
        }
        if let Some(index) = state.entries.len().checked_sub(QUEUE_DEPTH + 1) {
            self.overflow = Some((state.entries[index], state.device));
        }
    }

    /// Finds room on its device for memory that is about to be used, unless that has been done.
    pub fn commit(&mut self, span: Span) -> Result<()> {
        if !self.has(Quirk::LazyAllocation) || !self.allocations.entry(span.memory)?.live {
            return Ok(());
        }
        let allocation = &mut self.allocations[span.memory];
        let (Some(device), false, len) = (allocation.device, allocation.committed, allocation.len) else {
            return Ok(());
        };
        let used = &mut self.devices[device as usize].used_bytes;
        if len > self.capacity - *used {
            let (free, all) = (self.capacity - *used, self.capacity);
            return Err(Error::new(
                Code::OutOfMemory,
                format!("cannot find {len} bytes at their first use: {free} of {all} are free"),
            ));
        }
        (*used, allocation.committed) = (*used + len, true);
        Ok(())
    }

    fn has_capture(&self, device: u32) -> bool {
        self.devices[device as usize].streams.iter().any(|&stream| self.is_captured(stream))
    }
}

impl Call<'_> {
    /// Keeps the calling thread until `node` has finished.
    fn hold_up(&mut self, node: NodeKey, device: u32, what: &str) {
        self.counts.held_up_calls += u64::from(self.queue.is_pending(node));
        if !self.run_until(node, device) {
            self.lose(
                device,
                &format!("{what} would wait for ever, for work that needs this thread to go on"),
                None,
            );
        }
    }

    /// Ends a call that may have filled a queue.
    pub fn wait_for_room(&mut self) {
        if let Some((node, device)) = self.overflow.take() {
            self.hold_up(node, device, "a submission to a full queue");
        }
    }

    /// Comes before a free of memory that is on `device`, or on the host.
    pub fn before_free(&mut self, device: Option<u32>) {
        for each in (0..self.devices.len() as u32).filter(|&each| device.is_none_or(|device| device == each))
        {
            if self.has(Quirk::WaitingFrees) && !self.is_lost(each) {
                let all = self.join_device(each);
                self.hold_up(all, each, "a free");
            }
        }
    }

    pub fn load(&mut self, device: u32) -> Result<()> {
        self.check_device(device)?;
        if self.has(Quirk::LazyLoading) {
            if self.has_capture(device) {
                return Err(Error::new(
                    Code::CaptureUnsupported,
                    "a kernel cannot be loaded during a capture",
                ));
            }
            let all = self.join_device(device);
            self.hold_up(all, device, "loading a kernel");
        }
        self.check_device(device)
    }
}

impl Driver {
    /// Loads code on a device. That does nothing, but for [`Quirk::LazyLoading`].
    #[track_caller]
    #[doc(hidden)]
    pub fn load(&self, device: u32) -> Result<()> {
        let is_lazy = self.shared.lock(None).has(Quirk::LazyLoading);
        if is_lazy { self.call(|call| call.load(device)) } else { Ok(()) }
    }
}
