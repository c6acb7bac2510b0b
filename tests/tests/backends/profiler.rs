//! What the CUDA backend tells a profiler, and what the drivers tell of their devices.

use std::io;

use tidelock::Runtime;
use tidelock_gpu::Cuda;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, drivers, kernels, scenario};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_operation_is_an_nvtx_range).on(&[Kind::Host]).in_child_with(|command| {
            let library = drivers::find(drivers::DO_NOTHING).map_err(io::Error::other)?;
            drivers::substitute(command.env("NVTX_INJECTION64_PATH", &library), &library, &["libcuda.so"])
                .map(Some)
        }),
        scenario!(a_device_has_a_memory_size).on(&[Kind::OpenCl, Kind::StandIn, Kind::Gpu]),
    ]
}

fn each_operation_is_an_nvtx_range(fixture: &Fixture) -> Outcome {
    let stream = fixture.watch(Runtime::new(Cuda::new(0)?))?.stream("stream")?;
    let x = stream.alloc(4)?;
    stream.op("clear\0it").fill(&x, 0)?;
    kernels::step(stream.op("100% {step}"), &x, 2, 1)?;
    stream.synchronize()?;
    let mut log = [0; 64];
    // SAFETY: This is the function's type, and it is told the array's size.
    let len = unsafe {
        drivers::function::<unsafe extern "C" fn(*mut u8, usize) -> usize>("tidelock_ranges")(
            log.as_mut_ptr(),
            log.len(),
        )
    };
    assert_eq!(str::from_utf8(&log[..len])?, "<clear it><100% {step}>");
    Ok(())
}

fn a_device_has_a_memory_size(fixture: &Fixture) -> Outcome {
    let bytes = fixture.runtime()?.devices()[0].memory_bytes.ok_or("it has none")?;
    assert!(if fixture.kind() == Kind::StandIn { bytes == 80 << 30 } else { bytes >= 128 << 20 }, "{bytes}");
    Ok(())
}
