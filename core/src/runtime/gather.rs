//! A run of a step scope, which gathers the commands of its stream in place of sending them.
//!
//! The engine takes a gathered operation as issued, so ordering, memory and failure are those of the eager run. That is sound
//! because the driver gets all that was gathered before any other command or event of the stream.

use super::payload::Payload;
use super::scope::{Eager, FEWEST_NODES, Scope, Seen};
use super::state::Locked;
use super::{poll, replay};
use crate::backend::{GraphNodes, Record, Use};
use crate::engine::order::Slot;
use crate::engine::{Label, Plan};

/// Begins a run, or gives the scope back if this one must be eager.
pub(super) fn open(locked: &mut Locked<'_>, mut scope: Box<Scope>) -> Option<Box<Scope>> {
    if !locked.is_capturing() {
        poll::refresh_found(locked, |engine| engine.order.blocking().collect());
    }
    (scope.runs, scope.series, scope.closing) = (scope.runs + 1, 0, false);
    scope.eager = match () {
        _ if scope.nodes == GraphNodes::None => Some(Eager::NoGraphs),
        _ if locked.trace.is_some() => Some(Eager::Traced),
        _ if locked.is_capturing() || replay::scope_of(locked, scope.slot).is_some() => Some(Eager::Nested),
        _ => None,
    };
    if scope.eager.is_some() {
        return Some(scope);
    }
    locked.engine.order.set_in_step(scope.slot, true);
    locked.scopes.push(scope);
    None
}

/// Ends a run, with an event behind it.
pub(super) fn close(locked: &mut Locked<'_>, slot: Slot) -> Box<Scope> {
    replay::scope_of(locked, slot).expect("only its handle ends a run").closing = true;
    locked.engine.order.set_in_step(slot, false);
    poll::flush(locked, slot);
    let index =
        locked.scopes.iter().position(|scope| scope.slot == slot).expect("only its handle ends a run");
    let scope = locked.scopes.swap_remove(index);
    if locked.check_running().is_ok() && !locked.engine.schedule.is_lost(slot) {
        poll::mark_if_issued(locked, locked.engine.order.last_issued(slot));
    }
    scope
}

/// What is left to send of an operation that has its turn.
pub(super) enum Rest {
    Nothing,
    Event,
    /// All of it. If the driver takes it, commands of these shapes can be gathered.
    All(Vec<u64>),
}

/// Gathers an operation if it can. Unless nothing is left of it, the driver then has all that came before.
pub(super) fn gather(
    locked: &mut Locked<'_>,
    plan: &Plan,
    label: &Label,
    uses: &[Use],
    payload: &mut dyn Payload,
) -> Rest {
    let (slot, device) = (plan.fence.point.slot(), plan.fence.stream.device());
    // What is gathered may be just what such work waits for.
    let (mappings, may_be_needed) =
        (locked.engine.memory.mappings(), locked.engine.order.blocking().any(|point| point.slot() != slot));
    if label.may_block {
        let others: Vec<_> =
            locked.scopes.iter().map(|scope| scope.slot).filter(|&other| other != slot).collect();
        others.into_iter().for_each(|other| poll::flush(locked, other));
    }
    let Some(scope) = replay::scope_of(locked, slot) else { return Rest::All(Vec::new()) };
    // These shapes hold addresses, and new memory at an old one may yet be refused (O27).
    if scope.nodes != GraphNodes::Changeable && std::mem::replace(&mut scope.mappings, mappings) != mappings {
        scope.accepted = Seen::default();
    }
    let (mut fits, mut new, mut count, mut last) = (true, Vec::new(), 0, 0);
    let has_nodes = payload.nodes(&mut |work| {
        (count, last) = (count + 1, work.shape(scope.nodes));
        fits &= work.fits(scope.nodes, device);
        if !scope.accepted.has(last) {
            new.push(last);
        }
    });
    let has_event = plan.fence.record != Record::No;
    let reason = match () {
        _ if !(has_nodes && fits) => Some(Eager::Unfit as fn(_) -> _),
        _ if label.may_block => Some(Eager::MayBlock as _),
        _ if may_be_needed => Some(Eager::Beside as _),
        _ if !plan.fence.waits.is_empty() => Some(Eager::Waits as _),
        _ if !new.is_empty() => Some(Eager::New as _),
        _ if has_event && scope.gathered.nodes().len() + count < FEWEST_NODES => Some(Eager::Short as _),
        _ => None,
    };
    if reason.is_some() || plan.skip.is_some() || scope.closing {
        reason.into_iter().for_each(|reason| scope.note(reason(label.name.clone())));
        poll::flush(locked, slot);
        return Rest::All(new);
    }
    payload.nodes(&mut |work| {
        scope.gathered.push(label, uses, work, if count == 1 { last } else { work.shape(scope.nodes) })
    });
    if !has_event {
        return Rest::Nothing;
    }
    poll::flush(locked, slot);
    Rest::Event
}

pub(super) fn note_accepted(locked: &mut Locked<'_>, slot: Slot, shapes: Vec<u64>) {
    if let Some(scope) = replay::scope_of(locked, slot) {
        shapes.into_iter().for_each(|shape| scope.accepted.add(shape));
    }
}

/// Has a scope's graphs given back to the driver.
pub(super) fn release(locked: &mut Locked<'_>, scope: &Scope) {
    let built = scope.graphs.iter().flat_map(|graphs| graphs.built.values());
    built.filter_map(|built| built.object).for_each(|object| locked.engine.memory.release_object(object));
}
