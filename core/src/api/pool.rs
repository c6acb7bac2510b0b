//! Pools of the user's own, each with its budget.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::runtime::{Core, PoolKey};
use crate::{MemoryStats, Name, PoolOptions, Result, Runtime, Stream};

/// Device memory with a budget of its own, so that one kind of buffer cannot starve another.
///
/// Allocate from it through [`Stream::with_pool`](crate::Stream::with_pool). A clone is another handle to the same
/// pool. Its buffers outlive its handles, and its memory then goes back to the driver as they are dropped.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<PoolHandle>);

pub(super) struct PoolHandle {
    pub runtime: Runtime,
    pub key: PoolKey,
    name: Name,
    device: u32,
    /// The streams on which its resident buffers are loaded and written back, once it has had any.
    pub movers: OnceLock<[Stream; 2]>,
}

impl Drop for PoolHandle {
    fn drop(&mut self) {
        self.runtime.core.close_pool(self.key);
    }
}

impl Runtime {
    /// A new pool on a device, beside the device's own. Its budget is no part of that one's.
    pub fn pool(&self, name: impl Into<Name>, device: u32, options: PoolOptions) -> Result<Pool> {
        let name = name.into();
        options.check()?;
        let key = self.core.add_pool(&name, device, options)?;
        Ok(Pool(Arc::new(PoolHandle { runtime: self.clone(), key, name, device, movers: OnceLock::new() })))
    }
}

impl Pool {
    pub(super) fn core(&self) -> &Arc<Core> {
        &self.0.runtime.core
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its device.
    pub fn device(&self) -> u32 {
        self.0.device
    }

    /// What it holds and has held.
    pub fn stats(&self) -> MemoryStats {
        self.core().pool_stats(self.0.key)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("name", &self.name()).field("device", &self.device()).finish()
    }
}
