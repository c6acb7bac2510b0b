//! The operating system's threads and clock. A device cannot wake a thread, so a sleeper polls.

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use super::{Bell, Executor, Rest, Ticket, Woken, Work, nap};
use crate::engine::order::Point;
use crate::sync::{self, Condvar, Mutex, thread};

static ORPHANS: std::sync::Mutex<Vec<Arc<dyn Work>>> = std::sync::Mutex::new(Vec::new());

#[derive(Clone)]
pub(super) struct System {
    #[cfg_attr(loom, expect(dead_code))]
    began: Instant,
    /// Loom needs each run of a model to repeat exactly, so there the clock moves only when it is read.
    #[cfg(loom)]
    readings: Arc<std::sync::atomic::AtomicU32>,
    /// For each bell, how often it has rung.
    bells: Arc<[(Mutex<u64>, Condvar); 2]>,
}

impl System {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            #[cfg(loom)]
            readings: Arc::default(),
            bells: Arc::new([(); 2].map(|()| (Mutex::new(0), Condvar::new()))),
        }
    }
}

impl Executor for System {
    #[cfg(not(loom))]
    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    #[cfg(loom)]
    fn now(&self) -> Duration {
        Duration::from_micros(100) * self.readings.fetch_add(1, sync::Ordering::Relaxed)
    }

    fn listen(&self, bell: Bell) -> Ticket {
        Ticket(bell, *sync::lock(&self.bells[bell as usize].0))
    }

    fn ring(&self, bell: Bell, everyone: bool) {
        let (rings, sleepers) = &self.bells[bell as usize];
        *sync::lock(rings) += 1;
        if everyone { sleepers.notify_all() } else { sleepers.notify_one() }
    }

    fn rest(
        &self,
        _: Option<&dyn Work>,
        &Rest { ticket: Ticket(bell, heard), until, ref points, since }: &Rest,
    ) -> Woken {
        let now = self.now();
        let left = until.map(|until| until.saturating_sub(now));
        if left == Some(Duration::ZERO) {
            return Woken::TimedOut;
        }
        let poll = (!points.is_empty()).then(|| nap(now.saturating_sub(since)));
        let (limit, (rings, sleepers)) = (left.into_iter().chain(poll).min(), &self.bells[bell as usize]);
        // Loom's timed waits never time out.
        if cfg!(loom) && limit.is_some() {
            thread::yield_now();
            return Woken::Again;
        }
        match (sync::lock(rings), limit) {
            (rings, _) if *rings != heard => {}
            (rings, Some(limit)) => drop(sleepers.wait_timeout(rings, limit)),
            (rings, None) => drop(sleepers.wait(rings)),
        }
        Woken::Again
    }

    fn before_blocking(&self, _: &dyn Work, _: Point) -> Woken {
        Woken::Again
    }

    fn spawn(&self, work: Arc<dyn Work>) -> bool {
        let system = self.clone();
        let helper = move || {
            let mut rested = None;
            while let Some(rest) = work.help(rested) {
                system.rest(None, &rest);
                rested = Some(rest);
            }
        };
        thread::Builder::new().name("tidelock".into()).spawn(helper).is_ok()
    }

    fn end_call(&self, _: &dyn Work) {}

    fn end_drop(&self, _: &dyn Work) {}

    fn leak(&self, orphan: Arc<dyn Work>) {
        if !cfg!(loom) {
            std::mem::forget(orphan);
        }
    }

    fn adopt(&self, orphan: Arc<dyn Work>) {
        // Nothing of one run of a loom model may reach the next.
        if !cfg!(loom) {
            ORPHANS.lock().unwrap_or_else(PoisonError::into_inner).push(orphan);
        }
    }

    fn reap(&self, may_wait: bool) -> bool {
        reap(may_wait)
    }

    fn audits(&self) -> bool {
        false
    }
}

pub(super) fn reap(may_wait: bool) -> bool {
    // In a forked child the lock may be held for ever.
    let Ok(mut orphans) = ORPHANS.try_lock().map(|mut orphans| std::mem::take(&mut *orphans)) else {
        return true;
    };
    orphans.retain(|orphan| !orphan.reap(may_wait));
    let any_left = !orphans.is_empty();
    if any_left {
        ORPHANS.lock().unwrap_or_else(PoisonError::into_inner).extend(orphans);
    }
    any_left
}
