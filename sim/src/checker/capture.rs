//! Graph capture and its rules (C53 to C59). Captured calls are kept, and run by `replay`.

use super::finding::{Breach, Cause};
use super::memory::Space;
use super::op::{BufferKey, CollectiveKey, EventKey, GraphKey, MarkKey, Op, StreamKey};
use super::{Checker, Site};
use crate::program::{Name, StreamKind};

/// What an event stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Recorded {
    Never,
    At(MarkKey),
    /// One of a graph's own records, by number.
    InGraph(GraphKey, usize),
}

#[derive(Clone, Debug)]
pub(super) enum Captured {
    Op(Op),
    Joint((CollectiveKey, u32), Op),
    Record,
    /// Waits for one of the graph's own records, by number.
    Wait(usize),
    RecordExternal(EventKey),
    WaitExternal(EventKey),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Graph {
    began: Site,
    relaxed: bool,
    pub failed: bool,
    /// The streams that took part, the one that began it first. Each is a branch of the graph.
    pub branches: Vec<(StreamKey, Name)>,
    pub steps: Vec<(usize, Site, Captured)>,
    /// For each record, its branch and how many steps the graph had then.
    records: Vec<(usize, usize)>,
    /// The end of its latest launch, which the next one follows (C60).
    pub last_launch: Option<MarkKey>,
}

impl Graph {
    /// A branch with a step that the first branch does not follow.
    fn unjoined(&self) -> Option<Name> {
        // Steps wait only for earlier ones, so one pass backwards finds all that the end follows.
        let mut reach = vec![0; self.branches.len()];
        reach[0] = usize::MAX;
        let mut entered = vec![None; self.branches.len()];
        for (index, &(branch, _, ref step)) in self.steps.iter().enumerate().rev() {
            entered[branch] = Some(index);
            match *step {
                Captured::Wait(record) if index < reach[branch] => {
                    let (source, steps) = self.records[record];
                    reach[source] = reach[source].max(steps);
                }
                Captured::Wait(_) | Captured::Record => {}
                _ if index >= reach[branch] => return Some(self.branches[branch].1),
                _ => {}
            }
        }
        (1..self.branches.len())
            .find(|&branch| entered[branch] >= Some(reach[branch]))
            .map(|b| self.branches[b].1)
    }
}

impl Checker {
    fn capture_of(&self, stream: StreamKey) -> Option<(GraphKey, usize)> {
        if self.capturing.is_empty() { None } else { self.capturing.get(&stream).copied() }
    }

    /// Reports a breach, which invalidates the capture that it concerns (C59).
    pub(super) fn breach(&mut self, site: Site, breach: Breach, subject: Name, graph: Option<GraphKey>) {
        let began = graph.map(|graph| self.graphs[graph].began);
        if let Some(graph) = graph.filter(|&graph| self.is_open(graph)) {
            self.graphs[graph].failed = true;
        }
        self.machine.findings.flag(Cause::Capture { breach, began }, subject, site);
    }

    fn is_open(&self, graph: GraphKey) -> bool {
        self.graphs[graph].branches.first().is_some_and(|first| self.capture_of(first.0) == Some((graph, 0)))
    }

    /// Reports a breach of every open capture with a stream that `applies` to.
    fn breach_each(
        &mut self,
        site: Site,
        breach: Breach,
        subject: Name,
        applies: impl Fn(&Self, StreamKey) -> bool,
    ) {
        let concerned = self.capturing.iter().filter(|(stream, _)| applies(self, **stream));
        let mut graphs: Vec<_> = concerned.map(|(_, capture)| capture.0).collect();
        graphs.sort_unstable_by_key(|&graph| self.graphs[graph].began);
        graphs.into_iter().for_each(|graph| self.breach(site, breach, subject, Some(graph)));
    }

    /// Reports a call that `stream` cannot take while it is captured. Returns whether it is.
    pub(super) fn refuse_in_capture(&mut self, site: Site, stream: StreamKey, breach: Breach) -> bool {
        self.check_legacy_use(site, stream);
        let capture = self.capture_of(stream);
        if let Some((graph, _)) = capture {
            self.breach(site, breach, self.machine.streams[stream].name, Some(graph));
        }
        capture.is_some()
    }

    fn check_legacy_use(&mut self, site: Site, stream: StreamKey) {
        if !self.capturing.is_empty() && self.machine.streams[stream].kind == StreamKind::Legacy {
            let device = self.machine.streams[stream].device;
            self.breach_each(site, Breach::ImplicitLegacy, Name::LEGACY, |checker, other| {
                let other = &checker.machine.streams[other];
                other.kind == StreamKind::Blocking && other.device == device
            });
        }
    }

    /// Keeps `step` if `stream` is being captured, and otherwise gives it back.
    fn keep(&mut self, stream: StreamKey, site: Site, step: Captured) -> Option<Captured> {
        self.check_legacy_use(site, stream);
        let Some((graph, branch)) = self.capture_of(stream) else { return Some(step) };
        self.graphs[graph].steps.push((branch, site, step));
        None
    }

    /// Submits `op`, or captures it.
    pub(super) fn issue(&mut self, stream: StreamKey, site: Site, op: Op) {
        if self.capturing.is_empty() {
            self.machine.submit(stream, site, op);
        } else if let Some(Captured::Op(op)) = self.keep(stream, site, Captured::Op(op)) {
            self.machine.submit(stream, site, op);
        }
    }

    pub(super) fn issue_joint(
        &mut self,
        stream: StreamKey,
        site: Site,
        rank: (CollectiveKey, u32),
        work: Op,
    ) {
        if let Some(Captured::Joint(_, work)) = self.keep(stream, site, Captured::Joint(rank, work)) {
            self.join_collective(stream, site, rank, work);
        }
    }

    /// Whether a capture has dealt with this record.
    pub(super) fn captures_record(
        &mut self,
        site: Site,
        stream: StreamKey,
        event: EventKey,
        external: bool,
    ) -> bool {
        let Some((key, branch)) = self.capture_of(stream) else {
            return self.outside_capture(site, stream, event, external);
        };
        let graph = &mut self.graphs[key];
        graph.steps.push((
            branch,
            site,
            if external { Captured::RecordExternal(event) } else { Captured::Record },
        ));
        if !external {
            self.events[event].recorded = Recorded::InGraph(key, graph.records.len());
            graph.records.push((branch, graph.steps.len()));
        }
        true
    }

    fn outside_capture(&mut self, site: Site, stream: StreamKey, event: EventKey, external: bool) -> bool {
        self.check_legacy_use(site, stream);
        if external {
            self.breach(site, Breach::External, self.events[event].name, None);
        }
        false
    }

    /// Whether a capture has dealt with this wait.
    pub(super) fn captures_wait(
        &mut self,
        site: Site,
        stream: StreamKey,
        event: EventKey,
        external: bool,
    ) -> bool {
        let name = self.events[event].name;
        match (self.capture_of(stream), self.events[event].recorded) {
            (Some(_), _) if external => drop(self.keep(stream, site, Captured::WaitExternal(event))),
            (None, Recorded::InGraph(graph, record)) if !external && self.is_open(graph) => {
                if self.machine.streams[stream].kind == StreamKind::Legacy {
                    self.breach(site, Breach::Legacy, name, Some(graph));
                } else {
                    self.enter(graph, stream);
                    self.keep(stream, site, Captured::Wait(record));
                }
            }
            (None, _) => return self.outside_capture(site, stream, event, external),
            (Some((own, _)), Recorded::InGraph(graph, record)) if own == graph => {
                self.keep(stream, site, Captured::Wait(record));
            }
            (Some((own, _)), Recorded::InGraph(graph, _)) if self.is_open(graph) => {
                self.breach(site, Breach::Merged, name, Some(own));
            }
            (Some(_), Recorded::Never) => self.machine.findings.flag(Cause::Unrecorded, name, site),
            (Some((own, _)), _) => self.breach(site, Breach::OutsideEvent, name, Some(own)),
        }
        true
    }

    /// The real work that an event stands for.
    pub(super) fn mark_of(&mut self, site: Site, event: EventKey) -> Option<MarkKey> {
        let name = self.events[event].name;
        match self.events[event].recorded {
            Recorded::At(mark) => return Some(mark),
            Recorded::Never => self.machine.findings.flag(Cause::Unrecorded, name, site),
            Recorded::InGraph(graph, _) => self.breach(site, Breach::CapturedEvent, name, Some(graph)),
        }
        None
    }

    /// Whether the host may wait for a stream, or with `None` for all of them (C56).
    pub(super) fn allows_sync(&mut self, site: Site, stream: Option<StreamKey>) -> bool {
        match stream {
            Some(stream) => !self.refuse_in_capture(site, stream, Breach::Sync),
            None => {
                self.breach_each(site, Breach::Sync, Name::LEGACY, |_, _| true);
                self.capturing.is_empty()
            }
        }
    }

    fn check_unsafe_call(&mut self, site: Site, buffer: BufferKey) {
        let buffer = &self.machine.buffers[buffer];
        if !self.capturing.is_empty() && buffer.space != Space::Pageable {
            let strict = |checker: &Self, stream| !checker.graphs[checker.capturing[&stream].0].relaxed;
            self.breach_each(site, Breach::Unsafe, buffer.name, strict);
        }
    }

    pub(super) fn note_allocation(&mut self, site: Site, buffer: BufferKey, on: Option<StreamKey>) {
        match on {
            Some(stream) => self.machine.buffers[buffer].in_graph = self.capture_of(stream).is_some(),
            None => self.check_unsafe_call(site, buffer),
        }
    }

    pub(super) fn allows_free(&mut self, site: Site, buffer: BufferKey, on: Option<StreamKey>) -> bool {
        match on.map(|stream| self.capture_of(stream)) {
            Some(Some((graph, _))) if !self.machine.buffers[buffer].in_graph => {
                self.breach(site, Breach::ForeignFree, self.machine.buffers[buffer].name, Some(graph));
                return false;
            }
            Some(_) => {}
            None => self.check_unsafe_call(site, buffer),
        }
        true
    }

    fn enter(&mut self, graph: GraphKey, stream: StreamKey) {
        let branches = &mut self.graphs[graph].branches;
        self.capturing.insert(stream, (graph, branches.len()));
        branches.push((stream, self.machine.streams[stream].name));
    }

    pub(super) fn begin_capture(&mut self, site: Site, stream: StreamKey, relaxed: bool) {
        if self.machine.streams[stream].kind == StreamKind::Legacy {
            self.breach(site, Breach::Legacy, Name::LEGACY, None);
        } else if !self.refuse_in_capture(site, stream, Breach::Nested) {
            let graph = self.graphs.insert(Graph { began: site, relaxed, ..Graph::default() });
            self.enter(graph, stream);
        }
    }

    pub(super) fn end_capture(&mut self, site: Site, stream: StreamKey) -> GraphKey {
        let name = self.machine.streams[stream].name;
        match self.capture_of(stream) {
            Some((graph, 0)) => {
                if let Some(loose) = self.graphs[graph].unjoined().filter(|_| !self.graphs[graph].failed) {
                    self.breach(site, Breach::Unjoined, loose, Some(graph));
                }
                for (stream, _) in &self.graphs[graph].branches {
                    self.capturing.remove(stream);
                }
                return graph;
            }
            Some((graph, _)) => self.breach(site, Breach::WrongEnd, name, Some(graph)),
            None => self.breach(site, Breach::NotCapturing, name, None),
        }
        self.graphs.insert(Graph { began: site, failed: true, ..Graph::default() })
    }

    pub(super) fn report_open_captures(&mut self) {
        let mut open: Vec<_> =
            self.capturing.values().filter(|open| open.1 == 0).map(|open| open.0).collect();
        open.sort_unstable();
        for graph in open {
            self.breach(self.graphs[graph].began, Breach::NeverEnded, self.graphs[graph].branches[0].1, None);
        }
    }
}
