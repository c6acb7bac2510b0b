//! Kernel launches, and the occupancy questions that come before them.

use std::ops::ControlFlow::{Break, Continue};

use tidelock_sim::Task;

use super::testing;
use crate::cuda::abi::{Handle, KernelCall, Shape};
use crate::cuda::accesses::{Arguments, Inferred};
use crate::cuda::card::{self, MAX_BLOCKS, MAX_THREADS, THREADS_PER_BLOCK};
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_HANDLE, Result, misuse, require};

impl Cuda {
    /// What a launch in `context` does.
    pub fn task(&self, call: KernelCall, context: Handle) -> Result<Task> {
        let function = self.functions.get(call.function)?;
        if function.context != 0 && function.context != context {
            return Err(misuse(INVALID_HANDLE, "the function and the stream belong to different contexts"));
        }
        let Shape { blocks, threads, shared_bytes } = call.shape;
        let within =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]));
        require(within(blocks, MAX_BLOCKS), "the grid is empty or too large")?;
        let fits =
            within(threads, MAX_THREADS) && threads.iter().product::<u32>() <= THREADS_PER_BLOCK as u32;
        require(fits, "the block is empty or has too many threads")?;
        require(
            shared_bytes <= function.most_shared_bytes(),
            "the function is not set up for so much shared memory",
        )?;
        let arguments =
            Arguments::copy(&function, &call, self.annotations.get(&function.name).unwrap_or_default())?;
        let inferred = match testing::body_of(&function.name) {
            Some(body) => match self.hosted(&function.name, body, call.shape, &arguments) {
                Break(task) => return Ok(task),
                Continue(task) => Inferred { task, gap: None, reach: Vec::new() },
            },
            None => self.infer(&function, call.shape, &arguments)?,
        };
        self.executing(inferred, &function, &*self.context(context)?, call.shape, arguments)
    }

    pub fn launch(&self, call: KernelCall, stream: Handle) -> Result {
        let stream = self.stream(stream)?;
        if self.strict && self.current()?.handle != stream.context.handle {
            return Err(misuse(INVALID_HANDLE, "the stream's context is not current"));
        }
        Ok(self.driver.launch(stream.inner, &self.task(call, stream.context.handle)?)?)
    }

    /// How many blocks fit on one multiprocessor.
    pub fn occupancy(&self, function: Handle, threads: i32, shared_bytes: usize) -> Result<i32> {
        self.functions.get(function)?;
        require(threads > 0, "a block has no threads")?;
        let by_memory = (card::MOST_SHARED_BYTES as usize / shared_bytes.max(1)) as i32;
        Ok((card::THREADS_PER_MULTIPROCESSOR / threads).min(by_memory).min(card::BLOCKS_PER_MULTIPROCESSOR))
    }

    /// The fewest blocks that fill the device, and their size.
    pub fn best_block(&self, function: Handle, shared_bytes: usize, limit: i32) -> Result<(i32, i32)> {
        let threads = if limit > 0 { limit.min(THREADS_PER_BLOCK) } else { THREADS_PER_BLOCK };
        Ok((self.occupancy(function, threads, shared_bytes)? * card::MULTIPROCESSORS, threads))
    }
}
