//! How long a request for memory waits behind others, in virtual time.

use std::time::Duration;

use tidelock::{ErrorKind, PoolOptions, Runtime, Stream};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::{assert_clean, streams, touch};

const MIB: usize = 1 << 20;
const LAYER: Duration = Duration::from_millis(10);

fn timed(profile: Profile, options: PoolOptions) -> (Sim, Runtime) {
    let sim = Sim::builder(0).profile(profile).schedule(Schedule::Earliest).single_threaded(true).build();
    (sim.clone(), Runtime::builder(sim).pool(options).build().unwrap())
}

/// Queues layers that take a tenth as long to load as to use.
fn queue_layers(copy: &Stream, bulk: &Stream, bytes: usize, count: usize) {
    for _ in 0..count {
        let layer = copy.alloc::<u8>(bytes).unwrap();
        touch(copy.op("load").takes(LAYER / 10), &[layer.overwrite()]);
        touch(bulk.op("layer").takes(LAYER), &[layer.read()]);
    }
}

#[test]
fn a_small_request_does_not_wait_behind_queued_large_ones() {
    let budget = PoolOptions::new().budget(512 * MIB);
    let pools =
        [(Profile::Cuda, budget), (Profile::Cuda, budget.initial(512 * MIB)), (Profile::OpenCl, budget)];
    for ((profile, options), bytes) in
        pools.into_iter().flat_map(|pool| [(pool, 64 * MIB), (pool, 20 * MIB), (pool, 4 * MIB)])
    {
        let (sim, runtime) = timed(profile, options);
        let ([copy, bulk, urgent], count) = (streams(&runtime), 1280 * MIB / bytes);
        for round in 1..=3 {
            let start = sim.driver().now();
            queue_layers(&copy, &bulk, bytes, count);
            for small in [urgent.try_alloc::<u8>(4 * MIB), urgent.alloc(4 * MIB)] {
                urgent.fill(&small.unwrap(), 1).unwrap().wait().unwrap();
            }
            let waited = sim.driver().now() - start;
            assert!(waited < LAYER / 10, "{waited:?} in round {round}: {profile:?}, {options:?}, {bytes}");
        }
        // Leaving room has cost the layers nothing.
        runtime.synchronize().unwrap();
        assert!(
            sim.driver().makespan() < LAYER * 3 * count as u32 + LAYER,
            "{profile:?}, {options:?}, {bytes}"
        );
        assert_clean(&sim);
    }
}

#[test]
fn two_layers_that_fill_the_budget_still_overlap() {
    let (sim, runtime) = timed(Profile::Cuda, PoolOptions::new().budget(128 * MIB));
    let [copy, bulk, urgent] = streams(&runtime);
    queue_layers(&copy, &bulk, 64 * MIB, 20);
    let error = urgent.try_alloc::<u8>(1).unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory
            && error.to_string().contains("134217728 more have been freed"),
        "{error}"
    );
    runtime.synchronize().unwrap();
    assert_eq!(sim.driver().makespan(), LAYER * 20 + LAYER / 10);
}

#[test]
fn the_idle_part_of_a_block_needs_no_wait() {
    let (sim, runtime) = timed(Profile::Cuda, PoolOptions::new().budget(64 * MIB).initial(64 * MIB));
    let [bulk, urgent] = streams(&runtime);
    let [front, middle] = [8, 40].map(|size| bulk.alloc::<u8>(size * MIB).unwrap());
    touch(bulk.op("long").takes(LAYER), &[middle.write()]);
    drop((front, middle));
    let parts = [16, 8].map(|size| urgent.try_alloc::<u8>(size * MIB).unwrap());
    assert_eq!(parts.each_ref().map(|part| part.region().offset / MIB), [48, 0]);
    assert!(urgent.try_alloc::<u8>(1).is_err());
    parts.iter().for_each(|part| urgent.fill(part, 0).unwrap().wait().unwrap());
    assert!(sim.driver().now() < LAYER);
    assert_clean(&sim);
}

#[test]
fn a_device_that_is_full_takes_back_another_pools_free_memory() {
    let sim = Sim::builder(0).capacity(64 * MIB).schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let ([stream], other) = (streams(&runtime), runtime.pool("other", 0, PoolOptions::new()).unwrap());
    assert_eq!(runtime.devices()[0].memory_bytes, Some(64 << 20));
    stream.fill(&stream.with_pool(&other).unwrap().alloc::<u8>(64 * MIB).unwrap(), 0).unwrap();
    stream.alloc::<u8>(64 * MIB).unwrap();
    assert_eq!(other.stats().reserved_bytes, 0);
    assert_clean(&sim);
}
