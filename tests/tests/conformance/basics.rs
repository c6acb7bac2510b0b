//! Each kind of work gives the right bytes, and the waits between streams are really there.

use std::time::Duration;

use bytemuck::Pod;
use tidelock::{ErrorKind, Stream};
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(work_flows_across_streams),
        scenario!(a_reader_waits_for_a_stalled_writer),
        scenario!(a_write_follows_every_reader),
        scenario!(any_pattern_fills_any_slice),
        scenario!(a_kernel_takes_two_slices_of_one_buffer),
        scenario!(timestamps_bracket_work_on_a_stream_with_a_priority),
        scenario!(a_graph_over_two_streams_replays),
        scenario!(data_crosses_devices_and_back).devices(2),
    ]
}

/// Long enough for work that nothing holds back to finish.
const A_WHILE: Duration = Duration::from_millis(50);

fn work_flows_across_streams(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
    let x = a.upload((0..1000).collect::<Vec<u32>>())?;
    let (y, z) = (b.alloc(1000)?, a.alloc(1000)?);
    kernels::affine(b.op("triple"), &x, &y, 3, 1)?;
    a.copy(&y, &z)?;
    b.fill(&x, 5)?;
    kernels::add(a.op("add"), &x, &z, &y)?;
    assert_eq!(b.download(&y)?.wait()?, (0..1000).map(|i| 3 * i + 6).collect::<Vec<_>>());
    Ok(())
}

fn a_reader_waits_for_a_stalled_writer(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (writer, reader) = (runtime.stream("writer")?, runtime.stream("reader")?);
    let x = writer.upload([1u32; 64])?;
    let stall = fixture.stall(&writer)?;
    writer.fill(&x, 2)?;
    let read = reader.download(&x)?;
    assert_eq!(
        read.completion().wait_timeout(A_WHILE).map_err(|error| error.kind()),
        Err(ErrorKind::Timeout)
    );
    stall.release();
    assert_eq!(read.wait()?, [2; 64]);
    Ok(())
}

/// Read on A, read on B, write on B (P6).
fn a_write_follows_every_reader(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
    let x = b.upload([1u32; 64])?;
    let stall = fixture.stall(&a)?;
    let (on_a, on_b) = (a.download(&x)?, b.download(&x)?);
    let write = b.fill(&x, 2)?;
    assert_eq!(write.wait_timeout(A_WHILE).map_err(|error| error.kind()), Err(ErrorKind::Timeout));
    stall.release();
    assert_eq!([on_a.wait()?, on_b.wait()?, b.download(&x)?.wait()?], [[1; 64], [1; 64], [2; 64]]);
    Ok(())
}

fn any_pattern_fills_any_slice(fixture: &Fixture) -> Outcome {
    fn fills<T: Pod + PartialEq + std::fmt::Debug>(stream: &Stream, value: T) -> Outcome {
        let mut expected = vec![T::zeroed(); 40];
        let buffer = stream.upload(&expected)?;
        stream.fill(&buffer.slice(3..38)?, value)?;
        expected[3..38].fill(value);
        assert_eq!(stream.download(&buffer)?.wait()?, expected);
        Ok(())
    }
    let stream = fixture.runtime()?.stream("stream")?;
    fills(&stream, 7u8)?;
    fills(&stream, 0x0102u16)?;
    fills(&stream, [1u8, 2, 3])?;
    fills(&stream, 1.5f32)?;
    fills(&stream, -1.1f64)?;
    fills(&stream, [1u16, 2, 1, 2, 1, 2])?;
    fills(&stream, std::array::from_fn::<u8, 31, _>(|i| i as u8))?;
    fills(&stream, std::array::from_fn::<u32, 32, _>(|i| i as u32))
}

fn a_kernel_takes_two_slices_of_one_buffer(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let x = stream.upload((0..3072).collect::<Vec<u32>>())?;
    kernels::affine(stream.op("up"), &x.slice(..1024)?, &x.slice(1024..2048)?, 2, 0)?;
    kernels::affine(stream.op("down"), &x.slice(2048..)?, &x.slice(..1024)?, 1, 1)?;
    let expected: Vec<u32> = (2049..3073).chain((0..2048).step_by(2)).chain(2048..3072).collect();
    assert_eq!(stream.download(&x)?.wait()?, expected);
    Ok(())
}

fn timestamps_bracket_work_on_a_stream_with_a_priority(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream_with("urgent", tidelock::StreamOptions::new().priority(-100))?;
    let x = stream.alloc::<u32>(1 << 18)?;
    let start = stream.timestamp()?;
    stream.fill(&x, 1)?;
    let end = stream.timestamp()?;
    assert!((Duration::from_nanos(1)..Duration::from_secs(60)).contains(&end.duration_since(&start)?));
    assert_eq!(start.duration_since(&end)?, Duration::ZERO);
    Ok(())
}

fn a_graph_over_two_streams_replays(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
    let x = a.upload([1u32; 8])?;
    let graph = runtime.capture("step", &[&a, &b], || {
        let (left, right) = (a.alloc(8)?, b.alloc(8)?);
        kernels::affine(a.op("left"), &x, &left, 2, 0)?;
        kernels::affine(b.op("right"), &x, &right, 1, 1)?;
        kernels::add(b.op("join"), &left, &right, &x).map(drop)
    })?;
    assert_eq!(a.download(&x)?.wait()?, [1; 8], "capturing runs nothing");
    for stream in [&a, &b, &a] {
        stream.launch_graph(&graph)?;
    }
    assert_eq!(b.download(&x)?.wait()?, [40; 8]);
    Ok(())
}

fn data_crosses_devices_and_back(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (near, far) =
        (runtime.stream("near")?, runtime.stream_with("far", tidelock::StreamOptions::new().device(1))?);
    let (here, there) = (near.upload([1u32; 512])?, far.alloc::<u32>(512)?);
    let stall = fixture.stall(&near)?;
    // Each device takes a turn at pushing and at pulling.
    for (out, back) in [(&near, &near), (&far, &far)] {
        kernels::step(near.op("here"), &here, 2, 0)?;
        out.copy(&here, &there)?;
        kernels::step(far.op("there"), &there, 1, 3)?;
        back.copy(&there, &here)?;
    }
    let result = near.download(&here)?;
    stall.release();
    assert_eq!(result.wait()?, [13; 512]);
    Ok(())
}
