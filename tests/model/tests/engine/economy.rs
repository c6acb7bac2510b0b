//! How many waits and events the engine spends.

use tidelock::{Buffer, Runtime, Stream};
use tidelock_sim::Schedule;

use crate::{assert_clean, simulate, streams, touch};

const OPERATIONS: u64 = 200_000;

/// Two reads and a write among 64 buffers, on random streams.
fn launch_at_random(streams: &[Stream]) {
    let buffers: Vec<Buffer<u32>> = (0..64).map(|_| streams[0].alloc(16).unwrap()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..OPERATIONS {
        let [a, b, c] = [(); 3].map(|()| &buffers[rng.usize(..64)]);
        touch(streams[rng.usize(..streams.len())].op("k"), &[a.read(), b.read(), c.write()]);
    }
}

fn per_operation(runtime: &Runtime) -> f64 {
    let stats = runtime.stats();
    (stats.waits + stats.records) as f64 / stats.operations as f64
}

#[test]
fn one_stream_has_no_waits_and_one_event_in_256() {
    for schedule in [Schedule::Lazy, Schedule::Eager, Schedule::Random] {
        let (sim, runtime) = simulate(schedule);
        launch_at_random(&streams::<1>(&runtime));
        let counts = sim.driver().counts();
        assert_eq!((counts.waits, counts.records), (0, OPERATIONS / 256));
        assert_eq!((runtime.stats().waits, runtime.stats().records), (counts.waits, counts.records));
    }
}

#[test]
fn an_idle_second_stream_costs_next_to_nothing() {
    let (_, runtime) = simulate(Schedule::Lazy);
    launch_at_random(&streams::<2>(&runtime)[..1]);
    assert!(per_operation(&runtime) <= 0.01, "{}", per_operation(&runtime));
}

#[test]
fn four_random_streams_cost_at_most_1_7_calls_an_operation() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    launch_at_random(&streams::<4>(&runtime));
    println!("waits and records per operation: {:.3}", per_operation(&runtime));
    assert!(per_operation(&runtime) <= 1.7);
    assert_clean(&sim);
}

#[test]
fn a_decode_loop_records_after_few_of_its_operations() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let (copy, compute) = (runtime.stream("copy").unwrap(), runtime.stream("compute").unwrap());
    let weights: Vec<_> = (0..400).map(|_| copy.upload([0u32; 16]).unwrap()).collect();
    let activations = [(); 2].map(|()| compute.alloc::<u32>(16).unwrap());
    let token = compute.alloc::<u32>(1).unwrap();
    for _ in 0..100 {
        for (layer, weight) in weights.iter().enumerate() {
            let output = if layer == 399 { &token } else { &activations[1 - layer % 2] };
            touch(compute.op("layer"), &[weight.read(), activations[layer % 2].read(), output.write()]);
        }
        copy.download(&token).unwrap().wait().unwrap();
    }
    let stats = runtime.stats();
    println!("{} records after {} operations", stats.records, stats.operations);
    assert!(stats.records * 20 <= stats.operations);
    assert_clean(&sim);
}

#[test]
fn a_warm_allocation_and_its_drop_make_no_driver_call() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let stream = runtime.stream("s").unwrap();
    let round = || [100, 5000, 1 << 20, 3 << 20, 7].map(|len| stream.alloc::<u32>(len).unwrap());
    round();
    let calls = sim.driver().counts().calls;
    (0..1000).for_each(|_| drop(round()));
    assert_eq!(sim.driver().counts().calls, calls);
}

#[test]
fn each_kind_of_work_is_counted() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.upload([1u8]).unwrap();
    (0..2).for_each(|_| drop(stream.fill(&x, 1)));
    (0..3).for_each(|_| drop(touch(stream.op("k"), &[])));
    let stats = runtime.stats();
    assert_eq!([stats.copies, stats.fills, stats.launches, stats.operations, stats.failed], [1, 2, 3, 6, 0]);
}
