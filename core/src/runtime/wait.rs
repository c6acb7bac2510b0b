//! Waiting, for threads and for futures. Whoever waits also moves the work along.
//!
//! A goal is a closure over the state that gives its result, or lists what it wants. It is checked, and the
//! waiter goes to sleep or registers its waker, without the lock being released in between (P8).

use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::state::State;
use super::{Locked, Shared};
use crate::backend::Advance;
use crate::engine::{Point, Wants};
use crate::sync::this_thread;
use crate::{Error, ErrorKind, Result};

/// How long to wait, and how.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub timeout: Option<Duration>,
    /// Only the device can meet the goal, so the thread may block in the driver.
    device_only: bool,
}

impl Patience {
    pub const DEVICE: Self = Self { timeout: None, device_only: true };
    pub const HOST: Self = Self { timeout: None, device_only: false };

    pub fn at_most(timeout: Duration) -> Self {
        Self { timeout: Some(timeout), device_only: false }
    }
}

/// How long to sleep between polls: an eighth of the wait so far, so the delay stays a small part of it.
pub(super) fn nap(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_micros(10), Duration::from_millis(1))
}

/// A wait's time so far. A simulation spends virtual time while its device runs, and the wall's only while
/// it sleeps in the hope of another thread, so that a seed always gives one run.
#[derive(Default)]
pub(super) struct Stopwatch {
    wall: Option<Instant>,
    simulated: Duration,
}

impl Stopwatch {
    fn elapsed(&mut self) -> Duration {
        self.wall.get_or_insert_with(Instant::now).elapsed() + self.simulated
    }
}

enum Paused {
    Again,
    TimedOut,
    Stuck,
}

impl Locked<'_> {
    /// Refuses a wait that has no meaning now.
    pub fn check_may_wait(&self) -> Result<()> {
        self.check_not_capturing("waiting on the host")
    }

    pub fn wait<T>(
        &mut self,
        patience: Patience,
        goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
    ) -> Result<T> {
        self.wait_timed(patience, &mut Stopwatch::default(), goal)
    }

    /// Waits until an operation's result is known.
    pub fn wait_for(&mut self, point: Point, patience: Patience) -> Result<()> {
        self.wait(patience, |state, wants| state.engine.settled(point, wants))
    }

    /// As `wait`, for one of several waits that share a timeout.
    pub(super) fn wait_timed<T>(
        &mut self,
        patience: Patience,
        watch: &mut Stopwatch,
        mut goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
    ) -> Result<T> {
        self.check_may_wait()?;
        let mut paused = Paused::Again;
        loop {
            let mut wants = Wants::default();
            if let Some(done) = goal(self, &mut wants) {
                return Ok(done);
            }
            self.check_running()?;
            paused = match (paused, patience.timeout) {
                (Paused::Again, _) => self.step(&wants, patience, watch),
                (_, Some(timeout)) => {
                    return Err(self.stuck(
                        ErrorKind::Timeout,
                        format!("timed out after {timeout:?}"),
                        &wants,
                    ));
                }
                (_, None) => {
                    return Err(self.stuck(ErrorKind::Deadlock, "this wait can never end".into(), &wants));
                }
            };
        }
    }

    fn stuck(&self, kind: ErrorKind, headline: String, wants: &Wants) -> Error {
        Error::new(kind, headline + &self.engine.explain(wants, this_thread()))
    }

    /// Does one thing that could bring a goal nearer, or sleeps until something may have.
    fn step(&mut self, wants: &Wants, patience: Patience, watch: &mut Stopwatch) -> Paused {
        let simulated = self.shared.simulated;
        let epoch = self.engine.epoch;
        let points = self.points_to_poll(wants);
        self.ensure_helper();
        // A free may block (C35), so only a waiter that needs it does it.
        if wants.memory && self.run_chores() || self.help(&points) {
            return Paused::Again;
        }
        if self.engine.epoch == epoch {
            return self.pause(wants, &points, patience, watch);
        }
        // Other threads' work could keep this one from ever pausing.
        let late = !simulated && patience.timeout.is_some_and(|timeout| watch.elapsed() > timeout);
        if late && !self.engine.has_ready_work() { Paused::TimedOut } else { Paused::Again }
    }

    fn points_to_poll(&mut self, wants: &Wants) -> Vec<Point> {
        let mut all = Wants { points: wants.points.clone(), ..Wants::default() };
        for &point in &wants.points {
            if !self.engine.is_issued(point) {
                self.engine.watch_turn(point.slot());
            }
        }
        self.engine.want_room(&mut all);
        if self.shared.simulated {
            self.engine.want_watched(&mut all);
        }
        all.points.into_vec()
    }

    /// Does one piece of work that is due, or else polls. Says if there was work.
    fn help(&mut self, points: &[Point]) -> bool {
        if self.issue_ready() || self.shared.simulated && self.run_user_job() {
            return true;
        }
        self.refresh(points);
        false
    }

    fn pause(
        &mut self,
        wants: &Wants,
        points: &[Point],
        patience: Patience,
        watch: &mut Stopwatch,
    ) -> Paused {
        let epoch = self.engine.epoch;
        if let Some(simulation) = self.shared.backend.simulation() {
            let limit = patience.timeout.map(|timeout| timeout.saturating_sub(watch.simulated));
            let (advance, took) = self.timed_simulate(points, limit);
            watch.simulated += took;
            match advance {
                Advance::Finished => return Paused::Again,
                Advance::TimedOut => return Paused::TimedOut,
                Advance::Stalled if self.engine.epoch != epoch => return Paused::Again,
                Advance::Stalled if simulation.is_single_threaded() => return Paused::Stuck,
                Advance::Stalled => {}
            }
        }
        self.ensure_helper();
        if let ([point], true, false) = (&wants.points[..], patience.device_only, self.shared.simulated)
            && let Some(&(key, event)) = self.engine.pin_marks_for(&[*point]).first()
        {
            match self.driver(|driver| driver.wait(event)) {
                Ok(Ok(())) => self.saw_finish(key),
                Ok(Err(error)) => self.engine.lose_device(event.device(), error),
                Err(_) => {}
            }
            self.engine.unpin(key);
            return Paused::Again;
        }
        if patience.timeout.is_none() && self.engine.is_hopeless(wants, this_thread()) {
            return Paused::Stuck;
        }
        let waited = watch.elapsed();
        let left = patience.timeout.map(|timeout| timeout.saturating_sub(waited));
        if left == Some(Duration::ZERO) {
            return Paused::TimedOut;
        }
        let polling = points.iter().any(|&point| self.engine.is_issued(point));
        self.sleep([left, polling.then(|| nap(waited))].into_iter().flatten().min());
        Paused::Again
    }

    /// Runs a simulated device until one of `points` finishes.
    pub(super) fn simulate(&mut self, points: &[Point], limit: Option<Duration>) -> Advance {
        self.timed_simulate(points, limit).0
    }

    fn timed_simulate(&mut self, points: &[Point], limit: Option<Duration>) -> (Advance, Duration) {
        let stalled = (Advance::Stalled, Duration::ZERO);
        let Some(simulation) = self.shared.backend.simulation() else { return stalled };
        let pinned = self.engine.pin_marks_for(points);
        if pinned.is_empty() {
            return stalled;
        }
        let events: Vec<_> = pinned.iter().map(|&(_, event)| event).collect();
        let result = self.driver(|_| {
            let start = simulation.now();
            (simulation.advance(&events, limit), simulation.now().saturating_sub(start))
        });
        pinned.iter().for_each(|&(key, _)| self.engine.unpin(key));
        result.unwrap_or(stalled)
    }

    /// Checks a goal after doing all that can be done at once.
    pub fn check<T>(
        &mut self,
        mut goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
    ) -> Result<Result<T, Wants>> {
        self.check_may_wait()?;
        let mut polled = false;
        loop {
            let mut wants = Wants::default();
            if let Some(done) = goal(self, &mut wants) {
                return Ok(Ok(done));
            }
            self.check_running()?;
            if polled && !self.engine.has_ready_work() {
                return Ok(Err(wants));
            }
            let points = self.points_to_poll(&wants);
            polled |= !self.help(&points);
        }
    }
}

/// A future's place among the engine's watchers. Its owner calls `cancel` when it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Pending(Option<(Wants, u64)>);

impl Pending {
    /// `attempt` gives the result, or says what to wait for, and has not let go of the lock since it knew.
    pub fn poll_with<T>(
        &mut self,
        shared: &Shared,
        waker: &Waker,
        mut attempt: impl FnMut(&mut Locked<'_>) -> Result<Result<T, Wants>>,
    ) -> Poll<Result<T>> {
        // Declared before the lock, and so dropped after it: wakers are user code.
        let mut waker = Some(waker.clone());
        let _old;
        let mut locked = shared.lock()?;
        _old = self.0.take().and_then(|(wants, ticket)| locked.engine.unregister(&wants, ticket));
        let result = attempt(&mut locked).map(|attempt| {
            attempt.map_err(|wants| {
                let ticket = locked.engine.register(&wants, waker.take().expect("taken once"));
                self.0 = Some((wants, ticket));
            })
        });
        locked.settle();
        result?.map_or(Poll::Pending, |done| Poll::Ready(Ok(done)))
    }

    pub fn poll<T>(
        &mut self,
        shared: &Shared,
        waker: &Waker,
        mut goal: impl FnMut(&mut State, &mut Wants) -> Option<T>,
    ) -> Poll<Result<T>> {
        self.poll_with(shared, waker, |locked| locked.check(&mut goal))
    }

    pub fn cancel(&mut self, shared: &Shared) {
        if let Some((wants, ticket)) = self.0.take() {
            let mut _waker = None;
            shared.on_drop(|locked| _waker = locked.engine.unregister(&wants, ticket));
        }
    }
}
