//! Which bytes a launch is said to have touched.

use tidelock_interp::Launch;
use tidelock_interp::Touch::{self, Poll, Post, Read, Update, Write};

use crate::{address, grid, run_body};

/// Each access's kind, first byte, length, stride and count.
fn touched(body: &str, launch: Launch) -> Vec<(Touch, [u64; 4])> {
    let outcome = run_body("", body, launch, 4 << 20).0.unwrap();
    assert_eq!(outcome.fault, None);
    let shapes = outcome.accesses.iter().map(|access| {
        (
            access.touch,
            [
                access.first.start - address(0),
                access.first.end - access.first.start,
                access.stride,
                access.count,
            ],
        )
    });
    shapes.collect()
}

#[test]
fn a_column_is_one_access_however_many_threads_share_the_launch() {
    let column = "mad.wide.u32 %d0, %i, 12, %p; ld.global.u16 %r0, [%d0+2]; st.global.u8 [%d0+7], %r0;";
    for workers in [1, 4] {
        let found = touched(column, Launch { workers: Some(workers), ..grid(2000, 128) });
        assert_eq!(found, [(Read, [2, 2, 12, 256_000]), (Write, [7, 1, 12, 256_000])]);
    }
}

#[test]
fn threads_of_the_host_do_not_lose_each_others_bytes() {
    // Each word has bytes from four blocks that are far apart.
    let body = "and.b32 %r0, %i, 65535; shr.u32 %r1, %i, 16; mad.lo.u32 %r0, %r0, 4, %r1; mad.wide.u32 %d0, %r0, 1, %p;
                add.u32 %r1, %r1, 1; st.global.u8 [%d0], %r1;";
    let (_, words) = run_body("", body, Launch { workers: Some(4), ..grid(2048, 128) }, 4 << 16);
    assert!(words.iter().all(|&word| word == 0x0403_0201));
}

#[test]
fn blocks_that_store_to_the_same_bytes_give_one_result_on_any_number_of_cores() {
    let body = "shr.u32 %r0, %i, 8; and.b32 %r1, %i, 127; mad.lo.u32 %r0, %r0, 128, %r1; mad.wide.u32 %d0, %r0, 1, %p;
                shr.u32 %r1, %i, 7; st.global.u8 [%d0], %r1;";
    let words = |workers| run_body("", body, Launch { workers: Some(workers), ..grid(8192, 128) }, 1 << 19).1;
    assert!(words(4) == words(1));
}

#[test]
fn a_guard_and_a_loaded_index_decide_the_bytes() {
    assert_eq!(
        touched("setp.lt.u32 %q, %i, 100; @%q st.global.u32 [%own], 1;", grid(2, 64)),
        [(Write, [0, 400, 0, 1])]
    );
    let indirect =
        "st.global.u32 [%p], 50; ld.global.u32 %r0, [%p]; mad.wide.u32 %d0, %r0, 4, %own; ld.u32 %r0, [%d0];";
    assert_eq!(touched(indirect, grid(1, 8)), [(Read, [200, 32, 0, 1]), (Write, [0, 4, 0, 1])]);
}

#[test]
fn atomic_and_volatile_accesses_are_told_apart() {
    let body = "red.global.add.u32 [%p], 1; ld.volatile.global.u32 %r0, [%p+8]; st.release.gpu.global.u32 [%p+16], 1;
                ld.volatile.global.u32 %r0, [%p+16];";
    assert_eq!(
        touched(body, grid(3, 40)),
        [(Update, [0, 4, 0, 1]), (Post, [16, 4, 0, 1]), (Poll, [8, 4, 0, 1])]
    );
    assert_eq!(run_body("", body, grid(3, 40), 20).1[0], 120);
    // A plain load races with others' atomics, as a plain store does, though it sees no older value.
    assert_eq!(
        touched("st.volatile.global.u32 [%p], 1; ld.global.u64 %d0, [%p];", grid(1, 1)),
        [(Read, [4, 4, 0, 1]), (Write, [0, 4, 0, 1]), (Post, [0, 4, 0, 1])]
    );
}

#[test]
fn every_thread_of_a_grid_in_three_dimensions_runs_once() {
    let axes = ["ctaid.z", "ctaid.y", "ctaid.x", "tid.z", "tid.y", "tid.x"];
    let steps = axes
        .map(|axis| format!("mov.u32 %r1, %n{axis}; mov.u32 %r2, %{axis}; mad.lo.u32 %r0, %r0, %r1, %r2;"));
    let body = format!(
        "mov.u32 %r0, 0; {} mad.wide.u32 %d0, %r0, 4, %p; red.global.add.u32 [%d0], 1;",
        steps.concat()
    );
    let launch = Launch { blocks: [2, 3, 4], threads: [5, 3, 7], ..Launch::default() };
    assert_eq!(run_body("", &body, launch, 4 * 24 * 105).1, [1; 24 * 105]);
}
