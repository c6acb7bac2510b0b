//! Adds operations to this thread's capture, and has the driver capture them if it can.

use super::kernels;
use super::open_capture::{Captured, OpenCapture};
use super::outlet::{Outlet, Sent};
use super::payload::Payload;
use super::state::{Locked, refused_in_capture as refused};
use super::submission::{Extra, Receipt, Status, Submission};
use crate::backend::{RawGraph, Record, Use};
use crate::engine::memory::{Chore, Object};
use crate::engine::order::{Point, Slot};
use crate::engine::{Constraints, Kind, Label, Recorded, Task};
use crate::kernel::Loaded;
use crate::{Error, ErrorKind, Kernel, Result};

pub(super) fn own<'a>(locked: &'a mut Locked<'_>) -> &'a mut OpenCapture {
    let index = locked.own_capture().expect("only this thread removes its capture");
    &mut locked.captures[index]
}

fn check(capture: &OpenCapture, kind: Kind, extra: &Extra) -> Result<()> {
    let Constraints { after, waits, signals } = &extra.constraints;
    match kind {
        _ if capture.native && !capture.begun => {
            Err(capture.failure.clone().expect("only a failure ends it early"))
        }
        _ if !waits.is_empty() || !signals.is_empty() => Err(refused("a timeline")),
        _ if !after.is_empty() || extra.captured.iter().any(|&(other, _)| other != capture.id) => {
            Err(refused("following an operation outside the capture"))
        }
        Kind::Upload | Kind::Download => Err(refused("a transfer to or from the host")),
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
    check(capture, kind, &extra)?;
    engine.check(slot, uses, None)?;

    let mut new: Vec<_> =
        uses.iter().map(|used| used.buffer).filter(|&key| !capture.recorder.has(key)).collect();
    new.sort_unstable();
    new.dedup();
    new.into_iter().for_each(|key| engine.memory.retain_buffer(key));
    let after: Vec<_> = extra.captured.iter().map(|&(_, point)| point).collect();
    let (point, waits) =
        capture.recorder.add(Slot(lane as u16), uses, |used| engine.memory.extent_of(used), &after);
    let command = match payload.detach() {
        Task::Plain(work) => Some(Recorded { label: label.clone(), uses: uses.to_vec(), work }),
        _ => None,
    };
    capture.has_closure |= kind == Kind::Run;
    let (operation, receipt) =
        (Captured { point, waits, command }, Receipt { point, status: Status::Captured(capture.id) });
    let sent = match kind {
        _ if !capture.native => Ok(()),
        Kind::Run => send(locked, point, &operation.waits, label, uses, |outlet| payload.send(outlet)),
        _ => send_recorded(locked, &operation, label),
    };
    own(locked).operations.push(operation);
    sent.map(|()| receipt)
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
