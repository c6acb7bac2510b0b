//! What RMM's tests and bug reports ask of a pool.

use std::sync::mpsc;

use fastrand::Rng;
use tidelock::ErrorKind::{InvalidArgument, OutOfMemory, ShutDown};
use tidelock::{Buffer, PoolOptions, Result, Runtime, Stream, StreamOptions};
use tidelock_sim::{Profile, Sim};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(rmm_1_a_budget_below_the_initial_size),
        scenario!(rmm_2_sizes_that_are_not_multiples_of_256),
        scenario!(rmm_3_an_initial_size_equal_to_the_budget),
        scenario!(rmm_4_a_pool_of_most_of_the_device),
        scenario!(rmm_5_two_buffers_fill_the_initial_pool),
        scenario!(rmm_6_growth_on_a_tiny_device),
        scenario!(rmm_7_smaller_requests_succeed_after_a_refusal),
        scenario!(rmm_8_a_block_outlives_its_stream),
        scenario!(rmm_9_a_users_pool_on_top_of_the_pool),
        scenario!(rmm_10_one_thread_on_two_devices).devices(2),
        scenario!(rmm_11_clones_share_a_pool_and_runtimes_do_not),
        scenario!(rmm_12_sizes_from_a_word_to_too_much).once(),
        scenario!(rmm_13_random_sizes).once(),
        scenario!(rmm_14_allocations_and_frees_mixed).once(),
        scenario!(rmm_15_one_thread_allocates_and_another_frees).once(),
        scenario!(rmm_16_every_thread_sees_each_devices_pool).devices(2),
        scenario!(rmm_17_frees_restore_room_under_a_limit),
        scenario!(rmm_18_the_handler_asks_for_one_retry),
        scenario!(rmm_19_tracking_survives_reuse_by_other_threads),
        scenario!(rmm_20_statistics_and_outstanding_allocations),
        scenario!(rmm_21_small_blocks_make_way_for_a_large_one),
        scenario!(rmm_22_handles_dropped_after_exit_call_nothing).on(SIMS),
        scenario!(rmm_23_a_failed_request_keeps_a_blocks_dependencies),
        scenario!(rmm_23_merged_and_split_blocks_keep_every_dependency).on(Kind::FLAT_MEMORY),
        scenario!(rmm_24_allocation_ignores_an_unrelated_stall),
    ]
}

const MIB: usize = 1 << 20;

/// A runtime on a device of this size. Only a simulated one can be made small, so a budget stands in elsewhere.
fn small_device(fixture: &Fixture, bytes: usize, pool: PoolOptions) -> Result<Runtime> {
    let profile = match fixture.kind() {
        Kind::Sim => Profile::Cuda,
        Kind::SimOpenCl => Profile::OpenCl,
        _ => return with_pool(fixture, pool.budget(bytes / 256 * 256)),
    };
    fixture
        .watch(Runtime::builder(Sim::builder(0).profile(profile).capacity(bytes).build()).pool(pool).build()?)
}

/// Up to `most` bytes, with `tag` in the first and last words.
fn tagged(stream: &Stream, random: &mut Rng, most: usize, tag: u32) -> Result<Buffer<u32>> {
    let buffer = stream.alloc(random.usize(1..=most / 4))?;
    for end in ends(&buffer)? {
        stream.fill(&end, tag)?;
    }
    Ok(buffer)
}

fn ends(buffer: &Buffer<u32>) -> Result<[Buffer<u32>; 2]> {
    Ok([buffer.slice(..1)?, buffer.slice(buffer.len() - 1..)?])
}

#[track_caller]
fn assert_tagged(stream: &Stream, buffer: &Buffer<u32>, tag: u32) {
    ends(buffer).unwrap().iter().for_each(|end| assert_holds(stream, end, tag));
}

fn rmm_1_a_budget_below_the_initial_size(fixture: &Fixture) -> Outcome {
    let options = PoolOptions::new().initial(512).budget(256);
    assert_fails(with_pool(fixture, options), InvalidArgument, &["512", "256"]);
    Ok(())
}

fn rmm_2_sizes_that_are_not_multiples_of_256(fixture: &Fixture) -> Outcome {
    for options in [PoolOptions::new().initial(1000), PoolOptions::new().budget(1000)] {
        assert_fails(with_pool(fixture, options), InvalidArgument, &["multiple of 256", "1000"]);
    }
    Ok(())
}

fn rmm_3_an_initial_size_equal_to_the_budget(fixture: &Fixture) -> Outcome {
    let runtime = with_pool(fixture, PoolOptions::new().initial(BLOCK).budget(BLOCK))?;
    let stream = runtime.stream("stream")?;
    assert_holds(&stream, &filled(&stream, 3)?, 3);
    assert_eq!(runtime.memory_stats(0)?.driver_allocations, 1);
    Ok(())
}

fn rmm_4_a_pool_of_most_of_the_device(fixture: &Fixture) -> Outcome {
    let runtime = small_device(fixture, 10 * MIB, PoolOptions::new().initial(9 * MIB))?;
    let reserved = if runtime.devices()[0].whole_objects { 0 } else { 9 * MIB };
    assert_eq!(runtime.memory_stats(0)?.reserved_bytes, reserved);
    Ok(())
}

fn rmm_5_two_buffers_fill_the_initial_pool(fixture: &Fixture) -> Outcome {
    let runtime = small_device(fixture, 4 * MIB, PoolOptions::new().initial(2 * MIB))?;
    let stream = runtime.stream("stream")?;
    let _both = [stream.alloc::<u8>(MIB)?, stream.alloc::<u8>(MIB)?];
    assert_eq!(runtime.memory_stats(0)?.reserved_bytes, 2 * MIB);
    Ok(())
}

fn rmm_6_growth_on_a_tiny_device(fixture: &Fixture) -> Outcome {
    let stream = small_device(fixture, 6000, PoolOptions::new())?.stream("stream")?;
    let _kept = [stream.alloc::<u8>(1000)?, stream.alloc(4000)?, stream.alloc(500)?];
    assert_fails(stream.alloc::<u8>(2000), OutOfMemory, &["2000 bytes"]);
    Ok(())
}

/// RMM's growth policy refuses the 4,000 bytes. What must hold anywhere is that a refusal spoils nothing.
fn rmm_7_smaller_requests_succeed_after_a_refusal(fixture: &Fixture) -> Outcome {
    let runtime = with_pool(fixture, PoolOptions::new().budget(8192))?;
    let stream = runtime.stream("stream")?;
    let _first = stream.alloc::<u8>(1000)?;
    assert_fails(stream.alloc::<u8>(8000), OutOfMemory, &["budget of 8192"]);
    let _rest = [stream.alloc::<u8>(500)?, stream.alloc(2000)?, stream.alloc(4000)?];
    assert!(runtime.memory_stats(0)?.peak_reserved_bytes <= 8192);
    Ok(())
}

fn rmm_8_a_block_outlives_its_stream(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let old = runtime.stream("old")?;
    let stall = fixture.stall(&old)?;
    old.fill(&old.alloc(WORDS)?, 1u32)?;
    drop(old);
    let new = runtime.stream("new")?;
    let x = new.alloc(WORDS)?;
    assert_pending(&new.fill(&x, 8)?);
    stall.release();
    runtime.synchronize()?;
    assert_holds(&new, &x, 8);
    Ok(())
}

fn rmm_9_a_users_pool_on_top_of_the_pool(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let arena = a.alloc::<u32>(4 * WORDS)?;
    let part = |index: usize| arena.slice(index * WORDS..(index + 1) * WORDS);
    let stall = fixture.stall(&a)?;
    a.fill(&part(2)?, 1)?;
    assert_pending(&b.fill(&part(2)?, 9)?);
    stall.release();
    assert_holds(&a, &part(2)?, 9);
    Ok(())
}

fn rmm_10_one_thread_on_two_devices(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    for (value, device) in (0..6).zip([0, 1].into_iter().cycle()) {
        let stream = runtime.stream_with("stream", StreamOptions::new().device(device))?;
        assert_holds(&stream, &filled(&stream, value)?, value);
    }
    assert_eq!([runtime.memory_stats(0)?.allocations, runtime.memory_stats(1)?.allocations], [3, 3]);
    Ok(())
}

fn rmm_11_clones_share_a_pool_and_runtimes_do_not(fixture: &Fixture) -> Outcome {
    let (runtime, other) = (fixture.runtime()?, fixture.runtime()?);
    let clone = runtime.clone();
    let x = filled(&clone.stream("stream")?, 11)?;
    assert_eq!([runtime.memory_stats(0)?.live_bytes, other.memory_stats(0)?.live_bytes], [BLOCK, 0]);
    assert_holds(&runtime.stream("stream")?, &x, 11);
    assert_fails(read(&other.stream("stream")?, &x), InvalidArgument, &["another runtime"]);
    Ok(())
}

fn rmm_12_sizes_from_a_word_to_too_much(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    for bytes in [4, 1 << 10, 1 << 20, 1 << 30] {
        let region = stream.alloc::<u8>(bytes)?.region();
        assert_eq!((region.len, region.offset % 256), (bytes, 0));
    }
    assert_fails(stream.alloc::<u8>(1 << 50), OutOfMemory, &["1125899906842624 bytes"]);
    assert_holds(&stream, &filled(&stream, 12)?, 12);
    Ok(())
}

fn rmm_13_random_sizes(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, mut random) = (runtime.stream("stream")?, Rng::with_seed(13));
    let buffers =
        (0..100).map(|tag| tagged(&stream, &mut random, 5 * MIB, tag)).collect::<Result<Vec<_>>>()?;
    (0..).zip(buffers).for_each(|(tag, buffer)| assert_tagged(&stream, &buffer, tag));
    runtime.trim()?;
    assert_eq!(runtime.memory_stats(0)?.reserved_bytes, 0);
    Ok(())
}

fn rmm_14_allocations_and_frees_mixed(fixture: &Fixture) -> Outcome {
    let streams = streams(&fixture.runtime()?, ["a", "b"]);
    let (mut random, mut live, mut made) = (Rng::with_seed(14), Vec::new(), 0);
    while made < 100 || !live.is_empty() {
        let stream = &streams[random.usize(..2)];
        if made < 100 && (live.is_empty() || random.u32(..100) < 53) {
            live.push((tagged(stream, &mut random, 5 * MIB, made)?, made));
            made += 1;
        } else {
            let (buffer, tag) = live.swap_remove(random.usize(..live.len()));
            assert_tagged(stream, &buffer, tag);
        }
    }
    Ok(())
}

fn rmm_15_one_thread_allocates_and_another_frees(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    for freeing in [&a, &b] {
        let ((sender, blocks), mut random) = (mpsc::sync_channel(8), Rng::with_seed(15));
        let allocating = &a;
        meanwhile(
            move || {
                (0..100)
                    .for_each(|tag| sender.send(tagged(allocating, &mut random, MIB, tag).unwrap()).unwrap())
            },
            || (0..).zip(blocks).for_each(|(tag, block)| assert_tagged(freeing, &block, tag)),
        );
    }
    let stats = runtime.memory_stats(0)?;
    assert_eq!((stats.allocations, stats.live_allocations), (200, 0));
    Ok(())
}

fn rmm_16_every_thread_sees_each_devices_pool(fixture: &Fixture) -> Outcome {
    let runtime =
        fixture.runtime_with(|builder| builder.device_pool(1, PoolOptions::new().budget(4 * BLOCK)))?;
    on_threads(4, |number| {
        let [near, far] =
            [0, 1].map(|device| runtime.stream_with("own", StreamOptions::new().device(device)));
        let (near, far) = (near?, far?);
        near.alloc::<u8>(5 * BLOCK)?;
        assert_fails(far.alloc::<u8>(5 * BLOCK), OutOfMemory, &["device 1"]);
        assert_holds(&far, &filled(&far, number)?, number);
        Ok(())
    });
    Ok(())
}

fn rmm_17_frees_restore_room_under_a_limit(fixture: &Fixture) -> Outcome {
    let runtime = with_pool(fixture, PoolOptions::new().budget(2 * BLOCK).pass_through(true))?;
    let stream = runtime.stream("stream")?;
    assert_fails(stream.alloc::<u8>(2 * BLOCK + 1), OutOfMemory, &["budget of 8192"]);
    let both = [filled(&stream, 1)?, filled(&stream, 2)?];
    assert_fails(stream.alloc::<u8>(1), OutOfMemory, &["8192 live"]);
    drop(both);
    stream.alloc::<u8>(2 * BLOCK)?;

    // The driver's refusal is the same error, however large the budget.
    assert_fails(fixture.runtime()?.stream("stream")?.alloc::<u8>(1 << 50), OutOfMemory, &["device 0"]);
    Ok(())
}

fn rmm_18_the_handler_asks_for_one_retry(fixture: &Fixture) -> Outcome {
    let calls = Calls::default();
    let counted = calls.clone();
    let pool = PoolOptions::new().budget(BLOCK);
    let runtime = fixture
        .runtime_with(|builder| builder.pool(pool).on_out_of_memory(move |_, _| counted.note() == 0))?;
    let stream = runtime.stream("stream")?;
    let _kept = filled(&stream, 1)?;
    assert_fails(stream.alloc::<u32>(WORDS), OutOfMemory, &[]);
    assert_eq!(calls.count(), 2);
    Ok(())
}

fn rmm_19_tracking_survives_reuse_by_other_threads(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 2)?;
    on_threads(4, |number| {
        let (stream, name) = (runtime.stream("own")?, format!("thread {number}"));
        for _ in 0..100 {
            let _held = stream.alloc_timeout::<u32>(WORDS, AGES)?.named(name.clone());
            let listed = runtime.allocations();
            assert_eq!(listed.iter().filter(|each| each.name.as_deref() == Some(&name)).count(), 1);
        }
        Ok(())
    });
    let stats = runtime.memory_stats(0)?;
    assert_eq!((stats.allocations, stats.live_bytes, runtime.allocations()), (400, 0, vec![]));
    Ok(())
}

fn rmm_20_statistics_and_outstanding_allocations(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let figures = || {
        let stats = runtime.memory_stats(0).unwrap();
        (
            stats.live_bytes,
            stats.peak_live_bytes,
            stats.total_bytes,
            stats.live_allocations,
            stats.allocations,
        )
    };
    let (_small, line) = (stream.alloc::<u8>(10)?, line!());
    {
        let _inner = [stream.alloc::<u8>(1000)?, stream.alloc(3000)?];
        assert_eq!(figures(), (4010, 4010, 4010, 3, 3));
    }
    let _large = stream.alloc::<u32>(100)?.named("weights");
    assert_eq!(figures(), (410, 4010, 4410, 2, 4));

    let [large, small] = &runtime.allocations()[..] else { panic!("two buffers are live") };
    assert_eq!((large.name.as_deref(), large.bytes, large.device), (Some("weights"), 400, 0));
    assert_eq!(
        (&small.name, small.bytes, small.location.file(), small.location.line()),
        (&None, 10, file!(), line)
    );
    Ok(())
}

fn rmm_21_small_blocks_make_way_for_a_large_one(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 8)?;
    on_threads(4, |_| {
        let stream = runtime.stream("own")?;
        for buffer in [stream.alloc::<u32>(WORDS)?, stream.alloc(WORDS)?] {
            stream.fill(&buffer, 1)?;
            elsewhere(|| drop(buffer));
        }
        Ok(())
    });
    let stream = runtime.stream("large")?;
    let large = stream.alloc(8 * WORDS)?;
    stream.fill(&large, 21)?;
    assert_holds(&stream, &large, 21);
    Ok(())
}

fn rmm_22_handles_dropped_after_exit_call_nothing(fixture: &Fixture) -> Outcome {
    let runtime = with_pool(fixture, PoolOptions::new().pass_through(true))?;
    let driver = runtime.backend::<Sim>().expect("a simulator").driver().clone();
    let stream = runtime.stream("stream")?;
    let (x, pinned) = (stream.upload([1u32; WORDS])?, runtime.pinned::<u8>(1)?);
    fixture.leave_running();
    driver.exit();
    let calls = driver.counts().calls;
    assert_fails(stream.fill(&x, 2), ShutDown, &["exiting"]);
    drop((x, pinned, stream));
    assert_fails(runtime.trim(), ShutDown, &["exiting"]);
    drop(runtime);
    assert_eq!((driver.counts().calls, driver.counts().calls_after_exit), (calls, 0));
    Ok(())
}

fn rmm_23_a_failed_request_keeps_a_blocks_dependencies(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 2)?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (x, _kept) = (a.alloc::<u32>(WORDS)?, a.alloc::<u32>(WORDS)?);
    let stall = fixture.stall(&a)?;
    a.fill(&x, 1)?;
    let place = x.region();
    drop(x);
    // Within the budget, so that the pool tries everything before it refuses.
    assert_fails(b.alloc::<u32>(2 * WORDS), OutOfMemory, &[]);
    // An owner that never touches the block must pass its dependencies on as well.
    drop(b.alloc::<u32>(WORDS)?);
    let y = c.alloc(WORDS)?;
    assert_eq!(y.region(), place);
    assert_pending(&c.fill(&y, 23)?);
    stall.release();
    runtime.synchronize()?;
    assert_holds(&c, &y, 23);
    Ok(())
}

/// Two neighbours are merged and split again (P2). Each stall is released first in one round.
fn rmm_23_merged_and_split_blocks_keep_every_dependency(fixture: &Fixture) -> Outcome {
    for first in [0, 1] {
        let runtime = with_pool(fixture, PoolOptions::new().initial(2 * BLOCK).budget(2 * BLOCK))?;
        let [a, b, c, d] = streams(&runtime, ["a", "b", "c", "d"]);
        let (left, right) = (a.alloc::<u32>(WORDS)?, b.alloc::<u32>(WORDS)?);
        let mut stalls = vec![fixture.stall(&a)?, fixture.stall(&b)?];
        let writes = [a.fill(&left, 1)?, b.fill(&right, 2)?];
        drop((left, right));
        drop(c.alloc::<u32>(2 * WORDS)?);
        let (edge, across) = (c.alloc(WORDS / 2)?, d.alloc(WORDS)?);
        let last = c.alloc(WORDS / 2)?;
        let fills = [c.fill(&edge, 3)?, d.fill(&across, 4)?, c.fill(&last, 5)?];
        fills.iter().for_each(assert_pending);
        stalls.remove(first).release();
        writes[first].wait()?;
        assert_pending(&fills[1]);
        drop(stalls);
        runtime.synchronize()?;
        [(edge, 3), (across, 4), (last, 5)].iter().for_each(|(part, value)| assert_holds(&a, part, *value));
    }
    Ok(())
}

fn rmm_24_allocation_ignores_an_unrelated_stall(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 2)?;
    let [stalled, held, a, b] = streams(&runtime, ["stalled", "held", "a", "b"]);
    let (open, gate) = runtime.timeline("gate", 0)?;
    let (own, x) = (stalled.alloc::<u32>(WORDS)?, a.alloc::<u32>(WORDS)?);
    let stall = fixture.stall_as(stalled.op("stall").write(&own))?;
    held.wait(&gate, 1)?;
    a.fill(&x, 1)?;
    drop(x);
    assert_holds(&b, &filled(&b, 24)?, 24);
    assert_fails(b.alloc::<u32>(2 * WORDS), OutOfMemory, &[]);
    stall.release();
    Ok(open.signal(1)?)
}
