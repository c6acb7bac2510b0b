//! Which operations wait for which: slices, lists of ranges, many readers, and no wait that is not needed.

use fastrand::Rng;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_write_follows_whichever_reader_is_slow),
        scenario!(readers_do_not_wait_for_each_other),
        scenario!(slices_that_share_one_element_are_ordered),
        scenario!(slices_that_only_touch_are_independent).on(Kind::FLAT_MEMORY),
        scenario!(slices_of_one_object_are_always_ordered).on(WHOLE_OBJECTS),
        scenario!(a_list_of_ranges_conflicts_only_where_it_lies).on(Kind::FLAT_MEMORY),
        scenario!(a_whole_buffer_follows_each_of_its_pieces),
        scenario!(random_slices_give_the_bytes_of_submission_order),
        scenario!(a_wait_that_is_implied_is_left_out),
        scenario!(one_stream_has_no_waits_and_few_events).once(),
        scenario!(a_precise_runtime_never_waits_for_later_work),
        scenario!(a_write_of_the_whole_follows_a_reader_of_a_slice),
        scenario!(work_before_a_blocking_operation_can_be_consumed),
    ]
}

/// P6, with the late reader in each position.
fn a_write_follows_whichever_reader_is_slow(fixture: &Fixture) -> Outcome {
    let [writer, readers @ ..] = streams(&fixture.runtime()?, ["writer", "a", "b", "c"]);
    let x = filled(&writer, 0)?;
    for (value, slow) in (0..).zip(&readers) {
        let stall = fixture.stall(slow)?;
        let reads = readers.each_ref().map(|reader| reader.download(&x));
        assert_pending(&writer.fill(&x, value + 1)?);
        stall.release();
        for read in reads {
            assert_all(&read?.wait()?, value);
        }
    }
    Ok(())
}

fn readers_do_not_wait_for_each_other(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let x = filled(&a, 1)?;
    let _stall = fixture.stall_as(a.op("slow reader").read(&x))?;
    assert_holds(&b, &x, 1);
    Ok(())
}

fn slices_that_share_one_element_are_ordered(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let x = a.upload([0u8; 8])?;
    let stall = fixture.stall(&a)?;
    a.fill(&x.slice(1..)?.slice(..4)?, 1)?;
    assert_pending(&b.fill(&x.slice(4..7)?, 2)?);
    stall.release();
    assert_eq!(a.download(&x)?.wait()?, [0, 1, 1, 1, 2, 2, 2, 0]);
    Ok(())
}

fn slices_that_only_touch_are_independent(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let x = filled(&a, 0)?;
    let middle = x.slice(10..20)?;
    let _stall = fixture.stall_as(a.op("middle").write(&middle))?;
    for side in [x.slice(..10)?, x.slice(20..)?] {
        b.fill(&side, 2)?;
        assert_holds(&b, &side, 2);
    }
    Ok(())
}

/// OpenCL leaves concurrent writes to one memory object undefined (O20).
fn slices_of_one_object_are_always_ordered(fixture: &Fixture) -> Outcome {
    let [a, b] = streams(&fixture.runtime()?, ["a", "b"]);
    let x = a.upload([0u32; 4])?;
    let stall = fixture.stall(&a)?;
    a.fill(&x.slice(..1)?, 1)?;
    assert_pending(&b.fill(&x.slice(3..)?, 2)?);
    stall.release();
    assert_eq!(read(&b, &x)?, [1, 0, 0, 2]);
    Ok(())
}

fn a_list_of_ranges_conflicts_only_where_it_lies(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [step, swap] = streams(&runtime, ["step", "swap"]);
    // The ranges count from the slice's start, and are unsorted, repeated and overlapping.
    let cache = filled(&step, 0)?.slice(100..200)?;
    let pages = [60..70, 0..10, 65..75, 0..10, 30..30, 99..100];
    let _stall = fixture.stall_as(step.op("attend").access(cache.write().only(&pages)))?;
    swap.op("swap").access(cache.write().only(&[75..99, 10..60])).submit()?.wait()?;
    for element in [0, 9, 60, 74, 99] {
        assert_pending(
            &runtime.stream("reader")?.op("read").read(&cache.slice(element..=element)?).submit()?,
        );
    }
    Ok(())
}

fn a_whole_buffer_follows_each_of_its_pieces(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [reader, writers @ ..] = streams(&runtime, ["reader", "a", "b", "c"]);
    let x = reader.upload([0u32; 30])?;
    let stall = fixture.stall(&writers[1])?;
    for (at, writer) in (0..30).zip(writers.iter().cycle()) {
        writer.fill(&x.slice(at..=at)?, at as u32)?;
    }
    let result = reader.download(&x)?;
    assert_pending(result.completion());
    stall.release();
    assert_eq!(result.wait()?, Vec::from_iter(0..30));
    runtime.synchronize()?;
    reader.fill(&x, 0)?.wait()?;
    assert_eq!(runtime.stats().live_intervals, 0, "finished pieces merge away");
    Ok(())
}

fn random_slices_give_the_bytes_of_submission_order(fixture: &Fixture) -> Outcome {
    const LEN: usize = 64;
    let streams = streams(&fixture.runtime()?, ["a", "b", "c"]);
    let mut random = Rng::with_seed(1);
    let mut expected = [[0u32; LEN]; 2];
    let buffers = [streams[0].upload(expected[0])?, streams[1].upload(expected[1])?];
    for round in 0..10 {
        let stall = fixture.stall(&streams[round % 3])?;
        let mut reads = Vec::new();
        for _ in 0..30 {
            let (stream, to, len) = (&streams[random.usize(..3)], random.usize(..2), random.usize(..LEN / 4));
            let [source, target] =
                [(); 2].map(|()| random.usize(..=LEN - len)).map(|start| start..start + len);
            let part = buffers[to].slice(target.clone())?;
            match random.u32(..3) {
                0 => reads.push((stream.download(&part)?, expected[to][target].to_vec())),
                1 => {
                    let value = random.u32(..);
                    stream.fill(&part, value)?;
                    expected[to][target].fill(value);
                }
                _ => {
                    stream.copy(&buffers[1 - to].slice(source.clone())?, &part)?;
                    let words = expected[1 - to];
                    expected[to][target].copy_from_slice(&words[source]);
                }
            }
        }
        stall.release();
        for (read, words) in reads {
            assert_eq!(read.wait()?, words);
        }
    }
    Ok(())
}

/// P7.
fn a_wait_that_is_implied_is_left_out(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (x, y, z) = (a.alloc::<u32>(WORDS)?, b.alloc(WORDS)?, c.alloc(WORDS)?);
    let stall = fixture.stall(&a)?;
    a.fill(&x, 1)?;
    b.copy(&x, &y)?;
    b.copy(&x, &y)?;
    // Following `b` is following `a` too.
    c.op("both").read(&x).copy(&y, &z)?;
    c.copy(&x, &z)?;
    assert_eq!(runtime.stats().waits, 2);
    stall.release();
    assert_holds(&c, &z, 1);
    Ok(())
}

fn one_stream_has_no_waits_and_few_events(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("only")?;
    let (x, y) = (stream.alloc::<u32>(1)?, stream.alloc(1)?);
    for value in 1..=1024 {
        stream.fill(&x, value)?;
        stream.copy(&x, &y)?;
    }
    let stats = runtime.stats();
    assert_eq!((stats.operations, stats.fills, stats.copies, stats.waits), (2048, 1024, 1024, 0));
    assert!(stats.records <= 2048 / 256, "{stats:?}");
    assert_holds(&stream, &y, 1024);
    Ok(())
}

fn a_precise_runtime_never_waits_for_later_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime_with(|builder| builder.precise(true))?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, unrelated) = (a.alloc(WORDS)?, a.alloc(WORDS)?);
    let first = fixture.stall(&a)?;
    a.fill(&x, 1)?;
    a.fill(&unrelated, 2u32)?;
    let _second = fixture.stall(&a)?;
    let result = b.download(&x)?;
    first.release();
    assert_all(&result.wait()?, 1);
    Ok(())
}

fn a_write_of_the_whole_follows_a_reader_of_a_slice(fixture: &Fixture) -> Outcome {
    let [reader, writer] = streams(&fixture.runtime()?, ["reader", "writer"]);
    let x = filled(&writer, 1)?;
    let stall = fixture.stall(&reader)?;
    let result = reader.download(&x.slice(3..5)?)?;
    assert_pending(&writer.fill(&x, 2)?);
    stall.release();
    assert_eq!(result.wait()?, [1, 1]);
    Ok(())
}

/// Nothing suggests that the fill needs an event, and one recorded on demand would be behind the stall.
fn work_before_a_blocking_operation_can_be_consumed(fixture: &Fixture) -> Outcome {
    let [producer, consumer] = streams(&fixture.runtime()?, ["producer", "consumer"]);
    let (scratch, x) = (producer.alloc::<u32>(1)?, producer.alloc(WORDS)?);
    // A young stream records after every operation.
    (0..600).try_for_each(|value| producer.fill(&scratch, value).map(drop))?;
    producer.fill(&x, 1)?;
    let _collective = fixture.stall(&producer)?;
    let result = consumer.download(&x)?;
    result.completion().wait_timeout(AGES)?;
    assert_all(&result.wait()?, 1);
    Ok(())
}
