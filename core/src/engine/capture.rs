//! Orders the operations of a graph among themselves.
//!
//! A capture starts from fresh clocks and hazards, and knows of nothing that has finished: what is true now
//! will not be at replay. The order between the graph and all else comes from its footprint, at each launch.

use std::collections::BTreeMap;

use super::clock::{Clock, Point, Slot};
use super::hazards::{Hazards, Touch};
use super::{BufferKey, Deps, Engine, Spans, Step, ThreadToken, Use, Why};
use crate::Error;
use crate::backend::{Mode, RawEvent, RawStream};

struct Lane {
    slot: Slot,
    raw: RawStream,
    clock: Clock,
    /// For each operation so far, its event and what it follows.
    marks: Vec<(Option<RawEvent>, Clock)>,
}

struct Footprint {
    /// Any one use, which says where the buffer lies.
    sample: Use,
    hazards: Hazards,
    /// Bytes whose earlier contents matter, and bytes that are written.
    inputs: Spans<()>,
    outputs: Spans<()>,
}

pub(crate) struct Recorder {
    pub id: u64,
    pub thread: ThreadToken,
    pub native: bool,
    pub steps: Vec<Step>,
    /// The first operation that failed. It spoils the whole graph.
    pub failure: Option<Error>,
    lanes: Vec<Lane>,
    buffers: BTreeMap<BufferKey, Footprint>,
}

impl Recorder {
    pub fn new(
        id: u64,
        thread: ThreadToken,
        native: bool,
        streams: impl Iterator<Item = (Slot, RawStream)>,
    ) -> Self {
        let lanes = streams.map(|(slot, raw)| Lane { slot, raw, clock: Clock::default(), marks: Vec::new() });
        Self {
            id,
            thread,
            native,
            steps: Vec::new(),
            failure: None,
            lanes: lanes.collect(),
            buffers: BTreeMap::new(),
        }
    }

    /// A stream's slot within the capture, and its handle.
    pub fn lane_of(&self, slot: Slot) -> Option<(Slot, RawStream)> {
        let index = self.lanes.iter().position(|lane| lane.slot == slot)?;
        Some((Slot(index as u16), self.lanes[index].raw))
    }

    /// Whether each operation needs an event. In a native capture they become edges, and cost nothing later.
    pub fn needs_events(&self) -> bool {
        self.native && self.lanes.len() > 1
    }

    /// Adds an operation, and returns it with the events that it must wait for.
    pub fn add(
        &mut self,
        engine: &mut Engine,
        lane: Slot,
        uses: &[Use],
        after: &[Point],
    ) -> (Point, Vec<RawEvent>) {
        let point = lane.at(self.lanes[lane.index()].marks.len() as u64 + 1);
        let mut deps = Deps::default();
        after.iter().for_each(|&earlier| deps.add(earlier, Why::After));
        for used in uses {
            let footprint = self.buffers.entry(used.buffer).or_insert_with(|| {
                engine.retain_buffer(used.buffer);
                let (inputs, outputs) = Default::default();
                Footprint { sample: *used, hazards: Hazards::default(), inputs, outputs }
            });
            let range = engine.buffers[used.buffer].extent_of(used);
            let touch = Touch { by: point, writes: used.mode.writes(), remote: false };
            let mut follow = |earlier, hazard| deps.add(earlier, Why::Hazard(hazard, used.buffer));
            footprint.hazards.touch_part(range, touch, &Clock::default(), &mut follow);
            if used.mode != Mode::Overwrite {
                footprint
                    .outputs
                    .gaps(used.range())
                    .into_iter()
                    .for_each(|gap| footprint.inputs.set(gap, ()));
            }
        }
        for used in uses.iter().filter(|used| used.mode.writes()) {
            self.buffers.entry(used.buffer).and_modify(|footprint| footprint.outputs.set(used.range(), ()));
        }

        let mut clock = self.lanes[lane.index()].clock.clone();
        let needed: Vec<_> =
            deps.0.iter().map(|dep| dep.point).filter(|&earlier| !clock.covers(earlier)).collect();
        let mark = |point: Point| &self.lanes[point.slot().index()].marks[point.position() as usize - 1];
        let mut waits = Vec::new();
        for &earlier in needed.iter().filter(|earlier| earlier.slot() != lane) {
            if !needed
                .iter()
                .any(|&other| other.slot() != lane && other != earlier && mark(other).1.covers(earlier))
            {
                waits.extend(mark(earlier).0);
                clock.join(&mark(earlier).1);
            }
        }
        clock.raise(point);
        let lane = &mut self.lanes[lane.index()];
        lane.marks.push((None, clock.clone()));
        lane.clock = clock;
        (point, waits)
    }

    pub fn set_event(&mut self, point: Point, event: Option<RawEvent>) {
        self.lanes[point.slot().index()].marks[point.position() as usize - 1].0 = event;
    }

    pub fn events(&self) -> impl Iterator<Item = RawEvent> {
        self.lanes.iter().flat_map(|lane| lane.marks.iter().filter_map(|mark| mark.0))
    }

    /// The buffers that the recorder holds a reference to.
    pub fn buffers(&self) -> Vec<BufferKey> {
        self.buffers.keys().copied().collect()
    }

    /// The accesses of the graph as one operation.
    pub fn footprint(&self) -> Vec<Use> {
        let mut uses: Vec<Use> = Vec::new();
        for Footprint { sample, inputs, outputs, .. } in self.buffers.values() {
            let base = sample.region.offset - sample.start;
            let all = inputs.iter().map(|(range, _)| (range, Mode::Read));
            for (range, mode) in all.chain(outputs.iter().map(|(range, _)| (range, Mode::Overwrite))) {
                match uses.last_mut() {
                    Some(last)
                        if (last.buffer, last.mode, last.range().end)
                            == (sample.buffer, mode, range.start) =>
                    {
                        last.region.len += range.len();
                    }
                    _ => {
                        let mut region = sample.region;
                        (region.offset, region.len) = (base + range.start, range.len());
                        uses.push(Use { start: range.start, region, mode, ..*sample });
                    }
                }
            }
        }
        uses
    }
}
