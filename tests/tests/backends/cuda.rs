//! The CUDA backend beside other code that uses raw handles.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::{CudaContext, result, sys};
use tidelock::ErrorKind::{DeviceLost, InvalidArgument, Unsupported};
use tidelock::{Runtime, StreamOptions};
use tidelock_gpu::Cuda;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario, standin};

use crate::assert_fails;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(the_callers_context_is_left_as_it_was).on(Kind::CUDA).devices(2),
        scenario!(launches_of_one_graph_take_turns).on(&[Kind::StandIn]),
        scenario!(a_destroyed_context_may_be_current).on(Kind::CUDA),
        scenario!(destroying_an_adopted_context_leaves_the_callers).on(Kind::CUDA),
        scenario!(a_copy_between_devices_can_be_captured).on(Kind::CUDA).devices(2),
        scenario!(a_thread_with_no_context_can_do_everything).on(Kind::CUDA),
        scenario!(raw_handles_are_adopted_and_never_destroyed).on(Kind::CUDA),
        scenario!(streams_that_cannot_be_adopted).on(Kind::CUDA).devices(2),
        scenario!(pinned_memory_outlives_shutdown).on(Kind::CUDA),
        scenario!(a_sticky_error_ends_every_device).on(&[Kind::StandIn]).devices(2),
    ]
}

/// Makes every kind of driver call that the backend has.
fn exercise(runtime: &Runtime) -> Outcome {
    let stream = runtime.stream("stream")?;
    let (x, start) = (stream.upload([1u32; 4])?, stream.timestamp()?);
    let graph =
        runtime.capture("step", &[&stream], || kernels::step(stream.op("step"), &x, 2, 1).map(drop))?;
    stream.launch_graph(&graph)?.is_done()?;
    stream.timestamp()?.duration_since(&start)?;
    assert_eq!(stream.download(&x)?.wait()?, [3; 4]);
    let own = runtime.backend::<Cuda>().ok_or("not CUDA")?.context(0)?;
    let look = stream.op("look").run(|context| {
        let _view = context.native::<Cuda>();
        assert_eq!(result::ctx::get_current(), Ok(Some(own.cast())));
        Ok(())
    });
    look?.wait()?;
    drop((x, graph));
    Ok(runtime.shutdown(Duration::from_secs(20))?)
}

fn the_callers_context_is_left_as_it_was(fixture: &Fixture) -> Outcome {
    let theirs = CudaContext::new(1)?;
    exercise(&fixture.watch(Runtime::new(Cuda::new(0)?.with_sleeping_waits()))?)?;
    assert_eq!(result::ctx::get_current()?, Some(theirs.cu_ctx()));
    Ok(())
}

/// A context on device 0 that is not its primary one, and is now current.
fn create_context() -> Outcome<sys::CUcontext> {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> sys::CUresult;
    result::init()?;
    let mut context = null_mut();
    // SAFETY: This is the function's type. cudarc binds it only for some CUDA versions.
    unsafe { sys::culib().get::<Create>(b"cuCtxCreate_v2")?(&mut context, 0, 0) }.result()?;
    Ok(context)
}

fn a_destroyed_context_may_be_current(fixture: &Fixture) -> Outcome {
    let theirs = create_context()? as usize;
    // SAFETY: Nothing uses the context again. It stays current on this thread (C49).
    let destroy = move || unsafe { sys::cuCtxDestroy_v2(theirs as _) }.result();
    std::thread::spawn(destroy).join().map_err(|_| "the thread panicked")??;
    exercise(&fixture.runtime()?)
}

fn destroying_an_adopted_context_leaves_the_callers(fixture: &Fixture) -> Outcome {
    // SAFETY: The context is live, and nothing else owns it.
    let owned = unsafe { CudaContext::from_raw_context(0, 0, create_context()?) }?;
    let runtime = fixture.watch(Runtime::new(tidelock_gpu::cudarc_0_19::backend(&[&owned])?))?;
    drop(owned);
    let theirs = CudaContext::new(0)?;
    runtime.shutdown(Duration::from_secs(20))?;
    assert_eq!(result::ctx::get_current()?, Some(theirs.cu_ctx()));
    Ok(())
}

fn a_copy_between_devices_can_be_captured(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (near, far) = (runtime.stream("near")?, runtime.stream_with("far", StreamOptions::new().device(1))?);
    let (from, to) = (far.upload([3u32; 4])?, near.alloc::<u32>(4)?);
    let graph = runtime.capture("fetch", &[&near], || near.copy(&from, &to).map(drop))?;
    near.launch_graph(&graph)?;
    assert_eq!(near.download(&to)?.wait()?, [3; 4]);
    Ok(())
}

fn a_thread_with_no_context_can_do_everything(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    std::thread::spawn(move || exercise(&runtime)).join().map_err(|_| "the thread panicked")?
}

fn raw_handles_are_adopted_and_never_destroyed(fixture: &Fixture) -> Outcome {
    let context = CudaContext::new(0)?;
    let theirs = context.new_stream()?;
    let memory = theirs.clone_htod(&[1u32; 4])?.leak();
    // SAFETY: The context, the stream and the memory all outlive the runtime, and the stream is their only user.
    let slice = unsafe {
        let runtime = fixture.watch(Runtime::new(Cuda::from_contexts(&[context.cu_ctx().cast()])?))?;
        let adopted = Cuda::adopt_stream(&runtime, "adopted", 0, theirs.cu_stream().cast())?;
        let legacy = Cuda::adopt_stream(&runtime, "legacy", 0, null_mut())?;
        let x = adopted
            .import::<u32, _>(Cuda::region(0, memory, 16), (), |()| ())
            .map_err(|refused| refused.error)?;
        kernels::step(legacy.op("step"), &x, 2, 1)?;
        assert_fails(runtime.capture("refused", &[&legacy], || Ok(())), Unsupported, "default stream");
        let export = x.export(&adopted)?;
        assert_eq!(Cuda::address(export.region()), memory);
        assert_eq!(Cuda::stream_handle(export.raw_stream()), theirs.cu_stream().cast());
        drop((export, x));
        runtime.shutdown(Duration::from_secs(20))?;
        theirs.upgrade_device_ptr::<u32>(memory, 4)
    };
    let words = theirs.clone_dtoh(&slice)?;
    theirs.synchronize()?;
    assert_eq!(words, [3; 4]);
    Ok(())
}

fn streams_that_cannot_be_adopted(fixture: &Fixture) -> Outcome {
    let (runtime, on_device_1) = (fixture.runtime()?, CudaContext::new(1)?.new_stream()?);
    // SAFETY: Each handle is live, and is refused.
    let adopt = |runtime, device, stream: sys::CUstream| unsafe {
        Cuda::adopt_stream(runtime, "s", device, stream.cast())
    };
    assert_fails(adopt(&runtime, 0, 2 as _), Unsupported, "per-thread");
    assert_fails(adopt(&runtime, 0, on_device_1.cu_stream()), InvalidArgument, "not in the CUDA context");
    assert_fails(adopt(&runtime, 2, null_mut()), InvalidArgument, "no device 2");
    let simulated = Runtime::new(tidelock_sim::Sim::new(0));
    assert_fails(adopt(&simulated, 0, null_mut()), InvalidArgument, "needs the cuda backend");
    Ok(())
}

fn pinned_memory_outlives_shutdown(fixture: &Fixture) -> Outcome {
    fixture.expect_unclean_end();
    let runtime = fixture.runtime()?;
    let mut pinned = runtime.pinned::<u32>(1 << 20)?;
    runtime.shutdown(Duration::from_secs(20))?;
    let (mut flags, mut active) = (0, 0);
    // SAFETY: The pointers are to locals.
    unsafe { sys::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) }.result()?;
    assert_eq!(active, 1, "the context that owns the memory is gone");
    pinned.fill(7);
    assert_eq!(pinned[1000], 7);
    Ok(())
}

fn a_sticky_error_ends_every_device(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (first, other) =
        (runtime.stream("first")?, runtime.stream_with("other", StreamOptions::new().device(1))?);
    let ((_open, gate), x) = (runtime.timeline("gate", 0)?, first.alloc::<u32>(4)?);
    let (gated, _stall, pending) = (other.wait(&gate, 1)?, fixture.stall(&first)?, first.fill(&x, 1)?);
    fixture.lose_device(&runtime, 0);
    assert_fails(pending.wait(), DeviceLost, "");
    // Neither of these asks the driver about the other device.
    assert_fails(gated.wait_timeout(Duration::ZERO), DeviceLost, "");
    assert_fails(other.wait(&gate, 1), DeviceLost, "");
    Ok(())
}

/// A full queue keeps one launch inside the driver while another thread makes the second.
fn launches_of_one_graph_take_turns(fixture: &Fixture) -> Outcome {
    // Launches and events alternate, so with one of these leads it is a launch that finds the queue full.
    for lead in 0..2 {
        let runtime = fixture.runtime_with(|builder| builder.max_in_flight(4096).precise(true))?;
        let (full, free) = (runtime.stream("full")?, runtime.stream("free")?);
        let graph = runtime.capture("graph", &[&free], || kernels::nothing(free.op("nothing")).map(drop))?;
        let (stall, held_up) = (fixture.stall(&full)?, standin::count("held_up_calls"));
        (0..lead).try_for_each(|_| full.op("lead").submit().map(drop))?;
        std::thread::scope(|scope| {
            let first = scope.spawn(|| (0..600).try_for_each(|_| full.launch_graph(&graph).map(drop)));
            while standin::count("held_up_calls") == held_up && !first.is_finished() {
                std::thread::yield_now();
            }
            let second = scope.spawn(|| free.launch_graph(&graph)?.wait());
            std::thread::sleep(Duration::from_millis(50));
            stall.release();
            first.join().unwrap().and(second.join().unwrap())
        })?;
        assert_ne!(standin::count("held_up_calls"), held_up, "the queue never filled");
    }
    Ok(())
}
