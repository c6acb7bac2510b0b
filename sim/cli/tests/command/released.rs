//! What a release has promised: its flags and JSON fields stay, and the files that it saved still open whole.
//!
//! Each folder in `tests/released` belongs to one release, and never changes afterwards.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::tidelock;

/// Whether `now` has every field and element of `then`. A null there stands for a value that may change.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Null) => true,
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

fn saved(name: &str) -> Vec<u8> {
    fs::read(PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "tests", "released", name])).unwrap()
}

#[track_caller]
fn assert_gives(command: &str, input: &[u8], status: i32, then: &Value) {
    let outcome = tidelock(&[command, "-", "--json"], input);
    assert_eq!(outcome.status, status, "{}", outcome.err);
    assert!(includes(&outcome.json()[0], then), "{}", outcome.out);
}

#[test]
fn every_flag_of_0_1_is_still_there() {
    for (command, flags) in [
        ("check", "--json"),
        ("plan", "--precise"),
        ("shrink", "--line"),
        ("view", "-o, --output --format"),
        ("replay", "--json --budget"),
        ("exec", "--library --json --save --annotations --devices --timeout"),
    ] {
        let help = tidelock(&[command, "--help"], "").out;
        for flag in flags.split(' ') {
            assert!(help.split_whitespace().any(|word| word == flag), "{command} has lost {flag}");
        }
    }
}

#[test]
fn a_program_of_0_1_gives_its_findings() {
    let access = |line: u32, stream: &str, mode: &str| json!({ "line": line, "stream": stream, "label": null, "mode": mode, "buffer": "x", "from": 0, "to": 64 });
    let finding = |kind: &str, severity: &str, lines: &[u32], accesses: &[Value]| json!({ "kind": kind, "severity": severity, "lines": lines, "message": null, "help": null, "accesses": accesses });
    let findings = [
        finding("pageable-copy", "warning", &[36], &[]),
        finding("race", "error", &[41, 45], &[access(45, "legacy", "read"), access(41, "a", "write")]),
    ];
    let report = json!({ "file": "-", "truncated": false, "findings": findings });
    assert_gives("check", &saved("0.1/every_statement.tide"), 1, &report);
    assert_gives("check", b"\nlanch", 2, &json!({ "findings": [], "error": { "line": 2, "message": null } }));
}

#[test]
fn an_allocation_log_of_0_1_is_replayed_whole() {
    let figures = json!({
        "allocations": 3, "streams": 2, "peak_live_bytes": 5000, "unknown_frees": 0, "failed_allocations": 1,
        "peak_reserved_bytes": null, "driver_allocations": null, "waits": null,
    });
    assert_gives("replay", &saved("0.1/allocations.csv"), 0, &figures);
}
