//! Memory stays bounded. The rules themselves are tested from outside the crate.

use super::*;

fn footprint(checker: &Checker) -> usize {
    let machine = &checker.machine;
    let buffers: usize = machine.buffers.values().map(memory::Buffer::footprint).sum();
    let timelines: usize = machine.timelines.values().map(timeline::Timeline::footprint).sum();
    let clocks: usize = machine.streams.values().map(|stream| stream.clock.entries.len()).sum();
    checker.objects() + machine.order.footprint() + buffers + timelines + clocks
}

/// Runs `setup`, then `turn(1)`, `turn(2)` and so on, and gives the largest footprint seen.
fn peak(setup: &str, turn: impl Fn(u64) -> String) -> usize {
    let text: String =
        [format!("{setup}\n")].into_iter().chain((1..20_000).map(|n| turn(n) + "\n")).collect();
    let program: Program = text.replace("; ", "\n").parse().unwrap();
    let mut checker = Checker::new().without_redundant_waits();
    let mut peak = 0;
    for (line, statement) in program.unrolled().unwrap() {
        checker.feed(line, statement).unwrap();
        if line % 101 == 0 {
            peak = peak.max(footprint(&checker));
        }
    }
    assert_eq!(checker.finish().findings(), []);
    peak
}

#[test]
fn objects_that_come_and_go_leave_nothing_behind() {
    let turn = "stream s blocking; event e; alloc x 64 on s; launch s reads w writes x; free x on s; \
                record e on s; destroy s; sync e; destroy e";
    assert!(peak("alloc w 64", |_| turn.into()) < 1000);
}

#[test]
fn streams_that_hand_on_share_a_chain_though_the_host_never_waits() {
    let turn = "stream s; wait s e; launch s writes x; record e on s; destroy s";
    assert!(peak("alloc x 64; event e; record e on legacy", |_| turn.into()) < 1000);
}

#[test]
fn a_long_line_of_live_streams_is_linear() {
    let turn = |n| format!("stream s{n}; wait s{n} e; launch s{n} writes x; record e on s{n}");
    assert!(peak("alloc x 64; event e; record e on legacy", turn) < 5 * 20_000);
}

#[test]
fn ranges_and_signals_that_the_host_has_seen_are_forgotten() {
    let turn = |n| format!("launch s writes pool[{n}..{}]; signal s t {n}; await host t {}", n + 1, n - 1);
    assert!(peak("stream s; alloc pool 1MiB; timeline t", turn) < 2000);
}

#[test]
fn a_stream_that_is_always_blocked_keeps_no_history() {
    let turn = |n| {
        format!("await a t {}; launch a; record e on a; launch b; sync b; signal host t {n}", n + 1)
            + if n == 19_999 { "; signal host t 20000" } else { "" }
    };
    assert!(peak("stream a; stream b; event e; timeline t", turn) < 2000);
}

#[test]
fn an_unusable_statement_changes_nothing() {
    let program: Program =
        "stream s\nalloc x 8\ndestroy s\nexit\nlaunch s writes x x[0..9]\nfree x".parse().unwrap();
    let mut checker = Checker::new();
    let refused: Vec<_> =
        program.unrolled().unwrap().filter(|(line, s)| checker.feed(*line, s).is_err()).collect();
    assert_eq!(refused.len(), 1);
    let found: Vec<_> = checker.finish().findings().iter().map(|f| (f.kind(), f.sites())).collect();
    assert_eq!(found, [(Kind::CallAfterExit, vec![6])]);
}
