//! The rules of the format, restated as plainly as possible: a graph with a node for every call and
//! every operation, and its full transitive closure. It shares nothing with the checker.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use tidelock_trace::program::{Mode, Name, Program, Region, Statement, StreamKind};

pub type Lines = BTreeSet<Vec<u32>>;

#[derive(Default)]
struct Node {
    line: u32,
    after: Vec<usize>,
    is_work: bool,
    never: bool,
}

#[derive(Default)]
struct Buffer {
    pageable: bool,
    allocated: Option<usize>,
    frees: Vec<usize>,
    accesses: Vec<(usize, bool, Range<u64>)>,
}

#[derive(Default)]
pub struct Model {
    nodes: Vec<Node>,
    /// `before[b][a]`: node `a` happens before node `b`. `None` for a node that never runs.
    before: Vec<Option<Vec<bool>>>,
    line: u32,
    host: usize,
    /// Each stream ever made: its kind and its last node.
    streams: Vec<(StreamKind, Option<usize>)>,
    stream_names: HashMap<Name, usize>,
    buffers: Vec<Buffer>,
    regions: HashMap<Name, (usize, Range<u64>)>,
    events: HashMap<Name, usize>,
    signals: Vec<(usize, Name, u64)>,
    awaits: Vec<(usize, Name, u64)>,
    expects: Vec<(usize, Name, u64)>,
    /// The lines of waits that met a recorded event.
    pub waits: BTreeSet<u32>,
}

impl Model {
    /// The model of `program` without the waits on the lines in `removed`.
    pub fn new(program: &Program, removed: &BTreeSet<u32>) -> Self {
        let mut model = Self { nodes: vec![Node::default()], ..Self::default() };
        model.add(&Statement::Stream { name: Name::LEGACY, kind: StreamKind::Legacy, device: 0 });
        for (line, statement) in program.unrolled().unwrap().filter(|(line, _)| !removed.contains(line)) {
            model.line = line;
            model.add(statement);
        }
        for &(node, timeline, value) in model.awaits.iter().filter(|wait| wait.2 > 0) {
            match model.signals.iter().filter(|s| s.1 == timeline && s.2 >= value).min_by_key(|s| s.2) {
                Some(signal) => model.nodes[node].after.push(signal.0),
                None => model.nodes[node].never = true,
            }
        }
        model.close();
        model
    }

    fn close(&mut self) {
        let count = self.nodes.len();
        self.before = vec![None; count];
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (index, node) in self.nodes.iter().enumerate() {
                if self.runs(index) || node.never || !node.after.iter().all(|&earlier| self.runs(earlier)) {
                    continue;
                }
                let mut before = vec![false; count];
                for &earlier in &node.after {
                    before
                        .iter_mut()
                        .zip(self.before[earlier].as_ref().unwrap())
                        .for_each(|(own, its)| *own |= its);
                    before[earlier] = true;
                }
                self.before[index] = Some(before);
                changed = true;
            }
        }
    }

    fn node(&mut self, on: Option<Name>, is_work: bool, mut after: Vec<usize>) -> usize {
        let node = self.nodes.len();
        after.push(self.host);
        match on.map(|name| self.stream_names[&name]) {
            None => self.host = node,
            Some(own) => {
                let tied = |other| {
                    matches!(
                        (self.streams[own].0, other),
                        (StreamKind::Legacy, StreamKind::Blocking)
                            | (StreamKind::Blocking, StreamKind::Legacy)
                    )
                };
                after.extend(self.streams.iter().filter(|other| tied(other.0)).filter_map(|other| other.1));
                after.extend(self.streams[own].1.replace(node));
            }
        }
        self.nodes.push(Node { line: self.line, after, is_work, never: false });
        node
    }

    fn resolve(&self, region: Region) -> (usize, Range<u64>) {
        let (buffer, all) = self.regions[&region.name()].clone();
        (buffer, region.bytes().map_or(all.clone(), |part| all.start + part.start..all.start + part.end))
    }

    fn work(&mut self, on: Option<Name>, accesses: &[(Mode, Region)]) -> usize {
        let node = self.node(on, true, vec![]);
        for &(mode, region) in accesses {
            let (buffer, bytes) = self.resolve(region);
            if !bytes.is_empty() {
                self.buffers[buffer].accesses.push((node, mode == Mode::Write, bytes));
            }
        }
        node
    }

    fn allocate(&mut self, name: Name, size: u64, on: Option<Name>, pageable: bool) {
        let allocated = Some(self.work(on, &[])).filter(|_| on.is_some());
        self.regions.insert(name, (self.buffers.len(), 0..size));
        self.buffers.push(Buffer { pageable, allocated, ..Buffer::default() });
    }

    fn sync(&mut self, stream: Name) {
        let tail = match self.streams[self.stream_names[&stream]] {
            (StreamKind::Blocking, tail) => tail,
            _ => Some(self.node(Some(stream), false, vec![])),
        };
        self.node(None, false, tail.into_iter().collect());
    }

    fn add(&mut self, statement: &Statement) {
        let (on, statement) = match statement {
            Statement::Callback { stream, body } => (Some(*stream), &**body),
            statement => (None, statement),
        };
        match *statement {
            Statement::Stream { name, kind, .. } => {
                self.stream_names.insert(name, self.streams.len());
                self.streams.push((kind, None));
            }
            Statement::Event { .. } | Statement::Timeline { .. } | Statement::Destroy(_) => {}
            Statement::Alloc { name, size, on } => self.allocate(name, size, on, false),
            Statement::Pinned { name, size } => self.allocate(name, size, None, false),
            Statement::Pageable { name, size } => self.allocate(name, size, None, true),
            Statement::View { name, region } => _ = self.regions.insert(name, self.resolve(region)),
            Statement::Free { buffer, on } => {
                let node = self.work(on, &[]);
                self.buffers[self.regions[&buffer].0].frees.push(node);
            }
            Statement::Launch { stream, ref accesses, .. } => _ = self.work(Some(stream), accesses),
            Statement::Fill { stream, region, .. } => _ = self.work(Some(stream), &[(Mode::Write, region)]),
            Statement::Read(region) => _ = self.work(on, &[(Mode::Read, region)]),
            Statement::Write(region) => _ = self.work(on, &[(Mode::Write, region)]),
            Statement::Copy { stream, from, to, .. } => {
                let mut accesses = vec![(Mode::Write, to), (Mode::Read, from)];
                if self.buffers[self.resolve(from).0].pageable {
                    self.work(None, &accesses.split_off(1));
                }
                self.work(Some(stream), &accesses);
                if self.buffers[self.resolve(to).0].pageable {
                    self.sync(stream);
                }
            }
            Statement::Record { event, stream, .. } => {
                let node = self.node(Some(stream), false, vec![]);
                self.events.insert(event, node);
            }
            Statement::Wait { stream, event, .. } => {
                if let Some(&record) = self.events.get(&event) {
                    self.node(Some(stream), false, vec![record]);
                    self.waits.insert(self.line);
                }
            }
            Statement::Sync(name) if self.stream_names.contains_key(&name) => self.sync(name),
            Statement::Sync(event) => {
                self.node(None, false, self.events.get(&event).into_iter().copied().collect());
            }
            Statement::SyncAll => {
                self.node(None, false, self.streams.iter().filter_map(|s| s.1).collect());
            }
            Statement::Signal { stream, timeline, value } => {
                let node = self.work(stream.or(on), &[]);
                self.signals.push((node, timeline, value));
            }
            Statement::Await { stream, timeline, value } => {
                let node = self.node(stream, false, vec![]);
                self.awaits.push((node, timeline, value));
            }
            Statement::Expect { timeline, value } => {
                let node = self.work(None, &[]);
                self.expects.push((node, timeline, value));
            }
            _ => panic!("the model does not know {statement:?}"),
        }
    }

    fn runs(&self, node: usize) -> bool {
        self.before[node].is_some()
    }

    fn precedes(&self, a: usize, b: usize) -> bool {
        self.before[b].as_ref().is_some_and(|before| before[a])
    }

    /// The lines of each pair whose nodes both run.
    fn lines(&self, pairs: impl Iterator<Item = (usize, usize)>) -> Lines {
        let lines = |(a, b): (usize, usize)| BTreeSet::from([a, b].map(|node| self.nodes[node].line));
        pairs.filter(|&(a, b)| self.runs(a) && self.runs(b)).map(|pair| Vec::from_iter(lines(pair))).collect()
    }

    pub fn races(&self) -> Lines {
        let pairs = self.buffers.iter().flat_map(|buffer| product(&buffer.accesses, &buffer.accesses));
        let clash =
            pairs.filter(|(a, b)| a.0 != b.0 && (a.1 || b.1) && a.2.start < b.2.end && b.2.start < a.2.end);
        self.lines(
            clash.map(|(a, b)| (a.0, b.0)).filter(|&(a, b)| !self.precedes(a, b) && !self.precedes(b, a)),
        )
    }

    pub fn frees_twice(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.frees.iter().filter(|&&free| self.runs(free)).count() > 1)
    }

    pub fn uses_after_free(&self) -> Lines {
        let pairs = self.buffers.iter().flat_map(|buffer| product(&buffer.accesses, &buffer.frees));
        self.lines(
            pairs
                .map(|(access, &free)| (access.0, free))
                .filter(|&(access, free)| !self.precedes(access, free)),
        )
    }

    pub fn uses_before_alloc(&self) -> Lines {
        let pairs =
            self.buffers.iter().flat_map(|buffer| product(buffer.allocated.as_slice(), &buffer.accesses));
        let early = pairs.filter(|&(&alloc, access)| self.runs(access.0) && !self.precedes(alloc, access.0));
        early
            .map(|(&a, b)| Vec::from_iter(BTreeSet::from([self.nodes[a].line, self.nodes[b.0].line])))
            .collect()
    }

    pub fn stale_values(&self) -> Lines {
        let met = |&(node, timeline, value): &(usize, Name, u64)| {
            value == 0
                || self.signals.iter().any(|s| s.1 == timeline && s.2 >= value && self.precedes(s.0, node))
        };
        self.lines(self.expects.iter().filter(|expect| !met(expect)).map(|expect| (expect.0, expect.0)))
    }

    pub fn bad_signals(&self) -> Lines {
        let pairs = product(&self.signals, &self.signals).filter(|(low, high)| low.1 == high.1);
        let bad = |low: &(usize, Name, u64), high: &(usize, Name, u64)| {
            if low.0 == high.0 {
                low.2 == 0
            } else {
                low.2 == high.2 || (low.2 < high.2 && !self.precedes(low.0, high.0))
            }
        };
        self.lines(pairs.filter(|(low, high)| bad(low, high)).map(|(low, high)| (low.0, high.0)))
    }

    pub fn deadlocks(&self) -> bool {
        self.before.iter().any(Option::is_none)
    }

    /// Whether "the lowest signal" leaves some await in doubt: two signals share a value, or the
    /// lowest never runs though a higher one does.
    pub fn is_ambiguous(&self) -> bool {
        product(&self.signals, &self.signals).any(|(low, high)| {
            low.0 != high.0
                && low.1 == high.1
                && (low.2 == high.2 || (low.2 < high.2 && self.runs(high.0) && !self.runs(low.0)))
        })
    }

    /// Which pieces of work precede which.
    pub fn ordering(&self) -> Vec<bool> {
        let work: Vec<_> = (0..self.nodes.len()).filter(|&node| self.nodes[node].is_work).collect();
        product(&work, &work).map(|(&a, &b)| self.precedes(a, b)).collect()
    }
}

fn product<'a, A, B>(left: &'a [A], right: &'a [B]) -> impl Iterator<Item = (&'a A, &'a B)> {
    left.iter().flat_map(move |a| right.iter().map(move |b| (a, b)))
}
