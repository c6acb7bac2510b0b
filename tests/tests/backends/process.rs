//! Exit and fork. Each scenario is a process, which must end with status 0. The stand-in complains of any call
//! after its own exit handler or in a forked child, and the harness fails on that.

use std::cell::RefCell;
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;

use tidelock::backend::Backend;
use tidelock::{Buffer, ErrorKind, Pinned, Result, Runtime, Stream};
use tidelock_gpu::{Cuda, OpenCl};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

pub fn scenarios() -> Vec<Scenario> {
    let all = [
        scenario!(exit_with_handles_in_a_static),
        scenario!(exit_with_handles_in_a_thread_local),
        scenario!(exit_with_threads_still_submitting),
        scenario!(exit_with_a_thread_stuck_in_the_driver),
        scenario!(exit_after_only_listing_devices),
        scenario!(a_closed_backend_refuses_direct_calls),
        scenario!(a_forked_child_gets_an_error),
    ];
    all.map(|scenario| scenario.on(&[Kind::StandIn, Kind::OpenCl, Kind::Gpu]).in_child()).into()
}

struct Handles {
    stream: Stream,
    buffer: Buffer<u32>,
    _pinned: Pinned<u8>,
}

impl Handles {
    fn new(runtime: &Runtime) -> Result<Self> {
        let stream = runtime.stream("stream")?;
        let handles = Self { buffer: stream.upload([1; 64])?, _pinned: runtime.pinned(64)?, stream };
        handles.work().map(|()| handles)
    }

    fn work(&self) -> Result<()> {
        kernels::step(self.stream.op("step"), &self.buffer, 3, 1)?;
        self.stream.copy(&self.buffer, &self.stream.alloc(64)?)?;
        self.stream.download(&self.buffer)?.wait().map(drop)
    }
}

/// Registers a handler before the driver loads, so that it runs after both the driver's and tidelock's.
fn after_teardown(handler: extern "C" fn()) {
    // SAFETY: The handler takes no arguments, and a panic in it aborts.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

fn exit_with_handles_in_a_static(fixture: &Fixture) -> Outcome {
    static KEPT: Mutex<Option<Handles>> = Mutex::new(None);
    extern "C" fn use_and_drop() {
        let handles = KEPT.lock().unwrap().take().expect("the scenario stored them");
        assert_eq!(handles.work().map_err(|error| error.kind()), Err(ErrorKind::ShutDown));
        let _ = handles.stream.runtime().shutdown(Duration::from_secs(1));
    }
    after_teardown(use_and_drop);
    *KEPT.lock().unwrap() = Some(Handles::new(&fixture.runtime()?)?);
    fixture.leave_running();
    Ok(())
}

fn exit_with_handles_in_a_thread_local(fixture: &Fixture) -> Outcome {
    thread_local!(static KEPT: RefCell<Option<Handles>> = const { RefCell::new(None) });
    static LAST_THREAD: Mutex<Option<(mpsc::Sender<()>, std::thread::JoinHandle<()>)>> = Mutex::new(None);
    extern "C" fn end_the_thread() {
        let (keep_going, thread) = LAST_THREAD.lock().unwrap().take().expect("the scenario stored it");
        drop(keep_going);
        thread.join().unwrap();
    }
    after_teardown(end_the_thread);
    let runtime = fixture.runtime()?;
    // This thread's are destroyed as the exit begins, and the other's once the driver has gone.
    KEPT.set(Some(Handles::new(&runtime)?));
    let (theirs, (keep_going, told)) = (Handles::new(&runtime)?, mpsc::channel());
    let thread = std::thread::spawn(move || {
        KEPT.set(Some(theirs));
        let _ = told.recv();
    });
    *LAST_THREAD.lock().unwrap() = Some((keep_going, thread));
    fixture.leave_running();
    Ok(())
}

fn exit_with_threads_still_submitting(fixture: &Fixture) -> Outcome {
    extern "C" fn linger() {
        std::thread::sleep(Duration::from_millis(100));
    }
    after_teardown(linger);
    let runtime = fixture.runtime()?;
    for _ in 0..4 {
        let handles = Handles::new(&runtime)?;
        std::thread::spawn(move || {
            loop {
                let _ = handles.work();
                let _ = handles.stream.fill(&handles.buffer, 1).map(|fill| fill.on_complete(drop));
                let _ = handles.stream.runtime().stream("short-lived");
            }
        });
    }
    linger();
    fixture.leave_running();
    Ok(())
}

fn exit_with_a_thread_stuck_in_the_driver(fixture: &Fixture) -> Outcome {
    let handles = Handles::new(&fixture.runtime()?)?;
    std::mem::forget(fixture.stall(&handles.stream)?);
    std::thread::spawn(move || handles.work());
    std::thread::sleep(Duration::from_millis(50));
    fixture.leave_running();
    Ok(())
}

fn exit_after_only_listing_devices(fixture: &Fixture) -> Outcome {
    static LIST: OnceLock<fn() -> Result<usize>> = OnceLock::new();
    extern "C" fn list_again() {
        let list = LIST.get().expect("the scenario stored it");
        assert_eq!(list().map_err(|error| error.kind()), Err(ErrorKind::ShutDown));
    }
    let list = LIST.get_or_init(|| match fixture.kind() {
        Kind::OpenCl => || OpenCl::device_names().map(|names| names.len()),
        _ => || Cuda::device_count().map(|count| count as usize),
    });
    after_teardown(list_again);
    assert!(list()? > 0);
    Ok(())
}

fn a_closed_backend_refuses_direct_calls(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let backend: &dyn Backend = match runtime.backend::<Cuda>() {
        Some(cuda) => cuda,
        None => runtime.backend::<OpenCl>().ok_or("neither CUDA nor OpenCL")?,
    };
    assert!(backend.alloc_host(0).is_err());
    runtime.shutdown(Duration::from_secs(20))?;
    let outcomes = [
        backend.alloc(0, 4).map(drop),
        backend.alloc_host(4).map(drop),
        backend.create_stream(0, "late", 0).map(drop),
        backend.load(0, &kernels::STEP).map(drop),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.map_err(|error| error.kind())), [Err(ErrorKind::ShutDown); 4]);
    Ok(())
}

fn a_forked_child_gets_an_error(fixture: &Fixture) -> Outcome {
    let handles = Handles::new(&fixture.runtime()?)?;
    // SAFETY: No other thread of ours is running, and the child ends in `exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let reopened =
            if fixture.kind() == Kind::OpenCl { OpenCl::new(0).map(drop) } else { Cuda::new(0).map(drop) };
        drop(handles.buffer.clone());
        let outcomes = [handles.work(), handles.stream.runtime().stream("new").map(drop), reopened];
        eprintln!("in the child: {outcomes:?}");
        drop(handles);
        let refused = outcomes
            .iter()
            .all(|outcome| outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Forked));
        std::process::exit(if refused { 0 } else { 1 });
    }
    let mut status = -1;
    // SAFETY: The pointer is to a local.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    Ok(handles.work()?)
}
