//! Threads that run deferred closures and callbacks, and watch the device for futures.
//!
//! None exists until there is such work. While there is, one helper is kept free, so that a closure that
//! blocks stops only its own stream (P10). A helper with nothing on the device to watch sleeps for good.

use std::time::Instant;

use super::Locked;
use super::state::Phase;
use super::wait::nap;
use crate::engine::Wants;
use crate::sync::thread;

/// With this many closures blocked at once, the next waits for one of them.
const MOST_HELPERS: usize = 256;

#[derive(Default)]
pub(crate) struct Helpers {
    running: usize,
    /// Those that are not busy with a job.
    free: usize,
    asleep: usize,
    /// One of them is between two polls, so the others need not poll.
    watching: bool,
    /// The last handle is gone.
    pub orphaned: bool,
    /// When the futures that wait for memory should look again.
    alarm: Option<Instant>,
}

impl Helpers {
    pub(super) fn set_alarm(&mut self, time: Instant) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }
}

impl Locked<'_> {
    /// Makes sure that a helper is free, if there is work for one. Never called from a `Drop`.
    pub(super) fn ensure_helper(&mut self) {
        if self.shared.simulated || !self.engine.has_background_work() || self.phase > Phase::Closing {
            return;
        }
        if self.helpers.free > 0 || self.helpers.running == MOST_HELPERS {
            return self.rouse_helpers();
        }
        let Some(shared) = self.shared.this.upgrade() else { return };
        let spawned = thread::Builder::new().name("tidelock".into()).spawn(move || {
            if let Ok(locked) = shared.lock() {
                locked.help_until_closed();
            }
        });
        match spawned {
            Ok(_) => {
                self.helpers.running += 1;
                self.helpers.free += 1;
            }
            // The next call tries again.
            Err(_) => self.engine.needs_attention = true,
        }
    }

    pub(super) fn rouse_helpers(&mut self) {
        if self.helpers.asleep == 0 {
            return;
        }
        if self.helpers_may_leave() {
            self.shared.background.notify_all();
        } else if self.engine.has_background_work() {
            self.shared.background.notify_one();
        }
    }

    fn helpers_may_leave(&self) -> bool {
        self.phase > Phase::Closing || self.helpers.orphaned && !self.engine.has_background_work()
    }

    fn help_until_closed(mut self) {
        let mut quiet_since = Instant::now();
        while !self.helpers_may_leave() {
            let epoch = self.engine.epoch;
            if self.helpers.alarm.take_if(|alarm| *alarm <= Instant::now()).is_some() {
                self.engine.memory_changed();
            }
            let mut wants = Wants::default();
            if !self.do_one_job() && !self.helpers.watching {
                self.engine.want_room(&mut wants);
                self.engine.want_watched(&mut wants);
                self.refresh(&wants.points);
            }
            if self.engine.epoch != epoch {
                quiet_since = Instant::now();
                continue;
            }
            let watches = !wants.points.is_empty();
            let shared = self.shared;
            self.announce_before_sleep();
            self.helpers.watching |= watches;
            self.helpers.asleep += 1;
            let alarm = self.helpers.alarm.map(|alarm| alarm.saturating_duration_since(Instant::now()));
            let poll = watches.then(|| nap(quiet_since.elapsed()));
            self.sleep_on(&shared.background, poll.into_iter().chain(alarm).min());
            self.helpers.asleep -= 1;
            self.helpers.watching &= !watches;
        }
        self.helpers.running -= 1;
        self.helpers.free -= 1;
    }

    fn do_one_job(&mut self) -> bool {
        self.helpers.free -= 1;
        if self.engine.has_ready_work() {
            self.ensure_helper();
        }
        let did = self.issue_ready() || self.run_user_job();
        self.helpers.free += 1;
        did
    }
}
