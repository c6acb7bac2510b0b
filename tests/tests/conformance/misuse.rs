//! A call that makes no sense is refused with its reason, and changes nothing (P12).

use std::ops::{Bound, Range};

use tidelock::ErrorKind::InvalidArgument;
use tidelock::{Grid, PoolOptions, Result, StreamOptions, Wait};
use tidelock_tests::{Fixture, Outcome, Scenario, kernels, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(handles_of_another_runtime),
        scenario!(ranges_out_of_bounds),
        scenario!(lengths_that_differ),
        scenario!(a_copy_that_overlaps_itself),
        scenario!(sizes_that_overflow),
        scenario!(a_fill_value_that_is_too_long),
        scenario!(settings_that_make_no_sense),
        scenario!(a_closure_gets_only_what_it_declared),
        scenario!(a_misaligned_kernel_slice).on(WHOLE_OBJECTS),
        scenario!(empty_buffers_work_everywhere),
        scenario!(empty_work_keeps_its_place_and_touches_nothing),
        scenario!(a_kernel_takes_an_empty_buffer),
    ]
}

fn handles_of_another_runtime(fixture: &Fixture) -> Outcome {
    let (runtime, other) = (fixture.runtime()?, fixture.runtime()?);
    let (stream, their_stream) = (runtime.stream("ours")?, other.stream("theirs")?);
    // Made in the same order, so that only the runtime's identity tells them apart.
    let (ours, theirs) = (filled(&stream, 1)?, filled(&their_stream, 2)?);
    let ((_signaller, timeline), (their_signaller, their_timeline)) =
        (runtime.timeline("t", 0)?, other.timeline("t", 0)?);
    let (stamp, their_stamp) = (stream.timestamp()?, their_stream.timestamp()?);
    let their_work = their_stream.fill(&theirs, 2)?;
    let their_graph = other.capture("graph", &[&their_stream], || their_stream.fill(&theirs, 3).map(drop))?;
    runtime.synchronize()?;

    let calls: [(&str, &dyn Fn() -> Result<()>); 16] = [
        ("buffer", &|| stream.fill(&theirs, 9).map(drop)),
        ("buffer", &|| stream.copy(&theirs, &ours).map(drop)),
        ("buffer", &|| stream.copy(&ours, &theirs).map(drop)),
        ("buffer", &|| stream.upload_to([9; WORDS], &theirs).map(drop)),
        ("buffer", &|| stream.download(&theirs).map(drop)),
        ("buffer", &|| kernels::affine(stream.op("launch"), &theirs, &ours, 9, 9).map(drop)),
        ("buffer", &|| stream.op("run").write(&ours).read(&theirs).run(|_| panic!("it ran")).map(drop)),
        ("buffer", &|| theirs.export(&stream).map(drop)),
        ("timeline", &|| stream.op("wait").wait(&their_timeline, 1).fill(&ours, 9).map(drop)),
        ("timeline", &|| Wait::any(&[(&timeline, 0), (&their_timeline, 0)]).wait().map(drop)),
        ("signaller", &|| stream.signal(&their_signaller, 1).map(drop)),
        ("completion", &|| stream.op("after").after(&their_work).fill(&ours, 9).map(drop)),
        ("timestamp", &|| stamp.duration_since(&their_stamp).map(drop)),
        ("graph", &|| stream.launch_graph(&their_graph).map(drop)),
        ("stream", &|| runtime.capture("graph", &[&their_stream], || Ok(())).map(drop)),
        ("pinned memory", &|| Ok(stream.upload_pinned(other.pinned(WORDS)?, &ours).map(drop)?)),
    ];
    for (what, call) in calls {
        assert_refused(&runtime, InvalidArgument, &format!("the {what} belongs to another runtime"), call);
    }
    assert_holds(&stream, &ours, 1);
    assert_holds(&their_stream, &theirs, 2);
    Ok(runtime.synchronize()?)
}

fn ranges_out_of_bounds(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let whole = filled(&stream, 1)?;
    // A slice's bounds count, although its parent goes on.
    let x = whole.slice(10..20)?;
    for (start, end) in
        [(0, 11), (11, 11), (5, 4), (usize::MAX, 0), (1, usize::MAX), (1 << 62, (1 << 62) + 1)]
    {
        let phrase = format!("{start}..{end} is out of bounds for a buffer of 10 elements");
        assert_refused(&runtime, InvalidArgument, &phrase, || x.slice(start..end));
        let ranges = [0..1, Range { start, end }];
        assert_refused(&runtime, InvalidArgument, &phrase, || {
            stream.op("list").access(x.write().only(&ranges)).submit()
        });
    }
    assert_refused(&runtime, InvalidArgument, "out of bounds", || x.slice(..=usize::MAX));
    assert_refused(&runtime, InvalidArgument, "out of bounds", || {
        x.slice((Bound::Excluded(usize::MAX), Bound::Unbounded))
    });
    assert_eq!([x.slice(10..)?.len(), x.slice(..=9)?.len()], [0, 10]);
    Ok(())
}

fn lengths_that_differ(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let (x, short) = (filled(&stream, 1)?, stream.alloc::<u32>(3)?);
    assert_refused(&runtime, InvalidArgument, "1024 elements to 3", || stream.copy(&x, &short));
    assert_refused(&runtime, InvalidArgument, "3 elements to 1024", || stream.copy(&short, &x));
    assert_refused(&runtime, InvalidArgument, "0 elements to 1024", || stream.upload_to([], &x));

    let mut pinned = runtime.pinned::<u32>(2)?;
    pinned.copy_from_slice(&[5, 6]);
    let refused = stream.upload_pinned(pinned, &x).expect_err("the lengths differ");
    let refused = stream.download_pinned(&x, refused.value).expect_err("the lengths differ");
    assert_eq!((refused.error.kind(), &*refused.value), (InvalidArgument, &[5, 6][..]));
    assert_holds(&stream, &x, 1);
    Ok(())
}

fn a_copy_that_overlaps_itself(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = stream.upload([0u32, 1, 2, 3, 4, 5])?;
    for (from, to) in [(0..6, 0..6), (0..3, 2..5), (2..5, 0..3)] {
        assert_refused(&runtime, InvalidArgument, "overlap", || stream.copy(&x.slice(from)?, &x.slice(to)?));
    }
    stream.copy(&x.slice(..3)?, &x.slice(3..)?)?;
    assert_eq!(read(&stream, &x)?, [0, 1, 2, 0, 1, 2]);
    Ok(())
}

fn sizes_that_overflow(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    for len in [usize::MAX, 1 << 61, (1 << 61) + 1, 1 << 60] {
        assert_refused(&runtime, InvalidArgument, "overflows", || stream.alloc::<u64>(len));
        assert_refused(&runtime, InvalidArgument, "overflows", || stream.alloc_timeout::<u64>(len, AGES));
        assert_refused(&runtime, InvalidArgument, "overflows", || runtime.pinned::<u64>(len));
    }
    // The largest size that is expressible must survive being rounded up.
    let (largest, kind) = (isize::MAX as usize, tidelock::ErrorKind::OutOfMemory);
    assert_refused(&runtime, kind, "out of memory", || stream.alloc::<u8>(largest));
    assert_refused(&runtime, kind, "out of pinned memory", || runtime.pinned::<u8>(largest));
    Ok(())
}

fn a_fill_value_that_is_too_long(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let x = stream.alloc::<[u32; 64]>(2)?;
    assert_refused(&runtime, InvalidArgument, "128 bytes", || {
        stream.fill(&x, std::array::from_fn(|at| at as u32))
    });
    stream.fill(&x, [7; 64])?;
    assert_eq!(stream.download(&x)?.wait()?, [[7; 64]; 2]);
    Ok(())
}

fn settings_that_make_no_sense(fixture: &Fixture) -> Outcome {
    assert_fails(fixture.runtime_with(|builder| builder.max_in_flight(0)), InvalidArgument, &["at least 1"]);
    let pool = PoolOptions::new();
    assert_fails(
        fixture.runtime_with(|builder| builder.device_pool(1, pool)),
        InvalidArgument,
        &["no device 1"],
    );
    assert_fails(
        with_pool(fixture, pool.pass_through(true).initial(BLOCK)),
        InvalidArgument,
        &["pass-through"],
    );

    let runtime = fixture.runtime()?;
    let absent = StreamOptions::new().device(u32::MAX);
    assert_refused(&runtime, InvalidArgument, "no device 4294967295", || runtime.stream_with("far", absent));
    assert_refused(&runtime, InvalidArgument, "no device", || runtime.stream_pool("far", absent).borrow());
    assert_refused(&runtime, InvalidArgument, "no device 1", || runtime.memory_stats(1));
    Ok(())
}

fn a_closure_gets_only_what_it_declared(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (input, output, other) = (filled(&stream, 1)?, filled(&stream, 2)?, filled(&stream, 3)?);
    let half = output.slice(..WORDS / 2)?;
    let ran = stream.op("look").read(&input).write(&half).run(|context| {
        assert_eq!([context.region(&input)?, context.region(&half)?], [input.region(), half.region()]);
        assert_eq!(context.region_mut(&half.slice(1..3)?)?.len, 8);
        assert_fails(context.region_mut(&input), InvalidArgument, &["did not declare that it writes"]);
        assert_fails(context.region(&other), InvalidArgument, &["did not declare that it reads"]);
        assert_fails(context.region(&output), InvalidArgument, &["did not declare"]);
        Ok(())
    })?;
    Ok(ran.wait()?)
}

fn a_misaligned_kernel_slice(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let odd = filled(&stream, 1)?.slice(1..)?;
    assert_refused(&runtime, InvalidArgument, "starts at byte 4", || {
        kernels::step(stream.op("step"), &odd, 2, 0)
    });
    assert_holds(&stream, &odd, 1);
    Ok(())
}

fn empty_buffers_work_everywhere(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 0)?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, y) = (a.upload::<u32>([])?, b.alloc::<u32>(0)?);
    assert!(x.is_empty() && x.slice(..)?.is_empty());
    for work in [a.fill(&x, 1)?, b.copy(&x, &y)?, a.copy(&x, &x)?, kernels::add(b.op("add"), &x, &x, &y)?] {
        work.wait()?;
    }
    assert_eq!(read(&a, &y)?, [0u32; 0]);
    let pinned = a.upload_pinned(runtime.pinned(0)?, &x)?.wait()?;
    assert!(b.download_pinned(&x, pinned)?.wait()?.is_empty());
    assert_eq!(x.export(&b)?.region().len, 0);
    let (promise, promised) = a.promise::<u32>(0)?;
    promise.finish()?;
    assert_eq!(read(&b, &promised.donate()?)?, [0u32; 0]);
    assert_eq!(a.download(&a.upload([(); 5])?)?.wait()?, [(); 5]);

    let stats = runtime.stats();
    assert_eq!(
        (stats.copies, stats.fills, stats.launches, runtime.memory_stats(0)?.reserved_bytes),
        (0, 0, 0, 0)
    );
    Ok(())
}

fn empty_work_keeps_its_place_and_touches_nothing(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, (signaller, done)) = (filled(&a, 1)?, runtime.timeline("done", 0)?);
    let stall = fixture.stall_as(a.op("writer").write(&x))?;
    b.fill(&x.slice(5..5)?, 2)?.wait()?;
    b.op("no ranges").access(x.write().only(&[])).submit()?.wait()?;
    // SAFETY: No thread runs.
    unsafe { a.op("no threads").signal(&signaller, 1).launch(&kernels::NOTHING, Grid::linear(0), ()) }?;
    assert_stays_at(&done, 0);
    stall.release();
    done.wait(1)?;
    assert_holds(&b, &x, 1);
    Ok(())
}

fn a_kernel_takes_an_empty_buffer(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (empty, x) = (stream.alloc::<u32>(0)?, filled(&stream, 1)?);
    let args = (empty.read(), x.slice(3..3)?, 0u32);
    // SAFETY: The kernel is told that there are no words.
    unsafe {
        stream.launch(&kernels::AFFINE, Grid::linear(1), (args.0, args.1.write(), args.2, 1u32, 1u32))
    }?
    .wait()?;
    assert_holds(&stream, &x, 1);
    Ok(())
}
