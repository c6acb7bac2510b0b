//! A graph while it is being captured.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::request::Allocated;
use super::temporaries::Temporaries;
use crate::Error;
use crate::backend::{RawEvent, RawStream, Use};
use crate::engine::order::{Point, Recorder, Slot};
use crate::engine::{Label, Recorded, Repeatable};
use crate::sync::{ThreadToken, fresh_id, this_thread};

pub(super) struct OpenCapture {
    pub id: u64,
    pub thread: ThreadToken,
    /// The driver captures it. Otherwise its commands are issued again at each launch.
    pub native: bool,
    /// The driver's capture is open.
    pub begun: bool,
    pub streams: Vec<(Slot, RawStream)>,
    /// Other code may put work straight on its streams, so no operation can be kept back.
    pub is_shared: bool,
    /// How many operations each stream has had.
    pub counts: Vec<u64>,
    pub temporaries: Temporaries,
    /// Operations that are kept back until their temporaries have places.
    pub waiting: VecDeque<Waiting>,
    pub recorder: Recorder,
    pub operations: Vec<Captured>,
    pub events: FxHashMap<Point, RawEvent>,
    /// It holds a closure's work, which cannot be sent a second time.
    pub has_closure: bool,
    /// The first operation that failed. It spoils the whole graph.
    pub failure: Option<Error>,
}

pub(super) struct Waiting {
    pub lane: usize,
    pub label: Label,
    pub uses: Vec<Use>,
    pub after: Vec<Point>,
    pub work: Option<Repeatable>,
}

/// One operation, with its place in the capture and those of the operations that it waits for.
pub(super) struct Captured {
    pub point: Point,
    pub waits: Vec<Point>,
    pub command: Option<Recorded>,
}

impl OpenCapture {
    pub fn new(streams: &[(Slot, RawStream)], native: bool, is_shared: bool, arena: &[Allocated]) -> Self {
        let on_device =
            arena.iter().copied().filter(|(_, region)| region.memory.device() == streams[0].1.device());
        Self {
            id: fresh_id(),
            thread: this_thread(),
            native,
            begun: false,
            streams: streams.to_vec(),
            is_shared: is_shared && native,
            counts: vec![0; streams.len()],
            temporaries: Temporaries::new(on_device),
            waiting: VecDeque::new(),
            recorder: Recorder::new(streams.len()),
            operations: Vec::new(),
            events: FxHashMap::default(),
            has_closure: false,
            failure: None,
        }
    }

    pub fn raw_streams(&self) -> Vec<RawStream> {
        self.streams.iter().map(|&(_, raw)| raw).collect()
    }
}
