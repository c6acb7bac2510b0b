//! Findings as data, and the limits on how many are listed.

use tidelock_trace::checker::{Checker, Kind, MAX_FINDINGS_PER_KIND, Severity};
use tidelock_trace::program::Mode;

use crate::program;

#[test]
fn a_finding_has_its_subject_and_its_parties() {
    let racy = program("stream a; stream b; event e; alloc x 64; fill a x; launch b reads x[8..16]; sync e");
    let mut report = racy.check().unwrap();
    let race = &report.findings()[0];
    assert_eq!(race.subject(), racy.names().get("x"));
    let parties = race.parties().iter().map(|party| {
        let access = party.access.clone().unwrap();
        (party.site, &racy.names()[party.stream.unwrap()], access.mode, access.bytes)
    });
    assert_eq!(parties.collect::<Vec<_>>(), [(6, "b", Mode::Read, 8..16), (5, "a", Mode::Write, 8..16)]);
    let severities = report.findings().iter().map(|finding| finding.kind().severity().to_string());
    assert_eq!(severities.collect::<Vec<_>>(), ["error", "warning"]);
    assert!(report.has_errors() && !report.is_truncated());
    report.retain(|finding| finding.kind().severity() == Severity::Warning);
    assert!(!report.has_errors() && report.findings().len() == 1);
}

#[test]
fn a_checker_gives_each_finding_as_soon_as_it_can() {
    let program =
        program("stream a; stream b; event e; alloc x 8; fill a x; fill b x; record e on a; wait b e");
    for (mut checker, at_the_end) in [(Checker::new(), 2), (Checker::new().without_redundant_waits(), 1)] {
        for (line, statement) in program.unrolled().unwrap() {
            checker.feed(line, statement).unwrap();
            assert_eq!(checker.findings().len(), usize::from(line >= 6));
        }
        assert_eq!(checker.finish().findings().len(), at_the_end);
    }
}

#[test]
fn a_flood_of_one_kind_is_cut_short_and_hides_no_other() {
    for extra in [0, 1] {
        let flood = "sync e;".repeat(MAX_FINDINGS_PER_KIND + extra);
        let report = program(&format!("event e; {flood} exit; sync all")).check().unwrap();
        assert_eq!((report.findings().len(), report.is_truncated()), (MAX_FINDINGS_PER_KIND + 1, extra > 0));
        assert_eq!(report.errors().next().unwrap().kind(), Kind::CallAfterExit);
    }
}

#[test]
fn one_access_is_listed_against_four_of_a_streams_and_a_free_against_its_latest() {
    let count = |last: &str| {
        let pages: String = (0..60).map(|n| format!("fill a x[{n}..{}];", n + 1)).collect();
        program(&format!("stream a; stream b; alloc x 64; {pages} {last}")).check().unwrap().findings().len()
    };
    assert_eq!([count("fill b x"), count("free x")], [4, 60]);
}

#[test]
fn a_line_in_a_loop_does_not_crowd_out_the_others_before_a_free() {
    crate::finds(
        "stream a; alloc x 8",
        "fill a x; repeat 500; fill a x; end; free x",
        "use-after-free 1 5, use-after-free 3 5",
    );
}

#[test]
fn a_cycle_in_a_loop_is_listed_once() {
    let pair =
        "stream a; stream b; timeline t; timeline u; await a t 1; signal a u 1; await b u 1; signal b t 1";
    crate::finds("event e", &format!("repeat 3; {pair}; destroy a; destroy b; end"), "deadlock 6 8");
}

#[test]
fn a_wait_that_never_ends_is_in_the_picture() {
    let timing = program("stream a; timeline t; launch a; await a t 1; launch a; sync a").timing().unwrap();
    let steps: Vec<_> = timing.steps.iter().map(|step| (step.line, step.is_wait)).collect();
    assert_eq!(steps, [(3, false), (4, true), (6, true)]);
}
