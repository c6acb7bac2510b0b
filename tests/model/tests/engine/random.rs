//! Random programs on random schedules give what running them in order gives, with no checker finding and
//! nothing left after shutdown.

use std::cell::RefCell;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::any;
use tidelock::{ErrorKind, Runtime, StreamOptions};
use tidelock_model::{Focus, Run, Setup, Step, play};
use tidelock_sim::{Schedule, Sim};

use crate::{assert_clean, for_all, simulate, touch};

fn runs(focus: Focus, cases: u32) -> Vec<Run> {
    let runs = RefCell::new(Vec::new());
    for_all(cases, (any::<[u8; 8]>(), vec(any::<Step>(), 0..200)), |(setup, steps)| {
        runs.borrow_mut().push(play(&Setup::new(focus, setup), &steps));
    });
    let runs = runs.into_inner();
    assert!(runs.iter().filter(|run| run.waits > 0 && run.compared > 0).count() > runs.len() / 4);
    runs
}

#[test]
fn streams_give_the_bytes_of_running_in_order() {
    assert!(runs(Focus::Hazards, 300).iter().all(|run| run.failures == 0));
}

#[test]
fn memory_is_reused_safely_under_a_tight_budget() {
    assert!(runs(Focus::Pool, 500).iter().map(|run| run.reuses).sum::<u64>() > 100);
}

#[test]
fn failure_reaches_the_dependents_of_held_work_and_nothing_else() {
    assert!(runs(Focus::Timelines, 500).iter().map(|run| run.failures).sum::<u64>() > 100);
}

#[test]
fn all_work_settles_after_faults() {
    runs(Focus::Faults, 1000);
}

#[test]
fn a_seed_gives_one_run() {
    for_all(100, (any::<[u8; 8]>(), vec(any::<Step>(), 0..200)), |(setup, steps)| {
        let setup = Setup::new(Focus::Faults, setup);
        assert_eq!(play(&setup, &steps), play(&setup, &steps));
    });
}

#[test]
fn a_device_that_is_lost_during_a_capture_is_not_the_programs_fault() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let (a, b) = (runtime.stream("a").unwrap(), runtime.stream("b").unwrap());
    let x = b.upload([1u32]).unwrap();
    let captured = runtime.capture("graph", &[&a, &b], || {
        b.fill(&x, 2)?;
        Ok(sim.driver().lose_device(0)?)
    });
    assert_eq!(captured.unwrap_err().kind(), ErrorKind::DeviceLost);
    runtime.shutdown(Duration::MAX).unwrap();
    assert_clean(&sim);
}

#[test]
fn work_that_a_result_came_through_is_not_failed_by_a_later_loss() {
    let sim = Sim::builder(1).devices(2).schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let [first, middle, last] =
        [1, 0, 1].map(|device| runtime.stream_with("s", StreamOptions::new().device(device)).unwrap());
    let made = touch(first.op("first"), &[]);
    let passed_on = touch(middle.op("middle").after(&made), &[]);
    touch(last.op("last").after(&passed_on), &[]).wait().unwrap();
    assert_eq!(runtime.stats().in_flight, 0);
    sim.driver().lose_device(1).unwrap();
    made.wait().unwrap();
}

#[test]
fn a_lost_writer_does_not_stand_in_for_a_reader_on_another_device() {
    let sim = Sim::builder(1).devices(2).schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let [doomed, healthy] =
        [0, 1].map(|device| runtime.stream_with("s", StreamOptions::new().device(device)).unwrap());
    let (x, y) = (doomed.alloc::<u32>(1).unwrap(), healthy.alloc::<u32>(1).unwrap());
    let (_signaller, never) = runtime.timeline("never", 0).unwrap();
    let stall = healthy
        .op("stall")
        .may_block()
        .run(|context| context.native::<Sim>().unwrap().stall().map(std::mem::forget));
    stall.unwrap();
    healthy.copy(&x, &y).unwrap();
    let write = doomed.op("write").wait(&never, 1).fill(&x, 1).unwrap();
    drop(x);
    sim.driver().lose_device(0).unwrap();
    // Any call to the device brings the news.
    assert!(runtime.stream("probe").is_err() && write.wait().is_err());
    runtime.trim().unwrap();
    assert!(runtime.memory_stats(0).unwrap().reserved_bytes > 0, "the copy may still be reading it");
}
