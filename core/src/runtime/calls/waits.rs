//! Waits for operations and timelines: by blocking, by asking, by a future or by a callback.

use std::task::{Poll, Waker};

use crate::Result;
use crate::engine::schedule::{Reach, Registration, Wants};
use crate::engine::{Engine, TimelineKey};
use crate::runtime::root::Core;
use crate::runtime::state::Locked;
use crate::runtime::submission::Receipt;
use crate::runtime::wait::{self, Patience};
use crate::runtime::{poll, settle};

/// What a user can wait for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'a> {
    Operation(&'a Receipt),
    All(&'a [(TimelineKey, u64)]),
    Any(&'a [(TimelineKey, u64)]),
}

impl Awaited<'_> {
    /// The result, if it is known: for `Any`, the index of the first value that is reached, and otherwise 0.
    fn result(self, Engine { order, schedule, .. }: &Engine, wants: &mut Wants) -> Option<Result<usize>> {
        let values = match self {
            Self::Operation(receipt) => {
                schedule.settled(order, receipt.point, wants)?;
                return Some(schedule.failure_of(receipt.point, receipt.outcome()).map_or(Ok(0), Err));
            }
            Self::All(values) | Self::Any(values) => values,
        };
        let mut failure = None;
        for (index, &(key, value)) in values.iter().enumerate() {
            match schedule.reach(key, value) {
                Reach::Reached if matches!(self, Self::Any(_)) => return Some(Ok(index)),
                Reach::Reached => continue,
                Reach::Failed(error) => failure = failure.or(Some(error)),
                Reach::Issued(point) => wants.points.push(point),
                Reach::Unissued(_) | Reach::Unsignalled => {}
            }
            wants.values.push((key, value));
        }
        failure.map(Err).or(wants.values.is_empty().then_some(Ok(0)))
    }
}

/// A future's place among the watchers. Its owner gives it to `cancel` when it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Pending(Option<Registration>);

impl Core {
    pub fn wait(&self, awaited: Awaited<'_>, mut patience: Patience) -> Result<usize> {
        self.enter(|locked| {
            wait::until(locked, &mut patience, |state, wants| awaited.result(&state.engine, wants))
        })?
    }

    /// Whether it has ended. Never waits.
    pub fn is_done(&self, awaited: Awaited<'_>) -> Result<bool> {
        let checked =
            self.enter(|locked| wait::check(locked, |state, wants| awaited.result(&state.engine, wants)))?;
        checked.map_or(Ok(false), |result| result.map(|_| true))
    }

    pub fn poll(&self, pending: &mut Pending, waker: &Waker, awaited: Awaited<'_>) -> Poll<Result<usize>> {
        let attempt = |locked: &mut Locked<'_>| {
            wait::check(locked, |state, wants| awaited.result(&state.engine, wants))
        };
        self.poll_with(pending, waker, attempt).map(|result| result?)
    }

    /// `attempt` gives the result, or says what to wait for, and has not let go of the lock since it knew (P8).
    pub(super) fn poll_with<T>(
        &self,
        pending: &mut Pending,
        waker: &Waker,
        attempt: impl FnOnce(&mut Locked<'_>) -> Result<Result<T, Wants>>,
    ) -> Poll<Result<T>> {
        // Declared before the lock, and so dropped after it: wakers are user code.
        let mut waker = Some(waker.clone());
        let _old;
        let mut locked = self.shared().lock()?;
        _old = pending.0.take().and_then(|registration| locked.engine.unregister(registration));
        let result = attempt(&mut locked).map(|attempt| {
            attempt.map_err(|wants| {
                pending.0 = Some(locked.engine.register(wants, waker.take().expect("taken once")))
            })
        });
        settle::finish_call(&mut locked);
        result?.map_or(Poll::Pending, |done| Poll::Ready(Ok(done)))
    }

    pub fn cancel(&self, pending: &mut Pending) {
        if let Some(registration) = pending.0.take() {
            let mut _waker = None;
            self.on_drop(|locked| _waker = locked.engine.unregister(registration));
        }
    }

    pub fn on_complete(&self, receipt: &Receipt, callback: Box<dyn FnOnce(Result<()>) + Send>) -> Result<()> {
        // Kept outside the lock's scope, so that a refused callback is not dropped under it.
        let mut callback = Some(callback);
        self.enter(|locked| {
            locked.check_not_capturing("a callback")?;
            locked.check_open()?;
            let (outcome, callback) = (receipt.outcome().cloned(), callback.take().expect("taken once"));
            locked.change_schedule(|schedule, order| {
                schedule.on_settled(order, receipt.point, outcome, callback)
            });
            poll::mark_if_issued(locked, receipt.point);
            Ok(())
        })
    }
}
