//! A runtime's settings.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::Backend;
use crate::runtime::{Config, Core};
use crate::{Error, PoolOptions, Result, Runtime};

/// Settings for a [`Runtime`], from [`Runtime::builder`].
#[must_use]
pub struct RuntimeBuilder {
    backend: Arc<dyn Backend>,
    config: Config,
    trace: Option<Box<dyn Write + Send>>,
}

impl RuntimeBuilder {
    pub(super) fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, config: Config { pinned_budget: 1 << 30, ..Config::default() }, trace: None }
    }

    /// Records an event after every operation, so that nothing ever waits for more than it needs. Off by
    /// default: events then thin out for as long as no other stream is hurt by that.
    pub fn precise(mut self, precise: bool) -> Self {
        self.config.precise = precise;
        self
    }

    /// The most unfinished operations that the driver gets on one stream, at least 1. Submitting another waits for
    /// room. By default it is 4,096, or fewer if they and their waits and events would fill three quarters of the
    /// driver's [queue](crate::backend::DeviceInfo::queue_depth), so that no call to the driver blocks.
    pub fn max_in_flight(mut self, operations: usize) -> Self {
        self.config.max_in_flight = Some(operations as u64);
        self
    }

    /// The settings of each device's pool.
    pub fn pool(mut self, options: PoolOptions) -> Self {
        self.config.pool = options;
        self
    }

    /// The settings of one device's pool, in place of those from [`pool`](Self::pool).
    pub fn device_pool(mut self, device: u32, options: PoolOptions) -> Self {
        self.config.device_pools.push((device, options));
        self
    }

    /// The most pinned host memory to hold: 1 GiB by default. Past it, [`Runtime::pinned`] fails, and
    /// transfers go through ordinary memory, which may block.
    pub fn pinned_budget(mut self, bytes: usize) -> Self {
        self.config.pinned_budget = bytes;
        self
    }

    /// Called with the device and the size when an allocation is about to fail, on the allocating thread. It
    /// may drop buffers. The allocation is tried again for as long as it returns `true`.
    pub fn on_out_of_memory(mut self, handler: impl Fn(u32, usize) -> bool + Send + Sync + 'static) -> Self {
        self.config.out_of_memory = Some(Box::new(handler));
        self
    }

    /// Logs device allocations and frees in RMM's CSV format. A drop writes nothing itself, so the log is
    /// complete after [`Runtime::shutdown`], which also reports any error from the writer.
    pub fn allocation_log(mut self, writer: impl Write + Send + 'static) -> Self {
        self.config.log = Some(Box::new(writer));
        self
    }

    /// Writes a timeline of the device's work in Chrome's trace format, for Perfetto: each operation on its stream,
    /// an arrow for each wait, and the size of each pool. Every operation then gets two timestamps. The trace is
    /// complete after [`Runtime::shutdown`], which also reports any error from the writer.
    pub fn trace(mut self, writer: impl Write + Send + 'static) -> Self {
        self.trace = Some(Box::new(writer));
        self
    }

    /// Checks the settings, and reserves each pool's initial size.
    pub fn build(mut self) -> Result<Runtime> {
        let (checked, trace) = (self.check(), self.trace.take());
        let runtime = if checked.is_ok() { self } else { Self::new(self.backend) }.build_unchecked();
        let ready = checked.and_then(|()| runtime.core.start(trace));
        if ready.is_err() {
            // This releases the backend. The first error is the one to report.
            let _ = runtime.shutdown(Duration::ZERO);
        }
        ready.map(|()| runtime)
    }

    fn check(&self) -> Result<()> {
        if self.config.max_in_flight == Some(0) {
            return Err(Error::invalid("`max_in_flight` must be at least 1"));
        }
        let devices = self.backend.devices().len();
        for &(device, options) in &self.config.device_pools {
            options.check()?;
            if device as usize >= devices {
                return Err(Error::invalid(format!(
                    "there is no device {device}: the backend has {devices}"
                )));
            }
        }
        self.config.pool.check()
    }

    pub(super) fn build_unchecked(self) -> Runtime {
        Runtime { core: Arc::new(Core::new(self.backend, self.config)), fillers: Arc::default() }
    }
}

impl fmt::Debug for RuntimeBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RuntimeBuilder").field("backend", &self.backend.name()).finish_non_exhaustive()
    }
}
