//! Streams more data than the device's budget holds through upload, compute and download, each on its own stream.
//!
//! Every chunk's buffers are dropped while the device still needs them. The pool hands their memory to a later
//! chunk, and orders that chunk behind the last use.

#[path = "../common/mod.rs"]
pub(crate) mod common;

use std::collections::VecDeque;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use tidelock::{Error, Grid, Kernel, PoolOptions, Result, Runtime};

const MIB: usize = 1 << 20;
/// Words in a chunk.
const CHUNK: usize = MIB / size_of::<u32>();
/// Chunks that the host submits before it waits for the oldest.
const DEPTH: usize = 8;

/// Overlapped upload, compute and download within a memory budget.
#[derive(Parser)]
struct Options {
    /// [default: CUDA if there is a device, else OpenCL, else the simulator]
    #[arg(long)]
    backend: Option<common::Backend>,
    /// MiB of data
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=4096))]
    size: u16,
    /// MiB of device memory
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(2..))]
    budget: u16,
}

fn main() -> ExitCode {
    let Options { backend, size, budget } = Options::parse();
    let pool = PoolOptions::new().budget(usize::from(budget) * MIB);
    common::main(backend, |builder| builder.pool(pool), |runtime| run(runtime, size.into()))
}

pub(crate) fn run(runtime: &Runtime, chunks: usize) -> Result<String> {
    let kernel = Kernel::new("scramble").ptx(include_str!("kernels.ptx")).opencl(include_str!("kernels.cl"));
    runtime.load(&kernel)?;
    let (upload, compute, download) =
        (runtime.stream("up")?, runtime.stream("compute")?, runtime.stream("down")?);
    let input: Vec<u32> = (0..(chunks * CHUNK) as u32).collect();
    let mut output = Vec::with_capacity(input.len());

    let start = Instant::now();
    let mut in_flight = VecDeque::new();
    for chunk in input.chunks(CHUNK) {
        let len = chunk.len() as u32;
        let from = upload.upload(chunk)?;
        let to = compute.alloc::<u32>(chunk.len())?;
        // SAFETY: The kernel reads `len` words of its first argument, and writes as many of its second.
        unsafe { compute.launch(&kernel, Grid::linear(len), (from.read(), to.overwrite(), len)) }?;
        in_flight.push_back(download.download(&to)?);
        if in_flight.len() == DEPTH
            && let Some(oldest) = in_flight.pop_front()
        {
            output.extend(oldest.wait()?);
        }
    }
    for transfer in in_flight {
        output.extend(transfer.wait()?);
    }
    let time = start.elapsed();

    if !output.into_iter().eq(input.into_iter().map(scramble)) {
        return Err(Error::other("the output differs from the host's"));
    }
    let peak = runtime.memory_stats(0)?.peak_reserved_bytes as f64 / MIB as f64;
    Ok(format!("verified: {chunks} MiB\npeak device memory: {peak} MiB\ntime: {time:.1?}"))
}

fn scramble(word: u32) -> u32 {
    (word ^ word >> 15).wrapping_mul(2_654_435_761)
}
