//! Graphs, captured and built.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::cuda::*;
use crate::{exec, exec_each};

const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;

static CALLS: AtomicU32 = AtomicU32::new(0);

extern "C" fn count(_: *mut c_void) {
    CALLS.fetch_add(1, Ordering::SeqCst);
}

#[test]
fn a_captured_graph_copies_allocates_and_calls_back_at_each_launch() {
    exec(|| {
        let ([a, b], x) = (start(0), alloc(1));
        let source = make(|out| unsafe { cuMemHostAlloc(out, 1, 0) }).cast::<u8>();
        ok!(cuStreamBeginCapture_v2(a, GLOBAL));
        let scratch = make(|out| unsafe { cuMemAllocAsync(out, 1, a) });
        ok!(cuMemcpyHtoDAsync_v2(scratch, source.cast(), 1, a));
        link(a, b);
        ok!(cuMemcpyDtoDAsync_v2(x, scratch, 1, b); cuLaunchHostFunc(b, Some(count), null_mut()));
        link(b, a);
        let graph = make(|out| unsafe { cuStreamEndCapture(a, out) });
        let executable = make(|out| unsafe { cuGraphInstantiateWithFlags(out, graph, 1) });
        ok!(cuGraphDestroy(graph));
        for round in 1..=2 {
            unsafe { *source = round };
            ok!(cuGraphLaunch(executable, b); cuStreamSynchronize(b));
            assert_eq!((download(x), CALLS.load(Ordering::SeqCst)), ([round], round.into()));
        }
        ok!(cuGraphExecDestroy(executable); cuMemFree_v2(scratch));
    })
    .assert_clean();
}

#[test]
fn a_plain_allocation_ruins_a_global_capture() {
    let report = exec(|| {
        let [a, _] = start(0);
        ok!(cuStreamBeginCapture_v2(a, GLOBAL));
        assert_eq!(unsafe { cuMemAlloc_v2(&mut 0, 1) }, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        assert_eq!(unsafe { cuStreamEndCapture(a, &mut null_mut()) }, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    });
    assert_eq!(report.errors(), ["bad-capture"]);
}

#[test]
fn a_built_graph_has_only_the_edges_that_it_was_given() {
    let reports = exec_each([true, false], |has_edge| {
        let ([a, _], x, y) = (start(0), alloc(64), alloc(64));
        let (graph, context) =
            unsafe { (make(|out| cuGraphCreate(out, 0)), make(|out| cuCtxGetCurrent(out))) };
        let (arguments, mut call) = ([x, y, 0, 16], unsafe { std::mem::zeroed::<CUDA_KERNEL_NODE_PARAMS>() });
        let mut pointers = pointers(&arguments);
        (call.func, call.kernelParams) = (kernel(c"scale"), pointers.as_mut_ptr());
        (call.gridDimX, call.gridDimY, call.gridDimZ, call.blockDimX, call.blockDimY, call.blockDimZ) =
            (1, 1, 1, 16, 1, 1);
        let fill =
            CUDA_MEMSET_NODE_PARAMS { dst: x, pitch: 0, value: 7, elementSize: 1, width: 64, height: 1 };
        let reader = make(|out| unsafe { cuGraphAddKernelNode_v2(out, graph, null(), 0, &call) });
        let writer = make(|out| unsafe { cuGraphAddMemsetNode(out, graph, null(), 0, &fill, context) });
        let host = CUDA_HOST_NODE_PARAMS { fn_: Some(count), userData: null_mut() };
        make(|out| unsafe { cuGraphAddHostNode(out, graph, [reader, writer].as_ptr(), 2, &host) });
        ok!(cuGraphAddDependencies_v2(graph, &writer, &reader, null(), has_edge.into()));
        ok!(cuGraphLaunch(make(|out| cuGraphInstantiateWithFlags(out, graph, 0)), a); cuStreamSynchronize(a));
        assert_eq!((download(x), CALLS.load(Ordering::SeqCst)), ([7], 1));
    });
    assert_eq!(reports.map(|report| report.errors()), [vec![], vec!["race"]]);
}
