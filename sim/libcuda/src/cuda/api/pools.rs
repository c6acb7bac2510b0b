//! Memory pools. They keep their settings, and allocate like the default pool.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use crate::cuda::abi::{Handle, In, Out};
use crate::cuda::entry::not_supported;
use crate::cuda::lock;
use crate::cuda::process::Cuda;
use crate::cuda::status::{Result, require};

/// The attributes before this one are `int`s that say when a block may be reused, and start at 1.
const RELEASE_THRESHOLD: u32 = 4;

#[derive(Default)]
pub struct Pool(Mutex<BTreeMap<u32, u64>>);

fn check_setting(attribute: u32) -> Result {
    match attribute {
        1..=RELEASE_THRESHOLD => Ok(()),
        _ => Err(not_supported(&format!("attribute {attribute}"))),
    }
}

impl Pool {
    pub fn get(&self, attribute: u32, out: Out<c_void>) -> Result {
        check_setting(attribute)?;
        let value = lock(&self.0).get(&attribute).copied();
        if attribute == RELEASE_THRESHOLD {
            out.set_as(value.unwrap_or(0))
        } else {
            out.set_as(value.unwrap_or(1) as u32)
        }
    }

    pub fn set(&self, attribute: u32, value: In<u32>) -> Result {
        check_setting(attribute)?;
        let value =
            if attribute == RELEASE_THRESHOLD { value.cast::<u64>().get()? } else { value.get()?.into() };
        lock(&self.0).insert(attribute, value);
        Ok(())
    }
}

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
