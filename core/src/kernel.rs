//! Kernels, described once for every backend.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::backend::{Argument, RawKernel, Shape, Signature};
use crate::sync::fresh_id;
use crate::{HostCall, Name, Result};

/// What the simulator runs in a kernel's place.
pub type HostBody = dyn Fn(&HostCall) -> Result<()> + Send + Sync;

/// A kernel, with a form for each backend that it should run on. Cheap to clone.
///
/// A device compiles it at its first launch, or at [`Runtime::load`](crate::Runtime::load).
#[derive(Clone)]
pub struct Kernel {
    id: u64,
    forms: Arc<Forms>,
}

/// What one device made of a kernel.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub raw: RawKernel,
    pub signature: Option<Arc<Signature>>,
}

impl Loaded {
    /// The driver's kernel, if a launch's arguments fit it.
    #[inline(always)]
    pub fn check(&self, kernel: &Kernel, args: &[Argument<'_>], shapes: &[Shape]) -> Result<RawKernel> {
        if let Some(signature) = &self.signature {
            signature.check(kernel.name(), args, shapes)?;
        }
        Ok(self.raw)
    }
}

#[derive(Clone)]
struct Forms {
    name: Name,
    ptx: Option<Cow<'static, str>>,
    opencl: Option<Cow<'static, str>>,
    host: Option<Arc<HostBody>>,
    is_repeatable: bool,
    /// The first runtime that loaded it, and the result. Most programs have no other, and need no look-up.
    first_load: OnceLock<(u64, Loaded)>,
}

impl Kernel {
    /// A kernel whose entry point is called `name`.
    pub fn new(name: impl Into<Name>) -> Self {
        Self {
            id: fresh_id(),
            forms: Arc::new(Forms {
                name: name.into(),
                ptx: None,
                opencl: None,
                host: None,
                is_repeatable: false,
                first_load: OnceLock::new(),
            }),
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Forms)) -> Self {
        let forms = Arc::make_mut(&mut self.forms);
        change(forms);
        forms.first_load.take();
        self.id = fresh_id();
        self
    }

    /// Gives the PTX module that holds the entry point, for CUDA and for the simulator.
    #[must_use]
    pub fn ptx(self, module: impl Into<Cow<'static, str>>) -> Self {
        self.with(|forms| forms.ptx = Some(module.into()))
    }

    /// Gives the OpenCL C source that holds the entry point.
    #[must_use]
    pub fn opencl(self, source: impl Into<Cow<'static, str>>) -> Self {
        self.with(|forms| forms.opencl = Some(source.into()))
    }

    /// Gives a body that the simulator runs instead of the PTX. An error or a panic there is a device fault. With
    /// neither, the simulator checks the order of the kernel's accesses and changes no bytes.
    ///
    /// A body that owns something, such as an `Arc`, is called once per launch. Any other may be called again with other
    /// values in the bytes that the launch says it does not read, to see whether it does.
    #[must_use]
    pub fn host(self, body: impl Fn(&HostCall) -> Result<()> + Send + Sync + 'static) -> Self {
        fn owns_nothing<T>(_: &T) -> bool {
            !std::mem::needs_drop::<T>()
        }
        self.with(|forms| {
            forms.is_repeatable = owns_nothing(&body);
            forms.host = Some(Arc::new(body));
        })
    }

    /// The entry point's name.
    #[inline]
    pub fn name(&self) -> &Name {
        &self.forms.name
    }

    /// The PTX module, if one was given.
    pub fn ptx_source(&self) -> Option<&str> {
        self.forms.ptx.as_deref()
    }

    /// The OpenCL source, if one was given.
    pub fn opencl_source(&self) -> Option<&str> {
        self.forms.opencl.as_deref()
    }

    /// The simulator's body, if one was given.
    pub fn host_body(&self) -> Option<&Arc<HostBody>> {
        self.forms.host.as_ref()
    }

    /// Whether that body may be called more than once for a launch.
    #[doc(hidden)]
    pub fn is_repeatable(&self) -> bool {
        self.forms.is_repeatable
    }

    /// Equal for clones, and different for all else.
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(crate) fn first_load(&self) -> &OnceLock<(u64, Loaded)> {
        &self.forms.first_load
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.name()).finish()
    }
}
