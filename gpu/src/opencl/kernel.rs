//! Builds kernels and sets their arguments.
//!
//! A kernel object holds its arguments, so only one thread may use it at a time (O32). Each launch borrows one
//! from a pool, and a launch that blocks holds up no other.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{from_ref, null, null_mut};
use std::sync::{Mutex, MutexGuard, PoisonError};

use opencl3::command_queue::enqueue_nd_range_kernel;
use opencl3::kernel::{create_kernel, release_kernel, set_kernel_arg};
use opencl3::program::{
    CL_PROGRAM_BUILD_LOG, build_program, create_program_with_source, get_program_build_info, release_program,
};
use opencl3::types::{cl_context, cl_device_id, cl_event, cl_kernel, cl_mem};
use tidelock::backend::{Argument, Parameter, RawKernel};
use tidelock::{Grid, Kernel, Result};

use super::api::Called;
use super::parts::Parts;
use super::queue::Enqueue;
use super::signature;
use crate::error::{explained, unsupported};
use crate::programs::{Program, Programs};

/// What a `RawKernel` points to.
pub(super) struct Entry {
    program: Program,
    name: CString,
    pub parameters: Vec<Parameter>,
    idle: Mutex<Vec<cl_kernel>>,
}

pub(super) fn load(
    context: cl_context,
    device: cl_device_id,
    programs: &Programs<(), Entry>,
    kernel: &Kernel,
) -> Result<u64> {
    let name: &str = kernel.name();
    let source = kernel.opencl_source().ok_or_else(|| {
        unsupported(format!(
            "kernel `{name}` has no OpenCL source: give it with `Kernel::opencl`",
            name = name.escape_debug()
        ))
    })?;
    let find = |program: Program, (): &(), entry: &CStr| {
        let object = create_kernel(program as _, entry).of("clCreateKernel").map_err(|error| {
            explained(
                error,
                format!("looking for the kernel `{name}` in the source", name = name.escape_debug()),
            )
        })?;
        let parameters = signature::parameters(object, source, name)?;
        Ok(Entry { program, name: entry.into(), parameters, idle: Mutex::new(vec![object]) })
    };
    programs.entry(
        source,
        name,
        |text| build(context, device, &text.to_string_lossy(), name).map(|program| (program, ())),
        find,
    )
}

fn build(context: cl_context, device: cl_device_id, source: &str, name: &str) -> Result<Program> {
    // A length of zero would tell the driver to look for a terminator.
    let source = if source.is_empty() { " " } else { source };
    let program = create_program_with_source(context, &[source]).of("clCreateProgramWithSource")?;
    let Err(error) =
        build_program(program, &[device], c"-cl-kernel-arg-info", None, null_mut()).of("clBuildProgram")
    else {
        return Ok(program as Program);
    };
    let log = get_program_build_info(program, device, CL_PROGRAM_BUILD_LOG).map(String::from);
    // SAFETY: Nothing else has seen the program.
    let _ = unsafe { release_program(program) };
    Err(explained(
        error,
        format!("building `{name}`\n{}", log.unwrap_or_default(), name = name.escape_debug())
            .trim_end()
            .into(),
    ))
}

/// # Safety
///
/// No launch follows. Those in flight keep their own references.
pub(super) unsafe fn unload_all(programs: &Programs<(), Entry>) {
    let (programs, entries) = programs.take();
    // SAFETY: We hold one reference to each.
    unsafe {
        entries.iter().for_each(|entry| entry.idle().drain(..).for_each(|kernel| _ = release_kernel(kernel)));
        programs.into_iter().for_each(|program| _ = release_program(program as _));
    }
}

/// # Safety
///
/// `loaded` came from `load` on the queue's device, and the arguments' memory is live. They are as many as its
/// parameters, since a kernel would keep the rest from its last launch.
pub(super) unsafe fn launch(
    to: Enqueue<'_>,
    loaded: RawKernel,
    grid: Grid,
    args: &[Argument<'_>],
) -> Result<cl_event> {
    // SAFETY: The caller vouches for it.
    let entry = unsafe { Entry::of(loaded) };
    let idle = entry.idle().pop();
    let kernel = idle.map_or_else(|| entry.new_kernel(), Ok)?;
    let Extents { dimensions, global, local } = Extents::of(grid);

    let mut parts = Parts::default();
    // SAFETY: This thread alone has the kernel object. A sub-buffer lasts until its commands end (O16).
    let launched = unsafe {
        let launched = entry.set_arguments(kernel, args, &mut parts).and_then(|()| {
            let (global, local) = (global.as_ptr(), local.as_ptr());
            enqueue_nd_range_kernel(
                to.queue,
                kernel,
                dimensions,
                null(),
                global,
                local,
                to.count(),
                to.waits(),
            )
            .of("clEnqueueNDRangeKernel")
        });
        parts.release();
        launched
    };
    entry.idle().push(kernel);
    launched
}

/// A grid, in OpenCL's terms.
pub(super) struct Extents {
    pub dimensions: u32,
    pub global: [usize; 3],
    pub local: [usize; 3],
}

impl Extents {
    pub(super) fn of(grid: Grid) -> Self {
        let local = grid.threads.map(|threads| threads as usize);
        let global = [0, 1, 2].map(|axis| grid.blocks[axis] as usize * local[axis]);
        let dimensions = global.iter().rposition(|&extent| extent > 1).map_or(1, |axis| axis as u32 + 1);
        Self { dimensions, global, local }
    }
}

impl Entry {
    pub(super) fn new_kernel(&self) -> Result<cl_kernel> {
        create_kernel(self.program as _, &self.name).of("clCreateKernel")
    }

    /// # Safety
    ///
    /// No other thread uses the kernel object, and the arguments' memory is live.
    pub(super) unsafe fn set_arguments(
        &self,
        kernel: cl_kernel,
        args: &[Argument<'_>],
        parts: &mut Parts,
    ) -> Result<()> {
        for (index, arg) in args.iter().enumerate() {
            let memory;
            let (size, value): (_, *const c_void) = match *arg {
                Argument::Scalar(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Argument::Buffer(region, _) => {
                    // SAFETY: The caller vouches for the memory.
                    memory = unsafe { parts.pointer_to(region, args) }?;
                    (size_of::<cl_mem>(), from_ref(&memory).cast())
                }
                _ => {
                    return Err(unsupported("the opencl backend does not know this kind of kernel argument"));
                }
            };
            // SAFETY: The value has `size` bytes, which the call copies.
            unsafe { set_kernel_arg(kernel, index as u32, size, value) }.of("clSetKernelArg").map_err(
                |error| {
                    explained(
                        error,
                        format!(
                            "argument {index} of kernel `{}`",
                            self.name.to_string_lossy().escape_debug()
                        ),
                    )
                },
            )?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// `loaded` came from `load`, and the backend does not close during `'a`.
    pub(super) unsafe fn of<'a>(loaded: RawKernel) -> &'a Self {
        // SAFETY: A loaded entry stays at its address until the backend closes.
        unsafe { &*(loaded.bits() as *const Self) }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<cl_kernel>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
