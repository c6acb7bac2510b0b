//! Small kernels on words that wrap around, in all three forms, with safe functions that launch them.

use std::sync::LazyLock;

use tidelock::{Buffer, Completion, Grid, HostCall, Kernel, Op, Result};

use crate::standin::{self, Param};

/// The kernels' PTX.
pub const PTX: &str = include_str!("kernels.ptx");
/// The kernels' OpenCL source.
pub const SOURCE: &str = include_str!("kernels.cl");

fn kernel(name: &'static str, body: fn(&HostCall) -> Result<()>) -> Kernel {
    Kernel::new(name).ptx(PTX).opencl(SOURCE).host(body)
}

/// Takes no arguments.
pub static NOTHING: LazyLock<Kernel> = LazyLock::new(|| kernel("nothing", |_| Ok(())));

/// Takes `(from, to, len, times, plus)`.
pub static AFFINE: LazyLock<Kernel> = LazyLock::new(|| {
    kernel("affine", |call| {
        let (from, mut to) = (call.read::<u32>(0)?, call.write::<u32>(1)?);
        let (len, times, plus) = (call.scalar::<u32>(2)?, call.scalar(3)?, call.scalar(4)?);
        (0..len as usize).for_each(|at| to[at] = from[at].wrapping_mul(times).wrapping_add(plus));
        Ok(())
    })
});

/// Takes `(words, len, times, plus)`.
pub static STEP: LazyLock<Kernel> = LazyLock::new(|| {
    kernel("step_in_place", |call| {
        let (len, times, plus) = (call.scalar::<u32>(1)?, call.scalar(2)?, call.scalar(3)?);
        let mut words = call.write::<u32>(0)?;
        words[..len as usize].iter_mut().for_each(|word| *word = word.wrapping_mul(times).wrapping_add(plus));
        Ok(())
    })
});

/// Takes `(a, b, sum, len)`.
pub static ADD: LazyLock<Kernel> = LazyLock::new(|| {
    kernel("add", |call| {
        let (a, b, mut sum) = (call.read::<u32>(0)?, call.read::<u32>(1)?, call.write::<u32>(2)?);
        (0..call.scalar::<u32>(3)? as usize).for_each(|at| sum[at] = a[at].wrapping_add(b[at]));
        Ok(())
    })
});

/// Takes the address of a flag. For a real GPU only.
pub(crate) static SPIN: LazyLock<Kernel> = LazyLock::new(|| Kernel::new("spin").ptx(PTX));

pub(crate) fn all() -> [&'static Kernel; 5] {
    [&NOTHING, &AFFINE, &STEP, &ADD, &SPIN]
}

pub(crate) fn register_with_standin() {
    use Param::{Reads, Word, Writes};
    // Without their host bodies, so that the PTX runs.
    let register = |kernel: &Kernel, layout| standin::register(&Kernel::new(kernel.name().clone()), layout);
    register(&NOTHING, |_| vec![]);
    register(&AFFINE, |word| vec![Reads(word(2)), Writes(word(2)), Word, Word, Word]);
    register(&STEP, |word| vec![Writes(word(1)), Word, Word, Word]);
    register(&ADD, |word| vec![Reads(word(3)), Reads(word(3)), Writes(word(3)), Word]);
}

/// Launches one thread that touches nothing.
#[track_caller]
pub fn nothing(op: Op<'_>) -> Result<Completion> {
    // SAFETY: The kernel takes no arguments.
    unsafe { op.launch(&NOTHING, Grid::new([1; 3], [1; 3]), ()) }
}

/// `to = from * times + plus`.
#[track_caller]
pub fn affine(op: Op<'_>, from: &Buffer<u32>, to: &Buffer<u32>, times: u32, plus: u32) -> Result<Completion> {
    let len = common_len(&[from, to]);
    // SAFETY: The kernel uses `len` words of each buffer, as declared.
    unsafe { op.launch(&AFFINE, Grid::linear(len), (from.read(), to.overwrite(), len, times, plus)) }
}

/// `words = words * times + plus`. Two such steps seldom commute, so the result shows their order.
#[track_caller]
pub fn step(op: Op<'_>, words: &Buffer<u32>, times: u32, plus: u32) -> Result<Completion> {
    let len = common_len(&[words]);
    // SAFETY: As in `affine`.
    unsafe { op.launch(&STEP, Grid::linear(len), (words.write(), len, times, plus)) }
}

/// `sum = a + b`.
#[track_caller]
pub fn add(op: Op<'_>, a: &Buffer<u32>, b: &Buffer<u32>, sum: &Buffer<u32>) -> Result<Completion> {
    let len = common_len(&[a, b, sum]);
    // SAFETY: As in `affine`.
    unsafe { op.launch(&ADD, Grid::linear(len), (a.read(), b.read(), sum.overwrite(), len)) }
}

#[track_caller]
fn common_len(buffers: &[&Buffer<u32>]) -> u32 {
    assert!(buffers.iter().all(|buffer| buffer.len() == buffers[0].len()), "the buffers differ in length");
    buffers[0].len().try_into().expect("too many words for a test kernel")
}
