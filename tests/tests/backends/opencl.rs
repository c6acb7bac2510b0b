//! The OpenCL backend beside other code that uses opencl3.

use std::ptr::{null, null_mut};
use std::time::Duration;

use opencl3::command_queue::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CommandQueue, enqueue_read_buffer};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::event::{CL_COMMAND_FILL_BUFFER, Event, create_user_event, set_user_event_status};
use opencl3::memory::{
    Buffer as Object, CL_MEM_READ_WRITE, CL_MEM_REFERENCE_COUNT, ClMem, get_mem_object_info,
};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING};
use tidelock::ErrorKind::{DeviceLost, InvalidArgument, OutOfMemory, Unsupported};
use tidelock::backend::Backend;
use tidelock::{Error, Runtime};
use tidelock_gpu::OpenCl;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

use crate::assert_fails;

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(only_the_wait_keeps_a_reader_from_stale_bytes),
        scenario!(a_context_queue_and_buffer_are_adopted_and_given_back),
        scenario!(a_kernel_takes_a_slice_of_an_adopted_sub_buffer),
        scenario!(a_launch_cannot_write_through_overlapping_slices),
        scenario!(events_bridge_to_an_out_of_order_queue),
        scenario!(a_timestamp_is_a_command_that_does_work),
        scenario!(a_terminated_command_fails_all_that_follows).in_child().needs(survives_termination),
        scenario!(objects_of_another_context_are_refused),
        scenario!(a_buffer_beyond_the_devices_limit_is_out_of_memory),
    ];
    all.map(|scenario| scenario.on(&[Kind::OpenCl])).into()
}

fn survives_termination() -> bool {
    let version = || opencl3::platform::get_platforms().ok()?.first()?.version().ok();
    version()
        .is_some_and(|version| !["PoCL 1.", "PoCL 2.", "PoCL 3."].iter().any(|old| version.contains(old)))
}

/// The same raw read, behind the same stalled writer, with and without the declaration that brings the wait.
fn only_the_wait_keeps_a_reader_from_stale_bytes(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (writer, reader) = (runtime.stream("writer")?, runtime.stream("reader")?);
    for (declared, expected) in [(false, 1), (true, 2)] {
        let x = writer.upload([1u32])?;
        writer.synchronize()?;
        let stall = fixture.stall(&writer)?;
        writer.fill(&x, 2)?;
        let (mut seen, (object, _)) = (0u32, OpenCl::object(x.region()));
        let op = if declared { reader.op("read").read(&x) } else { reader.op("read") };
        let read = op.run(|context| {
            let queue = context.native::<OpenCl>().expect("the backend is OpenCL").queue();
            // SAFETY: `seen` is left alone until the read has finished.
            unsafe {
                enqueue_read_buffer(queue, object, CL_NON_BLOCKING, 0, 4, (&raw mut seen).cast(), 0, null())
            }
            .map(|event| drop(Event::new(event)))
            .map_err(|status| Error::other(format!("status {status}")))
        })?;
        let patience = Duration::from_millis(if declared { 100 } else { 20_000 });
        let overtook = read.wait_timeout(patience).is_ok();
        stall.release();
        runtime.synchronize()?;
        assert_eq!((overtook, seen), (!declared, expected));
    }
    Ok(())
}

/// A context of the user's, and a runtime inside it.
fn program(fixture: &Fixture) -> Outcome<(Context, Runtime)> {
    let device = fixture.runtime()?.backend::<OpenCl>().ok_or("not OpenCL")?.device_id(0)?;
    let context = Context::from_device(&Device::new(device))?;
    // SAFETY: The context is live.
    let runtime = fixture.watch(Runtime::new(unsafe { OpenCl::from_context(context.get()) }?))?;
    Ok((context, runtime))
}

fn object(context: &Context) -> Outcome<Object<u32>> {
    // SAFETY: No host pointer is passed.
    Ok(unsafe { Object::create(context, CL_MEM_READ_WRITE, 4, null_mut()) }?)
}

fn a_context_queue_and_buffer_are_adopted_and_given_back(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture)?;
    let (queue, mut theirs, mut words) =
        (CommandQueue::create_default(&context, 0)?, object(&context)?, [0; 4]);
    // SAFETY: The objects are live, and are used only on the adopted queue while tidelock does not have them.
    unsafe {
        queue.enqueue_fill_buffer(&mut theirs, &[3], 0, 16, &[])?;
        let adopted = OpenCl::adopt_queue(&runtime, "adopted", queue.get())?;
        let untimed = adopted.timestamp()?;
        assert_fails(untimed.duration_since(&untimed), Unsupported, "CL_QUEUE_PROFILING_ENABLE");
        assert_fails(OpenCl::adopt_buffer::<[u8; 3]>(&adopted, theirs.get()), InvalidArgument, "");
        let buffer = OpenCl::adopt_buffer::<u32>(&adopted, theirs.get())?;
        kernels::step(runtime.stream("fresh")?.op("step"), &buffer, 2, 1)?;
        let returned = Object::<u32>::new(OpenCl::into_object(&adopted, buffer)?);
        assert_eq!(returned.get(), theirs.get());
        queue.enqueue_read_buffer(&returned, CL_BLOCKING, 0, &mut words, &[])?;
        drop(OpenCl::adopt_buffer::<u32>(&adopted, theirs.get())?);
    }
    assert_eq!(words, [7; 4]);
    runtime.shutdown(Duration::from_secs(20))?;
    queue.finish()?;
    // The driver drops a finished command's references on a thread of its own.
    let references = || get_mem_object_info(theirs.get(), CL_MEM_REFERENCE_COUNT).map(u32::from);
    assert!((0..5000).any(|_| references() == Ok(1) || {
        std::thread::sleep(Duration::from_millis(1));
        false
    }));
    Ok(())
}

/// How many words lie between the places where a kernel's slice may start.
fn words_apart(runtime: &Runtime) -> usize {
    runtime.devices()[0].argument_alignment / 4
}

fn a_kernel_takes_a_slice_of_an_adopted_sub_buffer(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture)?;
    let (queue, n) = (CommandQueue::create_default(&context, 0)?, words_apart(&runtime));
    let mut words = vec![0; 4 * n];
    // SAFETY: The objects are live, and the parent is left alone while tidelock has its sub-buffer.
    unsafe {
        let mut parent = Object::<u32>::create(&context, CL_MEM_READ_WRITE, 4 * n, null_mut())?;
        queue.enqueue_fill_buffer(&mut parent, &[3], 0, 16 * n, &[])?;
        let middle = parent.create_sub_buffer(0, n, 2 * n)?;
        let stream = OpenCl::adopt_queue(&runtime, "adopted", queue.get())?;
        let buffer = OpenCl::adopt_buffer::<u32>(&stream, middle.get())?;
        kernels::affine(stream.op("affine"), &buffer.slice(..n)?, &buffer.slice(n..)?, 2, 1)?.wait()?;
        drop(Object::<u32>::new(OpenCl::into_object(&stream, buffer)?));
        queue.enqueue_read_buffer(&parent, CL_BLOCKING, 0, &mut words, &[])?;
    }
    assert_eq!(words, [3, 3, 7, 3].map(|word| vec![word; n]).concat());
    Ok(())
}

fn a_launch_cannot_write_through_overlapping_slices(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, n) = (runtime.stream("stream")?, words_apart(&runtime));
    let (x, sum) = (stream.upload(vec![1u32; 3 * n])?, stream.alloc::<u32>(2 * n)?);
    let (low, high) = (x.slice(..2 * n)?, x.slice(n..)?);
    kernels::add(stream.op("same slice"), &high, &high, &high)?;
    kernels::add(stream.op("only reads"), &low, &high, &sum)?;
    assert_eq!(stream.download(&sum)?.wait()?, [vec![3; n], vec![4; n]].concat());
    assert_fails(kernels::affine(stream.op("writes"), &low, &high, 1, 0), Unsupported, "overlaps argument 0");
    Ok(stream.synchronize()?)
}

fn a_timestamp_is_a_command_that_does_work(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let stream = runtime.stream("stream")?;
    let mut kind = None;
    stream.op("stamp").run(|context| {
        // SAFETY: The stream is live, and the event's one reference goes to the wrapper.
        let event = unsafe { runtime.backend::<OpenCl>().unwrap().timestamp(context.raw_stream()) }?;
        kind = Event::new(event.bits() as _).command_type().ok().map(|kind| kind.0);
        Ok(())
    })?;
    assert_eq!(kind, Some(CL_COMMAND_FILL_BUFFER));
    Ok(())
}

/// The fill has no event of the runtime's, and the commands after it succeed.
fn a_terminated_command_fails_all_that_follows(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    fixture.expect_pinned_leak();
    let (stream, bystander) = (runtime.stream("stream")?, runtime.stream("bystander")?);
    let (x, y) = (stream.upload([1u32; 4])?, bystander.upload([1u32; 4])?);
    runtime.synchronize()?;
    let (stall, mut theirs) = (fixture.stall(&bystander)?, null_mut());
    bystander.fill(&y, 2)?;
    stream.op("theirs").write(&x).run(|context| {
        let view = context.native::<OpenCl>().unwrap();
        theirs = create_user_event(view.context()).unwrap();
        // SAFETY: The event is live.
        unsafe { view.wait_events(&[theirs]) }
    })?;
    let fill = stream.fill(&x, 2)?;
    set_user_event_status(theirs, -5).unwrap();
    assert_fails(fill.wait(), DeviceLost, "a command returned");
    assert_fails(stream.download(&x).and_then(|transfer| transfer.wait()), DeviceLost, "");
    assert_fails(runtime.synchronize(), DeviceLost, "");
    // The other queue runs on, so its memory must stay.
    drop((x, y));
    runtime.trim()?;
    assert_ne!(runtime.memory_stats(0)?.reserved_bytes, 0);
    stall.release();
    Ok(())
}

fn events_bridge_to_an_out_of_order_queue(fixture: &Fixture) -> Outcome {
    let (context, runtime) = program(fixture)?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)?;
    // SAFETY: The queue is live.
    assert_fails(
        unsafe { OpenCl::adopt_queue(&runtime, "refused", queue.get()) },
        Unsupported,
        "`wait_events`",
    );
    let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
    let x = a.alloc::<u32>(4)?;
    let stall = fixture.stall(&a)?;
    a.fill(&x, 1)?;
    let mut lent = None;
    b.op("lend").write(&x).run(|context| {
        let view = context.native::<OpenCl>().expect("the backend is OpenCL");
        lent = Some((Event::new(view.record_event()?), view.object_mut(&x)?.0));
        Ok(())
    })?;
    let (ready, object) = lent.ok_or("the closure did not run")?;
    // SAFETY: The object is borrowed between the two events.
    let done = unsafe {
        queue.enqueue_fill_buffer(
            &mut std::mem::ManuallyDrop::new(Object::new(object)),
            &[2u32],
            0,
            8,
            &[ready.get()],
        )
    }?;
    queue.flush()?;
    b.op("take back").write(&x).run(|context| {
        let view = context.native::<OpenCl>().expect("the backend is OpenCL");
        // SAFETY: The event is live, and its queue has been flushed.
        unsafe { view.wait_events(&[done.get()]) }
    })?;
    let words = a.download(&x)?;
    stall.release();
    assert_eq!(words.wait()?, [2, 2, 1, 1]);
    Ok(())
}

fn objects_of_another_context_are_refused(fixture: &Fixture) -> Outcome {
    let ((context, _), runtime) = (program(fixture)?, fixture.runtime()?);
    let (queue, object) = (CommandQueue::create_default(&context, 0)?, object(&context)?);
    // SAFETY: Both are live, and are refused.
    unsafe {
        assert_fails(
            OpenCl::adopt_queue(&runtime, "far", queue.get()),
            InvalidArgument,
            "not in the runtime's context",
        );
        let adopted = OpenCl::adopt_buffer::<u32>(&runtime.stream("stream")?, object.get());
        assert_fails(adopted, InvalidArgument, "not in the runtime's context");
    }
    Ok(())
}

fn a_buffer_beyond_the_devices_limit_is_out_of_memory(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    assert_fails(stream.alloc::<u8>(1 << 50), OutOfMemory, "");
    assert_eq!(stream.download(&stream.upload([1u8])?)?.wait()?, [1]);
    Ok(())
}
