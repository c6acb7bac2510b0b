//! IREE's queue submission tests. Its queues reorder batches, so each batch here has a stream to itself.

use tidelock::Wait;
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(iree_q1_no_work_still_signals),
        scenario!(iree_q2_work_signals_when_it_ends),
        scenario!(iree_q3_work_behind_a_host_signal),
        scenario!(iree_q4_the_consumer_comes_first),
        scenario!(iree_q5_a_late_producer_frees_two_batches),
        scenario!(iree_q6_buffers_dropped_while_work_is_held),
        scenario!(iree_q7_several_waits_and_signals),
        scenario!(iree_q8_all_of_a_host_and_a_device_signal),
        scenario!(iree_q9_any_ended_by_the_device),
        scenario!(iree_q10_any_ended_by_the_host),
        scenario!(iree_q11_a_chain_submitted_in_reverse),
        scenario!(iree_q12_two_consumers_of_one_of_two_producers),
        scenario!(iree_q13_one_signal_passes_two_values),
        scenario!(iree_q14_the_device_signal_is_not_enough),
        scenario!(iree_q15_one_batch_feeds_streams_and_threads),
        scenario!(iree_q16_a_wait_for_a_passed_value),
        scenario!(iree_q17_a_signal_that_skips_the_value),
        scenario!(iree_q18_a_failed_wait_fails_the_signal),
    ]
}

fn iree_q1_no_work_still_signals(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (signaller, done) = runtime.timeline("done", 0)?;
    runtime.stream("batch")?.signal(&signaller, 1)?;
    done.wait(1)?;
    assert_eq!(done.value()?, 1);
    Ok(())
}

fn iree_q2_work_signals_when_it_ends(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, done)) = (runtime.stream("batch")?, runtime.timeline("done", 0)?);
    let x = filled(&stream, 0)?;
    let stall = fixture.stall(&stream)?;
    let work = stream.op("work").signal(&signaller, 1).fill(&x, 2)?;
    assert_stays_at(&done, 0);
    stall.release();
    done.wait(1)?;
    assert!(work.is_done()?);
    assert_holds(&stream, &x, 2);
    Ok(())
}

fn iree_q3_work_behind_a_host_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (open, gate)) = (runtime.stream("batch")?, runtime.timeline("gate", 0)?);
    let x = stream.alloc(WORDS)?;
    assert_pending(&stream.op("gated").wait(&gate, 1).fill(&x, 3)?);
    assert_eq!((runtime.stats().fills, runtime.stats().held), (0, 1));
    open.signal(1)?;
    assert_holds(&stream, &x, 3);
    Ok(())
}

fn iree_q4_the_consumer_comes_first(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, consumer] = streams(&runtime, ["producer", "consumer"]);
    let (signaller, ready) = runtime.timeline("ready", 0)?;
    let consumed = consumer.wait(&ready, 1)?;
    assert_pending(&consumed);
    let stall = fixture.stall(&producer)?;
    producer.signal(&signaller, 1)?;
    assert_pending(&consumed);
    stall.release();
    Ok(consumed.wait()?)
}

fn iree_q5_a_late_producer_frees_two_batches(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, producer] = streams(&runtime, ["a", "b", "producer"]);
    let (signaller, ready) = runtime.timeline("ready", 0)?;
    let waits = [a.wait(&ready, 1)?, b.wait(&ready, 2)?];
    // On a waiter's own stream the signal would come after the wait (P12), so it frees nothing.
    a.signal(&signaller, 4)?;
    waits.iter().for_each(assert_pending);
    producer.signal(&signaller, 3)?;
    waits.iter().try_for_each(|wait| wait.wait())?;
    Ok(ready.wait(4)?)
}

fn iree_q6_buffers_dropped_while_work_is_held(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [batch, other] = streams(&runtime, ["batch", "other"]);
    let (open, gate) = runtime.timeline("gate", 0)?;
    let (source, target) = (filled(&other, 6)?, other.alloc(WORDS)?);
    batch.op("copy").wait(&gate, 1).copy(&source, &target)?;
    let result = batch.download(&target)?;
    drop((source, target));
    let squatters = [filled(&other, 1)?, filled(&other, 1)?];
    open.signal(1)?;
    assert_all(&result.wait()?, 6);
    squatters.iter().for_each(|squatter| assert_holds(&other, squatter, 1));
    Ok(())
}

fn iree_q7_several_waits_and_signals(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_a, a), (signal_b, b), (signal_c, c), (signal_d, d)] =
        timelines(&runtime, ["a", "b", "c", "d"]);
    let stream = runtime.stream("batch")?;
    stream.op("batch").wait(&a, 1).wait(&b, 1).signal(&signal_c, 1).signal(&signal_d, 2).submit()?;
    signal_b.signal(1)?;
    assert_stays_at(&c, 0);
    signal_a.signal(1)?;
    Wait::all(&[(&c, 1), (&d, 2)]).wait()?;
    assert_eq!([c.value()?, d.value()?], [1, 2]);
    Ok(())
}

fn iree_q8_all_of_a_host_and_a_device_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_host, host), (signal_device, device)] = timelines(&runtime, ["host", "device"]);
    let stream = runtime.stream("batch")?;
    let stall = fixture.stall(&stream)?;
    stream.signal(&signal_device, 1)?;
    let helper = || {
        signal_host.signal(1).unwrap();
        assert_stays_at(&device, 0);
        stall.release();
    };
    let waiter =
        || Wait::all(&[(&host, 1), (&device, 1)]).wait().and_then(|_| Ok([host.value()?, device.value()?]));
    assert_eq!(meanwhile(helper, waiter)?, [1, 1]);
    Ok(())
}

fn iree_q9_any_ended_by_the_device(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(_signal_host, host), (signal_device, device)] = timelines(&runtime, ["host", "device"]);
    let stream = runtime.stream("batch")?;
    let stall = fixture.stall(&stream)?;
    stream.signal(&signal_device, 1)?;
    assert_eq!(meanwhile(|| stall.release(), || Wait::any(&[(&host, 1), (&device, 1)]).wait())?, 1);
    assert_eq!([host.value()?, device.value()?], [0, 1]);
    Ok(())
}

fn iree_q10_any_ended_by_the_host(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_host, host), (signal_device, device)] = timelines(&runtime, ["host", "device"]);
    let stream = runtime.stream("batch")?;
    let _stall = fixture.stall(&stream)?;
    stream.signal(&signal_device, 1)?;
    assert_eq!(meanwhile(|| signal_host.signal(1), || Wait::any(&[(&device, 1), (&host, 1)]).wait())?, 1);
    assert_eq!([host.value()?, device.value()?], [1, 0]);
    Ok(())
}

/// A query after a wait must show what the wait saw (P4).
fn iree_q11_a_chain_submitted_in_reverse(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [first, second] = streams(&runtime, ["first", "second"]);
    let [(signal_a, a), (signal_b, b)] = timelines(&runtime, ["a", "b"]);
    for round in 1..=50 {
        second.op("second").wait(&a, round).signal(&signal_b, round).submit()?;
        assert_eq!([a.value()?, b.value()?], [round - 1; 2]);
        first.signal(&signal_a, round)?;
        for timeline in [&a, &b] {
            timeline.wait(round)?;
            assert_eq!(timeline.value()?, round);
        }
    }
    Ok(())
}

fn iree_q12_two_consumers_of_one_of_two_producers(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_wanted, wanted), (signal_other, other)] = timelines(&runtime, ["wanted", "other"]);
    let consumers = timelines(&runtime, ["left", "right"]);
    for (signaller, _) in &consumers {
        runtime.stream("consumer")?.op("consume").wait(&wanted, 1).signal(signaller, 1).submit()?;
    }
    runtime.stream("other producer")?.signal(&signal_other, 1)?;
    other.wait(1)?;
    consumers.iter().for_each(|(_, done)| assert_stays_at(done, 0));
    runtime.stream("producer")?.signal(&signal_wanted, 1)?;
    Ok(consumers.iter().try_for_each(|(_, done)| done.wait(1))?)
}

fn iree_q13_one_signal_passes_two_values(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    let (one, two, four) = (a.wait(&timeline, 1)?, b.wait(&timeline, 2)?, c.wait(&timeline, 4)?);
    runtime.stream("producer")?.signal(&signaller, 3)?;
    one.wait().and(two.wait())?;
    assert_pending(&four);
    Ok(())
}

fn iree_q14_the_device_signal_is_not_enough(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, consumer] = streams(&runtime, ["producer", "consumer"]);
    let [(signal_host, host), (signal_device, device)] = timelines(&runtime, ["host", "device"]);
    let both = consumer.op("both").wait(&device, 1).wait(&host, 1).submit()?;
    producer.signal(&signal_device, 1)?.wait()?;
    assert_pending(&both);
    signal_host.signal(1)?;
    Ok(both.wait()?)
}

fn iree_q15_one_batch_feeds_streams_and_threads(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, consumer] = streams(&runtime, ["producer", "consumer"]);
    let [(signal_a, a), (signal_b, b), (signal_c, c)] = timelines(&runtime, ["a", "b", "c"]);
    consumer.op("consume").wait(&a, 1).signal(&signal_c, 1).submit()?;
    meanwhile(
        || producer.op("produce").signal(&signal_a, 1).signal(&signal_b, 1).submit(),
        || on_threads(3, |number| [&a, &b, &c][number as usize].wait(1)),
    );
    assert_eq!([a.value()?, b.value()?, c.value()?], [1; 3]);
    Ok(())
}

fn iree_q16_a_wait_for_a_passed_value(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (_signaller, timeline) = runtime.timeline("t", 2)?;
    runtime.stream("batch")?.wait(&timeline, 1)?.wait()?;
    assert_eq!(runtime.stats().waits, 0);
    Ok(())
}

fn iree_q17_a_signal_that_skips_the_value(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    let wait = runtime.stream("batch")?.wait(&timeline, 1)?;
    assert!(!wait.is_done()?);
    signaller.signal(2)?;
    Ok(wait.wait()?)
}

fn iree_q18_a_failed_wait_fails_the_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_before, before), (signal_after, after)] = timelines(&runtime, ["before", "after"]);
    runtime.stream("batch")?.op("batch").wait(&before, 1).signal(&signal_after, 1).submit()?;
    signal_before.fail(code(18));
    assert_code(after.wait(1), 18);
    assert_code(after.value(), 18);
    Ok(())
}
