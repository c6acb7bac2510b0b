//! Counts, not times: what the CUDA backend spends in steady state, on the do-nothing driver.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tidelock::{Runtime, StreamOptions};
use tidelock_gpu::Cuda;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, drivers, kernels, scenario};

pub fn scenarios() -> Vec<Scenario> {
    let on_do_nothing_driver = |scenario: Scenario| {
        scenario.on(&[Kind::Host]).in_child_with(|command| {
            let library = drivers::find(drivers::DO_NOTHING).map_err(std::io::Error::other)?;
            drivers::substitute(command, &library, &["libcuda.so"]).map(Some)
        })
    };
    [
        scenario!(a_launch_makes_two_driver_calls_and_no_allocation),
        scenario!(a_warm_pool_makes_no_driver_call_and_no_allocation),
        scenario!(launches_on_several_devices_make_no_allocation),
        scenario!(a_steady_step_makes_no_allocation_for_a_launch),
        scenario!(bookkeeping_is_small_and_flat),
        scenario!(bookkeeping_is_linear_in_the_streams),
        scenario!(the_memory_of_held_work_goes_with_it),
    ]
    .map(on_do_nothing_driver)
    .into()
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

thread_local!(static BYTES: Cell<isize> = const { Cell::new(0) });

struct Counting;

// SAFETY: It passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: The caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: The caller's duties are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const OPERATIONS: u64 = 20_000;

fn a_launch_makes_two_driver_calls_and_no_allocation(fixture: &Fixture) -> Outcome {
    let runtime = fixture.watch(Runtime::new(Cuda::new(0)?))?;
    let (stream, _idle) = (runtime.stream("busy")?, runtime.stream("idle")?);
    let (a, b, sum) = (stream.alloc(64)?, stream.alloc(64)?, stream.alloc(64)?);
    let launches =
        || (0..OPERATIONS).try_for_each(|_| kernels::add(stream.op("add"), &a, &b, &sum).map(drop));
    launches()?;
    let before = ALLOCATIONS.get();
    launches()?;
    assert_eq!(ALLOCATIONS.get() - before, 0);
    // One call finds the current context and one launches. Progress marks add a few in a hundred.
    let calls = drivers::count_calls(launches)?;
    assert!((2 * OPERATIONS..2 * OPERATIONS + OPERATIONS / 10).contains(&calls), "{calls} calls");
    Ok(())
}

fn launches_on_several_devices_make_no_allocation(fixture: &Fixture) -> Outcome {
    let runtime = fixture.watch(Runtime::new(Cuda::with_devices(&[0, 1])?))?;
    let (first, second) =
        (runtime.stream("first")?, runtime.stream_with("second", StreamOptions::new().device(1))?);
    let (a, b) = (first.alloc(64)?, second.alloc(64)?);
    let launches = || {
        (0..OPERATIONS).try_for_each(|_| {
            kernels::step(first.op("step"), &a, 1, 1)?;
            second.copy(&a, &b)?;
            kernels::step(second.op("step"), &b, 1, 1).map(drop)
        })
    };
    launches()?;
    let before = ALLOCATIONS.get();
    launches()?;
    assert_eq!(ALLOCATIONS.get() - before, 0);
    Ok(())
}

fn a_steady_step_makes_no_allocation_for_a_launch(fixture: &Fixture) -> Outcome {
    let stream = fixture.watch(Runtime::new(Cuda::new(0)?))?.stream("stream")?;
    let (mut step, x) = (stream.step("step"), stream.alloc(64)?);
    let mut run =
        || step.run(|| (0..400).try_for_each(|_| kernels::step(stream.op("step"), &x, 1, 1).map(drop)));
    (0..30).try_for_each(|_| run().and_then(|()| stream.synchronize()))?;
    // The graph and its event, each behind a call that finds the current context.
    assert_eq!(drivers::count_calls(&mut run)?, 4);
    stream.synchronize()?;
    let before = ALLOCATIONS.get();
    run()?;
    assert_eq!(ALLOCATIONS.get() - before, 0);
    Ok(())
}

fn a_warm_pool_makes_no_driver_call_and_no_allocation(fixture: &Fixture) -> Outcome {
    let stream = fixture.watch(Runtime::new(Cuda::new(0)?))?.stream("stream")?;
    let churn = || (0..OPERATIONS as usize).try_for_each(|i| stream.alloc::<u8>(1000 << (i % 12)).map(drop));
    assert!(drivers::count_calls(churn)? > 0);
    assert_eq!(drivers::count_calls(churn)?, 0);
    let before = ALLOCATIONS.get();
    churn()?;
    assert_eq!(ALLOCATIONS.get() - before, 0);
    Ok(())
}

/// Launches on four random streams. `TIDELOCK_OPERATIONS` sets how many.
fn bookkeeping_is_small_and_flat(fixture: &Fixture) -> Outcome {
    let operations =
        std::env::var("TIDELOCK_OPERATIONS").map_or(Ok(1_000_000), |count| count.parse::<u64>())?;
    let runtime = fixture.watch(Runtime::new(Cuda::new(0)?))?;
    let streams = (0..4).map(|_| runtime.stream("stream")).collect::<Result<Vec<_>, _>>()?;
    let buffers = (0..64).map(|_| streams[0].alloc(64)).collect::<Result<Vec<_>, _>>()?;
    runtime.load(&kernels::ADD)?;
    let (mut random, before) = (fastrand::Rng::with_seed(7), BYTES.get());
    let (mut warm, mut most_in_flight) = (0, 0);
    for done in 0..operations {
        let [a, b, sum] = [(); 3].map(|()| &buffers[random.usize(..64)]);
        kernels::add(streams[random.usize(..4)].op("add"), a, b, sum)?;
        if done < 100_000 {
            most_in_flight = most_in_flight.max(runtime.stats().in_flight as isize);
            warm = BYTES.get() - before;
        }
    }
    let end = BYTES.get() - before;
    println!(
        "{warm} bytes for {most_in_flight} operations in flight, and {end} after {operations} operations"
    );
    assert!(most_in_flight > 500 && end <= 256 * most_in_flight && end <= warm + warm / 2);
    Ok(())
}

/// Each stream in turn writes one buffer, so every event follows every stream.
fn bookkeeping_is_linear_in_the_streams(fixture: &Fixture) -> Outcome {
    for count in [100, 1000, 4000] {
        let (runtime, before) = (fixture.watch(Runtime::new(Cuda::new(0)?))?, BYTES.get());
        let x = runtime.stream("idle")?.alloc::<u32>(64)?;
        let streams = (0..count).map(|_| runtime.stream("s")).collect::<Result<Vec<_>, _>>()?;
        for _ in 0..40 {
            streams.iter().try_for_each(|stream| stream.op("write").write(&x).submit().map(drop))?;
            let used = BYTES.get() - before;
            assert!(used <= (4 << 20) + count * (12 << 10), "{used} bytes for {count} streams");
        }
    }
    Ok(())
}

/// On the simulator, whose runtime has no other thread to free what this one allocated.
fn the_memory_of_held_work_goes_with_it(fixture: &Fixture) -> Outcome {
    let runtime = fixture.watch(Runtime::new(tidelock_sim::Sim::new(0)))?;
    let (stream, (signaller, gate)) = (runtime.stream("stream")?, runtime.timeline("gate", 0)?);
    let before = BYTES.get();
    stream.wait(&gate, 1)?;
    (0..OPERATIONS).try_for_each(|_| stream.op("held").submit().map(drop))?;
    let held = BYTES.get() - before;
    signaller.signal(1)?;
    runtime.synchronize()?;
    let left = BYTES.get() - before;
    assert!(left < held / 10, "{left} of {held} bytes are left");
    Ok(())
}
