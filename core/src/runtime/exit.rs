//! What a runtime does when its backend's exit gate closes (P5).

use std::time::{Duration, Instant};

use super::Shared;
use super::state::Phase;
use crate::backend::{Stoppable, exiting};

impl Stoppable for Shared {
    fn stop(&self) {
        let Some(mut locked) = self.lock().ok().filter(|locked| locked.phase != Phase::Closed) else {
            return;
        };
        locked.phase = Phase::Exited;
        (0..self.devices.len() as u32).for_each(|device| locked.engine.lose_device(device, exiting()));
        locked.engine.wake_all();
    }

    fn await_calls(&self, start: Instant, timeout: Duration) {
        let Ok(mut locked) = self.lock() else { return };
        while locked.calls > 0
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            locked.calls_awaited = true;
            locked.sleep(Some(left));
        }
    }
}
