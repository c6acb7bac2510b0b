//! Frees the objects that no name, queued operation or graph leads to any more.
//!
//! An object can outlive its name in a view, a blocked stream or a graph. Tracing from those now
//! and then keeps counting off the path of every statement.

use slotmap::{Key, SecondaryMap, SlotMap};

use super::Checker;
use super::capture::{Captured, Recorded};
use super::machine::{Mark, Target};
use super::op::{
    BufferKey, CollectiveKey, EventKey, GraphKey, MarkKey, Op, StreamKey, TimelineKey, Touch, Until,
};
use super::scope::Object;

/// The fewest new objects between two collections.
pub(super) const LEAST_GARBAGE: usize = 256;

/// The fewest new clock entries that bring a collection forward.
const LEAST_ENTRIES: usize = 1 << 20;

#[derive(Default)]
struct Live {
    streams: SecondaryMap<StreamKey, ()>,
    buffers: SecondaryMap<BufferKey, ()>,
    timelines: SecondaryMap<TimelineKey, ()>,
    marks: SecondaryMap<MarkKey, ()>,
    events: SecondaryMap<EventKey, ()>,
    graphs: SecondaryMap<GraphKey, ()>,
    collectives: SecondaryMap<CollectiveKey, ()>,
}

impl Live {
    fn op(&mut self, op: &Op) {
        match *op {
            Op::Work { ref touches, .. } => {
                self.buffers.extend(touches.iter().map(|touch| (touch.buffer, ())))
            }
            Op::Post(Touch { buffer, .. }, _)
            | Op::Until(Until { flag: Touch { buffer, .. }, .. })
            | Op::Allocate(buffer)
            | Op::Free(buffer) => keep(&mut self.buffers, buffer),
            Op::Signal(timeline, _) | Op::Await(timeline, _) | Op::Expect(timeline, _) => {
                keep(&mut self.timelines, timeline);
            }
            Op::Record(mark) | Op::Wait(mark, _) => keep(&mut self.marks, mark),
            Op::Forbidden | Op::Hang | Op::Retire => {}
        }
    }
}

fn keep<K: Key>(live: &mut SecondaryMap<K, ()>, key: K) {
    live.insert(key, ());
}

fn sweep<K: Key, V>(all: &mut SlotMap<K, V>, live: &SecondaryMap<K, ()>) {
    all.retain(|key, _| live.contains_key(key));
}

impl Checker {
    pub(super) fn objects(&self) -> usize {
        let machine = &self.machine;
        let in_machine =
            machine.streams.len() + machine.buffers.len() + machine.timelines.len() + machine.marks.len();
        in_machine + self.events.len() + self.graphs.len() + self.collectives.len()
    }

    pub(super) fn collect_if_due(&mut self) {
        let many_entries = LEAST_ENTRIES + self.clock_entries / 2 + self.collect_at;
        if self.objects() >= self.collect_at || self.machine.order.new_entries >= many_entries {
            self.collect();
        }
    }

    pub(super) fn collect(&mut self) {
        let mut live = Live::default();
        self.trace_names(&mut live);
        self.trace_machine(&mut live);
        let machine = &mut self.machine;
        sweep(&mut machine.streams, &live.streams);
        sweep(&mut machine.buffers, &live.buffers);
        sweep(&mut machine.timelines, &live.timelines);
        sweep(&mut machine.marks, &live.marks);
        sweep(&mut self.events, &live.events);
        sweep(&mut self.graphs, &live.graphs);
        sweep(&mut self.collectives, &live.collectives);
        let marks = machine
            .marks
            .values()
            .map(|mark| if let Mark::Reached(clock) = mark { clock.entries.len() } else { 0 });
        let streams = machine.streams.values().map(|stream| stream.clock.entries.len());
        self.clock_entries = marks.chain(streams).chain(machine.timelines.values().map(|t| t.entries)).sum();
        machine.order.new_entries = 0;
        // The next collection waits for as many new objects as it will have things to visit.
        let steps: usize = self.graphs.values().map(|graph| graph.steps.len()).sum();
        let slots = machine.marks.capacity() + machine.streams.capacity() + machine.buffers.capacity();
        let visits = (self.scope.len() + machine.blocked + steps + slots) / 8;
        self.collect_at = 2 * self.objects() + visits + LEAST_GARBAGE;
    }

    fn trace_names(&self, live: &mut Live) {
        for object in self.scope.objects() {
            match object {
                Object::Stream(stream) => keep(&mut live.streams, stream),
                Object::Event(event) => keep(&mut live.events, event),
                Object::Timeline(timeline) => keep(&mut live.timelines, timeline),
                Object::Buffer(buffer) | Object::View { buffer, .. } => keep(&mut live.buffers, buffer),
                Object::Graph(graph) => keep(&mut live.graphs, graph),
                Object::Collective(collective) => keep(&mut live.collectives, collective),
            }
        }
        for (_, streams, &graph) in self.captures.all() {
            live.streams.extend(streams.iter().map(|&stream| (stream, ())));
            keep(&mut live.graphs, graph);
        }
        let launchable: Vec<_> = live.graphs.keys().collect();
        for graph in launchable.into_iter().map(|graph| &self.graphs[graph]) {
            live.marks.extend(graph.last_launch.map(|mark| (mark, ())));
            for (_, _, step) in &graph.steps {
                match *step {
                    Captured::Op(ref op) => live.op(op),
                    Captured::Joint((collective, _), ref work) => {
                        keep(&mut live.collectives, collective);
                        live.op(work);
                    }
                    Captured::RecordExternal(event) | Captured::WaitExternal(event) => {
                        keep(&mut live.events, event)
                    }
                    Captured::Record | Captured::Wait(_) => {}
                }
            }
        }
        for event in live.events.keys() {
            match self.events[event].recorded {
                Recorded::Never => {}
                Recorded::At(mark) => keep(&mut live.marks, mark),
                // Kept for the line where it began. It has no name, so its steps never run again.
                Recorded::InGraph(graph, ..) => keep(&mut live.graphs, graph),
            }
        }
        for collective in live.collectives.keys() {
            live.marks.extend(self.collectives[collective].open.iter().flatten().map(|&mark| (mark, ())));
        }
    }

    fn trace_machine(&mut self, live: &mut Live) {
        let machine = &mut self.machine;
        for (key, stream) in machine.streams.iter().filter(|(_, stream)| !stream.queue.is_empty()) {
            keep(&mut live.streams, key);
            stream.queue.iter().for_each(|queued| live.op(&queued.op));
        }
        for device in machine.devices.values_mut() {
            device.ahead.retain(|&key| {
                let unseen = machine.streams[key]
                    .clock
                    .entries
                    .iter()
                    .any(|entry| !machine.order.is_settled(entry.at));
                unseen || live.streams.contains_key(key)
            });
            live.streams.extend(device.ahead.iter().chain(&device.legacy).map(|&stream| (stream, ())));
        }
        match machine.stuck {
            Some((_, Target::Mark(mark))) => keep(&mut live.marks, mark),
            Some((_, Target::Value(timeline, _))) => keep(&mut live.timelines, timeline),
            Some((_, Target::Flag(until))) => keep(&mut live.buffers, until.flag.buffer),
            _ => {}
        }
    }
}
