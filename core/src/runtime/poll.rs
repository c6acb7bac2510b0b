//! Asks the driver how far its devices have got, and notes the loss of one.

use super::outlet::Outlet;
use super::replay;
use super::state::Locked;
use crate::backend::Backend;
use crate::engine::Label;
use crate::engine::order::{Pin, Point, Slot};
use crate::engine::schedule::Loss;
use crate::{Error, ErrorKind, Result};

/// How well a poll must know a stream's progress.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Precision {
    /// Well enough to keep bookkeeping small.
    Rough,
    /// To the last event that has finished.
    Exact,
}

/// Gives up on a device after an error from its driver. Only `DeviceLost` proves that its work is over (P13).
#[cold]
pub(super) fn lose(locked: &mut Locked<'_>, device: u32, error: Error) {
    if error.proves_loss() {
        locked.engine.lose_device(device, Loss::Proven, error.clone());
        let devices = &locked.shared.devices;
        // Each of the others has yet to say that its own work is over.
        for other in (0..devices.len() as u32).filter(|_| devices[device as usize].shares_loss) {
            locked.engine.lose_device(other, Loss::Presumed, error.clone());
        }
    } else if locked.engine.schedule.loss_of(device).is_none() {
        locked.engine.lose_device(device, Loss::Presumed, error.into_loss());
    } else {
        locked.refusals += 1;
        locked.engine.schedule.keep_cause(&error);
    }
}

/// Calls one of the backend's safe methods, and takes note if it reports the loss of the device.
pub(super) fn call_device<T>(
    locked: &mut Locked<'_>,
    device: u32,
    call: impl FnOnce(&dyn Backend) -> Result<T>,
) -> Result<T> {
    locked.driver(|driver| driver.call(call))?.inspect_err(|error| {
        if error.kind() == ErrorKind::DeviceLost {
            lose(locked, device, error.clone());
        }
    })
}

/// Sends what a step scope has gathered on a stream.
pub(super) fn flush(locked: &mut Locked<'_>, slot: Slot) {
    if let Err(error) = replay::flush(locked, slot) {
        lose(locked, locked.engine.order.device_of(slot), error);
    }
}

/// Records an event behind all that is issued on a stream, without taking its turn. Fails only if other code is
/// capturing the stream.
pub(super) fn mark(locked: &mut Locked<'_>, slot: Slot, for_host: bool) -> Result<()> {
    let late = locked.engine.order.begin_late_mark(slot, for_host);
    if !locked.scopes.is_empty() {
        flush(locked, slot);
    }
    let (stream, record, label) = (late.stream, late.record, &Label::new("mark"));
    let sent = locked.driver(|driver| {
        Outlet { driver, stream, waits: &[], record, label, uses: &[], capturing: false }.send_nothing()
    });
    let sent = sent.and_then(|sent| sent);
    locked.engine.finish_late_mark(late, sent.clone().ok().flatten());
    locked.engine.remove_if_finished(slot);
    match sent {
        Err(error) if error.kind() == ErrorKind::Busy => return Err(error),
        Err(error) => lose(locked, stream.device(), error),
        Ok(_) => {}
    }
    Ok(())
}

/// Makes sure that the end of an operation can be seen, without waiting for what comes after it.
pub(super) fn mark_if_issued(locked: &mut Locked<'_>, point: Point) {
    if locked.engine.order.is_issued(point) && locked.engine.order.lacks_mark(point) {
        // A later poll tries again.
        let _ = mark(locked, point.slot(), true);
    }
}

/// Finds out whether those of `points` that are issued have finished.
pub(super) fn refresh(locked: &mut Locked<'_>, points: &[Point]) {
    let mut polled = None;
    for &point in points {
        if locked.engine.order.is_in_flight(point) && polled != Some(point) {
            mark_if_issued(locked, point);
            poll(locked, point.slot(), Precision::Exact);
            polled = Some(point);
        }
    }
}

/// As `refresh`, for the points that `find` gives.
pub(super) fn refresh_found(
    locked: &mut Locked<'_>,
    find: impl FnOnce(&crate::engine::Engine) -> Vec<Point>,
) {
    let points = find(&locked.engine);
    refresh(locked, &points);
}

/// As `refresh_found`, where the caller can do without the answer, and so it is not worth cutting a step's graph in two.
pub(super) fn glance(locked: &mut Locked<'_>, find: impl FnOnce(&crate::engine::Engine) -> Vec<Point>) {
    let (mut points, order) = (find(&locked.engine), &locked.engine.order);
    for point in points.iter_mut().filter(|point| order.is_in_step(point.slot())) {
        *point = order.last_marked(point.slot()).min(*point);
    }
    refresh(locked, &points);
}

pub(super) fn refresh_closing_streams(locked: &mut Locked<'_>) {
    glance(locked, |engine| {
        engine.order.closing_slots().map(|slot| engine.order.last_issued(slot)).collect()
    });
}

/// Asks the driver how far a stream has got. Each round looks between two probes of the one before.
pub(super) fn poll(locked: &mut Locked<'_>, slot: Slot, precision: Precision) {
    let mut before = u64::MAX;
    loop {
        let probes = locked.engine.order.pin_probes(slot, before);
        let Some(device) = probes.first().map(|first| first.event.device()) else { return };
        let mut finished = 0;
        let polled = locked.driver(|driver| {
            while finished < probes.len() && driver.query(probes[finished].event)? {
                finished += 1;
            }
            Ok(())
        });
        locked.engine.count_queries(probes.len().min(finished + 1) as u64);
        if let Some(last) = finished.checked_sub(1) {
            saw_finish(locked, &probes[last]);
        }
        let unfinished = probes.get(finished).map(|probe| probe.point.position());
        locked.engine.order.unpin(probes);
        if let Ok(Err(error)) = polled {
            return lose(locked, device, error);
        }
        match unfinished {
            Some(position) if precision == Precision::Exact => before = position,
            _ => return,
        }
    }
}

/// Blocks in the driver until a mark's event has finished.
pub(super) fn block_on(locked: &mut Locked<'_>, pin: Pin) {
    match locked.driver(|driver| driver.wait(pin.event)) {
        Ok(Ok(())) => saw_finish(locked, &pin),
        Ok(Err(error)) => lose(locked, pin.event.device(), error),
        Err(_) => {}
    }
    locked.engine.order.unpin([pin]);
}

/// Publishes the end of a mark.
fn saw_finish(locked: &mut Locked<'_>, pin: &Pin) {
    let witnesses = locked.engine.order.pin_witnesses(pin);
    for witness in &witnesses {
        locked.engine.count_queries(1);
        if let Ok(Err(error)) = locked.driver(|driver| driver.query(witness.event)) {
            lose(locked, witness.event.device(), error);
        }
    }
    locked.engine.mark_finished(pin);
    for witness in &witnesses {
        if locked.engine.order.is_finished(witness.point) {
            locked.engine.mark_finished(witness);
        }
    }
    locked.engine.order.unpin(witnesses);
}
