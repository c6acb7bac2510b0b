//! Several devices in one runtime.

use tidelock::ErrorKind::{DeviceLost, InvalidArgument, OutOfMemory};
use tidelock::{PoolOptions, Result, Runtime, Stream, StreamOptions};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_device_has_its_own_pool).devices(2),
        scenario!(only_a_copy_may_reach_another_device).devices(2),
        scenario!(a_wait_across_devices_is_made_on_the_device).devices(2),
        scenario!(reuse_follows_a_reader_on_another_device).devices(2),
        scenario!(a_failure_crosses_devices_with_its_data).devices(2),
        scenario!(a_loss_reaches_dependents_that_were_already_issued).devices(2).on(SIMS),
        scenario!(a_loss_spoils_what_the_device_was_writing_and_not_what_it_read).devices(2).on(SIMS),
        scenario!(frozen_memory_outlives_a_reader_on_another_device).devices(2),
        scenario!(a_loss_is_found_through_a_device_in_between).devices(3).on(SIMS),
        scenario!(a_loss_does_not_undo_the_order_between_survivors).devices(2).on(SIMS),
    ]
}

fn on(runtime: &Runtime, device: u32) -> Result<Stream> {
    runtime.stream_with(format!("on {device}"), StreamOptions::new().device(device))
}

fn each_device_has_its_own_pool(fixture: &Fixture) -> Outcome {
    let blocks = |count| PoolOptions::new().budget(count * BLOCK);
    let runtime = fixture.runtime_with(|builder| builder.device_pool(1, blocks(2)).pool(blocks(1)))?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let _there = [filled(&far, 1)?.named("far away"), filled(&far, 2)?];
    drop(filled(&near, 3)?);
    assert_fails(far.alloc::<u8>(1), OutOfMemory, &["device 1", "`far away`"]);
    let _here = filled(&near, 4)?;
    assert!(!assert_fails(near.alloc::<u8>(1), OutOfMemory, &["device 0"]).to_string().contains("far away"));
    assert_eq!(
        [runtime.memory_stats(0)?.live_bytes, runtime.memory_stats(1)?.live_bytes],
        [BLOCK, 2 * BLOCK]
    );
    assert_eq!(runtime.allocations().iter().filter(|each| each.device == 1).count(), 2);
    Ok(())
}

fn only_a_copy_may_reach_another_device(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (x, y) = (filled(&far, 1)?, filled(&far, 2)?);
    let graph = runtime.capture("far", &[&far], || far.fill(&x, 3).map(drop))?;
    let stamps = [near.timestamp()?, far.timestamp()?];
    runtime.synchronize()?;
    let calls: [&dyn Fn() -> Result<()>; 8] = [
        &|| near.fill(&x, 3).map(drop),
        &|| near.download(&x).map(drop),
        &|| near.copy(&x, &y).map(drop),
        &|| near.op("run").read(&x).submit().map(drop),
        &|| x.export(&near).map(drop),
        &|| near.launch_graph(&graph).map(drop),
        &|| runtime.capture("both", &[&near, &far], || Ok(())).map(drop),
        &|| stamps[0].duration_since(&stamps[1]).map(drop),
    ];
    calls.into_iter().for_each(|call| assert_refused(&runtime, InvalidArgument, "device", call));
    assert_holds(&far, &x, 1);
    Ok(())
}

fn a_wait_across_devices_is_made_on_the_device(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (signaller, timeline) = runtime.timeline("t", 0)?;
    let wait = far.wait(&timeline, 1)?;
    let stall = fixture.stall(&near)?;
    near.signal(&signaller, 1)?;
    let back = on(&runtime, 0)?.op("back").after(&wait).submit()?;
    assert_pending(&back);
    assert_eq!((runtime.stats().held, runtime.stats().waits), (0, 2));
    stall.release();
    Ok(back.wait()?)
}

fn reuse_follows_a_reader_on_another_device(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (here, there) = (filled(&near, 1)?, far.alloc(WORDS)?);
    let stall = fixture.stall(&far)?;
    far.copy(&here, &there)?;
    drop(here);
    assert_pending(&near.fill(&near.alloc(WORDS)?, 2u32)?);
    stall.release();
    assert_holds(&far, &there, 1);
    Ok(())
}

fn a_failure_crosses_devices_with_its_data(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (there, other) = (far.alloc(WORDS)?, filled(&far, 2)?);
    near.copy(&poisoned(&near, 1)?, &there)?;
    assert_code(read(&far, &there), 1);
    assert_holds(&far, &other, 2);
    Ok(())
}

fn a_loss_reaches_dependents_that_were_already_issued(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (doomed, survivor, bystander) = (on(&runtime, 0)?, on(&runtime, 1)?, on(&runtime, 1)?);
    let [(signal_step, step), (signal_relayed, relayed)] = timelines(&runtime, ["step", "relayed"]);
    let (source, own) = (filled(&doomed, 1)?, filled(&survivor, 2)?);
    let (pulled, derived) = (filled(&survivor, 0)?, filled(&survivor, 0)?);
    let _stall = fixture.stall(&doomed)?;
    doomed.op("produce").signal(&signal_step, 1).fill(&source, 3)?;
    let pull = survivor.copy(&source, &pulled)?;
    let derive = survivor.op("derive").signal(&signal_relayed, 1).copy(&pulled, &derived)?;
    let (gated, download) = (bystander.wait(&step, 1)?, bystander.download(&derived)?);
    let unrelated = survivor.fill(&own, 4)?;
    assert_eq!(runtime.stats().held, 0);

    fixture.lose_device(&runtime, 0);
    // The survivor's end of the chain is asked first, before anything has noticed the loss.
    for result in [download.wait().map(drop), derive.wait(), pull.wait(), gated.wait(), relayed.wait(1)] {
        assert_fails(result, DeviceLost, &[]);
    }
    assert_fails(read(&bystander, &derived), DeviceLost, &[]);
    unrelated.wait()?;
    assert_holds(&bystander, &own, 4);
    survivor.fill(&derived, 5)?;
    assert_holds(&bystander, &derived, 5);
    Ok(())
}

fn a_loss_spoils_what_the_device_was_writing_and_not_what_it_read(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (survivor, doomed) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (sent, delivered, undelivered) =
        (filled(&survivor, 1)?, filled(&survivor, 0)?, filled(&survivor, 0)?);
    let there = filled(&doomed, 2)?;
    doomed.copy(&there, &delivered)?.wait()?;
    let _stall = fixture.stall(&doomed)?;
    doomed.copy(&sent, &there)?;
    let push = doomed.copy(&there, &undelivered)?;

    fixture.lose_device(&runtime, 1);
    assert_fails(push.wait(), DeviceLost, &[]);
    assert_fails(read(&survivor, &undelivered), DeviceLost, &[]);
    assert_fails(survivor.copy(&there, &undelivered).and_then(|pull| pull.wait()), DeviceLost, &[]);
    assert_holds(&survivor, &delivered, 2);
    survivor.op("write after read").write(&sent).submit()?.wait()?;
    assert_holds(&on(&runtime, 0)?, &sent, 1);
    assert_holds(&survivor, &survivor.upload([6; 4 * WORDS])?, 6);
    Ok(())
}

fn frozen_memory_outlives_a_reader_on_another_device(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let (near, far) = (on(&runtime, 0)?, on(&runtime, 1)?);
    let (weights, replica) = (filled(&near, 1)?, far.alloc(WORDS)?);
    weights.freeze()?;
    let stall = fixture.stall(&far)?;
    far.copy(&weights, &replica)?;
    drop((weights, far));
    assert_pending(&near.fill(&near.alloc(WORDS)?, 2u32)?);
    stall.release();
    assert_holds(&on(&runtime, 1)?, &replica, 1);
    Ok(())
}

fn a_loss_is_found_through_a_device_in_between(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [doomed, middle, end] = [on(&runtime, 0)?, on(&runtime, 1)?, on(&runtime, 2)?];
    let [x, y, z] = [filled(&doomed, 1)?, filled(&middle, 0)?, filled(&end, 0)?];
    let _stall = fixture.stall(&doomed)?;
    doomed.copy(&x, &y)?;
    middle.copy(&y, &z)?;
    let result = end.download(&z)?;
    fixture.lose_device(&runtime, 0);
    assert_fails(result.wait(), DeviceLost, &[]);
    assert_holds(&middle, &filled(&middle, 2)?, 2);
    Ok(())
}

/// The survivor's write waited only for the lost device, which in turn stood for the slow reader (P6).
fn a_loss_does_not_undo_the_order_between_survivors(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (reader, writer, doomed) = (on(&runtime, 0)?, on(&runtime, 0)?, on(&runtime, 1)?);
    let (x, there) = (filled(&reader, 1)?, filled(&doomed, 2)?);
    let stall = fixture.stall(&reader)?;
    let result = reader.download(&x)?;
    let push = doomed.copy(&there, &x)?;
    fixture.lose_device(&runtime, 1);
    assert_fails(push.wait(), DeviceLost, &[]);
    assert_pending(&writer.fill(&x, 3)?);
    stall.release();
    assert_all(&result.wait()?, 1);
    assert_holds(&writer, &x, 3);
    Ok(())
}
