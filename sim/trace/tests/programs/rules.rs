//! Each error, at the edges of its rule.

#[track_caller]
fn finds(text: &str, expected: &str) {
    let prelude = "stream a; stream b; stream c; event e; timeline t; timeline u; alloc x 64; pinned h 64";
    crate::finds(prelude, text, expected);
}

#[test]
fn races_need_shared_bytes_and_a_write() {
    finds("launch a reads x; launch b reads x", "");
    finds("launch a writes x[0..8]; launch b writes x[8..16] x[4..4]", "");
    finds("launch a reads x writes x x", "");
    finds("launch a reads x; launch b reads x; launch c writes x[63..64]", "race 1 3, race 2 3");
    finds("view v x[8..32]; view w v[8..16]; fill a w[0..1]; launch b reads x[0..16] x[17..64]", "");
    finds("view v x[8..32]; view w v[8..16]; fill a w[0..1]; launch b reads x[16..17]", "race 3 4");
    finds("repeat 1000; launch a writes x; launch b writes x; end", "race 2 3");
    finds("repeat 0; launch a writes x; launch b writes x; end", "");
    finds("repeat 2; stream s; launch s writes x; destroy s; end", "race 3");
    finds("launch a uses x; launch b writes x; free x on b", "use-after-free 1 3");
}

#[test]
fn a_copy_may_go_between_neighbouring_bytes() {
    finds("copy a x[8..16] -> x[16..24]; copy a x[16..24] -> x[8..16]", "");
}

#[test]
fn a_partial_write_hides_no_earlier_access() {
    let ordered = "fill a x[8..24]; record e on a; wait b e";
    finds(&format!("{ordered}; fill b x[0..16]; fill c x[16..24]"), "race 1 5");
    finds(&format!("{ordered}; fill b x[16..32]; fill c x[8..16]"), "race 1 5");
    finds(&format!("{ordered}; launch b reads x; launch c reads x"), "race 1 5");
}

#[test]
fn the_first_of_many_signals_still_orders_its_await() {
    let signals: String = (2..200).map(|value| format!("; signal a t {value}")).collect();
    finds(&format!("fill a x; signal a t 1{signals}; await b t 1; fill b x"), "");
}

#[test]
fn what_the_host_has_waited_for_precedes_what_it_submits() {
    finds("launch a writes x; sync a; launch b writes x", "");
    finds("launch a writes x; destroy a; sync all; launch b writes x", "");
    finds("launch a writes x; sync b; launch b writes x", "race 1 3");
    finds("await b t 1; launch b writes x; launch a writes x; sync a; signal c t 1", "");
    finds(
        "await b t 1; launch b writes x; signal c u 1; await a u 1; signal c t 1; launch a writes x",
        "race 2 6",
    );
    finds(
        "await b t 1; launch b writes x; await c u 1; launch a writes x; signal c t 1; signal host u 1",
        "race 2 4",
    );
}

#[test]
fn the_default_stream_is_ordered_with_its_own_blocking_streams() {
    let two = "stream p blocking; stream q blocking; ";
    finds(&format!("{two}launch p writes x; launch q writes x"), "race 3 4");
    finds(&format!("{two}launch p writes x; launch legacy; launch q writes x"), "");
    finds(&format!("{two}launch p writes x; record e on legacy; launch q writes x"), "");
    finds(&format!("{two}launch p writes x; destroy p; launch legacy writes x"), "");
    finds(&format!("{two}copy legacy x -> h; sync p; read h"), "race 3 5");
    finds(&format!("{two}copy legacy x -> h; launch p; sync p; read h"), "");
    finds(
        &format!("{two}launch p writes x; wait legacy e; launch q writes x"),
        "unrecorded-wait 4, race 3 5",
    );
    finds(&format!("{two}copy p x -> h; sync legacy; read h"), "");
    finds(&format!("{two}await p t 1; launch legacy; signal q t 1"), "deadlock 3");
    finds("launch legacy writes x; stream p blocking; launch p writes x", "");
    finds("stream p blocking device 1; launch legacy writes x; launch p writes x", "race 2 3");
    finds("stream p blocking device 1; stream l legacy device 1; launch l writes x; launch p writes x", "");
}

#[test]
fn pageable_copies_involve_the_host() {
    finds("pageable p 64; copy a p -> x; write p; free p", "pageable-copy 2");
    finds("pageable p 64; callback a write p; copy a p -> x", "race 2 3, pageable-copy 3");
    finds("pageable p 64; copy a x -> p; read p; launch b writes x", "pageable-copy 2");
    finds("pageable p 64; await a t 1; copy a x -> p; signal host t 1", "deadlock 2 3, pageable-copy 3");
}

#[test]
fn memory_is_used_between_its_allocation_and_its_free() {
    finds("launch a reads x; launch a reads x; free x", "use-after-free 1 3, use-after-free 2 3");
    finds("launch a writes x; launch b writes x; free x on b", "race 1 2, use-after-free 1 3");
    finds("free x on a; launch a reads x", "use-after-free 1 2");
    finds("free x; free x on a", "use-after-free 1 2");
    finds("free x; launch a reads x[3..3]", "");
    finds("await a t 1; free x on a; launch b reads x; signal b t 1", "");
    finds("view v x; free x; alloc x 8; launch a writes x; launch b reads v", "use-after-free 2 5");
    finds("await a t 1; alloc y 8 on a; launch b writes y; signal b t 1", "use-before-alloc 2 3");
    finds("alloc y 8 on a; sync a; launch b writes y", "");
    finds("alloc y 8 on a; free y on b", "free-before-alloc 1 2");
}

#[test]
fn an_await_follows_the_lowest_signal_that_satisfies_it() {
    finds("await b t 1; launch b reads x; launch a writes x; signal a t 5", "");
    finds("signal a t 1; launch a writes x; signal a t 2; await b t 1; launch b reads x", "race 2 5");
    finds("launch a writes x; signal c t 2; await b t 1; launch b reads x; signal a t 1", "bad-signal 2 5");
    finds("signal a t 2; await host t 1; signal host t 1", "bad-signal 1 3");
    finds(
        "signal a t 2; signal b t 1; signal a u 2; await c u 1; fill c x; fill b x; sync b",
        "bad-signal 1 2, race 5 6",
    );
    finds("timeline v 3; launch a writes x; signal a v 4; await b v 3; launch b reads x", "race 2 5");
}

#[test]
fn signals_rise_in_order() {
    finds("signal a t 1; signal a t 1", "bad-signal 1 2");
    finds("timeline v 3; signal a v 3", "bad-signal 2");
    finds("signal a t 1; signal host t 2", "bad-signal 1 2");
    finds("signal host t 1; signal a t 2", "");
    finds("await a t 1; signal a t 2; signal b t 1", "");
    finds("repeat 2; signal a t 1; end", "bad-signal 2");
    finds("repeat 2; timeline v; signal a v 1; end", "");
}

#[test]
fn an_expectation_follows_a_signal() {
    finds("expect t 0", "");
    finds("expect t 1", "stale-value 1");
    finds("signal a t 2; sync a; expect t 1", "");
    finds("signal a t 1; signal a t 2; await host t 1; expect t 2", "stale-value 4");
}

#[test]
fn a_deadlock_lists_its_cycle_or_its_missing_signal() {
    finds("await a t 1", "deadlock 1");
    finds("await a t 2; signal b t 1; record e on a; wait c e; sync c", "deadlock 1");
    finds("await a t 1; signal a u 1; await b u 1; signal b t 1; sync all", "deadlock 1 3");
    finds("await a t 1; record e on a; wait b e; signal b t 1", "deadlock 1 3");
    finds("await a t 1; sync a; signal host t 1", "deadlock 1 2");
    finds("await a t 1; sync all; signal b t 1", "deadlock 1 2");
    finds("await host t 1; callback a signal host t 1", "deadlock 1");
    finds("await a t 1; await b u 1", "deadlock 1, deadlock 2");
}

#[test]
fn nothing_behind_a_deadlock_is_checked() {
    finds("await host t 1; launch a writes x; launch b writes x; event e; exit; sync e", "deadlock 1");
    finds("await a t 1; launch a writes x; launch b writes x; launch c writes x", "deadlock 1, race 3 4");
    finds("launch a; record e on a; wait b e; await host t 1; launch b", "deadlock 4");
}

#[test]
fn a_collective_finishes_once_all_its_ranks_have_started() {
    let two = "collective all_reduce 2; launch a joins all_reduce 0 writes x[0..8]; ";
    finds(&format!("{two}launch c; launch b joins all_reduce 1; sync all"), "");
    finds(&format!("{two}fill b x[8..9]; launch b joins all_reduce 1; launch a reads x[8..9]"), "");
    finds(&format!("{two}launch b joins all_reduce 1; launch b reads x"), "race 2 4");
    finds(&format!("{two}record e on a; wait b e; launch b joins all_reduce 1"), "deadlock 2 4");
    finds(&format!("{two}sync a; launch b joins all_reduce 1"), "deadlock 2 3");
    finds(&format!("{two}launch b joins all_reduce 1; launch b joins all_reduce 1"), "deadlock 4");
}

#[test]
fn callbacks_run_in_stream_order_and_never_call_the_driver() {
    finds("copy a x -> h; callback a read h; copy a x -> h", "");
    finds("copy a x -> h; callback b read h", "race 1 2");
    finds("callback a write h; read h", "race 1 2");
    for call in ["free x", "sync all", "signal a t 1", "event f", "destroy e", "callback b read h"] {
        finds(&format!("callback a {call}"), "call-in-callback 1");
    }
    finds("pageable p 8; callback a free p", "");
    finds("callback a alloc y 8; fill a y", "call-in-callback 1");
}

#[test]
fn only_driver_calls_are_wrong_after_exit() {
    finds("exit; view v h; timeline w; read h; write v; signal host t 1; await host t 1; expect t 1", "");
    finds("exit; pageable p 8; free p; repeat 2; end; exit", "");
    for call in ["free h", "sync all", "signal a t 1", "await a t 0", "stream s", "callback a read h"] {
        finds(&format!("exit; {call}"), "call-after-exit 2");
    }
}

#[test]
fn names_are_given_up_before_they_are_reused() {
    finds("event e; stream a; alloc x 8; view h h; timeline t; view h h", "leak 1, leak 2, leak 3, leak 4");
    finds("destroy e; stream e; free x on a; event x", "");
    finds("record e on a; destroy e; event e; sync e", "unrecorded-wait 4");
    finds("destroy a; launch a; destroy a", "use-after-destroy 1 2, use-after-destroy 1 3");
    finds("launch a writes x; record e on a; destroy e; wait b e; launch b reads x", "use-after-destroy 3 4");
    finds("stream far device 1; record e on far", "wrong-device 2");
    finds("stream far device 1; launch a; record e on a; wait far e; launch far", "");
}
