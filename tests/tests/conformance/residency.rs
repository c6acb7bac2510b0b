//! Resident buffers come to the device when they are used, and leave it with their contents when room is needed.

use tidelock::ErrorKind::{Busy, Capturing, InvalidArgument, OutOfMemory};
use tidelock::{Grid, Pool, PoolOptions, Resident, Result, Runtime, Stream, StreamOptions};
use tidelock_tests::kernels::{ADD, AFFINE, STEP};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, scenario};

use crate::support::*;

const REAL_TIME: &[Kind] = &[Kind::OpenCl, Kind::StandIn, Kind::Gpu];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_closure_can_fetch_while_another_thread_waits_for_its_buffers).on(REAL_TIME),
        scenario!(shutdown_ends_a_fetch_that_waits).on(&[Kind::StandIn]),
        scenario!(a_dropped_resident_with_a_held_write_holds_up_no_other),
        scenario!(streaming_waits_for_held_work_that_needs_no_signal),
        scenario!(more_than_fits_keeps_its_contents),
        scenario!(only_what_was_written_is_written_back),
        scenario!(an_overwrite_loads_nothing),
        scenario!(a_home_is_lent_and_gets_the_last_contents),
        scenario!(a_frozen_home_is_shared_and_read_only),
        scenario!(homes_are_made_on_demand_and_need_not_be_pinned),
        scenario!(what_is_held_is_not_evicted),
        scenario!(an_ordinary_allocation_evicts),
        scenario!(a_prefetch_swaps_many_pages_in_two_operations),
        scenario!(a_prefetch_stops_where_the_room_ends),
        scenario!(a_failure_survives_eviction_and_spreads_no_further),
        scenario!(a_graph_keeps_its_residents),
        scenario!(threads_share_a_pool_that_fits_one_launch),
        scenario!(a_resident_stays_on_its_own_device).devices(2),
    ]
}

const GRID: Grid = Grid::linear(WORDS as u32);

fn setup(runtime: Runtime, blocks: usize) -> Result<(Runtime, Stream, Pool)> {
    let pool = runtime.pool("pool", 0, PoolOptions::new().budget(blocks * BLOCK))?;
    Ok((runtime.clone(), runtime.stream("stream")?, pool))
}

/// Residents that hold 0, 1, 2 and so on, in one host buffer.
fn numbered(runtime: &Runtime, pool: &Pool, count: usize) -> Result<Vec<Resident<u32>>> {
    let host = runtime.host_buffer(count * WORDS)?;
    host.with_mut(|words| (0..).zip(words.chunks_mut(WORDS)).for_each(|(value, words)| words.fill(value)))?;
    (0..count).map(|index| pool.resident(&host.slice(index * WORDS..(index + 1) * WORDS)?)).collect()
}

fn add_to(stream: &Stream, words: &Resident<u32>, plus: u32) -> Result<()> {
    // SAFETY: The kernel reads and writes all the words.
    unsafe { stream.launch(&STEP, GRID, (words.write(), WORDS as u32, 1u32, plus)) }.map(drop)
}

fn sum(stream: &Stream, [a, b, sum]: [&Resident<u32>; 3]) -> Result<()> {
    // SAFETY: The kernel reads all of two, and writes all of the third.
    unsafe { stream.launch(&ADD, GRID, (a.read(), b.read(), sum.overwrite(), WORDS as u32)) }.map(drop)
}

#[track_caller]
fn assert_has(stream: &Stream, resident: &Resident<u32>, value: u32) {
    assert_holds(stream, &resident.buffer().unwrap(), value);
}

fn more_than_fits_keeps_its_contents(fixture: &Fixture) -> Outcome {
    let (runtime, first, pool) = setup(fixture.runtime()?, 3)?;
    let (all, both) = (numbered(&runtime, &pool, 10)?, [first, runtime.stream("second")?]);
    for (turn, resident) in all.iter().cycle().take(30).enumerate() {
        add_to(&both[turn % 3 % 2], resident, 100)?;
    }
    (300..).zip(&all).for_each(|(value, resident)| assert_has(&both[0], resident, value));
    assert_eq!(pool.stats().peak_reserved_bytes, 3 * BLOCK);
    Ok(())
}

fn only_what_was_written_is_written_back(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 1)?;
    let all = numbered(&runtime, &pool, 2)?;
    for (value, resident) in [0, 1, 0].map(|index| (index as u32, &all[index])) {
        assert_has(&stream, resident, value);
    }
    assert_eq!((pool.stats().loaded_bytes, pool.stats().written_back_bytes), (3 * BLOCK as u64, 0));
    stream.fill(&all[0].buffer()?.slice(..1)?, 9)?;
    assert_has(&stream, &all[1], 1);
    assert_eq!(pool.stats().written_back_bytes, BLOCK as u64);
    assert_eq!(read(&stream, &all[0].buffer()?)?[..2], [9, 0]);
    Ok(())
}

fn an_overwrite_loads_nothing(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 3)?;
    let all = numbered(&runtime, &pool, 4)?;
    sum(&stream, [&all[1], &all[2], &all[0]])?;
    assert_eq!(pool.stats().loaded_bytes, 2 * BLOCK as u64);
    // One that is refused has not replaced the contents after all.
    assert!(
        stream
            .op("refused")
            .access(all[3].overwrite())
            .signal(&runtime.timeline("t", 1)?.0, 1)
            .submit()
            .is_err()
    );
    [0, 3].into_iter().for_each(|index| assert_has(&stream, &all[index], 3));
    Ok(())
}

fn a_home_is_lent_and_gets_the_last_contents(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 1)?;
    let home = runtime.host_buffer::<u32>(WORDS)?.named("state");
    let resident = pool.resident(&home)?;
    add_to(&stream, &resident, 5)?;
    assert_fails(home.with(|_| ()), Busy, &["`state`", "home of a resident"]);
    assert_fails(pool.resident(&home.slice(1..2)?), Busy, &[]);
    drop(resident);
    Ok(home.with(|words| assert_all(words, 5))?)
}

fn a_frozen_home_is_shared_and_read_only(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let home = runtime.register(vec![4u32; WORDS])?;
    let both = [pool.resident(&home)?.named("weights"), pool.resident(&home)?];
    assert_fails(add_to(&stream, &both[0], 1), InvalidArgument, &["`weights`", "frozen"]);
    both.iter().for_each(|resident| assert_has(&stream, resident, 4));
    Ok(home.with(|words| assert_all(words, 4))?)
}

fn homes_are_made_on_demand_and_need_not_be_pinned(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) =
        setup(fixture.runtime_with(|builder| builder.pinned_budget(2 * BLOCK))?, 2)?;
    let all = (0..6).map(|_| pool.alloc_resident::<u32>(WORDS)).collect::<Result<Vec<_>>>()?;
    for (value, resident) in (0..).zip(&all) {
        assert_eq!(runtime.pinned_stats().live_bytes, (value as usize).saturating_sub(2).min(2) * BLOCK);
        stream.fill(&resident.buffer()?, value)?;
    }
    (0..).zip(&all).for_each(|(value, resident)| assert_has(&stream, resident, value));
    assert_eq!(runtime.pinned_stats().peak_reserved_bytes, 2 * BLOCK);
    Ok(())
}

fn what_is_held_is_not_evicted(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let all = numbered(&runtime, &pool, 4)?;
    assert_fails(sum(&stream, [&all[0], &all[1], &all[2]]), OutOfMemory, &["pool `pool`", "budget"]);
    assert_fails(pool.alloc_resident::<u32>(3 * WORDS), OutOfMemory, &["can never fit"]);
    let (kept, (signaller, go)) = (all[0].buffer()?, runtime.timeline("go", 0)?);
    let waiting = runtime.stream("waiting")?;
    waiting.wait(&go, 1)?;
    add_to(&waiting, &all[1], 10)?;
    assert_fails(all[2].buffer(), OutOfMemory, &[]);
    signaller.signal(1)?;
    [(2, 2), (3, 3), (1, 11)].into_iter().for_each(|(index, value)| assert_has(&stream, &all[index], value));
    assert!(all[0].is_on_device() && !all[2].is_on_device());
    assert_holds(&stream, &kept, 0);
    Ok(())
}

fn an_ordinary_allocation_evicts(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let (all, stream) = (numbered(&runtime, &pool, 2)?, stream.with_pool(&pool)?);
    all.iter().try_for_each(|resident| add_to(&stream, resident, 10))?;
    stream.synchronize()?;
    assert_fails(stream.try_alloc::<u32>(WORDS), OutOfMemory, &[]);
    stream.fill(&stream.alloc::<u32>(2 * WORDS)?, 0)?;
    (10..).zip(&all).for_each(|(value, resident)| assert_has(&stream, resident, value));
    stream.try_alloc::<u32>(WORDS)?;
    Ok(())
}

fn a_prefetch_swaps_many_pages_in_two_operations(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 50)?;
    let all = numbered(&runtime, &pool, 100)?;
    all[..50].iter().try_for_each(|page| add_to(&stream, page, 1000))?;
    let before = runtime.stats().operations;
    pool.prefetch(&all[50..])?;
    assert_eq!(runtime.stats().operations - before, 2);
    assert!(all[50..].iter().all(Resident::is_on_device));
    [(99, 99), (0, 1000), (49, 1049)]
        .into_iter()
        .for_each(|(index, value)| assert_has(&stream, &all[index], value));
    Ok(())
}

fn a_prefetch_stops_where_the_room_ends(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let all = numbered(&runtime, &pool, 4)?;
    pool.prefetch(&all[..3])?;
    pool.prefetch([&all[3], &all[3]])?;
    assert_eq!(all.iter().map(Resident::is_on_device).collect::<Vec<_>>(), [true, true, false, false]);
    assert_has(&stream, &all[3], 3);
    assert!(all[0].is_on_device());
    assert_fails(runtime.pool("other", 0, PoolOptions::new())?.prefetch(&all), InvalidArgument, &["`other`"]);
    Ok(())
}

fn a_failure_survives_eviction_and_spreads_no_further(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let all = numbered(&runtime, &pool, 4)?;
    stream.op("fails").access(all[0].write()).run(|_| Err(code(7)))?;
    add_to(&stream, &all[1], 10)?;
    pool.prefetch(&all[2..])?;
    [2, 3].into_iter().for_each(|index| assert_has(&stream, &all[index], index as u32));
    pool.prefetch(&all[..2])?;
    assert_code(read(&stream, &all[0].buffer()?), 7);
    assert_has(&stream, &all[1], 11);
    stream.fill(&all[0].buffer()?, 5)?;
    [(2, 2), (3, 3), (1, 11), (0, 5)]
        .into_iter()
        .for_each(|(index, value)| assert_has(&stream, &all[index], value));
    Ok(())
}

fn a_graph_keeps_its_residents(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 2)?;
    let all = numbered(&runtime, &pool, 3)?;
    runtime.load(&STEP)?;
    assert_fails(
        runtime.capture("early", &[&stream], || add_to(&stream, &all[0], 1)),
        Capturing,
        &["`buffer()`"],
    );
    let held = all[0].buffer()?;
    let graph = runtime.capture("step", &[&stream], || add_to(&stream, &all[0], 1))?;
    drop(held);
    for index in [1, 2, 1] {
        assert_has(&stream, &all[index], index as u32);
        stream.launch_graph(&graph)?;
    }
    drop(graph);
    drop((all[1].buffer()?, all[2].buffer()?));
    assert!(!all[0].is_on_device());
    assert_has(&stream, &all[0], 3);
    Ok(())
}

fn threads_share_a_pool_that_fits_one_launch(fixture: &Fixture) -> Outcome {
    let (runtime, stream, pool) = setup(fixture.runtime()?, 3)?;
    let all = numbered(&runtime, &pool, 8)?;
    on_threads(4, |thread| {
        let (stream, [a, b]) =
            (runtime.stream("thread")?, [0, 1].map(|side| &all[2 * thread as usize + side]));
        [(a, b), (b, a)].into_iter().cycle().take(40).try_for_each(|(from, to)| {
            // SAFETY: The kernel reads all of one, and writes all of the other.
            unsafe { stream.launch(&AFFINE, GRID, (from.read(), to.overwrite(), WORDS as u32, 1u32, 1u32)) }
                .map(drop)
        })
    });
    (0..8).step_by(2).for_each(|index| assert_has(&stream, &all[index], index as u32 + 40));
    Ok(())
}

fn a_resident_stays_on_its_own_device(fixture: &Fixture) -> Outcome {
    let (runtime, _, pool) = setup(fixture.runtime()?, 1)?;
    let (all, far) =
        (numbered(&runtime, &pool, 1)?, runtime.stream_with("far", StreamOptions::new().device(1))?);
    assert_fails(add_to(&far, &all[0], 1), InvalidArgument, &["device 0", "`far`"]);
    assert_fails(far.with_pool(&pool), InvalidArgument, &["`pool` is on device 0"]);
    assert!(!all[0].is_on_device());
    Ok(())
}

fn pool_of_blocks(runtime: &Runtime, blocks: usize) -> Result<Pool> {
    runtime.pool("pool", 0, PoolOptions::new().budget(blocks * BLOCK))
}

fn a_closure_can_fetch_while_another_thread_waits_for_its_buffers(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let ([ours, theirs], pool) = (streams(&runtime, ["ours", "theirs"]), pool_of_blocks(&runtime, 2)?);
    let [a, b, whole] = [1, 1, 2].map(|blocks| pool.alloc_resident::<u32>(blocks * WORDS).unwrap());
    std::thread::scope(|scope| {
        let mut other = None;
        let ran = ours.op("closure").access(a.write()).run(|_| {
            other = Some(scope.spawn(|| theirs.op("whole").access(whole.write()).submit()));
            std::thread::sleep(10 * MOMENT);
            b.buffer().map(drop)
        });
        ran?.wait()?;
        Ok(other.expect("the closure ran").join().expect("it does not panic")?.wait()?)
    })
}

fn shutdown_ends_a_fetch_that_waits(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, pool) = (runtime.stream("stream")?, pool_of_blocks(&runtime, 2)?);
    let _plain = stream.with_pool(&pool)?.alloc::<u32>(WORDS)?;
    let [a, b] = [(); 2].map(|()| pool.alloc_resident::<u32>(WORDS).unwrap());
    let stall = fixture.stall_as(stream.op("slow").access(a.write()))?;
    std::thread::scope(|scope| {
        let fetch = scope.spawn(|| stream.op("both").access(a.read()).access(b.write()).submit());
        std::thread::sleep(10 * MOMENT);
        scope.spawn(move || {
            std::thread::sleep(10 * MOMENT);
            drop(stall);
        });
        runtime.shutdown(AGES)?;
        assert!(fetch.join().expect("it does not panic").is_err());
        Ok(())
    })
}

fn a_dropped_resident_with_a_held_write_holds_up_no_other(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let ([late, busy], pool) = (streams(&runtime, ["late", "busy"]), pool_of_blocks(&runtime, 3)?);
    let (home, (signaller, gate)) = (runtime.host_buffer::<u32>(WORDS)?, runtime.timeline("gate", 0)?);
    let dropped = pool.resident(&home)?;
    late.op("late").wait(&gate, 1).fill(&dropped.buffer()?, 7)?;
    home.slice(1..1)?.with_mut(|_| ())?;
    drop(dropped);
    let others = [(); 4].map(|()| pool.alloc_resident::<u32>(WORDS).unwrap());
    for other in &others {
        busy.fill(&other.buffer()?, 1)?;
    }
    assert_holds(&busy, &others[0].buffer()?, 1);
    signaller.signal(1)?;
    assert_eq!(home.with(<[u32]>::to_vec)?, [7; WORDS]);
    Ok(())
}

fn streaming_waits_for_held_work_that_needs_no_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, pool) = (runtime.stream("stream")?, pool_of_blocks(&runtime, 2)?);
    let layers = [(); 6].map(|()| pool.alloc_resident::<u32>(WORDS).unwrap());
    stream.op("log").defer(|_| {
        std::thread::sleep(4 * MOMENT);
        Ok(())
    })?;
    for (value, layer) in (0..).zip(&layers) {
        stream.fill(&layer.buffer()?, value)?;
    }
    for (value, layer) in (0..).zip(&layers) {
        assert_holds(&stream, &layer.buffer()?, value);
    }
    Ok(())
}
