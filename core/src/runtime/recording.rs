//! Adds to the allocation log, and passes queued text to the user's writers.

use super::records::{Action, Log, Sink};
use super::state::{Locked, Phase, State};
use crate::Result;
use crate::backend::Region;
use crate::engine::order::Slot;

#[inline]
pub(super) fn log(locked: &mut Locked<'_>, action: Action, region: Region, slot: Slot) {
    if locked.log.is_some() || locked.trace.is_some() {
        add_rows(locked, Some((action, region, slot)));
        locked.engine.schedule.set_needs_attention(true);
    }
}

/// Gives the engine's frees this thread and this time.
#[inline]
pub(super) fn log_frees(locked: &mut Locked<'_>) {
    if locked.log.is_some() || locked.trace.is_some() {
        add_rows(locked, None);
    }
}

/// Adds the frees that the engine has noted, since they came first, and then `last`.
#[cold]
fn add_rows(locked: &mut Locked<'_>, last: Option<(Action, Region, Slot)>) {
    let (executor, state) = (&locked.shared.executor, &mut **locked);
    if let Some(trace) = state.trace.as_mut().filter(|_| state.phase <= Phase::Closing) {
        trace.write_sizes(&state.engine.memory, executor.now());
    }
    let freed =
        state.engine.memory.take_freed().into_iter().map(|(region, slot)| (Action::Free, region, slot));
    if let Some(log) = &mut state.log {
        freed.chain(last).for_each(|(action, region, slot)| log.add(action, region, slot));
    }
}

pub(super) fn write_log(locked: &mut Locked<'_>) {
    log_frees(locked);
    flush(locked, 0, |state| state.log.as_mut().map(Log::sink));
}

/// Writes what is queued, once there are more than `least` bytes of it.
pub(super) fn flush(locked: &mut Locked<'_>, least: usize, sink: impl Fn(&mut State) -> Option<&mut Sink>) {
    while let Some(batch) = sink(locked).and_then(|sink| sink.take_batch(least)) {
        // Shutdown waits for this, since it needs the writer for the rest.
        let call = locked.begin_call();
        let written = locked.unlocked(|| batch.write());
        locked.end_call(call);
        sink(locked).expect("a sink is never removed").finish_batch(written);
    }
}

/// The first error of either writer.
pub(super) fn check(state: &mut State) -> Result<()> {
    state.log.as_mut().map_or(Ok(()), |log| log.sink().check())?;
    state.trace.as_mut().map_or(Ok(()), |trace| trace.sink().check())
}
