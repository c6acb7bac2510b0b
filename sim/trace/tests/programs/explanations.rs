//! What a finding says, and the mend that it suggests.

use tidelock_trace::checker::Explanation;

use crate::program;

/// The last finding of a program whose lines count from 1, after five declarations.
#[track_caller]
fn explained(text: &str) -> Explanation {
    let program = program(&format!("stream a; stream b; event e; timeline t; pinned h 64; {text}"));
    let report = program.check().unwrap();
    report.findings().last().expect(text).explain(program.names(), &|line| format!("line {}", line - 5))
}

#[test]
fn a_race_names_both_accesses_and_the_wait_that_mends_it() {
    let racy = program(
        "stream a; stream b; alloc pool 64; view v pool[8..24]; launch a as make writes v; fill b pool[0..12]",
    );
    let report = racy.check().unwrap();
    let explanation = report.findings()[0].explain(racy.names(), &|line| format!("line {line}"));
    assert_eq!(
        explanation.message,
        "`make` on stream `a` writes `pool[8..12]` through `v` and stream `b` writes `pool[8..12]`, in no order"
    );
    assert!(
        explanation.help.starts_with("add `record done on a` after line 5 and `wait b done` before line 6")
    );
}

#[test]
fn a_race_is_about_the_bytes_and_the_modes_of_both_sides() {
    assert_eq!(
        explained("launch a reads h[0..8]; launch b writes h[4..64]").message,
        "stream `a` reads `h[4..8]` and stream `b` writes `h[4..8]`, in no order"
    );
}

#[test]
fn the_earlier_line_of_a_race_comes_first_even_if_it_ran_later() {
    let held_back = "await a t 1; fill a h; fill b h; signal host t 1";
    assert!(explained(held_back).help.starts_with("add `record done on a` after line 2"));
    // In a loop, the later line of one turn does come before the earlier line of the next.
    let around = "await a t 1; signal host t 1; repeat 2; fill a h; record e on a; wait b e; fill b h; end";
    assert!(explained(around).help.starts_with("add `record done on b` after line 7"));
}

#[test]
fn the_mend_suits_the_two_parties() {
    for (text, help) in [
        ("fill a h; read h", "add `sync a` after line 1 and before line 2"),
        ("repeat 2; stream s; fill s h; destroy s; end", "add `sync s` after line 3 and before line 3"),
        ("fill a h; free h", "add `sync a` after line 1 and before line 2"),
        ("free h on a; fill b h", "move line 2 ahead of line 1, and order the two"),
        ("fill a h; destroy a; stream a; free h on a", "move line 1 ahead of line 4, and order the two"),
        ("alloc y 8 on a; fill b y", "add `record done on a` after line 1 and `wait b done` before line 2"),
    ] {
        let given = explained(text).help;
        assert!(given.starts_with(help), "{text}: {given}");
    }
}

#[test]
fn a_deadlock_names_who_waits_for_whom() {
    assert_eq!(
        explained("await a t 1; record e on a; wait b e; signal b t 1").to_string(),
        "a cycle of waits: stream `a` (line 1) waits for stream `b` (line 3), which waits for the first
  line 1: stream `a` waits for work held up by line 3
  line 3: stream `b` waits for work held up by line 1
  help: submit what is waited for ahead of the wait, or on a stream that the wait does not hold up"
    );
    assert_eq!(
        explained("await a t 1; signal a t 1").message,
        "stream `a` (line 1) waits for something that is queued behind that wait"
    );
}

#[test]
fn a_long_cycle_is_named_in_part() {
    let ring = |length: usize| {
        let declared: String = (0..length).map(|n| format!("stream s{n}; timeline t{n};")).collect();
        let waits = (0..length).map(|n| format!("await s{n} t{n} 1; signal s{n} t{} 1", (n + 1) % length));
        explained(&(declared + &waits.collect::<Vec<_>>().join(";")))
    };
    assert!(!ring(8).message.contains("more"));
    let long = ring(11);
    assert!(long.message.ends_with("3 more in turn, which waits for the first") && long.labels.len() == 11);
}

#[test]
fn a_breach_names_its_rule_and_where_the_capture_began() {
    assert_eq!(
        explained("capture a; sync a; graph g from a").to_string(),
        "the host waits for work that is being captured
  line 2: refused by the driver
  line 1: the capture begins here
  help: wait once the graph is launched (C56)"
    );
    assert_eq!(explained("capture a").labels.len(), 1);
    let other = "capture a; record e on a; capture b";
    assert_eq!(
        explained(&format!("{other}; wait b e; graph g from a; graph k from b")).message,
        "waiting for `e` would join two captures"
    );
    assert_eq!(
        explained(&format!("{other}; graph g from a; wait b e; graph k from b")).message,
        "`e` was last recorded in a capture, so it stands for no real work"
    );
}

#[test]
fn a_redundant_wait_says_why() {
    let twice = explained("launch a; record e on a; wait b e; wait b e; launch b");
    assert_eq!(twice.message, "this wait on stream `b` changes no ordering");
    assert_eq!(twice.labels[0].1, "the stream already follows all that the event stands for");
    let unused = explained("launch a; record e on a; wait b e");
    assert_eq!(unused.labels[0].1, "no later work depends on this wait alone");
}
