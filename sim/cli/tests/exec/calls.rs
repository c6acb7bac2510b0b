//! Contexts, copies, callbacks and symbols.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::mpsc;

use crate::cuda::*;
use crate::{exec, exec_each};

#[test]
fn copies_and_fills_move_real_bytes() {
    exec(|| {
        let (far, [a, _]) = (start(1).map(|_| alloc(8))[0], start(0));
        let (x, pinned) = (alloc(8), make(|out| unsafe { cuMemHostAlloc(out, 8, 0) }));
        let (managed, mut registered) = (make(|out| unsafe { cuMemAllocManaged(out, 8, 1) }), [0u8; 8]);
        let registered = &raw mut registered;
        ok! {
            cuMemHostRegister_v2(registered.cast(), 8, 0);
            cuMemcpyHtoD_v2(x, b"abcdefgh".as_ptr().cast(), 8);
            cuMemsetD16_v2(x + 2, u16::from_le_bytes(*b"12"), 2);
            cuMemcpyDtoH_v2(pinned, x, 8);
            cuMemcpyAsync(far, pinned as u64, 8, a);
            cuMemcpyDtoDAsync_v2(managed, far, 8, a);
            cuMemsetD2D8Async(managed, 4, b'_', 1, 2, a);
            cuMemcpyDtoHAsync_v2(registered.cast(), managed, 8, a);
            cuStreamSynchronize(a);
        }
        assert_eq!(unsafe { [*registered, *(managed as *const [u8; 8])] }, [*b"_b12_2gh"; 2]);
        let mut corner = [0u8; 4];
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 2,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null_mut(),
            srcDevice: x,
            srcArray: null_mut(),
            srcPitch: 4,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            dstHost: corner.as_mut_ptr().cast(),
            dstDevice: 0,
            dstArray: null_mut(),
            dstPitch: 2,
            WidthInBytes: 2,
            Height: 2,
        };
        ok!(cuMemcpy2D_v2(&copy); cuMemHostUnregister(registered.cast()));
        ok!(cuMemFreeHost(pinned); cuMemFree_v2(managed));
        assert_eq!(&corner, b"12gh");
        let refused =
            unsafe { [cuMemsetD8_v2(x + 1, 0, 8), cuMemsetD32_v2(x + 2, 0, 1), cuMemFree_v2(x + 1)] };
        assert_eq!((refused, download(x)), ([CUDA_ERROR_INVALID_VALUE; 3], *b"ab1212gh"));
    })
    .assert_no_errors(2);
}

#[test]
fn pointers_say_what_they_are() {
    use CUpointer_attribute::{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    let report = exec(|| {
        start(0);
        let describe = |address| {
            let (mut kind, mut len) = (9u32, 9usize);
            let mut attributes = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_SIZE];
            let mut outs = [(&raw mut kind).cast(), (&raw mut len).cast()];
            ok!(cuPointerGetAttributes(2, attributes.as_mut_ptr(), outs.as_mut_ptr(), address));
            (kind, len)
        };
        let (x, pinned) = (alloc(24), make(|out| unsafe { cuMemAllocHost_v2(out, 8) }));
        assert_eq!([x + 23, x + 24, pinned as u64].map(describe), [(2, 24), (0, 0), (1, 8)]);
    });
    report.assert_clean();
    assert_eq!(report.json()["refused"], serde_json::json!([]));
}

#[test]
fn only_an_async_copy_is_warned_of_pageable_memory() {
    let report = exec(|| {
        let ([a, _], x) = (start(0), alloc(1));
        ok!(cuMemcpyHtoDAsync_v2(x, download::<1>(x).as_ptr().cast(), 1, a));
    });
    let findings = report.json()["findings"].take();
    assert!(
        findings[0]["statements"][0].as_str().unwrap().ends_with("HtoDAsync_v2") && findings[1].is_null()
    );
}

#[test]
fn a_plain_memset_is_ordered_with_blocking_streams_only() {
    let reports = exec_each([0, 1], |flags| {
        let (_, x) = (start(0), alloc(4));
        ok!(cuMemsetD8_v2(x, 0, 4); cuMemsetD8Async(x, 1, 4, make(|out| cuStreamCreate(out, flags))));
    });
    assert_eq!(reports.map(|report| report.errors()), [vec![], vec!["race"]]);
}

#[test]
fn contexts_are_per_thread_and_the_last_release_wipes_one() {
    let report = exec(|| {
        let mut out = 0;
        assert_eq!(unsafe { cuMemAlloc_v2(&mut out, 1) }, CUDA_ERROR_NOT_INITIALIZED);
        let ([a, _], x) = (start(0), alloc(4));
        let elsewhere = std::thread::spawn(|| unsafe { cuMemAlloc_v2(&mut 0, 1) });
        assert_eq!(elsewhere.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
        ok!(cuMemsetD8Async(x, 0, 4, a); cuDevicePrimaryCtxRelease_v2(0));
        assert_eq!(unsafe { cuMemAlloc_v2(&mut out, 1) }, CUDA_ERROR_CONTEXT_IS_DESTROYED);
        start(0);
        assert_eq!(unsafe { cuStreamSynchronize(a) }, CUDA_ERROR_INVALID_HANDLE);
    });
    assert_eq!(
        (report.errors(), report.json()["refused"].as_array().unwrap().len()),
        (vec!["use-after-destroy".into()], 4)
    );
}

extern "C" fn call(closure: *mut c_void) {
    unsafe { Box::from_raw(closure.cast::<Box<dyn FnOnce()>>())() };
}

fn host_function(stream: CUstream, closure: impl FnOnce() + Send + 'static) {
    let closure: Box<Box<dyn FnOnce()>> = Box::new(Box::new(closure));
    ok!(cuLaunchHostFunc(stream, Some(call), Box::into_raw(closure).cast()));
}

#[test]
fn a_callback_runs_on_another_thread_holds_its_stream_and_tells_the_host() {
    exec(|| {
        let ([a, b], x) = (start(0), alloc(1));
        let ((release, released), (tell, told)) = (mpsc::channel(), mpsc::channel());
        ok!(cuMemsetD8Async(x, 1, 1, a));
        host_function(a, move || {
            tell.send(()).unwrap();
            released.recv().unwrap()
        });
        told.recv().unwrap();
        ok!(cuMemsetD8Async(x, 2, 1, b); cuStreamSynchronize(b));
        assert_eq!(unsafe { cuStreamQuery(a) }, CUDA_ERROR_NOT_READY);
        release.send(()).unwrap();
        ok!(cuStreamSynchronize(a));
    })
    .assert_clean();
}

#[test]
fn callbacks_run_once_each_and_in_order_whether_the_host_waits_or_polls() {
    exec(|| {
        let ([a, _], (tell, told)) = (start(0), mpsc::channel());
        for round in 0..300 {
            let tell = tell.clone();
            host_function(a, move || tell.send(round).unwrap());
            match round % 3 {
                0 => ok!(cuStreamSynchronize(a)),
                1 => while unsafe { cuStreamQuery(a) } == CUDA_ERROR_NOT_READY {},
                _ => {}
            }
        }
        drop(tell);
        assert!(told.iter().eq(0..300));
    })
    .assert_clean();
}

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
}

#[test]
fn calls_in_a_callback_or_after_exit_are_findings() {
    extern "C" fn late() {
        assert_eq!(unsafe { cuCtxSynchronize() }, CUDA_ERROR_DEINITIALIZED);
    }
    let reports = exec_each([true, false], |in_callback| {
        if in_callback {
            host_function(start(0)[0], || {
                assert_eq!(unsafe { cuCtxSynchronize() }, CUDA_ERROR_NOT_PERMITTED)
            });
            ok!(cuCtxSynchronize());
        } else {
            unsafe { atexit(late) };
            start(0);
        }
    });
    assert_eq!(reports.map(|report| report.errors()), [["call-in-callback"], ["call-after-exit"]]);
}

fn address(name: &CStr, version: i32, flags: u64) -> usize {
    type Lookup = unsafe extern "C" fn(*const std::ffi::c_char, *mut usize, i32, u64, *mut u32) -> CUresult;
    let lookup = unsafe { culib().get::<Lookup>(b"cuGetProcAddress_v2") }.unwrap();
    make(|out| unsafe { lookup(name.as_ptr(), out, version, flags, null_mut()) })
}

#[test]
fn symbols_are_found_by_version_and_unsupported_ones_are_named() {
    let report = exec(|| {
        let symbol = |name: &str| *unsafe { culib().get::<usize>(name.as_bytes()) }.unwrap();
        for (name, version, flags, expected) in [
            (c"cuMemAlloc", 12_000, 0, "cuMemAlloc_v2"),
            (c"cuCtxSynchronize", 12_090, 0, "cuCtxSynchronize"),
            (c"cuCtxSynchronize", 13_000, 0, "cuCtxSynchronize_v2"),
            (c"cuCtxCreate", 12_000, 0, "cuCtxCreate_v3"),
            (c"cuMemcpyHtoD", 12_000, 2, "cuMemcpyHtoD_v2_ptds"),
            (c"cuArrayCreate", 12_000, 0, "cuArrayCreate_v2"),
        ] {
            assert_eq!(address(name, version, flags), symbol(expected), "{expected}");
        }
        assert_eq!(address(c"cuNothing", 12_000, 0), 0);
        start(0);
        assert_eq!(unsafe { cuArrayDestroy(null_mut()) }, CUDA_ERROR_NOT_SUPPORTED);
    });
    report.assert_no_errors(2);
    assert_eq!(report.json()["unsupported"], serde_json::json!(["cuArrayDestroy"]));
}

#[test]
fn each_thread_has_its_own_default_stream() {
    let reports = exec_each([0, 2], |flags| {
        let (_, x) = (start(0), alloc(4));
        let memset: unsafe extern "C" fn(u64, u8, usize) -> CUresult =
            unsafe { std::mem::transmute(address(c"cuMemsetD8", 12_000, flags)) };
        ok!(memset(x, 0, 4));
        let elsewhere = move || {
            start(0);
            ok!(memset(x, 1, 4));
        };
        std::thread::spawn(elsewhere).join().unwrap();
    });
    assert_eq!(reports.map(|report| report.errors()), [vec![], vec!["race"]]);
}

#[test]
fn a_box_is_copied_row_by_row() {
    exec(|| {
        let ([a, _], x) = (start(0), alloc(24));
        let host: [u8; 8] = std::array::from_fn(|at| at as u8 + 1);
        // Zero is no memory type, so the structure is zeroed in place and never made whole before they are set.
        let mut copy = std::mem::MaybeUninit::<CUDA_MEMCPY3D>::zeroed();
        let mut copy = unsafe {
            (&raw mut (*copy.as_mut_ptr()).srcMemoryType).write(CUmemorytype::CU_MEMORYTYPE_HOST);
            (&raw mut (*copy.as_mut_ptr()).dstMemoryType).write(CUmemorytype::CU_MEMORYTYPE_DEVICE);
            copy.assume_init()
        };
        (copy.srcHost, copy.srcPitch, copy.srcHeight) = (host.as_ptr().cast(), 2, 2);
        (copy.dstDevice, copy.dstPitch, copy.dstHeight, copy.dstXInBytes, copy.dstY) = (x, 4, 3, 1, 1);
        (copy.WidthInBytes, copy.Height, copy.Depth) = (2, 2, 2);
        ok!(cuMemsetD8Async(x, 0, 24, a); cuMemcpy3DAsync_v2(&copy, a); cuStreamSynchronize(a));
        assert_eq!(download(x), [0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4, 0, 0, 0, 0, 0, 0, 5, 6, 0, 0, 7, 8, 0]);
    })
    .assert_clean();
}

#[test]
fn a_librarys_kernel_is_checked_on_a_pools_memory() {
    let reports = exec_each([false, true], |ordered| {
        let ([a, b], null) = (start(0), std::ptr::null_mut::<std::ffi::c_void>());
        let pool = make(|out| unsafe { cuDeviceGetDefaultMemPool(out, 0) });
        let x = make(|out| unsafe { cuMemAllocFromPoolAsync(out, 64, pool, a) });
        let image = KERNELS.as_ptr().cast();
        let library = make(|out| unsafe {
            cuLibraryLoadData(out, image, null.cast(), null.cast(), 0, null.cast(), null.cast(), 0)
        });
        let kernel = make(|out| unsafe { cuLibraryGetKernel(out, library, c"scale".as_ptr()) });
        let function = make(|out| unsafe { cuKernelGetFunction(out, kernel) });
        if ordered {
            link(a, b);
        }
        let mut config: CUlaunchConfig = unsafe { std::mem::zeroed() };
        [config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimY, config.blockDimZ] = [1; 5];
        (config.blockDimX, config.hStream) = (16, b);
        let arguments = [alloc(64), x, 0, 16];
        ok!(cuLaunchKernelEx(&config, function, pointers(&arguments).as_mut_ptr(), null.cast()));
    });
    assert_eq!(reports.map(|report| report.errors()), [vec!["use-before-alloc"], vec![]]);
}
