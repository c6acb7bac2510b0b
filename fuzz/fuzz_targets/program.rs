//! Any bytes, read as a `.tide` file.

#![no_main]

use std::collections::BTreeSet;

use tidelock_sim::checker::{Kind, Report};
use tidelock_sim::program::{Error, Program, Statement, decode, lines};

/// Longer runs find nothing new, and starve the fuzzer.
const LONGEST_RUN: u64 = 1000;

fn errors(report: &Report) -> BTreeSet<Kind> {
    report.errors().map(|finding| finding.kind()).collect()
}

fn assert_points_into(error: &Error, text: &str) {
    let line = lines(text).nth(error.line().unwrap() as usize - 1).unwrap();
    assert!(error.columns().is_none_or(|columns| line.get(columns).is_some()), "{error}");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = decode(bytes);
    let program: Program = match text.parse() {
        Ok(program) => program,
        Err(error) => return assert_points_into(&error, &text),
    };
    let printed: Program = program.to_string().parse().unwrap();
    assert_eq!(printed.to_string(), program.to_string());
    let turns =
        |statement: &Statement| if let Statement::Repeat(times) = statement { 1.max(*times) } else { 1 };
    if program.statements().iter().map(turns).fold(1, u64::saturating_mul) > LONGEST_RUN {
        return;
    }
    let report = match program.check() {
        Ok(report) => report,
        Err(error) => return assert_points_into(&error, &text),
    };
    for finding in report.findings() {
        let explanation = finding.explain(program.names(), &|line| line.to_string());
        assert!(explanation.labels.iter().all(|label| program.line(label.0).is_some()));
    }
    assert_eq!(errors(&printed.check().unwrap()), errors(&report));
    let flat = program.unrolled().unwrap().map(|line| line.1.clone()).collect();
    assert_eq!(errors(&Program::new(program.names().clone(), flat).check().unwrap()), errors(&report));
    assert_eq!(program.timing().unwrap().report, report);
    if let Some(first) = report.errors().next() {
        let small: Program = program.shrink_to(first).to_string().parse().unwrap();
        assert!(errors(&small.check().unwrap()).contains(&first.kind()), "{small}");
    }
});
