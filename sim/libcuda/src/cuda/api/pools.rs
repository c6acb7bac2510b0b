//! Memory pools. All of them allocate like the default pool.

use crate::cuda::abi::Handle;
use crate::cuda::lock;
use crate::cuda::process::Cuda;
use crate::cuda::status::{Result, require};

impl Cuda {
    pub fn default_pool(&self, ordinal: i32) -> Result<Handle> {
        Ok(self.devices[self.device(ordinal)? as usize].1)
    }

    pub fn current_pool(&self, ordinal: i32) -> Result<Handle> {
        let chosen = lock(&self.chosen_pools).get(&ordinal).copied();
        chosen.filter(|&pool| self.pools.get(pool).is_ok()).map_or_else(|| self.default_pool(ordinal), Ok)
    }

    pub fn choose_pool(&self, ordinal: i32, pool: Handle) -> Result {
        self.device(ordinal).and(self.pools.get(pool))?;
        lock(&self.chosen_pools).insert(ordinal, pool);
        Ok(())
    }

    pub fn destroy_pool(&self, pool: Handle) -> Result {
        require(self.devices.iter().all(|device| device.1 != pool), "a default pool cannot be destroyed")?;
        self.pools.remove(pool).map(drop)
    }
}
