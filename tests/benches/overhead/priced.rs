//! Whole programs against a driver whose calls cost what a real one's are said to: on tidelock, on cudarc with its event
//! tracking, and as the fewest driver calls that order them.

use std::ffi::{CString, c_void};
use std::ptr::{from_ref, null_mut};
use std::rc::Rc;

use cudarc::driver::{LaunchConfig, PushKernelArg, result, sys};
use cudarc::nvrtc::Ptx;
use tidelock::Grid;
use tidelock_tests::{Outcome, kernels};

use crate::launch::cudarc_context;
use crate::measure::{Bench, Driver, Row, Side, timed};
use crate::programs::{Operation, Program, WORDS, Work};

const LEN: usize = WORDS as usize;

#[derive(Clone, Copy)]
pub enum Peer {
    Cudarc,
    Raw,
}

pub fn row(driver: Driver, program: Program, in_scope: bool, peer: Peer) -> Outcome<Row> {
    let (bench, program) = (Bench::new()?, Rc::new(program));
    let (runtime, operations) = (bench.0.clone(), program.operations());
    let peer = match peer {
        Peer::Cudarc => cudarc(program.clone()),
        Peer::Raw => raw(program.clone()),
    };
    let sides = [ours(bench, program, in_scope)?, peer?].map(|side| side.priced(driver));
    Ok(Row::on_cuda(sides)?.counting(driver, runtime, operations))
}

fn ours(bench: Bench, program: Rc<Program>, in_scope: bool) -> Outcome<Side> {
    let streams = (0..program.streams).map(|_| bench.0.stream("stream")).collect::<Result<Vec<_>, _>>()?;
    let buffers =
        (0..program.buffers).map(|_| streams[0].alloc::<u32>(LEN)).collect::<Result<Vec<_>, _>>()?;
    let (input, output) = (bench.0.host_buffer::<u32>(LEN)?, bench.0.host_buffer::<u32>(LEN)?);
    let mut scope = streams[0].step("step");
    Ok(Side::new(if in_scope { "tidelock, in a step scope" } else { "tidelock" }, move || {
        let (Bench(runtime), kernel) = (&bench, &*kernels::ADD);
        let submit = |&Operation { stream, work }: &Operation| match work {
            Work::Add(indices, len) => {
                let [a, b, sum] = indices.map(|index| &buffers[index]);
                // SAFETY: The kernel uses at most `WORDS` words of each buffer, as declared.
                unsafe {
                    streams[stream].launch(
                        kernel,
                        Grid::linear(WORDS),
                        (a.read(), b.read(), sum.write(), len),
                    )
                }
            }
            Work::Upload(to) => streams[stream].upload_from(&input, &buffers[to]),
            Work::Download(from) => streams[stream].download_to(&buffers[from], &output),
        };
        let time = timed(program.operations(), || {
            for step in &program.steps {
                let (last, rest) = step.split_last().ok_or("a step is empty")?;
                let body = || {
                    rest.iter()
                        .try_for_each(|operation| submit(operation).map(drop))
                        .and_then(|()| submit(last))
                };
                if in_scope { scope.run(body) } else { body() }?.wait()?;
            }
            Ok(())
        })?;
        runtime.synchronize()?;
        Ok(time)
    }))
}

fn cudarc(program: Rc<Program>) -> Outcome<Side> {
    let (context, label) = cudarc_context(true)?;
    let streams = (0..program.streams).map(|_| context.new_stream()).collect::<Result<Vec<_>, _>>()?;
    let mut buffers =
        (0..program.buffers).map(|_| streams[0].alloc_zeros::<u32>(LEN)).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: The words are only copied.
    let (input, mut output) =
        unsafe { (context.alloc_pinned::<u32>(LEN)?, context.alloc_pinned::<u32>(LEN)?) };
    let kernel = context.load_module(Ptx::from_src(kernels::PTX))?.load_function("add")?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
    Ok(Side::new(label, move || {
        let time = timed(program.operations(), || {
            for step in &program.steps {
                for &Operation { stream, work } in step {
                    match work {
                        Work::Add(indices, len) => {
                            let [a, b, sum] = buffers.get_disjoint_mut(indices)?;
                            let mut launch = streams[stream].launch_builder(&kernel);
                            // SAFETY: The kernel uses at most `WORDS` words of each buffer.
                            unsafe { launch.arg(&*a).arg(&*b).arg(sum).arg(&len).launch(config) }?;
                        }
                        Work::Upload(to) => streams[stream].memcpy_htod(&input, &mut buffers[to])?,
                        Work::Download(from) => streams[stream].memcpy_dtoh(&buffers[from], &mut output)?,
                    }
                }
                step.last().map(|last| streams[last.stream].synchronize()).transpose()?;
            }
            Ok(())
        })?;
        context.synchronize()?;
        Ok(time)
    }))
}

/// Its waits and events are worked out before the clock starts.
fn raw(program: Rc<Program>) -> Outcome<Side> {
    let (context, _) = cudarc_context(false)?;
    let streams = (0..program.streams).map(|_| context.new_stream()).collect::<Result<Vec<_>, _>>()?;
    let waits = program.fewest_waits();
    let mut events: Vec<sys::CUevent> = vec![null_mut(); waits.len()];
    for &awaited in waits.iter().flatten() {
        if events[awaited].is_null() {
            events[awaited] = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        }
    }
    let bytes = LEN * size_of::<u32>();
    // SAFETY: The context is current, and the text is a C string. What is made here lasts until the process ends.
    let (buffers, input, output, kernel) = unsafe {
        let buffers =
            (0..program.buffers).map(|_| result::malloc_sync(bytes)).collect::<Result<Vec<_>, _>>()?;
        let module = result::module::load_data(CString::new(kernels::PTX)?.as_ptr().cast())?;
        (
            buffers,
            result::malloc_host(bytes, 0)?,
            result::malloc_host(bytes, 0)?,
            result::module::get_function(module, c"add".into())?,
        )
    };
    // SAFETY: The arguments match the kernel, and the events order every shared use.
    Ok(Side::new("the fewest driver calls", move || unsafe {
        let mut fences = waits.iter().zip(&events);
        let time = timed(program.operations(), || {
            for step in &program.steps {
                let mut on = null_mut();
                for (&Operation { stream, work }, (waits, &event)) in step.iter().zip(&mut fences) {
                    on = streams[stream].cu_stream();
                    waits
                        .iter()
                        .try_for_each(|&awaited| sys::cuStreamWaitEvent(on, events[awaited], 0).result())?;
                    match work {
                        Work::Add(indices, len) => {
                            let [a, b, sum] = indices.map(|index| from_ref(&buffers[index]).cast::<c_void>());
                            let mut args = [a, b, sum, from_ref(&len).cast()];
                            sys::cuLaunchKernel(
                                kernel,
                                1,
                                1,
                                1,
                                256,
                                1,
                                1,
                                0,
                                on,
                                args.as_mut_ptr().cast(),
                                null_mut(),
                            )
                        }
                        Work::Upload(to) => sys::cuMemcpyHtoDAsync_v2(buffers[to], input, bytes, on),
                        Work::Download(from) => sys::cuMemcpyDtoHAsync_v2(output, buffers[from], bytes, on),
                    }
                    .result()?;
                    if !event.is_null() {
                        sys::cuEventRecord(event, on).result()?;
                    }
                }
                sys::cuStreamSynchronize(on).result()?;
            }
            Ok(())
        })?;
        context.synchronize()?;
        Ok(time)
    }))
}
