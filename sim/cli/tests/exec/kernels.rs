//! What a launch is taken to touch.

use tidelock::{Grid, Kernel, Runtime};
use tidelock_gpu::Cuda;

use crate::cuda::*;
use crate::{exec, exec_each, exec_with, lost_reader};

#[test]
fn cudarc_loses_a_reader_and_the_same_program_on_tidelock_is_clean() {
    fn on_tidelock() -> tidelock::Result<()> {
        let (runtime, copy) = (Runtime::new(Cuda::new(0)?), Kernel::new("copy").ptx(lost_reader::PTX));
        let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
        let (x, y, z) = (a.upload([0u32])?, a.upload([0u32])?, b.upload([0u32])?);
        for (stream, from, to) in [(&a, &x, &y), (&b, &x, &z), (&b, &z, &x)] {
            unsafe { stream.launch(&copy, Grid::new([1; 3], [1; 3]), (from.read(), to.write())) }?;
        }
        runtime.synchronize()
    }
    let [plain, ordered] =
        exec_each(
            [true, false],
            |plain| if plain { lost_reader::main().unwrap() } else { on_tidelock().unwrap() },
        );
    assert_eq!(plain.errors(), ["race"]);
    let findings = plain.json()["findings"].take();
    let race = findings.as_array().unwrap().iter().find(|finding| finding["kind"] == "race").unwrap();
    let sides = [0, 1]
        .map(|side| ["stream", "mode", "buffer"].map(|key| race["accesses"][side][key].as_str().unwrap()));
    assert_eq!(sides, [["stream.2", "write", "buffer"], ["stream", "read", "buffer"]]);
    ordered.assert_clean();
    assert_eq!((&ordered.json()["launches"], &ordered.json()["unanalysed_launches"]), (&3.into(), &0.into()));
}

#[test]
fn shared_reads_and_separate_parts_of_one_allocation_are_no_race() {
    exec(|| {
        let ([a, b], x, y) = (start(0), alloc(128), alloc(256));
        launch(a, kernel(c"scale"), &[x, y, 0, 16]);
        launch(b, kernel(c"scale"), &[x, y + 64, 0, 16]);
        launch(a, kernel(c"fill_from"), &[y, 32, 16]);
        launch(b, kernel(c"fill_from"), &[y, 48, 16]);
        launch(b, kernel(c"scale"), &[y, x, 0, 0]);
    })
    .assert_clean();
}

#[test]
fn a_store_races_with_a_copy_unless_they_are_ordered() {
    let reports = exec_each([(c"scale", false), (c"stencil", false), (c"scale", true)], |(name, ordered)| {
        let ([a, b], x, y) = (start(0), alloc(64), alloc(64));
        launch(a, kernel(name), &[x, y, 16, 16]);
        if ordered {
            link(a, b);
        }
        ok!(cuMemcpyDtoDAsync_v2(alloc(64), y, 64, b));
    });
    assert_eq!(reports.map(|report| report.errors()), [vec!["race"], vec!["race"], vec![]]);
}

#[test]
fn a_kernel_that_cannot_be_analysed_is_counted_and_gets_lifetime_checks() {
    let reports = exec_with(
        [(false, false), (false, true), (true, false), (true, true)]
            .map(|case| (&["--json", "--no-execute"][..2 - usize::from(case.0)], case)),
        |(is_cubin, frees)| {
            let ([a, b], x, y) = (start(0), alloc(64), alloc(64));
            let cubin = include_bytes!("../../../ptx/tests/scale.cubin");
            let function = if is_cubin { function(cubin, c"scale") } else { kernel(c"scatter") };
            [a, b].into_iter().for_each(|stream| launch(stream, function, &[x, y, 0, 16]));
            if frees {
                ok!(cuMemFreeAsync(y, a));
            }
        },
    );
    for (report, frees) in reports.iter().zip([false, true].iter().cycle()) {
        assert_eq!(report.errors(), ["use-after-free"][..usize::from(*frees)]);
        assert_eq!(report.json()["unanalysed_launches"], 2);
        assert_eq!(
            (&report.json()["unexecuted"][0]["count"], &report.json()["executed_launches"]),
            (&2.into(), &0.into())
        );
    }
}

#[test]
fn annotations_override_the_ptx() {
    let texts = [
        "kernel scat* writes 1[0..64]",
        "kernel scatter writes 1[0..32]\nkernel scale\nkernel scael",
        "kernel scatter writes 1[0..32]",
        "\nkernel k 1",
    ];
    let files = texts.map(|text| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).map(|()| file).unwrap()
    });
    let flags = files.each_ref().map(|file| ["--json", "--annotations", file.path().to_str().unwrap()]);
    let [wide, silenced, narrow, bad] = exec_with(flags.each_ref().map(|flags| (&flags[..], ())), |()| {
        drop(files.iter().map(std::fs::remove_file).collect::<Vec<_>>());
        let ([a, b], x, y, z) = (start(0), alloc(64), alloc(128), alloc(64));
        ok!(cuMemsetD8_v2(x, 0, 64); cuCtxSynchronize());
        for (stream, offset) in [(a, 0), (b, 32)] {
            launch(stream, kernel(c"scatter"), &[x, y + offset]);
            launch(stream, kernel(c"scale"), &[x, z, 0, 16]);
        }
    });
    silenced.assert_clean();
    assert_eq!(silenced.json()["unused_annotations"], serde_json::json!(["scael"]));
    let names = |report: &crate::Report| ["`scatter`", "`scale`"].map(|name| report.text.contains(name));
    assert_eq!((names(&wide), names(&narrow)), ([true, true], [false, true]));
    assert!(bad.status == 2 && bad.text.contains("line 2: expected `reads` or `writes`"), "{}", bad.text);
}

#[test]
fn packed_arguments_and_bad_launches() {
    let report = exec(|| {
        let ([a, b], scale, y) = (start(0), kernel(c"scale"), alloc(64));
        let (packed, len) = ([alloc(64), y, 16 << 32], 24usize);
        let mut extra = [1, packed.as_ptr() as usize, 2, &raw const len as usize, 0];
        let extra = extra.as_mut_ptr().cast();
        let launch = |stream, threads| unsafe {
            cuLaunchKernel(scale, 1, 1, 1, threads, 1, 1, 0, stream, 0 as _, extra)
        };
        assert_eq!([0, 1025].map(|threads| launch(a, threads)), [CUDA_ERROR_INVALID_VALUE; 2]);
        assert_eq!([a, b].map(|stream| launch(stream, 16)), [CUDA_SUCCESS; 2]);
        assert_eq!(
            unsafe { cuModuleLoadData(&mut (0 as _), c"void k() {}".as_ptr().cast()) },
            CUDA_ERROR_INVALID_PTX
        );
    });
    assert_eq!((report.errors(), &report.json()["refused"][0]["count"]), (vec!["race".into()], &2.into()));
}

#[test]
fn static_shared_memory_leaves_less_for_a_launch() {
    exec(|| {
        let ([a, _], sum, arguments) = (start(0), kernel(c"sum"), [0, alloc(4), 0]);
        let launch = |bytes| unsafe {
            cuLaunchKernel(sum, 1, 1, 1, 1, 1, 1, bytes, a, pointers(&arguments).as_mut_ptr(), 0 as _)
        };
        assert_eq!(
            [128, 127].map(|less| launch((48 << 10) - less)),
            [CUDA_SUCCESS, CUDA_ERROR_INVALID_VALUE]
        );
    })
    .assert_no_errors(2);
}
