//! A ring stencil of small kernels on four queues, from the first launch to the last result.

use std::ptr::{null, null_mut};

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::event::Event;
use opencl3::memory::{Buffer as Object, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use tidelock::{Grid, Kernel, Runtime};
use tidelock_gpu::OpenCl;
use tidelock_tests::Outcome;

use crate::measure::{Bench, Row, Side, timed};

/// Each tile has a queue of its own, and two buffers that take turns.
const TILES: usize = 4;
const WORDS: usize = 256;
/// Even, so that the result ends where the input began.
const STEPS: usize = 1000;

const SOURCE: &str = "
__kernel void blend(__global const uint *left, __global const uint *own, __global const uint *right, __global uint *out) {
    uint at = get_global_id(0);
    out[at] = 2 * left[at] + 3 * own[at] + 4 * right[at] + 1;
}";

fn inputs(tile: usize) -> [usize; 3] {
    [(tile + TILES - 1) % TILES, tile, (tile + 1) % TILES]
}

fn verify(tile: usize, words: &[u32]) -> Outcome {
    let blend = |old: [u32; TILES], _| {
        std::array::from_fn(|tile| {
            (2..).zip(inputs(tile)).fold(1u32, |sum, (n, i)| sum.wrapping_add(old[i].wrapping_mul(n)))
        })
    };
    let expected = (0..STEPS).fold(std::array::from_fn(|tile| tile as u32), blend)[tile];
    if words == [expected; WORDS] { Ok(()) } else { Err("the stencil's result is wrong".into()) }
}

pub fn stencil() -> Outcome<Row> {
    let backend = OpenCl::new(0)?;
    let peer = by_hand(Device::new(backend.device_id(0)?))?;
    let bench = Bench(Runtime::new(backend));
    let runtime = bench.0.clone();
    let row = Row::new(runtime.devices()[0].name.clone(), [ours(bench)?, peer]);
    Ok(row.counting_waits(runtime, STEPS * TILES))
}

fn ours(bench: Bench) -> Outcome<Side> {
    let kernel = Kernel::new("blend").opencl(SOURCE);
    let streams = (0..TILES).map(|i| bench.0.stream(format!("tile {i}"))).collect::<Result<Vec<_>, _>>()?;
    let layer = || streams.iter().map(|stream| stream.alloc::<u32>(WORDS)).collect::<Result<Vec<_>, _>>();
    let layers = [layer()?, layer()?];
    Ok(Side::new("tidelock", move || {
        let Bench(runtime) = &bench;
        (0..TILES).try_for_each(|tile| streams[tile].fill(&layers[0][tile], tile as u32).map(drop))?;
        runtime.synchronize()?;
        timed(STEPS * TILES, || {
            for (step, tile) in (0..STEPS).flat_map(|step| (0..TILES).map(move |tile| (step, tile))) {
                let [left, own, right] = inputs(tile).map(|input| layers[step % 2][input].read());
                let out = layers[1 - step % 2][tile].overwrite();
                // SAFETY: The kernel uses one word of each buffer for each thread, as declared.
                unsafe {
                    streams[tile].launch(&kernel, Grid::linear(WORDS as u32), (left, own, right, out))
                }?;
            }
            (0..TILES).try_for_each(|tile| verify(tile, &streams[tile].download(&layers[0][tile])?.wait()?))
        })
    }))
}

/// A launch waits for its two neighbours' last launches. They wrote its inputs, and were the last on other queues
/// to read its output. Each is flushed, as waiting across queues requires (O3).
fn by_hand(device: Device) -> Outcome<Side> {
    let context = Context::from_device(&device)?;
    let kernel = opencl3::kernel::Kernel::create(
        &Program::create_and_build_from_source(&context, SOURCE, "")?,
        "blend",
    )?;
    let queues =
        (0..TILES).map(|_| CommandQueue::create_default(&context, 0)).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: No host pointer is passed.
    let object = |_| unsafe { Object::<u32>::create(&context, CL_MEM_READ_WRITE, WORDS, null_mut()) };
    let layer = || (0..TILES).map(object).collect::<Result<Vec<_>, _>>();
    let mut layers = [layer()?, layer()?];
    // SAFETY: The arguments match the kernel, transfers block, and the events order every shared use.
    Ok(Side::new("hand-written events", move || unsafe {
        for (tile, queue) in queues.iter().enumerate() {
            queue.enqueue_write_buffer(&mut layers[0][tile], CL_BLOCKING, 0, &[tile as u32; WORDS], &[])?;
        }
        timed(STEPS * TILES, || {
            let (mut last, mut next) = (Vec::<Event>::new(), Vec::new());
            for step in 0..STEPS {
                for (tile, queue) in queues.iter().enumerate() {
                    for (index, input) in (0..).zip(inputs(tile)) {
                        kernel.set_arg(index, &layers[step % 2][input].get())?;
                    }
                    kernel.set_arg(3, &layers[1 - step % 2][tile].get())?;
                    let [left, _, right] = inputs(tile);
                    let waits: &[_] = if step == 0 { &[] } else { &[last[left].get(), last[right].get()] };
                    next.push(queue.enqueue_nd_range_kernel(
                        kernel.get(),
                        1,
                        null(),
                        &WORDS,
                        &WORDS,
                        waits,
                    )?);
                    queue.flush()?;
                }
                last.clear();
                std::mem::swap(&mut last, &mut next);
            }
            let mut words = [0; WORDS];
            queues.iter().enumerate().try_for_each(|(tile, queue)| {
                queue.enqueue_read_buffer(&layers[0][tile], CL_BLOCKING, 0, &mut words, &[])?;
                verify(tile, &words)
            })
        })
    }))
}
