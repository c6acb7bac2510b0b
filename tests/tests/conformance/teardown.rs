//! Shutting down, and merely dropping (P5).

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tidelock::ErrorKind::{ShutDown, Timeout};
use tidelock::{PoolOptions, Result, StreamOptions};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario, standin};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(shutdown_finishes_work_and_callbacks_first),
        scenario!(shutdown_fails_what_could_never_run),
        scenario!(a_shutdown_that_times_out_releases_nothing_and_can_be_repeated),
        scenario!(every_handle_gives_an_error_afterwards),
        scenario!(threads_that_race_with_shutdown_get_a_result_or_its_error),
        scenario!(a_completion_outlives_every_other_handle),
        scenario!(drops_call_no_driver_and_the_next_runtime_cleans_up).on(&[Kind::StandIn]),
    ]
}

fn shutdown_finishes_work_and_callbacks_first(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.max_in_flight(4))?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, (open, gate)) = (a.alloc::<u32>(WORDS)?, runtime.timeline("gate", 0)?);
    let (stall, (sender, results)) = (fixture.stall(&a)?, mpsc::channel());
    a.wait(&gate, 1)?;
    (0..20).try_for_each(|value| a.fill(&x, value).map(drop))?;
    let last = b.op("last").read(&x).defer(|_| Ok(()))?;
    last.on_complete(move |result| sender.send(result).unwrap())?;
    open.signal(1)?;
    meanwhile(|| stall.release(), || runtime.shutdown(AGES))?;
    results.try_recv()??;
    assert_eq!(
        (runtime.stats().fills, runtime.stats().failed, runtime.memory_stats(0)?.reserved_bytes),
        (20, 0, 0)
    );
    Ok(last.wait()?)
}

fn shutdown_fails_what_could_never_run(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let [(_open, gate), (signaller, cycle)] = timelines(&runtime, ["gate", "cycle"]);
    let (_promise, promised) = c.promise::<u32>(1)?;
    let (stuck, in_cycle) = ([a.wait(&gate, 1)?, c.fill(&promised, 1)?], b.wait(&cycle, 1)?);
    b.signal(&signaller, 1)?;
    assert_fails(meanwhile(|| runtime.shutdown(AGES), || gate.wait(1)), ShutDown, &["`gate`"]);
    for work in stuck {
        assert_fails(work.wait(), ShutDown, &[]);
    }
    // Shutdown closes the cycle, so it and a deadlock are both true causes.
    assert!(in_cycle.wait().is_err_and(|error| error.to_string().contains("cycle")));
    Ok(())
}

fn a_shutdown_that_times_out_releases_nothing_and_can_be_repeated(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let stream = runtime.stream("stream")?;
    let x = filled(&stream, 1)?;
    let stall = fixture.stall_as(stream.op("endless"))?;
    let result = stream.download(&x)?;
    for timeout in [Duration::ZERO, MOMENT] {
        assert_fails(runtime.shutdown(timeout), Timeout, &["`stream`"]);
        assert_eq!(runtime.memory_stats(0)?.reserved_bytes, BLOCK);
        assert_refused(&runtime, ShutDown, "shut down", || stream.fill(&x, 2));
    }
    stall.release();
    assert_all(&result.wait()?, 1);
    on_threads(3, |_| runtime.shutdown(AGES));
    Ok(runtime.shutdown(Duration::ZERO)?)
}

fn every_handle_gives_an_error_afterwards(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, timeline)) = (runtime.stream("stream")?, runtime.timeline("t", 3)?);
    let (x, (promise, _promised)) = (filled(&stream, 1)?, stream.promise::<u32>(1)?);
    let graph = runtime.capture("graph", &[&stream], || stream.fill(&x, 2).map(drop))?;
    let (pool, stamp) = (runtime.stream_pool("pool", StreamOptions::new()), stream.timestamp()?);
    let (_borrowed, finished) = (pool.borrow()?, stream.fill(&x, 1)?);
    runtime.shutdown(AGES)?;

    let calls: [&dyn Fn() -> Result<()>; 22] = [
        &|| runtime.stream("new").map(drop),
        &|| runtime.timeline("new", 0).map(drop),
        &|| runtime.pinned::<u8>(1).map(drop),
        &|| runtime.load(&kernels::NOTHING),
        &|| runtime.capture("new", &[&stream], || Ok(())).map(drop),
        &|| runtime.trim().map(drop),
        &|| pool.borrow().map(drop),
        &|| stream.alloc::<u8>(1).map(drop),
        &|| stream.upload_to([1; WORDS], &x).map(drop),
        &|| stream.download(&x).map(drop),
        &|| stream.launch_graph(&graph).map(drop),
        &|| stream.op("run").run(|_| panic!("it ran")).map(drop),
        &|| stream.signal(&signaller, 4).map(drop),
        &|| stream.timestamp().map(drop),
        &|| kernels::step(stream.op("step"), &x, 1, 1).map(drop),
        &|| x.freeze(),
        &|| x.export(&stream).map(drop),
        &|| signaller.signal(4),
        &|| timeline.wait(4),
        &|| promise.write(0, &[1]),
        &|| stamp.duration_since(&stamp).map(drop),
        &|| finished.on_complete(|_| panic!("it ran")),
    ];
    for call in calls {
        assert_refused(&runtime, ShutDown, "shut down", call);
    }
    // What was known stays known.
    assert_eq!((finished.is_done()?, timeline.wait(3).is_ok(), x.named("late").len()), (true, true, WORDS));
    assert!(runtime.allocations().is_empty() && !runtime.snapshot().to_dot().contains("label"));
    Ok(())
}

fn threads_that_race_with_shutdown_get_a_result_or_its_error(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let work = |number| -> Result<()> {
        let stream = runtime.stream("own")?;
        loop {
            let x = stream.upload([number; WORDS])?;
            assert_all(&read(&stream, &x)?, number);
        }
    };
    let racer = |number| {
        assert_fails(work(number), ShutDown, &[]);
        Ok(())
    };
    meanwhile(|| runtime.shutdown(AGES), || on_threads(3, racer));
    Ok(())
}

fn a_completion_outlives_every_other_handle(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    fixture.leave_running();
    let stall = fixture.stall(&stream)?;
    let result = stream.download(&stream.upload([1; WORDS])?)?;
    drop(stream);
    stall.release();
    assert_all(&result.wait()?, 1);
    Ok(())
}

fn drops_call_no_driver_and_the_next_runtime_cleans_up(fixture: &Fixture) -> Outcome {
    let runtime = with_pool(fixture, PoolOptions::new().pass_through(true))?;
    fixture.leave_running();
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (idle, busy, (signaller, gate)) = (filled(&a, 1)?, filled(&a, 1)?, runtime.timeline("gate", 0)?);
    let graph = runtime.capture("graph", &[&a], || a.fill(&busy, 2).map(drop))?;
    let stall = fixture.stall(&a)?;
    b.op("held").wait(&gate, 1).fill(&b.alloc::<u32>(1)?, 3)?;
    let pending = (a.launch_graph(&graph)?, a.download(&busy)?, a.timestamp()?, a.promise::<u8>(1)?);
    let (export, pinned) = (idle.export(&a)?, runtime.pinned::<u8>(1)?);

    let calls = standin::count("calls");
    drop((export, pinned, idle, busy, signaller, gate, graph, pending, a, b, runtime));
    assert_eq!(standin::count("calls"), calls);
    // Not the fixture's, whose loading of kernels would wait for the stall.
    let next = tidelock::Runtime::new(tidelock_gpu::Cuda::new(0)?);
    assert_ne!(standin::count("allocations"), 0, "its work has not finished");
    stall.release();
    let start = Instant::now();
    while ["streams", "events", "allocations", "pinned", "graphs"].map(standin::count) != [0; 5] {
        assert!(start.elapsed() < AGES, "the dropped runtime is still there");
        next.synchronize()?;
    }
    Ok(())
}
