//! `plan`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tidelock_sim::program::{Program, Programs, Statement};

use crate::tidelock;

/// The plan of a program, having checked that it has no finding at all.
#[track_caller]
fn plan(text: &str, flags: &[&str]) -> Program {
    let outcome = tidelock(&[&["plan", "-"], flags].concat(), text.replace("; ", "\n"));
    assert_eq!(outcome.status, 0, "{}", outcome.err);
    let plan: Program = outcome.out.parse().unwrap();
    assert_eq!(plan.check().unwrap().findings(), [], "{plan}");
    plan
}

/// Each stream's work, in order, and the host's.
fn work(program: &Program) -> Vec<String> {
    let mut work: Vec<_> = program
        .unrolled()
        .unwrap()
        .filter_map(|(_, statement)| match *statement {
            Statement::Launch { stream, .. }
            | Statement::Copy { stream, .. }
            | Statement::Fill { stream, .. } => Some((&program.names()[stream], statement)),
            Statement::Read(_) | Statement::Write(_) => Some(("host", statement)),
            _ => None,
        })
        .collect();
    work.sort_by_key(|line| line.0);
    work.iter().map(|line| line.1.display(program.names()).to_string()).collect()
}

fn count(plan: &Program, keyword: &str) -> usize {
    plan.to_string().lines().filter(|line| line.starts_with(keyword)).count()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_plan_does_the_same_work_and_has_no_finding(
        program in Programs::workloads().streams(4).legacy(true).length(60).strategy(),
        precise: bool,
    ) {
        let plan = plan(&program.to_string(), if precise { &["--precise"] } else { &[] });
        prop_assert_eq!(work(&plan), work(&program));
    }

    #[test]
    fn timelines_and_callbacks_are_planned_as_cleanly_or_else_refused(
        program in Programs::hand_synchronised().loops(false).strategy(),
    ) {
        let outcome = tidelock(&["plan", "-"], program.to_string());
        if outcome.status == 0 {
            let report = outcome.out.parse::<Program>()?.check()?;
            prop_assert!(report.findings().is_empty(), "{report:?} in {}", outcome.out);
        } else {
            prop_assert!(outcome.status == 1 && program.check()?.has_errors(), "{}", outcome.err);
        }
    }
}

#[test]
fn independent_work_overlaps_whatever_the_program_waited_for() {
    let text = "stream a; stream b; event e; alloc x 1KiB; launch a as left writes x[0..512] takes 30us; sync all; \
                record e on a; wait b e; launch b as right writes x[512..1024] takes 30us; launch b reads x takes 5us";
    let plan = plan(text, &["--precise"]);
    assert_eq!(
        (count(&plan, "wait b"), count(&plan, "sync"), count(&plan, "view x pool[")),
        (1, 0, 1),
        "{plan}"
    );
    assert_eq!(plan.timing().unwrap().makespan_ns, 35_000);
}

#[test]
fn a_freed_block_is_reused_on_its_stream() {
    let plan =
        plan("stream a; repeat 3; alloc pool 1MiB on a; launch a writes pool; free pool on a; end", &[]);
    assert_eq!((count(&plan, "view pool pool.2[0..1048576]"), count(&plan, "wait")), (3, 0), "{plan}");
}

#[test]
fn the_host_waits_only_for_what_it_touches() {
    let text = "stream a; stream b; pageable h 64; alloc x 64; alloc y 0; launch b writes y takes 1ms; copy a x -> h; \
                read h; launch a takes 1ms";
    assert_eq!(plan(text, &[]).timing().unwrap().makespan_ns, 1_001_000);
}

#[test]
fn work_that_awaits_a_later_signal_is_issued_after_it() {
    let text = "stream a; stream b device 1; timeline t; alloc x 64; view v x[0..8]; await a t 1; \
                launch a as late writes v; view v x[8..16]; launch b as early writes v; signal b t 1";
    let plan = plan(text, &[]).to_string();
    let at = |line: &str| plan.rfind(line).unwrap_or_else(|| panic!("no `{line}` in {plan}"));
    assert!(at("as early") < at("view v pool[0..8]") && at("view v pool[0..8]") < at("as late"), "{plan}");
    assert!(at("wait a") < at("as late") && !plan.contains("await"), "{plan}");
}

#[test]
fn every_case_is_mended_unless_no_wait_could_mend_it() {
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../trace/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        if text.contains("# errors: deadlock") {
            assert_eq!(tidelock(&["plan", "-"], text).status, 1);
        } else {
            plan(&text.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("\n"), &[]);
        }
    }
}

#[test]
fn what_cannot_be_planned_names_its_line() {
    for (text, status, expected) in [
        (
            "alloc x 8\nfree x\nlaunch legacy reads x",
            1,
            "line 3: no waits can mend this program: `x` is used after",
        ),
        ("timeline t\nawait host t 1", 1, "line 2: "),
        ("stream s\ncapture s\ngraph g from s", 2, "line 2: graphs cannot be planned"),
        ("alloc x 8\nfill legacy x[0..9]", 2, "line 2: `x[0..9]` is out of range"),
    ] {
        let outcome = tidelock(&["plan", "-"], text);
        assert!(
            outcome.status == status && outcome.out.is_empty() && outcome.err.contains(expected),
            "{}",
            outcome.err
        );
    }
}

#[test]
fn a_program_past_the_engines_limits_is_unusable_and_not_wrong() {
    let streams: String = (0..4096).map(|n| format!("stream s{n}\n")).collect();
    for text in [&streams, "alloc x 8000000000GiB", "alloc x 9000000000GiB"] {
        let outcome = tidelock(&["plan", "-"], text);
        assert!(outcome.status == 2 && outcome.err.contains("too large to plan"), "{}", outcome.err);
    }
}
