//! An inference server's decode loop, on a toy model.
//!
//! Three sequences take turns, and the paged cache has room for two. While one decodes, a second stream swaps the
//! last one's blocks out and the next one's in. The weights are frozen, the layers run as one captured graph, and
//! tokens come back without stopping the loop.

#[path = "../common/mod.rs"]
mod common;
mod model;

use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use model::{BLOCK, GRID, WIDTH};
use tidelock::{Buffer, Error, Result, Runtime, Stream, Transfer};

const SEQUENCES: usize = 3;
const LAYERS: usize = 6;

/// Paged, captured decoding with swapping on a second stream.
#[derive(Parser)]
struct Options {
    /// [default: CUDA if there is a device, else OpenCL, else the simulator]
    #[arg(long)]
    backend: Option<common::Backend>,
    /// Turns for each sequence. A turn decodes four tokens
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=256))]
    turns: u16,
}

fn main() -> ExitCode {
    let Options { backend, turns } = Options::parse();
    common::main(backend, |builder| builder, |runtime| run(runtime, turns.into()))
}

pub(crate) fn run(runtime: &Runtime, turns: usize) -> Result<String> {
    let (compute, swap) = (runtime.stream("compute")?, runtime.stream("swap")?);
    let kernels = model::kernels();
    // Loading a kernel later could wait for the device, and older drivers refuse it inside a capture.
    [&kernels.attend, &kernels.layer, &kernels.sample, &kernels.append]
        .into_iter()
        .try_for_each(|kernel| runtime.load(kernel))?;
    let host_weights = model::random_weights(LAYERS);
    let weights = host_weights.iter().map(|layer| swap.upload(layer)).collect::<Result<Vec<_>>>()?;
    // Nothing may write them from now on, so reading them needs no tracking.
    weights.iter().try_for_each(Buffer::freeze)?;

    let vectors = (0..=LAYERS).map(|_| compute.alloc::<u32>(WIDTH)).collect::<Result<Vec<_>>>()?;
    let (input, output, token) = (&vectors[0], &vectors[LAYERS], compute.alloc::<u32>(1)?);
    let step = runtime.capture("step", &[&compute], || {
        // SAFETY: The kernels take these arguments, and use the whole of each as declared.
        unsafe {
            for (weights, pair) in weights.iter().zip(vectors.windows(2)) {
                compute.launch(
                    &kernels.layer,
                    GRID,
                    (weights.read(), pair[0].read(), pair[1].overwrite()),
                )?;
            }
            compute.launch(&kernels.sample, GRID, (output.read(), token.overwrite())).map(drop)
        }
    })?;

    let mut cache = Cache::new(&compute, 2 * turns)?;
    let mut sequences = (0..SEQUENCES).map(|i| Sequence::new(&swap, i as u32)).collect::<Result<Vec<_>>>()?;
    let start = Instant::now();
    for turn in 0..turns * SEQUENCES {
        // These transfers touch other blocks than the kernels below, so the two streams run side by side.
        cache.swap_out(&swap, &mut sequences[(turn + SEQUENCES - 1) % SEQUENCES])?;
        if turn + 1 < turns * SEQUENCES {
            cache.swap_in(&swap, &mut sequences[(turn + 1) % SEQUENCES])?;
        }

        let sequence = &mut sequences[turn % SEQUENCES];
        // If this block is still being swapped out, the first kernel that writes it waits for that.
        sequence.blocks.push(cache.take_block()?);
        let table = compute.upload(&sequence.blocks)?;
        let blocks: Vec<_> = sequence.blocks.iter().map(|&block| words(block)).collect();
        let (full, newest) = blocks.split_at(blocks.len() - 1);
        for position in (full.len() * BLOCK..).take(BLOCK).map(|position| position as u32) {
            let cached = cache.memory.read().only(&blocks);
            let attend = (cached, table.read(), position, sequence.last_token.read(), input.overwrite());
            let append = (cache.memory.write().only(newest), table.read(), position, output.read());
            // SAFETY: Through the table, the kernels reach only the listed blocks.
            unsafe {
                compute.launch(&kernels.attend, GRID, attend)?;
                compute.launch_graph(&step)?;
                compute.launch(&kernels.append, GRID, append)?;
            }
            compute.copy(&token, &sequence.last_token)?;
            sequence.tokens.push(compute.download(&token)?);
        }
    }

    let decoded = sequences.into_iter().map(Sequence::finish).collect::<Result<Vec<_>>>()?;
    let time = start.elapsed();
    for (prompt, tokens) in (0..).zip(decoded) {
        if tokens != model::decode(&host_weights, prompt, turns * BLOCK) {
            return Err(Error::other(format!("sequence {prompt} differs from the host's")));
        }
    }
    Ok(format!(
        "verified: {} tokens\nswapped blocks: {}\ntime: {time:.1?}",
        SEQUENCES * turns * BLOCK,
        cache.swapped
    ))
}

struct Sequence {
    last_token: Buffer<u32>,
    /// Its blocks in the cache, in order. Empty while it is swapped out.
    blocks: Vec<u32>,
    swapped_out: Vec<Transfer<Vec<u32>>>,
    tokens: Vec<Transfer<Vec<u32>>>,
}

impl Sequence {
    fn new(stream: &Stream, prompt: u32) -> Result<Self> {
        Ok(Self { last_token: stream.upload([prompt])?, blocks: vec![], swapped_out: vec![], tokens: vec![] })
    }

    fn finish(self) -> Result<Vec<u32>> {
        self.tokens.into_iter().map(|token| Ok(token.wait()?[0])).collect()
    }
}

/// One buffer of equal blocks. A block is free as soon as the host has submitted its last use.
struct Cache {
    memory: Buffer<u32>,
    free: Vec<u32>,
    swapped: usize,
}

/// Where a block lies in the cache.
fn words(block: u32) -> Range<usize> {
    let start = block as usize * BLOCK * WIDTH;
    start..start + BLOCK * WIDTH
}

impl Cache {
    fn new(stream: &Stream, blocks: usize) -> Result<Self> {
        let memory = stream.alloc(blocks * BLOCK * WIDTH)?.named("cache");
        Ok(Self { memory, free: (0..blocks as u32).collect(), swapped: 0 })
    }

    fn take_block(&mut self) -> Result<u32> {
        self.free.pop().ok_or_else(|| Error::other("the cache is full"))
    }

    fn swap_out(&mut self, stream: &Stream, sequence: &mut Sequence) -> Result<()> {
        for block in sequence.blocks.drain(..) {
            sequence.swapped_out.push(stream.download(&self.memory.slice(words(block))?)?);
            self.free.push(block);
            self.swapped += 1;
        }
        Ok(())
    }

    fn swap_in(&mut self, stream: &Stream, sequence: &mut Sequence) -> Result<()> {
        for saved in sequence.swapped_out.drain(..) {
            let block = self.take_block()?;
            stream.upload_to(saved.wait()?, &self.memory.slice(words(block))?)?;
            sequence.blocks.push(block);
        }
        Ok(())
    }
}
