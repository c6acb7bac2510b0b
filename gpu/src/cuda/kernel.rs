//! Loads and launches kernels. A launch of up to `INLINE_ARGUMENTS` arguments neither allocates nor locks.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{CUdeviceptr, CUfunction, CUfunction_attribute, CUjit_option, CUstream};
use tidelock::backend::{Argument, Parameter, RawKernel};
use tidelock::{Grid, Kernel, Result};

use super::address;
use super::api::cu;
use super::signature::{self, Signatures};
use crate::error::{explained, invalid, unsupported};
use crate::programs::{Program, Programs};

const INLINE_ARGUMENTS: usize = 32;

/// What a `RawKernel` points to.
pub(super) struct Function {
    handle: CUfunction,
    pub parameters: Option<Vec<Parameter>>,
    /// The most dynamic shared memory asked for so far. It starts at zero, because what a kernel gets unasked is
    /// 48 KiB less its static shared memory.
    shared_limit: AtomicU32,
    /// Stops two threads that raise the limit from lowering it again.
    raising: Mutex<()>,
}

/// Resolves the function now, because a lazy load at the first launch may synchronise the context (C68).
///
/// # Safety
///
/// The context that `programs` belongs to is current.
pub(super) unsafe fn load(programs: &Programs<Signatures, Function>, kernel: &Kernel) -> Result<u64> {
    let name: &str = kernel.name();
    let ptx = kernel.ptx_source().ok_or_else(|| {
        unsupported(format!(
            "kernel `{name}` has no PTX, which CUDA needs: give it with `Kernel::ptx`",
            name = name.escape_debug()
        ))
    })?;
    // The driver takes an image with no length, and would follow an ELF header's offsets out of the text.
    if ptx.starts_with('\x7f') || !ptx.contains(".version") {
        return Err(invalid(format!(
            "the PTX of kernel `{name}` is not PTX text, which begins with `.version`",
            name = name.escape_debug()
        )));
    }
    let find = |module: Program, signatures: &Signatures, entry: &CStr| {
        let mut handle = null_mut();
        // SAFETY: The module is loaded in the current context, and the name is a C string.
        unsafe { cu!(cuModuleGetFunction(&mut handle, module as _, entry.as_ptr())) }.map_err(|error| {
            explained(
                error,
                format!("looking for the entry point `{name}` in the PTX", name = name.escape_debug()),
            )
        })?;
        Ok(Function {
            handle,
            parameters: signatures.get(name).cloned(),
            shared_limit: AtomicU32::new(0),
            raising: Mutex::new(()),
        })
    };
    programs.entry(ptx, name, |text| Ok((compile(text, name)?, signature::of_module(ptx))), find)
}

fn compile(ptx: &CStr, name: &str) -> Result<Program> {
    let mut log = vec![0u8; 16 << 10];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    let mut module = null_mut();
    // SAFETY: The text is a C string, and the log is longer than the size that goes with it.
    let loaded = unsafe {
        cu!(cuModuleLoadDataEx(
            &mut module,
            ptx.as_ptr().cast(),
            2,
            options.as_mut_ptr(),
            values.as_mut_ptr()
        ))
    };
    loaded.map(|()| module as Program).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        explained(
            error,
            format!("loading the PTX of `{name}`\n{log}", name = name.escape_debug()).trim_end().into(),
        )
    })
}

/// # Safety
///
/// `loaded` came from `load` on the current context, which is the stream's.
#[inline]
pub(super) unsafe fn launch(
    stream: CUstream,
    loaded: RawKernel,
    grid: &Grid,
    args: &[Argument<'_>],
) -> Result<()> {
    let Grid { blocks: [x, y, z], threads: [width, height, depth], shared_bytes, .. } = *grid;
    // SAFETY: Each parameter has a pointer to its value, which the call copies (C69). Whoever submitted the
    // launch vouched for what the kernel does.
    unsafe {
        with_arguments(
            loaded,
            grid,
            args,
            #[inline(always)]
            |handle, pointers| {
                cu!(cuLaunchKernel(
                    handle,
                    x,
                    y,
                    z,
                    width,
                    height,
                    depth,
                    shared_bytes,
                    stream,
                    pointers,
                    null_mut()
                ))
            },
        )
    }
}

/// Readies a kernel for a launch, and gives `call` its handle and a pointer to each argument's value.
///
/// # Safety
///
/// `loaded` came from `load` on the current context.
#[inline(always)]
pub(super) unsafe fn with_arguments(
    loaded: RawKernel,
    grid: &Grid,
    args: &[Argument<'_>],
    call: impl FnOnce(CUfunction, *mut *mut c_void) -> Result<()>,
) -> Result<()> {
    // SAFETY: The caller vouches for it.
    let function = unsafe { Function::of(loaded) };
    if grid.shared_bytes > function.shared_limit.load(Ordering::Acquire) {
        function.allow_shared(grid.shared_bytes)?;
    }

    let mut inline_addresses = [MaybeUninit::<CUdeviceptr>::uninit(); INLINE_ARGUMENTS];
    let mut inline_pointers = [MaybeUninit::<*const c_void>::uninit(); INLINE_ARGUMENTS];
    let mut spilled;
    let (addresses, pointers) = if args.len() <= INLINE_ARGUMENTS {
        (&mut inline_addresses[..], &mut inline_pointers[..])
    } else {
        spilled = (Box::new_uninit_slice(args.len()), Box::new_uninit_slice(args.len()));
        (&mut *spilled.0, &mut *spilled.1)
    };
    for ((arg, slot), pointer) in args.iter().zip(addresses).zip(&mut *pointers) {
        pointer.write(match *arg {
            Argument::Buffer(region, _) => std::ptr::from_ref(slot.write(address(region))).cast(),
            Argument::Scalar(bytes) => bytes.as_ptr().cast(),
            _ => return Err(unsupported("the cuda backend does not know this kind of kernel argument")),
        });
    }
    call(function.handle, pointers.as_mut_ptr().cast())
}

impl Function {
    /// # Safety
    ///
    /// `loaded` came from `load`, and the backend does not close during `'a`.
    #[inline]
    pub(super) unsafe fn of<'a>(loaded: RawKernel) -> &'a Self {
        // SAFETY: A loaded function stays at its address until the backend closes.
        unsafe { &*(loaded.bits() as *const Self) }
    }

    #[cold]
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let _raising = self.raising.lock().unwrap_or_else(PoisonError::into_inner);
        if bytes > self.shared_limit.load(Ordering::Acquire) {
            let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: The function's module is loaded.
            unsafe {
                cu!(cuFuncSetAttribute(self.handle, attribute, bytes.try_into().unwrap_or(c_int::MAX)))
            }
            .map_err(|error| explained(error, format!("asking for {bytes} bytes of shared memory")))?;
            self.shared_limit.store(bytes, Ordering::Release);
        }
        Ok(())
    }
}
