//! The simulated driver, the backend over it, and the explorer.

mod declarations;
mod engine;
mod explorer;
mod faults;
mod graphs;
mod memory;
mod opencl;
mod schedules;
mod streams;

use std::fmt::Debug;

use tidelock_sim::checker::Kind;
use tidelock_sim::driver::{Code, Memory, Result, Stream};
use tidelock_sim::{Driver, Schedule, Task};

fn driver_with(schedule: Schedule) -> Driver {
    Driver::builder(1).schedule(schedule).single_threaded(true).record(true).build_driver()
}

fn lazy() -> Driver {
    driver_with(Schedule::Lazy)
}

fn two_streams(driver: &Driver) -> [Stream; 2] {
    ["a", "b"].map(|name| driver.stream(0, name).unwrap())
}

/// Makes `later` follow the work so far on `earlier`, which is on device 0.
fn link(driver: &Driver, earlier: Stream, later: Stream) -> Result<()> {
    let event = driver.event(0, "link")?;
    driver.record(event, earlier)?;
    driver.wait(later, event)?;
    driver.destroy_event(event)
}

/// Replaces each byte `x` by `10 * x + digit`, so that the result spells the order of the launches.
fn append(memory: Memory, digit: u8) -> Task {
    Task::new("append").writes(memory).scalar(digit).body(|call| {
        let digit: u8 = call.scalar(1)?;
        call.write::<u8>(0)?.iter_mut().for_each(|x| *x = x.wrapping_mul(10).wrapping_add(digit));
        Ok(())
    })
}

/// One byte of device memory that is zero.
fn cell(driver: &Driver, stream: Stream) -> Memory {
    let memory = driver.alloc(0, "cell", 1).unwrap();
    driver.fill(stream, memory, &[0]).unwrap();
    driver.sync_stream(stream).unwrap();
    memory
}

fn value(driver: &Driver, stream: Stream, memory: Memory) -> u8 {
    let mut byte = [0];
    driver.download(stream, memory, &mut byte).unwrap();
    byte[0]
}

/// The kinds of the errors found, which a saved copy of the run must show too.
fn errors(driver: &Driver) -> Vec<Kind> {
    assert_eq!(driver.counts().unchecked, 0);
    let mut kinds: Vec<_> = driver.errors().iter().map(|error| error.kind()).collect();
    kinds.dedup();
    if let Some(program) = driver.program() {
        let saved: tidelock_sim::program::Program = program.to_string().parse().unwrap();
        let mut again: Vec<_> = saved.check().unwrap().errors().map(|error| error.kind()).collect();
        again.dedup();
        assert_eq!(again, kinds, "{saved}");
    }
    kinds
}

#[track_caller]
fn code<T: Debug>(result: Result<T>) -> Code {
    result.unwrap_err().code()
}
