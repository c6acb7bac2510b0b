//! The explorer, on the raw driver.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tidelock_sim::{Explorer, Fault, check_driver};

use super::*;

/// Frees `x` without waiting, but only if it sees the first launch done and the second not.
fn wrong_on_some_schedules(driver: &Driver) -> Result<()> {
    let ([a, b], x) = (two_streams(driver), driver.alloc(0, "x", 64)?);
    driver.launch(a, &Task::new("first"))?;
    driver.launch(b, &Task::new("second").reads(x))?;
    let (first, second) = (driver.query_stream(a)?, driver.query_stream(b)?);
    if !first || second {
        driver.sync_stream(b)?;
    }
    driver.free(x)
}

#[test]
fn a_small_program_is_run_in_every_order() {
    let mut orders = BTreeSet::new();
    let summary = check_driver(|driver| {
        let order = Arc::new(Mutex::new(String::new()));
        for (stream, letters) in two_streams(driver).into_iter().zip(["ab", "xy"]) {
            for letter in letters.chars() {
                let order = order.clone();
                let note = move |_: &_| {
                    order.lock().unwrap().push(letter);
                    Ok(())
                };
                driver.launch(stream, &Task::new("note").body(note)).unwrap();
            }
        }
        driver.sync_device(0).unwrap();
        orders.insert(order.lock().unwrap().clone());
    });
    assert_eq!(orders, ["abxy", "axby", "axyb", "xaby", "xayb", "xyab"].map(String::from).into());
    assert_eq!(summary.to_string(), "ran every schedule (6) and 6 adversarial ones");
}

#[test]
fn a_large_program_is_sampled_and_the_summary_says_so() {
    let mut runs = 0;
    let summary = Explorer::new().schedules(30).run_driver(|driver| {
        runs += 1;
        for stream in two_streams(driver).into_iter().cycle().take(80) {
            driver.launch(stream, &Task::new("k"))?;
        }
        driver.sync_device(0)
    });
    let summary = summary.unwrap();
    assert_eq!((summary.exhaustive, summary.random, summary.runs()), (false, 30, runs));
    assert!(summary.to_string().starts_with("ran a sample"));
}

#[test]
fn a_failure_is_found_replayed_and_saved() {
    let failure = Explorer::new().run_driver(wrong_on_some_schedules).unwrap_err();
    assert_eq!(failure.errors()[0].kind(), Kind::UseAfterFree);
    assert_eq!(Explorer::new().replay("lazy:0").run_driver(wrong_on_some_schedules).unwrap().runs(), 1);
    let again = Explorer::new().replay(failure.run()).run_driver(wrong_on_some_schedules).unwrap_err();
    assert_eq!(again.program().to_string(), failure.program().to_string());
    let shrunk = failure.shrunk().unwrap();
    assert!(shrunk.statements().len() <= 4, "{shrunk}");
    assert_eq!(shrunk.check().unwrap().errors().next().unwrap().kind(), Kind::UseAfterFree);
    let test = "explorer::a_failure_is_found_replayed_and_saved";
    assert!(failure.replay_command().starts_with(&format!("TIDELOCK_REPLAY={} cargo test", failure.run())));
    assert!(std::thread::current().name() != Some(test) || failure.replay_command().ends_with(test));
    assert!(
        Explorer::new().replay("soon").run_driver(|_| ()).unwrap_err().to_string().contains("`soon` is not")
    );
}

#[test]
fn a_race_is_printed_with_both_accesses_and_the_fix() {
    let line = line!();
    let failure = Explorer::new().run_driver(|driver| {
        let ([a, b], x) = (two_streams(driver), driver.alloc(0, "weights", 64)?);
        driver.launch(a, &Task::new("load").writes(x))?;
        driver.launch(b, &Task::new("infer").reads(x))
    });
    let text = failure.unwrap_err().to_string();
    let places = [3, 4].map(|offset| format!("explorer.rs:{}:", line + offset));
    for part in
        ["race", "`weights[0..64]`", "`load`", "`infer`", "`a`", "`b`", "wait", &places[0], &places[1]]
    {
        assert!(text.contains(part), "no {part} in:\n{text}");
    }
}

#[test]
fn a_delayed_callback_exposes_a_wrong_assumption() {
    let failure = Explorer::new().run_driver(|driver| {
        let ([a, _], event, ran) = (two_streams(driver), driver.event(0, "e")?, Arc::new(Mutex::new(false)));
        let flag = ran.clone();
        let raise = move |_: &_| {
            *flag.lock().unwrap() = true;
            Ok(())
        };
        driver.record(event, a)?;
        driver.callback(a, &Task::new("raise").body(raise))?;
        driver.sync(event)?;
        assert!(*ran.lock().unwrap(), "the callback has not run");
        Ok::<_, tidelock_sim::driver::Error>(())
    });
    assert!(failure.unwrap_err().to_string().contains("the closure panicked: the callback has not run"));
}

#[test]
fn a_failed_body_fails_the_run_even_if_nobody_waits() {
    let failure = Explorer::new()
        .run_driver(|driver| driver.launch(driver.stream(0, "a")?, &Task::new("k").body(|_| panic!("no"))));
    assert!(failure.unwrap_err().to_string().contains(" panicked: no"));
}

#[test]
fn faults_reach_the_error_paths() {
    let program = |waits_on_error: bool| {
        move |driver: &Driver| {
            let ([a, _], x) = (two_streams(driver), driver.alloc(0, "x", 1)?);
            let launched = (0..3).try_for_each(|_| driver.launch(a, &append(x, 1)));
            if launched.is_ok() || waits_on_error {
                driver.sync_stream(a)?;
            }
            driver.free(x).and(launched)
        }
    };
    let explorer = Explorer::new().schedules(20).faults(&[Fault::Alloc, Fault::Launch]);
    assert_eq!(explorer.run_driver(program(true)).unwrap().faulted, 2 + 4 + 20);
    assert!(Explorer::new().run_driver(program(false)).is_ok());
    assert_eq!(explorer.run_driver(program(false)).unwrap_err().run(), "random:1:launch@1");
}
