//! The end of every call and of every drop: does what has fallen due, and lets go of the lock.

use super::chores::{self, Frees};
use super::poll::{self, Precision};
use super::state::Locked;
use super::{issue, recording, spawn, trace};
use crate::engine::schedule::Share;
use crate::sync::{rarely, this_thread};

#[inline(always)]
pub(super) fn finish_call(locked: &mut Locked<'_>) {
    if locked.engine.needs_attention() | locked.helpers.has_any() {
        rarely();
        return attend_and_unlock(locked);
    }
    locked.unlock();
}

/// Makes no wait, no driver call and no new thread (P5).
#[inline(always)]
pub(super) fn finish_drop(locked: &mut Locked<'_>) {
    recording::log_frees(locked);
    if locked.engine.schedule.needs_attention() || locked.helpers.has_any() {
        rarely();
        return hand_over_and_unlock(locked);
    }
    locked.unlock();
}

/// Ends a visit to a dropped runtime. Its frees could wait for the caller's own work, so the caller makes none.
pub(super) fn leave_to_helpers(locked: &mut Locked<'_>) {
    spawn::ensure_helper(locked);
    let shared = locked.shared;
    locked.unlock();
    shared.executor.end_call(&*shared.work());
}

#[inline(never)]
fn attend_and_unlock(locked: &mut Locked<'_>) {
    // Nothing of this may land in a capture.
    let may_act = !locked.is_capturing() && locked.check_running().is_ok();
    if locked.engine.needs_attention() {
        chores::pass_on_names(locked);
        if may_act {
            attend(locked);
        }
    }
    let (shared, has_helpers) = (locked.shared, locked.helpers.has_any());
    locked.unlock();
    if has_helpers && may_act {
        shared.executor.end_call(&*shared.work());
    }
}

#[inline(never)]
fn hand_over_and_unlock(locked: &mut Locked<'_>) {
    locked.engine.break_cycles();
    locked.engine.schedule.assign_ready(this_thread(), true);
    let (shared, has_helpers) = (locked.shared, locked.helpers.has_any());
    locked.unlock();
    if has_helpers {
        shared.executor.end_drop(&*shared.work());
    }
}

#[cold]
fn attend(locked: &mut Locked<'_>) {
    locked.engine.clear_attention();
    // First as well as last, since the driver may block this thread until a deferred closure has run.
    spawn::ensure_helper(locked);
    while let Some(slot) = locked.engine.order.take_due_poll() {
        poll::poll(locked, slot, Precision::Rough);
        poll::refresh_closing_streams(locked);
    }
    while issue::issue_ready(locked, Share::Own(this_thread())) {}
    locked.engine.schedule.leave_ready();
    chores::run(locked, Frees::IfIdle);
    recording::write_log(locked);
    trace::write(locked);
    chores::drop_stale_causes(locked, false);
    spawn::ensure_helper(locked);
}
