//! A runtime's kernels are executed, and held to what their launches declare.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the launches are wrong on purpose")]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tidelock::{Access, Buffer, Grid, HostCall, Kernel, Result, Runtime};
use tidelock_sim::checker::Kind;
use tidelock_sim::{Profile, Sim};

/// `to[i] = from[i] + keep * to[i]`, for `i` from `first` on. It reads `to` only if `keep` is not zero.
const PTX: &str = ".version 7.0 .global .u32 launches = 10;
.entry blend(.param .u64 from, .param .u64 to, .param .s32 first, .param .u32 keep) {
    .reg .b64 %f, %t; .reg .b32 %i, %k, %v, %old; .reg .pred %p;
    ld.param.u64 %f, [from]; ld.param.u64 %t, [to]; ld.param.u32 %i, [first]; ld.param.u32 %k, [keep];
    mov.u32 %v, %tid.x; add.s32 %i, %i, %v; mad.wide.s32 %f, %i, 4, %f; mad.wide.s32 %t, %i, 4, %t;
    ld.u32 %v, [%f]; setp.ne.u32 %p, %k, 0; @%p ld.u32 %old, [%t]; @%p mad.lo.u32 %v, %old, %k, %v;
    st.u32 [%t], %v;
}
.entry count(.param .u64 to) { .reg .b64 %t; .reg .b32 %v; ld.param.u64 %t, [to]; atom.add.u32 %v, [launches], 1; st.u32 [%t], %v; }
.entry point(.param .u64 at, .param .u64 to) { .reg .b64 %a, %t; ld.param.u64 %a, [at]; ld.param.u64 %t, [to]; st.u64 [%t], %a; }
.entry follow(.param .u64 from) { .reg .b64 %a; ld.param.u64 %a, [from]; ld.u64 %a, [%a]; st.u32 [%a], 7; }
.entry exotic(.param .u64 to) { .reg .b64 %t; ld.param.u64 %t, [to]; st.u32 [%t], 1;
    stacksave.u64 %t; }";

fn blend(call: &HostCall) -> Result<()> {
    let (from, mut to) = (call.read::<u32>(0)?, call.write::<u32>(1)?);
    let (first, keep) = (call.scalar::<i32>(2)? as usize, call.scalar::<u32>(3)?);
    (first..first + call.grid().threads[0] as usize)
        .for_each(|at| to[at] = from[at].wrapping_add(keep.wrapping_mul(to[at])));
    Ok(())
}

fn ptx(name: &'static str) -> Kernel {
    Kernel::new(name).ptx(PTX)
}

fn threads(count: usize) -> Grid {
    Grid::new([1; 3], [count as u32, 1, 1])
}

type Declare = for<'a> fn(&'a Buffer<u32>, &'a Buffer<u32>) -> (Access<'a>, Access<'a>);

/// The first word that is touched, or why the launch failed. Both buffers have 64 words, and so lie side by side.
fn outcome(kernel: &Kernel, declare: Declare, touched: Range<i32>, keep: u32) -> String {
    let run = || {
        let stream = Runtime::new(Sim::new(0)).stream("s")?;
        let [x, y] =
            [("x", 3u32), ("y", 4)].map(|(name, value)| stream.upload([value; 64]).unwrap().named(name));
        let (from, to) = declare(&x, &y);
        unsafe { stream.launch(kernel, threads(touched.len()), (from, to, touched.start, keep)) }?;
        stream.download(&y)?.wait()
    };
    run().map_or_else(|error| error.to_string(), |words| format!("gives {}", words[touched.start as usize]))
}

#[test]
fn ptx_and_host_bodies_are_held_to_their_declarations() {
    const SOME: &[Range<usize>] = &[0..8, 32..40];
    let cases: [(Declare, _, _, &[&str]); 9] = [
        (|x, y| (x.read(), y.write()), 0..64, 2, &["gives 11"]),
        (|x, y| (x.read(), y.overwrite()), 0..64, 0, &["gives 3"]),
        (|x, y| (x.read().only(SOME), y.write().only(SOME)), 32..40, 1, &["gives 7"]),
        (|_, y| (y.read(), y.overwrite()), 0..64, 0, &["gives 4"]),
        (
            |x, y| (x.read(), y.write().only(SOME)),
            30..40,
            0,
            &["writes bytes 120..128 of argument 1 (buffer `y`", "`only`"],
        ),
        (
            |x, y| (x.read().only(SOME), y.write()),
            0..10,
            0,
            &["reads bytes 32..40 of argument 0 (buffer `x`", "`only`"],
        ),
        (
            |x, y| (x.read(), y.overwrite()),
            0..64,
            1,
            &["reads bytes 0..256 of argument 1 (buffer `y`", "before writing"],
        ),
        (
            |x, y| (x.read(), y.overwrite()),
            0..60,
            0,
            &["leaves bytes 240..256 of argument 1 (buffer `y`", "unwritten"],
        ),
        (|x, y| (x.read(), y.read()), 0..64, 0, &["argument 1", "writ"]),
    ];
    for kernel in [ptx("blend"), ptx("blend").host(blend)] {
        for (declare, touched, keep, words) in cases.clone() {
            let text = outcome(&kernel, declare, touched, keep);
            assert!(words.iter().all(|words| text.contains(words)), "{text}");
        }
    }
}

#[test]
fn running_off_a_buffer_does_not_land_in_the_next_argument() {
    for (touched, words) in [(0..66, "bytes 256..264 of argument 0"), (-1..4, "bytes -4..0 of argument 0")] {
        let text = outcome(&ptx("blend"), |x, y| (x.write(), y.write()), touched, 0);
        assert!(
            text.contains(words)
                && text.contains("parameter `from`), which has 256 bytes")
                && text.contains("line 6"),
            "{text}"
        );
    }
}

#[test]
fn a_body_that_owns_something_is_called_once_and_its_stores_are_checked() {
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let kernel = Kernel::new("blend")
        .host(move |call| blend(call).map(|()| _ = counted.fetch_add(1, Ordering::Relaxed)));
    assert_eq!(outcome(&kernel, |x, y| (x.read(), y.overwrite()), 0..64, 0), "gives 3");
    assert_eq!(calls.load(Ordering::Relaxed), 1);
    assert!(outcome(&kernel, |x, y| (x.read(), y.overwrite()), 0..60, 0).contains("leaves bytes 240..256"));
    assert!(
        outcome(&kernel, |x, y| (x.read(), y.write().only(&[0..1, 2..3])), 0..3, 0)
            .contains("writes bytes 4..8")
    );
}

#[test]
fn variables_and_stored_pointers_last_from_launch_to_launch() -> Result<()> {
    for profile in [Profile::Cuda, Profile::OpenCl] {
        let stream = Runtime::new(Sim::builder(0).profile(profile).build()).stream("s")?;
        let (x, table) = (stream.upload([0u32])?, stream.alloc::<u64>(1)?);
        for expected in [10, 11] {
            unsafe { stream.launch(&ptx("count"), threads(1), (x.overwrite(),)) }?;
            assert_eq!(stream.download(&x)?.wait()?, [expected]);
        }
        unsafe { stream.launch(&ptx("point"), threads(1), (x.read(), table.overwrite())) }?;
        unsafe { stream.op("declared").write(&x).launch(&ptx("follow"), threads(1), (table.read(),)) }?;
        assert_eq!(stream.download(&x)?.wait()?, [7]);
        let undeclared = unsafe { stream.launch(&ptx("follow"), threads(1), (table.read(),)) }
            .and_then(|done| done.wait());
        assert!(undeclared.unwrap_err().to_string().contains("did not declare"));
    }
    Ok(())
}

#[test]
fn what_cannot_be_executed_changes_nothing_and_is_named() -> Result<()> {
    let cases = [
        (ptx("exotic"), true, Some("line 13 of the PTX: `stacksave.u64` is not implemented")),
        (ptx("absent"), true, Some("no entry point")),
        (Kernel::new("count").ptx("void count() {}"), true, Some("expected `.version`")),
        (ptx("count"), false, None),
    ];
    for (kernel, executes, words) in cases {
        let sim = Sim::builder(0).execute(executes).build();
        let stream = Runtime::new(sim.clone()).stream("s")?;
        let x = stream.upload([5u32])?;
        unsafe { stream.launch(&kernel, threads(1), (x.write(),)) }?;
        assert_eq!(stream.download(&x)?.wait()?, [5]);
        let found: Vec<_> =
            sim.driver().findings().into_iter().filter(|found| found.kind() == Kind::NotExecuted).collect();
        assert!(
            found.len() == words.iter().len()
                && words.is_none_or(|words| found[0].to_string().contains(words)),
            "{found:?}"
        );
    }
    Ok(())
}
