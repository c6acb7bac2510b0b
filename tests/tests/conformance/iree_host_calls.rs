//! IREE's tests of host calls in queue order, as deferred closures and callbacks.

use std::sync::mpsc;

use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(iree_h1_a_gated_call),
        scenario!(iree_h2_an_ungated_call),
        scenario!(iree_h3_a_callback_holds_back_no_signal),
        scenario!(iree_h4_a_call_that_signals_later),
        scenario!(iree_h5_an_error_fails_every_signal),
    ]
}

fn iree_h1_a_gated_call(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (open, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let (x, (sender, calls)) = (filled(&stream, 1)?, mpsc::channel());
    let argument = x.clone();
    let call = stream.op("call").wait(&gate, 1).read(&x).defer(move |context| {
        sender.send(context.region(&argument)?).unwrap();
        Ok(())
    })?;
    assert_pending(&call);
    assert!(calls.try_recv().is_err());
    open.signal(1)?;
    call.wait()?;
    assert_eq!(Vec::from_iter(calls), [x.region()]);
    Ok(())
}

fn iree_h2_an_ungated_call(fixture: &Fixture) -> Outcome {
    let (stream, calls) = (fixture.runtime()?.stream("stream")?, Calls::default());
    let counted = calls.clone();
    let call = stream.op("call").defer(move |_| {
        counted.note();
        Ok(())
    })?;
    call.wait()?;
    assert_eq!(calls.count(), 1);
    Ok(())
}

fn iree_h3_a_callback_holds_back_no_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, done)) = (runtime.stream("stream")?, runtime.timeline("done", 0)?);
    let (sender, seen) = mpsc::channel();
    let stall = fixture.stall(&stream)?;
    stream.signal(&signaller, 1)?.on_complete(move |_| sender.send(done.wait_timeout(2, AGES)).unwrap())?;
    stream.signal(&signaller, 2)?;
    stall.release();
    runtime.synchronize()?;
    Ok(seen.try_recv()??)
}

fn iree_h4_a_call_that_signals_later(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, done)) = (runtime.stream("stream")?, runtime.timeline("done", 0)?);
    let (sender, handed_over) = mpsc::channel();
    let call = stream.op("call").defer(move |_| {
        sender.send(signaller).unwrap();
        Ok(())
    })?;
    call.wait()?;
    let next = stream.wait(&done, 1)?;
    assert_pending(&next);
    Ok(meanwhile(move || handed_over.recv().unwrap().signal(1), || next.wait())?)
}

fn iree_h5_an_error_fails_every_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (open, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    // The gate is at 0, so the first call is not held.
    for value in [0, 1] {
        let [(signal_a, a), (signal_b, b)] = timelines(&runtime, ["a", "b"]);
        stream
            .op("call")
            .wait(&gate, value)
            .signal(&signal_a, 1)
            .signal(&signal_b, 1)
            .defer(|_| Err(code(5)))?;
        if value > 0 {
            open.signal(value)?;
        }
        for timeline in [a, b] {
            assert_eq!(assert_code(timeline.wait(1), 5).operation(), Some("call"));
        }
    }
    Ok(())
}
