//! Copies to and from the host are asynchronous, and own their host memory until they end (P11).

use tidelock::ErrorKind::OutOfMemory;
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(an_upload_takes_its_data_during_the_call),
        scenario!(pinned_memory_goes_round_without_blocking),
        scenario!(pinned_memory_is_reused_zeroed_and_within_its_budget),
        scenario!(a_dropped_transfer_keeps_its_memory_until_it_ends),
        scenario!(a_forgotten_transfer_never_gives_its_memory_away),
        scenario!(transfers_past_the_budget_still_arrive),
        scenario!(a_failed_transfer_returns_its_memory_to_the_pool),
        scenario!(a_large_transfer_goes_in_chunks_and_acts_as_one).once(),
        scenario!(half_precision_numbers_are_elements),
    ]
}

fn an_upload_takes_its_data_during_the_call(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let stall = fixture.stall(&stream)?;
    let (mut data, mut buffers) = (vec![0; 64 * WORDS], Vec::new());
    for value in 1..=4 {
        data.fill(value);
        buffers.push((stream.upload(&data)?, value));
    }
    drop(data);
    stall.release();
    buffers.iter().for_each(|(buffer, value)| assert_holds(&stream, buffer, *value));
    assert_eq!(runtime.stats().pageable_copies, 0);
    Ok(())
}

fn pinned_memory_goes_round_without_blocking(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [up, down] = streams(&runtime, ["up", "down"]);
    let (x, mut source, target) = (up.alloc(WORDS)?, runtime.pinned(WORDS)?, runtime.pinned(WORDS)?);
    source.fill(5);
    let places = [source.as_ptr(), target.as_ptr()];
    let stall = fixture.stall(&up)?;
    let (upload, download) = (up.upload_pinned(source, &x)?, down.download_pinned(&x, target)?);
    assert_pending(download.completion());
    stall.release();
    let (target, source) = (download.wait()?, upload.wait()?);
    assert_all(&target, 5);
    assert_eq!([source.as_ptr(), target.as_ptr()], places);
    assert_eq!(runtime.pinned_stats().allocations, 2, "nothing was staged");
    Ok(())
}

fn pinned_memory_is_reused_zeroed_and_within_its_budget(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(2 * BLOCK))?;
    for _ in 0..3 {
        let mut both = [runtime.pinned::<u32>(WORDS)?, runtime.pinned(WORDS)?];
        assert_fails(runtime.pinned::<u8>(1), OutOfMemory, &["8192 in use", "budget of 8192"]);
        for pinned in &mut both {
            assert_all(pinned, 0);
            pinned.fill(9);
        }
    }
    assert_eq!(runtime.pinned_stats().driver_allocations, 2);
    // Idle blocks of the wrong size make way.
    assert_all(&runtime.pinned::<u32>(2 * WORDS)?, 0);
    let stats = runtime.pinned_stats();
    assert_eq!((stats.live_bytes, stats.peak_reserved_bytes), (0, 2 * BLOCK));
    Ok(())
}

fn a_dropped_transfer_keeps_its_memory_until_it_ends(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(BLOCK))?;
    let stream = runtime.stream("stream")?;
    let (x, mut source) = (stream.alloc(WORDS)?, runtime.pinned(WORDS)?);
    source.fill(5);
    let stall = fixture.stall(&stream)?;
    let upload = stream.upload_pinned(source, &x)?.completion().clone();
    // The budget has room for one, so this has to wait for the upload.
    let mut next = meanwhile(|| stall.release(), || runtime.pinned::<u32>(WORDS))?;
    assert!(upload.is_done()?);
    next.fill(6);
    assert_all(&stream.download_pinned(&x, next)?.wait()?, 5);
    Ok(())
}

fn a_forgotten_transfer_never_gives_its_memory_away(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = filled(&stream, 5)?;
    let stall = fixture.stall(&stream)?;
    std::mem::forget((stream.download(&x)?, stream.download_pinned(&x, runtime.pinned(WORDS)?)?));
    let others = [runtime.pinned::<u32>(WORDS)?, runtime.pinned(WORDS)?];
    stall.release();
    stream.synchronize()?;
    others.iter().for_each(|other| assert_all(other, 0));
    Ok(())
}

fn transfers_past_the_budget_still_arrive(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(2 * BLOCK))?;
    let [up, down] = streams(&runtime, ["up", "down"]);
    let (open, gate) = runtime.timeline("gate", 0)?;
    up.wait(&gate, 1)?;
    let results = Vec::from_iter((0..6).map(|value| down.download(&up.upload([value; WORDS])?)));
    open.signal(1)?;
    for (value, result) in (0..).zip(results) {
        assert_all(&result?.wait()?, value);
    }
    assert_eq!(
        (runtime.stats().pageable_copies, runtime.pinned_stats().peak_reserved_bytes),
        (10, 2 * BLOCK)
    );
    Ok(())
}

fn a_failed_transfer_returns_its_memory_to_the_pool(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.pinned_budget(BLOCK))?;
    let stream = runtime.stream("stream")?;
    let broken = poisoned(&stream, 1)?;
    for _ in 0..3 {
        assert_code(stream.download_pinned(&broken, runtime.pinned(WORDS)?)?.wait(), 1);
    }
    assert_eq!(runtime.pinned_stats().live_bytes, 0);
    Ok(())
}

fn a_large_transfer_goes_in_chunks_and_acts_as_one(fixture: &Fixture) -> Outcome {
    // Three-byte elements straddle the chunks.
    let mut data = vec![[0u8; 3]; 1_500_000];
    (0..=255).cycle().zip(data.iter_mut().step_by(997)).for_each(|(value, element)| *element = [value, 1, 2]);
    let runtime = fixture.runtime()?;
    let [up, down] = streams(&runtime, ["up", "down"]);
    let [(start, go), (done, finished)] = timelines(&runtime, ["go", "done"]);
    let x = up.alloc(data.len())?;
    let uploaded = up.op("upload").wait(&go, 1).signal(&done, 1).upload_to(&data, &x)?;
    let [waited, awaited] = [down.download(&x)?, down.download(&x)?];
    assert_pending(&uploaded);
    assert_stays_at(&finished, 0);
    start.signal(1)?;
    assert!(waited.wait()? == data && block_on(awaited)? == data);
    assert_eq!((finished.value()?, runtime.stats().copies), (1, 9));

    // A failure in the first chunk fails the whole.
    let first = x.slice(..1)?;
    up.op("fails").write(&first).run(|_| Err(code(3)))?;
    let failed = down.download(&x)?;
    assert_code(failed.completion().wait(), 3);
    assert_code(failed.wait(), 3);
    runtime.synchronize().unwrap_err();
    assert_eq!(runtime.pinned_stats().live_bytes, 0);
    Ok(())
}

fn half_precision_numbers_are_elements(fixture: &Fixture) -> Outcome {
    use tidelock::{bf16, f16};
    let stream = fixture.runtime()?.stream("stream")?;
    let (x, y) = (stream.upload([f16::ONE, f16::PI])?, stream.alloc(3)?);
    stream.fill(&y, bf16::E)?;
    assert_eq!(
        (stream.download(&x)?.wait()?, stream.download(&y)?.wait()?),
        (vec![f16::ONE, f16::PI], vec![bf16::E; 3])
    );
    Ok(())
}
