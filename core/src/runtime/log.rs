//! Writes allocations and frees in RMM's CSV format. Rows are queued under the lock and written outside it.

use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use super::Locked;
use crate::backend::Region;
use crate::engine::Slot;
use crate::sync::{this_thread, user_code};
use crate::{Error, Result};

/// RMM keeps the smallest stream handles for CUDA's default streams.
const FIRST_STREAM: usize = 0x10;

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Allocate,
    Free,
    Failure,
}

pub(crate) struct Log {
    rows: Vec<u8>,
    /// Absent while a thread is writing, which keeps the rows in order, and for good after an error.
    writer: Option<Box<dyn Write + Send>>,
    error: Option<Error>,
}

impl Log {
    pub fn new(writer: Box<dyn Write + Send>) -> Self {
        Self { rows: b"Thread,Time,Action,Pointer,Size,Stream\n".to_vec(), writer: Some(writer), error: None }
    }

    #[cold]
    fn add(&mut self, action: Action, region: Region, slot: Slot) -> io::Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, micros) = (now.as_secs(), now.subsec_micros());
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        write!(self.rows, "{},{hour:02}:{minute:02}:{second:02}.{micros:06},", this_thread().0)?;
        let pointer = region.memory.bits().wrapping_add(region.offset as u64);
        match action {
            Action::Allocate => write!(self.rows, "allocate,{pointer:#x}"),
            Action::Free => write!(self.rows, "free,{pointer:#x}"),
            Action::Failure => write!(self.rows, "allocate failure,(nil)"),
        }?;
        writeln!(self.rows, ",{},{:#x}", region.len, FIRST_STREAM + slot.index())
    }
}

impl Locked<'_> {
    #[inline]
    pub(super) fn log(&mut self, action: Action, region: Region, slot: Slot) {
        if self.log.is_some() {
            self.add_rows(Some((action, region, slot)));
            self.engine.needs_attention = true;
        }
    }

    /// Gives the engine's frees this thread and this time.
    #[inline]
    pub(super) fn log_frees(&mut self) {
        if self.log.is_some() {
            self.add_rows(None);
        }
    }

    /// Adds the frees that the engine has noted, since they came first, and then `last`.
    #[cold]
    fn add_rows(&mut self, last: Option<(Action, Region, Slot)>) {
        let freed = self.engine.freed.as_mut().map(std::mem::take).unwrap_or_default();
        let Some(log) = self.log.as_mut().filter(|log| log.error.is_none()) else { return };
        for (action, region, slot) in
            freed.into_iter().map(|(region, slot)| (Action::Free, region, slot)).chain(last)
        {
            log.add(action, region, slot).expect("a vector takes any bytes");
        }
    }

    pub(super) fn write_log(&mut self) {
        self.log_frees();
        while let Some(log) = self.log.as_mut().filter(|log| !log.rows.is_empty())
            && let Some(mut writer) = log.writer.take()
        {
            let rows = std::mem::take(&mut log.rows);
            let written = self.unlocked(|| {
                user_code(|| {
                    let written = writer.write_all(&rows).and_then(|()| writer.flush());
                    written
                        .map_err(|error| Error::other(format!("cannot write the allocation log: {error}")))?;
                    Ok(writer)
                })
            });
            let log = self.log.as_mut().expect("a log is never removed");
            match written {
                Ok(writer) => log.writer = Some(writer),
                Err(error) => log.error = Some(error),
            }
        }
    }

    pub(super) fn check_log(&self) -> Result<()> {
        self.log.as_ref().and_then(|log| log.error.clone()).map_or(Ok(()), Err)
    }
}
