//! Adds operations to this thread's capture, and has the driver capture them if it can.

use super::open_capture::{Captured, OpenCapture, Waiting};
use super::outlet::{Outlet, Sent};
use super::payload::Payload;
use super::request::{Allocated, Request, Room};
use super::state::{Locked, refused_in_capture as refused};
use super::submission::{Extra, Receipt, Status, Submission};
use super::temporaries::Temporaries;
use super::{alloc, kernels};
use crate::backend::{Mode, NodeWork, RawGraph, Record, Use};
use crate::engine::memory::{Chore, Object};
use crate::engine::order::{Point, Slot};
use crate::engine::{Constraints, Engine, Kind, Label, Recorded, Repeatable, Task};
use crate::kernel::Loaded;
use crate::{Error, ErrorKind, Kernel, Result};

pub(super) fn own<'a>(locked: &'a mut Locked<'_>) -> &'a mut OpenCapture {
    let index = locked.own_capture().expect("only this thread removes its capture");
    &mut locked.captures[index]
}

fn check(capture: &OpenCapture, payload: &mut dyn Payload, extra: &Extra) -> Result<()> {
    let (kind, mut is_pageable) = (payload.kind(), false);
    payload.nodes(&mut |work| is_pageable |= matches!(work, NodeWork::Copy(piece) if piece.is_pageable()));
    let Constraints { after, waits, signals } = &extra.constraints;
    match kind {
        _ if capture.native && !capture.begun || capture.failure.is_some() && !capture.waiting.is_empty() => {
            Err(capture.failure.clone().expect("only a failure ends it early"))
        }
        _ if !waits.is_empty() || !signals.is_empty() => Err(refused("a timeline")),
        _ if !after.is_empty() || extra.captured.iter().any(|&(other, _)| other != capture.id) => {
            Err(refused("following an operation outside the capture"))
        }
        Kind::Upload | Kind::Download if !payload.is_repeatable() => {
            Err(refused("a transfer to or from the host, except with a `HostBuffer`,"))
        }
        _ if is_pageable => Err(refused("a transfer with a host buffer that is not pinned")),
        Kind::Defer => Err(refused("a deferred closure")),
        Kind::Timestamp => Err(refused("a timestamp")),
        Kind::Graph => Err(refused("launching a graph")),
        Kind::Run if !capture.native => Err(Error::new(
            ErrorKind::Unsupported,
            "this backend replays a graph by issuing its commands again, and cannot do that for a closure",
        )),
        _ => Ok(()),
    }
}

#[cold]
pub(super) fn add(locked: &mut Locked<'_>, op: Submission<'_>, payload: &mut dyn Payload) -> Result<Receipt> {
    let Submission { slot, label, uses, extra } = op;
    let (extra, kind) = (extra.unwrap_or_default(), payload.kind());
    let (index, state) = (locked.own_capture().expect("the caller checked"), &mut **locked);
    let (capture, engine) = (&mut state.captures[index], &mut state.engine);
    let lane = capture.streams.iter().position(|&(listed, _)| listed == slot);
    let lane = lane.ok_or_else(|| refused("work on a stream that the capture does not list"))?;
    check(capture, payload, &extra)?;
    engine.check(slot, uses, None)?;

    // Where the runtime replays the commands itself, there is only one branch.
    let (index, branch) =
        (capture.operations.len() + capture.waiting.len(), if capture.native { lane } else { 0 });
    capture.temporaries.note(&mut engine.memory, index, branch, uses);
    capture.counts[lane] += 1;
    let receipt =
        Receipt { point: Slot(lane as u16).at(capture.counts[lane]), status: Status::Captured(capture.id) };
    let work = match payload.detach() {
        Task::Plain(work) => Some(work),
        _ => None,
    };
    let after = extra.captured.iter().map(|&(_, point)| point).collect();
    capture.waiting.push_back(Waiting { lane, label: label.clone(), uses: uses.to_vec(), after, work });
    capture.has_closure |= kind == Kind::Run;
    if kind == Kind::Run
        || capture.is_shared
        || capture.waiting.len() == 1 && !capture.temporaries.has_unplaced()
    {
        send_waiting(locked, (kind == Kind::Run).then_some(payload), false)?;
    }
    Ok(receipt)
}

/// Places the temporaries, and sends the operations that waited for that. `closure` is the work of the last of them.
fn send_waiting(locked: &mut Locked<'_>, mut closure: Option<&mut dyn Payload>, is_last: bool) -> Result<()> {
    let (index, state) = (locked.own_capture().expect("the caller checked"), &mut **locked);
    let (capture, Engine { memory, order, .. }) = (&mut state.captures[index], &mut state.engine);
    capture.temporaries.place(memory, order, is_last);
    // At once, while they are known to be there.
    let away = if is_last { capture.temporaries.take_strays(memory) } else { Vec::new() };
    for (scratch, request) in capture.temporaries.requests() {
        let buffer = alloc::alloc(locked, request, Room::Freed).map_err(|error| spoil(locked, error))?;
        own(locked).temporaries.supply(scratch, buffer);
    }
    while let Some(mut next) = own(locked).waiting.pop_front() {
        let capture = own(locked);
        translate(&capture.temporaries, &mut next);
        let is_own = capture.waiting.is_empty();
        record(locked, next, closure.take_if(|_| is_own))?;
    }
    away.into_iter().try_for_each(|(lane, [from, to])| {
        let whole = |(buffer, region), mode| Use { buffer, start: 0, region, mode, fulfils: false };
        let (uses, work) = (
            vec![whole(from, Mode::Read), whole(to, Mode::Overwrite)],
            Repeatable::Copy { from: from.1, to: to.1 },
        );
        record(
            locked,
            Waiting { lane, label: Label::new("result"), uses, after: Vec::new(), work: Some(work) },
            None,
        )
    })
}

/// Allocates while some thread is capturing. If that is this one, the buffer may be a temporary.
#[cold]
pub(super) fn alloc(locked: &mut Locked<'_>, request: Request, room: Room) -> Result<Allocated> {
    let index =
        locked.own_capture().filter(|&index| locked.captures[index].streams[0].1.device() == request.device);
    let Some(index) = index else { return alloc::alloc(locked, request, room) };
    let state = &mut **locked;
    state.captures[index].temporaries.free_homes(&mut state.engine.memory, &state.engine.order);
    alloc::alloc(locked, request, room).inspect(|&allocated| own(locked).temporaries.add(request, allocated))
}

/// Sends all that still waits, once the body has returned.
pub(super) fn finish(locked: &mut Locked<'_>) -> Result<()> {
    own(locked).failure.clone().map_or(Ok(()), Err)?;
    locked.check_running()?;
    send_waiting(locked, None, true)
}

fn translate(temporaries: &Temporaries, Waiting { uses, work, .. }: &mut Waiting) {
    // The buffers of one operation were all live at once, so at most one of them has any region.
    let place = |region| {
        uses.iter()
            .find_map(|used| temporaries.place_of(used.buffer, region))
            .map_or(region, |placed| placed.1)
    };
    work.iter_mut().for_each(|work| work.relocate(place));
    for used in uses {
        (used.buffer, used.region) =
            temporaries.place_of(used.buffer, used.region).unwrap_or((used.buffer, used.region));
    }
}

/// Orders an operation within the graph, and has the driver capture it.
fn record(locked: &mut Locked<'_>, next: Waiting, closure: Option<&mut dyn Payload>) -> Result<()> {
    let Waiting { lane, label, uses, after, work } = next;
    let (index, state) = (locked.own_capture().expect("the caller checked"), &mut **locked);
    let (capture, memory) = (&mut state.captures[index], &state.engine.memory);
    let (point, waits) =
        capture.recorder.add(Slot(lane as u16), &uses, |used| memory.extent_of(used), &after);
    let command = work.map(|work| Recorded { label: label.clone(), uses: uses.clone(), work });
    let operation = Captured { point, waits, command };
    let sent = match closure {
        _ if !capture.native => Ok(()),
        Some(closure) => send(locked, point, &operation.waits, &label, &uses, |outlet| closure.send(outlet)),
        None => send_recorded(locked, &operation, &label),
    };
    own(locked).operations.push(operation);
    sent
}

fn send_recorded(locked: &mut Locked<'_>, operation: &Captured, label: &Label) -> Result<()> {
    let Captured { point, waits, command } = operation;
    match command {
        Some(Recorded { label, uses, work }) => {
            send(locked, *point, waits, label, uses, |outlet| outlet.repeat(work))
        }
        None => send(locked, *point, waits, label, &[], |outlet| outlet.send_nothing()),
    }
}

fn send(
    locked: &mut Locked<'_>,
    point: Point,
    waits: &[Point],
    label: &Label,
    uses: &[Use],
    work: impl FnOnce(&Outlet<'_>) -> Sent,
) -> Result<()> {
    let capture = own(locked);
    let waits: Vec<_> = waits.iter().filter_map(|earlier| capture.events.get(earlier).copied()).collect();
    // Events become edges of the graph, and cost nothing later.
    let record = if capture.streams.len() > 1 { Record::New } else { Record::No };
    let stream = capture.streams[point.slot().index()].1;
    let sent = locked.driver(|driver| {
        work(&Outlet { driver, stream, waits: &waits, record, label, uses, capturing: true })
    });
    let event =
        sent.and_then(|sent| sent).map_err(|error| spoil(locked, error.at(&label.name, label.site)))?;
    own(locked).events.extend(event.map(|event| (point, event)));
    Ok(())
}

fn spoil(locked: &mut Locked<'_>, error: Error) -> Error {
    own(locked).failure.get_or_insert_with(|| error.clone());
    error
}

/// Has the driver start to capture.
pub(super) fn begin_native(locked: &mut Locked<'_>) -> Result<()> {
    let streams = own(locked).raw_streams();
    locked.driver(|driver| driver.begin_capture(&streams))?.map(|()| own(locked).begun = true)
}

/// Ends the driver's capture, if it has begun one.
pub(super) fn end_native(locked: &mut Locked<'_>) -> Result<Option<RawGraph>> {
    let capture = own(locked);
    let (begun, streams, events) =
        (std::mem::take(&mut capture.begun), capture.raw_streams(), std::mem::take(&mut capture.events));
    let graph = begun.then(|| locked.driver(|driver| driver.end_capture(&streams))?).transpose();
    let mut events: Vec<_> = events.into_iter().collect();
    events.sort_unstable_by_key(|&(point, _)| point);
    events
        .into_iter()
        .for_each(|(_, event)| locked.engine.memory.add_chore(Chore::Destroy(Object::Event(event))));
    graph
}

/// Loads a kernel. Some drivers refuse that inside a capture, so the capture is ended for it, and then made again.
pub(super) fn load(locked: &mut Locked<'_>, kernel: &Kernel, device: u32) -> Result<Loaded> {
    if let Some(loaded) = kernels::known(locked, kernel, device) {
        return Ok(loaded.clone());
    }
    locked.check_open()?;
    let restarts = locked.is_capturing() && {
        let capture = own(locked);
        capture.begun && !capture.has_closure && capture.failure.is_none()
    };
    if !restarts {
        return kernels::load(locked, kernel, device);
    }
    let so_far = end_native(locked).map_err(|error| spoil(locked, error))?;
    so_far.into_iter().for_each(|graph| locked.engine.memory.add_chore(Chore::Destroy(Object::Graph(graph))));
    let loaded = kernels::load(locked, kernel, device);
    let (operations, label) = (std::mem::take(&mut own(locked).operations), Label::new("capture"));
    let again = begin_native(locked)
        .and_then(|()| operations.iter().try_for_each(|operation| send_recorded(locked, operation, &label)));
    own(locked).operations = operations;
    again.map_err(|error| spoil(locked, error)).and(loaded)
}
