//! Captures a graph on real streams.
//!
//! The capturing thread takes the turn of every stream for the whole time, behind an event for all their
//! earlier work. So other threads' work on them is held, and no late event can land in the capture.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::executor::nap;
use super::open_capture::OpenCapture;
use super::request::Allocated;
use super::state::Locked;
use super::{captured, issue, submit};
use crate::Result;
use crate::backend::{BufferKey, Mode, RawGraph, RawStream, Use};
use crate::engine::memory::Object;
use crate::engine::order::Slot;
use crate::engine::schedule::Turn;
use crate::engine::{Constraints, Label, ObjectKey, Recorded, Task};
use crate::sync::{this_thread, user_code};

/// A finished capture. It holds a reference to each buffer, and to the driver's graph.
pub(crate) struct GraphParts {
    pub uses: Vec<Use>,
    buffers: Vec<BufferKey>,
    native: Option<(ObjectKey, RawGraph)>,
    commands: Arc<[Recorded]>,
}

impl GraphParts {
    /// The work of one launch.
    pub fn task(&self) -> Task {
        self.native.map_or_else(|| Task::Replay(self.commands.clone()), |(key, raw)| Task::Graph(key, raw))
    }
}

/// The streams of a capture, which are distinct and of one device.
#[derive(Default)]
pub(crate) struct Lanes {
    pub streams: Vec<(Slot, RawStream)>,
    /// Other code made one of them.
    pub has_adopted: bool,
}

/// Captures what `body` submits to `lanes`.
pub(super) fn capture(
    locked: &mut Locked<'_>,
    label: &Label,
    lanes: &Lanes,
    arena: &mut Vec<Allocated>,
    body: impl FnOnce() -> Result<()>,
) -> Result<GraphParts> {
    let streams = &lanes.streams;
    locked.check_not_capturing("another capture")?;
    locked.check_open()?;
    locked.engine.schedule.check_device(streams[0].1.device())?;
    // All at once, so that two captures cannot each hold a stream that the other needs.
    let places = streams.iter().map(|&(slot, _)| {
        let label = Label { only_orders: true, ..label.clone() };
        locked.engine.submit_held(slot, label, &[], Constraints::default(), Task::Caller(this_thread())).0
    });
    let places: Vec<_> = places.collect();
    submit::await_turns(locked, &places)?;
    let turns = streams.iter().map(|&(slot, _)| {
        let (claim, held) = locked.engine.schedule.take_front(slot, Turn::Running(this_thread()));
        // As before work that may block: no event can be recorded here until the capture ends.
        issue::record_missing_marks(locked, slot, &held.tracked, true);
        (issue::plan_held(locked, &claim, &held), claim, held)
    });
    let turns: Vec<_> = turns.collect();
    // An event, a free or a load that another thread decided on earlier must not land in the capture.
    while locked.device_waits > 0
        || streams.iter().any(|&(slot, _)| locked.engine.order.is_being_marked(slot))
    {
        locked.doze(Some(nap(Duration::ZERO)));
    }
    let parts = record(locked, lanes, arena, body);
    for (plan, claim, held) in turns {
        issue::carry_out_held(locked, claim, &plan, &held, &mut Task::Nothing);
    }
    locked.engine.schedule.set_needs_attention(true);
    parts
}

fn record(
    locked: &mut Locked<'_>,
    Lanes { streams, has_adopted }: &Lanes,
    arena: &mut Vec<Allocated>,
    body: impl FnOnce() -> Result<()>,
) -> Result<GraphParts> {
    let device = streams[0].1.device();
    locked.engine.schedule.check_device(device)?;
    let native = locked.shared.devices[device as usize].native_graphs;
    locked.captures.push(OpenCapture::new(streams, native, *has_adopted, arena));
    locked.shared.open_captures.fetch_add(1, Ordering::Relaxed);
    let began = if native { captured::begin_native(locked) } else { Ok(()) };
    let ran = locked.unlocked(|| began.and_then(|()| user_code(body)));
    let ran = ran.and_then(|()| captured::finish(locked));
    let graph = captured::end_native(locked);

    let index = locked.own_capture().expect("only this thread removes its capture");
    let mut capture = locked.captures.swap_remove(index);
    locked.shared.open_captures.fetch_sub(1, Ordering::Relaxed);
    // Scratch is all overwritten, so that no failure passes through it to the next launch, or to another graph.
    let scratch: BTreeMap<_, _> = capture.temporaries.scratch().collect();
    let mut uses = capture.recorder.footprint();
    uses.retain(|used| !scratch.contains_key(&used.buffer));
    uses.extend(scratch.iter().map(|(&buffer, &region)| Use {
        buffer,
        start: 0,
        region,
        mode: Mode::Overwrite,
        fulfils: false,
    }));
    let kept =
        capture.operations.iter_mut().filter(|_| !native).filter_map(|operation| operation.command.take());
    let parts = GraphParts {
        commands: kept.collect(),
        uses,
        buffers: capture.temporaries.kept(),
        native: (graph.clone().ok().flatten())
            .map(|graph| (locked.engine.memory.add_object(Some(Object::Graph(graph))), graph)),
    };
    let failure = capture.failure.clone().or(ran.clone().err()).or(graph.err());
    if failure.is_some() {
        release(locked, &parts);
    } else {
        let new: Vec<_> = scratch.into_iter().filter(|buffer| !arena.contains(buffer)).collect();
        new.iter().for_each(|&(key, _)| locked.engine.memory.retain_buffer(key));
        arena.extend(new);
    }
    // These may hold the last reference to a value of the user's.
    locked.unlocked(move || {
        drop((capture, ran));
        failure.map_or(Ok(parts), Err)
    })
}

pub(super) fn release(locked: &mut Locked<'_>, parts: &GraphParts) {
    locked.change_memory(|memory, order| {
        parts.buffers.iter().for_each(|&key| memory.release_buffer(order, key));
        parts.native.iter().for_each(|&(key, _)| memory.release_object(key));
    });
}
