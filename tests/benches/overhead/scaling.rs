//! tidelock against itself: how the cost of an operation grows with the size of the program.

use std::sync::Barrier;

use tidelock::Grid;
use tidelock_tests::{Outcome, kernels};

use crate::launch::{BUFFERS, Launcher, OPERATIONS, picks};
use crate::measure::{Bench, Driver, Row, Side, timed};

const STREAMS: usize = 4;
const THOUSAND: usize = 1000;
const MILLION: usize = 1_000_000;

/// The same launches, on a runtime that has run a million and on one that has run a thousand.
pub fn history(_: Driver) -> Outcome<Row> {
    let aged = |operations| -> Outcome<_> {
        let bench = Bench::new()?;
        let launcher = Launcher::new(&bench.0, STREAMS, BUFFERS)?;
        launcher.round(&picks(operations, STREAMS, BUFFERS))?;
        Ok((launcher, bench))
    };
    let sample = picks(4 * THOUSAND, STREAMS, BUFFERS);
    let (launcher, bench) = aged(MILLION)?;
    let old = launcher.into_side("after a million operations", bench, sample.clone());
    Row::on_cuda([old, Side::new("after a thousand", move || aged(THOUSAND)?.0.round(&sample))])
}

/// Launches among 64 of the live buffers, or among all of them, which then do not fit the processor's caches.
pub fn buffers(_: Driver, all_in_use: bool) -> Outcome<Row> {
    let side = |label, live| -> Outcome<Side> {
        let (bench, used) = (Bench::new()?, if all_in_use { live } else { BUFFERS });
        Ok(Launcher::new(&bench.0, STREAMS, live)?.into_side(label, bench, picks(OPERATIONS, STREAMS, used)))
    };
    Row::on_cuda([side("a million buffers", MILLION)?, side("a thousand buffers", THOUSAND)?])
}

/// Submits launches behind a timeline, then signals it. The time covers both holding and issuing.
pub fn held(_: Driver) -> Outcome<Row> {
    let side = |label, depth: usize| -> Outcome<Side> {
        let bench = Bench::new()?;
        let (signaller, gate) = bench.0.timeline("gate", 0)?;
        let (launcher, picks) = (Launcher::new(&bench.0, STREAMS, BUFFERS)?, picks(depth, STREAMS, BUFFERS));
        let (mut value, batches) = (0, OPERATIONS.div_ceil(depth));
        Ok(Side::new(label, move || {
            let Bench(runtime) = &bench;
            timed(batches * depth, || {
                for _ in 0..batches {
                    value += 1;
                    launcher.streams.iter().try_for_each(|stream| stream.wait(&gate, value).map(drop))?;
                    launcher.launch(&picks)?;
                    signaller.signal(value)?;
                    runtime.synchronize()?;
                }
                Ok(())
            })
        }))
    };
    Row::on_cuda([side("a million held", MILLION)?, side("a thousand held", THOUSAND)?])
}

/// Two streams take turns to write every other page of a cache, as one list. The times are for each range.
pub fn ranges(_: Driver) -> Outcome<Row> {
    const PAGE: usize = 64;
    let side = |label, count: usize| -> Outcome<Side> {
        let bench = Bench::new()?;
        let streams = [bench.0.stream("even")?, bench.0.stream("odd")?];
        let cache = streams[0].alloc::<u32>(2 * count * PAGE)?;
        let pages =
            |first| (first..2 * count).step_by(2).map(|page| page * PAGE..(page + 1) * PAGE).collect();
        let (lists, launches): ([Vec<_>; 2], _) = ([pages(0), pages(1)], 4 * OPERATIONS / count);
        Ok(Side::new(label, move || {
            let Bench(runtime) = &bench;
            let time = timed(launches * count, || {
                for (stream, list) in streams.iter().zip(&lists).cycle().take(launches) {
                    // SAFETY: With a length of zero the kernel touches nothing.
                    unsafe {
                        stream.launch(&kernels::STEP, Grid::linear(1), (cache.write().only(list), 0, 0, 0))
                    }?;
                }
                Ok(())
            })?;
            runtime.synchronize()?;
            Ok(time)
        }))
    };
    Row::on_cuda([side("each of 4,096 ranges", 4096)?, side("each of 64 ranges", 64)?])
}

/// Threads with a stream and buffers each, in one runtime. Each thread's time for a launch, so a ratio of 1 is perfect.
pub fn threads(driver: Driver) -> Outcome<Row> {
    let side = |label, threads: usize| -> Outcome<Side> {
        let bench = Bench::new()?;
        let launcher = |i| Launcher::on(vec![bench.0.stream(format!("thread {i}"))?], BUFFERS);
        let launchers = (0..2).map(launcher).collect::<Outcome<Vec<_>>>()?;
        let picks = picks(OPERATIONS / 5, 1, BUFFERS);
        let round = move || {
            let (Bench(runtime), ready) = (&bench, Barrier::new(threads));
            let work = |launcher: &Launcher| {
                ready.wait();
                launcher.launch(&picks)
            };
            let time = timed(picks.len(), || {
                std::thread::scope(|scope| {
                    let running: Vec<_> =
                        launchers[..threads].iter().map(|own| scope.spawn(|| work(own))).collect();
                    running
                        .into_iter()
                        .try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
                })
            });
            runtime.synchronize()?;
            time
        };
        Ok(Side::new(label, round).priced(driver))
    };
    Row::on_cuda([side("two threads", 2)?, side("one thread", 1)?])
}
