//! cudarc objects that borrow ours. They own nothing, so dropping them calls no driver.
//!
//! Safe code can clone their `Arc`s and keep them. A driver object whose wrapper is still shared when its turn
//! comes is never released.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUstream};
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use tidelock::Result;

use super::api;

/// Never dropped: cudarc would destroy the context.
type Borrowed = OnceLock<ManuallyDrop<Arc<CudaContext>>>;

#[derive(Default)]
pub(super) struct ContextWrapper {
    tracked: Borrowed,
    untracked: Borrowed,
}

impl ContextWrapper {
    /// As cudarc makes it.
    ///
    /// # Safety
    ///
    /// `context` is current, is on `device`, and is kept while the wrapper is shared.
    pub(super) unsafe fn tracked(&self, device: CUdevice, context: CUcontext) -> Result<&Arc<CudaContext>> {
        // SAFETY: The caller's duties are the same.
        unsafe { borrow(&self.tracked, device, context, true) }
    }

    /// With event tracking off, for what tidelock orders itself.
    ///
    /// # Safety
    ///
    /// As for `tracked`, and only unsafe functions pass it on to the user.
    pub(super) unsafe fn untracked(&self, device: CUdevice, context: CUcontext) -> Result<&Arc<CudaContext>> {
        // SAFETY: The caller's duties are the same.
        unsafe { borrow(&self.untracked, device, context, false) }
    }

    pub(super) fn is_shared(&self) -> bool {
        [&self.tracked, &self.untracked]
            .into_iter()
            .filter_map(OnceLock::get)
            .any(|wrapper| is_shared(wrapper))
    }
}

/// # Safety
///
/// As for `ContextWrapper::tracked` or `untracked`.
unsafe fn borrow(
    place: &Borrowed,
    device: CUdevice,
    context: CUcontext,
    tracked: bool,
) -> Result<&Arc<CudaContext>> {
    if let Some(wrapper) = place.get() {
        return Ok(wrapper);
    }
    // SAFETY: The caller vouches for the handles. cudarc destroys the context if binding it fails, which it cannot
    // while the context is current.
    let wrapper = unsafe { CudaContext::from_raw_context(device as usize, device, context) };
    let wrapper = ManuallyDrop::new(wrapper.map_err(|error| api::failure("cudarc", error.0))?);
    if !tracked {
        // SAFETY: Whoever is given it takes on the ordering that tracking would do.
        unsafe { wrapper.disable_event_tracking() };
    }
    Ok(place.get_or_init(|| wrapper))
}

#[derive(Default)]
pub(super) struct StreamWrapper(OnceLock<Arc<CudaStream>>);

impl StreamWrapper {
    /// # Safety
    ///
    /// `stream` is in `context`, and is kept while the wrapper is shared.
    pub(super) unsafe fn get(&self, context: &Arc<CudaContext>, stream: CUstream) -> &Arc<CudaStream> {
        // SAFETY: The caller vouches for the stream.
        self.0.get_or_init(|| unsafe { context.wrap_borrowed_stream(stream) })
    }

    pub(super) fn is_shared(&self) -> bool {
        self.0.get().is_some_and(is_shared)
    }
}

/// Reading the two counts in turn could miss a handle that another thread is upgrading or downgrading.
fn is_shared<T>(wrapper: &Arc<T>) -> bool {
    // SAFETY: The copy is never dropped. Views alone borrow a wrapper, and none is left when this is asked.
    let mut copy = ManuallyDrop::new(unsafe { std::ptr::read(wrapper) });
    Arc::get_mut(&mut copy).is_none()
}

/// The slices behind one operation's views: cudarc makes a view only by borrowing a slice. They are raw
/// pointers so that adding one does not disturb the borrows of the others.
#[derive(Default)]
pub(super) struct Lent(RefCell<Vec<*mut CudaSlice<u8>>>);

impl Lent {
    /// # Safety
    ///
    /// The memory outlives `self`. The slice must not be replaced, or cudarc would free the memory.
    #[allow(clippy::mut_from_ref, reason = "each call makes a new slice")]
    pub(super) unsafe fn slice(
        &self,
        stream: &Arc<CudaStream>,
        at: CUdeviceptr,
        bytes: usize,
    ) -> &mut CudaSlice<u8> {
        // SAFETY: The caller vouches for the memory, and `drop` keeps cudarc from freeing it.
        let slice = Box::into_raw(Box::new(unsafe { stream.upgrade_device_ptr(at, bytes) }));
        self.0.borrow_mut().push(slice);
        // SAFETY: The box lives until `drop`, and this is its only borrow.
        unsafe { &mut *slice }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        for slice in self.0.get_mut().drain(..) {
            // SAFETY: It came from `Box::into_raw`, and its borrow has ended.
            unsafe { Box::from_raw(slice) }.leak();
        }
    }
}
