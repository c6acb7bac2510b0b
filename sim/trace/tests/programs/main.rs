//! The `.tide` format and the checker, through the public API.

mod agreement;
mod cases;
mod explanations;
mod graphs;
mod hosts;
mod kernels;
mod model;
mod properties;
mod reports;
mod rules;
mod syntax;
mod waits;

use tidelock_trace::program::Program;

/// Parses a program whose lines may be separated by `;`.
fn program(text: &str) -> Program {
    text.replace(';', "\n").parse().unwrap_or_else(|error| panic!("{error} in: {text}"))
}

/// Asserts all findings, as `race 3 4, leak 7`. The program follows `prelude`, and its lines count from 1.
#[track_caller]
fn finds(prelude: &str, text: &str, expected: &str) {
    let skipped = prelude.split(';').count() as i64;
    let program = program(&format!("{prelude};{text}"));
    let report = program.check().unwrap_or_else(|error| panic!("{error} in: {text}"));
    let found = report.findings().iter().map(|finding| {
        let lines = finding.sites().into_iter().map(|line| format!(" {}", i64::from(line) - skipped));
        format!("{}{}", finding.kind(), lines.collect::<String>())
    });
    assert_eq!(found.collect::<Vec<_>>().join(", "), expected, "in: {text}");
}
