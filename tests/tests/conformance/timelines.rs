//! Timelines beyond IREE's tests: the edges of the range, many waits, abandonment, and promised buffers.

use tidelock::ErrorKind::{Abandoned, InvalidArgument};
use tidelock::{Result, Wait};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_whole_range_works_from_host_and_stream),
        scenario!(a_signal_must_rise),
        scenario!(a_higher_signal_follows_a_lower_one),
        scenario!(a_hundred_waits_on_one_operation),
        scenario!(an_issued_signal_needs_no_trip_through_the_host),
        scenario!(held_work_keeps_its_order_and_holds_only_its_dependents),
        scenario!(no_wait_outlives_the_last_signaller),
        scenario!(a_drop_alone_wakes_whoever_waits_behind_it),
        scenario!(a_submitted_signal_outlives_its_handles),
        scenario!(threads_fill_one_promise),
        scenario!(a_write_to_a_promised_buffer_follows_the_chunks),
        scenario!(a_promise_in_recycled_memory_follows_the_last_owner),
        scenario!(a_broken_promise_fails_its_users_now_and_later),
        scenario!(a_host_signal_can_overtake_a_held_one),
        scenario!(signals_can_be_submitted_in_falling_order),
        scenario!(a_failure_spares_the_values_before_it),
        scenario!(a_promised_buffer_keeps_its_memory_and_can_be_frozen),
        scenario!(one_promise_does_not_hold_up_another),
    ]
}

fn the_whole_range_works_from_host_and_stream(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    for from_host in [true, false] {
        let (signaller, timeline) = runtime.timeline("t", 0)?;
        let values = [(1 << 31) - 1, 1 << 31, 1 << 32, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX];
        for (value, wait) in values.map(|value| (value, b.wait(&timeline, value))) {
            let wait = wait?;
            assert!(!wait.is_done()?, "{value} came early");
            if from_host { signaller.signal(value) } else { a.signal(&signaller, value).map(drop) }?;
            wait.wait()?;
            assert_eq!(timeline.value()?, value);
        }
        assert_fails(signaller.signal(u64::MAX), InvalidArgument, &["already"]);
    }
    let (_, full) = runtime.timeline("full", u64::MAX)?;
    Ok(a.wait(&full, u64::MAX)?.wait()?)
}

fn a_signal_must_rise(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, held] = streams(&runtime, ["a", "held"]);
    let ((signaller, timeline), (open, gate)) = (runtime.timeline("t", 5)?, runtime.timeline("gate", 0)?);
    for value in [0, 5] {
        let phrase = format!("cannot signal `t` to {value}");
        assert_refused(&runtime, InvalidArgument, &phrase, || signaller.signal(value));
        assert_refused(&runtime, InvalidArgument, &phrase, || a.signal(&signaller, value));
    }
    let stall = fixture.stall(&a)?;
    a.signal(&signaller, 7)?;
    assert_refused(&runtime, InvalidArgument, "to 6", || signaller.signal(6));
    held.op("held").wait(&gate, 1).signal(&signaller, 9).submit()?;
    assert_refused(&runtime, InvalidArgument, "to 9", || a.signal(&signaller, 9));
    // The good half of a refused operation must leave no trace.
    assert_refused(&runtime, InvalidArgument, "to 2", || {
        a.op("both").signal(&open, 1).signal(&signaller, 2).submit()
    });
    stall.release();
    open.signal(1)?;
    Ok(timeline.wait(9)?)
}

fn a_higher_signal_follows_a_lower_one(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [slow, quick] = streams(&runtime, ["slow", "quick"]);
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    let stall = fixture.stall(&slow)?;
    slow.signal(&signaller, 1)?;
    quick.signal(&signaller, 2)?;
    assert_stays_at(&timeline, 0);
    stall.release();
    Ok(timeline.wait(2)?)
}

fn a_hundred_waits_on_one_operation(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [consumer, producers @ ..] = streams(&runtime, ["consumer", "a", "b", "c"]);
    let all = (0..100).map(|_| runtime.timeline("t", 0)).collect::<Result<Vec<_>>>()?;
    let pairs: Vec<_> = all.iter().map(|(_, timeline)| (timeline, 1)).collect();
    let joined =
        pairs.iter().fold(consumer.op("join"), |op, &(timeline, value)| op.wait(timeline, value)).submit()?;
    all[77].0.signal(1)?;
    assert_eq!(Wait::any(&pairs).wait()?, 77);
    for at in (0..100).filter(|&at| at != 77 && at != 50) {
        producers[at % 3].signal(&all[at].0, 1)?;
    }
    assert_pending(&joined);
    meanwhile(|| all[50].0.signal(1), || Wait::all(&pairs).wait())?;
    Ok(joined.wait()?)
}

fn an_issued_signal_needs_no_trip_through_the_host(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, consumer] = streams(&runtime, ["producer", "consumer"]);
    let (x, (signaller, ready)) = (consumer.alloc(WORDS)?, runtime.timeline("ready", 0)?);
    let fill = consumer.op("consume").wait(&ready, 1).fill(&x, 1)?;
    let stall = fixture.stall(&producer)?;
    producer.signal(&signaller, 1)?;
    let stats = runtime.stats();
    assert_eq!((stats.held, stats.fills, stats.waits), (0, 1, 1));
    assert_pending(&fill);
    stall.release();
    assert_holds(&consumer, &x, 1);
    Ok(())
}

fn held_work_keeps_its_order_and_holds_only_its_dependents(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [gated, dependent, free] = streams(&runtime, ["gated", "dependent", "free"]);
    let (x, y, (open, gate)) = (filled(&free, 0)?, filled(&free, 0)?, runtime.timeline("gate", 0)?);
    gated.op("first").wait(&gate, 1).fill(&x, 1)?;
    gated.copy(&x, &y)?;
    dependent.fill(&x, 2)?;
    assert_eq!(runtime.stats().held, 3);
    assert_holds(&free, &filled(&free, 3)?, 3);
    open.signal(1)?;
    assert_holds(&free, &x, 2);
    assert_holds(&free, &y, 1);
    Ok(())
}

/// P9.
fn no_wait_outlives_the_last_signaller(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, timeline)) = (runtime.stream("stream")?, runtime.timeline("frames", 1)?);
    let (spare, wait) = (signaller.clone(), stream.wait(&timeline, 2)?);
    drop(signaller);
    assert_pending(&wait);
    assert_fails(meanwhile(|| drop(spare), || timeline.wait(2)), Abandoned, &["`frames`", "2"]);
    assert_fails(wait.wait(), Abandoned, &["`frames`"]);
    assert_fails(stream.wait(&timeline, 3)?.wait(), Abandoned, &[]);
    stream.wait(&timeline, 1)?.wait()?;
    assert_eq!(timeline.value()?, 1);
    Ok(())
}

fn a_drop_alone_wakes_whoever_waits_behind_it(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let [(signal_first, first), (signal_second, second)] = timelines(&runtime, ["first", "second"]);
    a.op("relay").wait(&first, 1).signal(&signal_second, 1).submit()?;
    let end = b.wait(&second, 1)?;
    assert_fails(meanwhile(|| drop(signal_first), || end.wait()), Abandoned, &["`first`"]);
    Ok(())
}

fn a_submitted_signal_outlives_its_handles(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let [(open, gate), (signaller, timeline)] = timelines(&runtime, ["gate", "t"]);
    a.op("held").wait(&gate, 1).signal(&signaller, 5).submit()?;
    let (within, beyond) = (b.wait(&timeline, 5)?, c.wait(&timeline, 6)?);
    drop((signaller, timeline));
    assert_fails(beyond.wait(), Abandoned, &[]);
    assert_pending(&within);
    open.signal(1)?;
    within.wait()?;
    assert_eq!(runtime.stats().live_timelines, 1);
    Ok(())
}

fn threads_fill_one_promise(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (promise, buffer) = stream.promise::<u32>(400)?;
    let result = stream.download(&buffer)?;
    on_threads(4, |number| {
        let mut starts = (number * 10..400).step_by(40).collect::<Vec<_>>().into_iter().rev();
        starts.try_for_each(|start| promise.write(start as usize, &Vec::from_iter(start..start + 10)))
    });
    assert_eq!(meanwhile(|| promise.finish(), || result.wait())?, Vec::from_iter(0..400));
    Ok(())
}

fn a_write_to_a_promised_buffer_follows_the_chunks(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (promise, buffer) = stream.promise::<u32>(4)?;
    promise.write(0, &[1, 1])?;
    stream.fill(&buffer.slice(1..3)?, 2)?;
    promise.write(2, &[3, 3])?;
    promise.finish()?;
    assert_eq!(read(&stream, &buffer)?, [1, 2, 2, 3]);
    Ok(())
}

fn a_promise_in_recycled_memory_follows_the_last_owner(fixture: &Fixture) -> Outcome {
    let [old, new] = streams(&with_blocks(fixture, 1)?, ["old", "new"]);
    let stall = fixture.stall(&old)?;
    old.fill(&old.alloc(WORDS)?, 1u32)?;
    let (promise, buffer) = old.promise(WORDS)?;
    promise.write(0, &[2; WORDS])?;
    promise.finish()?;
    let result = new.download(&buffer)?;
    assert_pending(result.completion());
    stall.release();
    assert_all(&result.wait()?, 2);
    Ok(())
}

fn a_broken_promise_fails_its_users_now_and_later(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    for ending in ["fail", "drop", "finish early"] {
        let ((promise, buffer), copy) = (a.promise::<u32>(4)?, a.alloc(4)?);
        a.copy(&buffer, &copy)?;
        promise.write(0, &[1, 2])?;
        let (kind, phrase) = match ending {
            "fail" => {
                promise.fail(code(1));
                (tidelock::ErrorKind::Other, "code 1")
            }
            "drop" => {
                drop(promise);
                (Abandoned, file!())
            }
            _ => (assert_fails(promise.finish(), InvalidArgument, &[]).kind(), "2..4 never written"),
        };
        assert_fails(read(&b, &copy), kind, &[phrase]);
        assert_fails(read(&b, &buffer), kind, &[phrase]);
    }
    Ok(())
}

fn a_host_signal_can_overtake_a_held_one(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [held, waiter] = streams(&runtime, ["held", "waiter"]);
    let [(open, gate), (signaller, timeline)] = timelines(&runtime, ["gate", "t"]);
    let late = held.op("late").wait(&gate, 1).signal(&signaller, 5).submit()?;
    let wait = waiter.wait(&timeline, 5)?;
    signaller.signal(9)?;
    wait.wait()?;
    open.signal(1)?;
    late.wait()?;
    assert_eq!(timeline.value()?, 9);
    Ok(())
}

fn signals_can_be_submitted_in_falling_order(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    for value in (1..=40).rev() {
        runtime.stream("stage")?.op("stage").wait(&timeline, value).signal(&signaller, value + 1).submit()?;
    }
    assert_stays_at(&timeline, 0);
    signaller.signal(1)?;
    Ok(timeline.wait(41)?)
}

fn a_failure_spares_the_values_before_it(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, early, late] = streams(&runtime, ["producer", "early", "late"]);
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    let stall = fixture.stall(&producer)?;
    producer.signal(&signaller, 1)?;
    producer.op("fails").signal(&signaller, 2).run(|_| Err(code(2)))?;
    let (first, second) = (early.wait(&timeline, 1)?, late.wait(&timeline, 2)?);
    assert_pending(&first);
    stall.release();
    first.wait().and(timeline.wait(1))?;
    assert_code(second.wait(), 2);
    assert_code(timeline.wait(3), 2);
    Ok(())
}

fn a_promised_buffer_keeps_its_memory_and_can_be_frozen(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&with_blocks(fixture, 1)?, ["a", "b"]);
    let (promise, weights) = a.promise::<u32>(WORDS)?;
    let result = b.download(&weights)?;
    // A loader freezes what it hands out. If that is accepted, the chunks must still get in.
    let frozen = weights.freeze();
    promise.write(0, &[1; WORDS])?;
    promise.finish()?;
    frozen.or_else(|_| weights.freeze())?;
    assert_holds(&a, &weights, 1);
    drop(weights);
    a.fill(&a.alloc_timeout(WORDS, AGES)?, 2u32)?;
    assert_all(&result.wait()?, 1);
    Ok(())
}

fn one_promise_does_not_hold_up_another(fixture: &Fixture) -> Outcome {
    let [old, a, b] = streams(&with_blocks(fixture, 2)?, ["old", "a", "b"]);
    let (quick_promise, quick) = b.promise(WORDS)?;
    let _stall = fixture.stall_as(old.op("last owner").write(&old.alloc::<u32>(WORDS)?))?;
    let (slow_promise, _slow) = a.promise(WORDS)?;
    for promise in [slow_promise, quick_promise] {
        promise.write(0, &[1; WORDS])?;
        promise.finish()?;
    }
    let result = b.download(&quick)?;
    result.completion().wait_timeout(AGES / 10)?;
    assert_all(&result.wait()?, 1);
    Ok(())
}
