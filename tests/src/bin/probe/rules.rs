//! Asks a real GPU about the driver rules that no document confirms, and prints what it saw.
//!
//! Each probe runs in a process of its own, since some of them ruin their context. A kernel that spins until the
//! host sets a flag holds a stream, so "blocked" means that a call did not return until the flag was set.

use std::ffi::c_void;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg, result, sys};
use cudarc::nvrtc::Ptx;
use tidelock::backend::Backend;
use tidelock_gpu::Cuda;
use tidelock_tests::{Outcome, kernels};

type Probe = fn(&Gpu) -> Outcome;

const PROBES: &[(&str, &str, Probe)] = &[
    ("C20", "does one blocked host function hold up another stream's?", host_functions),
    ("C28", "which pageable uploads return while their stream is busy?", pageable_uploads),
    ("C35", "do frees wait for unrelated work?", frees),
    ("C45", "what still works after a sticky error?", sticky_error),
    ("C58", "which calls on another thread spoil a capture in global mode?", unsafe_calls),
    ("C67", "how many launches fit behind a stalled stream?", queue_depth),
    (
        "C71",
        "is the default stream's wait for an unrecorded event a barrier between blocking streams?",
        empty_wait,
    ),
    ("C72", "does a wait for an idle blocking stream cover the default stream's earlier work?", idle_sync),
];

/// How long a call has before it counts as blocked.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn run() -> Outcome {
    let card = Cuda::new(0)?.devices().remove(0).name;
    if let Some(wanted) = std::env::args().nth(1) {
        let (.., probe) =
            PROBES.iter().find(|(rule, ..)| *rule == wanted).ok_or("there is no probe for that rule")?;
        return probe(&Gpu::new()?);
    }
    let mut version = 0;
    // SAFETY: The driver has started, and the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    println!("card: {card}\ndriver: CUDA {}.{}", version / 1000, version % 1000 / 10);
    let mut failed = false;
    for (rule, question, _) in PROBES {
        println!("{rule}: {question}");
        failed |= !Command::new(std::env::current_exe()?).arg(rule).status()?.success();
    }
    if failed { Err("a probe did not finish".into()) } else { Ok(()) }
}

struct Gpu {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    spin: CudaFunction,
    nothing: CudaFunction,
}

impl Gpu {
    fn new() -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        let module = context.load_module(Ptx::from_src(kernels::PTX))?;
        let (spin, nothing) = (module.load_function("spin")?, module.load_function("nothing")?);
        Ok(Self { stream: context.new_stream()?, context, spin, nothing })
    }

    /// Launches one thread of `spin` on the flag at this address, or else of `nothing`.
    fn launch(&self, stream: &CudaStream, flag: Option<u64>) -> Outcome {
        let mut launch = stream.launch_builder(if flag.is_some() { &self.spin } else { &self.nothing });
        flag.iter().for_each(|flag| _ = launch.arg(flag));
        // SAFETY: The arguments are the kernel's, and it only reads.
        unsafe {
            launch.launch(LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 })
        }?;
        Ok(())
    }

    /// Runs `call` on another thread while the stream is stalled. `look` runs just before the stall ends, and is
    /// told whether the call has returned.
    fn while_stalled(&self, call: impl FnOnce() -> Outcome + Send, look: impl FnOnce(bool)) -> Outcome {
        // SAFETY: The flag is never freed.
        let flag =
            unsafe { AtomicU32::from_ptr(result::malloc_host(4, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast()) };
        flag.store(0, SeqCst);
        self.launch(&self.stream, Some(flag.as_ptr() as u64))?;
        let (returned, watch) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let caller = scope.spawn(|| {
                let _returned = returned;
                self.context.bind_to_thread()?;
                call()
            });
            look(watch.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Disconnected));
            flag.store(1, SeqCst);
            caller.join().map_err(|_| "the call panicked")?
        })?;
        Ok(self.stream.synchronize()?)
    }

    fn report_blocking(&self, what: &str, call: impl FnOnce() -> sys::CUresult + Send) -> Outcome {
        let report = |returned| println!("  {what}: {}", if returned { "returned" } else { "blocked" });
        self.while_stalled(|| Ok(call().result()?), report)
    }
}

fn host_functions(gpu: &Gpu) -> Outcome {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static RELEASED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn block(_: *mut c_void) {
        STARTED.fetch_add(1, SeqCst);
        while RELEASED.load(SeqCst) == 0 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    let streams = (0..4).map(|_| gpu.context.new_stream()).collect::<Result<Vec<_>, _>>()?;
    for stream in &streams {
        // SAFETY: The function ignores its argument and calls no driver.
        unsafe { sys::cuLaunchHostFunc(stream.cu_stream(), Some(block), null_mut()) }.result()?;
    }
    std::thread::sleep(PATIENCE);
    println!("  running at once: {} of {}", STARTED.load(SeqCst), streams.len());
    RELEASED.store(1, SeqCst);
    Ok(gpu.context.synchronize()?)
}

fn pageable_uploads(gpu: &Gpu) -> Outcome {
    let source = vec![1u8; 64 << 20];
    // SAFETY: Both sides outlive every copy.
    unsafe {
        let target = result::malloc_sync(source.len())?;
        [4, 64, 128, 1 << 10, 4 << 10, 64 << 10].into_iter().try_for_each(|kib: usize| {
            let upload = || {
                sys::cuMemcpyHtoDAsync_v2(target, source.as_ptr().cast(), kib << 10, gpu.stream.cu_stream())
            };
            gpu.report_blocking(&format!("{kib} KiB"), upload)
        })
    }
}

fn frees(gpu: &Gpu) -> Outcome {
    let (mut ordinary, ptx) = (vec![0u8; 1 << 20], std::ffi::CString::new(kernels::PTX)?);
    // SAFETY: Each object is made here, never used, and released once.
    unsafe {
        let (device, pinned) = (result::malloc_sync(64 << 20)?, result::malloc_host(64 << 20, 0)? as usize);
        let (module, registered) =
            (result::module::load_data(ptx.as_ptr().cast())? as usize, ordinary.as_mut_ptr() as usize);
        sys::cuMemHostRegister_v2(registered as _, ordinary.len(), 0).result()?;
        gpu.report_blocking("cuMemFree", || sys::cuMemFree_v2(device))?;
        gpu.report_blocking("cuMemFreeHost", || sys::cuMemFreeHost(pinned as _))?;
        gpu.report_blocking("cuMemHostUnregister", || sys::cuMemHostUnregister(registered as _))?;
        gpu.report_blocking("cuModuleUnload", || sys::cuModuleUnload(module as _))
    }
}

fn sticky_error(gpu: &Gpu) -> Outcome {
    let finished = std::mem::ManuallyDrop::new(gpu.stream.record_event(None)?);
    finished.synchronize()?;
    // SAFETY: The kernel's fault is confined to this process's context, and each object is released once.
    unsafe {
        let (memory, mut unused) = (result::malloc_sync(256)?, 0);
        println!("  a huge allocation: {:?}", sys::cuMemAlloc_v2(&mut unused, 1 << 50));
        println!("  an empty allocation: {:?}", sys::cuMemAlloc_v2(&mut unused, 0));
        println!("  the context after those: {:?}", sys::cuCtxSynchronize());
        gpu.launch(&gpu.stream, Some(8))?;
        println!("  a kernel that reads address 8: {:?}", sys::cuCtxSynchronize());
        println!("  then, a query of a finished event: {:?}", sys::cuEventQuery(finished.cu_event()));
        println!("  then, cuEventDestroy: {:?}", sys::cuEventDestroy_v2(finished.cu_event()));
        println!("  then, cuMemFree: {:?}", sys::cuMemFree_v2(memory));
    }
    Ok(())
}

fn unsafe_calls(gpu: &Gpu) -> Outcome {
    use sys::CUstreamCaptureMode::{
        CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
    };
    let event = gpu.context.new_stream()?.record_event(None)?;
    for (label, mode) in [("default", GLOBAL), ("relaxed", RELAXED)] {
        // SAFETY: The handles are live, the pointers are to locals, and the memory is freed at most once.
        unsafe {
            let memory = result::malloc_sync(64 << 20)?;
            let calls: [(&str, &(dyn Fn() -> sys::CUresult + Sync)); 4] = [
                ("cuEventQuery", &|| sys::cuEventQuery(event.cu_event())),
                ("cuEventSynchronize", &|| sys::cuEventSynchronize(event.cu_event())),
                ("cuMemAlloc", &|| sys::cuMemAlloc_v2(&mut 0, 64 << 20)),
                ("cuMemFree", &|| sys::cuMemFree_v2(memory)),
            ];
            for (name, call) in calls {
                gpu.stream.begin_capture(GLOBAL)?;
                gpu.launch(&gpu.stream, None)?;
                let other_thread = || -> Outcome<_> {
                    gpu.context.bind_to_thread()?;
                    sys::cuThreadExchangeStreamCaptureMode(&mut { mode }).result()?;
                    Ok(call())
                };
                let status =
                    std::thread::scope(|scope| scope.spawn(other_thread).join()).map_err(|_| "a panic")??;
                let ended = sys::cuStreamEndCapture(gpu.stream.cu_stream(), &mut null_mut());
                println!("  {name} from a {label} thread: {status:?}; the capture: {ended:?}");
            }
        }
    }
    Ok(())
}

fn queue_depth(gpu: &Gpu) -> Outcome {
    const MOST: usize = 50_000;
    let launched = AtomicUsize::new(0);
    let fill = || {
        (0..MOST).try_for_each(|_| gpu.launch(&gpu.stream, None).map(|()| _ = launched.fetch_add(1, SeqCst)))
    };
    gpu.while_stalled(fill, |_| {
        let count = launched.load(SeqCst);
        std::thread::sleep(PATIENCE);
        let stuck = count < MOST && launched.load(SeqCst) == count;
        println!(
            "  {count} launches, and then the caller {}",
            if stuck { "blocked" } else { "had not blocked" }
        );
    })
}

/// Stalls the default stream, or the first of two blocking streams. Reports whether a launch on the second, or with
/// `is_idle` just a wait for it, is held up. The simulator takes it that neither is.
fn behind_a_stall(gpu: &Gpu, is_idle: bool) -> Outcome {
    // SAFETY: The handles are live until the process ends, the pointers are to locals, and the flag is never freed.
    unsafe {
        let blocking =
            || result::stream::create(result::stream::StreamKind::Default).map(|stream| stream as usize);
        let (first, second, byte) = (blocking()?, blocking()?, result::malloc_sync(1)?);
        let (legacy, unrecorded) = (gpu.context.default_stream(), gpu.context.new_event(None)?);
        // The stalled stream is not blocking, so an event carries the stall over to one that is.
        let call = || {
            let stall = gpu.stream.record_event(None)?;
            let stalled = if is_idle { legacy.cu_stream() } else { first as _ };
            sys::cuStreamWaitEvent(stalled, stall.cu_event(), 0).result()?;
            if !is_idle {
                sys::cuStreamWaitEvent(legacy.cu_stream(), unrecorded.cu_event(), 0).result()?;
                sys::cuMemsetD8Async(byte, 0, 1, second as _).result()?;
            }
            Ok(sys::cuStreamSynchronize(second as _).result()?)
        };
        gpu.while_stalled(call, |returned| {
            println!("  {}", if returned { "no, as the simulator has it" } else { "yes" })
        })
    }
}

fn empty_wait(gpu: &Gpu) -> Outcome {
    behind_a_stall(gpu, false)
}

fn idle_sync(gpu: &Gpu) -> Outcome {
    behind_a_stall(gpu, true)
}
