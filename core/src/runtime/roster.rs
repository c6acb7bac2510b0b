//! How many helpers a runtime has, and what they are doing.

use std::time::Duration;

use crate::engine::order::Point;

/// With this many closures blocked at once, the next waits for one of them.
const MOST_HELPERS: usize = 256;

#[derive(Default)]
pub(super) struct Roster {
    running: usize,
    /// Those that are not busy with a job.
    free: usize,
    asleep: usize,
    /// One of them is between two polls, so the others need not poll.
    watching: bool,
    /// A caller has issued held work since a helper last looked.
    caller_issued: bool,
    /// One of them will wake by itself, to see whether callers still do.
    standing_back: bool,
    /// The last handle is gone.
    orphaned: bool,
    /// A helper should try to shut the runtime down.
    must_close: bool,
    /// When the futures that wait for memory should look again.
    alarm: Option<Duration>,
    /// The work that was in flight when frees that may wait for it were put off.
    frees_after: Option<Vec<Point>>,
    /// When the kernels whose loads were put off are loaded at the latest.
    loads_after: Option<Duration>,
}

impl Roster {
    pub fn has_any(&self) -> bool {
        self.running > 0
    }

    pub fn lacks_a_free_one(&self) -> bool {
        self.free == 0 && self.running < MOST_HELPERS
    }

    pub fn has_sleepers(&self) -> bool {
        self.asleep > 0
    }

    pub fn is_watching(&self) -> bool {
        self.watching
    }

    pub fn join(&mut self) {
        (self.running, self.free) = (self.running + 1, self.free + 1);
    }

    pub fn leave(&mut self) {
        (self.running, self.free) = (self.running - 1, self.free - 1);
    }

    pub fn set_busy(&mut self, busy: bool) {
        self.free = if busy { self.free - 1 } else { self.free + 1 };
    }

    pub fn set_asleep(&mut self, asleep: bool, watches: bool) {
        self.asleep = if asleep { self.asleep + 1 } else { self.asleep - 1 };
        self.watching = if watches { asleep } else { self.watching };
    }

    pub fn note_caller_issued(&mut self) {
        self.caller_issued = true;
    }

    /// Has the helper that asks stand back, if that is `allowed` and callers are issuing. Says if it should.
    pub fn stand_back(&mut self, allowed: bool) -> bool {
        self.standing_back = std::mem::take(&mut self.caller_issued) && allowed;
        self.standing_back
    }

    pub fn is_standing_back(&self) -> bool {
        self.standing_back
    }

    pub fn orphan(&mut self) {
        self.orphaned = true;
    }

    pub fn is_orphaned(&self) -> bool {
        self.orphaned
    }

    pub fn must_close(&self) -> bool {
        self.must_close
    }

    pub fn set_must_close(&mut self, must_close: bool) {
        self.must_close = must_close;
    }

    pub fn set_alarm(&mut self, time: Duration) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// When a helper must next look up.
    pub fn alarm(&self) -> Option<Duration> {
        self.alarm.into_iter().chain(self.loads_after).min()
    }

    pub fn put_off_loads(&mut self, until: Duration) {
        self.loads_after.get_or_insert(until);
    }

    pub fn allow_loads(&mut self) {
        self.loads_after = None;
    }

    pub fn loads_after(&self) -> Option<Duration> {
        self.loads_after
    }

    /// Says if the alarm has gone off, and clears it then.
    pub fn take_alarm(&mut self, now: Duration) -> bool {
        self.alarm.take_if(|alarm| *alarm <= now).is_some()
    }

    pub fn frees_after(&mut self) -> &mut Option<Vec<Point>> {
        &mut self.frees_after
    }
}
