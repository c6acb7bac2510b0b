//! Stream capture and its rules (C53 to C59, C61).

use std::cell::Cell;
use std::thread::{self, ThreadId};

use super::events::Snapshot;
use super::handles::Id;
use super::queue::Work;
use super::state::State;
use super::{Code, Driver, Error, Graph, Result, Stream};
use crate::program::{Statement, StreamKind};

slotmap::new_key_type! { pub(crate) struct CaptureKey; }

/// How a capture, or a thread, treats calls that a graph would not repeat: allocating, freeing, and
/// waiting for other work (C57, C58).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureMode {
    /// They are forbidden on the capturing thread, and on every other thread that is in this mode.
    #[default]
    Global,
    /// They are forbidden on the capturing thread.
    ThreadLocal,
    /// They are allowed.
    Relaxed,
}

thread_local! {
    static THREAD_MODE: Cell<CaptureMode> = const { Cell::new(CaptureMode::Global) };
}

impl CaptureMode {
    /// Makes this the calling thread's mode, for every simulated driver, and returns the one before.
    pub fn exchange(self) -> Self {
        THREAD_MODE.replace(self)
    }
}

/// Whether a stream is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CaptureStatus {
    /// Its work runs.
    None,
    /// Its work is recorded, in the capture that began on this stream.
    Active(Stream),
    /// A violation has ruined its capture, which must still be ended.
    Invalidated,
}

/// A point in a capture: where a stream has got to, or what an event stands for.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub capture: CaptureKey,
    last: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum GraphNode {
    Work(Work, u64),
    Record(Id),
    Wait(Id),
}

/// What a capture has recorded.
#[derive(Default)]
pub(crate) struct Recording {
    /// Each step, and the earlier steps that it follows.
    pub steps: Vec<(GraphNode, [Option<usize>; 2])>,
    /// The memory that the graph allocates, and whether it frees it too.
    pub memory: Vec<(Id, bool)>,
}

pub(crate) struct Capture {
    /// The stream that began it comes first.
    streams: Vec<Id>,
    thread: ThreadId,
    mode: CaptureMode,
    ruined: bool,
    recording: Recording,
}

impl State {
    /// Ruins a capture, if it is still open, and has the checker report why. The format has no threads
    /// and no queries, so a call that it cannot show stands there as a wait for the captured stream.
    pub fn violate(
        &mut self,
        key: CaptureKey,
        code: Code,
        what: &str,
        statement: Option<Statement>,
    ) -> Error {
        let stand_in = self.captures.get_mut(key).map(|capture| {
            capture.ruined = true;
            Statement::Sync(self.streams.name(capture.streams[0]))
        });
        if let Some(statement) = statement.or(stand_in) {
            self.witness.say(statement);
        }
        Error::new(code, what)
    }

    pub fn check_capture_allows(&mut self, stream: Id) -> Result<()> {
        let state = &self.streams[stream];
        if state.capture.is_some_and(|member| self.captures[member.capture].ruined) {
            return Err(ruined());
        }
        if state.kind != StreamKind::Legacy || self.captures.is_empty() {
            return Ok(());
        }
        let others = self.devices[state.device as usize].streams.iter().map(|&other| &self.streams[other]);
        let blocking =
            others.filter(|other| other.kind == StreamKind::Blocking).find_map(|other| other.capture);
        let Some(member) = blocking else { return Ok(()) };
        let what = "the default stream cannot be used while a blocking stream is captured";
        let statement = Statement::Sync(self.streams.name(stream));
        Err(self.violate(member.capture, Code::CaptureImplicit, what, Some(statement)))
    }

    pub fn check_not_captured(&mut self, stream: Id, what: &str) -> Result<()> {
        let Some(member) = self.streams[stream].capture else { return Ok(()) };
        Err(self.violate(
            member.capture,
            Code::CaptureUnsupported,
            &format!("{what} cannot be captured"),
            None,
        ))
    }

    pub fn check_unsafe_call(&mut self, what: &str) -> Result<()> {
        if self.captures.is_empty() || THREAD_MODE.get() == CaptureMode::Relaxed {
            return Ok(());
        }
        let forbids = |capture: &Capture| match capture.thread == thread::current().id() {
            true => capture.mode != CaptureMode::Relaxed,
            false => capture.mode == CaptureMode::Global && THREAD_MODE.get() == CaptureMode::Global,
        };
        let Some((key, _)) = self.captures.iter().find(|(_, capture)| forbids(capture)) else {
            return Ok(());
        };
        let what =
            format!("{what} is not allowed during a capture, unless the capture or the thread is relaxed");
        Err(self.violate(key, Code::CaptureUnsupported, &what, None))
    }

    /// The stream's place in its capture, which an external record or wait must have.
    pub fn member_for(&self, stream: Id, external: bool) -> Result<Option<Member>> {
        match self.streams[stream].capture {
            None if external => Err(Error::new(Code::IllegalState, "only a capture has external events")),
            member => Ok(member),
        }
    }

    pub fn capture_step(&mut self, stream: Id, step: GraphNode, also_after: Option<usize>) {
        if let Some(member) = &mut self.streams[stream].capture {
            let steps = &mut self.captures[member.capture].recording.steps;
            steps.push((step, [member.last.replace(steps.len()), also_after]));
        }
    }

    /// A wait whose stream or event is in a capture.
    pub fn captured_wait(
        &mut self,
        stream: Id,
        event: Id,
        external: bool,
        statement: &Statement,
    ) -> Result<()> {
        let own = self.streams[stream].capture.map(|member| member.capture);
        let (key, code, what) = match (own, self.events[event].snapshot.clone()) {
            (_, _) if external => {
                self.capture_step(stream, GraphNode::Wait(event), None);
                return Ok(());
            }
            (None, Snapshot::Unrecorded | Snapshot::Recorded { .. }) | (_, Snapshot::Unrecorded) => {
                return Ok(());
            }
            (Some(own), Snapshot::Recorded { .. }) => {
                (own, Code::CaptureIsolation, "a captured stream cannot wait for an event recorded outside")
            }
            (_, Snapshot::Captured(point)) if !self.captures.contains_key(point.capture) => (
                own.unwrap_or_default(),
                Code::CapturedEvent,
                "the event belongs to a capture that has ended",
            ),
            (Some(own), Snapshot::Captured(point)) if own != point.capture => {
                self.captures[point.capture].ruined = true;
                (own, Code::CaptureMerge, "a wait cannot join two captures")
            }
            (_, Snapshot::Captured(point)) if self.streams[stream].kind == StreamKind::Legacy => {
                (point.capture, Code::CaptureImplicit, "the default stream cannot join a capture")
            }
            (_, Snapshot::Captured(point)) if self.captures[point.capture].ruined => return Err(ruined()),
            (None, Snapshot::Captured(point)) => {
                self.captures[point.capture].streams.push(stream);
                self.streams[stream].capture = Some(point);
                return Ok(());
            }
            (Some(_), Snapshot::Captured(point)) => {
                self.capture_step(stream, GraphNode::Work(Work::Join, 0), point.last);
                return Ok(());
            }
        };
        Err(self.violate(key, code, what, Some(statement.clone())))
    }

    pub fn capture_alloc(&mut self, stream: Id, memory: Id) {
        if let Some(member) = self.streams[stream].capture {
            self.captures[member.capture].recording.memory.push((memory, false));
            self.allocations[memory].in_graph = Some(false);
        }
    }

    /// Records a free, if the stream is being captured.
    pub fn capture_free(&mut self, stream: Id, memory: Id, statement: &Statement) -> Result<bool> {
        let Some(member) = self.streams[stream].capture else { return Ok(false) };
        let own = &mut self.captures[member.capture].recording.memory;
        let Some((_, freed)) = own.iter_mut().find(|own| **own == (memory, false)) else {
            let what = "a capture can free only the memory that it allocated";
            return Err(self.violate(member.capture, Code::InvalidValue, what, Some(statement.clone())));
        };
        *freed = true;
        self.capture_step(stream, GraphNode::Work(Work::Opaque, 0), None);
        Ok(true)
    }

    pub fn begin_capture(&mut self, stream: Id, mode: CaptureMode) -> Result<()> {
        self.check_cuda("graphs")?;
        // The rules that depend on threads are the driver's, so the checker is to apply none of them.
        let statement = Statement::Capture { stream: self.open_stream(stream)?, relaxed: true };
        if self.streams[stream].capture.is_some() {
            return Err(Error::new(Code::IllegalState, "the stream is already being captured"));
        }
        self.witness.say(statement);
        if self.streams[stream].kind == StreamKind::Legacy {
            return Err(Error::new(Code::CaptureUnsupported, "the default stream cannot be captured"));
        }
        let (thread, recording) = (thread::current().id(), Recording::default());
        let capture =
            self.captures.insert(Capture { streams: vec![stream], thread, mode, ruined: false, recording });
        self.streams[stream].capture = Some(Member { capture, last: None });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: Id, hint: &str) -> Result<Id> {
        self.live_stream(stream)?;
        let Some(member) = self.streams[stream].capture else {
            self.check_device(self.streams[stream].device)?;
            return Err(Error::new(Code::IllegalState, "the stream is not being captured"));
        };
        let capture = &self.captures[member.capture];
        if capture.streams[0] != stream {
            let what = "a capture must end on the stream that began it";
            return Err(self.violate(member.capture, Code::CaptureUnmatched, what, None));
        }
        let failure = if capture.mode != CaptureMode::Relaxed && capture.thread != thread::current().id() {
            let what = "a capture must end on the thread that began it, unless it is relaxed";
            Some(self.violate(member.capture, Code::CaptureWrongThread, what, None))
        } else if capture.ruined {
            Some(ruined())
        } else if !capture.recording.all_precedes(member.last) {
            Some(Error::new(
                Code::CaptureUnjoined,
                "a stream of the capture was not joined back to the first",
            ))
        } else {
            None
        };
        let graph = self.close_capture(member.capture, hint);
        match failure {
            None => Ok(graph),
            Some(error) => self.destroy_graph(graph).and(Err(error)),
        }
    }

    /// Ends the captures of a device that is about to be lost. The program can no longer join their streams, and
    /// the checker must not blame it for that.
    pub fn abandon_captures(&mut self, device: u32) {
        let on_device =
            self.captures.iter().filter(|(_, capture)| self.streams[capture.streams[0]].device == device);
        for (key, streams) in
            on_device.map(|(key, capture)| (key, capture.streams.clone())).collect::<Vec<_>>()
        {
            // A capture that was ruined already has its finding.
            streams[1..].iter().for_each(|&other| drop(self.link(other, streams[0])));
            let graph = self.close_capture(key, "graph");
            drop(self.destroy_graph(graph));
        }
    }

    fn close_capture(&mut self, key: CaptureKey, hint: &str) -> Id {
        let capture = self.captures.remove(key).expect("a captured stream's capture is open");
        capture.streams.iter().for_each(|&stream| self.streams[stream].capture = None);
        let name = self.witness.name(hint, "graph");
        self.witness.say(Statement::Graph { name, stream: self.streams.name(capture.streams[0]) });
        self.add_graph(name, capture.recording)
    }

    /// Takes a stream that is being destroyed out of its capture, which ends if it began there.
    pub fn leave_capture(&mut self, stream: Id) -> Result<()> {
        let Some(member) = self.streams[stream].capture.take() else { return Ok(()) };
        let streams = &mut self.captures[member.capture].streams;
        if streams[0] != stream {
            streams.retain(|&other| other != stream);
            return Ok(());
        }
        let graph = self.close_capture(member.capture, "graph");
        self.destroy_graph(graph)
    }
}

impl Recording {
    /// Whether every step that does something is `last` or comes before it.
    fn all_precedes(&self, last: Option<usize>) -> bool {
        let mut precedes = vec![false; self.steps.len()];
        last.into_iter().for_each(|last| precedes[last] = true);
        self.steps.iter().enumerate().rev().all(|(index, (step, after))| {
            if precedes[index] {
                after.iter().flatten().for_each(|&earlier| precedes[earlier] = true);
            }
            precedes[index] || matches!(step, GraphNode::Work(Work::Join, _))
        })
    }
}

fn ruined() -> Error {
    Error::new(Code::CaptureInvalidated, "an earlier violation ruined the capture")
}

/// Capture.
impl Driver {
    /// From now on the stream's work is recorded and not run, like that of any stream that waits for it.
    #[track_caller]
    pub fn begin_capture(&self, stream: Stream, mode: CaptureMode) -> Result<()> {
        self.call(|call| call.begin_capture(stream.0, mode))
    }

    /// Ends the capture that began on `stream`. Its streams are usable again, even if it was ruined.
    #[track_caller]
    pub fn end_capture(&self, stream: Stream, name: &str) -> Result<Graph> {
        self.call(|call| call.end_capture(stream.0, name).map(Graph))
    }

    /// Whether a stream is being captured.
    #[track_caller]
    pub fn capture_status(&self, stream: Stream) -> Result<CaptureStatus> {
        self.call(|call| {
            call.live_stream(stream.0)?;
            Ok(match call.streams[stream.0].capture.map(|member| &call.captures[member.capture]) {
                None => CaptureStatus::None,
                Some(capture) if capture.ruined => CaptureStatus::Invalidated,
                Some(capture) => CaptureStatus::Active(Stream(capture.streams[0])),
            })
        })
    }
}
