//! What chipStar's tests ask of events and streams. Completions and timelines take the place of events, and
//! there is no default stream.

use std::thread;

use tidelock::Result;
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(chipstar_1_launch_and_wait_leaves_nothing_behind).once(),
        scenario!(chipstar_2_two_streams_wait_for_each_other_in_turn),
        scenario!(chipstar_3_an_idle_stream_sees_anothers_write),
        scenario!(chipstar_4_a_wait_is_made_on_the_device),
        scenario!(chipstar_5_marks_behind_slow_work_do_not_block),
        scenario!(chipstar_6_kernel_copy_and_callback_twice),
        scenario!(chipstar_7_events_are_reused_after_a_synchronize),
        scenario!(chipstar_8_a_wait_for_a_finished_mark_is_free),
        scenario!(chipstar_9_exit_with_live_streams_and_waits).in_child(),
        scenario!(chipstar_10_unfinished_work_is_not_done),
        scenario!(chipstar_11_a_long_task_holds_up_no_other_stream),
        scenario!(chipstar_12_a_long_chain_ends_on_a_small_stack).once(),
        scenario!(chipstar_13_one_timeline_signalled_over_and_over).once(),
    ]
}

fn chipstar_1_launch_and_wait_leaves_nothing_behind(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    for _ in 0..4096 {
        kernels::nothing(stream.op("empty"))?;
        stream.synchronize()?;
        let stats = runtime.stats();
        assert!(stats.in_flight == 0 && stats.live_events <= 4, "{stats:?}");
    }
    Ok(())
}

fn chipstar_2_two_streams_wait_for_each_other_in_turn(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let stall = fixture.stall(&a)?;
    let mut mark = a.op("mark").submit()?;
    for stream in [&b, &a, &b, &a, &b] {
        mark = stream.op("mark").after(&mark).submit()?;
    }
    assert_pending(&mark);
    stall.release();
    Ok(mark.wait()?)
}

fn chipstar_3_an_idle_stream_sees_anothers_write(fixture: &Fixture) -> Outcome {
    let [writer, idle] = streams(&fixture.runtime()?, ["writer", "idle"]);
    let flag = filled(&writer, 0)?;
    let stall = fixture.stall(&writer)?;
    let set = writer.fill(&flag, 1)?;
    idle.op("look").read(&flag).submit()?;
    assert!(meanwhile(|| stall.release(), || idle.synchronize().and_then(|()| set.is_done()))?);
    assert_holds(&idle, &flag, 1);
    Ok(())
}

fn chipstar_4_a_wait_is_made_on_the_device(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let stall = fixture.stall(&a)?;
    let barrier = b.op("barrier").after(&a.op("mark").submit()?).submit()?;
    assert_pending(&barrier);
    assert_eq!((runtime.stats().waits, runtime.stats().held), (1, 0));
    stall.release();
    Ok(barrier.wait()?)
}

fn chipstar_5_marks_behind_slow_work_do_not_block(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, timeline)) = (runtime.stream("stream")?, runtime.timeline("t", 0)?);
    let stall = fixture.stall(&stream)?;
    let (signal, stamp) = (stream.signal(&signaller, 1)?, stream.timestamp()?);
    assert_eq!((signal.is_done()?, timeline.value()?), (false, 0));
    stall.release();
    assert!(stamp.duration_since(&stamp)?.is_zero() && signal.is_done()?);
    Ok(())
}

fn chipstar_6_kernel_copy_and_callback_twice(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, calls) = (runtime.stream("stream")?, Calls::default());
    let (x, y) = (filled(&stream, 1)?, stream.alloc(WORDS)?);
    for _ in 0..2 {
        let calls = calls.clone();
        kernels::step(stream.op("step"), &x, 2, 1)?;
        stream.copy(&x, &y)?.on_complete(move |_| _ = calls.note())?;
    }
    runtime.synchronize()?;
    assert_eq!(calls.count(), 2);
    assert_holds(&stream, &y, 7);
    Ok(())
}

fn chipstar_7_events_are_reused_after_a_synchronize(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.precise(true))?;
    let stream = runtime.stream("stream")?;
    let x = stream.alloc(WORDS)?;
    for round in 0..20u32 {
        (0..10).try_for_each(|_| stream.fill(&x, round).map(drop))?;
        stream.synchronize()?;
    }
    let stats = runtime.stats();
    assert!(stats.records >= 200 && stats.live_events <= 20, "{stats:?}");
    Ok(())
}

fn chipstar_8_a_wait_for_a_finished_mark_is_free(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [first, user] = streams(&runtime, ["first", "user"]);
    let mark = first.fill(&first.alloc(WORDS)?, 8u32)?;
    user.op("wait").after(&mark).submit()?;
    user.synchronize()?;
    assert!(mark.is_done()?);
    let waits = runtime.stats().waits;
    runtime.stream("late")?.op("wait").after(&mark).submit()?.wait()?;
    assert_eq!(runtime.stats().waits, waits);
    Ok(())
}

/// The harness fails this unless the process ends with status 0 and makes no late driver call.
fn chipstar_9_exit_with_live_streams_and_waits(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let (x, y) = (filled(&a, 1)?, filled(&b, 2)?);
    for _ in 0..10 {
        a.copy(&x, &y)?;
        b.copy(&y, &x)?;
    }
    std::mem::forget((a, b, x, y));
    fixture.leave_running();
    Ok(())
}

fn chipstar_10_unfinished_work_is_not_done(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let stall = fixture.stall(&stream)?;
    let mark = stream.op("mark").submit()?;
    assert!(!mark.is_done()?);
    stall.release();
    // Polling alone has to be enough.
    while !mark.is_done()? {
        thread::yield_now();
    }
    Ok(())
}

fn chipstar_11_a_long_task_holds_up_no_other_stream(fixture: &Fixture) -> Outcome {
    let [slow, quick] = streams(&fixture.runtime()?, ["slow", "quick"]);
    let _stall = fixture.stall(&slow)?;
    let behind = slow.op("behind").submit()?;
    assert_holds(&quick, &quick.upload([11; WORDS])?, 11);
    quick.synchronize()?;
    assert!(!behind.is_done()?);
    Ok(())
}

fn chipstar_12_a_long_chain_ends_on_a_small_stack(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let streams = streams(&runtime, ["a", "b"]);
    let (signaller, gate) = runtime.timeline("gate", 0)?;
    let mut link = streams[0].wait(&gate, 1)?;
    for stream in streams.iter().cycle().take(5000) {
        link = stream.op("link").after(&link).submit()?;
    }
    let end = move || -> Result<()> {
        signaller.signal(1)?;
        link.wait()
    };
    thread::Builder::new().stack_size(128 << 10).spawn(end)?.join().unwrap()?;
    runtime.synchronize()?;
    assert_eq!((runtime.stats().held, runtime.stats().in_flight), (0, 0));
    Ok(())
}

fn chipstar_13_one_timeline_signalled_over_and_over(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(32))?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    for value in 1..=3000 {
        a.signal(&signaller, value)?;
        b.wait(&timeline, value)?;
        let stats = runtime.stats();
        assert!(stats.in_flight + stats.held <= 128 && stats.live_events <= 128, "{stats:?}");
    }
    // A wait binds to the signal of its own value, and to neither an earlier nor a later one.
    a.signal(&signaller, 3001)?;
    let _stall = fixture.stall(&a)?;
    a.signal(&signaller, 3002)?;
    b.wait(&timeline, 3001)?.wait()?;
    assert_pending(&b.wait(&timeline, 3002)?);
    Ok(())
}
