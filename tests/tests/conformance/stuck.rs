//! Work that does not finish explains itself.

use tidelock::ErrorKind::{Deadlock, Timeout};
use tidelock::{Error, Result};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_timeout_follows_the_chain_to_the_missing_signal),
        scenario!(a_timeout_names_work_on_the_device),
        scenario!(a_timeout_names_an_unkept_promise),
        scenario!(a_cycle_is_named_and_a_host_signal_breaks_it),
        scenario!(a_closed_cycle_is_an_error_without_a_timeout),
        scenario!(a_long_chain_is_told_by_its_ends),
    ]
}

#[track_caller]
fn assert_tells(error: &Error, story: &[&str]) {
    let text = error.to_string();
    let rest = story.iter().try_fold(&*text, |rest, phrase| Some(rest.split_once(phrase)?.1));
    assert!(rest.is_some(), "wanted {story:?} in that order, got: {text}");
}

fn a_timeout_follows_the_chain_to_the_missing_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [load, compute, send] = streams(&runtime, ["load", "compute", "send"]);
    let [(open, disk), (signal_ready, ready)] = timelines(&runtime, ["disk", "ready"]);
    let x = load.alloc::<u32>(1)?;
    let site = format!("{}:{}:", file!(), line!() + 1);
    load.op("read file").wait(&disk, 3).fill(&x, 1)?;
    compute.op("decode").read(&x).signal(&signal_ready, 1).submit()?;
    send.op("pack").wait(&ready, 1).submit()?;
    let last = send.op("transmit").submit()?;
    open.signal(2)?;

    let tail =
        ["`decode` on stream `compute`", "`read file`", &site, "`disk` to reach 3", "at 2", "no signal"];
    let error = assert_fails(last.wait_timeout(MOMENT), Timeout, &[]);
    assert_tells(&error, &[&["`transmit`", "`pack`", "`ready` to reach 1"][..], &tail].concat());
    assert_tells(&assert_fails(ready.wait_timeout(1, MOMENT), Timeout, &[]), &tail);
    open.signal(3)?;
    Ok(last.wait()?)
}

fn a_timeout_names_work_on_the_device(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let x = a.alloc::<u32>(1)?;
    let _stall = fixture.stall_as(a.op("all-reduce").write(&x))?;
    let reader = b.op("reader").read(&x).submit()?;
    assert_tells(
        &assert_fails(reader.wait_timeout(MOMENT), Timeout, &["on the device"]),
        &["`reader`", "`all-reduce`"],
    );
    Ok(())
}

fn a_timeout_names_an_unkept_promise(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let ((_promise, buffer), line) = (stream.promise::<u32>(1)?, line!());
    let site = format!("promise from {}:{line}:", file!());
    assert_fails(
        stream.download(&buffer)?.completion().wait_timeout(MOMENT),
        Timeout,
        &["`download`", &site],
    );
    Ok(())
}

fn a_cycle_is_named_and_a_host_signal_breaks_it(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let [(signal_egg, egg), (signal_hen, hen)] = timelines(&runtime, ["egg", "hen"]);
    let hatch = a.op("hatch").wait(&egg, 1).signal(&signal_hen, 1).submit()?;
    let lay = b.op("lay").wait(&hen, 1).signal(&signal_egg, 2).submit()?;
    let error = assert_fails(hatch.wait_timeout(MOMENT), Timeout, &[]);
    assert_tells(&error, &["`hatch`", "`egg`", "`lay`", "`hen`", "cycle"]);
    signal_egg.signal(1)?;
    Ok(lay.wait()?)
}

/// With no signaller left, nothing can break the cycle (P9).
fn a_closed_cycle_is_an_error_without_a_timeout(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, (signaller, timeline)) = (runtime.stream("stream")?, runtime.timeline("t", 0)?);
    let wait = stream.wait(&timeline, 1)?;
    stream.signal(&signaller, 1)?;
    assert_fails(meanwhile(|| drop(signaller), || wait.wait()), Deadlock, &["`wait`", "`signal`", "cycle"]);
    assert_fails(stream.synchronize(), Deadlock, &["cycle"]);
    assert_fails(block_on(wait), Deadlock, &["cycle"]);
    Ok(())
}

fn a_long_chain_is_told_by_its_ends(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (_signaller, gate) = runtime.timeline("gate", 0)?;
    let first = runtime.stream("first")?.op("root").wait(&gate, 1).submit()?;
    let link = |earlier, number| -> Result<_> {
        runtime.stream("link")?.op(format!("link {number}")).after(&earlier).submit()
    };
    let error = assert_fails((1..=60).try_fold(first, link)?.wait_timeout(MOMENT), Timeout, &[]);
    assert_tells(&error, &["`link 60`", "more", "`root`", "`gate`"]);
    assert!(error.to_string().lines().count() < 30, "{error}");
    Ok(())
}
