//! Which operations get an event, how long it is kept, and how the host finds out what has finished.

use tidelock::{Completion, Runtime, Stream};
use tidelock_sim::Schedule;

use crate::{assert_clean, idle, simulate, simulate_with, stall, streams, touch};

/// Leaves streams with no work, and with `idle` operations so little in demand that they get no event unasked.
fn thin_events(runtime: &Runtime, streams: &[Stream]) {
    streams.iter().for_each(|stream| idle(stream, 20));
    runtime.synchronize().unwrap();
}

/// The events of one more round of `work`, once its trial is over.
fn steady_records<T>(runtime: &Runtime, mut work: impl FnMut() -> T) -> u64 {
    (0..60).for_each(|_| drop(work()));
    runtime.synchronize().unwrap();
    records(runtime, work)
}

fn records<T>(runtime: &Runtime, work: impl FnOnce() -> T) -> u64 {
    let before = runtime.stats().records;
    work();
    runtime.stats().records - before
}

#[test]
fn copies_and_signals_get_an_event_only_if_another_stream_could_want_it() {
    for others in [0, 1] {
        let (_, runtime) = simulate(Schedule::Lazy);
        let all: Vec<_> = (0..=others).map(|_| runtime.stream("s").unwrap()).collect();
        let (stream, (signaller, timeline)) = (&all[0], runtime.timeline("t", 0).unwrap());
        let [x, y] = [(); 2].map(|()| stream.alloc::<u8>(1).unwrap());
        let mut values = 1..;
        assert_eq!(steady_records(&runtime, || [(); 2].map(|()| stream.fill(&x, 1))), 0);
        assert_eq!(steady_records(&runtime, || stream.wait(&timeline, 0)), 0);
        assert_eq!(steady_records(&runtime, || stream.copy(&x, &y)), others);
        assert_eq!(steady_records(&runtime, || stream.signal(&signaller, values.next().unwrap())), others);
        assert_eq!(steady_records(&runtime, || stream.upload_to([1], &x)), others);
        assert_eq!(steady_records(&runtime, || stream.download(&x)), 1, "the host will want it");
    }
}

#[test]
fn events_return_when_a_consumer_has_waited_for_more_than_it_needed() {
    for (unrelated, expected) in [(0, 0), (1, 1)] {
        let (_, runtime) = simulate(Schedule::Lazy);
        let both @ [a, b] = &streams(&runtime);
        let produce = || a.alloc::<u8>(1).inspect(|x| drop(touch(a.op("produce"), &[x.write()]))).unwrap();
        thin_events(&runtime, both);
        assert_eq!(steady_records(&runtime, produce), 0);
        let x = produce();
        idle(a, unrelated);
        touch(b.op("consume"), &[x.read()]);
        assert_eq!((records(&runtime, produce), records(&runtime, || idle(a, 10))), (expected, 0));
    }
}

#[test]
fn an_event_goes_before_a_wait_only_while_something_may_block() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let all @ [a, b, c] = &streams(&runtime);
    let collective = |may_block| {
        let op = a.op("collective");
        if may_block { op.may_block() } else { op }.submit()
    };
    let before_a_wait = || {
        let x = c.upload([1u8]).unwrap();
        assert_eq!(records(&runtime, || idle(b, 2)), 0);
        records(&runtime, || touch(b.op("consume"), &[x.read()]))
    };
    thin_events(&runtime, all);
    (0..20).for_each(|_| drop((collective(false), before_a_wait())));
    runtime.synchronize().unwrap();
    assert_eq!(before_a_wait(), 0);
    idle(a, 1);
    assert_eq!(records(&runtime, || collective(true)), 1);
    assert_eq!(before_a_wait(), 1);
    runtime.synchronize().unwrap();
    assert_eq!(before_a_wait(), 0);
}

#[test]
fn of_held_operations_only_one_with_a_callback_gets_an_event() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([stream], (signaller, gate)) = (streams(&runtime), runtime.timeline("gate", 0).unwrap());
    let held = [(); 3].map(|()| stream.wait(&gate, 1).unwrap());
    held[1].on_complete(drop).unwrap();
    assert_eq!(records(&runtime, || signaller.signal(1)), 1);
    held[1].wait().unwrap();
    assert_eq!(runtime.stats().in_flight, 1);
}

/// Two streams take turns to write one buffer, so each operation gets an event that the other stream passes.
fn take_turns(both: &[Stream; 2], turns: usize) {
    let x = both[0].alloc::<u8>(1).unwrap();
    both.iter().cycle().take(2 * turns).for_each(|stream| drop(touch(stream.op("turn"), &[x.write()])));
}

#[test]
fn of_the_events_that_every_stream_has_passed_one_in_32_is_kept() {
    for (precise, kept) in [(false, 2 * 20..2 * 28), (true, 2 * 640..2 * 641)] {
        let (sim, runtime) = simulate_with(Schedule::Lazy, |builder| builder.precise(precise));
        let [a, b, gone] = streams(&runtime);
        drop(gone);
        let both = [a, b];
        take_turns(&both, 640);
        let live = runtime.stats().live_events;
        assert!(kept.contains(&live) && live == sim.driver().counts().live_events, "{live}");
        assert_clean(&sim);
    }
}

#[test]
fn an_event_that_the_host_wants_is_kept() {
    let ways: [fn(&Stream) -> Completion; 3] = [
        |stream| stream.download(&stream.alloc::<u8>(1).unwrap()).unwrap().completion().clone(),
        |stream| stream.signal(&stream.runtime().timeline("t", 0).unwrap().0, 1).unwrap(),
        |stream| stream.op("watched").submit().inspect(|done| done.on_complete(drop).unwrap()).unwrap(),
    ];
    for way in ways {
        let (_, runtime) = simulate(Schedule::Lazy);
        let both = streams(&runtime);
        take_turns(&both, 10);
        let wanted = way(&both[0]);
        take_turns(&both, 100);
        assert!(runtime.stats().live_events < 30);
        wanted.wait().unwrap();
        assert!(runtime.stats().in_flight >= 200, "later work was waited for too");
    }
}

#[test]
fn a_host_that_never_waits_still_learns_of_progress() {
    let (sim, runtime) = simulate(Schedule::Eager);
    let [stream] = streams(&runtime);
    idle(&stream, 2000);
    let stats = runtime.stats();
    assert!(stats.in_flight <= 512 && stats.queries == sim.driver().counts().queries, "{stats:?}");
}

#[test]
fn one_poll_finds_how_far_a_stream_has_got_with_few_queries() {
    for finished in [1, 777, 1234, 2998] {
        let (_, runtime) = simulate_with(Schedule::Eager, |builder| builder.precise(true));
        let [stream] = streams(&runtime);
        let first = stall(&stream);
        idle(&stream, finished);
        let _second = stall(&stream);
        idle(&stream, 3000 - finished);
        let last = stream.op("last").submit().unwrap();
        first.release();
        let before = runtime.stats().queries;
        assert!(!last.is_done().unwrap());
        let stats = runtime.stats();
        assert_eq!(stats.in_flight, 3002 - finished as u64);
        assert!(stats.queries - before <= 40);
    }
}

#[test]
fn asking_for_a_timelines_value_polls_its_signals() {
    let (_, runtime) = simulate(Schedule::Eager);
    let ([stream], (signaller, timeline)) = (streams(&runtime), runtime.timeline("t", 0).unwrap());
    stream.signal(&signaller, 5).unwrap();
    assert_eq!(timeline.value().unwrap(), 5);
}

#[test]
fn a_capture_of_one_stream_records_nothing() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    runtime.capture("graph", &[&stream], || stream.fill(&x, 1).map(drop)).unwrap();
    assert_eq!(sim.driver().counts().records, 0);
}

#[test]
fn streams_that_are_dropped_while_busy_are_polled_in_linear_time() {
    let (_, runtime) = simulate(Schedule::Eager);
    let stalls: Vec<_> = (0..300).map(|_| stall(&runtime.stream("brief").unwrap())).collect();
    let stats = runtime.stats();
    assert!(stats.live_streams == 300 && stats.queries < 3 * 300, "{stats:?}");
    drop(stalls);
    (0..300).for_each(|_| idle(&runtime.stream("brief").unwrap(), 1));
    assert!(runtime.stats().live_streams < 10, "{:?}", runtime.stats());
}
