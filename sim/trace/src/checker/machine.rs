//! Runs each operation as soon as everything that it follows has run.
//!
//! That order respects happens-before, and the verdict depends on nothing else about it. An
//! operation runs when it is submitted, unless its stream is blocked on a signal or a peer that
//! has yet to be submitted; then it queues. So a host that waits for a blocked stream is stuck for
//! good: all that could release the stream has already run.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::clock::{Clock, Epoch};
use super::finding::{Cause, Site};
use super::gather::Findings;
use super::memory::{Buffer, Running};
use super::op::{BufferKey, Edge, MarkKey, Op, StreamKey, TimelineKey, Until, Who};
use super::order::Order;
use super::threads::Threads;
use super::timeline::{Release, Timeline};
use super::trace::{Node, Role};
use crate::program::{Name, StreamKind};

#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub site: Site,
    submitted: Site,
    pub time: u64,
    /// The host's latest node of the trace when this was submitted.
    host_node: Option<u32>,
    pub op: Op,
}

#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub name: Name,
    pub kind: StreamKind,
    pub device: u32,
    pub clock: Clock,
    last_work: Option<Epoch>,
    /// The version of the submitting thread's own clock that it last took in.
    thread_version: u64,
    /// Empty unless the stream is blocked, by the first of these.
    pub queue: VecDeque<Queued>,
    /// How much of its default stream's work a blocking stream follows.
    pub legacy_seen: u64,
    /// Whether a blocking stream has work that its default stream does not yet follow.
    pub ahead_of_legacy: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Device {
    pub legacy: Option<StreamKey>,
    /// How many calls the default stream has had.
    pub calls: u64,
    /// The blocking streams with work that the default stream does not yet follow.
    pub ahead: Vec<StreamKey>,
    /// The work of its destroyed streams.
    retired: Clock,
}

/// A point on a stream that others can wait for.
#[derive(Clone, Debug)]
pub(super) enum Mark {
    Reached(Clock),
    Pending { owner: Owner, waiters: Vec<StreamKey> },
}

/// Who is to reach a mark.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    Stream(StreamKey),
    /// A call that the host would have made, had it not been stuck.
    Host,
    /// A rank that has not joined its collective.
    Rank(Name, u32),
}

/// What the host waits for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    Stream(StreamKey),
    Mark(MarkKey),
    Value(TimelineKey, u64),
    Flag(Until),
    Device(u32),
    Everything,
}

#[derive(Clone, Copy)]
enum Actor<'a> {
    Host(&'a Clock),
    Stream(StreamKey),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Machine {
    pub order: Order,
    pub threads: Threads,
    pub findings: Findings,
    /// The launch whose graph is being submitted.
    pub replaying: Option<Site>,
    pub streams: SlotMap<StreamKey, Stream>,
    pub buffers: SlotMap<BufferKey, Buffer>,
    pub timelines: SlotMap<TimelineKey, Timeline>,
    pub marks: SlotMap<MarkKey, Mark>,
    pub devices: FxHashMap<u32, Device>,
    /// The wait that the host never returns from.
    pub stuck: Option<(Site, Target)>,
    /// In a recorded run, the last wait of any thread. The run ends there if a callback hangs.
    pub last_wait: Option<Site>,
    /// How many operations are queued.
    pub blocked: usize,
    /// Each timeline and value that was signalled after a higher value.
    pub late_signals: Vec<(u64, u64)>,
    pub trace: Option<Vec<Node>>,
    host_node: Option<u32>,
    released: Vec<StreamKey>,
}

impl Machine {
    pub fn new_stream(&mut self, name: Name, kind: StreamKind, device: u32) -> StreamKey {
        let stream = self.streams.insert(Stream {
            name,
            kind,
            device,
            clock: Clock::default(),
            last_work: None,
            thread_version: 0,
            queue: VecDeque::new(),
            legacy_seen: 0,
            ahead_of_legacy: false,
        });
        if kind == StreamKind::Legacy {
            self.devices.entry(device).or_default().legacy = Some(stream);
        }
        stream
    }

    pub fn new_mark(&mut self, owner: Owner) -> MarkKey {
        self.marks.insert(Mark::Pending { owner, waiters: Vec::new() })
    }

    /// Submits `op` as the driver would, with the order that the default stream adds.
    pub fn submit(&mut self, stream: StreamKey, site: Site, op: Op) {
        let version = self.threads.version();
        if !self.threads.own().entries.is_empty()
            && std::mem::replace(&mut self.streams[stream].thread_version, version) != version
        {
            let seen = self.marks.insert(Mark::Reached(self.threads.own().clone()));
            self.enqueue(stream, site, Op::Wait(seen, Edge::IMPLIED));
        }
        match (self.streams[stream].kind, &op) {
            (StreamKind::NonBlocking, _) => {}
            (_, Op::Wait(_, edge)) if edge.judged => {
                // Its event comes first, so that it is known by then whether the wait adds anything.
                self.enqueue(stream, site, op);
                return self.order_with_legacy(stream, site, true);
            }
            _ => self.order_with_legacy(stream, site, false),
        }
        self.enqueue(stream, site, op);
    }

    /// A mark for all that has been submitted to `stream`.
    pub fn record(&mut self, stream: StreamKey, site: Site) -> MarkKey {
        let mark = self.new_mark(Owner::Stream(stream));
        self.submit(stream, site, Op::Record(mark));
        mark
    }

    pub fn enqueue(&mut self, stream: StreamKey, site: Site, op: Op) {
        if let Op::Record(mark) = op
            && let Mark::Pending { owner, .. } = &mut self.marks[mark]
        {
            *owner = if self.stuck.is_some() { Owner::Host } else { Owner::Stream(stream) };
        }
        if self.stuck.is_some() {
            return self.note_unreached(&op);
        }
        let submitted = self.replaying.unwrap_or(site);
        let queued = Queued { site, submitted, time: self.order.now(), host_node: self.host_node, op };
        if self.streams[stream].queue.is_empty() && self.run(stream, &queued) {
            return self.run_released();
        }
        self.order.reordering = true;
        self.blocked += 1;
        self.streams[stream].queue.push_back(queued);
    }

    fn note_unreached(&mut self, op: &Op) {
        if let Op::Signal(timeline, value) = *op {
            self.timelines[timeline].unreached.insert(value);
        }
    }

    fn run_released(&mut self) {
        while let Some(stream) = self.released.pop() {
            while let Some(queued) = self.streams[stream].queue.pop_front() {
                if !self.run(stream, &queued) {
                    self.streams[stream].queue.push_front(queued);
                    break;
                }
                self.blocked -= 1;
            }
        }
        self.order.reordering = self.blocked > 0;
    }

    /// Runs one operation of a stream, or returns false having asked to be released.
    fn run(&mut self, key: StreamKey, queued: &Queued) -> bool {
        let Queued { site, submitted, time, host_node, ref op } = *queued;
        let stream = &mut self.streams[key];
        self.order.catch_up(&mut stream.clock, time);
        if matches!(op, Op::Record(_) | Op::Signal(..) | Op::Post(..)) {
            self.order.new_entries += stream.clock.entries.len();
        }
        let (from, through, role) = match *op {
            Op::Record(mark) => {
                let reached = Mark::Reached(stream.clock.clone());
                if let Mark::Pending { waiters, .. } = std::mem::replace(&mut self.marks[mark], reached) {
                    self.released.extend(waiters);
                }
                return true;
            }
            Op::Retire => {
                stream.last_work.take().into_iter().for_each(|last| self.order.vacate(last));
                let retired = &mut self.devices.entry(stream.device).or_default().retired;
                retired.absorb(&stream.clock);
                return true;
            }
            Op::Wait(mark, edge) => match &mut self.marks[mark] {
                Mark::Reached(clock) => (
                    Some(&*clock),
                    edge.judged.then(|| self.findings.line_of(site)),
                    if edge.written { Role::Wait } else { Role::Implied },
                ),
                Mark::Pending { waiters, .. } => {
                    waiters.push(key);
                    return false;
                }
            },
            Op::Await(timeline, value) => match self.timelines[timeline].release(value) {
                Release::Free => (None, None, Role::Wait),
                Release::After(clock) => (Some(clock), None, Role::Wait),
                Release::Blocked => {
                    self.timelines[timeline].waiters.insert((value, key));
                    return false;
                }
            },
            Op::Until(until) => {
                // The driver cannot see this order, and may deadlock unless events give it too (C64).
                self.order.trust(&stream.clock);
                let flag = self.buffers[until.flag.buffer].flags.entry(until.flag.from).or_default();
                match flag.release(&until, &stream.clock, &self.order) {
                    Some(post) => (Some(flag.clock(post)), None, Role::Wait),
                    None => {
                        flag.waiters.push(key);
                        return false;
                    }
                }
            }
            Op::Hang => return false,
            _ => (None, None, Role::Work),
        };
        if let Some(from) = from {
            through
                .into_iter()
                .for_each(|site| self.order.verdicts.open(site, stream.name, role == Role::Wait));
            self.order.join(&mut stream.clock, from, through);
        }
        if let Some(trace) = &mut self.trace {
            let after = [stream.clock.node, host_node];
            let node = Node {
                site,
                stream: Some(stream.name),
                role,
                after,
                source: from.and_then(|from| from.node),
            };
            stream.clock.node = Some(node.add_to(trace));
        }
        if role == Role::Work {
            let at = self.order.stream_work(&mut stream.clock, &mut stream.last_work);
            self.work(Actor::Stream(key), [site, submitted], at, op);
        }
        true
    }

    /// Checks work that has its place in the order.
    fn work(&mut self, by: Actor<'_>, [site, submitted]: [Site; 2], at: Epoch, op: &Op) {
        let (clock, stream) = match by {
            Actor::Host(clock) => (clock, None),
            Actor::Stream(key) => (&self.streams[key].clock, Some(self.streams[key].name)),
        };
        let who = Who { site, submitted, stream, label: None };
        let step = &mut Running { who, at, clock, order: &self.order, findings: &mut self.findings };
        match *op {
            Op::Work { label, ref touches } => {
                step.who.label = label;
                touches.iter().for_each(|&touch| self.buffers[touch.buffer].touch(touch, step));
            }
            Op::Allocate(buffer) => self.buffers[buffer].allocate(step),
            Op::Free(buffer) => self.buffers[buffer].free(step),
            Op::Expect(timeline, value) => self.timelines[timeline].expect(value, step),
            Op::Forbidden => step.findings.add(Cause::CallInCallback, None, who.party(), None),
            Op::Signal(timeline, value) => {
                let timeline = &mut self.timelines[timeline];
                if value < timeline.value() && self.late_signals.len() < super::MAX_FINDINGS_PER_KIND {
                    self.late_signals.push((timeline.serial, value));
                }
                timeline.signal(value, step);
                while timeline.waiters.first().is_some_and(|waiter| waiter.0 <= value) {
                    self.released.extend(timeline.waiters.pop_first().map(|waiter| waiter.1));
                }
            }
            Op::Post(touch, value) => {
                let buffer = &mut self.buffers[touch.buffer];
                buffer.touch(touch, step);
                let flag = buffer.flags.entry(touch.from).or_default();
                flag.post(value, step);
                self.released.append(&mut flag.waiters);
            }
            Op::Await(..) | Op::Until(_) | Op::Hang | Op::Record(_) | Op::Wait(..) | Op::Retire => {
                unreachable!("a wait is not work")
            }
        }
    }

    /// The host does work.
    pub fn on_host(&mut self, site: Site, op: &Op) {
        if self.stuck.is_some() {
            return self.note_unreached(op);
        }
        let (mut clock, at) = self.order.host_work(self.threads.own());
        self.trace_host(site, Role::Work, None);
        clock.node = self.host_node;
        self.work(Actor::Host(&clock), [site; 2], at, op);
        self.run_released();
    }

    /// The host waits.
    pub fn sync(&mut self, site: Site, target: Target) {
        // No source says that a wait for a blocking stream covers the default stream's later work, so it does not (C72).
        if let Target::Stream(stream) = target
            && self.streams[stream].kind == StreamKind::Legacy
        {
            self.order_with_legacy(stream, site, false);
        }
        if self.stuck.is_none() && !self.try_sync(site, target) {
            self.stop_foreseeing();
            if !self.try_sync(site, target) {
                self.stuck = Some((site, target));
                self.findings.muted = true;
            }
        }
        // A recorded run does not show what the host does with the results.
        if self.findings.groups.is_some() {
            self.last_wait = Some(site);
            self.order.host_work(self.threads.own());
        }
    }

    /// All the work on a device that has run.
    fn device_clock(&mut self, device: u32) -> Clock {
        let state = self.devices.entry(device).or_default();
        state.retired.entries.retain(|entry| !self.order.is_settled(entry.at));
        let mut all = state.retired.clone();
        self.streams
            .values()
            .filter(|stream| stream.device == device)
            .for_each(|stream| all.absorb(&stream.clock));
        all
    }

    /// The driver waits for a device, though it does not promise to.
    pub fn drain(&mut self, device: u32) {
        let all = self.device_clock(device);
        self.order.drain(&all);
    }

    fn try_sync(&mut self, site: Site, target: Target) -> bool {
        let clock = match target {
            Target::Stream(stream) if self.streams[stream].queue.is_empty() => &self.streams[stream].clock,
            Target::Mark(mark) => match &self.marks[mark] {
                Mark::Reached(clock) => clock,
                Mark::Pending { .. } => return false,
            },
            Target::Value(timeline, value) => match self.timelines[timeline].release(value) {
                Release::Free => return true,
                Release::After(clock) => clock,
                Release::Blocked => return false,
            },
            Target::Flag(until) => {
                let waiter = Clock { time: self.order.now(), ..self.threads.own().clone() };
                let flag = self.buffers[until.flag.buffer].flags.entry(until.flag.from).or_default();
                let Some(post) = flag.release(&until, &waiter, &self.order) else { return false };
                flag.clock(post)
            }
            Target::Device(device) => {
                let own = || self.streams.values().filter(|stream| stream.device == device);
                if own().any(|stream| !stream.queue.is_empty()) {
                    return false;
                }
                // Each stream's own clock still says which waits led to its work.
                own().for_each(|stream| self.threads.sync(&stream.clock, &mut self.order));
                let all = self.device_clock(device);
                self.threads.sync(&all, &mut self.order);
                self.trace_host(site, Role::WaitForAll, None);
                return true;
            }
            Target::Everything if self.blocked == 0 => {
                if self.threads.is_alone() {
                    self.order.sync_all();
                } else {
                    self.threads.sync(&self.order.everything(), &mut self.order);
                }
                self.trace_host(site, Role::WaitForAll, None);
                return true;
            }
            Target::Stream(_) | Target::Everything => return false,
        };
        self.threads.sync(clock, &mut self.order);
        let source = clock.node;
        self.trace_host(site, Role::Wait, source);
        true
    }

    /// Lets awaits go that hold out for a lower signal than one that has run: they do end.
    pub fn stop_foreseeing(&mut self) {
        for timeline in self.timelines.values_mut().filter(|timeline| !timeline.foreseen.is_empty()) {
            timeline.foreseen.clear();
            self.released.extend(std::mem::take(&mut timeline.waiters).into_iter().map(|waiter| waiter.1));
        }
        self.run_released();
    }

    /// Adds the waits that never end to the trace.
    pub fn trace_blocked(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        for stream in self.streams.values() {
            trace.extend(stream.queue.front().map(|first| Node {
                site: first.site,
                stream: Some(stream.name),
                role: Role::Wait,
                after: [stream.clock.node, first.host_node],
                source: None,
            }));
        }
        if let Some((site, _)) = self.stuck {
            self.trace_host(site, Role::Wait, None);
        }
    }

    fn trace_host(&mut self, site: Site, role: Role, source: Option<u32>) {
        if let Some(trace) = &mut self.trace {
            self.host_node =
                Some(Node { site, stream: None, role, after: [self.host_node, None], source }.add_to(trace));
        }
    }
}
