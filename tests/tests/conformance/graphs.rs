//! Capturing work once, and launching it many times.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tidelock::ErrorKind::{Busy, Capturing, InvalidArgument, OutOfMemory, Unsupported};
use tidelock::{Buffer, Graph, Result, Stream};
use tidelock_tests::{Fault, Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_launch_has_all_the_accesses_of_its_capture),
        scenario!(a_capture_starts_from_fresh_clocks_and_polls_nothing),
        scenario!(a_graph_owns_every_block_it_touches),
        scenario!(a_graphs_scratch_memory_follows_its_last_owner),
        scenario!(a_held_launch_outlives_its_graph_and_the_captured_streams),
        scenario!(every_refusal_leaves_the_capture_and_the_streams_usable),
        scenario!(a_capture_that_fails_or_panics_leaves_nothing),
        scenario!(an_empty_graph_and_a_repeated_stream),
        scenario!(a_closure_is_captured_only_into_a_native_graph),
        scenario!(other_threads_go_on_during_a_capture),
        scenario!(threads_capture_the_same_streams_in_either_order),
        scenario!(a_capture_waits_for_its_streams_held_work),
        scenario!(a_launch_fails_with_its_input_and_recovers),
        scenario!(a_launch_that_the_driver_rejects_can_be_repeated).on(Kind::SIMULATED),
        scenario!(a_launch_respects_what_happened_to_its_buffers_since),
        scenario!(launches_on_two_streams_take_turns_with_the_scratch_memory),
        scenario!(a_graph_needs_only_what_it_reads_before_it_overwrites),
        scenario!(a_graph_can_use_frozen_and_promised_buffers),
        scenario!(a_graph_cannot_be_launched_inside_a_capture),
        scenario!(a_signal_from_another_thread_puts_nothing_into_the_graph),
        scenario!(shutdown_waits_for_a_capture_on_another_thread),
    ]
}

/// Copies `from` to `to` through a temporary buffer, on two streams.
fn relay([a, b]: [&Stream; 2], from: &Buffer<u32>, to: &Buffer<u32>) -> Result<Graph> {
    a.runtime().capture("relay", &[a, b], || {
        let between = a.alloc(from.len())?;
        a.copy(from, &between)?;
        b.copy(&between, to).map(drop)
    })
}

fn a_launch_has_all_the_accesses_of_its_capture(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, launcher, other] = streams(&runtime, ["a", "b", "launcher", "other"]);
    let (input, output) = (filled(&a, 0)?, filled(&a, 0)?);
    let graph = relay([&a, &b], &input, &output)?;

    // It follows its input's writer, and its output's reader.
    for (value, slow_writer) in [(1, true), (2, false)] {
        let (writer, reader) = if slow_writer { (&other, &a) } else { (&a, &other) };
        let stall = fixture.stall(&other)?;
        writer.fill(&input, value)?;
        let old = reader.download(&output)?;
        let operations = runtime.stats().operations;
        assert_pending(&launcher.launch_graph(&graph)?);
        assert_eq!(runtime.stats().operations, operations + 1);
        stall.release();
        assert_all(&old.wait()?, value - 1);
        assert_holds(&b, &output, value);
    }

    // Its input's next writer follows it, but a reader does not.
    let stall = fixture.stall(&launcher)?;
    launcher.launch_graph(&graph)?;
    assert_holds(&other, &input, 2);
    assert_pending(&other.fill(&input, 3)?);
    stall.release();
    assert_holds(&b, &output, 2);
    Ok(())
}

fn a_capture_starts_from_fresh_clocks_and_polls_nothing(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y) = (filled(&a, 1)?, filled(&b, 0)?);
    let stall = fixture.stall(&a)?;
    a.copy(&x, &y)?;
    b.copy(&y, &x)?;
    let graph = runtime.capture("long", &[&a, &b], || {
        let queries = runtime.stats().queries;
        // More operations than lie between two progress marks.
        for stream in [&a, &b, &b].into_iter().cycle().take(300) {
            kernels::step(stream.op("count"), &x, 1, 1)?;
        }
        assert_eq!(runtime.stats().queries, queries);
        Ok(())
    })?;
    stall.release();
    for stream in [&b, &a] {
        stream.launch_graph(&graph)?;
    }
    assert_holds(&a, &x, 601);
    Ok(())
}

fn a_graph_owns_every_block_it_touches(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 3)?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let output = filled(&a, 0)?;
    let graph = relay([&a, &b], &filled(&a, 1)?, &output)?;
    assert_fails(a.alloc::<u8>(1), OutOfMemory, &[]);
    assert_eq!(runtime.trim()?, 0);

    let stall = fixture.stall(&a)?;
    a.launch_graph(&graph)?;
    drop(graph);
    let reused = [b.alloc::<u32>(WORDS)?, b.alloc(WORDS)?];
    for buffer in &reused {
        assert_pending(&runtime.stream("next owner")?.fill(buffer, 2)?);
    }
    stall.release();
    assert_holds(&b, &output, 1);
    reused.iter().for_each(|buffer| assert_holds(&a, buffer, 2));
    Ok(())
}

fn a_graphs_scratch_memory_follows_its_last_owner(fixture: &Fixture) -> Outcome {
    let [old, a, b] = streams(&with_blocks(fixture, 3)?, ["old", "a", "b"]);
    let (input, output, previous) = (filled(&a, 1)?, filled(&a, 0)?, filled(&a, 2)?);
    let stall = fixture.stall(&old)?;
    let last_read = old.download(&previous)?;
    drop(previous);
    assert_pending(&a.launch_graph(&relay([&a, &b], &input, &output)?)?);
    stall.release();
    assert_all(&last_read.wait()?, 2);
    assert_holds(&b, &output, 1);
    Ok(())
}

fn a_held_launch_outlives_its_graph_and_the_captured_streams(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, launcher] = streams(&runtime, ["a", "b", "launcher"]);
    let (output, [(open, gate), (signaller, done)]) = (filled(&a, 0)?, timelines(&runtime, ["gate", "done"]));
    let graph = relay([&a, &b], &filled(&a, 1)?, &output)?;
    launcher.op("step").wait(&gate, 1).signal(&signaller, 1).launch_graph(&graph)?;
    drop((graph, a, b));
    assert_stays_at(&done, 0);
    open.signal(1)?;
    done.wait(1)?;
    assert_holds(&launcher, &output, 1);
    Ok(())
}

fn every_refusal_leaves_the_capture_and_the_streams_usable(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, outside] = streams(&runtime, ["a", "b", "outside"]);
    let (x, y, (signaller, timeline)) = (filled(&a, 0)?, filled(&a, 0)?, runtime.timeline("t", 0)?);
    let earlier = outside.op("earlier").submit()?;
    let graph = runtime.capture("graph", &[&a, &b], || {
        let captured = a.fill(&x, 1)?;
        let calls: [&dyn Fn() -> Result<()>; 21] = [
            &|| a.upload_to([9; WORDS], &x).map(drop),
            &|| a.download(&x).map(drop),
            &|| a.wait(&timeline, 0).map(drop),
            &|| a.op("signal").signal(&signaller, 1).fill(&x, 9).map(drop),
            &|| a.op("defer").defer(|_| panic!("it ran")).map(drop),
            &|| a.op("after").after(&earlier).fill(&x, 9).map(drop),
            &|| a.timestamp().map(drop),
            &|| a.promise::<u8>(1).map(drop),
            &|| a.synchronize(),
            &|| outside.fill(&x, 9).map(drop),
            &|| runtime.synchronize(),
            &|| runtime.trim().map(drop),
            &|| runtime.shutdown(AGES),
            &|| runtime.capture("nested", &[&outside], || Ok(())).map(drop),
            &|| signaller.signal(1),
            &|| timeline.wait_timeout(1, AGES),
            &|| earlier.wait(),
            &|| earlier.on_complete(|_| panic!("it ran")),
            &|| captured.is_done().map(drop),
            &|| block_on(captured.clone()),
            &|| x.export(&a).map(drop),
        ];
        for call in calls {
            assert_refused(&runtime, Capturing, "captured", call);
        }
        b.op("copy").after(&captured).copy(&x, &y).map(drop)
    })?;
    assert_holds(&b, &x, 0);
    b.launch_graph(&graph)?;
    assert_holds(&a, &y, 1);
    assert_eq!(timeline.value()?, 0);
    Ok(runtime.synchronize()?)
}

fn a_capture_that_fails_or_panics_leaves_nothing(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y) = (filled(&a, 1)?, filled(&a, 2)?);
    let mut captured = None;
    let mut start = |ending: fn() -> Result<()>| {
        runtime.capture("doomed", &[&a, &b], || {
            captured = Some(a.fill(&x, 9)?);
            b.copy(&x, &b.alloc(WORDS)?)?;
            ending()
        })
    };
    assert_code(start(|| Err(code(1))), 1);
    assert!(!matches!(catch_unwind(AssertUnwindSafe(|| start(|| quiet_panic("in a capture")))), Ok(Ok(_))));
    assert_eq!(runtime.memory_stats(0)?.live_allocations, 2);
    assert_refused(&runtime, InvalidArgument, "captured", || {
        a.op("after").after(&captured.unwrap()).submit()
    });
    assert_refused(&runtime, InvalidArgument, "at least one stream", || {
        runtime.capture("empty", &[], || Ok(()))
    });

    a.launch_graph(&relay([&b, &a], &x, &y)?)?;
    assert_holds(&b, &y, 1);
    Ok(runtime.synchronize()?)
}

fn an_empty_graph_and_a_repeated_stream(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let graph = runtime.capture("empty", &[&a, &b, &a], || Ok(()))?;
    let stall = fixture.stall(&b)?;
    let launch = b.launch_graph(&graph)?;
    assert_pending(&launch);
    stall.release();
    Ok(launch.wait()?)
}

fn a_closure_is_captured_only_into_a_native_graph(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, calls) = (runtime.stream("stream")?, Calls::default());
    let capture = |result: Result<()>| {
        let work = |context: &tidelock::Context<'_>| {
            assert!(context.is_capturing() && calls.note() < 2);
            result
        };
        runtime.capture("library call", &[&stream], || stream.op("gemm").run(work).map(drop))
    };
    if runtime.devices()[0].native_graphs {
        assert_code(capture(Err(code(1))), 1);
        let graph = capture(Ok(()))?;
        (0..3).try_for_each(|_| stream.launch_graph(&graph)?.wait())?;
        assert_eq!(calls.count(), 2);
    } else {
        assert_fails(capture(Ok(())), Unsupported, &["closure"]);
        assert_eq!(calls.count(), 0);
    }
    Ok(stream.synchronize()?)
}

fn other_threads_go_on_during_a_capture(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [captured, free] = streams(&runtime, ["captured", "free"]);
    let (x, y, z) = (captured.alloc(WORDS)?, filled(&free, 0)?, filled(&free, 0)?);
    let before = captured.fill(&x, 1)?;
    let mut held = None;
    let graph = runtime.capture("graph", &[&captured], || {
        captured.fill(&y, 2)?;
        held = Some(elsewhere(|| {
            // Both need an event from the captured stream, for work from before the capture.
            before.wait()?;
            assert_holds(&free, &x, 1);
            assert_holds(&free, &free.upload([4; 8 * WORDS])?, 4);
            captured.fill(&z, 3).inspect(assert_pending)
        })?);
        Ok(())
    })?;
    held.expect("the body ran").wait()?;
    assert_holds(&free, &z, 3);
    free.fill(&z, 5)?;
    captured.launch_graph(&graph)?;
    assert_holds(&free, &y, 2);
    assert_holds(&captured, &z, 5);
    Ok(())
}

fn threads_capture_the_same_streams_in_either_order(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    on_threads(3, |number| {
        let pair = if number == 0 { [&a, &b] } else { [&b, &a] };
        for _ in 0..10 {
            let output = filled(&a, 9)?;
            b.launch_graph(&relay(pair, &filled(&b, number)?, &output)?)?;
            assert_holds(&a, &output, number);
        }
        Ok(())
    });
    Ok(())
}

fn a_capture_waits_for_its_streams_held_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y, (open, gate)) = (filled(&a, 0)?, filled(&a, 0)?, runtime.timeline("gate", 0)?);
    b.op("held").wait(&gate, 1).fill(&x, 1)?;
    let graph = meanwhile(|| open.signal(1), || relay([&a, &b], &x, &y))?;
    assert_holds(&a, &x, 1);
    a.fill(&x, 2)?;
    a.launch_graph(&graph)?;
    assert_holds(&b, &y, 2);
    Ok(())
}

fn a_launch_fails_with_its_input_and_recovers(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let (input, output) = (poisoned(&a, 1)?, filled(&a, 0)?);
    let graph = relay([&a, &b], &input, &output)?;
    assert_code(a.launch_graph(&graph)?.wait(), 1);
    assert_code(read(&b, &output), 1);
    // The graph overwrites its scratch memory and its output, so their poison does not stop it.
    b.fill(&input, 2)?;
    a.launch_graph(&graph)?;
    assert_holds(&b, &output, 2);
    Ok(())
}

fn a_launch_that_the_driver_rejects_can_be_repeated(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let (input, output) = (filled(&stream, 1)?, filled(&stream, 0)?);
    let graph = runtime.capture("double", &[&stream], || {
        kernels::affine(stream.op("double"), &input, &output, 2, 0).map(drop)
    })?;
    fixture.inject(&runtime, Fault::Launch, 0);
    assert_fails(stream.launch_graph(&graph)?.wait(), tidelock::ErrorKind::Driver, &["`double`"]);
    stream.launch_graph(&graph)?;
    assert_holds(&stream, &output, 2);
    Ok(())
}

fn a_launch_respects_what_happened_to_its_buffers_since(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let releases = Calls::default();
    let (input, output) = (Foreign::new(&runtime)?.import(&a, &releases)?, filled(&a, 0)?);
    let graph = relay([&a, &b], &input, &output)?;
    assert_fails(input.into_owner::<Foreign>(&a), Busy, &["graph"]);
    let export = output.export(&b)?;
    assert_refused(&runtime, Busy, "exported", || a.launch_graph(&graph));
    drop(export);
    output.freeze()?;
    runtime.synchronize()?;
    assert_refused(&runtime, InvalidArgument, "frozen", || a.launch_graph(&graph));
    assert_eq!(releases.count(), 0);
    drop(graph);
    runtime.synchronize()?;
    assert_eq!(releases.count(), 1);
    Ok(())
}

fn launches_on_two_streams_take_turns_with_the_scratch_memory(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let graph = runtime.capture("scratch only", &[&a], || a.fill(&a.alloc(WORDS)?, 1u32).map(drop))?;
    let stall = fixture.stall(&a)?;
    a.launch_graph(&graph)?;
    let second = b.launch_graph(&graph)?;
    assert_pending(&second);
    stall.release();
    Ok(second.wait()?)
}

fn a_graph_needs_only_what_it_reads_before_it_overwrites(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = stream.upload([1u32, 2, 3, 4])?;
    let at = |index: usize| x.slice(index..=index);
    let graph = runtime.capture("shift", &[&stream], || {
        stream.copy(&at(0)?, &at(1)?)?;
        stream.copy(&at(1)?, &at(2)?)?;
        stream.fill(&at(0)?, 9).map(drop)
    })?;
    stream.op("fails").write(&x.slice(1..)?).run(|_| Err(code(1)))?;
    stream.launch_graph(&graph)?.wait()?;
    assert_eq!(read(&stream, &x.slice(..3)?)?, [9, 1, 1]);
    assert_code(read(&stream, &at(3)?), 1);
    stream.op("fails").write(&at(0)?).run(|_| Err(code(2)))?;
    assert_code(stream.launch_graph(&graph)?.wait(), 2);
    Ok(())
}

fn a_graph_can_use_frozen_and_promised_buffers(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&with_blocks(fixture, 5)?, ["a", "b"]);
    let (weights, (promise, input)) = (filled(&a, 1)?, a.promise(WORDS)?);
    weights.freeze()?;
    let outputs = [filled(&a, 0)?, filled(&a, 0)?];
    let graph = a.runtime().capture("step", &[&a], || {
        a.copy(&weights, &outputs[0]).and(a.copy(&input, &outputs[1])).map(drop)
    })?;
    assert_pending(&b.launch_graph(&graph)?);
    drop((weights, graph));
    let _squatter = filled(&a, 9)?;
    promise.write(0, &[2; WORDS])?;
    promise.finish()?;
    assert_holds(&a, &outputs[0], 1);
    assert_holds(&a, &outputs[1], 2);
    Ok(())
}

fn a_graph_cannot_be_launched_inside_a_capture(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y) = (filled(&a, 1)?, filled(&a, 0)?);
    let inner = relay([&a, &b], &x, &y)?;
    let outer = runtime.capture("outer", &[&a], || {
        assert_refused(&runtime, Capturing, "graph", || a.launch_graph(&inner));
        a.fill(&x, 2).map(drop)
    })?;
    a.launch_graph(&outer)?;
    b.launch_graph(&inner)?;
    assert_holds(&a, &y, 2);
    Ok(())
}

fn a_signal_from_another_thread_puts_nothing_into_the_graph(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [captured, other] = streams(&runtime, ["captured", "other"]);
    let (x, y, (signaller, gate)) = (filled(&other, 0)?, filled(&other, 0)?, runtime.timeline("gate", 0)?);
    let unrelated = filled(&other, 0)?;
    let (open, abandoned) = runtime.timeline("abandoned", 0)?;
    other.wait(&abandoned, 1)?;
    other.fill(&unrelated, 4)?;
    let graph = runtime.capture("graph", &[&captured], || {
        elsewhere(|| captured.op("not captured").wait(&gate, 1).fill(&x, 1).and(signaller.signal(1)))?;
        // This frees held work on the capturing thread itself.
        drop(open);
        captured.fill(&y, 2).map(drop)
    })?;
    assert_holds(&other, &x, 1);
    assert_holds(&other, &unrelated, 4);
    other.fill(&x, 3)?;
    captured.launch_graph(&graph)?;
    assert_holds(&captured, &x, 3);
    assert_holds(&other, &y, 2);
    Ok(())
}

fn shutdown_waits_for_a_capture_on_another_thread(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = filled(&stream, 1)?;
    let captured = runtime.capture("graph", &[&stream], || {
        stream.fill(&x, 2)?;
        assert!(
            elsewhere(|| runtime.shutdown(MOMENT)).is_err(),
            "the stream was destroyed under the capture"
        );
        stream.fill(&x, 3).map(drop)
    });
    drop(captured);
    Ok(runtime.shutdown(AGES)?)
}
