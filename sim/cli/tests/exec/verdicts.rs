//! Verdicts on the host's side of a program: queries, threads, memory and reports.

use std::fs;

use serde_json::{Value, json};

use crate::c::*;
use crate::{Report, tidelock};

#[test]
fn a_query_orders_only_what_the_program_waits_for() {
    let clean = ["polls", "polls-stream", "syncs-if-busy", "waits-if-busy", "wrong-if-ready"]
        .map(|form| (form, "", 0));
    assert_verdicts("queries", &clean);
    assert_verdicts("queries", &[("ignored", "race", 1), ("gives-up", "race", 1)]);
}

#[test]
fn other_seeds_reach_other_branches_and_can_be_replayed() {
    let found = run("queries", "wrong-if-ready", &["--json", "--seeds", "5"]);
    assert_eq!((found.status, &found.json()["seed"], &found.json()["runs"]), (1, &json!(1), &json!(2)));
    let [first, again] = [(); 2].map(|()| run("queries", "wrong-if-ready", &["--seed", "7"]));
    assert!(
        first.status == 1 && first.text == again.text && first.text.contains("--seed 7"),
        "{}",
        first.text
    );
    for form in ["polls", "syncs-if-busy", "waits-if-busy"] {
        let clean = run("queries", form, &["--json", "--seeds", "4"]);
        assert_eq!(
            (clean.status, &*kinds(&clean), &clean.json()["runs"]),
            (0, "", &json!(4)),
            "{}",
            clean.text
        );
    }
}

#[test]
fn a_wait_or_a_callback_orders_nothing_for_a_thread_that_does_not_depend_on_it() {
    let racy = [
        "nothing",
        "sleep",
        "polling-watchdog",
        "other-wait",
        "child",
        "late-worker",
        "callback",
        "callback-sleep",
    ];
    assert_verdicts("threads", &racy.map(|form| (form, "race", 1)));
    assert_verdicts(
        "threads",
        &["join", "join-late", "timed", "semaphore", "sleep-semaphore", "callback-semaphore", "workers"]
            .map(|form| (form, "", 0)),
    );
    let accesses = &run("threads", "late-worker", &["--json"]).json()["findings"][0]["accesses"];
    assert_eq!(each(accesses, "thread"), ["thread 2", "the main thread"]);
}

#[test]
fn a_longer_sleep_changes_no_verdict() {
    assert_verdicts("threads", &[("long", "race", 1), ("callback-long", "race", 1)]);
}

#[test]
fn what_rests_on_spinning_or_a_timeout_is_a_warning() {
    assert_verdicts(
        "threads",
        &[("spin", "unseen-sync", 0), ("callback-spin", "unseen-sync", 0), ("times-out", "unseen-sync", 0)],
    );
}

#[test]
fn a_callback_that_needs_a_waiters_lock_is_a_deadlock() {
    assert_verdicts("threads", &[("lock-held", "deadlock", 1), ("lock-released", "", 0)]);
    let places = &run("threads", "lock-held", &["--json"]).json()["findings"][0]["places"];
    assert_eq!(each(places, "location"), [marked("threads.c", "hangs"), marked("threads.c", "holds")]);
}

#[test]
fn the_hosts_own_accesses_race_with_unfinished_work() {
    let racy = [
        "rewrite",
        "read-early",
        "read-wrong-stream",
        "neighbours-then-race",
        "managed",
        "registered",
        "callback-elsewhere",
        "graph",
    ];
    assert_verdicts("host", &racy.map(|form| (form, "race", 1)));
    let clean = [
        "rewrite-synced",
        "read-source",
        "read-synced",
        "neighbours",
        "ring",
        "file",
        "managed-blocking",
        "callback-ordered",
    ];
    assert_verdicts("host", &clean.map(|form| (form, "", 0)));
    assert_verdicts("host", &[("graph-pageable", "bad-capture", 1)]);
    let accesses = &run("host", "rewrite", &["--json"]).json()["findings"][0]["accesses"];
    assert_eq!(each(accesses, "location"), [marked("host.c", "rewrite"), marked("host.c", "upload")]);
    assert_eq!(
        (each(accesses, "call"), &accesses[0]["from"]),
        (vec![Value::Null, json!("cuMemcpyAsync")], &json!(100))
    );
}

#[test]
fn a_real_crash_is_still_one_and_watching_can_be_turned_off() {
    assert_eq!(run("host", "crash", &["--json"]).json()["signal"], 11);
    let blind = run("host", "rewrite", &["--ignore-host-memory"]);
    assert!(blind.status == 0 && blind.text.contains("host memory that was not watched"), "{}", blind.text);
}

#[test]
fn a_wait_for_a_value_follows_the_first_write_that_can_end_it() {
    assert_verdicts("values", &["fresh", "batch", "reset", "gate", "host-polls"].map(|form| (form, "", 0)));
    assert_verdicts(
        "values",
        &[("stale", "race", 1), ("gate-too-soon", "race", 1), ("never", "deadlock", 1), ("from-copy", "", 2)],
    );
}

#[test]
fn one_mistake_is_one_finding_at_the_users_lines() {
    assert_verdicts(
        "reports",
        &[("loop", "race", 1), ("one-wait-two-victims", "race", 1), ("two-bugs", "race race", 1)],
    );
    let lines = ["produce", "consume"].map(|comment| marked("reports.c", comment));
    for flags in ["-g", "-g -O2 -funroll-loops -no-pie"] {
        let findings = run_built(&build("reports", flags), "loop", &["--json"]).json()["findings"].take();
        assert_eq!(
            (each(&findings, "count"), each(&findings[0]["accesses"], "location")),
            (vec![json!(299)], lines.clone().map(Value::from).into())
        );
    }
    let text = run("reports", "loop", &[]).text;
    for part in [
        &*lines[0],
        "FILL(a, x, 1); // produce",
        "cuMemsetD8Async, on the main thread",
        "299 times",
        "cuStreamWaitEvent",
    ] {
        assert!(text.contains(part), "no {part} in {text}");
    }
    let bare = run_built(&build("reports", "-O0"), "loop", &["--json"]).json()["findings"][0]["accesses"][0]
        ["location"]
        .take();
    assert!(bare.as_str().unwrap().starts_with("run+0x"), "{bare}");
}

#[test]
fn a_script_is_named_by_its_own_lines() {
    let output =
        tidelock().args(["exec", "--json", "--", "python3", "-B", "script.py"]).current_dir(SOURCES).output();
    let accesses = &Report::of(output.unwrap()).json()["findings"][0]["accesses"];
    assert_eq!(each(accesses, "location"), [marked("script.py", "rewrite"), marked("script.py", "upload")]);
}

#[test]
fn a_wait_is_needless_only_if_its_line_always_is() {
    let needed =
        ["helper-sometimes-needed", "wait-for-the-host", "sync-needed", "sync-for-the-host", "indirect"];
    assert_verdicts("reports", &needed.map(|form| (form, "", 0)));
    assert_verdicts(
        "reports",
        &[
            ("never-needed", "redundant-wait", 0),
            ("sync", "needless-sync", 0),
            ("sync-too-wide", "needless-sync", 0),
        ],
    );
    let text = run("reports", "sync", &[]).text;
    assert!(
        text.contains(&marked("reports.c", "device-wide")) && text.contains("1µs instead of 2µs"),
        "{text}"
    );
}

#[test]
fn frees_peers_and_graphs() {
    assert_verdicts(
        "reports",
        &[
            ("free", "implicit-sync", 0),
            ("free-orders", "implicit-sync", 0),
            ("free-pool", "use-after-free", 1),
        ],
    );
    assert_verdicts(
        "reports",
        &[("peer", "", 0), ("peer-wrong-way", "no-peer-access", 1), ("peer-disabled", "no-peer-access", 1)],
    );
    assert_verdicts("reports", &[("graph-freed", "use-after-free", 1)]);
    let text = run("reports", "graph-freed", &[]).text;
    assert!(text.contains(&marked("reports.c", "replay")) && text.contains("make the graph again"), "{text}");
}

#[test]
fn a_run_that_could_not_be_checked_exits_with_2() {
    for (form, why) in [("refused", "refused a call"), ("unsupported", "not supported"), ("fork", "forked")] {
        let report = run("reports", form, &[]);
        assert!(report.status == 2 && report.text.contains(why), "{}", report.text);
    }
}

#[test]
fn reports_for_ci_and_suppressions() {
    let [junit, sarif, rules] =
        ["run.xml", "run.sarif", "run.supp"].map(|name| scratch(name).to_str().unwrap().to_owned());
    let with_rules = |form, text: &str| {
        fs::write(&rules, text).unwrap();
        let report = run("reports", form, &["--junit", &junit, "--sarif", &sarif, "--suppressions", &rules]);
        let log: Value = serde_json::from_slice(&fs::read(&sarif).unwrap()).unwrap();
        (report, fs::read_to_string(&junit).unwrap(), log["runs"][0].clone())
    };
    let (report, xml, log) = with_rules("loop", "race other.c\nleak reports.c");
    let place = &log["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        format!("{}:{}", place["artifactLocation"]["uri"].as_str().unwrap(), place["region"]["startLine"]),
        marked("reports.c", "produce")
    );
    assert!(
        report.status == 1
            && report.text.contains("run.supp:2: this suppression matches nothing")
            && xml.contains("<failure type=\"race\"")
    );
    for pattern in ["", "reports.c", &marked("reports.c", "consume"), "ru?", "cuMemcpy*"] {
        let (report, xml, log) = with_rules("loop", &format!("\u{FEFF}# known\r\nRace {pattern}\r\n"));
        assert!(
            report.status == 0
                && report.text.contains("1 suppressed")
                && xml.contains("failures=\"0\"")
                && log["results"] == json!([]),
            "{}",
            report.text
        );
    }
    let (report, xml, log) = with_rules("refused", "");
    assert!(
        report.status == 2
            && xml.contains("errors=\"1\"")
            && log["invocations"][0]["executionSuccessful"] == false
    );
    assert_eq!(with_rules("refused", "refused cuMemsetD8Async").0.status, 0);
    assert!(with_rules("loop", "\nrase").0.text.contains("did you mean `race`"));
}
