//! Streams: priorities, borrowing, dropping, back-pressure and time.

use std::thread;
use std::time::Duration;

use tidelock::ErrorKind::InvalidArgument;
use tidelock::{Result, StreamOptions};
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(priorities_are_clamped_and_order_nothing),
        scenario!(a_pool_lends_each_stream_to_one_borrower),
        scenario!(a_borrower_never_inherits_held_work_or_a_failure),
        scenario!(a_dropped_stream_finishes_its_work),
        scenario!(a_new_stream_is_not_mistaken_for_an_old_one),
        scenario!(the_limit_on_streams_counts_only_live_ones).on(SIMS).once(),
        scenario!(back_pressure_blocks_only_the_submitter),
        scenario!(held_work_does_not_count_and_a_signal_never_blocks),
        scenario!(a_limit_of_one_still_makes_progress),
        scenario!(timestamps_compare_across_streams_and_wait_for_held_work),
        scenario!(timestamps_measure_the_devices_time).on(SIMS),
        scenario!(a_thread_waiting_in_the_driver_stops_nobody),
        scenario!(back_pressure_reaches_a_stream_behind_a_full_one),
    ]
}

fn priorities_are_clamped_and_order_nothing(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [urgent, lax] = [i32::MIN, i32::MAX]
        .map(|priority| runtime.stream_with("stream", StreamOptions::new().priority(priority)));
    let (urgent, lax) = (urgent?, lax?);
    for (value, (slow, quick)) in (1..).zip([(&urgent, &lax), (&lax, &urgent)]) {
        let stall = fixture.stall(slow)?;
        let x = slow.upload([value; WORDS])?;
        quick.op("unrelated").submit()?.wait()?;
        let result = quick.download(&x)?;
        assert_pending(result.completion());
        stall.release();
        assert_all(&result.wait()?, value);
    }
    Ok(())
}

fn a_pool_lends_each_stream_to_one_borrower(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let pool = runtime.stream_pool("request", StreamOptions::new());
    let (first, second) = (pool.borrow()?, pool.borrow()?);
    let stall = fixture.stall(&first)?;
    assert_holds(&second, &filled(&second, 1)?, 1);
    drop((stall, first, second));
    on_threads(2, |number| {
        for _ in 0..20 {
            let stream = pool.borrow()?;
            assert_holds(&stream, &filled(&stream, number)?, number);
        }
        Ok(())
    });
    assert_eq!((runtime.stats().live_streams, pool.borrow()?.name()), (2, "request"));
    drop(pool);
    runtime.synchronize()?;
    assert_eq!(runtime.stats().live_streams, 0);
    Ok(())
}

fn a_borrower_never_inherits_held_work_or_a_failure(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (pool, (_open, gate)) =
        (runtime.stream_pool("request", StreamOptions::new()), runtime.timeline("gate", 0)?);
    let held = pool.borrow()?.wait(&gate, 1)?;
    pool.borrow()?.op("another request's").run(|_| Err(code(1)))?;
    let stream = pool.borrow()?;
    assert_holds(&stream, &filled(&stream, 1)?, 1);
    stream.synchronize()?;
    assert!(!held.is_done()?);
    Ok(())
}

fn a_dropped_stream_finishes_its_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [dropped, kept] = streams(&runtime, ["dropped", "kept"]);
    let (x, y, (open, gate)) = (kept.alloc(WORDS)?, kept.alloc(WORDS)?, runtime.timeline("gate", 0)?);
    let stall = fixture.stall(&dropped)?;
    let issued = dropped.fill(&x, 1)?;
    dropped.op("held").wait(&gate, 1).copy(&x, &y)?;
    drop(dropped);
    assert_pending(&issued);
    assert_eq!(runtime.stats().live_streams, 2);
    open.signal(1)?;
    let result = kept.download(&y)?;
    stall.release();
    assert_all(&result.wait()?, 1);
    runtime.synchronize()?;
    assert_eq!(runtime.stats().live_streams, 1);
    Ok(())
}

fn a_new_stream_is_not_mistaken_for_an_old_one(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let reader = runtime.stream("reader")?;
    let (x, mut earlier) = (reader.alloc(WORDS)?, Vec::new());
    for value in 0..4 {
        let brief = runtime.stream("brief")?;
        let stall = fixture.stall(&brief)?;
        let fill = brief.fill(&x, value)?;
        drop(brief);
        let result = reader.download(&x)?;
        assert_pending(result.completion());
        assert!(earlier.iter().all(|old: &tidelock::Completion| matches!(old.is_done(), Ok(true))));
        stall.release();
        assert_all(&result.wait()?, value);
        runtime.synchronize()?;
        earlier.push(fill);
    }
    Ok(())
}

fn the_limit_on_streams_counts_only_live_ones(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let mut all = (0..4096).map(|_| runtime.stream("one of many")).collect::<Result<Vec<_>>>()?;
    assert_refused(&runtime, InvalidArgument, "4096", || runtime.stream("one too many"));
    for _ in 0..10 {
        all.pop().expect("there are many").op("work").submit()?.wait()?;
        all.push(runtime.stream("another")?);
    }
    Ok(())
}

fn back_pressure_blocks_only_the_submitter(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(4))?;
    let [full, free] = streams(&runtime, ["full", "free"]);
    let (x, submitted) = (full.alloc(WORDS)?, Calls::default());
    let stall = fixture.stall(&full)?;
    let first = full.fill(&x, 0)?;
    let submit = || (1..=20).try_for_each(|value| full.fill(&x, value).map(|_| _ = submitted.note()));
    meanwhile(submit, || -> Outcome {
        while submitted.count() < 2 {
            thread::yield_now();
        }
        assert_pending(&first);
        assert_holds(&free, &filled(&free, 1)?, 1);
        assert_eq!((submitted.count(), runtime.stats().in_flight), (2, 4));
        stall.release();
        Ok(())
    })?;
    assert_holds(&free, &x, 20);
    Ok(())
}

fn held_work_does_not_count_and_a_signal_never_blocks(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(2))?;
    let (stream, (open, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let (x, stall) = (stream.alloc(WORDS)?, fixture.stall(&stream)?);
    stream.wait(&gate, 1)?;
    let last = (1..=50).map(|value| stream.fill(&x, value)).collect::<Result<Vec<_>>>()?.remove(49);
    open.signal(1)?;
    assert!(!last.is_done()?);
    assert_eq!((runtime.stats().in_flight, runtime.stats().held), (2, 50));
    stall.release();
    block_on(last)?;
    assert_holds(&stream, &x, 50);
    Ok(())
}

fn a_limit_of_one_still_makes_progress(fixture: &Fixture) -> Outcome {
    let streams = streams(&fixture.runtime_with(|builder| builder.max_in_flight(1))?, ["a", "b"]);
    let (x, y) = (filled(&streams[0], 0)?, filled(&streams[1], 0)?);
    for (value, stream) in (1..=30).zip(streams.iter().cycle()) {
        stream.copy(&x, &y)?;
        stream.fill(&x, value)?;
    }
    assert_holds(&streams[0], &y, 29);
    Ok(())
}

fn timestamps_compare_across_streams_and_wait_for_held_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, (open, gate)) = (a.alloc::<u32>(1 << 16)?, runtime.timeline("gate", 0)?);
    let start = a.timestamp()?;
    a.op("work").wait(&gate, 1).fill(&x, 1)?;
    b.op("follow").read(&x).submit()?;
    let end = b.timestamp()?;
    drop((a, b));
    let elapsed = meanwhile(|| open.signal(1), || end.duration_since(&start))?;
    assert!(!elapsed.is_zero());
    assert_eq!(end.duration_since(&start)?, elapsed);
    Ok(())
}

fn timestamps_measure_the_devices_time(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let hour = Duration::from_secs(3600);
    let start = stream.timestamp()?;
    kernels::nothing(stream.op("long").takes(hour))?;
    assert!(stream.timestamp()?.duration_since(&start)? >= hour);
    Ok(())
}

fn a_thread_waiting_in_the_driver_stops_nobody(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [stalled, free] = streams(&runtime, ["stalled", "free"]);
    let (x, stall) = (filled(&free, 0)?, fixture.stall(&stalled)?);
    let helper = || {
        assert_holds(&free, &filled(&free, 1)?, 1);
        runtime.trim()?;
        stalled.fill(&x, 2).inspect(|_| stall.release())
    };
    meanwhile(helper, || stalled.synchronize())?;
    assert_holds(&free, &x, 2);
    Ok(())
}

/// Nothing here waits for a signal, so nothing is an excuse for the host to run ahead without limit (P3).
fn back_pressure_reaches_a_stream_behind_a_full_one(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(4))?;
    let [full, behind] = streams(&runtime, ["full", "behind"]);
    let (x, (open, gate)) = (filled(&full, 0)?, runtime.timeline("gate", 0)?);
    let stall = fixture.stall(&full)?;
    full.wait(&gate, 1)?;
    (0..8).try_for_each(|value| full.fill(&x, value).map(drop))?;
    open.signal(1)?;
    let submit =
        || (0..200).try_fold(0, |most, value| behind.fill(&x, value).map(|_| runtime.stats().held.max(most)));
    let most_held = meanwhile(|| stall.release(), submit)?;
    assert!(most_held <= 32, "{most_held} operations were held");
    assert_holds(&full, &x, 199);
    Ok(())
}
