//! Writes allocations and frees in RMM's CSV format.

use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use super::sink::Sink;
use crate::backend::Region;
use crate::engine::order::Slot;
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

    pub fn sink(&mut self) -> &mut Sink {
        &mut self.0
    }

    pub fn add(&mut self, action: Action, region: Region, slot: Slot) {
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
