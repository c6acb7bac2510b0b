//! Launches with two reads and a write, among 64 buffers, on random streams.

use std::sync::Arc;

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use tidelock::{Buffer, Grid, Runtime, Stream};
use tidelock_gpu::cudarc_0_19 as bridge;
use tidelock_tests::{Outcome, kernels};

use crate::measure::{Bench, Driver, Row, Side, timed};

pub const BUFFERS: usize = 64;
pub const OPERATIONS: usize = 100_000;
const WORDS: u32 = 64;

/// One launch: its stream, and three different buffers of which the last is written.
#[derive(Clone, Copy)]
pub struct Pick {
    pub stream: u32,
    pub buffers: [u32; 3],
}

/// The same sequence for every side, drawn before the clock starts.
pub fn picks(count: usize, streams: usize, buffers: usize) -> Vec<Pick> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut pick = || Pick {
        stream: random.u32(..streams as u32),
        buffers: std::array::from_fn(|_| random.u32(..buffers as u32)),
    };
    std::iter::repeat_with(&mut pick)
        .filter(|&Pick { buffers: [a, b, c], .. }| a != b && b != c && a != c)
        .take(count)
        .collect()
}

/// Streams and buffers on tidelock.
pub struct Launcher {
    pub streams: Vec<Stream>,
    buffers: Vec<Buffer<u32>>,
}

impl Launcher {
    /// With one stream in use there is a second, idle one, without which cudarc would track nothing.
    pub fn new(runtime: &Runtime, streams: usize, buffers: usize) -> Outcome<Self> {
        let streams = (0..streams.max(2)).map(|i| runtime.stream(format!("stream {i}")));
        Self::on(streams.collect::<Result<_, _>>()?, buffers)
    }

    pub fn on(streams: Vec<Stream>, buffers: usize) -> Outcome<Self> {
        let buffers = (0..buffers).map(|_| streams[0].alloc(WORDS as usize)).collect::<Result<_, _>>()?;
        Ok(Self { streams, buffers })
    }

    pub fn launch(&self, picks: &[Pick]) -> Outcome {
        let kernel = &*kernels::ADD;
        for pick in picks {
            let [a, b, sum] = pick.buffers.map(|index| &self.buffers[index as usize]);
            let args = (a.read(), b.read(), sum.write(), WORDS);
            // SAFETY: The kernel uses `WORDS` words of each buffer, as declared.
            unsafe { self.streams[pick.stream as usize].launch(kernel, Grid::linear(WORDS), args) }?;
        }
        Ok(())
    }

    /// Times the submission, then lets the device catch up.
    pub fn round(&self, picks: &[Pick]) -> Outcome<f64> {
        let time = timed(picks.len(), || self.launch(picks))?;
        self.streams[0].runtime().synchronize()?;
        Ok(time)
    }

    pub fn into_side(self, label: &'static str, bench: Bench, picks: Vec<Pick>) -> Side {
        let owned = (self, bench);
        Side::new(label, move || {
            let (launcher, _alive) = &owned;
            launcher.round(&picks)
        })
    }
}

pub fn against_cudarc(driver: Driver, streams: usize) -> Outcome<Row> {
    let bench = Bench::new()?;
    let launcher = Launcher::new(&bench.0, streams, BUFFERS)?;
    row(driver, bench, launcher, streams)
}

/// An adopted stream costs one more driver call, to see whether other code is capturing it.
pub fn adopted(driver: Driver) -> Outcome<Row> {
    let context = CudaContext::new(0)?;
    let bench = Bench(Runtime::new(bridge::backend(&[&context])?));
    let streams =
        vec![bridge::adopt_stream(&bench.0, "adopted", &context.new_stream()?)?, bench.0.stream("idle")?];
    row(driver, bench, Launcher::on(streams, BUFFERS)?, 1)
}

fn row(driver: Driver, bench: Bench, launcher: Launcher, streams: usize) -> Outcome<Row> {
    let runtime = bench.0.clone();
    let ours = launcher.into_side("tidelock", bench, picks(OPERATIONS, streams, BUFFERS));
    Ok(Row::on_cuda([ours, cudarc(true, streams)?, cudarc(false, streams)?])?
        .counting(driver, runtime, OPERATIONS))
}

/// A cudarc context with its event tracking on or off, and the label for it.
pub fn cudarc_context(tracking: bool) -> Outcome<(Arc<CudaContext>, &'static str)> {
    let context = CudaContext::new(0)?;
    if !tracking {
        // SAFETY: No result is read, and buffers are freed only after the whole context has been waited for.
        unsafe { context.disable_event_tracking() };
    }
    Ok((context, if tracking { "cudarc, tracking on" } else { "cudarc, tracking off" }))
}

fn cudarc(tracking: bool, streams: usize) -> Outcome<Side> {
    let (context, label) = cudarc_context(tracking)?;
    let picks = picks(OPERATIONS, streams, BUFFERS);
    let streams = (0..streams.max(2)).map(|_| context.new_stream()).collect::<Result<Vec<_>, _>>()?;
    let buffers = (0..BUFFERS).map(|_| streams[0].alloc_zeros::<u32>(WORDS as usize));
    let mut buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let kernel = context.load_module(Ptx::from_src(kernels::PTX))?.load_function("add")?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    context.synchronize()?;
    Ok(Side::new(label, move || {
        let time = timed(picks.len(), || {
            for pick in &picks {
                let [a, b, sum] = buffers.get_disjoint_mut(pick.buffers.map(|index| index as usize))?;
                let mut launch = streams[pick.stream as usize].launch_builder(&kernel);
                // SAFETY: The kernel uses `WORDS` words of each buffer.
                unsafe { launch.arg(&*a).arg(&*b).arg(sum).arg(&WORDS).launch(config) }?;
            }
            Ok(())
        })?;
        context.synchronize()?;
        Ok(time)
    }))
}
