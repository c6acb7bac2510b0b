//! Ends a runtime: work first, then callbacks, then events and memory, then streams, then the backend.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use super::state::{Phase, State};
use super::wait::Stopwatch;
use super::{Locked, Patience, Shared};
use crate::engine::Wants;
use crate::sync::in_user_code;
use crate::{Error, ErrorKind, Result};

/// Runtimes whose last handle was dropped before `shutdown`. Their devices may still be using their memory.
static ORPHANS: Mutex<Vec<Arc<Shared>>> = Mutex::new(Vec::new());

/// Called when a runtime's last handle is dropped.
pub(super) fn orphan(shared: &Arc<Shared>) {
    let phase = shared.lock().map_or(Phase::Exited, |mut locked| {
        locked.helpers.orphaned = true;
        locked.engine.changed();
        locked.phase
    });
    match phase {
        // A simulation owns no real memory, and another thread's calls would change its run.
        _ if shared.simulated || cfg!(loom) => {}
        Phase::Closed => {}
        Phase::Exited => std::mem::forget(shared.clone()),
        _ => ORPHANS.lock().unwrap_or_else(PoisonError::into_inner).push(shared.clone()),
    }
}

/// Shuts down the dropped runtimes whose work has finished. Never waits for one.
pub(crate) fn reap_orphans() {
    if in_user_code() {
        return;
    }
    // In a forked child the lock may be held for ever.
    let Ok(orphans) = ORPHANS.try_lock().map(|mut orphans| std::mem::take(&mut *orphans)) else { return };
    for shared in orphans {
        let _ = shared.lock().and_then(|mut locked| locked.shut_down(Duration::ZERO));
        orphan(&shared);
    }
}

impl Locked<'_> {
    pub fn shut_down(&mut self, timeout: Duration) -> Result<()> {
        self.check_may_wait()?;
        if in_user_code() {
            return Err(Error::new(
                ErrorKind::Deadlock,
                "a closure or callback cannot shut a runtime down, which waits for it",
            ));
        }
        if self.phase == Phase::Open {
            self.engine.check_nothing_exported()?;
            self.phase = Phase::Closing;
            self.engine.close_all_timelines();
            self.engine.wake_all();
        }
        let mut watch = Stopwatch::default();
        match self.drain(Patience::at_most(timeout), &mut watch) {
            Ok(()) if self.phase == Phase::Closing => self.release_everything(),
            Err(error) if self.phase == Phase::Closing => return Err(error),
            _ => {}
        }
        // Another thread may have got there first.
        while self.phase == Phase::Releasing {
            self.sleep(None);
        }
        if self.phase == Phase::Exited {
            Err(self.closed())
        } else {
            self.check_log().and(self.check_trace())
        }
    }

    fn drain(&mut self, patience: Patience, watch: &mut Stopwatch) -> Result<()> {
        let cycle = Error::new(ErrorKind::ShutDown, "the runtime was shut down while this waited in a cycle");
        self.wait_timed(patience, watch, |state, wants| {
            if !state.engine.is_moving() {
                state.engine.fail_gated(&cycle);
            }
            is_idle(state, wants).then_some(())
        })?;
        // Buffers that are still held stay unmatched in the log, which is how its readers find leaks.
        self.log_frees();
        self.engine.freed = None;
        // Imported memory goes back through callbacks, which need the driver to be there still.
        self.engine.release_all_buffers();
        self.wait_timed(patience, watch, |state, wants| is_idle(state, wants).then_some(()))
    }

    fn release_everything(&mut self) {
        self.phase = Phase::Releasing;
        self.end_trace();
        self.engine.release_all_buffers();
        self.engine.shed_everything();
        self.engine.wake_all();
        while self.phase == Phase::Releasing
            && let Some(chore) = self.engine.take_chore()
        {
            self.run_chore(chore);
        }
        if self.phase == Phase::Releasing {
            self.driver_unchecked(|driver| driver.close());
            self.phase = self.phase.max(Phase::Closed);
            self.engine.changed();
            self.write_log();
            self.drop_stale_causes(true);
        }
    }
}

fn is_idle(state: &mut State, wants: &mut Wants) -> bool {
    let engine = &state.engine;
    wants.points.extend(
        engine.slots().map(|slot| engine.last_submitted(slot)).filter(|&last| !engine.is_finished(last)),
    );
    state.calls_awaited |= wants.points.is_empty() && state.calls > 0;
    wants.points.is_empty() && engine.watch.callbacks_due == 0 && state.calls == 0
}
