//! P13: a device that is only presumed lost keeps its memory until an event shows that its work has ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use tidelock::backend::{Backend, Region};
use tidelock::{ErrorKind, Runtime};
use tidelock_sim::{Schedule, Sim};

use crate::hooked::{Call, Hooked};
use crate::{assert_clean, streams, touch};

fn hooked() -> (Hooked, Runtime) {
    let backend = Hooked::over(Sim::builder(1).schedule(Schedule::Lazy).single_threaded(true).build());
    (backend.clone(), Runtime::new(backend))
}

#[test]
fn p13_memory_outlives_a_presumed_loss() {
    for (call, kind) in [
        (Call::Record, ErrorKind::OutOfMemory),
        (Call::Record, ErrorKind::Busy),
        (Call::Query, ErrorKind::Driver),
    ] {
        let (backend, runtime) = hooked();
        let ([a], released) = (streams(&runtime), Arc::new(AtomicBool::new(false)));
        let (theirs, sim, flag) =
            (backend.sim.alloc(0, 1024).unwrap(), backend.sim.clone(), released.clone());
        let release = move |memory| {
            flag.store(true, SeqCst);
            // SAFETY: The runtime says that every use has finished.
            unsafe { sim.free(memory) }
        };
        // SAFETY: The memory is live, and nothing else uses it.
        let imported = unsafe { a.import::<u32, _>(Region::new(theirs, 0, 1024), theirs, release) }.unwrap();
        let (pooled, target) = (a.alloc::<u32>(256).unwrap(), a.alloc::<u32>(256).unwrap());
        [&imported, &pooled].into_iter().for_each(|buffer| drop(a.fill(buffer, 1).unwrap()));

        backend.refuse_all(call, kind);
        let error =
            runtime.stream("b").unwrap().copy(&pooled, &target).and_then(|copy| copy.wait()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::DeviceLost && error.to_string().contains("memory is held"),
            "{error:?}"
        );
        drop((imported, pooled, target));
        assert_eq!((runtime.trim().unwrap(), released.load(SeqCst)), (0, false));
        assert!(runtime.shutdown(Duration::from_secs(1)).is_err());
        assert_eq!((backend.sim.driver().counts().frees, released.load(SeqCst)), (0, false));

        backend.before(call, |_| Ok(()));
        runtime.shutdown(Duration::MAX).unwrap();
        assert_eq!((backend.sim.driver().counts().live_allocations, released.load(SeqCst)), (0, true));
        assert_clean(&backend.sim);
    }
}

/// The writer's wait for the reader never reaches the driver, so the end of the writer's stream proves nothing.
#[test]
fn a_wait_that_was_refused_vouches_for_nothing() {
    let (backend, runtime) = hooked();
    let [reader, writer] = streams(&runtime);
    let x = reader.alloc::<u32>(1).unwrap();
    let mut stall = None;
    reader
        .op("stall")
        .run(|context| backend.sim.stall(context.raw_stream()).map(|made| stall = Some(made)))
        .unwrap();
    touch(reader.op("read"), &[x.read()]).is_done().unwrap();
    backend.refuse_all(Call::Submit, ErrorKind::Driver);
    assert!(writer.fill(&x, 1).unwrap().wait().is_err());
    backend.before(Call::Submit, |_| Ok(()));
    drop(x);
    assert_eq!(runtime.trim().unwrap(), 0);
    assert_eq!(runtime.shutdown(Duration::from_secs(1)).unwrap_err().kind(), ErrorKind::Timeout);
    drop(stall);
    runtime.shutdown(Duration::MAX).unwrap();
    assert_clean(&backend.sim);
}

#[test]
fn a_panic_in_the_backend_is_an_error_and_the_stream_goes_on() {
    let (backend, runtime) = hooked();
    let [stream] = streams(&runtime);
    let panic = |_: &Hooked| std::panic::resume_unwind(Box::new("in the backend"));
    backend.before(Call::Alloc, panic);
    assert_eq!(stream.alloc::<u32>(1).unwrap_err().kind(), ErrorKind::Panicked);
    let x = stream.alloc::<u32>(1).unwrap();
    backend.before(Call::Upload, panic);
    assert_eq!(stream.upload_to([1], &x).unwrap().wait().unwrap_err().kind(), ErrorKind::Panicked);
    stream.upload_to([2], &x).unwrap();
    assert_eq!(stream.download(&x).unwrap().wait().unwrap(), [2]);
    runtime.shutdown(Duration::MAX).unwrap();
}
