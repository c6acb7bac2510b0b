//! What XLA's tests and bug reports ask of buffers, transfers and errors.

use std::sync::mpsc;

use tidelock::ErrorKind::{Abandoned, InvalidArgument, OutOfMemory};
use tidelock::StreamOptions;
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(xla_1_one_buffer_as_two_inputs),
        scenario!(xla_2_a_shared_buffer_cannot_be_donated),
        scenario!(xla_3_donation_behind_a_host_signal),
        scenario!(xla_4_every_output_inherits_an_error),
        scenario!(xla_5_a_slice_of_a_promised_buffer),
        scenario!(xla_6_one_failed_preparation_stops_every_rank).devices(2),
        scenario!(xla_7_a_batch_with_one_bad_buffer),
        scenario!(xla_8_a_batch_with_one_bad_size),
        scenario!(xla_9_no_staging_memory_is_an_immediate_error),
        scenario!(xla_10_an_upload_without_staging_memory),
        scenario!(xla_11_a_download_without_staging_memory),
        scenario!(xla_12_every_way_of_reading_gives_the_error),
        scenario!(xla_13_a_failed_control_dependency),
        scenario!(xla_14_a_failed_send_and_an_overflowing_chunk),
        scenario!(xla_15_a_launch_in_place_on_foreign_memory),
        scenario!(xla_16_a_download_outlives_its_buffer),
        scenario!(xla_17_a_download_before_the_upload),
        scenario!(xla_18_callbacks_outlive_their_buffers),
        scenario!(xla_19_an_upload_in_three_byte_chunks),
        scenario!(xla_20_promises_kept_after_their_buffers_are_dropped).once(),
        scenario!(xla_21_a_late_upload_spares_the_next_owner),
        scenario!(xla_22_a_late_reader_sees_the_old_bytes),
    ]
}

fn xla_1_one_buffer_as_two_inputs(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (x, sum) = (filled(&stream, 21)?, stream.alloc(WORDS)?);
    kernels::add(stream.op("double"), &x, &x, &sum)?;
    assert_holds(&stream, &sum, 42);
    Ok(())
}

fn xla_2_a_shared_buffer_cannot_be_donated(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = filled(&stream, 7)?;
    // Reading a donated buffer, or donating it again, needs a second handle.
    assert_refused(&runtime, InvalidArgument, "a clone, a slice", || x.clone().donate::<u32>());
    let input = x.slice(..1)?;
    let x = x.donate::<u32>().expect_err("a slice is alive").value;
    drop(input);
    assert_holds(&stream, &x.donate()?, 7);
    Ok(())
}

fn xla_3_donation_behind_a_host_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [compute, copy] = streams(&runtime, ["compute", "copy"]);
    let (open, gate) = runtime.timeline("gate", 0)?;
    let donated = filled(&compute, 7)?.donate::<u32>()?;
    compute.op("control").wait(&gate, 1).write(&donated).submit()?;
    let result = copy.download(&donated)?;
    drop(donated);
    let _squatter = filled(&runtime.stream("other")?, 8)?;
    assert_pending(result.completion());
    open.signal(1)?;
    assert_all(&result.wait()?, 7);
    Ok(())
}

fn xla_4_every_output_inherits_an_error(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (input, first, second) = (poisoned(&a, 4)?, b.alloc(WORDS)?, b.alloc(WORDS)?);
    let launch = kernels::affine(b.op("two outputs").write(&second), &input, &first, 1, 0)?;
    assert_code(launch.wait(), 4);
    assert_code(read(&a, &first), 4);
    assert_code(read(&b, &second), 4);
    assert_eq!(runtime.stats().launches, 0);
    Ok(())
}

fn xla_5_a_slice_of_a_promised_buffer(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (promise, buffer) = stream.promise::<u32>(4)?;
    let middle = stream.download(&buffer.slice(1..3)?)?;
    assert_pending(middle.completion());
    promise.write(0, &[1, 2, 3, 4])?;
    promise.finish()?;
    assert_eq!(middle.wait()?, [2, 3]);
    Ok(())
}

fn xla_6_one_failed_preparation_stops_every_rank(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let ranks = [runtime.stream("0")?, runtime.stream_with("1", StreamOptions::new().device(1))?];
    let good = ranks[0].op("prepare").run(|_| Ok(()))?;
    let bad = ranks[1].op("prepare").run(|_| Err(code(6)))?;
    for rank in &ranks {
        assert_code(kernels::nothing(rank.op("collective").after(&good).after(&bad).may_block())?.wait(), 6);
    }
    assert_eq!(runtime.stats().launches, 0);
    Ok(())
}

fn xla_7_a_batch_with_one_bad_buffer(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let stream = runtime.stream("stream")?;
    // A deleted buffer has no handle, so one of another runtime takes its place.
    let (good, bad) = (filled(&stream, 1)?, filled(&fixture.runtime()?.stream("other")?, 2)?);
    assert_refused(&runtime, InvalidArgument, "another runtime", || {
        stream.op("send").read(&good).read(&bad).submit()
    });
    drop(good);
    assert_eq!(runtime.trim()?, BLOCK);
    Ok(())
}

fn xla_8_a_batch_with_one_bad_size(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let stream = runtime.stream("stream")?;
    let (promise, first) = stream.promise::<u32>(WORDS)?;
    let reader = stream.download(&first)?;
    assert_refused(&runtime, InvalidArgument, "overflows", || stream.promise::<u32>(usize::MAX));
    drop((first, promise));
    assert_fails(reader.wait(), Abandoned, &["promise"]);
    assert_holds(&stream, &filled(&stream, 8)?, 8);
    Ok(())
}

fn xla_9_no_staging_memory_is_an_immediate_error(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(0))?;
    assert_refused(&runtime, OutOfMemory, "pinned", || runtime.pinned::<u32>(WORDS));
    assert_eq!(runtime.pinned_stats().reserved_bytes, 0);
    Ok(())
}

fn xla_10_an_upload_without_staging_memory(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(0))?;
    let stream = runtime.stream("stream")?;
    let (sender, results) = mpsc::channel();
    let buffers = [stream.alloc(1)?, stream.alloc(1 << 18)?];
    for buffer in &buffers {
        let sender = sender.clone();
        let upload = stream.upload_to(vec![10u32; buffer.len()], buffer)?;
        upload.on_complete(move |result| sender.send(result.is_ok()).unwrap())?;
    }
    runtime.synchronize()?;
    assert_eq!(Vec::from_iter(results.try_iter()), [true; 2]);
    assert_eq!(runtime.stats().pageable_copies, 2);
    buffers.iter().for_each(|buffer| assert_holds(&stream, buffer, 10));
    Ok(())
}

fn xla_11_a_download_without_staging_memory(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(0))?;
    let (here, there) = (runtime.stream("here")?, fixture.runtime()?.stream("there")?);
    let moved = there.upload(read(&here, &filled(&here, 11)?)?)?;
    assert_holds(&there, &moved, 11);
    assert_eq!((runtime.stats().pageable_copies, runtime.pinned_stats().peak_reserved_bytes), (1, 0));
    Ok(())
}

fn xla_12_every_way_of_reading_gives_the_error(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let broken = poisoned(&stream, 12)?;
    assert_code(read(&stream, &broken), 12);
    assert_code(stream.download_pinned(&broken, runtime.pinned(WORDS)?)?.wait(), 12);
    assert_code(stream.copy(&broken, &stream.alloc(WORDS)?)?.wait(), 12);
    assert_code(broken.export(&stream), 12);
    Ok(())
}

fn xla_13_a_failed_control_dependency(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (signaller, gate) = runtime.timeline("gate", 0)?;
    let donated = filled(&b, 1)?.donate::<u32>()?;
    let control = a.wait(&gate, 1)?;
    b.op("guard").after(&control).write(&donated).submit()?;
    signaller.fail(code(13));
    assert_code(read(&a, &donated), 13);
    Ok(())
}

fn xla_14_a_failed_send_and_an_overflowing_chunk(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let x = filled(&stream, 1)?;
    assert_code(stream.op("send").read(&x).defer(|_| Err(code(14)))?.wait(), 14);
    let (promise, received) = stream.promise::<u32>(4)?;
    let reader = stream.download(&received)?;
    let overflow = assert_fails(promise.write(2, &[0; 3]), InvalidArgument, &["2..5", "4 elements"]);
    promise.fail(overflow);
    assert_fails(reader.wait(), InvalidArgument, &["2..5"]);
    assert_holds(&stream, &x, 1);
    Ok(())
}

fn xla_15_a_launch_in_place_on_foreign_memory(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, releases) = (runtime.stream("stream")?, Calls::default());
    let view = Foreign::new(&runtime)?.import(&stream, &releases)?;
    stream.fill(&view, 7)?;
    kernels::step(stream.op("in place"), &view, 2, 1)?;
    assert_holds(&stream, &view, 15);
    drop(view);
    runtime.synchronize()?;
    assert_eq!(releases.count(), 1);
    Ok(())
}

fn xla_16_a_download_outlives_its_buffer(fixture: &Fixture) -> Outcome {
    let [up, down] = streams(&with_blocks(fixture, 1)?, ["up", "down"]);
    let stall = fixture.stall(&down)?;
    let result = down.download(&up.upload([16u32; WORDS])?)?;
    assert_pending(&up.fill(&up.alloc(WORDS)?, 0u32)?);
    stall.release();
    assert_all(&result.wait()?, 16);
    Ok(())
}

fn xla_17_a_download_before_the_upload(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (promise, buffer) = stream.promise(WORDS)?;
    let result = stream.download(&buffer)?;
    assert_pending(result.completion());
    promise.write(0, &[17; WORDS])?;
    promise.finish()?;
    assert_all(&result.wait()?, 17);
    Ok(())
}

fn xla_18_callbacks_outlive_their_buffers(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [up, down] = streams(&runtime, ["up", "down"]);
    let stall = fixture.stall(&up)?;
    let (calls, mut results) = (Calls::default(), Vec::new());
    for value in 0..4 {
        let buffer = up.alloc(WORDS)?;
        let (upload, download) = (up.upload_to([value; WORDS], &buffer)?, down.download(&buffer)?);
        for completion in [&upload, download.completion()] {
            let calls = calls.clone();
            completion.on_complete(move |result| _ = result.map(|()| calls.note()))?;
        }
        results.push((download, value));
    }
    assert_eq!(calls.count(), 0);
    stall.release();
    runtime.synchronize()?;
    assert_eq!(calls.count(), 8);
    for (download, value) in results {
        assert_all(&download.wait()?, value);
    }
    Ok(())
}

fn xla_19_an_upload_in_three_byte_chunks(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let bytes: Vec<u8> = (1..=100).collect();
    let (promise, buffer) = stream.promise(bytes.len())?;
    let result = stream.download(&buffer)?;
    for (index, chunk) in bytes.chunks(3).enumerate() {
        assert!(!result.completion().is_done()?);
        promise.write(index * 3, chunk)?;
    }
    assert_pending(result.completion());
    promise.finish()?;
    assert_eq!(result.wait()?, bytes);
    Ok(())
}

fn xla_20_promises_kept_after_their_buffers_are_dropped(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let promises = (0..10_000).map(|_| stream.promise::<u32>(1).map(|(promise, _)| promise));
    for promise in promises.collect::<Result<Vec<_>, _>>()? {
        promise.write(0, &[20])?;
        promise.finish()?;
    }
    runtime.synchronize()?;
    let stats = runtime.stats();
    assert_eq!((stats.copies, stats.live_buffers, stats.live_timelines, stats.held), (10_000, 0, 0, 0));
    Ok(())
}

fn xla_21_a_late_upload_spares_the_next_owner(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let [upload, compute] = streams(&runtime, ["upload", "compute"]);
    // Whichever stream allocated it, the old buffer's upload is what counts.
    for (allocator, value) in [(&compute, 21), (&upload, 22)] {
        let old = allocator.alloc::<u32>(WORDS)?;
        let stall = fixture.stall(&upload)?;
        upload.upload_to([1; WORDS], &old)?;
        let place = old.region();
        drop(old);
        let new = compute.alloc(WORDS)?;
        assert_eq!(new.region(), place);
        assert_pending(&compute.fill(&new, value)?);
        stall.release();
        runtime.synchronize()?;
        assert_holds(&compute, &new, value);
    }
    Ok(())
}

fn xla_22_a_late_reader_sees_the_old_bytes(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 2)?;
    let [upload, compute] = streams(&runtime, ["upload", "compute"]);
    let seen = compute.alloc(WORDS)?;
    for (allocator, value) in [(&upload, 22), (&compute, 23)] {
        let old = filled(allocator, value)?;
        let stall = fixture.stall(&compute)?;
        kernels::affine(compute.op("reader"), &old, &seen, 1, 0)?;
        let place = old.region();
        drop(old);
        let new = upload.alloc(WORDS)?;
        assert_eq!(new.region(), place);
        assert_pending(&upload.upload_to([1; WORDS], &new)?);
        stall.release();
        assert_holds(&compute, &seen, value);
        assert_holds(&compute, &new, 1);
    }
    Ok(())
}
