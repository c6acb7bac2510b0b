//! Threads, queries, flags, peers, refusals and the order of collectives.

use crate::program;

const PRELUDE: &str = "stream a; stream b; event e; alloc x 64; pinned h 64; alloc f 8";

#[track_caller]
fn finds(text: &str, expected: &str) {
    crate::finds(PRELUDE, text, expected);
    let written = program(&format!("{PRELUDE};{text}"));
    assert_eq!(program(&written.to_string()).statements(), written.statements());
}

#[test]
fn only_a_query_that_says_ready_orders() {
    finds("fill a x; query a busy; fill b x", "race 1 3");
    finds("fill a x; query a ready; fill b x", "");
    finds("fill a x; query e ready; record e on a; query e ready; fill b x", "");
    finds("record e on a; query e busy; wait a e", "");
    finds("record e on a; query e busy; record e on a; wait a e", "redundant-wait 4");
    finds("capture a; query a busy; graph g from a", "bad-capture 2");
}

#[test]
fn a_wait_belongs_to_its_thread_until_that_passes_it_on() {
    finds("fill a x; thread w; thread host; fill b x; thread w; sync a", "race 1 4");
    finds("fill a x; thread w; sync a; thread host; fill b x", "unseen-sync 1 5");
    finds("fill a x; thread w; sync all; thread host; free x", "unseen-sync 1 5");
    finds("fill a x; thread w; sync a; retire w; thread host; fill b x", "unseen-sync 1 6");
    finds("fill a x; thread w; sync a; fill b x", "");
    finds("fill a x; thread w; sync a; notify host; thread host; fill b x", "");
    finds("fill a x; thread w; notify host; sync a; thread host; fill b x", "unseen-sync 1 6");
    finds("fill a x; thread v; thread w; sync a; notify v; thread v; notify host; thread host; free x", "");
    finds("fill a x; thread w; sync a; thread v; fill b x", "");
    finds("timeline t; fill a h; thread w; sync a; signal host t 1; thread host; await host t 1; read h", "");
}

#[test]
fn a_drain_turns_an_error_into_a_warning() {
    finds("fill a x; drain; free x", "implicit-sync 1 3");
    finds("fill a x; drain device 1; free x", "use-after-free 1 3");
    finds("drain; fill a x; free x", "use-after-free 2 3");
    finds("repeat 2; fill a x; fill b x; drain; end", "race 2 3");
}

#[test]
fn a_wait_for_one_device_covers_its_destroyed_streams_and_no_other_device() {
    finds("fill a x; destroy a; sync all device 0; fill b x", "");
    finds("stream c device 1; fill c x; sync all device 0; fill b x", "race 2 4");
}

#[test]
fn a_wait_for_a_flag_follows_the_first_post_that_it_could_see() {
    let round = |wait| format!("post host f 1; fill a x; post a f 2; until b f {wait}; fill b x");
    for (wait, expected) in [
        ("reaches 1", "race 2 5"),
        ("reaches 2", ""),
        ("equals 2", ""),
        ("and 3", "race 2 5"),
        ("and 2", ""),
        ("nor 0", "race 2 5"),
        ("reaches 3", "deadlock 4"),
    ] {
        finds(&round(wait), expected);
    }
    finds("post host f[0..4] 4294967295; until a f[0..4] reaches 0", "deadlock 2");
    finds(
        "post host f 1; post b f 0; record e on b; wait a e; until b f equals 1; fill b x; fill a x; post a f 1",
        "",
    );
    finds("until a f equals 1; post a f 1", "deadlock 1");
    finds("fill a h; post a f 1; until host f equals 1; read h", "");
}

#[test]
fn a_kernel_needs_access_in_its_own_direction() {
    finds("owner x device 1; peer 1 0; launch a reads x", "no-peer-access -2 3");
    finds("owner x device 1; peer 0 1; launch a reads x", "");
    finds("owner x device 1; peer 0 1; peer 0 1 off; copy a x -> h; launch a uses x", "");
}

#[test]
fn ranks_launch_collectives_in_one_order() {
    let streams = "collective p 2; collective q 2; stream c device 1; stream d device 1; launch a joins p 0; launch b joins q 0";
    finds(&format!("{streams}; launch c joins p 1; launch d joins q 1"), "");
    finds(&format!("{streams}; launch d joins q 1; launch c joins p 1"), "collective-order 5 6 7 8");
    let in_line = "collective p 2; collective q 2; launch a joins p 0; launch a joins q 0; launch b joins q 1; launch b joins p 1";
    finds(in_line, "deadlock 3 5");
}

#[test]
fn refusals_and_callbacks_that_hang() {
    finds("refused in_callback; exit; refused after_exit", "call-in-callback 1, call-after-exit 3");
    finds("destroy e; refused destroyed e", "use-after-destroy 1 2");
    finds("capture a relaxed; refused unsafe a; graph g from a; replay a g", "bad-capture 2, bad-capture 4");
    finds("callback a hang; sync a", "deadlock 1 2");
    finds("staging p 64; copy a p -> x; callback a pass", "");
    finds(
        "pageable p 64; capture a; copy a p -> x; graph g from a; free p; replay a g",
        "bad-capture 3, use-after-free 3 5",
    );
}

#[test]
fn a_large_cycle_shrinks_to_itself() {
    const STREAMS: usize = 3000;
    let declared = (0..STREAMS).map(|n| format!("stream s{n}; timeline t{n}; launch s{n};"));
    let waits = (0..STREAMS)
        .map(|n| format!("await s{n} t{n} 1; launch s{n}; signal s{n} t{} 1;", (n + 1) % STREAMS));
    let small = program(&declared.chain(waits).collect::<String>()).shrink().unwrap().unwrap();
    assert_eq!(
        (small.statements().len(), small.check().unwrap().findings()[0].parties().len()),
        (4 * STREAMS, STREAMS)
    );
}
