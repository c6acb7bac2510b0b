//! How many schedules the explorer runs in a second: `cargo bench -p tidelock-sim --bench explorer`.
//!
//! Both programs have 50 operations on four streams and eight buffers, each with a read and a write. One
//! goes through the engine, with a new runtime for each schedule. The other orders every operation after
//! the one before with an event. A last row shows the driver's memory over a long run.

use std::time::Instant;

use tidelock::{Grid, Kernel, Runtime};
use tidelock_sim::{Driver, Explorer, Task, driver};
use tidelock_sim::{Failure, Summary};

const OPERATIONS: usize = 50;
const STREAMS: [&str; 4] = ["a", "b", "c", "d"];
const BUFFERS: usize = 8;
const ROUNDS: usize = 7;

/// Each operation's stream, the buffer that it reads and the one that it writes.
fn operations() -> impl Iterator<Item = [usize; 3]> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..OPERATIONS).map(move |_| [STREAMS.len(), BUFFERS, BUFFERS].map(|count| rng.usize(..count)))
}

fn on_engine(runtime: &Runtime, kernel: &Kernel) -> tidelock::Result<()> {
    let streams = STREAMS.iter().map(|&name| runtime.stream(name)).collect::<Result<Vec<_>, _>>()?;
    let buffers = (0..BUFFERS).map(|_| streams[0].alloc::<f32>(256)).collect::<Result<Vec<_>, _>>()?;
    for [stream, from, to] in operations() {
        // SAFETY: The kernel has no body, and touches nothing.
        unsafe {
            streams[stream].launch(kernel, Grid::linear(256), (buffers[from].read(), buffers[to].write()))
        }?;
    }
    runtime.synchronize()
}

fn on_driver(driver: &Driver) -> driver::Result<()> {
    let streams = STREAMS.iter().map(|name| driver.stream(0, name)).collect::<Result<Vec<_>, _>>()?;
    let buffers = (0..BUFFERS).map(|_| driver.alloc(0, "x", 1024)).collect::<Result<Vec<_>, _>>()?;
    let last = driver.event(0, "last")?;
    driver.record(last, streams[0])?;
    for [stream, from, to] in operations() {
        driver.wait(streams[stream], last)?;
        driver.launch(streams[stream], &Task::new("step").reads(buffers[from]).writes(buffers[to]))?;
        driver.record(last, streams[stream])?;
    }
    driver.sync(last)
}

fn measure(name: &str, explore: impl Fn(Explorer) -> Result<Summary, Failure>) {
    let mut rates = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        let runs = explore(Explorer::new().schedules(3000).exhaustive_limit(0)).unwrap().runs();
        runs as f64 / start.elapsed().as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    let [worst, median, best] = [0, ROUNDS / 2, ROUNDS - 1].map(|rank| rates[rank]);
    println!("{name}: {median:.0} schedules a second (median of {ROUNDS}; {worst:.0} to {best:.0})");
}

/// A chain across two streams, with a new event and a new buffer for each link, and a wait every 1,000.
fn long_run() -> driver::Result<()> {
    let driver = Driver::new(0);
    let (streams, x) = ([driver.stream(0, "a")?, driver.stream(0, "b")?], driver.alloc(0, "x", 64)?);
    for done in 1..=10_000_000 {
        let (stream, event) = (streams[done % 2], driver.event(0, "link")?);
        let scratch = driver.alloc_on(stream, "scratch", 64)?;
        driver.launch(stream, &Task::new("step").writes(x).writes(scratch))?;
        driver.free_on(stream, scratch)?;
        driver.record(event, stream)?;
        driver.wait(streams[1 - done % 2], event)?;
        driver.destroy_event(event)?;
        if done % 1000 == 0 {
            driver.sync_stream(stream)?;
        }
        if done == 100_000 || done == 10_000_000 {
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
            println!("peak memory after {done} operations: {}", peak.trim());
        }
    }
    assert_eq!(driver.errors(), []);
    Ok(())
}

fn main() {
    let kernel = Kernel::new("step");
    measure("engine", |explorer| explorer.run(|runtime| on_engine(runtime, &kernel)));
    measure("raw driver", |explorer| explorer.run_driver(on_driver));
    long_run().unwrap();
}
