//! Timelines, from the host.

use crate::engine::TimelineKey;
use crate::runtime::root::Core;
use crate::runtime::wait;
use crate::{Error, Name, Result};

impl Core {
    pub fn add_timeline(&self, name: &Name, value: u64) -> Result<TimelineKey> {
        self.enter(|locked| {
            locked.check_open().map(|()| locked.engine.schedule.add_timeline(name.clone(), value))
        })
    }

    pub fn release_timeline(&self, key: TimelineKey) {
        self.on_drop(|locked| locked.engine.schedule.release_timeline(key));
    }

    /// Its last signaller, or its promise, is gone.
    pub fn abandon_timeline(&self, key: TimelineKey, promise: bool) {
        self.on_drop(|locked| {
            locked.change_schedule(|schedule, order| schedule.abandon_timeline(order, key, promise))
        });
    }

    pub fn signal(&self, key: TimelineKey, value: u64) -> Result<()> {
        self.enter(|locked| {
            locked.check_not_capturing("a timeline")?;
            locked.check_open()?;
            locked.change_schedule(|schedule, order| schedule.signal_from_host(order, key, value))
        })
    }

    pub fn fail_timeline(&self, key: TimelineKey, error: &Error) {
        // Only a forked child is refused, and it has nobody to tell.
        let _ = self.enter(|locked| {
            locked.change_schedule(|schedule, order| schedule.fail_timeline(order, key, error));
            Ok(())
        });
    }

    pub fn timeline_value(&self, key: TimelineKey) -> Result<u64> {
        self.enter(|locked| {
            locked.check_not_capturing("a timeline")?;
            // A runtime that has been shut down has nothing to poll, and still knows its last value.
            let _ = wait::check(locked, |state, wants| {
                wants.points.extend(state.engine.schedule.signals_in_flight(key));
                None::<()>
            });
            locked.engine.schedule.timeline_value(key)
        })
    }
}
