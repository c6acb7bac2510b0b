//! Random programs, against the naive model.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidelock_trace::checker::{Finding, Report};
use tidelock_trace::program::{Program, Programs, Statement};

use crate::agreement::{assert_errors_agree, assert_redundant_waits_can_go, redundant};
use crate::model::Model;

/// Seeded. `PROPTEST_CASES` asks for a longer run.
fn config(cases: u32) -> Config {
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    Config { cases, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() }
}

fn programs() -> impl Strategy<Value = Program> {
    let all = Programs::hand_synchronised();
    prop_oneof![
        all.strategy(),
        all.loops(false).strategy(),
        all.loops(false).legacy(false).streams(4).buffers(8).strategy(),
        all.timelines(false).strategy(),
    ]
}

proptest! {
    #![proptest_config(config(3000))]

    #[test]
    fn the_checker_agrees_with_reachability(program in programs()) {
        assert_errors_agree(&program);
    }

    #[test]
    fn threads_that_tell_each_other_everything_are_one_host(
        program in Programs::hand_synchronised().loops(false).timelines(false).strategy(),
        turns in any::<u64>(),
    ) {
        let mut names = program.names().clone();
        let [second, idle] = ["second", "idle"].map(|name| Some(names.intern(name)));
        let mut lines = vec![Statement::Thread(idle)];
        for (index, statement) in program.statements().iter().enumerate() {
            let (own, other) = if turns >> (index % 64) & 1 == 0 { (None, second) } else { (second, None) };
            lines.extend([Statement::Thread(own), statement.clone(), Statement::Notify(other)]);
        }
        let report = Program::new(names, lines).check().unwrap();
        prop_assert!(report.findings().iter().all(|finding| finding.kind().name() != "unseen-sync"));
        let kinds = |report: &Report| report.errors().map(Finding::kind).collect::<BTreeSet<_>>();
        prop_assert_eq!(kinds(&report), kinds(&program.check().unwrap()));
    }

    #[test]
    fn removing_a_redundant_wait_changes_no_ordering(program in programs()) {
        assert_redundant_waits_can_go(&program);
    }

    #[test]
    fn every_other_wait_is_needed_once_the_redundant_ones_are_gone(
        program in Programs::hand_synchronised().loops(false).legacy(false).streams(4).strategy()
    ) {
        let gone = redundant(&program);
        let model = Model::new(&program, &gone);
        // Two waits can each be redundant thanks to the other.
        let whole = Model::new(&program, &BTreeSet::new());
        if whole.ordering() != model.ordering() || whole.deadlocks() || whole.is_ambiguous() {
            return Ok(());
        }
        for &line in &model.waits {
            let without = Model::new(&program, &(&gone | &[line].into()));
            prop_assert!(without.ordering() != model.ordering(), "line {line}, after {gone:?}");
        }
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn printing_then_parsing_changes_nothing(program in programs()) {
        let parsed: Program = program.to_string().parse()?;
        prop_assert_eq!(parsed.to_string(), program.to_string());
        let told = |program: &Program| {
            let explain = |finding: &tidelock_trace::checker::Finding| finding.explain(program.names(), &|line| line.to_string());
            program.check().unwrap().findings().iter().map(explain).collect::<Vec<_>>()
        };
        prop_assert_eq!(told(&parsed), told(&program));
        prop_assert_eq!(parsed.timing()?.makespan_ns, program.timing()?.makespan_ns);
    }

    #[test]
    fn a_shrunk_program_keeps_its_error_and_is_small(program in programs()) {
        let first = program.check()?.errors().next().map(|error| error.kind());
        let small = program.shrink()?;
        prop_assert_eq!(small.is_some(), first.is_some());
        if let Some(small) = small {
            let reread: Program = small.to_string().parse()?;
            prop_assert!(reread.check()?.errors().any(|error| Some(error.kind()) == first), "{small}");
            prop_assert!(small.statements().len() < 15, "{small}");
        }
    }
}

#[test]
fn a_race_buried_in_ten_thousand_statements_shrinks_to_five() {
    let mut text =
        String::from("stream s0; stream s1; stream s2; stream s3; event e; alloc pool 1MiB; alloc w 64");
    for step in 0..2500 {
        let (own, next, from) = (step % 4, (step + 1) % 4, step % 7 * 512);
        text += &format!(
            "; view v pool[{from}..{}]; launch s{own} as k{step} reads w writes v takes 3us",
            from + 1024
        );
        text += &format!("; record e on s{own}");
        text += &if step == 1234 { "; record e on legacy".into() } else { format!("; wait s{next} e") };
    }
    let program = crate::program(&text);
    assert!(program.statements().len() > 10_000);
    let expected = "stream s2\nstream s3\nalloc pool 1MiB\n\
                    launch s2 as k1234 writes pool[1024..2048]\nlaunch s3 as k1235 writes pool[1536..2560]\n";
    assert_eq!(program.shrink().unwrap().unwrap().to_string(), expected);
}

#[test]
fn a_cycle_does_not_shrink_into_a_missing_signal() {
    let noise = "launch a; launch b;".repeat(200);
    let text = format!(
        "stream a; stream b; timeline t; {noise} await a t 1; {noise} signal a t 1; {noise} sync all"
    );
    let small = crate::program(&text).shrink().unwrap().unwrap();
    assert_eq!(small.to_string(), "stream a\ntimeline t\nawait a t 1\nsignal a t 1\n");
}

#[test]
fn a_breach_of_capture_does_not_shrink_into_another() {
    let text = "stream a; launch a; capture a; launch a; sync a; graph g from a";
    assert_eq!(crate::program(text).shrink().unwrap().unwrap().to_string(), "stream a\ncapture a\nsync a\n");
    let text =
        "stream a; stream b; event e; capture a; record e on a; wait b e; graph g from b; graph k from a";
    assert!(crate::program(text).shrink().unwrap().unwrap().to_string().contains("wait b e"));
}

#[test]
fn the_critical_path_accounts_for_the_whole_time() {
    let text = "stream a; stream b; event e; launch a takes 5us; launch b takes 2us; record e on a; wait b e; \
                launch b takes 3us; launch a takes 1us; sync all; launch a takes 1ms";
    let timing = crate::program(text).timing().unwrap();
    let path: Vec<_> = timing.steps.iter().filter(|step| step.is_critical).map(|step| step.line).collect();
    assert_eq!((timing.makespan_ns, path), (1_008_000, vec![4, 7, 8, 10, 11]));
}
