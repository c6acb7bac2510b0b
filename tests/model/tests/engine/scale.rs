//! P3: bookkeeping follows the work in flight, and nothing recurses on the length of a chain.

use std::time::Duration;

use tidelock::{Error, ErrorKind, Runtime, Stats};
use tidelock_sim::{Schedule, Sim};

use crate::{assert_clean, simulate, touch};

const MILLION: u64 = 1_000_000;

fn on_a_small_stack(test: fn()) {
    std::thread::Builder::new().stack_size(128 << 10).spawn(test).unwrap().join().unwrap();
}

#[track_caller]
fn assert_nothing_left(runtime: &Runtime) {
    runtime.shutdown(Duration::MAX).unwrap();
    let Stats { live_streams, live_buffers, live_events, in_flight, held, .. } = runtime.stats();
    assert_eq!([live_streams, live_buffers, live_events, in_flight, held], [0; 5]);
}

#[test]
fn p3_ten_million_dependent_operations_stay_within_a_fixed_bound() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let streams = [runtime.stream("a").unwrap(), runtime.stream("b").unwrap()];
    let x = streams[0].alloc::<u32>(1).unwrap();
    // Two streams at the default limit.
    let bound = 2 * 4096 + 8;
    for index in 0..10 * MILLION {
        touch(streams[index as usize % 2].op("step"), &[x.write()]);
        if index % 9973 == 0 {
            let stats = runtime.stats();
            assert!(stats.in_flight + stats.held <= bound && stats.live_events <= bound, "{stats:?}");
            assert!(sim.driver().counts().live_events <= bound);
        }
    }
    assert!(runtime.stats().waits > 9 * MILLION);
    assert_nothing_left(&runtime);
    assert_clean(&sim);
}

#[test]
fn p3_a_chain_of_a_million_is_released_on_a_small_stack() {
    on_a_small_stack(|| {
        let (sim, runtime) = simulate(Schedule::Lazy);
        let streams = [runtime.stream("a").unwrap(), runtime.stream("b").unwrap()];
        let (start, started) = runtime.timeline("start", 0).unwrap();
        let mut last = streams[0].alloc::<u8>(1).unwrap();
        touch(streams[0].op("first").wait(&started, 1), &[last.write()]);
        for index in 0..MILLION as usize {
            let next = streams[index % 2].alloc::<u8>(1).unwrap();
            touch(streams[index % 2].op("link"), &[last.read(), next.write()]);
            last = next;
        }
        drop(last);
        assert_eq!((runtime.stats().held, runtime.stats().live_buffers), (MILLION + 1, MILLION + 1));
        start.signal(1).unwrap();
        runtime.synchronize().unwrap();
        assert_eq!((runtime.stats().live_buffers, runtime.memory_stats(0).unwrap().live_bytes), (0, 0));
        assert_nothing_left(&runtime);
        assert_clean(&sim);
    });
}

#[test]
fn a_runtime_with_a_million_held_operations_is_dropped_on_a_small_stack() {
    on_a_small_stack(|| {
        let (_, runtime) = simulate(Schedule::Lazy);
        let (stream, (_signaller, never)) =
            (runtime.stream("s").unwrap(), runtime.timeline("never", 0).unwrap());
        let mut last = stream.wait(&never, 1).unwrap();
        for _ in 0..MILLION {
            last = stream.op("link").after(&last).submit().unwrap();
        }
        assert_eq!(runtime.stats().held, MILLION + 1);
    });
}

/// Each link waits for its own timeline and signals the next one's, on alternate streams.
fn signal_chain(start: impl FnOnce(tidelock::Signaller)) -> tidelock::Result<()> {
    let (sim, runtime) = simulate(Schedule::Random);
    let streams = [runtime.stream("a").unwrap(), runtime.stream("b").unwrap()];
    let (first, mut last) = runtime.timeline("link", 0).unwrap();
    for index in 0..MILLION as usize {
        let (signaller, next) = runtime.timeline("link", 0).unwrap();
        streams[index % 2].op("link").wait(&last, 1).signal(&signaller, 1).submit().unwrap();
        last = next;
    }
    assert_eq!(runtime.stats().held, MILLION);
    start(first);
    let result = last.wait(1);
    drop(last);
    assert_nothing_left(&runtime);
    assert_eq!(runtime.stats().live_timelines, 0);
    assert_clean(&sim);
    result
}

#[test]
fn p3_a_signal_chain_of_a_million_runs_on_a_small_stack() {
    on_a_small_stack(|| signal_chain(|first| first.signal(1).unwrap()).unwrap());
}

#[test]
fn p3_a_failure_cascades_through_a_million_on_a_small_stack() {
    on_a_small_stack(|| {
        let error = signal_chain(|first| first.fail(Error::other("the first cause"))).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Other && error.to_string().ends_with("the first cause"),
            "{error}"
        );
    });
}

#[test]
fn p3_a_chain_of_callbacks_runs_on_a_small_stack() {
    fn link(stream: tidelock::Stream, left: u32, done: tidelock::Signaller) {
        let Some(left) = left.checked_sub(1) else { return done.signal(1).unwrap() };
        let op = stream.op("link").submit().unwrap();
        op.on_complete(move |_| link(stream, left, done)).unwrap();
    }
    on_a_small_stack(|| {
        let (_, runtime) = simulate(Schedule::Eager);
        let (done, finished) = runtime.timeline("done", 0).unwrap();
        link(runtime.stream("s").unwrap(), 100_000, done);
        finished.wait(1).unwrap();
        assert_eq!(runtime.stats().operations, 100_000);
    });
}

#[test]
fn xla_20_a_million_buffers_are_dropped_before_they_are_filled() {
    on_a_small_stack(|| {
        let sim = Sim::builder(1).single_threaded(true).build();
        let runtime = Runtime::new(sim.clone());
        let stream = runtime.stream("s").unwrap();
        let promises: Vec<_> = (0..MILLION).map(|_| stream.promise::<u32>(1).unwrap().0).collect();
        assert_eq!(runtime.stats().live_buffers, MILLION);
        for promise in promises {
            promise.write(0, &[7]).unwrap();
            promise.finish().unwrap();
        }
        runtime.synchronize().unwrap();
        let stats = runtime.stats();
        assert_eq!((stats.copies, stats.live_buffers, stats.live_timelines), (MILLION, 0, 0));
        assert_nothing_left(&runtime);
        assert_clean(&sim);
    });
}

#[test]
fn finished_intervals_merge_away() {
    let (sim, runtime) = simulate(Schedule::Eager);
    let stream = runtime.stream("s").unwrap();
    let cache = stream.alloc::<u8>(200_000).unwrap();
    for at in 0..100_000 {
        touch(stream.op("append"), &[cache.slice(2 * at..2 * at + 1).unwrap().write()]);
    }
    assert!((1..2000).contains(&runtime.stats().live_intervals), "{:?}", runtime.stats());
    assert_clean(&sim);
}

#[test]
fn streams_that_come_and_go_leave_nothing() {
    let (sim, runtime) = simulate(Schedule::Eager);
    let x = runtime.stream("first").unwrap().alloc::<u8>(1).unwrap();
    for _ in 0..20_000 {
        touch(runtime.stream("brief").unwrap().op("step"), &[x.write()]);
    }
    assert!(runtime.stats().live_streams <= 3 && sim.driver().counts().live_streams <= 3);
    assert_clean(&sim);
}
