//! Time as the device measures it.

use std::sync::Arc;
use std::time::Duration;

use super::check_same_runtime;
use crate::runtime::{Core, ObjectKey, Task};
use crate::{Completion, Error, Result, Stream};

/// The moment at which a stream reaches one point, from [`Stream::timestamp`].
#[derive(Debug)]
pub struct Timestamp {
    completion: Completion,
    event: Event,
    device: u32,
}

struct Event {
    core: Arc<Core>,
    key: ObjectKey,
}

impl Drop for Event {
    fn drop(&mut self) {
        self.core.release_timestamp(self.key);
    }
}

impl std::fmt::Debug for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.key.fmt(f)
    }
}

impl Stream {
    /// Notes the device's time once the work submitted so far on this stream has finished.
    #[track_caller]
    pub fn timestamp(&self) -> Result<Timestamp> {
        let key = self.core().add_timestamp()?;
        let event = Event { core: self.core().clone(), key };
        let completion =
            self.op("timestamp").finish(|draft| draft.submit(&mut Task::Timestamp(key, None)))?;
        Ok(Timestamp { completion, event, device: self.device() })
    }
}

impl Timestamp {
    /// Waits for both timestamps, which are of one device, and gives the time between them. It is zero if
    /// `earlier` came later.
    pub fn duration_since(&self, earlier: &Self) -> Result<Duration> {
        check_same_runtime(&self.event.core, &earlier.event.core, "timestamp")?;
        if self.device != earlier.device {
            return Err(Error::invalid("timestamps of different devices cannot be compared"));
        }
        earlier.completion.wait()?;
        self.completion.wait()?;
        self.event.core.elapsed(earlier.event.key, self.event.key)
    }
}
