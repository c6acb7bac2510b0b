//! Stream capture (C53 to C59, C61): what is recorded, and the error for each breach of the shared rules.

use std::cell::Cell;
use std::thread;

use tidelock_trace::capture::{Breach, Broken, Capture, Lane, Point, Strictness, Waited};

use super::call::Driver;
use super::error::{Code, Error, Result};
use super::handles::{Graph, Id, Stream};
use super::objects::{GraphNode, Recording, Snapshot};
use super::queue::Work;
use super::state::State;
use crate::program::{Refusal, Statement};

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

    fn strictness(self) -> Strictness {
        match self {
            Self::Global => Strictness::Global,
            Self::ThreadLocal => Strictness::ThreadLocal,
            Self::Relaxed => Strictness::Relaxed,
        }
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

/// What a real driver returns for a breach.
fn error(breach: Breach) -> Error {
    let (code, what) = match breach {
        Breach::Legacy => (Code::CaptureUnsupported, "the default stream cannot be captured"),
        Breach::LegacyJoins => (Code::CaptureImplicit, "the default stream cannot join a capture"),
        Breach::Nested => (Code::IllegalState, "the stream is already being captured"),
        Breach::NotCapturing => (Code::IllegalState, "the stream is not being captured"),
        Breach::External => (Code::IllegalState, "only a capture has external events"),
        Breach::WrongEnd => (Code::CaptureUnmatched, "a capture must end on the stream that began it"),
        Breach::WrongThread => {
            (Code::CaptureWrongThread, "a capture must end on the thread that began it, unless it is relaxed")
        }
        Breach::Unjoined => {
            (Code::CaptureUnjoined, "a stream of the capture was not joined back to the first")
        }
        Breach::Merged => (Code::CaptureMerge, "a wait cannot join two captures"),
        Breach::OutsideEvent => {
            (Code::CaptureIsolation, "a captured stream cannot wait for an event recorded outside")
        }
        Breach::CapturedEvent => {
            (Code::CapturedEvent, "an event that was last recorded in a capture means nothing outside it")
        }
        Breach::Sync => {
            (Code::CaptureUnsupported, "a stream cannot be queried or waited for while it is captured")
        }
        Breach::ImplicitLegacy => {
            (Code::CaptureImplicit, "the default stream cannot be used while a blocking stream is captured")
        }
        Breach::ForeignFree => (Code::InvalidValue, "a capture can free only the memory that it allocated"),
        _ => (Code::CaptureUnsupported, "the call is not allowed during a capture"),
    };
    Error::new(code, what)
}

impl State {
    pub fn lane(&self, stream: Id) -> Lane<Id> {
        Lane { stream, kind: self.streams[stream].kind, device: self.streams[stream].device }
    }

    pub fn is_captured(&self, stream: Id) -> bool {
        self.captures.point(stream).is_some()
    }

    /// Refuses a call that broke a rule. The checker finds the same breach in its `statement`.
    pub fn judge(&mut self, verdict: Result<(), Broken>, statement: &Statement) -> Result<()> {
        verdict.map_err(|Broken(breach, _)| {
            self.witness.say(statement.clone());
            error(breach)
        })
    }

    /// Tells the checker of a breach of `capture` that no other statement can show.
    fn tell(&mut self, why: Refusal, capture: Option<Capture>) {
        let origin = capture.and_then(|capture| self.captures.origin(capture));
        self.witness.refuse(why, origin.map(|stream| self.streams.name(stream)));
    }

    pub fn check_capture_allows(&mut self, stream: Id) -> Result<()> {
        if self.captures.point(stream).is_some_and(|point| self.captures.is_ruined(point.capture)) {
            return Err(ruined());
        }
        self.captures.use_stream(self.lane(stream)).map_err(|Broken(breach, capture)| {
            self.tell(Refusal::Implicit, capture);
            error(breach)
        })
    }

    pub fn check_not_captured(&mut self, stream: Id, what: &str) -> Result<()> {
        self.captures.forbid(stream, Breach::Unsupported).map_err(|Broken(_, capture)| {
            self.tell(Refusal::Uncapturable, capture);
            Error::new(Code::CaptureUnsupported, format!("{what} cannot be captured"))
        })
    }

    pub fn check_unsafe_call(&mut self, what: &str) -> Result<()> {
        if self.captures.is_empty() {
            return Ok(());
        }
        let verdict = self.captures.unsafe_call(Some(thread::current().id()), THREAD_MODE.get().strictness());
        verdict.map_err(|Broken(_, capture)| {
            self.tell(Refusal::Unsafe, capture);
            let what = format!(
                "{what} is not allowed during a capture, unless the capture or the thread is relaxed"
            );
            Error::new(Code::CaptureUnsupported, what)
        })
    }

    /// The stream's place in its capture, which an external record or wait must have.
    pub fn point_for(&self, stream: Id, external: bool) -> Result<Option<Point>> {
        match self.captures.external(stream) {
            Err(Broken(breach, _)) if external => Err(error(breach)),
            _ => Ok(self.captures.point(stream)),
        }
    }

    pub fn capture_step(&mut self, stream: Id, node: GraphNode) {
        if let Some(step) = self.captures.work(stream) {
            step.payload.steps.push((node, step.after));
        }
    }

    /// Whether a capture has dealt with this wait.
    pub fn captures_wait(
        &mut self,
        stream: Id,
        event: Id,
        external: bool,
        statement: &Statement,
    ) -> Result<bool> {
        self.point_for(stream, external)?;
        let (lane, snapshot) = (self.lane(stream), &self.events[event].snapshot);
        if external {
            self.capture_step(stream, GraphNode::Wait(event));
            return Ok(true);
        }
        if matches!(snapshot, Snapshot::Captured(point) if self.captures.is_ruined(point.capture)) {
            return Err(ruined());
        }
        match self.captures.wait(lane, snapshot.into()) {
            Ok(Waited::Outside) => return Ok(false),
            Ok(Waited::Nothing) => {}
            Ok(Waited::Step(step)) => step.payload.steps.push((GraphNode::Work(Work::Join, 0), step.after)),
            Err(broken) => self.judge(Err(broken), statement)?,
        }
        Ok(true)
    }

    fn recording(&mut self, stream: Id) -> Option<&mut Recording> {
        self.captures.payload(self.captures.point(stream)?.capture)
    }

    pub fn capture_alloc(&mut self, stream: Id, memory: Id) {
        if let Some(recording) = self.recording(stream) {
            recording.memory.push((memory, false));
            self.allocations[memory].in_graph = Some(false);
        }
    }

    /// Records a free, if the stream is being captured.
    pub fn capture_free(&mut self, stream: Id, memory: Id, statement: &Statement) -> Result<bool> {
        let Some(recording) = self.recording(stream) else { return Ok(false) };
        match recording.memory.iter_mut().find(|own| **own == (memory, false)) {
            Some((_, freed)) => *freed = true,
            None => {
                let verdict = self.captures.forbid(stream, Breach::ForeignFree);
                self.judge(verdict, statement)?;
            }
        }
        self.capture_step(stream, GraphNode::Work(Work::Opaque, 0));
        Ok(true)
    }

    pub fn begin_capture(&mut self, stream: Id, mode: CaptureMode) -> Result<()> {
        self.check_cuda("graphs")?;
        // What is unsafe depends on each thread's mode, so it comes to the checker as a refusal.
        let statement = Statement::Capture { stream: self.open_stream(stream)?, relaxed: true };
        let (lane, thread) = (self.lane(stream), Some(thread::current().id()));
        match self.captures.begin(lane, mode.strictness(), thread, Recording::default()) {
            Err(Broken(breach @ Breach::Nested, _)) => Err(error(breach)),
            verdict => self.judge(verdict, &statement).map(|()| self.witness.say(statement)),
        }
    }

    pub fn end_capture(&mut self, stream: Id, hint: &str) -> Result<Id> {
        let name = self.live_stream(stream)?;
        let (capture, failure) = match self.captures.ending(stream, Some(thread::current().id())) {
            Ok(capture) => (capture, None),
            Err(Broken(breach @ Breach::WrongThread, Some(capture))) => {
                self.witness.refuse(Refusal::WrongThread, Some(name));
                (capture, Some(error(breach)))
            }
            Err(Broken(breach, capture)) => {
                match capture {
                    Some(_) => self.witness.refuse(Refusal::WrongEnd, Some(name)),
                    None => self.check_device(self.streams[stream].device)?,
                }
                return Err(error(breach));
            }
        };
        let (graph, verdict) = self.close_capture(stream, capture, hint);
        match failure.or(verdict.err()) {
            None => Ok(graph),
            Some(error) => self.destroy_graph(graph).and(Err(error)),
        }
    }

    /// Ends the captures of a device that is about to be lost. The program can no longer join their streams, and
    /// the checker must not blame it for that.
    pub fn abandon_captures(&mut self, device: u32) {
        let open = self.captures.all().map(|(capture, streams, _)| (capture, streams.to_vec()));
        for (capture, streams) in
            open.filter(|open| self.streams[open.1[0]].device == device).collect::<Vec<_>>()
        {
            // A capture that was ruined already has its finding.
            streams[1..].iter().for_each(|&other| drop(self.link(other, streams[0])));
            let (graph, _) = self.close_capture(streams[0], capture, "graph");
            drop(self.destroy_graph(graph));
        }
    }

    /// The graph, which is of use only if the result is `Ok`.
    fn close_capture(&mut self, origin: Id, capture: Capture, hint: &str) -> (Id, Result<()>) {
        let ended = self.captures.close(capture);
        let name = self.witness.name(hint, "graph");
        self.witness.say(Statement::Graph { name, stream: self.streams.name(origin) });
        let failure = ended.was_ruined.then(ruined).or(ended.unjoined.map(|_| error(Breach::Unjoined)));
        (self.add_graph(name, ended.payload), failure.map_or(Ok(()), Err))
    }

    /// Takes a stream that is being destroyed out of its capture, which ends if it began there.
    pub fn leave_capture(&mut self, stream: Id) -> Result<()> {
        match self.captures.point(stream) {
            Some(Point { capture, branch: 0, .. }) => {
                let (graph, _) = self.close_capture(stream, capture, "graph");
                self.destroy_graph(graph)
            }
            _ => {
                self.captures.leave(stream);
                Ok(())
            }
        }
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
            Ok(match call.captures.point(stream.0).map(|point| point.capture) {
                Some(capture) if call.captures.is_ruined(capture) => CaptureStatus::Invalidated,
                capture => {
                    let origin = capture.and_then(|capture| call.captures.origin(capture));
                    origin.map_or(CaptureStatus::None, |origin| CaptureStatus::Active(Stream(origin)))
                }
            })
        })
    }
}
