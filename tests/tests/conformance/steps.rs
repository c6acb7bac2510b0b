//! Step scopes, and what graphs can hold besides device work.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tidelock::backend::GraphNodes;
use tidelock::{Buffer, Result, Stream};
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_body_that_repeats_becomes_a_graph),
        scenario!(scalars_pointers_grids_and_transfers_may_change),
        scenario!(another_thread_sees_gathered_work),
        scenario!(a_body_that_panics_still_sends_its_work),
        scenario!(a_step_may_hold_a_capture_and_a_capture_a_step),
        scenario!(a_graph_holds_transfers_with_host_buffers),
    ]
}

/// Adds three to each word.
fn count(stream: &Stream, words: &Buffer<u32>) -> Result<()> {
    (0..3).try_for_each(|_| kernels::step(stream.op("count"), words, 1, 1).map(drop))
}

fn a_body_that_repeats_becomes_a_graph(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [stream, other] = streams(&runtime, ["stream", "other"]);
    let (mut step, x) = (stream.step("body"), filled(&stream, 1)?);
    let mut expected = 1u32;
    for round in 0..40 {
        step.run(|| {
            (2..8).try_for_each(|times| kernels::step(stream.op("step"), &x, times | 1, times).map(drop))
        })?;
        expected = (2..8).fold(expected, |word, times| word.wrapping_mul(times | 1).wrapping_add(times));
        // First with launches of the graph pending, and then with none.
        if round > 30 {
            assert_holds(&other, &x, expected);
            stream.synchronize()?;
        }
    }
    let has_graphs = runtime.devices()[0].graph_nodes != GraphNodes::None;
    assert_eq!(step.why_eager().is_none(), has_graphs, "{:?}", step.why_eager());
    Ok(())
}

fn scalars_pointers_grids_and_transfers_may_change(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let (mut step, mut kept) = (stream.step("body"), Vec::new());
    for round in 1..12u32 {
        let len = 100 * round as usize;
        let result = step.run(|| {
            let (x, [y, z]) = (stream.upload(vec![round; len])?, [stream.alloc(len)?, stream.alloc(len)?]);
            stream.fill(&y, 0x0102_0300 + round)?;
            kernels::step(stream.op("step"), &x, 3, round)?;
            kernels::add(stream.op("add"), &x, &y, &z)?;
            stream.copy(&z, &y)?;
            kept.push(x);
            stream.download(&y)
        });
        assert_eq!(result?.wait()?, vec![0x0102_0300 + 5 * round; len]);
    }
    let can_change = runtime.devices()[0].graph_nodes == GraphNodes::Changeable;
    assert_eq!(step.why_eager().is_none(), can_change, "{:?}", step.why_eager());
    Ok(())
}

fn another_thread_sees_gathered_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [stream, other] = streams(&runtime, ["stream", "other"]);
    let (mut step, x) = (stream.step("body"), filled(&stream, 0)?);
    for round in 0..8 {
        step.run(|| {
            count(&stream, &x)?;
            elsewhere(|| assert_holds(if round % 2 == 0 { &other } else { &stream }, &x, 6 * round + 3));
            count(&stream, &x)
        })?;
    }
    assert_holds(&other, &x, 48);
    Ok(())
}

fn a_body_that_panics_still_sends_its_work(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (mut step, x) = (stream.step("body"), filled(&stream, 0)?);
    for _ in 0..5 {
        let run = AssertUnwindSafe(|| step.run(|| count(&stream, &x).map(|()| quiet_panic("in the body"))));
        assert!(catch_unwind::<_, Result<()>>(run).is_err());
    }
    assert_holds(&stream, &x, 15);
    Ok(())
}

fn a_step_may_hold_a_capture_and_a_capture_a_step(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let ([mut outer, mut inner], x) = (["outer", "inner"].map(|name| stream.step(name)), filled(&stream, 0)?);
    for round in 1..6 {
        outer.run(|| {
            inner.run(|| count(&stream, &x))?;
            let graph = runtime.capture("graph", &[&stream], || inner.run(|| count(&stream, &x)))?;
            (0..2).try_for_each(|_| stream.launch_graph(&graph).map(drop))
        })?;
        assert_holds(&stream, &x, 9 * round);
    }
    assert!(inner.why_eager().is_some());
    Ok(())
}

fn a_graph_holds_transfers_with_host_buffers(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let (input, output) = (runtime.host_buffer::<u32>(64)?, runtime.host_buffer::<u32>(64)?);
    let graph = runtime.capture("round trip", &[&stream], || {
        let x = stream.alloc(64)?;
        stream.upload_from(&input, &x)?;
        count(&stream, &x)?;
        stream.download_to(&x, &output).map(drop)
    })?;
    for value in [1, 10] {
        input.copy_from_slice(&[value; 64])?;
        stream.launch_graph(&graph)?;
        // The host's write waits for the graph's read.
        input.copy_from_slice(&[0; 64])?;
        output.with(|words| assert_all(words, value + 3))?;
    }
    Ok(())
}
