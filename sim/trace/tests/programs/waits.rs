//! Which waits are redundant.

/// The program follows a launch on `a` that `e` stands for.
#[track_caller]
fn finds(text: &str, expected: &str) {
    let prelude =
        "stream a; stream b; stream c; event e; event f; timeline t; pinned h 8; launch a; record e on a";
    crate::finds(prelude, text, expected);
}

#[test]
fn a_wait_is_needed_by_any_kind_of_work() {
    for work in ["launch b", "alloc y 8 on b", "free h on b", "signal b t 1", "callback b read h"] {
        finds(&format!("wait b e; {work}"), "");
    }
    for work in ["launch c", "alloc y 8", "signal host t 1", "read h"] {
        finds(&format!("wait b e; sync b; {work}"), "");
    }
    finds("wait b e; record f on b; wait c f; launch c", "");
}

#[test]
fn a_wait_with_no_work_after_it_is_redundant() {
    finds("wait b e", "redundant-wait 1");
    finds("wait b e; sync b", "redundant-wait 1");
    finds("wait b e; sync b; launch a", "redundant-wait 1");
    finds("wait b e; record f on b; wait c f; launch a", "redundant-wait 1, redundant-wait 3");
}

#[test]
fn a_wait_with_no_work_before_it_is_redundant() {
    finds("record f on c; wait b f; launch b", "redundant-wait 2");
    finds("alloc y 8; record f on c; wait b f; launch b", "redundant-wait 3");
}

#[test]
fn of_two_equal_waits_the_later_is_redundant() {
    finds("wait b e; wait b e; launch b", "redundant-wait 2");
    finds("record f on a; wait b f; wait b e; launch b", "redundant-wait 3");
}

#[test]
fn a_later_and_stronger_wait_makes_one_redundant() {
    finds("wait b e; launch a; record f on a; wait b f; launch b", "redundant-wait 1");
    finds("wait b e; wait c e; launch c; record f on c; wait b f; launch b", "redundant-wait 1");
    finds("wait b e; sync e; launch b", "redundant-wait 1");
    finds("wait b e; sync all; launch b", "redundant-wait 1");
    finds("wait b e; await b t 1; launch b; signal a t 1", "redundant-wait 1");
    finds("wait b e; launch b; launch a; record f on a; wait b f; launch b", "");
}

#[test]
fn a_wait_in_a_loop_is_redundant_only_if_it_always_is() {
    finds("repeat 3; wait b e; launch b; end", "");
    finds("sync a; repeat 3; wait b e; launch b; end", "redundant-wait 3");
    finds("repeat 3; wait b f; launch b; launch c; record f on c; end", "unrecorded-wait 2");
}

#[test]
fn a_wait_can_carry_a_later_signal_of_the_host() {
    finds("await c t 1; record f on c; wait b f; launch b; signal host t 1", "");
}

#[test]
fn a_wait_on_the_default_stream_is_also_a_barrier() {
    let start = "stream p blocking; stream q blocking; sync a; launch p; wait legacy e";
    finds(&format!("{start}; launch q"), "");
    finds(&format!("{start}; wait legacy e; launch q"), "redundant-wait 6");
    finds(&format!("{start}; launch c; record f on c; wait legacy f; launch q"), "redundant-wait 5");
    finds(&format!("{start}; launch legacy; launch q"), "redundant-wait 5");
    finds("stream p blocking; launch legacy; record f on legacy; wait p f; launch p", "redundant-wait 4");
}
