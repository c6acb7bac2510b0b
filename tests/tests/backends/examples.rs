//! The examples' own code, each of which checks its result, on every backend.

#![allow(dead_code, clippy::duplicate_mod, reason = "each example is a whole program")]

#[path = "../../../gpu/examples/cholesky/main.rs"]
mod cholesky;
#[path = "../../../gpu/examples/decode/main.rs"]
mod decode;
#[path = "../../../gpu/examples/pipeline/main.rs"]
mod pipeline;

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::process::ExitCode;

use tidelock::PoolOptions;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, scenario};

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(cholesky_has_a_small_residual),
        scenario!(pipeline_stays_within_its_budget),
        scenario!(decode_agrees_with_the_host),
        scenario!(a_closed_pipe_ends_an_example_quietly).on(&[Kind::Host]),
    ];
    // A child's output is shown only if it fails.
    all.map(Scenario::in_child).into()
}

fn cholesky_has_a_small_residual(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    cholesky::run(&runtime, 1, 1)?;
    cholesky::run(&runtime, 256, 1)?;
    assert_eq!(runtime.stats().waits, 0);
    cholesky::run(&fixture.runtime()?, 300, 4)?;
    Ok(())
}

fn pipeline_stays_within_its_budget(fixture: &Fixture) -> Outcome {
    const BUDGET: usize = 3 << 20;
    let runtime = fixture.runtime_with(|builder| builder.pool(PoolOptions::new().budget(BUDGET)))?;
    pipeline::run(&runtime, 12)?;
    assert!(runtime.memory_stats(0)?.peak_reserved_bytes <= BUDGET);
    Ok(())
}

fn decode_agrees_with_the_host(fixture: &Fixture) -> Outcome {
    decode::run(&fixture.runtime()?, 4)?;
    Ok(())
}

fn a_closed_pipe_ends_an_example_quietly(_: &Fixture) -> Outcome {
    use pipeline::common::{self, Backend};
    // SAFETY: Both descriptors are open, and this process has only one thread that prints.
    let print_to = |file: &dyn AsRawFd| assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), 1) }, 1);
    let (original, (reader, writer)) = (io::stdout().as_fd().try_clone_to_owned()?, io::pipe()?);
    drop(reader);
    print_to(&writer);
    let status = common::main(Some(Backend::Sim), |builder| builder, |runtime| pipeline::run(runtime, 1));
    print_to(&original);
    assert_eq!(status, ExitCode::SUCCESS);
    Ok(())
}
