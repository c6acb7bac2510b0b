//! What each call costs when the driver is priced. These are published figures, and none was measured here.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

/// In nanoseconds. A copy, a fill and a change to a graph's node are assumed to cost as much as a launch.
pub const LAUNCH: u64 = 1570;
pub const RECORD: u64 = 93;
pub const QUERY: u64 = 74;
pub const WAIT: u64 = 119;
pub const GRAPH: u64 = 3500;
pub const CALLBACK: u64 = 100_000;

static PRICED: AtomicBool = AtomicBool::new(false);
/// What a spin of no time takes. It is taken off each price, or reading the clock would add half to the small ones.
static OVERSHOOT: AtomicU64 = AtomicU64::new(0);

/// Starts or stops charging.
#[unsafe(no_mangle)]
pub extern "C" fn nullcuda_set_priced(on: bool) {
    if on && OVERSHOOT.load(Relaxed) == 0 {
        const SPINS: u64 = 200;
        let sample = |_| {
            let start = Instant::now();
            (0..SPINS).for_each(|extra| spin(WAIT + extra));
            (start.elapsed().as_nanos() as u64 / SPINS).saturating_sub(WAIT + SPINS / 2)
        };
        OVERSHOOT.store((0..20).map(sample).min().unwrap_or(0), Relaxed);
    }
    PRICED.store(on, Relaxed);
}

#[cold]
fn spin(nanoseconds: u64) {
    let (start, time) = (Instant::now(), Duration::from_nanos(nanoseconds));
    while start.elapsed() < time {}
}

#[inline]
pub fn charge(price: u64) {
    if PRICED.load(Relaxed) {
        spin(price.saturating_sub(OVERSHOOT.load(Relaxed)));
    }
}
