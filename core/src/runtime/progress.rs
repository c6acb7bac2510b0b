//! The steps that move work along without waiting: events, polls, ready work, callbacks and chores.

use std::sync::Arc;

use super::{Locked, payload::Outlet};
use crate::backend::{Advance, Backend};
use crate::engine::{Chore, Label, MarkKey, Object, ObjectKey, Point, Slot, Wants};
use crate::sync::{in_user_code, this_thread, user_code};
use crate::{ErrorKind, Result};

/// How well a poll must know a stream's progress.
#[derive(Clone, Copy, PartialEq)]
enum Poll {
    /// Well enough to keep bookkeeping small.
    Rough,
    /// To the last event that has finished.
    Exact,
}

impl Locked<'_> {
    /// Does what has fallen due. Every call of the user's ends with this.
    #[inline]
    pub fn settle(&mut self) {
        if self.engine.needs_attention {
            self.attend();
        }
    }

    #[cold]
    fn attend(&mut self) {
        self.pass_on_names();
        // Nothing of this may land in a capture.
        if self.is_capturing() || self.check_running().is_err() {
            return;
        }
        self.engine.needs_attention = false;
        // First as well as last, since the driver may block this thread until a deferred closure has run.
        self.ensure_helper();
        while let Some(slot) = self.engine.take_due_poll() {
            self.poll(slot, Poll::Rough);
            self.poll_closing_streams();
        }
        loop {
            while self.issue_ready() {}
            // In a simulation the caller is the only thread there is. It does not nest user code, though, as a
            // chain of callbacks would then be a chain of stack frames.
            if !self.shared.simulated || !(!in_user_code() && self.run_user_job() || self.run_for_futures()) {
                break;
            }
        }
        self.run_chores();
        self.write_log();
        self.write_trace();
        self.drop_stale_causes(false);
        self.ensure_helper();
        // What a call from inside user code had to leave is for the call around it.
        self.engine.needs_attention |= self.shared.simulated && self.engine.has_user_jobs();
    }

    /// Runs a simulated device until something that a future waits for has finished. Says if it did.
    fn run_for_futures(&mut self) -> bool {
        if !self.engine.watch.has_futures() {
            return false;
        }
        let mut wants = Wants::default();
        self.engine.want_room(&mut wants);
        self.engine.want_watched(&mut wants);
        let epoch = self.engine.epoch;
        self.refresh(&wants.points);
        if self.engine.epoch != epoch {
            return true;
        }
        let advance = self.simulate(&wants.points, None);
        if advance == Advance::Stalled && !wants.points.is_empty() {
            // Nobody will say when the stall ends, so the futures must keep asking.
            self.engine.wake_all();
        }
        advance == Advance::Finished
    }

    /// Issues one held operation that is ready. Says if there was one.
    pub(super) fn issue_ready(&mut self) -> bool {
        let Some((slot, held)) = self.engine.take_ready() else { return false };
        self.issue_held(slot, held);
        true
    }

    /// Runs one deferred closure or callback that is due. Says if there was one.
    pub(super) fn run_user_job(&mut self) -> bool {
        if self.check_running().is_err() {
            return false;
        }
        if let Some((slot, held)) = self.engine.take_closure(this_thread()) {
            self.ensure_helper();
            self.issue_held(slot, held);
        } else if let Some((slot, callback)) = self.engine.take_callback() {
            self.ensure_helper();
            // The panic hook has reported a panic, and there is nobody else to tell.
            let _ = self.unlocked(|| {
                user_code(|| {
                    callback();
                    Ok(())
                })
            });
            self.engine.callback_done(slot);
        } else {
            return false;
        }
        true
    }

    /// Gives the driver what the engine is done with. Says if there was any.
    pub fn run_chores(&mut self) -> bool {
        let mut any = false;
        // A free may wait for the whole context, which would spoil a capture (C35, C56).
        while self.captures.is_empty()
            && self.check_running().is_ok()
            && let Some(chore) = self.engine.take_chore()
        {
            self.run_chore(chore);
            any = true;
        }
        any
    }

    pub(super) fn run_chore(&mut self, chore: Chore) {
        let (freed, returned) = match &chore {
            &Chore::Free(pool, _, bytes) => (Some((pool, bytes)), None),
            Chore::Return(borrowed) => (None, Some(borrowed.region())),
            _ => (None, None),
        };
        self.driver_unchecked(|driver| driver.carry_out(chore));
        if let Some((pool, bytes)) = freed {
            self.engine.finish_shrinking(pool, bytes);
        }
        if let Some(region) = returned {
            self.engine.forget_borrowed(region);
        }
    }

    pub(super) fn drop_stale_causes(&mut self, all: bool) {
        let stale = self.engine.take_stale_causes(all);
        if !stale.is_empty() {
            self.unlocked(|| stale.into_iter().for_each(drop::<Arc<_>>));
        }
    }

    /// Calls one of the backend's safe methods, and takes note if it reports the loss of the device.
    pub fn call_device<T>(&mut self, device: u32, call: impl FnOnce(&dyn Backend) -> Result<T>) -> Result<T> {
        self.driver(|driver| call(driver.backend()))?.inspect_err(|error| {
            if error.kind() == ErrorKind::DeviceLost {
                self.engine.lose_device(device, error.clone());
            }
        })
    }

    /// Tells a simulation what the user calls its memory.
    pub fn pass_on_names(&mut self) {
        let Some(simulation) = self.shared.backend.simulation() else { return };
        for (region, name) in self.engine.renamed.iter_mut().flat_map(|renamed| renamed.drain(..)) {
            simulation.name_region(region, name.as_ref());
        }
    }

    /// Runs the user's own driver calls, counted like ours.
    pub fn call_backend<T>(&mut self, call: impl FnOnce(&dyn Backend) -> Result<T>) -> Result<T> {
        self.check_open()?;
        self.driver(|driver| user_code(|| call(driver.backend())))?
    }

    /// The time between two timestamps that have finished.
    pub fn elapsed(&mut self, start: ObjectKey, end: ObjectKey) -> Result<std::time::Duration> {
        self.check_running()?;
        let [Some(Object::Event(start)), Some(Object::Event(end))] =
            [start, end].map(|key| self.engine.object(key))
        else {
            unreachable!("a timestamp that succeeded has an event until shutdown");
        };
        self.driver(|driver| driver.elapsed(start, end))?
    }

    /// Records an event behind all that is issued on a stream, without taking its turn. Fails only if other
    /// code is capturing the stream.
    pub(super) fn mark(&mut self, slot: Slot) -> Result<()> {
        let late = self.engine.begin_late_mark(slot);
        let (stream, record, label) = (late.stream, late.record, &Label::new("mark"));
        let sent = self.driver(|driver| {
            Outlet { driver, stream, waits: &[], record, label, uses: &[], capturing: false }.send_nothing()
        });
        let sent = sent.and_then(|sent| sent);
        self.engine.finish_late_mark(late, sent.clone().ok().flatten());
        match sent {
            Err(error) if error.kind() == ErrorKind::Busy => return Err(error),
            Err(error) => self.engine.lose_device(stream.device(), error),
            Ok(_) => {}
        }
        Ok(())
    }

    /// Makes sure that the end of an operation can be seen, without waiting for what comes after it.
    pub fn mark_if_issued(&mut self, point: Point) {
        if self.engine.is_issued(point) && self.engine.lacks_mark(point) {
            // A later poll tries again.
            let _ = self.mark(point.slot());
        }
    }

    /// Finds out whether those of `points` that are issued have finished.
    pub fn refresh(&mut self, points: &[Point]) {
        let mut polled = None;
        for &point in points {
            if self.engine.is_issued(point) && !self.engine.is_finished(point) && polled != Some(point) {
                self.mark_if_issued(point);
                self.poll(point.slot(), Poll::Exact);
                polled = Some(point);
            }
        }
    }

    pub fn poll_closing_streams(&mut self) {
        let last: Vec<_> = self.engine.closing_slots().map(|slot| self.engine.last_issued(slot)).collect();
        self.refresh(&last);
    }

    /// Asks the driver how far a stream has got. Each round looks between two probes of the one before.
    fn poll(&mut self, slot: Slot, how: Poll) {
        let mut before = u64::MAX;
        loop {
            let probes = self.engine.pin_probes(slot, before);
            let Some(&(_, first)) = probes.first() else { return };
            let mut finished = 0;
            let polled = self.driver(|driver| {
                while finished < probes.len() && driver.query(probes[finished].1)? {
                    finished += 1;
                }
                Ok(())
            });
            self.engine.count_queries(probes.len().min(finished + 1) as u64);
            if let Some(last) = finished.checked_sub(1) {
                self.saw_finish(probes[last].0);
            }
            let unfinished = probes.get(finished).map(|&(key, _)| self.engine.position_of(key));
            probes.iter().for_each(|&(key, _)| self.engine.unpin(key));
            if let Ok(Err(error)) = polled {
                return self.engine.lose_device(first.device(), error);
            }
            match unfinished {
                Some(position) if how == Poll::Exact => before = position,
                _ => return,
            }
        }
    }

    /// Publishes the end of a pinned mark.
    pub(super) fn saw_finish(&mut self, key: MarkKey) {
        let witnesses = self.engine.pin_witnesses(key);
        for &(_, event) in &witnesses {
            self.engine.count_queries(1);
            if let Ok(Err(error)) = self.driver(|driver| driver.query(event)) {
                self.engine.lose_device(event.device(), error);
            }
        }
        self.engine.mark_finished(key);
        witnesses.into_iter().for_each(|(witness, _)| self.engine.dismiss_witness(witness));
    }
}
