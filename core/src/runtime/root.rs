//! A runtime as its handles hold it: its beginning, its end, and the two ways into it.

use std::io::Write;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::records::Log;
use super::settle;
use super::state::{Locked, OutOfMemoryHandler, Phase, Shared};
use crate::backend::{Backend, DeviceInfo};
use crate::engine::Engine;
use crate::engine::memory::Memory;
use crate::engine::order::{Order, Settings};
use crate::engine::schedule::Schedule;
use crate::{PoolOptions, Result};

const DEFAULT_IN_FLIGHT: u64 = 4096;

#[derive(Default)]
pub(crate) struct Config {
    pub precise: bool,
    pub max_in_flight: Option<u64>,
    pub pool: PoolOptions,
    pub device_pools: Vec<(u32, PoolOptions)>,
    pub pinned_budget: usize,
    pub out_of_memory: Option<OutOfMemoryHandler>,
    pub log: Option<Box<dyn Write + Send>>,
}

impl Config {
    fn settings(&self, devices: &[DeviceInfo]) -> Settings {
        // The rest of the driver's queue is for the waits of the next operation, and for other code's work.
        let depth = devices
            .iter()
            .filter_map(|device| device.queue_depth)
            .min()
            .map(|depth| u64::from(depth) * 3 / 4);
        Settings {
            precise: self.precise,
            max_in_flight: self.max_in_flight.unwrap_or(DEFAULT_IN_FLIGHT),
            max_queued: depth.filter(|_| self.max_in_flight.is_none()).unwrap_or(i64::MAX as u64).max(1),
        }
    }

    fn pool_of(&self, device: u32) -> PoolOptions {
        self.device_pools
            .iter()
            .rfind(|&&(other, _)| other == device)
            .map_or(self.pool, |&(_, options)| options)
    }
}

/// The handles' reference to a runtime. Helpers hold `Shared` alone, so this is dropped with the last handle.
pub(crate) struct Core(Arc<Shared>);

impl Core {
    pub fn new(backend: Arc<dyn Backend>, config: Config) -> Self {
        let devices = backend.devices();
        let pools = (0..devices.len() as u32).map(|device| config.pool_of(device)).collect();
        let (logs, names) = (config.log.is_some(), backend.simulation().is_some());
        let engine = Engine::new(
            Order::new(config.settings(&devices), devices.len()),
            Schedule::new(devices.len()),
            Memory::new(&devices, pools, config.pinned_budget, logs, names),
        );
        let shared = Arc::new_cyclic(|this: &Weak<Shared>| {
            Shared::new(
                this.clone(),
                backend,
                devices,
                engine,
                config.out_of_memory,
                config.log.map(Log::new),
            )
        });
        shared.reap_orphans(false);
        if let Some(gate) = &shared.link.gate {
            gate.register(&shared);
        }
        Self(shared)
    }

    #[inline(always)]
    pub(super) fn shared(&self) -> &Shared {
        &self.0
    }

    /// Carries out one of the user's calls, and then whatever that made due.
    #[inline(always)]
    pub(super) fn enter<T>(&self, call: impl FnOnce(&mut Locked<'_>) -> Result<T>) -> Result<T> {
        let mut locked = self.0.lock()?;
        let result = call(&mut locked);
        settle::finish_call(&mut locked);
        result
    }

    /// Does the bookkeeping of a `Drop`.
    #[inline(always)]
    pub(super) fn on_drop(&self, note: impl FnOnce(&mut Locked<'_>)) {
        let Ok(mut locked) = self.0.lock() else { return };
        note(&mut locked);
        settle::finish_drop(&mut locked);
    }

    /// Looks at the engine. A forked child cannot, and sees nothing.
    pub(super) fn inspect<T: Default>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        self.0.lock().map(|locked| look(&locked.engine)).unwrap_or_default()
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.0.link.backend
    }

    #[inline]
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.0.devices
    }

    /// The time since some fixed moment.
    pub fn now(&self) -> Duration {
        self.0.executor.now()
    }

    pub fn check_not_forked(&self) -> Result<()> {
        self.0.link.gate.as_ref().map_or(Ok(()), |gate| gate.check_not_forked())
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        let phase = self.0.lock().map_or(Phase::Exited, |mut locked| {
            locked.helpers.orphan();
            locked.engine.schedule.changed();
            locked.phase
        });
        match phase {
            Phase::Closed => {}
            Phase::Exited => self.0.executor.leak(self.0.clone()),
            _ => self.0.executor.adopt(self.0.clone()),
        }
    }
}
