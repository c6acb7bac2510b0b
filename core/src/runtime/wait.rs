//! Waiting. Whoever waits also issues the work that it needs, and polls for its end.
//!
//! A goal is a closure over the state that gives its result, or lists what it wants. It is checked, and the
//! waiter goes to sleep or registers its waker, without the lock being released in between (P8).

use std::time::Duration;

use smallvec::SmallVec;

use super::chores::{self, Frees};
use super::executor::{Bell, Woken};
use super::state::{Locked, State};
use super::{issue, poll, spawn};
use crate::engine::Engine;
use crate::engine::order::Point;
use crate::engine::schedule::{Share, Turn, Wants};
use crate::sync::this_thread;
use crate::{Error, ErrorKind, Result};

/// How long to wait, and how.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    timeout: Option<Duration>,
    /// Only the device can meet the goal, so the thread may block in the driver.
    device_only: bool,
    /// When the wait first found that it had to. Several waits that share this share their timeout.
    since: Option<Duration>,
}

impl Patience {
    pub const DEVICE: Self = Self { timeout: None, device_only: true, since: None };
    pub const HOST: Self = Self { device_only: false, ..Self::DEVICE };

    pub fn at_most(timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..Self::HOST }
    }

    pub(super) fn is_endless(self) -> bool {
        self.timeout.is_none()
    }

    /// Another timeout, from the same start.
    pub(super) fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }
}

pub(super) fn until<T>(
    locked: &mut Locked<'_>,
    patience: &mut Patience,
    mut goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
) -> Result<T> {
    locked.check_may_wait()?;
    let mut woken = Woken::Again;
    loop {
        let mut wants = Wants::default();
        if let Some(done) = goal(locked, &mut wants) {
            return Ok(done);
        }
        locked.check_running()?;
        if woken != Woken::Again {
            let (kind, headline) = match patience.timeout {
                Some(timeout) => (ErrorKind::Timeout, format!("timed out after {timeout:?}")),
                None => (ErrorKind::Deadlock, "this wait can never end".into()),
            };
            return Err(Error::new(kind, headline + &locked.engine.report().explain(&wants, this_thread())));
        }
        woken = step(locked, &wants, patience);
    }
}

/// Waits until an operation's result is known.
pub(super) fn until_settled(locked: &mut Locked<'_>, point: Point) -> Result<()> {
    until(locked, &mut { Patience::DEVICE }, |state, wants| {
        state.engine.schedule.settled(&state.engine.order, point, wants)
    })
}

/// Waits until one of `points` ends, or a request for memory that has just failed might succeed.
pub(super) fn for_memory(locked: &mut Locked<'_>, points: &[Point], patience: &mut Patience) -> Result<()> {
    let version = locked.engine.memory.version();
    // Counted throughout, so that a drop during one of the wait's polls is not missed.
    locked.engine.memory.count_waiter(true);
    let waited = until(locked, patience, |state, wants| {
        (wants.points, wants.memory) = (points.into(), true);
        let ended = points.iter().any(|&point| state.engine.is_settled(point));
        (ended || state.engine.memory.version() != version).then_some(())
    });
    locked.engine.memory.count_waiter(false);
    waited
}

/// Checks a goal after doing all that can be done at once.
pub(super) fn check<T>(
    locked: &mut Locked<'_>,
    mut goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
) -> Result<Result<T, Wants>> {
    locked.check_may_wait()?;
    let mut polled = false;
    loop {
        let mut wants = Wants::default();
        if let Some(done) = goal(locked, &mut wants) {
            return Ok(Ok(done));
        }
        locked.check_running()?;
        let points = points_of(&mut locked.engine, &wants);
        if polled && !needs_issuing(&locked.engine, &points) {
            return Ok(Err(wants));
        }
        polled |= !issue_or_poll(locked, &points);
    }
}

/// Does one thing that could bring a goal nearer, or sleeps until something may have.
fn step(locked: &mut Locked<'_>, wants: &Wants, patience: &mut Patience) -> Woken {
    let (executor, epoch) = (&locked.shared.executor, locked.epoch());
    let points = points_of(&mut locked.engine, wants);
    spawn::ensure_helper(locked);
    // A poll would find room for a few operations at a time.
    if let ([point], true) = (&wants.points[..], patience.device_only)
        && let Some(first) = makes_room_for(&locked.engine, *point)
        && !needs_issuing(&locked.engine, &points)
        && let Some(woken) = block(locked, first)
    {
        return woken;
    }
    // An event that was recorded for the host needs no poll first.
    if let ([point], true) = (&wants.points[..], patience.device_only)
        && locked.engine.order.has_own_mark(*point)
        && !needs_issuing(&locked.engine, &points)
        && let Some(woken) = block(locked, *point)
    {
        return woken;
    }
    if wants.memory && chores::run(locked, Frees::IfIdle) || issue_or_poll(locked, &points) {
        return Woken::Again;
    }
    let since = *patience.since.get_or_insert_with(|| executor.now());
    let until = patience.timeout.map(|timeout| since.saturating_add(timeout));
    if locked.epoch() != epoch {
        // Other threads' work could keep this one from ever sleeping.
        let late =
            until.is_some_and(|until| executor.now() > until) && !needs_issuing(&locked.engine, &points);
        return if late { Woken::TimedOut } else { Woken::Again };
    }
    if let ([point], true) = (&wants.points[..], patience.device_only)
        && let Some(woken) = block(locked, *point)
    {
        return woken;
    }
    if until.is_none() && locked.engine.report().is_hopeless(wants, this_thread()) {
        return Woken::Stuck;
    }
    locked.engine.schedule.leave_ready();
    spawn::ensure_helper(locked);
    let in_flight = points.into_iter().filter(|&point| locked.engine.order.is_in_flight(point)).collect();
    let (rest, work) = (locked.plan_rest(Bell::Waiters, in_flight, since, until), locked.shared.work());
    locked.sleep(Some(&*work), &rest)
}

/// If an operation is held for want of room, one whose end will make some.
fn makes_room_for(Engine { order, schedule, .. }: &Engine, point: Point) -> Option<Point> {
    let first = (!order.is_issued(point)).then(|| schedule.first_in_line(point)).flatten();
    let throttled = first.filter(|&slot| schedule.turn(slot) == Turn::Throttled);
    throttled.and_then(|slot| order.quarter_of_queue(slot).or(order.over_limit(slot)))
}

/// Blocks in the driver until an operation ends, if it has an event.
pub(super) fn block(locked: &mut Locked<'_>, point: Point) -> Option<Woken> {
    let (pin, shared) = (locked.engine.order.pin_marks_for(&[point]).pop()?, locked.shared);
    locked.blocked += 1;
    locked.engine.schedule.leave_ready();
    spawn::ensure_helper(locked);
    // As a call, so that `shutdown` waits for the pin.
    let woken = locked.driver_unchecked(|_| shared.executor.before_blocking(&*shared.work(), point));
    match woken {
        Woken::Again => poll::block_on(locked, pin),
        _ => locked.engine.order.unpin([pin]),
    }
    locked.blocked -= 1;
    Some(woken)
}

/// The operations whose issue or end would bring a goal nearer.
fn points_of(engine: &mut Engine, wants: &Wants) -> SmallVec<[Point; 2]> {
    let mut all = Wants { points: wants.points.clone(), ..Wants::default() };
    all.points.extend(engine.schedule.unissued_signals(wants));
    for &point in &all.points {
        if !engine.order.is_issued(point) {
            engine.schedule.watch_turn(point.slot());
        }
    }
    engine.schedule.want_room(&engine.order, &mut all);
    all.points
}

fn needs_issuing(engine: &Engine, points: &[Point]) -> bool {
    engine.schedule.has_ready(&engine.order, Share::Needed(this_thread(), points))
}

/// Issues one operation that is needed, or else polls. Says if there was one.
fn issue_or_poll(locked: &mut Locked<'_>, points: &[Point]) -> bool {
    let issued = issue::issue_ready(locked, Share::Needed(this_thread(), points));
    if !issued {
        poll::refresh(locked, points);
    }
    issued
}
