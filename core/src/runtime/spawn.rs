//! Starts helpers. None exists until there is work for one.
//!
//! While there is, one helper is kept free, so that a closure that blocks stops only its own stream (P10).

use super::state::{Locked, Phase};

/// Makes sure that a helper is free, if there is work for one. Never called from a `Drop` (P5).
pub(super) fn ensure_helper(locked: &mut Locked<'_>) {
    // A drop can end a wait for a signal, and a thread that is blocked in the driver would not hear of that.
    let may_be_needed = locked.blocked > 0 && locked.engine.schedule.has_gated_work();
    if locked.phase > Phase::Closing || !(may_be_needed || locked.has_work_for_helpers()) {
        return;
    }
    if !locked.helpers.lacks_a_free_one() {
        locked.rouse_helpers();
    } else if locked.shared.executor.spawn(locked.shared.work()) {
        locked.helpers.join();
    } else {
        // The next call tries again.
        locked.engine.schedule.set_needs_attention(true);
    }
}
