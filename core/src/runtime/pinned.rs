//! Gets pinned host memory: from its pool, from the driver, or by waiting for transfers to end.

use super::{Locked, Patience};
use crate::engine::{Chore, HostBlock};
use crate::{Error, ErrorKind, Result};

impl Locked<'_> {
    /// Pinned memory for `len` bytes, if the budget has room. With `wait`, transfers that will return some
    /// are waited for first.
    pub fn pinned(&mut self, len: usize, wait: bool) -> Result<HostBlock> {
        loop {
            self.check_open()?;
            if let Some(block) = self.engine.host_pool.take(len) {
                return Ok(block);
            }
            let capturing = self.is_capturing();
            if !capturing {
                self.refresh(&self.engine.returning_transfers());
            }
            let error = match self.engine.host_pool.take(len).map_or_else(|| self.grow_pinned(len), Ok) {
                Ok(block) => return Ok(block),
                Err(error) => error,
            };
            let returning = self.engine.returning_transfers();
            if !wait || capturing || returning.is_empty() || len > self.engine.host_pool.budget {
                return Err(error);
            }
            self.wait(Patience::HOST, |state, wants| {
                wants.points.extend_from_slice(&returning);
                returning.iter().any(|&point| state.engine.is_finished(point)).then_some(())
            })?;
        }
    }

    fn grow_pinned(&mut self, len: usize) -> Result<HostBlock> {
        self.check_open()?;
        let pool = &mut self.engine.host_pool;
        let Some((capacity, evicted)) = pool.begin_growth(len) else {
            let (live, budget) = (pool.stats.live_bytes, pool.budget);
            let text = format!(
                "out of pinned memory: asked for {len} bytes, with {live} in use of a budget of {budget}"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, text));
        };
        evicted.into_iter().for_each(|memory| self.engine.add_chore(Chore::FreeHost(memory)));
        self.run_chores();
        match self.driver(|driver| driver.backend().alloc_host(capacity)).and_then(|memory| memory) {
            Ok(memory) => Ok(self.engine.host_pool.finish_growth(len, capacity, memory)),
            Err(error) => {
                self.engine.host_pool.cancel_growth(capacity);
                Err(error)
            }
        }
    }
}
