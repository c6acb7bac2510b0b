//! Runs helpers and the simulated device on the threads that call the runtime, in an order that the seed decides.
//!
//! A helper runs from one rest to the next, when a caller sleeps or returns. Time is virtual. The wall's clock counts
//! only while nothing can move without another thread, so with one thread a seed always gives one run.

use std::cell::RefCell;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::{Bell, Executor, Rest, Ticket, Woken, Work, nap, system};
use crate::backend::{Advance, Backend, ExitGate, Simulation};
use crate::engine::order::Point;
use crate::sync::in_user_code;

/// A timeout that nothing can beat moves the clock by this at the most, so that the clock never overflows.
const LONGEST_SKIP: Duration = Duration::from_secs(3600);

/// How long a future's poll takes while an alarm is set and nothing else moves.
const POLL_TIME: Duration = Duration::from_millis(1);

thread_local! {
    /// The last runtime that this thread dropped on a strict simulation, which its gate identifies.
    static ORPHAN: RefCell<Option<(ExitGate, Arc<dyn Work>)>> = const { RefCell::new(None) };
}

pub(super) struct Simulated {
    backend: Arc<dyn Backend>,
    turns: Mutex<Turns>,
    /// For callers that must wait for other threads.
    changed: Condvar,
}

#[derive(Default)]
struct Turns {
    rings: [u64; 2],
    /// The helpers that no caller is running. `None` has yet to start.
    helpers: Vec<Option<Rest>>,
    /// Those that may run again, although their bell has not rung.
    woken: Vec<Option<Rest>>,
    changes: u64,
    sleepers: usize,
    /// Time that has passed while the device stood still.
    idle: Duration,
}

impl Turns {
    fn has_rung(&self, Ticket(bell, heard): Ticket) -> bool {
        self.rings[bell as usize] != heard
    }

    fn resting(&self) -> impl Iterator<Item = &Rest> {
        self.helpers.iter().flatten()
    }

    fn wake(&mut self, is_due: impl Fn(&Rest) -> bool) {
        let Self { helpers, woken, .. } = self;
        woken.extend(helpers.extract_if(.., |helper| helper.as_ref().is_none_or(&is_due)));
    }
}

impl Simulated {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, turns: Mutex::default(), changed: Condvar::new() }
    }

    fn simulation(&self) -> &dyn Simulation {
        self.backend.simulation().expect("it was one when the runtime was made")
    }

    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.turns.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Turns)) {
        let mut turns = self.turns();
        change(&mut turns);
        turns.changes += 1;
        if turns.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    fn has_waking_helper(&self) -> bool {
        let turns = self.turns();
        !turns.woken.is_empty()
            || turns.helpers.iter().any(|rest| rest.as_ref().is_none_or(|rest| turns.has_rung(rest.ticket)))
    }

    /// Runs one helper that is not asleep, until it is. Says if there was one.
    fn run_helper(&self, work: &dyn Work) -> bool {
        let (now, mut turns) = (self.now(), self.turns());
        let rings = turns.rings[Bell::Helpers as usize];
        turns.wake(|rest| rest.ticket.1 != rings || rest.until.is_some_and(|until| until <= now));
        let chosen = match turns.woken.len() {
            0 => return false,
            1 => 0,
            count => self.simulation().choose(count) % count,
        };
        let rested = turns.woken.remove(chosen);
        drop(turns);
        let rest = work.help(rested);
        self.change(|turns| turns.helpers.extend(rest.map(Some)));
        true
    }

    /// Runs the device until one of `points` ends, or one that a helper watches, or the time comes.
    fn run_device(&self, work: &dyn Work, points: &[Point], until: Option<Duration>) -> Advance {
        let mut points = points.to_vec();
        points.extend(self.turns().resting().flat_map(|rest| &rest.points));
        let advance = self.advance(work, &points, until.map(|until| until.saturating_sub(self.now())));
        if advance == Advance::Finished {
            self.turns().wake(|rest| !rest.points.is_empty());
        }
        advance
    }

    fn advance(&self, work: &dyn Work, points: &[Point], limit: Option<Duration>) -> Advance {
        let mut advance = Advance::Stalled;
        work.with_events(points, &mut |events| advance = self.simulation().advance(events, limit));
        advance
    }

    fn next_alarm(&self) -> Option<Duration> {
        self.turns().resting().filter_map(|rest| rest.until).min()
    }

    fn skip_to(&self, time: Duration) {
        let skip = time.saturating_sub(self.now()).min(LONGEST_SKIP);
        self.turns().idle += skip;
    }

    /// Lets everything else run, until `is_over` or until the device has finished something that is watched.
    fn pass_time(&self, work: Option<&dyn Work>, rest: &Rest, is_over: impl Fn() -> bool) -> Woken {
        // A helper may be slow to wake, and find the device further on.
        let mut device_first = self.simulation().choose(2) == 1;
        loop {
            let changes = self.turns().changes;
            if is_over() {
                return Woken::Again;
            }
            let skipped = std::mem::take(&mut device_first);
            if !skipped && work.is_some_and(|work| self.run_helper(work)) {
                continue;
            }
            let until = rest.until.into_iter().chain(work.and(self.next_alarm())).min();
            match work.map_or(Advance::Stalled, |work| self.run_device(work, &rest.points, until)) {
                Advance::Finished => return Woken::Again,
                _ if skipped => continue,
                Advance::TimedOut => {}
                // The driver calls that this made may have changed something.
                Advance::Stalled if self.turns().changes != changes => continue,
                Advance::Stalled if !self.simulation().is_single_threaded() => {
                    return self.wait_for_threads(rest, until, changes);
                }
                Advance::Stalled => match until {
                    Some(until) => self.skip_to(until),
                    None => return Woken::Stuck,
                },
            }
            if until == rest.until {
                return Woken::TimedOut;
            }
        }
    }

    fn wait_for_threads(&self, rest: &Rest, until: Option<Duration>, changes: u64) -> Woken {
        let (now, start, mut turns) = (self.now(), Instant::now(), self.turns());
        if rest.until.is_some_and(|until| until <= now) {
            return Woken::TimedOut;
        }
        // Nobody says when a stall ends.
        let polls = turns.resting().chain([rest]).any(|rest| !rest.points.is_empty());
        let limit = until
            .map(|until| until.saturating_sub(now))
            .into_iter()
            .chain(polls.then(|| nap(Duration::MAX) / 4))
            .min();
        if turns.changes == changes {
            turns.sleepers += 1;
            turns = match limit {
                Some(limit) => {
                    self.changed.wait_timeout(turns, limit).unwrap_or_else(PoisonError::into_inner).0
                }
                None => self.changed.wait(turns).unwrap_or_else(PoisonError::into_inner),
            };
            turns.sleepers -= 1;
        }
        drop(turns);
        // Several threads may have slept through the same time.
        until.into_iter().for_each(|_| self.skip_to(now + start.elapsed()));
        Woken::Again
    }
}

impl Executor for Simulated {
    fn now(&self) -> Duration {
        let device = self.simulation().now();
        device + self.turns().idle
    }

    fn listen(&self, bell: Bell) -> Ticket {
        Ticket(bell, self.turns().rings[bell as usize])
    }

    fn ring(&self, bell: Bell, _: bool) {
        self.change(|turns| turns.rings[bell as usize] += 1);
    }

    fn rest(&self, work: Option<&dyn Work>, rest: &Rest) -> Woken {
        self.pass_time(work, rest, || self.turns().has_rung(rest.ticket))
    }

    /// Does the waiting here, where helpers can run, so that the driver's own wait returns at once.
    fn before_blocking(&self, work: &dyn Work, point: Point) -> Woken {
        let rest =
            Rest { ticket: self.listen(Bell::Waiters), until: None, points: vec![point], since: self.now() };
        let has_ended = || {
            let mut has_ended = true;
            work.with_events(&rest.points, &mut |events| {
                has_ended = self.simulation().advance(events, Some(Duration::ZERO)) == Advance::Finished;
            });
            has_ended
        };
        while !has_ended() {
            if self.pass_time(Some(work), &rest, has_ended) == Woken::Stuck {
                return Woken::Stuck;
            }
        }
        Woken::Again
    }

    fn spawn(&self, _: Arc<dyn Work>) -> bool {
        self.change(|turns| turns.helpers.push(None));
        true
    }

    /// The caller may next block where nothing can run helpers, so they all run now, and so does what futures need.
    fn end_call(&self, work: &dyn Work) {
        // Otherwise a chain of callbacks would be a chain of stack frames.
        if in_user_code() {
            return;
        }
        loop {
            while self.run_helper(work) {}
            if !work.has_futures() {
                return;
            }
            let alarm = self.next_alarm();
            if self.run_device(work, &[], alarm) != Advance::Stalled {
                continue;
            }
            // Nobody will say when a stall ends, or the alarm's time comes, so the futures must keep asking.
            if alarm.is_some() || self.turns().resting().any(|rest| !rest.points.is_empty()) {
                alarm.into_iter().for_each(|alarm| self.skip_to(alarm.min(self.now() + POLL_TIME)));
                work.wake_futures();
            }
            return;
        }
    }

    /// No helper can run before the next call, so the futures must make one.
    fn end_drop(&self, work: &dyn Work) {
        if self.has_waking_helper() && work.has_futures() {
            work.wake_futures();
        }
    }

    fn leak(&self, _: Arc<dyn Work>) {}

    fn adopt(&self, orphan: Arc<dyn Work>) {
        if let Some(gate) = self.backend.exit_gate().filter(|_| self.simulation().is_strict()) {
            drop(ORPHAN.try_with(|last| last.replace(Some((gate.clone(), orphan)))));
        }
    }

    fn reap(&self, may_wait: bool) -> bool {
        system::reap(may_wait);
        let is_ours =
            |(gate, _): &mut (ExitGate, _)| self.backend.exit_gate().is_some_and(|ours| ours.is(gate));
        if let Ok(Some((_, orphan))) = ORPHAN.try_with(|last| last.borrow_mut().take_if(is_ours))
            && !orphan.reap(may_wait)
        {
            self.adopt(orphan);
            return true;
        }
        false
    }

    fn audits(&self) -> bool {
        self.simulation().is_strict()
    }
}
