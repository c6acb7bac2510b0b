//! A memory pool, which only keeps its settings.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Mutex;

use crate::cuda::abi::{In, Out};
use crate::cuda::lock;
use crate::cuda::status::{Result, not_supported};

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
