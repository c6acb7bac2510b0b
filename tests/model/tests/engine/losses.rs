//! Lost devices, and the exit, which loses them all.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake};
use std::time::Duration;

use tidelock::{Error, ErrorKind, Runtime, Stream, StreamOptions};
use tidelock_sim::{Profile, Schedule, Sim};

use crate::{assert_clean, idle, simulate, streams, touch};

/// A lazy simulator with two devices, and a stream on each of those listed.
fn on_devices<const N: usize>(devices: [u32; N]) -> (Sim, Runtime, [Stream; N]) {
    let sim = Sim::builder(1).devices(2).schedule(Schedule::Lazy).single_threaded(true).build();
    let runtime = Runtime::new(sim.clone());
    let streams =
        devices.map(|device| runtime.stream_with("s", StreamOptions::new().device(device)).unwrap());
    (sim, runtime, streams)
}

#[test]
fn only_the_driver_can_say_that_a_device_is_lost() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let x = stream.alloc::<u8>(1).unwrap();
    stream.op("hearsay").run(|_| Err(Error::new(ErrorKind::DeviceLost, "some other device"))).unwrap();
    stream.fill(&x, 1).unwrap().wait().unwrap();
    sim.driver().lose_device(0).unwrap();
    stream.fill(&x, 2).unwrap();
    assert_eq!(stream.fill(&x, 3).unwrap_err().kind(), ErrorKind::DeviceLost);
}

#[test]
fn a_loss_blames_an_operation_only_if_it_is_the_only_suspect_and_is_reported_for_good() {
    for (unfinished, blamed) in [(&["only"][..], Some("only")), (&["oldest", "newest"], None)] {
        let (sim, runtime) = simulate(Schedule::Lazy);
        let [stream] = streams(&runtime);
        touch(stream.op("innocent"), &[]).wait().unwrap();
        unfinished.iter().for_each(|&name| drop(touch(stream.op(name), &[])));
        sim.driver().lose_device(0).unwrap();
        for _ in 0..2 {
            let error = stream.synchronize().unwrap_err();
            assert_eq!(error.operation(), blamed);
            let text = error.to_string();
            assert!(
                unfinished.iter().all(|name| text.contains(name)) && !text.contains("innocent"),
                "{text}"
            );
        }
    }
}

#[test]
fn the_call_that_brings_the_news_of_a_loss_is_not_blamed() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    touch(stream.op("earlier"), &[]);
    sim.driver().lose_device(0).unwrap();
    assert_eq!(touch(stream.op("messenger"), &[]).wait().unwrap_err().operation(), None);
}

#[test]
fn the_simulator_names_the_kernel_that_was_at_fault() {
    let (_, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let faulty = tidelock::Kernel::new("faulty").host(|_| Err(Error::other("out of bounds")));
    touch(stream.op("innocent"), &[]);
    // SAFETY: The kernel takes no arguments.
    unsafe { stream.launch(&faulty, tidelock::Grid::linear(1), ()) }.unwrap();
    let error = touch(stream.op("later"), &[]).wait().unwrap_err();
    assert_eq!((error.operation(), error.location().map(|at| at.file())), (Some("faulty"), Some(file!())));
    assert!(
        !error.to_string().contains("innocent") && error.to_string().contains("out of bounds"),
        "{error}"
    );
}

#[test]
fn a_loss_is_reported_for_a_dropped_stream_only_if_it_had_work() {
    for unfinished in [0, 1] {
        let (sim, runtime, [doomed, _healthy]) = on_devices([0, 1]);
        idle(&doomed, unfinished);
        sim.driver().lose_device(0).unwrap();
        assert!(runtime.stream("probe").is_err());
        drop(doomed);
        assert_eq!(runtime.synchronize().is_err(), unfinished > 0);
    }
}

#[test]
fn host_memory_that_a_lost_device_may_still_write_is_never_reused() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let transfer = stream.download(&stream.alloc::<u8>(100).unwrap()).unwrap();
    sim.driver().lose_device(0).unwrap();
    assert!(transfer.wait().is_err());
    assert_eq!(runtime.pinned_stats().live_bytes, 100);
}

#[test]
fn work_on_a_healthy_device_that_follows_lost_work_fails_there() {
    let (sim, runtime, [doomed, healthy]) = on_devices([0, 1]);
    let lost = touch(doomed.op("lost"), &[]);
    let (follower, bystander) =
        (touch(healthy.op("follower").after(&lost), &[]), touch(healthy.op("bystander"), &[]));
    sim.driver().lose_device(0).unwrap();
    assert!(runtime.stream("probe").is_err());
    assert!(follower.wait().is_err() && bystander.wait().is_ok());
    assert_eq!(healthy.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    healthy.synchronize().unwrap();
}

#[test]
fn an_unfinished_copy_out_of_a_lost_device_fails() {
    let (sim, runtime, [doomed, healthy]) = on_devices([0, 1]);
    let x = doomed.upload([1u8]).unwrap();
    runtime.synchronize().unwrap();
    let copy = healthy.copy(&x, &healthy.alloc(1).unwrap()).unwrap();
    sim.driver().lose_device(0).unwrap();
    assert!(runtime.stream("probe").is_err());
    assert_eq!(copy.wait().unwrap_err().kind(), ErrorKind::DeviceLost);
}

#[test]
fn the_exit_wakes_a_future_that_no_device_would() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (sim, runtime) = simulate(Schedule::Lazy);
    let ((_signaller, never), woken) = (runtime.timeline("never", 0).unwrap(), Arc::new(Flag(false.into())));
    let (waker, mut future) = (woken.clone().into(), pin!(never.reached(1).into_future()));
    assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    sim.driver().exit();
    assert!(woken.0.load(Ordering::Relaxed));
    assert!(matches!(future.poll(&mut Context::from_waker(&waker)), Poll::Ready(Err(_))));
}

#[test]
fn another_devices_event_stands_for_that_device_alone() {
    for (middle_device, waits) in [(0, 0), (1, 1)] {
        let (_, runtime, [first, middle, last]) = on_devices([0, middle_device, 0]);
        let made = touch(first.op("first"), &[]);
        touch(last.op("last").after(&touch(middle.op("middle").after(&made), &[])), &[]);
        let before = runtime.stats().waits;
        touch(last.op("again").after(&made), &[]);
        assert_eq!(runtime.stats().waits - before, waits);
    }
}

#[test]
fn a_finished_download_is_not_read_once_the_process_exits() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let [stream] = streams(&runtime);
    let transfer = stream.download(&stream.alloc::<u8>(1).unwrap()).unwrap();
    transfer.completion().wait().unwrap();
    sim.driver().exit();
    assert_eq!(transfer.wait().unwrap_err().kind(), ErrorKind::ShutDown);
}

#[test]
fn a_device_that_is_lost_during_a_capture_is_not_the_programs_fault() {
    let (sim, runtime) = simulate(Schedule::Lazy);
    let (a, b) = (runtime.stream("a").unwrap(), runtime.stream("b").unwrap());
    let x = b.upload([1u32]).unwrap();
    let captured = runtime.capture("graph", &[&a, &b], || {
        b.fill(&x, 2)?;
        Ok(sim.driver().lose_device(0)?)
    });
    assert_eq!(captured.unwrap_err().kind(), ErrorKind::DeviceLost);
    runtime.shutdown(Duration::MAX).unwrap();
    assert_clean(&sim);
}

#[test]
fn work_that_a_result_came_through_is_not_failed_by_a_later_loss() {
    let (sim, runtime, [first, middle, last]) = on_devices([1, 0, 1]);
    let made = touch(first.op("first"), &[]);
    let passed_on = touch(middle.op("middle").after(&made), &[]);
    touch(last.op("last").after(&passed_on), &[]).wait().unwrap();
    assert_eq!(runtime.stats().in_flight, 0);
    sim.driver().lose_device(1).unwrap();
    made.wait().unwrap();
}

#[test]
fn a_lost_writer_does_not_stand_in_for_a_reader_on_another_device() {
    let (sim, runtime, [doomed, healthy]) = on_devices([0, 1]);
    let (x, y) = (doomed.alloc::<u32>(1).unwrap(), healthy.alloc::<u32>(1).unwrap());
    let (_signaller, never) = runtime.timeline("never", 0).unwrap();
    let stall = healthy
        .op("stall")
        .may_block()
        .run(|context| context.native::<Sim>().unwrap().stall().map(std::mem::forget));
    stall.unwrap();
    healthy.copy(&x, &y).unwrap();
    let write = doomed.op("write").wait(&never, 1).fill(&x, 1).unwrap();
    drop(x);
    sim.driver().lose_device(0).unwrap();
    // Any call to the device brings the news.
    assert!(runtime.stream("probe").is_err() && write.wait().is_err());
    runtime.trim().unwrap();
    assert!(runtime.memory_stats(0).unwrap().reserved_bytes > 0, "the copy may still be reading it");
}

#[test]
fn a_lost_write_to_part_of_an_object_does_not_stand_in_for_the_write_of_the_rest() {
    for frozen in [false, true] {
        let sim = Sim::builder(1)
            .devices(2)
            .profile(Profile::OpenCl)
            .schedule(Schedule::Lazy)
            .single_threaded(true)
            .build();
        let runtime = Runtime::new(sim.clone());
        let [writer, reader, doomed] =
            [0, 0, 1].map(|device| runtime.stream_with("s", StreamOptions::new().device(device)).unwrap());
        let x = writer.upload([1u32, 2]).unwrap();
        let (head, tail) = (x.slice(..1).unwrap(), x.slice(1..).unwrap());
        (0..2).for_each(|_| drop(doomed.copy(&doomed.alloc(1).unwrap(), &tail).unwrap()));
        sim.driver().lose_device(1).unwrap();
        assert!(doomed.synchronize().is_err());
        if frozen {
            x.freeze().unwrap();
        }
        assert_eq!(reader.download(&head).unwrap().wait().unwrap(), [1]);
        assert_clean(&sim);
    }
}

#[test]
fn work_that_was_held_when_its_device_was_lost_keeps_that_cause_and_passes_it_on() {
    let (sim, runtime, [lost, other]) = on_devices([0, 1]);
    let (x, y) = (lost.alloc::<u8>(1).unwrap(), other.alloc::<u8>(1).unwrap());
    let gates = ["first", "second"].map(|name| runtime.timeline(name, 0).unwrap());
    let fill = lost.fill(&x, 1).unwrap();
    // The other device's work holds the copy back even after the loss.
    other.op("earlier").wait(&gates[0].1, 1).fill(&y, 0).unwrap();
    let copy = lost.op("copy").wait(&gates[1].1, 1).copy(&x, &y).unwrap();
    let download = other.download(&y).unwrap();
    gates[1].0.fail(Error::other("a second cause"));
    sim.driver().lose_device(0).unwrap();
    fill.wait().unwrap_err();
    assert_eq!(copy.wait().unwrap_err().kind(), ErrorKind::DeviceLost);
    gates[0].0.signal(1).unwrap();
    assert_eq!(
        [download.wait().unwrap_err().kind(), copy.wait().unwrap_err().kind()],
        [ErrorKind::DeviceLost; 2]
    );
}
