//! tidelock inside a program that is written on cudarc.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use tidelock::ErrorKind::{InvalidArgument, Unsupported};
use tidelock::Runtime;
use tidelock_gpu::Cuda;
use tidelock_gpu::cudarc_0_19::{self as bridge, ViewExt};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::assert_fails;

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(a_slice_goes_in_and_comes_back_with_tracking_on),
        scenario!(a_slice_goes_in_and_comes_back_with_tracking_off),
        scenario!(a_dropped_slice_is_freed_after_its_last_use),
        scenario!(buffers_work_with_cudarcs_own_calls),
        scenario!(events_bridge_to_the_per_thread_stream),
        scenario!(an_event_leads_to_no_untracked_context),
        scenario!(refusals_give_the_value_back).devices(2),
        scenario!(a_stream_that_safe_code_still_holds_stays_usable),
    ];
    all.map(|scenario| scenario.on(Kind::CUDA)).into()
}

/// A context, and a runtime inside it.
pub fn program(fixture: &Fixture, tracking: bool) -> Outcome<(Arc<CudaContext>, Runtime)> {
    let context = CudaContext::new(0)?;
    if !tracking {
        // SAFETY: Each test keeps a slice on one stream unless tidelock orders it.
        unsafe { context.disable_event_tracking() };
    }
    let runtime = fixture.watch(Runtime::new(bridge::backend(&[&context])?))?;
    Ok((context, runtime))
}

/// Puts `words = words * times + plus` on a stream, through cudarc alone.
pub fn cudarc_step(stream: &Arc<CudaStream>, words: &mut CudaSlice<u32>, times: u32, plus: u32) -> Outcome {
    let step = stream.context().load_module(Ptx::from_src(kernels::PTX))?.load_function("step_in_place")?;
    let len = words.len() as u32;
    let mut launch = stream.launch_builder(&step);
    // SAFETY: The arguments are the kernel's.
    unsafe { launch.arg(words).arg(&len).arg(&times).arg(&plus).launch(LaunchConfig::for_num_elems(len)) }?;
    Ok(())
}

pub fn read(stream: &Arc<CudaStream>, slice: &CudaSlice<u32>) -> Outcome<Vec<u32>> {
    let words = stream.clone_dtoh(slice)?;
    stream.synchronize()?;
    Ok(words)
}

fn round_trip(fixture: &Fixture, tracking: bool) -> Outcome {
    let (context, runtime) = program(fixture, tracking)?;
    let own = context.new_stream()?;
    // Only tracking lets cudarc code use a slice on a second stream.
    let other = if tracking { context.new_stream()? } else { own.clone() };
    let (adopted, fresh) =
        (bridge::adopt_stream(&runtime, "adopted", &context.new_stream()?)?, runtime.stream("fresh")?);
    let mut slice = own.clone_htod(&[1u32; 4])?;
    let address = slice.device_ptr(&own).0;
    cudarc_step(&other, &mut slice, 2, 0)?;

    let buffer = bridge::adopt_slice(&adopted, slice)?;
    kernels::step(fresh.op("step"), &buffer, 3, 1)?;
    let slice = bridge::into_slice(&adopted, buffer)?;

    assert_eq!(read(&other, &slice)?, [7; 4]);
    assert_eq!(slice.device_ptr(&own).0, address);
    Ok(())
}

fn a_slice_goes_in_and_comes_back_with_tracking_on(fixture: &Fixture) -> Outcome {
    round_trip(fixture, true)
}

fn a_slice_goes_in_and_comes_back_with_tracking_off(fixture: &Fixture) -> Outcome {
    round_trip(fixture, false)
}

/// The stand-in's checker sees an early free, and the fixture sees a missing one.
fn a_dropped_slice_is_freed_after_its_last_use(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture, true)?;
    let (first, reader) =
        (bridge::adopt_stream(&runtime, "default", &context.default_stream())?, runtime.stream("reader")?);
    let buffer = bridge::adopt_slice(&first, context.default_stream().clone_htod(&[9u32; 4])?)?;
    let stall = fixture.stall(&reader)?;
    let words = reader.download(&buffer)?;
    drop(buffer);
    first.synchronize()?;
    stall.release();
    assert_eq!(words.wait()?, [9; 4]);
    Ok(())
}

/// `memcpy_dtod` takes its buffers through the same two traits as the cuBLAS wrappers do.
fn buffers_work_with_cudarcs_own_calls(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture, true)?;
    let add = context.load_module(Ptx::from_src(kernels::PTX))?.load_function("add")?;
    let theirs = context.new_stream()?;
    let (adopted, fresh) = (bridge::adopt_stream(&runtime, "adopted", &theirs)?, runtime.stream("fresh")?);
    let x = fresh.upload([0u32, 1, 2, 3, 4, 5])?;
    let (low, high, sum) = (x.slice(..3)?, x.slice(3..)?, fresh.alloc::<u32>(3)?);

    let launched = adopted.op("add").read(&x).overwrite(&sum).run(|context| {
        let cuda = context.native::<Cuda>().expect("the backend is CUDA");
        // SAFETY: The slices are used on the operation's stream, and are the kernel's arguments.
        unsafe {
            assert!(Arc::ptr_eq(cuda.cudarc_stream()?, &theirs));
            assert_fails(cuda.slice_mut(&low), InvalidArgument, "");
            let (a, b, mut out) = (cuda.slice(&low)?, cuda.slice(&high)?, cuda.slice_mut(&sum)?);
            let mut launch = theirs.launch_builder(&add);
            launch.arg(&a).arg(&b).arg(&mut out).arg(&3u32).launch(LaunchConfig::for_num_elems(3))
        }
        .map(drop)
        .map_err(bridge::error)
    })?;
    fresh.op("copy").read(&sum).overwrite(&high).run(|context| {
        let cuda = context.native::<Cuda>().expect("the backend is CUDA");
        // SAFETY: The slices are used on the operation's stream.
        unsafe { cuda.cudarc_stream()?.memcpy_dtod(&cuda.slice(&sum)?, &mut cuda.slice_mut(&high)?) }
            .map_err(bridge::error)
    })?;
    assert_eq!(adopted.download(&x)?.wait()?, [0, 1, 2, 3, 5, 7]);
    Ok(launched.wait()?)
}

fn events_bridge_to_the_per_thread_stream(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture, false)?;
    let per_thread = context.per_thread_stream();
    assert_fails(bridge::adopt_stream(&runtime, "refused", &per_thread), Unsupported, "`wait_event`");
    let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
    let x = a.upload([1u32; 4])?;

    per_thread.wait(&bridge::record_event(b.op("lend").write(&x))?)?;
    // SAFETY: The buffer outlives this slice, which does not free it.
    let mut lent = unsafe { per_thread.upgrade_device_ptr(Cuda::address(x.region()), 4) };
    cudarc_step(&per_thread, &mut lent, 5, 1)?;
    lent.leak();
    bridge::wait_event(b.op("take back").write(&x), &per_thread.record_event(None)?)?;

    assert_eq!(a.download(&x)?.wait()?, [6; 4]);
    Ok(())
}

/// cudarc makes it unsafe to switch tracking off, since a slice could then be freed under another stream.
fn an_event_leads_to_no_untracked_context(fixture: &Fixture) -> Outcome {
    fixture.expect_unclean_end();
    let runtime = fixture.runtime()?;
    let event = bridge::record_event(runtime.stream("stream")?.op("ready"))?;
    assert!(event.context().is_event_tracking());
    // The event keeps its context.
    runtime.shutdown(Duration::from_secs(20))?;
    Ok(event.synchronize()?)
}

fn refusals_give_the_value_back(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture, true)?;
    let (stream, elsewhere) = (runtime.stream("stream")?, CudaContext::new(1)?.new_stream()?);
    assert_fails(
        bridge::adopt_stream(&runtime, "far", &elsewhere),
        InvalidArgument,
        "none of the runtime's contexts",
    );
    let refused =
        bridge::adopt_slice(&stream, elsewhere.clone_htod(&[4u32])?).expect_err("it is on another device");
    assert_eq!((refused.error.kind(), read(&elsewhere, &refused.value)?), (InvalidArgument, vec![4]));
    stream.synchronize()?;

    let pooled = bridge::into_slice(&stream, stream.upload([5u32])?).expect_err("it was never a slice").value;
    assert_eq!(stream.download(&pooled)?.wait()?, [5]);
    let adopted = bridge::adopt_slice(&stream, context.new_stream()?.clone_htod(&[6u32])?)?;
    drop(bridge::into_slice(&stream, adopted.clone()).expect_err("it has two handles"));
    let slice = bridge::into_slice(&stream, adopted)?;
    assert_eq!(read(slice.stream(), &slice)?, [6]);
    Ok(())
}

fn a_stream_that_safe_code_still_holds_stays_usable(fixture: &Fixture) -> Outcome {
    fixture.expect_unclean_end();
    let (runtime, mut kept) = (fixture.runtime()?, None);
    runtime.stream("stream")?.op("keep").run(|context| {
        let cuda = context.native::<Cuda>().expect("the backend is CUDA");
        // SAFETY: Its one slice stays on it.
        kept = Some(unsafe { cuda.cudarc_stream() }?.clone());
        Ok(())
    })?;
    runtime.shutdown(Duration::from_secs(20))?;
    let kept = kept.ok_or("the closure did not run")?;
    assert_eq!(read(&kept, &kept.clone_htod(&[8u32])?)?, [8]);
    Ok(())
}
