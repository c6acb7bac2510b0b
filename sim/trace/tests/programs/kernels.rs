//! What executed kernels need: atomics, strided regions, amended graphs and endings.

use tidelock_trace::program::Program;

use crate::program;

const PRELUDE: &str = "stream a; stream b; alloc x 4096; alloc atomic 8";

#[track_caller]
fn finds(text: &str, expected: &str) {
    crate::finds(PRELUDE, text, expected);
    let written = program(&format!("{PRELUDE};{text}"));
    assert_eq!(written.to_string().lines().skip(4).collect::<Vec<_>>().join("; "), text);
}

#[test]
fn atomics_race_with_all_but_each_other() {
    let modes = ["reads x", "writes x", "writes atomic(x)"];
    for (first, second) in modes.iter().flat_map(|first| modes.map(|second| (*first, second))) {
        let races = first != second || first == "writes x";
        finds(&format!("launch a {first}; launch b {second}"), if races { "race 1 2" } else { "" });
    }
    finds("launch a writes atomic atomic(x[0..4]); launch b writes atomic", "race 1 2");
    finds("launch a writes atomic(x); free x", "use-after-free 1 2");
}

#[test]
fn a_strided_region_is_its_pieces() {
    finds("launch a writes x[0..4 every 8 times 512]; launch b writes x[4..8 every 8 times 512]", "");
    finds("launch a writes x[0..4 every 8 times 512]; fill b x[4091..4096]", "race 1 2");
    finds("launch a reads x[0..4] x[8..12] x[16..20] writes x[100..101 every 2 times 4] x[200..201]", "");
    for (region, words) in [
        ("x[0..4 every 8 times 0]", "at least one"),
        ("x[0..4 every 8 times 99999999]", "pieces in all"),
        ("x[0..4 every 18446744073709551615 times 2]", "past byte"),
    ] {
        let error = format!("stream a\nalloc x 8\nlaunch a reads {region}").parse::<Program>().unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_amendment_holds_for_the_later_launches_of_a_graph() {
    let graph = "capture a; launch a; fill a atomic; launch a reads x[0..8]; graph g from a; fill b x[8..16]; replay a g";
    finds(graph, "");
    finds(&format!("{graph}; amend g 1 reads x[8..16]"), "");
    finds(&format!("{graph}; amend g 1 reads x[8..16]; replay a g"), "race 4 6");
    assert!(
        program(&format!("{PRELUDE}; {graph}; amend g 2"))
            .check()
            .unwrap_err()
            .to_string()
            .contains("no launch 2")
    );
}

#[test]
fn an_ending_is_a_finding_in_its_own_words() {
    finds("kernel stuck it `spins`, at 3:4; kernel not_executed why", "stuck-kernel 1, not-executed 2");
    let program = program("kernel trap it gives up  # a comment");
    assert_eq!(
        program.check().unwrap().findings()[0].explain(program.names(), &|_| String::new()).message,
        "it gives up"
    );
}
