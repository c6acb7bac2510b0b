//! Loads kernels, and remembers them.
//!
//! A load may wait for all the work on its device (C68). So while some of that may block, or a graph is being captured
//! on another thread, a kernel's first launch is held for a helper, and its caller goes on.

use std::sync::Arc;
use std::time::Duration;

use super::poll;
use super::state::Locked;
use crate::backend::Signature;
use crate::engine::schedule::Held;
use crate::engine::{Repeatable, Task};
use crate::kernel::Loaded;
use crate::{Kernel, Result};

/// The table from `Kernel` values to loaded kernels is emptied at this size. Backends remember the sources.
const KNOWN_KERNELS: usize = 4096;
/// A load that waits can hold up other threads' launches, so a helper first gives the blocked work this long to end.
const GRACE: Duration = Duration::from_millis(100);

#[inline(never)]
pub(super) fn known<'a>(locked: &'a Locked<'_>, kernel: &Kernel, device: u32) -> Option<&'a Loaded> {
    locked.kernels.get(&(kernel.id(), device))
}

/// Compiles a kernel for a device, unless that has been done.
pub(super) fn load(locked: &mut Locked<'_>, kernel: &Kernel, device: u32) -> Result<Loaded> {
    if let Some(loaded) = known(locked, kernel, device) {
        return Ok(loaded.clone());
    }
    locked.engine.schedule.check_device(device)?;
    let waits = usize::from(locked.shared.devices[device as usize].loads_wait);
    locked.device_waits += waits;
    let raw = poll::call_device(locked, device, |backend| backend.load(device, kernel));
    locked.device_waits -= waits;
    let raw = raw?;
    let signature = locked.driver(|driver| driver.parameters(raw))?.map(|all| Arc::new(Signature::new(all)));
    let loaded = Loaded { raw, signature };
    if locked.kernels.len() >= KNOWN_KERNELS {
        locked.kernels.clear();
    }
    locked.kernels.insert((kernel.id(), device), loaded.clone());
    kernel.first_load().get_or_init(|| (locked.shared.id, loaded.clone()));
    Ok(loaded)
}

fn could_stall(locked: &Locked<'_>) -> bool {
    !locked.captures.is_empty() || locked.engine.order.blocking().next().is_some()
}

/// Leaves a load to a helper, if the caller must not make it now. Says if it did.
pub(super) fn put_off(locked: &mut Locked<'_>, device: u32) -> bool {
    if !locked.shared.devices[device as usize].loads_wait || locked.is_capturing() {
        return false;
    }
    poll::refresh_found(locked, |engine| engine.order.blocking().collect());
    let (stalls, time) = (could_stall(locked), locked.shared.executor.now() + GRACE);
    if stalls {
        locked.helpers.put_off_loads(time);
    }
    stalls
}

/// Whether a helper should make the loads that were put off.
pub(super) fn may_load(locked: &mut Locked<'_>) -> bool {
    let now = locked.shared.executor.now();
    if locked.helpers.loads_after().is_some_and(|time| time <= now || !could_stall(locked)) {
        locked.helpers.allow_loads();
    }
    locked.helpers.loads_after().is_none() && locked.captures.is_empty()
}

/// Loads the kernel of a launch that was held for that, and has its turn now.
pub(super) fn load_held(locked: &mut Locked<'_>, held: &mut Held) {
    let (Task::Unloaded(launch, shapes), None) = (&mut held.task, &held.failure) else { return };
    let loaded = load(locked, &launch.kernel, launch.loaded.device());
    match loaded.and_then(|loaded| loaded.check(&launch.kernel, &launch.arguments(), shapes)) {
        Ok(raw) => launch.loaded = raw,
        Err(error) => return held.failure = Some(error),
    }
    if let Task::Unloaded(launch, _) = std::mem::take(&mut held.task) {
        held.task = Task::Plain(Repeatable::Launch(launch));
    }
}
