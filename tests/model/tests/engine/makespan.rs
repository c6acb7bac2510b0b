//! Sparse events must not cost overlap: with default settings, the simulated makespan stays within 2% of the
//! longest path through the true dependencies and the streams' own order.

use std::time::Duration;

use tidelock::Buffer;
use tidelock_sim::Schedule;

use crate::{assert_clean, simulate, touch};

struct Task {
    stream: usize,
    reads: Vec<usize>,
    write: usize,
    micros: u64,
    /// It copies its one input.
    copies: bool,
}

fn kernel(stream: usize, reads: impl IntoIterator<Item = usize>, write: usize, micros: u64) -> Task {
    Task { stream, reads: reads.into_iter().collect(), write, micros, copies: false }
}

fn copy(stream: usize, from: usize, to: usize, micros: u64) -> Task {
    Task { copies: true, ..kernel(stream, [from], to, micros) }
}

fn ideal(tasks: &[Task], streams: usize, buffers: usize) -> u64 {
    let (mut free, mut written, mut read) = (vec![0; streams], vec![0; buffers], vec![0; buffers]);
    for task in tasks {
        let inputs = task.reads.iter().map(|&buffer| written[buffer]);
        let end = task.micros
            + inputs.chain([free[task.stream], written[task.write], read[task.write]]).max().unwrap();
        task.reads.iter().for_each(|&buffer| read[buffer] = end.max(read[buffer]));
        (free[task.stream], written[task.write]) = (end, end);
    }
    free.into_iter().max().unwrap()
}

#[track_caller]
fn assert_near_ideal(name: &str, tasks: Vec<Task>) {
    let streams = 1 + tasks.iter().map(|task| task.stream).max().unwrap();
    let buffers = 1 + tasks.iter().flat_map(|task| task.reads.iter().chain([&task.write])).max().unwrap();
    let ideal = ideal(&tasks, streams, buffers);
    let (sim, runtime) = simulate(Schedule::Earliest);
    let streams: Vec<_> = (0..streams).map(|_| runtime.stream("s").unwrap()).collect();
    let buffers: Vec<Buffer<u8>> = (0..buffers).map(|_| streams[0].alloc(16).unwrap()).collect();
    for task in &tasks {
        let op = streams[task.stream].op("task").takes(Duration::from_micros(task.micros));
        if task.copies {
            op.copy(&buffers[task.reads[0]], &buffers[task.write]).unwrap();
        } else {
            let reads = task.reads.iter().map(|&buffer| buffers[buffer].read());
            touch(op, &reads.chain([buffers[task.write].write()]).collect::<Vec<_>>());
        }
    }
    runtime.synchronize().unwrap();
    assert_clean(&sim);
    let ratio = sim.driver().makespan().as_micros() as f64 / ideal as f64;
    println!(
        "{name}: {} operations, {} records, {ratio:.4} of the ideal",
        tasks.len(),
        runtime.stats().records
    );
    assert!((1.0..=1.02).contains(&ratio), "{name}: {ratio}");
}

#[test]
fn tiled_cholesky() {
    for tiles in [8, 16, 32] {
        let (mut tasks, tile) = (Vec::new(), |row: usize, column: usize| row * tiles + column);
        for k in 0..tiles {
            tasks.push(kernel(k % 4, [], tile(k, k), 10));
            tasks.extend((k + 1..tiles).map(|i| kernel(i % 4, [tile(k, k)], tile(i, k), 30)));
            for i in k + 1..tiles {
                tasks.extend((k + 1..=i).map(|j| {
                    kernel(i % 4, [tile(i, k), tile(j, k)], tile(i, j), if i == j { 30 } else { 60 })
                }));
            }
        }
        assert_near_ideal(&format!("Cholesky, {tiles} tiles a side"), tasks);
    }
}

/// Task Bench's shape: 16 columns on 4 streams, each step reading the one before, with uneven task times.
fn task_bench(name: &str, inputs: fn(usize, usize) -> Vec<usize>) {
    for (kept, layout) in [(2, "two rows in turn"), (usize::MAX, "a row for each step")] {
        let mut rng = fastrand::Rng::with_seed(1);
        let cells = (1..=200).flat_map(|step| (0..16).map(move |column| (step, column)));
        let tasks = cells.map(|(step, column)| {
            let reads = inputs(step, column).into_iter().map(|input| (step - 1) % kept * 16 + input);
            kernel(column / 4, reads, step % kept * 16 + column, rng.u64(10..30))
        });
        assert_near_ideal(&format!("{name}, {layout}"), tasks.collect());
    }
}

#[test]
fn stencil() {
    task_bench("stencil", |_, column| (column.saturating_sub(1)..16.min(column + 2)).collect());
}

#[test]
fn fft() {
    task_bench("FFT", |step, column| vec![column, column ^ (1 << (step % 4))]);
}

#[test]
fn tree() {
    task_bench("tree", |_, column| vec![column / 2]);
}

#[test]
fn all_to_all() {
    task_bench("all to all", |_, _| (0..16).collect());
}

#[test]
fn pipeline() {
    // Buffers 0 and 1 stand for the host's two ends, and three slots go round.
    let chunks = (0..1000).flat_map(|chunk| {
        let (input, output) = (2 + chunk % 3, 5 + chunk % 3);
        [copy(0, 0, input, 40), kernel(1, [input], output, 50), copy(2, output, 1, 40)]
    });
    assert_near_ideal("pipeline", chunks.collect());
}

#[test]
fn prefetching_layers() {
    for copies in [true, false] {
        for (slots, layout) in [(2, "two slots"), (100, "a slot each")] {
            let fetch = |layer: usize| Task { copies, ..kernel(0, [0], 2 + layer % slots, 100) };
            let mut tasks = vec![fetch(0)];
            for layer in 0..100 {
                tasks.extend((layer < 99).then(|| fetch(layer + 1)));
                tasks.extend((0..10).map(|_| kernel(1, [2 + layer % slots], 1, 10)));
            }
            assert_near_ideal(
                &format!("prefetch by {}, {layout}", if copies { "copies" } else { "kernels" }),
                tasks,
            );
        }
    }
}
