//! What a helper does: it runs deferred closures and callbacks, issues the work and makes the frees that callers have
//! left, and watches the device for futures. One with nothing on the device to watch sleeps for good.

use std::time::Duration;

use super::chores::{self, Frees};
use super::executor::{Bell, Rest, Work};
use super::state::{Locked, Phase, Shared};
use super::{issue, kernels, poll, settle, shutdown, spawn};
use crate::backend::RawEvent;
use crate::engine::Engine;
use crate::engine::order::Point;
use crate::engine::schedule::{Share, Wants};
use crate::sync::{this_thread, unheard_user_code};

/// Two threads that issue one backlog only get in each other's way, so a helper leaves it to a caller for this long.
const STAND_BACK: Duration = Duration::from_micros(250);

impl Work for Shared {
    fn help(&self, rested: Option<Rest>) -> Option<Rest> {
        let mut locked = self.lock().ok()?;
        let mut since = rested.map_or_else(
            || self.executor.now(),
            |rest| {
                locked.helpers.set_asleep(false, !rest.points.is_empty());
                rest.since
            },
        );
        while !locked.helpers_may_leave() {
            let (epoch, has_only_held_work) = (locked.epoch(), !locked.has_work_only_for_helpers());
            if locked.helpers.stand_back(has_only_held_work) {
                return Some(rest(&mut locked, Vec::new(), since, Some(self.executor.now() + STAND_BACK)));
            }
            if locked.helpers.take_alarm(self.executor.now()) {
                locked.engine.memory.changed();
            }
            let did_a_job = do_one_job(&mut locked);
            let points =
                if did_a_job || locked.helpers.is_watching() { Vec::new() } else { watched(&mut locked) };
            poll::refresh(&mut locked, &points);
            if did_a_job || locked.epoch() != epoch {
                since = self.executor.now();
                continue;
            }
            let alarm = locked.helpers.alarm();
            return Some(rest(&mut locked, points, since, alarm));
        }
        locked.helpers.leave();
        None
    }

    fn with_events(&self, points: &[Point], look: &mut dyn FnMut(&[RawEvent])) {
        let Ok(mut locked) = self.lock() else { return };
        let pins = locked.engine.order.pin_marks_for(points);
        if !pins.is_empty() {
            let events: Vec<_> = pins.iter().map(|pin| pin.event).collect();
            let _ = locked.driver(|_| look(&events));
        }
        locked.engine.order.unpin(pins);
    }

    fn has_futures(&self) -> bool {
        self.lock().is_ok_and(|locked| locked.engine.schedule.has_futures())
    }

    fn wake_futures(&self) {
        if let Ok(mut locked) = self.lock() {
            locked.engine.schedule.wake_all();
        }
    }

    fn reap(&self, may_wait: bool) -> bool {
        let Ok(mut locked) = self.lock() else { return false };
        shutdown::reap(&mut locked, may_wait);
        let is_closed = locked.phase == Phase::Closed;
        settle::leave_to_helpers(&mut locked);
        is_closed
    }
}

fn rest(locked: &mut Locked<'_>, points: Vec<Point>, since: Duration, until: Option<Duration>) -> Rest {
    let rest = locked.plan_rest(Bell::Helpers, points, since, until);
    locked.helpers.set_asleep(true, !rest.points.is_empty());
    rest
}

/// Says if there was one. Another helper is free meanwhile, since the job may block.
fn do_one_job(locked: &mut Locked<'_>) -> bool {
    locked.helpers.set_busy(true);
    let did = issue_left_work(locked)
        || run_closure(locked)
        || run_callback(locked)
        || free(locked)
        || close(locked);
    locked.helpers.set_busy(false);
    did
}

fn issue_left_work(locked: &mut Locked<'_>) -> bool {
    let Some((claim, held)) =
        locked.engine.take_ready(Share::Left).or_else(|| locked.engine.take_ready(Share::Own(this_thread())))
    else {
        return false;
    };
    locked.engine.schedule.assign_ready(this_thread(), true);
    spawn::ensure_helper(locked);
    issue::issue_held(locked, claim, held);
    // The next job may block.
    locked.engine.schedule.assign_ready(this_thread(), true);
    true
}

fn run_closure(locked: &mut Locked<'_>) -> bool {
    let may_load = kernels::may_load(locked);
    let Some((claim, mut held)) = locked.engine.schedule.take_closure(this_thread(), may_load) else {
        return false;
    };
    spawn::ensure_helper(locked);
    kernels::load_held(locked, &mut held);
    issue::issue_held(locked, claim, held);
    true
}

fn run_callback(locked: &mut Locked<'_>) -> bool {
    let Some((turn, callback)) = locked.engine.schedule.take_callback() else { return false };
    spawn::ensure_helper(locked);
    locked.unlocked(|| unheard_user_code(callback));
    locked.engine.schedule.callback_done(turn);
    true
}

/// Makes the frees that were put off, once the work that was in flight then has ended.
fn free(locked: &mut Locked<'_>) -> bool {
    let state = &mut **locked;
    let (engine, after) = (&state.engine, state.helpers.frees_after());
    if !engine.memory.has_waiting_chores() {
        *after = None;
        return false;
    }
    let points = after.get_or_insert_with(|| engine.order.last_in_flight().collect());
    points.retain(|&point| !engine.is_settled(point));
    if !points.is_empty() || !state.captures.is_empty() || chores::are_held_back(locked) {
        return false;
    }
    spawn::ensure_helper(locked);
    *locked.helpers.frees_after() = None;
    chores::run(locked, Frees::IfSureToEnd)
}

fn close(locked: &mut Locked<'_>) -> bool {
    let must_close = locked.helpers.must_close();
    if must_close {
        locked.helpers.set_must_close(false);
        let _ = shutdown::shut_down(locked, Duration::ZERO);
    }
    must_close
}

/// The issued operations whose end would give a helper something to do, or wake a future.
fn watched(locked: &mut Locked<'_>) -> Vec<Point> {
    let mut wants = Wants::default();
    wants.points.extend(locked.helpers.frees_after().iter().flatten().copied());
    let Engine { order, schedule, memory, .. } = &locked.engine;
    schedule.want_room(order, &mut wants);
    schedule.want_watched(order, &mut wants);
    wants.points.extend(memory.awaited_by_imports(order));
    if memory.has_waiting_chores() || locked.helpers.loads_after().is_some() {
        wants.points.extend(order.blocking());
    }
    // A device that is presumed lost may never answer, so only `trim` and `shutdown` ask it.
    wants
        .points
        .into_iter()
        .filter(|&point| order.is_issued(point) && !schedule.is_settled(order, point))
        .collect()
}
