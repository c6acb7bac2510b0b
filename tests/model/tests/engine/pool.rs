//! Which memory a request gets, and how the pool grows.

use tidelock::{Buffer, ErrorKind, PoolOptions, Runtime, Stream};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::{assert_clean, simulate, simulate_with, streams, touch};

const MIB: usize = 1 << 20;

fn alloc(stream: &Stream, bytes: usize) -> Buffer<u8> {
    stream.alloc(bytes).unwrap()
}

fn reserved(runtime: &Runtime) -> usize {
    runtime.memory_stats(0).unwrap().reserved_bytes
}

fn with_pool(schedule: Schedule, options: PoolOptions) -> (Sim, Runtime) {
    simulate_with(schedule, |builder| builder.pool(options))
}

#[test]
fn a_pool_grows_by_whole_requests_and_by_more_when_it_is_large() {
    for (already, step) in [(0, 60 * MIB), (3072 * MIB, 190 * MIB)] {
        let (_, runtime) = simulate(Schedule::Lazy);
        let [stream] = streams(&runtime);
        let _both = [already, 5 * MIB].map(|bytes| alloc(&stream, bytes));
        assert_eq!(reserved(&runtime) - already, step);
    }
}

#[test]
fn flat_memory_is_rounded_to_256_bytes_and_objects_by_less_than_an_eighth() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    assert_eq!([(); 2].map(|()| alloc(&stream, 1_000_000))[1].region().offset, 1_000_192);

    for (pass_through, expected) in [(false, 1_048_576 + 917_504), (true, 1_030_144 + 900_096)] {
        let sim = Sim::builder(1).profile(Profile::OpenCl).build();
        let runtime =
            Runtime::builder(sim).pool(PoolOptions::new().pass_through(pass_through)).build().unwrap();
        let [stream] = streams(&runtime);
        drop(alloc(&stream, 1_000_000));
        let _both = [900_000, 1_030_000].map(|bytes| alloc(&stream, bytes));
        assert_eq!(reserved(&runtime), expected);
    }
}

#[test]
fn freed_blocks_keep_their_size_unless_a_large_pool_is_nearly_full() {
    for (pool, in_use, each, merged) in
        [(1024, 900, 5, true), (1024, 900, 3, false), (1024, 700, 5, false), (256, 220, 5, false)]
    {
        let (_, runtime) = with_pool(Schedule::Lazy, PoolOptions::new().initial(pool * MIB));
        let [stream] = streams(&runtime);
        let pair = [(); 2].map(|()| alloc(&stream, each * MIB));
        let _ballast = alloc(&stream, in_use * MIB);
        drop(pair);
        (0..5).for_each(|_| drop(alloc(&stream, each * MIB)));
        let offset = alloc(&stream, 2 * each * MIB).region().offset;
        assert_eq!(offset == 0, merged, "{in_use} of {pool} MiB in use, and two blocks of {each} free");
    }
}

#[test]
fn a_block_that_needs_no_wait_comes_before_growth_and_growth_before_a_wait() {
    for (schedule, follows, segments) in
        [(Schedule::Eager, false, 1), (Schedule::Lazy, true, 1), (Schedule::Lazy, false, 2)]
    {
        let (sim, runtime) = simulate(schedule);
        let [a, b] = streams(&runtime);
        let used = touch(a.op("use"), &[alloc(&a, 64 * MIB).write()]);
        if follows {
            b.op("follow").after(&used).submit().unwrap();
        }
        let waits = runtime.stats().waits;
        touch(b.op("use"), &[alloc(&b, 40 * MIB).write()]);
        assert_eq!(
            (runtime.memory_stats(0).unwrap().driver_allocations, runtime.stats().waits),
            (segments, waits)
        );
        assert_clean(&sim);
    }
}

#[test]
fn an_idle_block_joins_a_neighbour_that_one_stream_uses() {
    let (_, runtime) = with_pool(Schedule::Lazy, PoolOptions::new().budget(2 * MIB));
    let [a, b] = streams(&runtime);
    let [used, unused] = [(); 2].map(|()| alloc(&a, MIB));
    touch(a.op("use"), &[used.write()]);
    drop((used, unused));
    assert_eq!(b.try_alloc::<u8>(2 * MIB).unwrap_err().kind(), ErrorKind::OutOfMemory);
    a.try_alloc::<u8>(2 * MIB).unwrap();
}

#[test]
fn a_block_that_two_streams_use_needs_a_wait_on_both_until_they_finish() {
    let (_, runtime) = with_pool(Schedule::Lazy, PoolOptions::new().budget(MIB));
    let both: [_; 2] = streams(&runtime);
    let x = alloc(&both[0], MIB);
    both.iter().for_each(|stream| drop(touch(stream.op("read"), &[x.read()])));
    drop(x);
    assert!(both.iter().all(|stream| stream.try_alloc::<u8>(MIB).is_err()));
    runtime.synchronize().unwrap();
    assert_eq!(runtime.trim().unwrap(), MIB);
}

#[test]
fn promises_share_a_stream_unless_their_memory_must_wait() {
    let (_, runtime) = with_pool(Schedule::Lazy, PoolOptions::new().budget(3 * MIB));
    let [stream] = streams(&runtime);
    let _fresh = [(); 2].map(|()| stream.promise::<u8>(MIB).unwrap());
    assert_eq!(runtime.stats().live_streams, 2);
    touch(stream.op("use"), &[alloc(&stream, MIB).write()]);
    let _reused = stream.promise::<u8>(MIB).unwrap();
    assert_eq!(runtime.stats().live_streams, 3);
}

#[test]
fn pinned_memory_is_waited_for_only_if_it_will_come_back() {
    let (_, runtime) = simulate_with(Schedule::Lazy, |builder| builder.pinned_budget(4096));
    let [stream] = streams(&runtime);
    let x = stream.upload([0u8; 4096]).unwrap();
    let _claimed = stream.download_pinned(&x, runtime.pinned(4096).unwrap()).unwrap();
    assert_eq!(runtime.pinned::<u8>(1).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(runtime.stats().in_flight, 1);
}

#[test]
fn idle_pinned_memory_makes_way_only_when_the_budget_is_spent() {
    let (_, runtime) = simulate_with(Schedule::Lazy, |builder| builder.pinned_budget(3 * MIB));
    for (bytes, expected) in [(MIB, MIB), (2 * MIB, 3 * MIB), (MIB / 2, MIB + MIB / 2)] {
        drop(runtime.pinned::<u8>(bytes).unwrap());
        assert_eq!(runtime.pinned_stats().reserved_bytes, expected);
    }
}
