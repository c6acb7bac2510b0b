//! Allocating and dropping on one stream, with a warm pool.

use tidelock_tests::Outcome;

use crate::launch::{OPERATIONS, cudarc_context};
use crate::measure::{Bench, Driver, Row, Side, timed};

/// Buffers that are live at once in `alloc_drop`.
const LIVE: usize = 64;

/// Each operation allocates one of `sizes`, and drops a random one of the `live` buffers for it.
fn churn<B: 'static>(
    live: usize,
    sizes: &[usize],
    mut alloc: impl FnMut(usize) -> Outcome<B> + 'static,
) -> Outcome<impl FnMut() -> Outcome<f64> + 'static> {
    let mut random = fastrand::Rng::with_seed(7);
    let sizes = sizes.to_vec();
    let mut buffers = (0..live).map(|i| alloc(sizes[i % sizes.len()])).collect::<Outcome<Vec<_>>>()?;
    Ok(move || {
        let draw = |_| (random.usize(..live), sizes[random.usize(..sizes.len())]);
        let steps: Vec<_> = (0..OPERATIONS).map(draw).collect();
        timed(OPERATIONS, || {
            for &(slot, bytes) in &steps {
                buffers[slot] = alloc(bytes)?;
            }
            Ok(())
        })
    })
}

fn ours(label: &'static str, bench: Bench, live: usize, sizes: &[usize]) -> Outcome<Side> {
    let stream = bench.0.stream("stream")?;
    let owned = (churn(live, sizes, move |bytes| Ok(stream.alloc::<u8>(bytes)?))?, bench);
    let mut owned = Box::new(owned);
    Ok(Side::new(label, move || (owned.0)()))
}

pub fn against_cudarc(driver: Driver) -> Outcome<Row> {
    // Sixteen sizes from 200 bytes to 5.4 MB, as a model's activations might have.
    let sizes: Vec<usize> = (0..16).map(|i| (200.0 * 1.974f64.powi(i)) as usize).collect();
    let cudarc = |tracking| -> Outcome<Side> {
        let (context, label) = cudarc_context(tracking)?;
        let stream = context.new_stream()?;
        // SAFETY: The memory is never read.
        Ok(Side::new(label, churn(LIVE, &sizes, move |bytes| Ok(unsafe { stream.alloc::<u8>(bytes) }?))?))
    };
    let bench = Bench::new()?;
    let runtime = bench.0.clone();
    let sides = [ours("tidelock", bench, LIVE, &sizes)?, cudarc(true)?, cudarc(false)?];
    Ok(Row::on_cuda(sides)?.counting(driver, runtime, OPERATIONS))
}

/// Frees among all the live blocks, which then do not fit the processor's caches.
pub fn all_live_blocks(_: Driver) -> Outcome<Row> {
    let sizes: Vec<usize> = (1..=16).map(|i| i * 256).collect();
    Row::on_cuda([
        ours("a million live blocks", Bench::new()?, 1_000_000, &sizes)?,
        ours("a thousand live blocks", Bench::new()?, 1000, &sizes)?,
    ])
}

/// The pool holds live blocks with a hole after each, and 64 more come and go. Their sizes are too many for the
/// exact-size cache, so most allocations search, split and merge.
pub fn live_blocks(_: Driver) -> Outcome<Row> {
    let sizes: Vec<usize> = (1..=4096).map(|i| i * 256).collect();
    let side = |label, live: usize| -> Outcome<Side> {
        let bench = Bench::new()?;
        let stream = bench.0.stream("stream")?;
        let blocks = (0..2 * live).map(|i| stream.alloc::<u8>(sizes[i / 2 % 16]));
        let kept: Vec<_> = blocks.collect::<Result<Vec<_>, _>>()?.into_iter().step_by(2).collect();
        let churn = churn(LIVE, &sizes, move |bytes| Ok(stream.alloc::<u8>(bytes)?))?;
        let mut owned = Box::new((churn, kept, bench));
        Ok(Side::new(label, move || (owned.0)()))
    };
    Row::on_cuda([side("a million live blocks", 1_000_000)?, side("a thousand live blocks", 1000)?])
}
