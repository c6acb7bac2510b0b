//! An allocation log with its pointers and stream handles turned into dense numbers, whatever file it came from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Log {
    pub rows: Vec<Row>,
    pub streams: usize,
    pub allocations: usize,
    pub peak_live_bytes: u64,
    /// Frees of pointers that the log never allocated, as when it began in mid-run.
    pub unknown_frees: usize,
    /// Allocations that failed in the logged run. They are not replayed.
    pub failed_allocations: usize,
    /// What was in the file, and is not replayed.
    pub left_out: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// In a snapshot, the number of the event.
    pub line: u32,
    pub stream: usize,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Blocks are numbered in the order of these. One of no bytes gets no row.
    Allocate {
        bytes: u64,
    },
    Free {
        block: usize,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub line: u32,
    pub message: String,
}

#[derive(PartialEq, Eq, Hash)]
pub enum Stream {
    Default,
    OfThread(String),
    Handle(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deed {
    Allocate,
    Free,
    Fail,
}

#[derive(Default)]
pub struct Builder {
    log: Log,
    streams: HashMap<Stream, usize>,
    /// For each live pointer: its block, its size and the line that allocated it.
    live: HashMap<u64, (usize, u64, u32)>,
    live_bytes: u64,
    blocks: usize,
}

impl Builder {
    /// A row that is refused changes nothing.
    pub fn add(
        &mut self,
        line: u32,
        deed: Deed,
        pointer: u64,
        bytes: u64,
        stream: Stream,
    ) -> Result<(), String> {
        let action = match deed {
            Deed::Allocate => self.allocate(pointer, bytes, line)?,
            Deed::Free => self.free(pointer, bytes),
            Deed::Fail => None,
        };
        self.log.allocations += usize::from(deed == Deed::Allocate);
        self.log.failed_allocations += usize::from(deed == Deed::Fail);
        if let Some(action) = action {
            let next = self.streams.len();
            self.log.rows.push(Row { line, stream: *self.streams.entry(stream).or_insert(next), action });
        }
        Ok(())
    }

    pub fn finish(self, left_out: Vec<String>) -> Log {
        Log { streams: self.streams.len(), left_out, ..self.log }
    }

    fn allocate(&mut self, pointer: u64, bytes: u64, line: u32) -> Result<Option<Action>, String> {
        let live_bytes =
            self.live_bytes.checked_add(bytes).ok_or("more bytes are live than 64 bits can count")?;
        match self.live.entry(pointer) {
            _ if bytes == 0 => return Ok(None),
            _ if pointer == 0 => return Err(format!("{bytes} bytes are allocated at a null pointer")),
            Entry::Occupied(live) => {
                return Err(format!(
                    "{pointer:#x} is allocated again, and has been live since line {}",
                    live.get().2
                ));
            }
            Entry::Vacant(vacant) => vacant.insert((self.blocks, bytes, line)),
        };
        self.blocks += 1;
        self.live_bytes = live_bytes;
        self.log.peak_live_bytes = self.log.peak_live_bytes.max(self.live_bytes);
        Ok(Some(Action::Allocate { bytes }))
    }

    fn free(&mut self, pointer: u64, bytes: u64) -> Option<Action> {
        let live = self.live.remove(&pointer);
        self.log.unknown_frees += usize::from(live.is_none() && pointer != 0 && bytes != 0);
        let (block, bytes, _) = live?;
        self.live_bytes -= bytes;
        Some(Action::Free { block })
    }
}
