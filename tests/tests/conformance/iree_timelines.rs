//! IREE's semaphore tests: timelines that only the host signals and waits for.

use std::time::Duration;

use tidelock::ErrorKind::{Timeout, Unsupported};
use tidelock::{Error, Wait};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(iree_s1_an_unused_timeline),
        scenario!(iree_s2_the_value_follows_signals),
        scenario!(iree_s3_failure_after_a_signal),
        scenario!(iree_s4_an_empty_list).on(&[tidelock_tests::Kind::Host]),
        scenario!(iree_s5_a_value_already_reached),
        scenario!(iree_s6_a_poll_for_a_later_value),
        scenario!(iree_s7_a_poll_for_all_with_one_behind),
        scenario!(iree_s8_all_already_reached),
        scenario!(iree_s9_any_with_one_reached),
        scenario!(iree_s10_a_wait_after_failure),
        scenario!(iree_s11_the_error_comes_back_unchanged),
        scenario!(iree_s12_the_first_failure_stays),
        scenario!(iree_s13_a_signal_beyond_the_target),
        scenario!(iree_s14_any_with_one_signalled_later),
        scenario!(iree_s15_two_threads_take_turns),
        scenario!(iree_s16_several_waits_for_one_value),
        scenario!(iree_s17_timeouts_change_nothing),
        scenario!(iree_s18_several_waits_for_one_set),
        scenario!(iree_s19_failure_during_a_wait),
        scenario!(iree_s20_one_of_two_fails),
    ]
}

fn iree_s1_an_unused_timeline(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (signaller, timeline) = runtime.timeline("unused", 123)?;
    assert_eq!((timeline.value()?, runtime.stats().live_timelines), (123, 1));
    drop((signaller, timeline));
    assert_eq!(runtime.stats().live_timelines, 0);
    Ok(())
}

fn iree_s2_the_value_follows_signals(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 2)?;
    for value in [3, 40] {
        signaller.signal(value)?;
        assert_eq!(timeline.value()?, value);
    }
    Ok(())
}

fn iree_s3_failure_after_a_signal(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 2)?;
    signaller.signal(3)?;
    signaller.fail(code(3));
    assert_code(timeline.value(), 3);
    Ok(())
}

fn iree_s4_an_empty_list(_: &Fixture) -> Outcome {
    assert_eq!([Wait::all(&[]).wait()?, Wait::any(&[]).wait_timeout(Duration::ZERO)?], [0, 0]);
    Ok(())
}

fn iree_s5_a_value_already_reached(fixture: &Fixture) -> Outcome {
    let (_signaller, timeline) = fixture.runtime()?.timeline("t", 2)?;
    for value in 0..=2 {
        timeline.wait(value)?;
        timeline.wait_timeout(value, Duration::ZERO)?;
    }
    Ok(())
}

fn iree_s6_a_poll_for_a_later_value(fixture: &Fixture) -> Outcome {
    let (_signaller, timeline) = fixture.runtime()?.timeline("t", 2)?;
    assert_fails(timeline.wait_timeout(3, Duration::ZERO), Timeout, &["`t` to reach 3", "at 2"]);
    Ok(())
}

fn iree_s7_a_poll_for_all_with_one_behind(fixture: &Fixture) -> Outcome {
    let [(signal_a, a), (_signal_b, b)] = timelines(&fixture.runtime()?, ["a", "b"]);
    signal_a.signal(1)?;
    assert_fails(Wait::all(&[(&a, 1), (&b, 1)]).wait_timeout(Duration::ZERO), Timeout, &["`b`"]);
    Ok(())
}

fn iree_s8_all_already_reached(fixture: &Fixture) -> Outcome {
    let [(signal_a, a), (signal_b, b)] = timelines(&fixture.runtime()?, ["a", "b"]);
    signal_a.signal(1)?;
    signal_b.signal(5)?;
    assert_eq!(Wait::all(&[(&a, 1), (&b, 4)]).wait_timeout(Duration::ZERO)?, 0);
    Ok(())
}

fn iree_s9_any_with_one_reached(fixture: &Fixture) -> Outcome {
    let [(_signal_a, a), (signal_b, b)] = timelines(&fixture.runtime()?, ["a", "b"]);
    signal_b.signal(1)?;
    assert_eq!(Wait::any(&[(&a, 1), (&b, 1)]).wait_timeout(Duration::ZERO)?, 1);
    Ok(())
}

fn iree_s10_a_wait_after_failure(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    signaller.fail(code(10));
    assert_code(timeline.wait(1), 10);
    assert_code(timeline.value(), 10);
    Ok(())
}

fn iree_s11_the_error_comes_back_unchanged(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    signaller.fail(Error::new(Unsupported, Code(11)));
    let error = assert_fails(timeline.value(), Unsupported, &[]);
    assert_eq!((error.to_string().as_str(), error.downcast_ref()), ("code 11", Some(&Code(11))));
    Ok(())
}

fn iree_s12_the_first_failure_stays(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    signaller.fail(code(1));
    signaller.fail(code(2));
    assert_code(signaller.signal(1), 1);
    drop(signaller);
    assert_code(timeline.value(), 1);
    assert_code(timeline.wait(1), 1);
    Ok(())
}

fn iree_s13_a_signal_beyond_the_target(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    meanwhile(|| signaller.signal(10), || timeline.wait(3))?;
    assert_eq!(timeline.value()?, 10);
    Ok(())
}

fn iree_s14_any_with_one_signalled_later(fixture: &Fixture) -> Outcome {
    let [(_signal_a, a), (signal_b, b)] = timelines(&fixture.runtime()?, ["a", "b"]);
    assert_eq!(meanwhile(|| signal_b.signal(1), || Wait::any(&[(&a, 1), (&b, 1)]).wait())?, 1);
    Ok(())
}

fn iree_s15_two_threads_take_turns(fixture: &Fixture) -> Outcome {
    let [(signal_ping, ping), (signal_pong, pong)] = timelines(&fixture.runtime()?, ["ping", "pong"]);
    meanwhile(
        || (1..=200).try_for_each(|turn| ping.wait(turn).and_then(|()| signal_pong.signal(turn))),
        || (1..=200).try_for_each(|turn| signal_ping.signal(turn).and_then(|()| pong.wait(turn))),
    )?;
    assert_eq!([ping.value()?, pong.value()?], [200; 2]);
    Ok(())
}

fn iree_s16_several_waits_for_one_value(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    meanwhile(|| signaller.signal(1), || on_threads(4, |_| timeline.wait(1)));
    assert_eq!(Wait::all(&[(&timeline, 1); 3]).wait()?, 0);
    Ok(())
}

fn iree_s17_timeouts_change_nothing(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    for timeout in [Duration::ZERO, Duration::from_nanos(1), MOMENT] {
        assert_fails(timeline.wait_timeout(1, timeout), Timeout, &[]);
        assert_eq!(timeline.value()?, 0);
    }
    Ok(meanwhile(|| signaller.signal(1), || timeline.wait_timeout(1, Duration::MAX))?)
}

fn iree_s18_several_waits_for_one_set(fixture: &Fixture) -> Outcome {
    let [(signal_a, a), (signal_b, b)] = timelines(&fixture.runtime()?, ["a", "b"]);
    let waiter = |_| {
        Wait::all(&[(&a, 1), (&b, 2)]).wait()?;
        assert_eq!([a.value()?, b.value()?], [1, 2]);
        Ok(())
    };
    meanwhile(
        || signal_a.signal(1).and(signal_b.signal(1)).and(signal_b.signal(2)),
        || on_threads(4, waiter),
    );
    Ok(())
}

fn iree_s19_failure_during_a_wait(fixture: &Fixture) -> Outcome {
    let (signaller, timeline) = fixture.runtime()?.timeline("t", 0)?;
    assert_code(meanwhile(|| signaller.fail(code(19)), || timeline.wait(1)), 19);
    Ok(())
}

fn iree_s20_one_of_two_fails(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [(signal_a, a), (signal_b, b)] = timelines(&runtime, ["a", "b"]);
    let on_device = runtime.stream("stream")?.op("both").wait(&a, 1).wait(&b, 1).submit()?;
    assert_code(meanwhile(|| signal_b.fail(code(20)), || Wait::all(&[(&a, 1), (&b, 1)]).wait()), 20);
    assert_code(on_device.wait_timeout(AGES), 20);
    assert_eq!(a.value()?, 0);
    Ok(signal_a.signal(1)?)
}
