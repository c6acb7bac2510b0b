//! Events go where other streams wait, from the first iteration, and hardly anywhere else. The runtime never reads `takes`.

use std::time::Duration;

use tidelock::{Access, Buffer, PoolOptions, Runtime, Stream};
use tidelock_sim::{Schedule, Sim};

use crate::{assert_clean, simulate, simulate_with, streams, touch};

const MIB: usize = 1 << 20;

/// Every operation has this one line and name, as in an executor of task graphs.
fn work(stream: &Stream, micros: u64, accesses: &[Access<'_>]) {
    touch(stream.op("work").takes(Duration::from_micros(micros)), accesses);
}

#[track_caller]
fn assert_near(sim: &Sim, ideal: u64, what: &str) {
    let ratio = sim.driver().makespan().as_micros() as f64 / ideal as f64;
    println!("{what}: {ratio:.4} of the ideal");
    assert!((1.0..=1.03).contains(&ratio), "{what}: {ratio}");
    assert_clean(sim);
}

#[test]
fn a_consumer_does_not_wait_for_the_long_kernel_behind_its_producer() {
    for (small, iterations) in [0, 90, 270, 770].into_iter().flat_map(|small| [(small, 1), (small, 60)]) {
        for is_fresh in [true, false] {
            let (sim, runtime) = simulate(Schedule::Earliest);
            let [a, b] = &streams(&runtime);
            let [state, other, mut result] = [(); 3].map(|()| a.alloc::<u8>(64).unwrap());
            for _ in 0..iterations {
                (0..small).for_each(|_| work(a, 2, &[state.write()]));
                if is_fresh {
                    result = a.alloc(64).unwrap();
                }
                work(a, 2, &[result.overwrite()]);
                work(a, 5000, &[state.write()]);
                work(b, 5000, &[result.read(), other.write()]);
                runtime.synchronize().unwrap();
            }
            assert_near(&sim, iterations * (2 * small + 5002), &format!("{iterations} times {small} small"));
        }
    }
}

#[test]
fn a_result_that_the_next_kernel_also_reads_gets_its_event() {
    let (sim, runtime) = simulate(Schedule::Earliest);
    let [a, b] = &streams(&runtime);
    let [state, panel, rest, other] = [(); 4].map(|()| a.alloc::<u8>(64).unwrap());
    for _ in 0..2000 {
        (0..20).for_each(|_| work(a, 2, &[state.write()]));
        work(a, 10, &[state.read(), panel.write()]);
        work(a, 500, &[panel.read(), rest.write()]);
        work(b, 500, &[panel.read(), other.write()]);
    }
    runtime.synchronize().unwrap();
    assert_near(&sim, 2000 * 550, "look-ahead");
}

const LAYERS: u64 = 1000;

/// Checks the events of a loop that has loaded layers on one stream, and used each `kernels` times on another.
#[track_caller]
fn assert_only_where_waited(runtime: &Runtime, sim: &Sim, kernels: u64, what: &str) {
    runtime.synchronize().unwrap();
    let stats = runtime.stats();
    println!(
        "{what}, {kernels} kernels a layer: {} records, {} waits, {} operations",
        stats.records, stats.waits, stats.operations
    );
    assert!(stats.records <= stats.waits + stats.operations / 25, "{what}: {stats:?}");
    assert_near(sim, LAYERS * 1000, what);
}

#[test]
fn under_a_budget_events_go_only_where_something_waits() {
    for kernels in [2, 5, 10, 20] {
        let (sim, runtime) =
            simulate_with(Schedule::Earliest, |builder| builder.pool(PoolOptions::new().budget(33 * MIB)));
        let [copy, compute] = &streams(&runtime);
        let activations = [(); 2].map(|()| copy.upload([0u8; 64]).unwrap());
        let use_layer = |layer: &Buffer<u8>| {
            for kernel in 0..kernels as usize {
                work(
                    compute,
                    1000 / kernels,
                    &[layer.read(), activations[kernel % 2].read(), activations[1 - kernel % 2].write()],
                );
            }
        };
        for _ in 0..LAYERS {
            let layer = copy.alloc(8 * MIB).unwrap();
            work(copy, 800, &[layer.overwrite()]);
            use_layer(&layer);
        }
        assert_only_where_waited(&runtime, &sim, kernels, "buffers that are dropped");
    }
}

#[test]
fn slots_that_are_refilled_get_events_only_where_something_waits() {
    let (sim, runtime) = simulate(Schedule::Earliest);
    let [copy, compute] = &streams(&runtime);
    let [state, slots @ ..] = [(); 4].map(|()| copy.alloc::<u8>(64).unwrap());
    for slot in slots.iter().cycle().take(LAYERS as usize) {
        work(copy, 800, &[slot.overwrite()]);
        (0..10).for_each(|_| work(compute, 100, &[slot.read(), state.write()]));
    }
    assert_only_where_waited(&runtime, &sim, 10, "three slots");
}

#[test]
fn one_stream_under_a_budget_needs_no_events() {
    let (_, runtime) =
        simulate_with(Schedule::Lazy, |builder| builder.pool(PoolOptions::new().budget(16 * MIB)));
    let [stream, _idle] = &streams(&runtime);
    for size in (1..8).cycle().take(10_000) {
        work(stream, 10, &[stream.alloc::<u8>(size * MIB).unwrap().overwrite()]);
    }
    assert!(runtime.stats().records <= 100, "{:?}", runtime.stats());
}
