//! Random programs on random schedules give what running them in order gives, with no checker finding and
//! nothing left after shutdown.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::any;

use tidelock_model::{Focus, Run, Setup, Step, play};

use crate::for_all;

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
