//! Writes allocations and frees in RMM's CSV format.

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use super::Locked;
use super::sink::Sink;
use crate::Result;
use crate::backend::Region;
use crate::engine::Slot;
use crate::sync::this_thread;

/// RMM keeps the smallest stream handles for CUDA's default streams.
const FIRST_STREAM: usize = 0x10;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Allocate,
    Free,
    Failure,
}

pub(crate) struct Log(Sink);

impl Log {
    pub fn new(writer: Box<dyn Write + Send>) -> Self {
        let mut sink = Sink::new("allocation log", writer);
        sink.push("Thread,Time,Action,Pointer,Size,Stream\n");
        Self(sink)
    }

    fn add(&mut self, action: Action, region: Region, slot: Slot) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, micros) = (now.as_secs(), now.subsec_micros());
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let pointer = region.memory.bits().wrapping_add(region.offset as u64);
        let action = match action {
            Action::Allocate => format!("allocate,{pointer:#x}"),
            Action::Free => format!("free,{pointer:#x}"),
            Action::Failure => "allocate failure,(nil)".into(),
        };
        let (thread, len, stream) = (this_thread().0, region.len, FIRST_STREAM + slot.index());
        self.0.push(&format!(
            "{thread},{hour:02}:{minute:02}:{second:02}.{micros:06},{action},{len},{stream:#x}\n"
        ));
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn log(&mut self, action: Action, region: Region, slot: Slot) {
        if self.log.is_some() || self.trace.is_some() {
            self.add_rows(Some((action, region, slot)));
            self.engine.needs_attention = true;
        }
    }

    /// Gives the engine's frees this thread and this time.
    #[inline]
    pub(super) fn log_frees(&mut self) {
        if self.log.is_some() || self.trace.is_some() {
            self.add_rows(None);
        }
    }

    /// Adds the frees that the engine has noted, since they came first, and then `last`.
    #[cold]
    fn add_rows(&mut self, last: Option<(Action, Region, Slot)>) {
        self.trace_pools();
        let freed = self.engine.freed.as_mut().map(std::mem::take).unwrap_or_default();
        let Some(log) = &mut self.log else { return };
        for (action, region, slot) in
            freed.into_iter().map(|(region, slot)| (Action::Free, region, slot)).chain(last)
        {
            log.add(action, region, slot);
        }
    }

    pub(super) fn write_log(&mut self) {
        self.log_frees();
        self.flush(0, |state| state.log.as_mut().map(|log| &mut log.0));
    }

    pub(super) fn check_log(&self) -> Result<()> {
        self.log.as_ref().map_or(Ok(()), |log| log.0.check())
    }
}
