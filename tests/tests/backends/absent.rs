//! A missing library, driver or device is an error that says what to install.

use std::io;
use std::process::Command;

use tempfile::TempDir;
use tidelock::ErrorKind::{InvalidArgument, Unavailable};
use tidelock_gpu::{Cuda, OpenCl};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, drivers, scenario};

use crate::assert_fails;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(no_libraries).on(&[Kind::Host]).in_child_with(|command| {
            // The loader gives up on a name when the first file that it finds is not a library.
            let names = ["libcuda.so", "libcuda.so.1", "libOpenCL.so.1"];
            drivers::substitute(command.env_remove("OPENCL_DYLIB_PATH"), "/dev/null".as_ref(), &names)
                .map(Some)
        }),
        scenario!(a_cuda_driver_without_our_functions).on(&[Kind::Host]).in_child_with(|command| {
            let maps = std::fs::read_to_string("/proc/self/maps")?;
            let other = maps
                .split_whitespace()
                .find(|path| path.contains("/libc.so"))
                .ok_or(io::ErrorKind::NotFound)?;
            drivers::substitute(command, other.as_ref(), &["libcuda.so"]).map(Some)
        }),
        scenario!(no_cuda_device).on(&[Kind::StandIn]).devices(0),
        scenario!(the_toolkits_stub)
            .on(&[Kind::StandIn])
            .in_child_with(|command| set(command, INIT_ERROR, "34")),
        scenario!(a_broken_cuda_driver)
            .on(&[Kind::StandIn])
            .in_child_with(|command| set(command, INIT_ERROR, "803")),
        scenario!(a_cuda_device_out_of_range).on(Kind::CUDA),
        scenario!(no_opencl_driver).on(&[Kind::OpenCl]).in_child_with(|command| {
            let empty = tempfile::tempdir()?;
            command.env("OCL_ICD_VENDORS", empty.path()).env_remove("OCL_ICD_FILENAMES");
            Ok(Some(empty))
        }),
        scenario!(an_opencl_device_out_of_range).on(&[Kind::OpenCl]),
    ]
}

const INIT_ERROR: &str = "TIDELOCK_INIT_ERROR";

fn set(command: &mut Command, name: &str, value: &str) -> io::Result<Option<TempDir>> {
    command.env(name, value);
    Ok(None)
}

fn no_libraries(_: &Fixture) -> Outcome {
    assert_fails(
        Cuda::new(0),
        Unavailable,
        "cannot load the CUDA driver library (libcuda.so or libcuda.so.1): install",
    );
    assert_fails(OpenCl::new(0), Unavailable, "cannot load the OpenCL library: install");
    Ok(())
}

fn a_cuda_driver_without_our_functions(_: &Fixture) -> Outcome {
    assert_fails(Cuda::new(0), Unavailable, "too old to have cuInit: install");
    Ok(())
}

fn no_cuda_device(_: &Fixture) -> Outcome {
    assert_fails(Cuda::new(0), Unavailable, "sees no device: install");
    Ok(())
}

fn the_toolkits_stub(_: &Fixture) -> Outcome {
    assert_fails(Cuda::new(0), Unavailable, "stub: install");
    Ok(())
}

fn a_broken_cuda_driver(_: &Fixture) -> Outcome {
    assert_fails(Cuda::new(0), Unavailable, "(803)");
    Ok(())
}

fn a_cuda_device_out_of_range(_: &Fixture) -> Outcome {
    assert_fails(Cuda::with_devices(&[0, u32::MAX]), Unavailable, "no CUDA device 4294967295");
    assert_fails(Cuda::with_devices(&[]), InvalidArgument, "at least one device");
    Ok(())
}

fn no_opencl_driver(_: &Fixture) -> Outcome {
    assert_fails(OpenCl::new(0), Unavailable, "OpenCL has no driver: install");
    Ok(())
}

fn an_opencl_device_out_of_range(_: &Fixture) -> Outcome {
    assert_fails(OpenCl::with_devices(&[0, 999]), Unavailable, "no OpenCL device 999");
    assert_fails(OpenCl::with_devices(&[]), InvalidArgument, "at least one device");
    Ok(())
}
