//! A failure reaches every dependent with its first cause, and nothing else (P9).

use std::sync::mpsc;

use tidelock::ErrorKind::{DeviceLost, Driver, Panicked};
use tidelock::{Result, Wait};
use tidelock_tests::{Fault, Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_first_cause_travels_with_its_name_and_site),
        scenario!(a_launch_that_the_driver_rejects).on(Kind::SIMULATED),
        scenario!(a_panic_fails_its_operation_and_spares_the_stream),
        scenario!(stream_order_and_reuse_carry_no_failure),
        scenario!(poison_is_per_range_and_outlives_the_operation),
        scenario!(only_an_overwrite_clears_poison),
        scenario!(a_late_failure_reaches_only_the_readers_before_the_overwrite),
        scenario!(a_skipped_operation_keeps_its_predecessors),
        scenario!(synchronize_reports_each_streams_first_failure_once),
        scenario!(a_bare_wait_or_signal_carries_no_failure_to_other_work),
        scenario!(a_lost_device_wakes_every_waiter).on(Kind::SIMULATED),
        scenario!(a_lost_device_stays_lost_and_can_be_shut_down).on(Kind::SIMULATED),
        scenario!(a_kernel_that_faults_loses_the_device).on(SIMS),
        scenario!(a_completion_remembers_its_failure_and_passes_it_on),
        scenario!(a_failed_closure_counts_as_issued),
        scenario!(freezing_keeps_a_writers_failure),
        scenario!(a_lost_device_gives_back_imported_memory).on(Kind::SIMULATED),
    ]
}

fn the_first_cause_travels_with_its_name_and_site(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (x, y, (signaller, done)) = (a.alloc::<u32>(4)?, b.alloc(4)?, runtime.timeline("done", 0)?);
    let line = line!() + 1;
    let first = a.op("decode").write(&x).run(|_| Err(code(1)))?;
    b.op("second").signal(&signaller, 1).copy(&x, &y)?;
    let third = c.op("third").wait(&done, 1).run(|_| panic!("it must be skipped"))?;
    let results = [
        first.wait(),
        first.is_done().map(drop),
        read(&a, &y).map(drop),
        done.wait(1),
        third.wait(),
        c.synchronize(),
    ];
    for result in results {
        let error = assert_code(result, 1);
        let site = error.location().expect("an operation failed");
        assert_eq!((error.operation(), site.file(), site.line()), (Some("decode"), file!(), line));
        assert!(error.to_string().starts_with(&format!("`decode` at {site}")), "{error}");
    }
    assert_eq!((runtime.stats().failed, runtime.stats().copies), (4, 0));
    Ok(())
}

fn a_launch_that_the_driver_rejects(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (input, output, (open, gate)) = (filled(&a, 1)?, a.alloc(WORDS)?, runtime.timeline("gate", 0)?);
    // The second launch is held, and rejected when another call issues it.
    for value in [0, 1] {
        fixture.inject(&runtime, Fault::Launch, 0);
        let launch = kernels::affine(a.op("rejected").wait(&gate, value), &input, &output, 2, 0)?;
        let reader = b.download(&output)?;
        if value > 0 {
            open.signal(value)?;
        }
        for result in [launch.wait(), reader.wait().map(drop)] {
            let error = assert_fails(result, Driver, &[file!()]);
            assert_eq!(error.operation(), Some("rejected"));
        }
    }
    kernels::affine(a.op("accepted"), &input, &output, 2, 0)?;
    assert_holds(&b, &output, 2);
    Ok(())
}

fn a_panic_fails_its_operation_and_spares_the_stream(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (x, y) = (filled(&stream, 1)?, filled(&stream, 1)?);
    let now = stream.op("now").write(&x).run(|_| quiet_panic("at once"))?;
    let later = stream
        .op("later")
        .write(&y)
        .defer(|_| std::panic::resume_unwind(Box::new(String::from("in time"))))?;
    assert_fails(now.wait(), Panicked, &["`now`", "at once"]);
    assert_fails(later.wait(), Panicked, &["`later`", "in time"]);
    assert_fails(read(&stream, &x), Panicked, &["`now`"]);
    assert_fails(read(&stream, &y), Panicked, &["`later`"]);
    assert_holds(&stream, &filled(&stream, 2)?, 2);
    Ok(())
}

fn stream_order_and_reuse_carry_no_failure(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&with_blocks(fixture, 2)?, ["a", "b"]);
    let (input, output) = (filled(&a, 1)?, filled(&a, 2)?);
    a.op("fails").read(&input).write(&output).run(|_| Err(code(1)))?;
    a.op("next in line").submit()?.wait()?;
    b.op("write after read").write(&input).submit()?.wait()?;
    assert_holds(&b, &input, 1);
    drop(output);
    b.op("next owner").write(&b.alloc::<u32>(WORDS)?).submit()?.wait()?;
    Ok(b.synchronize()?)
}

fn poison_is_per_range_and_outlives_the_operation(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let x = filled(&a, 1)?;
    a.op("fails").access(x.write().only(&[10..20, 30..40])).run(|_| Err(code(1)))?;
    a.op("fails too").write(&x.slice(50..60)?).run(|_| Err(code(2)))?;
    assert_code(runtime.synchronize(), 1);
    drop(a);
    runtime.trim()?;
    for healthy in [0..10, 20..30, 40..50, 60..WORDS] {
        assert_holds(&b, &x.slice(healthy)?, 1);
    }
    for (broken, number) in [(9..11, 1), (19..21, 1), (39..40, 1), (55..56, 2)] {
        assert_code(read(&b, &x.slice(broken)?), number);
    }
    Ok(())
}

fn only_an_overwrite_clears_poison(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (x, source) = (poisoned(&stream, 1)?, filled(&stream, 2)?);
    assert_code(stream.op("update").write(&x).submit()?.wait(), 1);
    let quarter = |index: usize| x.slice(index * WORDS / 4..(index + 1) * WORDS / 4);
    stream.fill(&quarter(0)?, 2)?;
    stream.copy(&source.slice(..WORDS / 4)?, &quarter(1)?)?;
    stream.upload_to([2; WORDS / 4], &quarter(2)?)?;
    assert_holds(&stream, &x.slice(..WORDS / 4 * 3)?, 2);
    assert_code(read(&stream, &x), 1);
    stream.op("declared").overwrite(&quarter(3)?).run(|_| Ok(()))?;
    assert_eq!(read(&stream, &x)?.len(), WORDS);
    Ok(())
}

fn a_late_failure_reaches_only_the_readers_before_the_overwrite(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (x, (signaller, gate)) = (filled(&a, 1)?, runtime.timeline("gate", 0)?);
    let before = b.download(&x)?;
    a.op("fails").wait(&gate, 1).fill(&x, 2)?;
    let between = b.download(&x)?;
    c.fill(&x, 3)?;
    let after = b.download(&x)?;
    signaller.fail(code(1));
    assert_all(&before.wait()?, 1);
    assert_code(between.wait(), 1);
    assert_all(&after.wait()?, 3);
    assert_holds(&a, &x, 3);
    Ok(())
}

/// Otherwise the skipped write would hide the slow reader from the next owner (P1).
fn a_skipped_operation_keeps_its_predecessors(fixture: &Fixture) -> Outcome {
    let [reader, writer, next] = streams(&with_blocks(fixture, 2)?, ["reader", "writer", "next"]);
    let (x, broken) = (filled(&writer, 1)?, poisoned(&writer, 1)?);
    let stall = fixture.stall(&reader)?;
    let result = reader.download(&x)?;
    writer.copy(&broken, &x)?;
    drop(x);
    assert_pending(&next.fill(&next.alloc(WORDS)?, 2u32)?);
    stall.release();
    assert_all(&result.wait()?, 1);
    Ok(())
}

fn synchronize_reports_each_streams_first_failure_once(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, healthy] = streams(&runtime, ["a", "b", "healthy"]);
    for (stream, number) in [(&a, 1), (&a, 2), (&b, 3)] {
        stream.op("fails").run(|_| Err(code(number)))?;
    }
    healthy.synchronize()?;
    assert_code(a.synchronize(), 1);
    a.synchronize()?;
    drop(b);
    assert_code(runtime.synchronize(), 3);
    Ok(runtime.synchronize()?)
}

fn a_bare_wait_or_signal_carries_no_failure_to_other_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_gate, gate), (signal_done, done)] = timelines(&runtime, ["gate", "done"]);
    let stream = runtime.stream("stream")?;
    let (wait, x) = (stream.wait(&gate, 1)?, stream.upload([1; WORDS])?);
    stream.signal(&signal_done, 1)?;
    signal_gate.fail(code(1));
    assert_code(wait.wait(), 1);
    done.wait(1)?;
    assert_holds(&stream, &x, 1);
    Ok(())
}

fn a_lost_device_wakes_every_waiter(fixture: &Fixture) -> Outcome {
    fixture.expect_pinned_leak();
    let runtime = with_blocks(fixture, 1)?;
    let [stalled, held] = streams(&runtime, ["stalled", "held"]);
    let [(_open, gate), (signaller, done)] = timelines(&runtime, ["gate", "done"]);
    let x = filled(&stalled, 1)?;
    let _stall = fixture.stall(&stalled)?;
    let issued = stalled.op("issued").signal(&signaller, 1).fill(&x, 2)?;
    let (download, unissued) = (stalled.download(&x)?, held.wait(&gate, 1)?);
    let (sender, called) = mpsc::channel();
    issued.on_complete(move |result| sender.send(result).unwrap())?;

    let waiters: [&(dyn Fn() -> Result<()> + Sync); 9] = [
        &|| issued.wait(),
        &|| unissued.wait(),
        &|| download.completion().wait_timeout(AGES),
        &|| done.wait(1),
        &|| Wait::all(&[(&gate, 1), (&done, 1)]).wait().map(drop),
        &|| stalled.synchronize(),
        &|| held.alloc_timeout::<u8>(1, AGES).map(drop),
        &|| block_on(issued.clone()),
        &|| block_on(held.alloc_async::<u8>(1)).map(drop),
    ];
    let waiter = |number: u32| {
        assert_fails(waiters[number as usize](), DeviceLost, &[]);
        Ok(())
    };
    meanwhile(|| fixture.lose_device(&runtime, 0), || on_threads(9, waiter));
    assert_fails(download.wait(), DeviceLost, &[]);
    let _ = runtime.synchronize();
    assert_fails(called.try_recv()?, DeviceLost, &[]);
    Ok(())
}

fn a_lost_device_stays_lost_and_can_be_shut_down(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = stream.alloc::<u32>(WORDS)?;
    let finished = stream.fill(&x, 1)?;
    finished.wait()?;
    fixture.lose_device(&runtime, 0);
    for _ in 0..2 {
        assert_fails(stream.fill(&x, 2).and_then(|fill| fill.wait()), DeviceLost, &[]);
    }
    assert_fails(stream.alloc::<u8>(1), DeviceLost, &[]);
    assert_fails(runtime.stream("new"), DeviceLost, &[]);
    finished.wait()?;
    runtime.shutdown(AGES)?;
    assert_eq!((runtime.stats().in_flight, runtime.stats().live_streams), (0, 0));
    Ok(())
}

fn a_kernel_that_faults_loses_the_device(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    fixture.expect_unclean_end();
    let faulty = tidelock::Kernel::new("faulty").host(|_| Err(code(1)));
    // SAFETY: The kernel takes no arguments.
    let launch = unsafe { stream.launch(&faulty, tidelock::Grid::linear(1), ()) }?;
    assert_fails(launch.wait(), DeviceLost, &["code 1"]);
    Ok(())
}

fn a_completion_remembers_its_failure_and_passes_it_on(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let old = runtime.stream("old")?;
    let (good, bad) = (old.op("good").submit()?, old.op("bad").run(|_| Err(code(1)))?);
    drop(old);
    assert_code(runtime.synchronize(), 1);
    let new = runtime.stream("new")?;
    new.op("after good").after(&good).submit()?.wait()?;
    assert_eq!(assert_code(new.op("after bad").after(&bad).submit()?.wait(), 1).operation(), Some("bad"));
    Ok(())
}

/// The closure's work is on the stream although it failed, so the memory is still in use (P1).
fn a_failed_closure_counts_as_issued(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&with_blocks(fixture, 1)?, ["a", "b"]);
    let stall = fixture.stall(&a)?;
    a.op("half done").write(&a.alloc::<u32>(WORDS)?).run(|_| Err(code(1)))?;
    let reuse = b.fill(&b.alloc(WORDS)?, 2u32)?;
    assert_pending(&reuse);
    stall.release();
    Ok(reuse.wait()?)
}

fn freezing_keeps_a_writers_failure(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (early, late, (signaller, gate)) = (poisoned(&a, 1)?, filled(&a, 0)?, runtime.timeline("gate", 0)?);
    a.op("load").wait(&gate, 1).fill(&late, 1)?;
    early.freeze().and(late.freeze())?;
    let reader = b.download(&late)?;
    signaller.fail(code(2));
    assert_code(reader.wait(), 2);
    assert_code(read(&b, &late), 2);
    assert_code(read(&b, &early), 1);
    Ok(())
}

fn a_lost_device_gives_back_imported_memory(fixture: &Fixture) -> Outcome {
    fixture.expect_pinned_leak();
    let (runtime, releases) = (fixture.runtime()?, Calls::default());
    let stream = runtime.stream("stream")?;
    let x = Foreign::new(&runtime)?.import(&stream, &releases)?;
    let _stall = fixture.stall(&stream)?;
    let upload = stream.upload_pinned(runtime.pinned(WORDS)?, &x)?;
    drop(x);
    fixture.lose_device(&runtime, 0);
    assert_fails(upload.wait(), DeviceLost, &[]);
    runtime.shutdown(AGES)?;
    assert_eq!(releases.count(), 1);
    Ok(())
}
