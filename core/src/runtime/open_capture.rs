//! A graph while it is being captured.

use rustc_hash::FxHashMap;

use crate::Error;
use crate::backend::{RawEvent, RawStream};
use crate::engine::Recorded;
use crate::engine::order::{Point, Recorder, Slot};
use crate::sync::{ThreadToken, fresh_id, this_thread};

pub(super) struct OpenCapture {
    pub id: u64,
    pub thread: ThreadToken,
    /// The driver captures it. Otherwise its commands are issued again at each launch.
    pub native: bool,
    /// The driver's capture is open.
    pub begun: bool,
    pub streams: Vec<(Slot, RawStream)>,
    pub recorder: Recorder,
    pub operations: Vec<Captured>,
    pub events: FxHashMap<Point, RawEvent>,
    /// It holds a closure's work, which cannot be sent a second time.
    pub has_closure: bool,
    /// The first operation that failed. It spoils the whole graph.
    pub failure: Option<Error>,
}

/// One operation, with its place in the capture and those of the operations that it waits for.
pub(super) struct Captured {
    pub point: Point,
    pub waits: Vec<Point>,
    pub command: Option<Recorded>,
}

impl OpenCapture {
    pub fn new(streams: &[(Slot, RawStream)], native: bool) -> Self {
        Self {
            id: fresh_id(),
            thread: this_thread(),
            native,
            begun: false,
            streams: streams.to_vec(),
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
