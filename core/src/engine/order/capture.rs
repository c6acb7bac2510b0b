//! Orders the operations of a graph among themselves.
//!
//! A capture starts from fresh clocks and hazards, and knows of nothing that has finished: what is true now
//! will not be at replay. The order between the graph and all else comes from its footprint, at each launch.

use std::collections::BTreeMap;

use std::ops::Range;

use super::clock::{Clock, Point, Slot};
use super::deps::{Deps, Why, fewest};
use super::hazards::{Hazards, Touch};
use crate::backend::{BufferKey, Mode, Use};
use crate::engine::spans::Spans;

struct Footprint {
    /// Any one use, which says where the buffer lies.
    sample: Use,
    hazards: Hazards,
    /// Bytes whose earlier contents matter, and bytes that are written.
    inputs: Spans<()>,
    outputs: Spans<()>,
}

/// A point here is a place in the capture, and a slot is one of its streams.
pub(crate) struct Recorder {
    /// For each stream, what each of its operations follows.
    clocks: Vec<Vec<Clock>>,
    buffers: BTreeMap<BufferKey, Footprint>,
}

impl Recorder {
    pub fn new(streams: usize) -> Self {
        Self { clocks: vec![Vec::new(); streams], buffers: BTreeMap::new() }
    }

    /// Adds an operation, and returns it with those that it must wait for.
    pub fn add(
        &mut self,
        lane: Slot,
        uses: &[Use],
        extent_of: impl Fn(&Use) -> Range<usize>,
        after: &[Point],
    ) -> (Point, Vec<Point>) {
        let point = lane.at(self.clocks[lane.index()].len() as u64 + 1);
        let mut deps = Deps::default();
        after.iter().for_each(|&earlier| deps.add(earlier, Why::After));
        for used in uses {
            let footprint = self.buffers.entry(used.buffer).or_insert_with(|| {
                let (inputs, outputs) = Default::default();
                Footprint { sample: *used, hazards: Hazards::default(), inputs, outputs }
            });
            let range = extent_of(used);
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

        let mut clock = self.clocks[lane.index()].last().cloned().unwrap_or_default();
        let needed: Vec<_> = deps
            .0
            .iter()
            .map(|dep| dep.point)
            .filter(|&earlier| earlier.slot() != lane && !clock.covers(earlier))
            .collect();
        let clock_of = |point: Point| &self.clocks[point.slot().index()][point.position() as usize - 1];
        let mut waits = Vec::new();
        fewest(&mut waits, &needed, |_, other, earlier| clock_of(other).covers(earlier), Vec::push);
        waits.iter().for_each(|&earlier| clock.join(clock_of(earlier)));
        clock.raise(point);
        self.clocks[lane.index()].push(clock);
        (point, waits)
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
