//! The PTX reader, on what NVIDIA's compiler makes of `kernels.cu`.

use tidelock_ptx::{Module, Parameter};

const KERNELS: &str = include_str!("kernels.ptx");
const X: u64 = 0x1_0000;
const Y: u64 = 0x2_0000;

type Found = (Vec<(u64, usize, bool)>, bool);

/// What thread `thread` of block 2 does, in a launch of 4 blocks of 8, so that its index is 16 more.
/// Each argument is a list of words.
fn trace_in(text: &str, name: &str, arguments: &[&[u64]], thread: u32) -> Found {
    let module: Module = text.parse().unwrap();
    let kernel = module.kernels.iter().find(|kernel| kernel.function.name == name).unwrap();
    let mut packed = vec![0; 64];
    assert_eq!(kernel.parameters.len(), arguments.len());
    for (&Parameter { offset, len }, words) in kernel.parameters.iter().zip(arguments) {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        packed[offset..][..len].copy_from_slice(&bytes[..len]);
    }
    let trace = kernel.trace(&packed, [[4, 1, 1], [8, 1, 1]], [[2, 0, 0], [thread, 0, 0]]);
    let mut accesses: Vec<_> =
        trace.accesses.iter().map(|found| (found.address, found.len, found.writes)).collect();
    accesses.sort_unstable();
    (accesses, trace.has_unknowns)
}

fn trace(name: &str, arguments: &[&[u64]]) -> Found {
    trace_in(KERNELS, name, arguments, 0)
}

#[test]
fn loads_and_stores_are_told_apart_and_bounds_checks_are_obeyed() {
    assert_eq!(
        trace("scale", &[&[X], &[Y], &[0], &[17]]),
        (vec![(X + 64, 4, false), (Y + 64, 4, true)], false)
    );
    assert_eq!(trace("scale", &[&[X], &[Y], &[0], &[16]]), (vec![], false));
    assert_eq!(trace("scale", &[&[X], &[Y], &[0], &[-1i64 as u64]]), (vec![], false));
    let neighbours = vec![(X + 60, 4, false), (X + 68, 4, false), (Y + 64, 4, true)];
    assert_eq!(trace("stencil", &[&[X], &[Y], &[18]]), (neighbours, false));
    assert_eq!(trace("stencil", &[&[X], &[Y], &[17]]), (vec![], false));
}

#[test]
fn offsets_and_pointers_inside_structures_are_followed() {
    assert_eq!(trace("fill_from", &[&[Y], &[-6i64 as u64], &[20]]).0, [(Y + 40, 4, true)]);
    let rows = vec![(X + 16 * (16 - 10), 16, false), (Y + 16 * (16 - 6), 16, true)];
    assert_eq!(trace("move_row", &[&[-2i64 as u64], &[5, X], &[3, Y]]), (rows, false));
}

#[test]
fn loops_shared_memory_and_branches_on_data_do_not_hide_a_store() {
    assert_eq!(trace("sum", &[&[X], &[Y], &[100]]), (vec![(X, 4, false), (Y + 8, 4, true)], false));
    assert_eq!(trace("sum", &[&[X], &[Y], &[0]]), (vec![(Y + 8, 4, true)], false));
}

#[test]
fn an_address_that_depends_on_data_or_an_atomic_is_never_guessed() {
    assert_eq!(trace("scatter", &[&[X], &[Y]]), (vec![(X + 64, 4, false)], true));
    assert_eq!(trace("count", &[&[X], &[Y]]), (vec![(X + 64, 4, false)], true));
    assert_eq!(trace("terminate_text", &[&[X]]), (vec![(X, 1, false)], true));
}

#[test]
fn hand_written_code_is_read_too() {
    let text = "/* { */ .version 8.0 .target sm_80 .file 1 \"a{.cu\"
        .func (.param .b32 r) helper(.param .b64 p) { ret; }
        .entry k(.param .u32 n, .param .u64 .ptr .global .align 64 out) .maxntid 8, 1, 1 {
            .reg .b64 p; .reg .pred done;
            ld.param.u64 p, [out]; ld.param.u32 left, [n];
            .loc 1 2 3
        top: setp.eq.u32 done, left, 0; @done bra end;
            sub.u32 left, left, 1;
            ld.global.L1::no_allocate.v2.u32 {a, b}, [p+-0x10];
            bra.uni top;
        end: @!done st.u8 [p+010], 0; }";
    assert_eq!(trace_in(text, "k", &[&[3], &[X]], 0).0, [(X - 16, 8, false), (X + 8, 1, true)]);
    assert_eq!(trace_in(text, "k", &[&[0], &[X]], 0).0, []);
}

#[test]
fn variables_have_their_sizes() {
    let module: Module = KERNELS.parse().unwrap();
    assert!(module.variables.iter().any(|variable| (&*variable.name, variable.len) == ("table", 24)));
}

#[test]
fn broken_text_is_refused_or_read_but_never_a_panic() {
    let deep = format!(".version 7.0 .entry k() {}", "{".repeat(1_000_000));
    let huge = ".version 7.0 .entry k(.param .b8 a[32765]) {}";
    for bad in ["", "kernel void k() {}", ".version 7.0 .entry (", ".version 7.0 .entry k(a) {}", huge, &deep]
    {
        assert!(bad.parse::<Module>().is_err(), "{bad:.60}");
    }
    let lines: Vec<_> = KERNELS.lines().take(150).collect();
    let mut read = 0;
    for gap in 0..lines.len() {
        let half = &lines[gap][..lines[gap].len() / 2];
        let text = [&lines[..gap], &[half], &lines[gap + 1..], &["}"]].concat().join("\n");
        for kernel in text.parse::<Module>().into_iter().flat_map(|module| module.kernels) {
            read += kernel.trace(&[1; 24], [[1; 3]; 2], [[0; 3]; 2]).accesses.len();
        }
    }
    assert!(read > 100, "{read}");
}

#[test]
fn the_parameters_that_are_stored_through_are_found_without_a_launch() {
    let module: Module = KERNELS.parse().unwrap();
    let stored = |name: &str| {
        module.kernels.iter().find(|kernel| kernel.function.name == name).unwrap().stores_through()
    };
    assert_eq!(stored("scale"), [false, true, false, false]);
    assert_eq!(stored("stencil"), [false, true, false]);
    assert_eq!(stored("scatter"), [false, true], "an index that was loaded is no part of its source");
    assert_eq!(stored("count"), [false, true]);
    assert_eq!(stored("terminate_text"), [true]);
}
