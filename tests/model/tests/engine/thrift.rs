//! What a pool with no budget reserves, and the overlap that it keeps.

use std::time::Duration;

use tidelock::{Buffer, Runtime, Stream};
use tidelock_sim::{Profile, Quirk, Schedule, Sim};

use crate::{assert_clean, streams, touch};

const MIB: usize = 1 << 20;

fn on_each_profile(schedule: Schedule, test: impl Fn(&Sim, &Runtime)) {
    for profile in [Profile::Cuda, Profile::OpenCl] {
        let sim = Sim::builder(0).profile(profile).schedule(schedule.clone()).quirks(&[Quirk::WaitingFrees]);
        let sim = sim.capacity(1 << 40).single_threaded(true).build();
        test(&sim, &Runtime::new(sim.clone()));
        assert_clean(&sim);
    }
}

fn work(stream: &Stream, millis: u64, buffer: &Buffer<u8>) {
    touch(stream.op("work").takes(Duration::from_millis(millis)), &[buffer.write()]);
}

fn reserved_and_live(runtime: &Runtime) -> (usize, usize) {
    let stats = runtime.memory_stats(0).unwrap();
    (stats.peak_reserved_bytes / MIB, stats.peak_live_bytes / MIB)
}

#[test]
fn a_host_that_runs_ahead_reserves_a_bounded_amount() {
    let sizes: [fn(usize) -> usize; 5] =
        [|_| 96, |_| 8, |_| 2048, |layer| 1 + layer * 7919 % 200, |layer| 20 + layer];
    for size in sizes {
        on_each_profile(Schedule::Lazy, |_, runtime| {
            let [copy, compute] = &streams(runtime);
            for layer in (0..300).map(|layer| copy.alloc(size(layer) * MIB).unwrap()) {
                work(copy, 1, &layer);
                work(compute, 1, &layer);
            }
            let (reserved, live) = reserved_and_live(runtime);
            println!("{reserved} MiB for {live} live");
            assert!(reserved <= 1024.max(4 * live), "{reserved} MiB for {live} live");
        });
    }
}

#[test]
fn a_bounded_pipeline_still_overlaps() {
    for (size, tensors) in [(96, 1), (2048, 1), (8, 12), (256, 8)] {
        on_each_profile(Schedule::Earliest, |sim, runtime| {
            let [copy, compute] = &streams(runtime);
            for _ in 0..100 {
                let layer: Vec<_> = (0..tensors).map(|_| copy.alloc(size * MIB).unwrap()).collect();
                layer.iter().for_each(|tensor| work(copy, 2, tensor));
                for tensor in &layer {
                    work(compute, 1, tensor);
                    work(compute, 1, &compute.alloc(MIB).unwrap());
                }
            }
            runtime.synchronize().unwrap();
            let ratio = sim.driver().makespan().as_millis() as f64 / f64::from(200 * tensors);
            assert!(ratio <= 1.03, "{tensors} of {size} MiB: {ratio}");
        });
    }
}

#[test]
fn streams_that_take_turns_share_one_working_set() {
    for (size, count) in [(4, 16), (16, 16), (100, 10), (1024, 1), (1024, 6)] {
        on_each_profile(Schedule::Lazy, |_, runtime| {
            for stream in streams::<8>(runtime).iter().cycle().take(24) {
                let set: Vec<_> = (0..count).map(|_| stream.alloc(size * MIB).unwrap()).collect();
                set.iter().for_each(|buffer| work(stream, 1, buffer));
            }
            let (reserved, live) = reserved_and_live(runtime);
            assert!(2 * reserved <= 3 * live, "{reserved} MiB for {live} live");
        });
    }
}

#[test]
fn streams_that_work_side_by_side_keep_their_own_memory() {
    on_each_profile(Schedule::Lazy, |_, runtime| {
        for stream in streams::<4>(runtime).iter().cycle().take(400) {
            work(stream, 1, &stream.alloc(96 * MIB).unwrap());
        }
        assert_eq!((runtime.stats().waits, reserved_and_live(runtime)), (0, (384, 96)));
    });
}

#[test]
fn no_stream_is_made_to_wait_behind_work_that_may_block() {
    on_each_profile(Schedule::Lazy, |_, runtime| {
        let [first, second] = &streams(runtime);
        touch(first.op("collective").may_block(), &[first.alloc::<u8>(2048 * MIB).unwrap().write()]);
        work(second, 1, &second.alloc(2048 * MIB).unwrap());
        assert_eq!(runtime.stats().waits, 0);
    });
}
