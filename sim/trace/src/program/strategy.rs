//! Random programs for property tests.
//!
//! A program is built from a list of raw choices, each read in the light of those before it. Any
//! list gives a usable program, so proptest may shrink the list freely.

use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

use super::{Mode, Name, Names, Program, Region, Statement, StreamKind};

/// Builds a proptest strategy for programs. Every program is usable: [`Program::check`] accepts it.
///
/// ```
/// use proptest::prelude::*;
/// use tidelock_trace::program::{Program, Programs, Statement};
///
/// // The simplest scheduler there is: wait for everything after every statement.
/// fn schedule(work: &Program) -> Program {
///     let statements = work.statements().iter().flat_map(|call| [call.clone(), Statement::SyncAll]);
///     Program::new(work.names().clone(), statements.collect())
/// }
///
/// proptest!(|(work in Programs::workloads().streams(4).strategy())| {
///     prop_assert!(!schedule(&work).check()?.has_errors());
/// });
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Programs {
    synchronised: bool,
    streams: usize,
    buffers: usize,
    length: usize,
    loops: bool,
    timelines: bool,
    legacy: bool,
}

impl Programs {
    /// Work with no synchronisation: allocations, views, launches, copies, fills, host accesses and
    /// frees. Each is correct if it runs in the order written, so these are inputs for a scheduler.
    pub fn workloads() -> Self {
        Self {
            synchronised: false,
            streams: 3,
            buffers: 3,
            length: 40,
            loops: true,
            timelines: false,
            legacy: false,
        }
    }

    /// Work mixed with events, syncs, timelines, callbacks and pageable copies, placed at random.
    /// Most of these have errors.
    pub fn hand_synchronised() -> Self {
        Self { synchronised: true, timelines: true, legacy: true, ..Self::workloads() }
    }

    /// How many streams there are: 3 by default, and at least 1.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams: streams.max(1), ..self }
    }

    /// How many device buffers there are: 3 by default, and at least 1.
    pub fn buffers(self, buffers: usize) -> Self {
        Self { buffers: buffers.max(1), ..self }
    }

    /// The most steps after the declarations, each of a statement or two: 40 by default.
    pub fn length(self, length: usize) -> Self {
        Self { length, ..self }
    }

    /// Whether there are loops, as there are by default.
    pub fn loops(self, loops: bool) -> Self {
        Self { loops, ..self }
    }

    /// Whether [`Programs::hand_synchronised`] uses timelines, as it does by default.
    pub fn timelines(self, timelines: bool) -> Self {
        Self { timelines, ..self }
    }

    /// Whether `legacy` and blocking streams appear. By default, only in hand-synchronised programs.
    pub fn legacy(self, legacy: bool) -> Self {
        Self { legacy, ..self }
    }

    /// The strategy.
    pub fn strategy(self) -> impl Strategy<Value = Program> {
        vec(any::<u64>(), 0..=self.length).prop_map(move |choices| self.from_choices(&choices))
    }

    /// The program that a list of raw choices stands for, one a step. A fuzzer can supply them.
    pub fn from_choices(self, choices: &[u64]) -> Program {
        let mut builder = Builder::new(self);
        for &choice in choices {
            builder.choice = choice;
            builder.step();
        }
        builder.statements.extend((0..builder.open_loops).map(|_| Statement::End));
        Program::new(builder.names, builder.statements)
    }
}

const SIZE: u64 = 64;
const CELL: u64 = 8;
const VIEW_SIZE: u64 = 32;

struct Builder {
    options: Programs,
    names: Names,
    statements: Vec<Statement>,
    /// What is left of this step's choice.
    choice: u64,
    streams: Vec<Name>,
    buffers: Vec<Name>,
    events: Vec<Name>,
    /// Each with the last value that it is signalled to.
    timelines: Vec<(Name, u64)>,
    pinned: Name,
    pageable: Name,
    open_loops: usize,
}

impl Builder {
    fn new(options: Programs) -> Self {
        let mut names = Names::new();
        let mut many =
            |stem: &str, count| (0..count).map(|n| names.intern(&format!("{stem}{n}"))).collect::<Vec<_>>();
        let (mut streams, buffers) = (many("s", options.streams), many("x", options.buffers));
        let events = many("e", if options.synchronised { 3 } else { 0 });
        let timelines = many("t", if options.synchronised && options.timelines { 2 } else { 0 });
        let (pinned, pageable) = (names.intern("pinned"), names.intern("pageable"));
        let mut statements = vec![Statement::Pinned { name: pinned, size: SIZE }];
        statements.extend(options.synchronised.then_some(Statement::Pageable { name: pageable, size: SIZE }));
        for (index, &name) in streams.iter().enumerate() {
            let kind =
                if options.legacy && index % 3 > 0 { StreamKind::Blocking } else { StreamKind::NonBlocking };
            statements.push(Statement::Stream { name, kind, device: 0 });
        }
        streams.extend(options.legacy.then_some(Name::LEGACY));
        statements.extend(buffers.iter().map(|&name| Statement::Alloc { name, size: SIZE, on: None }));
        statements.extend(events.iter().map(|&name| Statement::Event { name, device: 0 }));
        statements.extend(timelines.iter().map(|&name| Statement::Timeline { name, value: 0 }));
        let timelines = timelines.into_iter().map(|name| (name, 0)).collect();
        Self {
            options,
            names,
            statements,
            choice: 0,
            streams,
            buffers,
            events,
            timelines,
            pinned,
            pageable,
            open_loops: 0,
        }
    }

    fn below(&mut self, bound: usize) -> usize {
        let digit = self.choice % bound as u64;
        self.choice /= bound as u64;
        digit as usize
    }

    fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    fn pick(&mut self, from: fn(&Self) -> &[Name]) -> Name {
        let index = self.below(from(self).len());
        from(self)[index]
    }

    fn stream(&mut self) -> Name {
        self.pick(|builder| &builder.streams)
    }

    fn perhaps_stream(&mut self) -> Option<Name> {
        (!self.one_in(3)).then(|| self.stream())
    }

    fn buffer(&mut self) -> Name {
        self.pick(|builder| &builder.buffers)
    }

    fn part(&mut self, name: Name, of: u64, size: u64) -> Region {
        let from = CELL * self.below(((of - size) / CELL + 1) as usize) as u64;
        Region::part(name, from..from + size)
    }

    fn region(&mut self, name: Name) -> Region {
        match self.below(8) {
            0 | 1 => Region::whole(name),
            2 if self.one_in(4) => self.part(name, SIZE, 0),
            cells => self.part(name, SIZE, CELL * (1 + cells as u64 % 3)),
        }
    }

    fn step(&mut self) {
        let statement = match self.below(if self.options.synchronised { 32 } else { 12 }) {
            0..=4 => self.launch(),
            5 | 6 => self.copy(),
            7 => self.fill_through_a_view(),
            8 => self.host_access(),
            9 => self.reallocate(),
            10 | 11 if !self.options.loops => self.launch(),
            10 | 11 if self.open_loops > 0 && (self.open_loops == 2 || !self.one_in(4)) => {
                self.open_loops -= 1;
                Statement::End
            }
            10 => {
                self.open_loops += 1;
                Statement::Repeat([2, 3, 1, 0][self.below(4)])
            }
            11 => self.launch(),
            _ => self.synchronise(),
        };
        self.statements.push(statement);
    }

    fn launch(&mut self) -> Statement {
        let stream = self.stream();
        let mut accesses: Vec<_> = (0..self.below(4))
            .map(|_| {
                let (mode, buffer) = ([Mode::Read, Mode::Write][self.below(2)], self.buffer());
                (mode, self.region(buffer))
            })
            .collect();
        accesses.sort_by_key(|access| access.0);
        let label = self.one_in(2).then(|| self.names.intern(&format!("k{}", self.statements.len())));
        Statement::Launch {
            stream,
            label,
            joins: None,
            accesses,
            takes_ns: [1_000, 250, 30_000][self.below(3)],
        }
    }

    fn copy(&mut self) -> Statement {
        let (stream, buffer) = (self.stream(), self.buffer());
        let host = if self.options.synchronised && self.one_in(5) { self.pageable } else { self.pinned };
        let other = Some(self.buffer()).filter(|&other| other != buffer && self.one_in(2)).unwrap_or(host);
        let size = CELL << self.below(4);
        let mut ends = [buffer, other].map(|name| self.part(name, SIZE, size));
        ends.rotate_left(self.below(2));
        Statement::Copy { stream, label: None, from: ends[0], to: ends[1], takes_ns: 1_000 }
    }

    fn fill_through_a_view(&mut self) -> Statement {
        let (name, buffer) = (self.names.intern("v"), self.buffer());
        let region = self.part(buffer, SIZE, VIEW_SIZE);
        self.statements.push(Statement::View { name, region });
        Statement::Fill {
            stream: self.stream(),
            label: None,
            region: self.part(name, VIEW_SIZE, CELL),
            takes_ns: 1_000,
        }
    }

    fn host_access(&mut self) -> Statement {
        let region = self.region(self.pinned);
        if self.one_in(2) { Statement::Write(region) } else { Statement::Read(region) }
    }

    fn reallocate(&mut self) -> Statement {
        let name = self.buffer();
        let free = Statement::Free { buffer: name, on: self.perhaps_stream() };
        if self.options.synchronised && self.one_in(8) {
            return free;
        }
        self.statements.push(free);
        Statement::Alloc { name, size: SIZE, on: self.perhaps_stream() }
    }

    fn synchronise(&mut self) -> Statement {
        let (stream, event) = (self.stream(), self.pick(|builder| &builder.events));
        match self.below(if self.timelines.is_empty() { 16 } else { 21 }) {
            0..=3 => Statement::Record { event, stream, external: false },
            4..=6 => Statement::Wait { stream, event, external: false },
            7..=11 => {
                let producer = self.stream();
                self.statements.push(Statement::Record { event, stream: producer, external: false });
                Statement::Wait { stream, event, external: false }
            }
            12 | 13 => [Statement::Sync(stream), Statement::Sync(event), Statement::SyncAll]
                [self.below(5) / 2]
                .clone(),
            14 => Statement::Callback { stream, body: Box::new(self.host_access()) },
            15 if stream != Name::LEGACY => {
                self.statements.push(Statement::Destroy(stream));
                let blocking = self.options.legacy && self.one_in(2);
                let kind = if blocking { StreamKind::Blocking } else { StreamKind::NonBlocking };
                Statement::Stream { name: stream, kind, device: 0 }
            }
            15 => Statement::Sync(stream),
            _ => self.use_timeline(stream),
        }
    }

    fn use_timeline(&mut self, on: Name) -> Statement {
        let index = self.below(self.timelines.len());
        let (timeline, last) = self.timelines[index];
        let stream = (!self.one_in(4)).then_some(on);
        match self.below(8) {
            0..=3 => {
                // Now and then a value is skipped, and now and then one is signalled late.
                let value =
                    if self.one_in(16) { last.saturating_sub(1) } else { last + 1 + self.below(2) as u64 };
                self.timelines[index].1 = last.max(value);
                if value > last && last > 0 && !self.one_in(8) {
                    self.statements.push(Statement::Await { stream, timeline, value: last });
                }
                if stream.is_some() && self.one_in(4) {
                    let body = Box::new(Statement::Signal { stream: None, timeline, value });
                    return Statement::Callback { stream: on, body };
                }
                Statement::Signal { stream, timeline, value }
            }
            4 => Statement::Expect { timeline, value: last.saturating_sub(self.below(2) as u64) },
            5 => Statement::Await { stream, timeline, value: last },
            _ => Statement::Await {
                stream: Some(on),
                timeline,
                value: (last + 1).saturating_sub(self.below(3) as u64),
            },
        }
    }
}
