//! What is said of work that cannot go on, and what becomes of it.

use std::time::Duration;

use tidelock::{Error, ErrorKind};
use tidelock_sim::Schedule;

use crate::{idle, simulate, simulate_with, stall, streams, touch};

/// Each link of an error's chain, as the operation and what is said of it.
fn links(error: &Error) -> Vec<String> {
    let link = |line: &str| Some(format!("{} {}", line.split('`').nth(1)?, line.split_once(") ")?.1));
    error.to_string().lines().skip(1).filter_map(link).collect()
}

#[test]
fn a_timeout_leads_to_the_oldest_work_on_the_device() {
    let (_, runtime) = simulate_with(Schedule::Lazy, |builder| builder.max_in_flight(2));
    let ([stream], (signaller, gate)) = (streams(&runtime), runtime.timeline("gate", 0).unwrap());
    touch(stream.op("finished"), &[]).wait().unwrap();
    let _stall = stall(&stream);
    touch(stream.op("issued").wait(&gate, 1), &[]);
    let throttled = touch(stream.op("throttled"), &[]);
    signaller.signal(1).unwrap();
    assert_eq!(
        links(&throttled.wait_timeout(Duration::ZERO).unwrap_err()),
        [
            "throttled waits for earlier work on the device to finish",
            "issued is queued behind an earlier operation:",
            "stall is on the device, and has not been seen to finish",
        ]
    );
}

#[test]
fn a_closure_that_can_never_have_its_turn_fails_and_leaves_the_rest_in_place() {
    for ahead in [0, 2] {
        let (_, runtime) = simulate(Schedule::Lazy);
        let ([stream], (signaller, gate)) = (streams(&runtime), runtime.timeline("gate", 0).unwrap());
        let earlier: Vec<_> = (0..ahead).map(|_| stream.wait(&gate, 1).unwrap()).collect();
        let hopeless = stream.op("hopeless").wait(&gate, 1).run(|_| panic!("it ran")).unwrap();
        assert_eq!(runtime.stats().held, if ahead == 0 { 0 } else { ahead + 1 });
        signaller.signal(1).unwrap();
        assert_eq!(hopeless.wait().unwrap_err().kind(), ErrorKind::Deadlock);
        earlier.iter().for_each(|done| done.wait().unwrap());
    }
}

#[test]
fn shutdown_says_which_signal_never_came_and_which_wait_was_in_a_cycle() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [a, b] = streams(&runtime);
    let [(_open, missing), (signaller, cycle)] =
        ["missing", "cycle"].map(|name| runtime.timeline(name, 0).unwrap());
    let waits = [a.wait(&missing, 1).unwrap(), b.wait(&cycle, 1).unwrap()];
    b.signal(&signaller, 1).unwrap();
    runtime.shutdown(Duration::MAX).unwrap();
    for (wait, phrase) in
        waits.iter().zip(["before timeline `missing` reached 1", "while this waited in a cycle"])
    {
        let error = wait.wait().unwrap_err();
        assert!(error.kind() == ErrorKind::ShutDown && error.to_string().ends_with(phrase), "{error}");
    }
}

#[test]
fn a_cycle_fails_as_it_closes_if_no_signaller_is_left() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let [(open, gate), (signaller, cycle)] = ["gate", "cycle"].map(|name| runtime.timeline(name, 0).unwrap());
    stream.wait(&gate, 1).unwrap();
    let wait = stream.wait(&cycle, 1).unwrap();
    stream.signal(&signaller, 1).unwrap();
    drop(signaller);
    open.signal(1).unwrap();
    assert_eq!((runtime.stats().held, wait.is_done().unwrap_err().kind()), (0, ErrorKind::Deadlock));
}

#[test]
fn one_operation_cannot_signal_one_value_twice() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([stream], (signaller, _)) = (streams(&runtime), runtime.timeline("t", 0).unwrap());
    let error = stream.op("twice").signal(&signaller, 1).signal(&signaller, 1).submit().unwrap_err();
    assert_eq!(error.to_string(), "cannot signal `t` to 1: another operation signals that value");
}

#[test]
fn a_snapshot_says_when_a_wait_covers_more_than_it_needs() {
    for unrelated in [0, 1] {
        let (_, runtime) = simulate(Schedule::Lazy);
        let [a] = streams(&runtime);
        let made = touch(a.op("produce"), &[]);
        idle(&a, unrelated);
        let [b] = streams(&runtime);
        touch(b.op("consume").after(&made), &[]);
        assert_eq!(runtime.snapshot().to_dot().contains("its event comes later"), unrelated > 0);
    }
}

#[test]
fn shutdown_waits_for_a_signal_that_is_only_short_of_room() {
    let (_, runtime) = simulate_with(Schedule::Lazy, |builder| builder.max_in_flight(1));
    let ([a, b], (signaller, timeline)) = (streams(&runtime), runtime.timeline("t", 0).unwrap());
    touch(a.op("work"), &[]);
    a.signal(&signaller, 1).unwrap();
    let wait = b.wait(&timeline, 1).unwrap();
    assert_eq!(runtime.stats().held, 2);
    runtime.shutdown(Duration::MAX).unwrap();
    wait.wait().unwrap();
}

#[test]
fn a_failed_signal_that_the_host_has_overtaken_fails_no_timeline() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let [(open, gate), (signaller, timeline)] = ["gate", "t"].map(|name| runtime.timeline(name, 0).unwrap());
    let late = stream.op("late").wait(&gate, 1).signal(&signaller, 1).submit().unwrap();
    signaller.signal(5).unwrap();
    open.fail(Error::other("no"));
    assert!(late.wait().is_err());
    assert_eq!(timeline.value().unwrap(), 5);
}

#[test]
fn a_snapshot_keeps_the_waits_of_work_that_has_not_finished() {
    let (_, runtime) = simulate_with(Schedule::Lazy, |builder| builder.precise(true));
    let [a, b] = streams(&runtime);
    let consumers = [(); 5].map(|()| touch(b.op("consume").after(&touch(a.op("produce"), &[])), &[]));
    consumers[0].wait().unwrap();
    assert_eq!(runtime.snapshot().to_dot().matches("asked for with").count(), 4);
}

#[test]
fn a_closure_that_gives_up_is_found_behind_work_that_a_callback_added() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let ([a, b], (_signaller, gate)) = (streams(&runtime), runtime.timeline("gate", 0).unwrap());
    let same = a.clone();
    touch(b.op("other"), &[]).on_complete(move |_| idle(&same, 1)).unwrap();
    let hopeless = a.op("hopeless").wait(&gate, 1).run(|_| panic!("it ran")).unwrap();
    assert_eq!((hopeless.wait().unwrap_err().kind(), runtime.stats().operations), (ErrorKind::Deadlock, 3));
}
