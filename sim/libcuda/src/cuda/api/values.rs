//! Stream memory operations (C63, C64).

use std::sync::atomic::Ordering;

use tidelock_sim::Span;
use tidelock_sim::program::Test;

use super::callbacks::MAY_BE_SHARED;
use crate::cuda::abi::{Address, Handle, MemoryOperation};
use crate::cuda::addresses::Origin;
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_VALUE, Result, misuse, require};

const TESTS: [Test; 4] = [Test::Reaches, Test::Equals, Test::And, Test::Nor];
/// It concerns writes by other hardware, of which there is none.
const FLUSH: u32 = 1 << 30;

impl Cuda {
    fn flag(&self, address: Address, len: usize) -> Result<Span> {
        let found = self
            .allocation_at(address)
            .map_err(|_| misuse(INVALID_VALUE, "the flag is not in any allocation"))?;
        require(found.origin != Origin::Managed, "a flag cannot be in managed memory")?;
        found.span(address, len)
    }

    pub fn write_value(&self, stream: Handle, address: Address, len: usize, value: u64) -> Result {
        Ok(self.driver.post(self.stream(stream)?.inner, self.flag(address, len)?, value)?)
    }

    pub fn wait_value(&self, stream: Handle, address: Address, len: usize, value: u64, flags: u32) -> Result {
        let test = TESTS
            .get((flags & !FLUSH) as usize)
            .ok_or_else(|| misuse(INVALID_VALUE, "the wait's flags are invalid"))?;
        self.start_monitor()?;
        MAY_BE_SHARED.fetch_or(
            self.allocation_at(address).is_ok_and(|found| found.origin == Origin::Registered),
            Ordering::Relaxed,
        );
        Ok(self.driver.until(self.stream(stream)?.inner, self.flag(address, len)?, *test, value)?)
    }

    pub fn run_batch(&self, stream: Handle, operations: &[MemoryOperation]) -> Result {
        require(
            operations.iter().all(|operation| (1..=6).contains(&operation.kind)),
            "there is no such operation",
        )?;
        operations.iter().try_for_each(|&MemoryOperation { kind, address, value, flags, .. }| match kind {
            1 => self.wait_value(stream, address, 4, (value as u32).into(), flags),
            2 => self.write_value(stream, address, 4, (value as u32).into()),
            4 => self.wait_value(stream, address, 8, value, flags),
            5 => self.write_value(stream, address, 8, value),
            // A flush and a barrier add nothing to a stream's order.
            _ => Ok(()),
        })
    }
}
