//! A kernel that cannot be built or called says why, and leaves the stream usable.

use tidelock::{Completion, ErrorKind, Grid, Kernel, Result};
use tidelock_gpu::DriverError;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::assert_fails;

const REAL: &[Kind] = &[Kind::OpenCl, Kind::StandIn, Kind::Gpu];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_kernel_that_cannot_be_loaded).on(REAL),
        scenario!(a_build_error_carries_the_compilers_log).on(&[Kind::OpenCl, Kind::Gpu]),
        scenario!(wrong_arguments_fail_only_that_launch).on(REAL),
    ]
}

fn a_kernel_that_cannot_be_loaded(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let named = |name| Kernel::new(name).ptx(kernels::PTX).opencl(kernels::SOURCE);
    assert_fails(runtime.load(&Kernel::new("bare")), ErrorKind::Unsupported, "kernel `bare` has no");
    assert_fails(runtime.load(&named("absent")), ErrorKind::Driver, "`absent`");
    assert_fails(runtime.load(&named("a\0b")), ErrorKind::InvalidArgument, "NUL");
    let terminated = |text| format!("{text}\0");
    Ok(runtime.load(&Kernel::new("add").ptx(terminated(kernels::PTX)).opencl(terminated(kernels::SOURCE)))?)
}

fn a_build_error_carries_the_compilers_log(fixture: &Fixture) -> Outcome {
    let broken = Kernel::new("add")
        .ptx(kernels::PTX.replace("ret;", "misspelt;"))
        .opencl("__kernel void add() { misspelt; }");
    let error = fixture.runtime()?.load(&broken).expect_err("it cannot be built");
    assert!(error.downcast_ref::<DriverError>().is_some_and(|cause| cause.code() != 0));
    assert_fails(Err::<(), _>(error), ErrorKind::Driver, "misspelt");
    Ok(())
}

fn wrong_arguments_fail_only_that_launch(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    let (scratch, grid) = (|| stream.upload([1u32]), Grid::linear(1));
    let outcome = |launch: Result<Completion>| launch.and_then(|completion| completion.wait());
    let good = scratch()?;
    kernels::step(stream.op("before"), &good, 2, 0)?;
    // SAFETY: The backends refuse both launches.
    let (short, wide) = unsafe {
        (
            outcome(stream.launch(&kernels::STEP, grid, (scratch()?.write(), 1u32))),
            outcome(stream.launch(&kernels::STEP, grid, (scratch()?.write(), 1u32, 2u64, 3u32))),
        )
    };
    assert_fails(short, ErrorKind::InvalidArgument, "takes 4 arguments, and the launch passed 2");
    assert!(wide.is_err_and(|error| error.to_string().contains("argument 2 of kernel `step_in_place`")));
    kernels::step(stream.op("after"), &good, 2, 0)?;
    assert_eq!(stream.download(&good)?.wait()?, [4]);
    // The stream reports its first failure once.
    assert!(stream.synchronize().is_err());
    Ok(())
}
