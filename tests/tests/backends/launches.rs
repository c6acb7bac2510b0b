//! Unusual kernels and launches. One that cannot be built or called says why, and leaves the stream usable.

use tidelock::{Arg, AsArg, ErrorKind, Grid, Kernel};
use tidelock_gpu::DriverError;
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario, standin};

use crate::assert_fails;

const REAL: &[Kind] = &[Kind::OpenCl, Kind::StandIn, Kind::Gpu];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(a_kernel_that_cannot_be_loaded).on(REAL),
        scenario!(a_build_error_carries_the_compilers_log).on(REAL),
        scenario!(wrong_arguments_are_refused_at_the_call).on(REAL),
        scenario!(opencl_checks_elements_and_lets_a_plain_pointer_be_read).on(&[Kind::OpenCl]),
        scenario!(opencl_accepts_what_only_looks_wrong).on(&[Kind::OpenCl]),
        scenario!(forty_arguments_reach_the_kernel).on(REAL),
        scenario!(only_ptx_text_reaches_the_driver).on(Kind::CUDA),
        scenario!(static_shared_memory_counts_against_the_limit).on(Kind::CUDA),
        scenario!(a_launch_may_ask_for_much_shared_memory).on(Kind::CUDA),
    ]
}

fn a_kernel_that_cannot_be_loaded(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let named = |name| Kernel::new(name).ptx(kernels::PTX).opencl(kernels::SOURCE);
    assert_fails(runtime.load(&Kernel::new("bare")), ErrorKind::Unsupported, "kernel `bare` has no");
    assert_fails(runtime.load(&named("absent")), ErrorKind::Driver, "`absent`");
    assert_fails(runtime.load(&named("a\0b")), ErrorKind::InvalidArgument, "NUL");
    let terminated = |text| format!("{text}\0");
    Ok(runtime.load(&Kernel::new("add").ptx(terminated(kernels::PTX)).opencl(terminated(kernels::SOURCE)))?)
}

fn a_build_error_carries_the_compilers_log(fixture: &Fixture) -> Outcome {
    let broken = Kernel::new("add")
        .ptx(kernels::PTX.replace("ret;", "misspelt;"))
        .opencl("__kernel void add() { misspelt; }");
    let error = fixture.runtime()?.load(&broken).expect_err("it cannot be built");
    assert!(error.downcast_ref::<DriverError>().is_some_and(|cause| cause.code() != 0));
    assert_fails(Err::<(), _>(error), ErrorKind::Driver, "misspelt");
    Ok(())
}

fn wrong_arguments_are_refused_at_the_call(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let (stream, grid) = (runtime.stream("stream")?, Grid::linear(1));
    let x = stream.upload([1u32])?;
    let (written, read, one) = (Arg::from(x.write()), Arg::from(x.read()), 1u32.as_arg());
    let wrong: [(&[Arg<'_>], &str); 7] = [
        (&[written, one], "kernel `step_in_place` takes 4 arguments, and the launch passed 2"),
        (&[written, one, one, one, one], "and the launch passed 5"),
        (&[written, one, 2u64.as_arg(), one], "takes 4 bytes, and the launch passed 8"),
        (&[written, one, 2f32.as_arg(), one], "was passed a 32-bit float"),
        (&[written, one, read, one], "takes a value, and the launch passed a buffer"),
        (&[one, one, one, one], "argument 0 of kernel `step_in_place`"),
        (&[read, one, one, one], "is written by the kernel, and the launch declared `read()`"),
    ];
    let before = runtime.stats().operations;
    for (args, message) in wrong {
        // SAFETY: The launch is refused.
        assert_fails(
            unsafe { stream.launch(&kernels::STEP, grid, args) },
            ErrorKind::InvalidArgument,
            message,
        );
    }
    assert_eq!(runtime.stats().operations, before);
    // SAFETY: These are the kernel's arguments, since signedness changes no bits.
    unsafe { stream.launch(&kernels::STEP, grid, (x.write(), 1i32, 2i32, 3i32)) }?;
    assert_eq!(stream.download(&x)?.wait()?, [5]);
    Ok(stream.synchronize()?)
}

fn opencl_accepts_what_only_looks_wrong(fixture: &Fixture) -> Outcome {
    let source = "typedef struct { float red; } image_pixel;
                  kernel void move(global image_pixel *x, global float *y, int clear) {
                      y[0] = x[0].red;
                      if (clear) x[0].red = 0;
                  }";
    let (kernel, stream) = (Kernel::new("move").opencl(source), fixture.runtime()?.stream("stream")?);
    let (x, y, grid) = (stream.upload([2f32])?, stream.upload([0f32])?, Grid::new([1; 3], [1; 3]));
    x.freeze()?;
    // SAFETY: With `clear` off, the kernel reads one float and writes one.
    unsafe { stream.launch(&kernel, grid, (x.read().unchecked(), y.write(), 0)) }?;
    assert_eq!(stream.download(&y)?.wait()?, [2.0]);
    Ok(())
}

fn opencl_checks_elements_and_lets_a_plain_pointer_be_read(fixture: &Fixture) -> Outcome {
    let source = "kernel void scale(global float *x, global float4 *y, float by) { y[0].x = x[0] * by; }
                  kernel void shared(local float *tile) { tile[0] = 1; }";
    let [scale, shared] = ["scale", "shared"].map(|name| Kernel::new(name).opencl(source));
    let (stream, grid) = (fixture.runtime()?.stream("stream")?, Grid::new([1; 3], [1; 3]));
    let (x, y) = (stream.upload([2f32])?, stream.upload([0f32; 4])?);
    let (bits, doubles) = (stream.upload([3f32.to_bits()])?, stream.upload([0f64; 2])?);
    // SAFETY: The launches that are not refused pass four bytes to read, sixteen to write and a float.
    unsafe {
        let refused = [
            (
                stream.launch(&scale, grid, (x.read(), y.write(), 2u32)),
                "(`float by`) was passed a 32-bit integer",
            ),
            (stream.launch(&scale, grid, (bits.read(), y.write(), 2f32)), "a buffer of 32-bit integers"),
            (stream.launch(&scale, grid, (x.read(), doubles.write(), 2f32)), "a buffer of 64-bit floats"),
            (
                stream.launch(&scale, grid, (x.read(), y.read(), 2f32)),
                "(`float4* y`) is written by the kernel",
            ),
            (
                stream.launch(&scale, grid, (1usize, y.write(), 2f32)),
                "takes a buffer, and the launch passed a value",
            ),
            (stream.launch(&shared, grid, (y.write(),)), "a launch cannot pass"),
        ];
        refused
            .into_iter()
            .for_each(|(launch, message)| assert_fails(launch, ErrorKind::InvalidArgument, message));
        stream.launch(&scale, grid, (x.read(), y.write(), 2f32))?;
        assert_eq!(stream.download(&y)?.wait()?[0], 4.0);
        stream.launch(&scale, grid, (bits.read().unchecked(), y.write(), 2f32))?;
    }
    assert_eq!(stream.download(&y)?.wait()?[0], 6.0);
    Ok(())
}

fn forty_arguments_reach_the_kernel(fixture: &Fixture) -> Outcome {
    let list = |item: fn(u32) -> String| (1..40).map(item).collect::<String>();
    let ptx = format!(
        ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry wide(.param .u64 out{}) {{\n\
         .reg .b64 %out;\n.reg .b32 %word;\nld.param.u64 %out, [out];\n{}ret;\n}}\n",
        list(|i| format!(", .param .u32 p{i}")),
        list(|i| format!("ld.param.u32 %word, [p{i}];\nst.u32 [%out+{}], %word;\n", 4 * (i - 1))),
    );
    let source = format!(
        "__kernel void wide(__global uint *out{}) {{ {} }}",
        list(|i| format!(", uint p{i}")),
        list(|i| format!("out[{i} - 1] = p{i};")),
    );
    let kernel = Kernel::new("wide").ptx(ptx).opencl(source).host(|call| {
        (1..40).try_for_each(|i| {
            call.scalar(i).and_then(|word| call.write::<u32>(0).map(|mut out| out[i - 1] = word))
        })
    });
    if fixture.kind() == Kind::StandIn {
        standin::register(&kernel, |_| {
            [vec![standin::Param::Writes(39)], vec![standin::Param::Word; 39]].concat()
        });
    }
    let stream = fixture.runtime()?.stream("stream")?;
    let (out, words) = (stream.alloc::<u32>(39)?, (101..140).collect::<Vec<u32>>());
    let args: Vec<Arg<'_>> =
        [Arg::from(out.overwrite())].into_iter().chain(words.iter().map(AsArg::as_arg)).collect();
    // SAFETY: The arguments are the kernel's.
    unsafe { stream.launch(&kernel, Grid::new([1; 3], [1; 3]), &args[..]) }?;
    assert_eq!(stream.download(&out)?.wait()?, words);
    Ok(())
}

fn only_ptx_text_reaches_the_driver(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    for text in ["", "\x7fELF .version"] {
        assert_fails(runtime.load(&Kernel::new("add").ptx(text)), ErrorKind::InvalidArgument, "not PTX text");
    }
    Ok(())
}

/// Neither kind passes 48 KiB alone. Only a real driver adds them up.
fn static_shared_memory_counts_against_the_limit(fixture: &Fixture) -> Outcome {
    let kernel = Kernel::new("tiled").ptx(
        ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry tiled() {\n\
         .shared .align 4 .b8 tile[16384];\n.reg .b32 %word;\nmov.u32 %word, %tid.x;\n\
         st.volatile.shared.u32 [tile], %word;\nret;\n}\n",
    );
    let grid = Grid::new([1; 3], [1; 3]).with_shared_bytes(40 << 10);
    // SAFETY: The kernel takes no arguments.
    Ok(unsafe { fixture.runtime()?.stream("stream")?.launch(&kernel, grid, ()) }?.wait()?)
}

/// CUDA refuses more than 48 KiB unless the kernel has been given leave.
fn a_launch_may_ask_for_much_shared_memory(fixture: &Fixture) -> Outcome {
    let stream = fixture.runtime()?.stream("stream")?;
    // SAFETY: The kernel takes no arguments.
    let launch =
        |bytes| unsafe { stream.launch(&kernels::NOTHING, Grid::linear(1).with_shared_bytes(bytes), ()) };
    launch(64 << 10)?.wait()?;
    launch(50 << 10)?.wait()?;
    assert_fails(launch(1 << 30)?.wait(), ErrorKind::Driver, "bytes of shared memory");
    Ok(())
}
