//! Who may hold a buffer's memory, and for how long: slices, donation, export, import and freezing (P1).

use tidelock::ErrorKind::{Busy, InvalidArgument, OutOfMemory};
use tidelock::backend::Region;
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_slice_keeps_its_parent_alive),
        scenario!(reuse_follows_the_readers_on_every_stream),
        scenario!(recycled_memory_is_ordered_on_whichever_stream_writes_first),
        scenario!(a_donated_buffer_keeps_its_bytes_and_its_readers),
        scenario!(donation_needs_elements_that_fit),
        scenario!(an_export_orders_foreign_work_on_both_sides),
        scenario!(an_export_keeps_the_memory_after_the_last_handle),
        scenario!(an_export_waits_for_a_held_producer),
        scenario!(imported_memory_is_released_once_after_its_last_use),
        scenario!(imported_memory_can_be_taken_back),
        scenario!(a_refused_import_gives_the_owner_back),
        scenario!(shutdown_releases_imported_memory_that_is_still_held),
        scenario!(a_frozen_buffer_cannot_be_written),
        scenario!(a_frozen_buffer_still_follows_its_writer_and_outlives_its_readers),
        scenario!(a_frozen_buffer_outlives_a_held_reader),
    ]
}

fn a_slice_keeps_its_parent_alive(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let stream = runtime.stream("stream")?;
    let slice = filled(&stream, 1)?.slice(5..9)?.slice(1..2)?;
    assert_fails(stream.alloc::<u8>(1), OutOfMemory, &["4096 live"]);
    assert_holds(&stream, &slice, 1);
    drop(slice);
    assert_holds(&stream, &filled(&stream, 2)?, 2);
    Ok(())
}

fn reuse_follows_the_readers_on_every_stream(fixture: &Fixture) -> Outcome {
    let [owner, readers @ ..] = streams(&with_blocks(fixture, 1)?, ["owner", "a", "b", "c"]);
    for (value, slow) in (1..).zip(&readers) {
        let x = filled(&owner, value)?;
        let stall = fixture.stall(slow)?;
        let reads = readers.each_ref().map(|reader| reader.download(&x.slice(..7)?));
        drop(x);
        assert_pending(&owner.fill(&owner.alloc(WORDS)?, 0u32)?);
        stall.release();
        for read in reads {
            assert_all(&read?.wait()?, value);
        }
    }
    Ok(())
}

/// The stream that allocates is not the one that has to wait (P2).
fn recycled_memory_is_ordered_on_whichever_stream_writes_first(fixture: &Fixture) -> Outcome {
    let [owner, first, second] = streams(&with_blocks(fixture, 1)?, ["owner", "first", "second"]);
    let stall = fixture.stall(&owner)?;
    owner.fill(&owner.alloc(WORDS)?, 1u32)?;
    let x = owner.alloc(WORDS)?;
    assert_pending(&first.fill(&x.slice(..10)?, 2)?);
    assert_pending(&second.fill(&x.slice(10..)?, 2)?);
    stall.release();
    owner.synchronize()?;
    assert_holds(&second, &x, 2);
    Ok(())
}

fn a_donated_buffer_keeps_its_bytes_and_its_readers(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let [reader, writer] = streams(&runtime, ["reader", "writer"]);
    let x = filled(&writer, 0x0101_0101)?;
    let stall = fixture.stall(&reader)?;
    let old = reader.download(&x)?;
    let bytes = x.donate::<u8>()?;
    assert_pending(&writer.fill(&bytes.slice(1..)?, 2)?);
    stall.release();
    assert_all(&old.wait()?, 0x0101_0101);
    assert_eq!((bytes.len(), writer.download(&bytes.slice(..3)?)?.wait()?), (BLOCK, vec![1, 2, 2]));
    Ok(())
}

fn donation_needs_elements_that_fit(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let refused = stream.upload([1u8; 6])?.donate::<u32>().expect_err("six bytes are not whole words");
    assert_eq!(refused.error.kind(), InvalidArgument);
    let odd = refused.value.slice(1..5)?;
    drop(refused);
    let odd = odd.donate::<u32>().expect_err("the word would be misaligned").value;
    assert_fails(odd.donate::<()>(), InvalidArgument, &["`()`"]);
    Ok(())
}

fn an_export_orders_foreign_work_on_both_sides(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, foreign, consumer] = streams(&runtime, ["producer", "foreign", "consumer"]);
    let x = filled(&producer, 1)?;
    let before = fixture.stall_as(producer.op("slow reader").read(&x))?;
    let export = x.export(&foreign)?;
    assert_eq!(export.region(), x.region());
    // This stall stands for the foreign code's work.
    let (start, during) = (foreign.op("start").submit()?, fixture.stall(&foreign)?);
    assert_pending(&start);
    assert_refused(&runtime, Busy, "exported", || consumer.fill(&x, 2));
    assert_refused(&runtime, Busy, "exported", || x.slice(..1)?.export(&consumer));
    assert_refused(&runtime, Busy, "export", || runtime.shutdown(AGES));
    drop(export);

    let result = consumer.download(&x)?;
    before.release();
    start.wait()?;
    assert_pending(result.completion());
    during.release();
    assert_all(&result.wait()?, 1);
    Ok(())
}

fn an_export_keeps_the_memory_after_the_last_handle(fixture: &Fixture) -> Outcome {
    let [foreign, next] = streams(&with_blocks(fixture, 1)?, ["foreign", "next"]);
    let export = filled(&next, 1)?.export(&foreign)?;
    assert_fails(next.alloc::<u8>(1), OutOfMemory, &[]);
    let during = fixture.stall(&foreign)?;
    drop(export);
    let reuse = next.fill(&next.alloc(WORDS)?, 2u32)?;
    assert_pending(&reuse);
    during.release();
    Ok(reuse.wait()?)
}

fn an_export_waits_for_a_held_producer(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [producer, foreign] = streams(&runtime, ["producer", "foreign"]);
    let (x, (open, gate)) = (producer.alloc::<u32>(1)?, runtime.timeline("gate", 0)?);
    let produced = producer.op("produce").wait(&gate, 1).fill(&x, 1)?;
    let _export = meanwhile(|| open.signal(1), || x.export(&foreign))?;
    foreign.synchronize()?;
    assert!(produced.is_done()?);
    Ok(())
}

fn imported_memory_is_released_once_after_its_last_use(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let ([origin, user], releases) = (streams(&runtime, ["origin", "user"]), Calls::default());
    let filling = fixture.stall(&origin)?;
    let x = Foreign::new(&runtime)?.import(&origin, &releases)?;
    let write = user.fill(&x, 1)?;
    assert_pending(&write);
    let reading = fixture.stall(&user)?;
    let result = user.download(&x)?;
    drop((x, filling));
    write.wait()?;
    assert_pending(result.completion());
    assert_eq!(releases.count(), 0);
    reading.release();
    assert_all(&result.wait()?, 1);
    runtime.synchronize()?;
    assert_eq!((releases.count(), runtime.memory_stats(0)?.allocations), (1, 0));
    Ok(())
}

fn imported_memory_can_be_taken_back(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let ([home, user], releases) = (streams(&runtime, ["home", "user"]), Calls::default());
    let x = Foreign::new(&runtime)?.import(&home, &releases)?;
    let stall = fixture.stall(&user)?;
    let write = user.fill(&x, 1)?;
    assert_fails(x.clone().into_owner::<Foreign>(&home), InvalidArgument, &["a clone"]);
    assert_fails(user.alloc::<u32>(1)?.into_owner::<Foreign>(&home), InvalidArgument, &["not imported"]);
    let x = x.into_owner::<String>(&home).expect_err("the owner is not a string").value;

    let owner = x.into_owner::<Foreign>(&home)?;
    assert_pending(&home.op("the owner's work").submit()?);
    stall.release();
    home.synchronize()?;
    assert!(write.is_done()?);
    runtime.synchronize()?;
    assert_eq!(releases.count(), 0);
    owner.free();
    Ok(())
}

fn a_refused_import_gives_the_owner_back(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, owner) = (runtime.stream("stream")?, Foreign::new(&runtime)?);
    let ragged = Region::new(owner.region.memory, 0, 6);
    // SAFETY: The region lies within the owner's memory.
    let refused =
        unsafe { stream.import::<u32, _>(ragged, owner, |_| panic!("released")) }.expect_err("six bytes");
    assert_eq!((refused.error.kind(), runtime.stats().live_buffers), (InvalidArgument, 0));
    refused.value.free();
    Ok(())
}

fn shutdown_releases_imported_memory_that_is_still_held(fixture: &Fixture) -> Outcome {
    let (runtime, releases) = (fixture.runtime()?, Calls::default());
    let stream = runtime.stream("stream")?;
    let x = Foreign::new(&runtime)?.import(&stream, &releases)?;
    stream.fill(&x, 1)?;
    runtime.shutdown(AGES)?;
    assert_eq!(releases.count(), 1);
    drop(x);
    assert_eq!(releases.count(), 1);
    Ok(())
}

fn a_frozen_buffer_cannot_be_written(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let (x, other) = (filled(&stream, 1)?.named("weights"), filled(&stream, 2)?);
    x.slice(..1)?.freeze()?;
    x.freeze()?;
    let phrase = "`weights` is frozen";
    assert_refused(&runtime, InvalidArgument, phrase, || stream.fill(&x.slice(9..)?, 3));
    assert_refused(&runtime, InvalidArgument, phrase, || stream.copy(&other, &x));
    assert_refused(&runtime, InvalidArgument, phrase, || stream.upload_to([3; WORDS], &x));
    assert_refused(&runtime, InvalidArgument, phrase, || kernels::step(stream.op("step"), &x, 2, 0));
    assert_holds(&stream, &x, 1);
    assert_fails(x.donate::<u8>(), InvalidArgument, &["frozen"]);
    Ok(())
}

fn a_frozen_buffer_still_follows_its_writer_and_outlives_its_readers(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let [writer, reader] = streams(&runtime, ["writer", "reader"]);
    let writing = fixture.stall(&writer)?;
    let x = writer.upload([1; WORDS])?;
    x.freeze()?;
    let early = reader.download(&x)?;
    assert_pending(early.completion());
    writing.release();
    assert_all(&early.wait()?, 1);

    let reading = fixture.stall(&reader)?;
    let late = Vec::from_iter((0..8).map(|at| reader.download(&x.slice(at * 8..at * 8 + 4)?)));
    assert_eq!(runtime.stats().live_intervals, 0);
    drop(x);
    assert_pending(&writer.fill(&writer.alloc(WORDS)?, 2u32)?);
    reading.release();
    for read in late {
        assert_all(&read?.wait()?, 1);
    }
    Ok(())
}

fn a_frozen_buffer_outlives_a_held_reader(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [writer, reader] = streams(&runtime, ["writer", "reader"]);
    let (x, (open, gate)) = (filled(&writer, 1)?, runtime.timeline("gate", 0)?);
    x.freeze()?;
    let result = reader.op("read").wait(&gate, 1).download(&x)?;
    drop(x);
    let _squatter = filled(&writer, 2)?;
    open.signal(1)?;
    assert_all(&result.wait()?, 1);
    Ok(())
}
