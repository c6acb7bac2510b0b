//! Each quirk of a driver, against a runtime that has been told of it and one that has not.

use std::time::Duration;

use tidelock::backend::Backend;
use tidelock::{ErrorKind, Grid, Kernel, PoolOptions, Result, Runtime, Stream};
use tidelock_sim::{Profile, Quirk, Schedule, Sim, Stall};

use crate::hooked::Hooked;
use crate::{assert_clean, streams, touch};

fn awkward(quirk: Quirk) -> Sim {
    Sim::builder(1).quirks(&[quirk]).schedule(Schedule::Lazy).single_threaded(true).build()
}

fn block(stream: &Stream) -> Result<Option<Stall>> {
    let mut stall = None;
    let op = stream.op("collective").may_block();
    op.run(|context| context.native::<Sim>().unwrap().stall().map(|made| stall = Some(made)))?;
    Ok(stall)
}

/// Runs `body` while work blocks on the stream that it gets. That hangs unless the runtime knows of the quirk.
fn goes_on_only_if_told(quirk: Quirk, body: fn(&Runtime, &Stream) -> Result<()>) {
    let sim = awkward(quirk);
    let runtime = Runtime::builder(sim.clone()).pool(PoolOptions::new().pass_through(true)).build().unwrap();
    let [stream] = streams(&runtime);
    let stall = block(&stream).unwrap();
    body(&runtime, &stream).unwrap();
    assert_eq!(sim.driver().counts().held_up_calls, 0);
    drop(stall);
    runtime.synchronize().and_then(|()| runtime.shutdown(Duration::MAX)).unwrap();
    assert_clean(&sim);

    let sim = awkward(quirk);
    let runtime = Runtime::builder(Hooked::over(sim.clone()))
        .pool(PoolOptions::new().pass_through(true))
        .build()
        .unwrap();
    let raw = sim.create_stream(0, "stream", 0).unwrap();
    let _stall = sim.stall(raw).unwrap();
    // SAFETY: The stream is live, and is the backend's.
    let stream = unsafe { runtime.adopt_stream("stream", raw) }.unwrap();
    stream.op("collective").may_block().submit().unwrap();
    let error = body(&runtime, &stream).and_then(|()| runtime.synchronize()).unwrap_err();
    assert!(error.to_string().contains("would wait for ever"), "{error}");
}

#[test]
fn frees_that_wait() {
    goes_on_only_if_told(Quirk::WaitingFrees, |runtime, stream| {
        drop((stream.alloc::<u8>(1)?, runtime.pinned::<u8>(1)?));
        runtime.trim().and_then(|_| stream.try_alloc::<u8>(1)).map(drop)
    });
}

#[test]
fn loads_that_wait() {
    goes_on_only_if_told(Quirk::LazyLoading, |runtime, _| {
        // SAFETY: The kernel has no body.
        unsafe { runtime.stream("other")?.launch(&Kernel::new("new"), Grid::linear(1), ()) }.map(drop)
    });
}

#[test]
fn queues_that_fill() {
    goes_on_only_if_told(Quirk::BoundedQueues, |runtime, stream| {
        let ((open, gate), x) = (runtime.timeline("gate", 0)?, stream.alloc::<u8>(1)?);
        stream.wait(&gate, 1)?;
        (0..2000).try_for_each(|_| stream.fill(&x, 1).map(drop))?;
        open.signal(1)
    });
}

#[test]
fn a_put_off_free_is_made_without_a_further_request() {
    let sim = awkward(Quirk::WaitingFrees);
    let runtime = Runtime::new(sim.clone());
    let [stream] = streams(&runtime);
    drop(stream.alloc::<u8>(1).unwrap());
    let work = touch(stream.op("work"), &[]);
    drop(runtime.stream("short-lived"));
    assert!(runtime.trim().unwrap() > 0 && sim.driver().counts().frees == 0);
    assert_eq!(sim.driver().counts().live_streams, 1, "other releases are not put off");
    work.wait().unwrap();
    assert_eq!((sim.driver().counts().frees, sim.driver().counts().held_up_calls), (1, 0));
}

#[test]
fn trimmed_memory_is_used_again_until_it_can_be_freed() {
    let sim = awkward(Quirk::WaitingFrees);
    let runtime = Runtime::builder(sim.clone()).pool(PoolOptions::new().budget(4096)).build().unwrap();
    let [stream] = streams(&runtime);
    drop(stream.alloc::<u8>(1).unwrap());
    let _stall = block(&stream).unwrap();
    assert_eq!(runtime.trim().unwrap(), 4096);
    let _both = [16, 3840].map(|len| stream.try_alloc::<u8>(len).unwrap());
    let stats = runtime.memory_stats(0).unwrap();
    assert_eq!(
        (stats.reserved_bytes, stats.driver_allocations, sim.driver().counts().allocations),
        (4096, 1, 1)
    );
}

#[test]
fn a_kernel_is_loaded_outside_the_drivers_capture() {
    let sim = awkward(Quirk::LazyLoading);
    let runtime = Runtime::new(sim.clone());
    let [stream] = streams(&runtime);
    let graph = runtime.capture("graph", &[&stream], || {
        assert!(sim.load(0, &Kernel::new("raw")).is_err());
        touch(stream.op("first"), &[]);
        Ok(())
    });
    stream.launch_graph(&graph.unwrap()).unwrap().wait().unwrap();
    assert_clean(&sim);
}

#[test]
fn a_capture_that_has_ended_holds_no_free_back() {
    let sim = awkward(Quirk::WaitingFrees);
    let runtime =
        Runtime::builder(sim).pool(PoolOptions::new().pass_through(true).budget(1024)).build().unwrap();
    let [stream] = streams(&runtime);
    touch(stream.op("long"), &[]);
    runtime.capture("graph", &[&stream], || Ok(())).unwrap();
    (0..2).for_each(|_| drop(stream.alloc::<u8>(1024).unwrap()));
}

#[test]
fn nothing_runs_for_real_after_a_capture_has_failed_to_begin_again() {
    let sim = awkward(Quirk::LazyLoading);
    let runtime = Runtime::new(sim.clone());
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    let graph = runtime.capture("graph", &[&stream], || {
        // Waiting for a captured stream ruins the capture, so it cannot be ended for the load.
        assert!(sim.driver().sync_device(0).is_err());
        // SAFETY: The kernel has no body.
        assert!(unsafe { stream.launch(&Kernel::new("new"), Grid::linear(1), ()) }.is_err());
        stream.fill(&x, 1).map(drop)
    });
    assert!(graph.is_err() && sim.driver().counts().fills == 0);
}

#[test]
fn a_request_that_waits_gets_the_memory_of_a_dropped_runtime() {
    let sim =
        Sim::builder(0).strict(true).capacity(1 << 20).schedule(Schedule::Lazy).single_threaded(true).build();
    let [dropped, runtime] = [(); 2].map(|()| Runtime::new(sim.clone()));
    let ([theirs], [ours]) = (streams(&dropped), streams(&runtime));
    theirs.fill(&theirs.alloc::<u8>(1 << 20).unwrap(), 1).unwrap();
    drop((theirs, dropped));
    ours.alloc_timeout::<u8>(1 << 20, Duration::from_secs(3600)).unwrap();
}

#[test]
fn idle_memory_goes_back_to_a_driver_that_runs_out_at_first_use() {
    const MIB: usize = 1 << 20;
    let sim = Sim::builder(1).profile(Profile::OpenCl).quirks(&[Quirk::LazyAllocation]).capacity(64 * MIB);
    let sim = sim.schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let [stream] = streams(&runtime);
    // No block suits the next size, and the one before is still in use when that is first touched.
    for size in [10, 20, 40, 60] {
        stream.fill(&stream.alloc::<u8>(size * MIB).unwrap(), 1).unwrap();
    }
    stream.synchronize().unwrap();
    let [x, y] = [(); 2].map(|()| stream.alloc::<u8>(60 * MIB).unwrap());
    assert_eq!(stream.copy(&x, &y).unwrap().wait().unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_clean(&sim);
}

#[test]
fn a_dropped_runtime_is_reaped_on_a_strict_simulator() {
    let sim = Sim::builder(0).strict(true).schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let [stream] = streams(&runtime);
    stream.fill(&stream.alloc::<u8>(1).unwrap(), 1).unwrap();
    drop((stream, runtime));
    let next = Runtime::new(sim.clone());
    assert_eq!(sim.driver().counts().live_allocations, 1);
    assert!(sim.driver().settle());
    next.synchronize().unwrap();
    assert_eq!((sim.driver().counts().live_allocations, sim.driver().counts().live_streams), (0, 0));
}
