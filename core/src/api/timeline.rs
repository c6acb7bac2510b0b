//! Timeline semaphores.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use super::check_same_runtime;
use crate::runtime::{Awaited, Core, Patience, Pending, TimelineKey};
use crate::{Error, Name, Result, Runtime};

/// The waiting side of a 64-bit counter that only rises. A clone is another handle to the same timeline.
///
/// Once it has failed, every wait for a value that it will not reach gives the first cause.
#[derive(Clone)]
pub struct Timeline(pub(super) Arc<TimelineHandle>);

pub(super) struct TimelineHandle {
    pub core: Arc<Core>,
    pub key: TimelineKey,
    name: Name,
}

impl Drop for TimelineHandle {
    fn drop(&mut self) {
        self.core.release_timeline(self.key);
    }
}

/// The signalling side of a [`Timeline`]. When its last clone is dropped, waits that no submitted signal will
/// satisfy fail as [`Abandoned`](crate::ErrorKind::Abandoned).
#[derive(Clone, Debug)]
pub struct Signaller(Arc<SignallerHandle>);

#[derive(Debug)]
struct SignallerHandle {
    timeline: Timeline,
    promise: bool,
}

impl Drop for SignallerHandle {
    fn drop(&mut self) {
        let TimelineHandle { core, key, .. } = &*self.timeline.0;
        core.abandon_timeline(*key, self.promise);
    }
}

impl Runtime {
    /// A new timeline that starts at `value`.
    pub fn timeline(&self, name: impl Into<Name>, value: u64) -> Result<(Signaller, Timeline)> {
        let signaller = self.signaller(name.into(), value, false)?;
        let timeline = signaller.timeline().clone();
        Ok((signaller, timeline))
    }

    pub(super) fn signaller(&self, name: Name, value: u64, promise: bool) -> Result<Signaller> {
        let key = self.core.add_timeline(&name, value)?;
        let timeline = Timeline(Arc::new(TimelineHandle { core: self.core.clone(), key, name }));
        Ok(Signaller(Arc::new(SignallerHandle { timeline, promise })))
    }
}

impl Signaller {
    /// The waiting side.
    pub fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// Raises the timeline now, and issues the work that this makes ready. The value must be above every
    /// signal that has been issued, from the host or on a stream.
    pub fn signal(&self, value: u64) -> Result<()> {
        let TimelineHandle { core, key, .. } = &*self.timeline().0;
        core.signal(*key, value)
    }

    /// Fails the timeline for good, and with it all that waits for a value it has not reached. Only the first
    /// failure counts.
    pub fn fail(&self, error: Error) {
        let TimelineHandle { core, key, .. } = &*self.timeline().0;
        core.fail_timeline(*key, &error);
    }
}

impl Timeline {
    /// The value now, or the timeline's failure. After a wait for `v` has succeeded, this is at least `v`.
    pub fn value(&self) -> Result<u64> {
        self.0.core.timeline_value(self.0.key)
    }

    /// Waits until the value is at least `value`.
    pub fn wait(&self, value: u64) -> Result<()> {
        self.reached(value).wait().map(drop)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. The error then names the signal that is missing.
    pub fn wait_timeout(&self, value: u64, timeout: Duration) -> Result<()> {
        self.reached(value).wait_timeout(timeout).map(drop)
    }

    /// A wait for `value`, which can be awaited.
    pub fn reached(&self, value: u64) -> Wait {
        Wait::all(&[(self, value)])
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Timeline").field(&self.0.name).finish()
    }
}

/// A wait for values on any number of one runtime's timelines. It can be waited for or awaited.
///
/// It gives the index of the first pair that is reached, or 0 if there are no pairs. It fails as soon as one
/// of its values can never be reached, unless it has succeeded by then.
#[derive(Clone, Debug)]
#[must_use = "a wait does nothing until it is waited for or awaited"]
pub struct Wait {
    timelines: Vec<Timeline>,
    values: Vec<(TimelineKey, u64)>,
    any: bool,
}

impl Wait {
    /// Waits until every timeline has reached its value.
    pub fn all(values: &[(&Timeline, u64)]) -> Self {
        Self {
            timelines: values.iter().map(|&(timeline, _)| timeline.clone()).collect(),
            values: values.iter().map(|&(timeline, value)| (timeline.0.key, value)).collect(),
            any: false,
        }
    }

    /// Waits until one timeline has reached its value.
    pub fn any(values: &[(&Timeline, u64)]) -> Self {
        Self { any: true, ..Self::all(values) }
    }

    fn core(&self) -> Result<Option<&Arc<Core>>> {
        let mut cores = self.timelines.iter().map(|timeline| &timeline.0.core);
        let Some(first) = cores.next() else { return Ok(None) };
        cores.try_for_each(|core| check_same_runtime(first, core, "timeline"))?;
        Ok(Some(first))
    }

    fn awaited(&self) -> Awaited<'_> {
        if self.any { Awaited::Any(&self.values) } else { Awaited::All(&self.values) }
    }

    fn wait_with(&self, patience: Patience) -> Result<usize> {
        let Some(core) = self.core()? else { return Ok(0) };
        core.wait(self.awaited(), patience)
    }

    /// Blocks until the wait ends.
    pub fn wait(&self) -> Result<usize> {
        self.wait_with(Patience::HOST)
    }

    /// As [`wait`](Self::wait), for at most `timeout`. With zero, it only polls.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<usize> {
        self.wait_with(Patience::at_most(timeout))
    }
}

impl IntoFuture for Wait {
    type Output = Result<usize>;
    type IntoFuture = WaitFuture;

    fn into_future(self) -> WaitFuture {
        WaitFuture { wait: self, pending: Pending::default() }
    }
}

/// An awaited [`Wait`]. It works on any executor, and is safe to drop at any moment.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct WaitFuture {
    wait: Wait,
    pending: Pending,
}

impl Future for WaitFuture {
    type Output = Result<usize>;

    fn poll(self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<usize>> {
        let Self { wait, pending } = self.get_mut();
        let Some(core) = wait.core()? else { return Poll::Ready(Ok(0)) };
        core.poll(pending, context.waker(), wait.awaited())
    }
}

impl Drop for WaitFuture {
    fn drop(&mut self) {
        if let Some(timeline) = self.wait.timelines.first() {
            timeline.0.core.cancel(&mut self.pending);
        }
    }
}
