//! What a runtime does when its backend's exit gate closes (P5).

use std::time::{Duration, Instant};

use super::state::{Phase, Shared};
use crate::backend::{Stoppable, exiting};
use crate::engine::schedule::Loss;

impl Stoppable for Shared {
    fn stop(&self) {
        let Some(mut locked) = self.lock().ok().filter(|locked| locked.phase != Phase::Closed) else {
            return;
        };
        locked.phase = Phase::Exited;
        for device in 0..self.devices.len() as u32 {
            locked.engine.lose_device(device, Loss::Presumed, exiting());
        }
        locked.engine.schedule.wake_all();
    }

    fn await_calls(&self, start: Instant, timeout: Duration) {
        let Ok(mut locked) = self.lock() else { return };
        while !locked.await_calls()
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            locked.doze(Some(left));
        }
    }
}
