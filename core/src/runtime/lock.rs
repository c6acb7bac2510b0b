//! A mutex that lets a busy thread finish a burst of calls before it changes hands.
//!
//! Each change of hands moves the engine's state between processor caches, which costs more than a launch does.
//! Two threads that take turns call by call therefore get half as much done as one. Only the timing of a
//! contended `lock` differs from the standard mutex, which still does the excluding.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use crate::sync::{self, Mutex, MutexGuard};

/// Longer than the gaps within a burst, and shorter than a real driver's call.
const FIRST_PAUSE: Duration = Duration::from_nanos(250);
/// Pauses double, so a thread gives way for 32 µs at the most: about what sleeping on the mutex would cost.
const PAUSES: u32 = 7;

pub(super) struct Lock<T> {
    mutex: Mutex<T>,
    /// How often it has been taken. Written only by its holder.
    rounds: AtomicU32,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), rounds: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        // Loom has no clock, and tries every timing anyway.
        if cfg!(loom) {
            return sync::lock(&self.mutex);
        }
        // A poisoned guard is let go of here, and taken again below.
        let guard = self.mutex.try_lock().ok().unwrap_or_else(|| self.lock_after_burst());
        self.rounds.store(self.rounds.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        guard
    }

    #[cold]
    fn lock_after_burst(&self) -> MutexGuard<'_, T> {
        for doublings in 0..PAUSES {
            let (before, start) = (self.rounds.load(Ordering::Relaxed), Instant::now());
            while start.elapsed() < FIRST_PAUSE * (1 << doublings) {
                std::hint::spin_loop();
            }
            // A burst takes the lock at least once in each `FIRST_PAUSE`.
            if self.rounds.load(Ordering::Relaxed).wrapping_sub(before) < 1 << doublings {
                break;
            }
        }
        sync::lock(&self.mutex)
    }
}
