//! Memory stays bounded, and bounding it changes no finding. The rules are tested from outside the crate.

use super::*;
use crate::program::Program;

/// Parses a program whose lines may be separated by `;`.
pub(super) fn program(text: &str) -> Program {
    text.replace(';', "\n").parse().unwrap()
}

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
    let program = program(&text);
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
fn what_the_host_has_waited_for_leaves_every_clock() {
    let turn = "stream s; launch s; record e on s; wait hub e; launch hub; launch keep; destroy s";
    for wait in ["sync all", "sync hub"] {
        let text = format!("stream hub; stream keep; event e; repeat 50; {turn}; end; {wait}; launch hub");
        let checker = fed(&program(&text), |_| ());
        let hub = checker.machine.streams.values().nth(1).unwrap();
        assert_eq!(hub.clock.entries.len(), 1, "after {wait}");
    }
}

#[test]
fn rounds_that_every_rank_has_joined_are_forgotten() {
    let turn = "launch a joins c 0; launch b joins c 1; sync all";
    assert!(peak("stream a; stream b; collective c 2", |_| turn.into()) < 1000);
}

#[test]
fn a_write_of_all_that_a_chain_touched_stands_in_for_it() {
    let readers: String =
        (0..50).map(|n| format!("; stream s{n}; launch s{n} reads x; record e on s{n}; wait w e")).collect();
    let held = |last: &str| {
        let checker =
            fed(&program(&format!("stream w; event e; alloc x 64{readers}; launch w {last}")), |_| ());
        checker.machine.buffers.values().map(memory::Buffer::footprint).sum::<usize>()
    };
    assert!(
        held("writes x") + 45 < held("writes x[1..64]").min(held("writes x[0..63]")).min(held("reads x"))
    );
}

/// Feeds a program to a new checker, and calls `between` after each statement.
fn fed(program: &Program, mut between: impl FnMut(&mut Checker)) -> Checker {
    let mut checker = Checker::new();
    for (line, statement) in program.unrolled().unwrap() {
        checker.feed(line, statement).unwrap();
        between(&mut checker);
    }
    checker
}

#[test]
fn collecting_after_every_statement_changes_no_finding() {
    let unnamed = [
        "stream p blocking; alloc x 8; fill p x; destroy p; event p; fill legacy x",
        "stream a; event e; timeline t; await a t 1; record e on a; sync e; destroy e; event e",
        "timeline t; await host t 1; timeline t",
        "stream a; event e; capture a; record e on a external; graph g from a; destroy e; event e; replay a g",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let drawn = std::iter::repeat_with(|| {
        let choices: Vec<_> = (0..60).map(|_| random.u64(..)).collect();
        crate::program::Programs::hand_synchronised().from_choices(&choices)
    });
    for program in unnamed.map(program).into_iter().chain(drawn.take(300)) {
        assert_eq!(fed(&program, Checker::collect).finish(), fed(&program, |_| ()).finish(), "{program}");
    }
}

#[test]
fn objects_of_every_kind_count_towards_a_collection() {
    let text = "stream a; alloc x 8; timeline t; event e; record e on a; collective c 1; capture a";
    let mut counts = Vec::new();
    fed(&program(text), |checker| counts.push(checker.objects()));
    assert_eq!(counts, [2, 3, 4, 5, 6, 7, 8]);
}

#[test]
fn a_collection_is_paid_for_by_the_objects_made_since_the_last() {
    let views: String = (0..20_000).map(|n| format!("view v{n} x;")).collect();
    let blocked = "await a t 1; repeat 20000; launch a; end;";
    let graph = "capture a; repeat 20000; launch a; end; graph g from a;";
    let live: String = (0..3000).map(|n| format!("event e{n};")).collect();
    for much_to_visit in [&views, blocked, graph, &live] {
        let text = format!(
            "stream a; stream b; event e; timeline t; alloc x 8; {much_to_visit} repeat 20000; record e on b; end"
        );
        let (mut collections, mut before) = (0, 0);
        fed(&program(&text), |checker| {
            collections += usize::from(checker.objects() < std::mem::replace(&mut before, checker.objects()));
        });
        assert!((2..12).contains(&collections), "{collections} collections after {much_to_visit:.40}");
    }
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
