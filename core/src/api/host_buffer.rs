//! Host memory that many transfers can share, ordered like device memory.
//!
//! The host reaches the bytes only inside a closure, after the operations that conflict with it have finished and
//! while new ones are refused. So safe code can neither touch nor free memory in an unfinished copy (P11).

use std::any::Any;
use std::fmt;
use std::ops::RangeBounds;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use super::buffer::BufferHandle;
use super::op::check_lengths;
use super::pinned::pinned_bytes;
use crate::backend::{HostRegion, Mode};
use crate::runtime::HostAccess;
use crate::{Buffer, Error, Name, Result, Runtime};

/// Elements in host memory that copies use directly, with no staging: a whole allocation, or a slice of one.
///
/// A clone or a slice is another handle to the same memory. Copies of it are ordered by the bytes that they read
/// and write, so any number of uploads can read it at once. The last handle may be dropped at any moment.
pub struct HostBuffer<T>(pub(super) Buffer<T>);

impl Runtime {
    /// Allocates `len` zeroed elements of pinned host memory, as [`pinned`](Self::pinned) does.
    #[track_caller]
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<HostBuffer<T>> {
        let (bytes, site) = (pinned_bytes::<T>(len)?, Location::caller());
        let (key, region) = self.core.host_buffer(bytes, site)?;
        let buffer = HostBuffer(Buffer::new(BufferHandle::new(&self.core, key, region), len));
        buffer.change(Mode::Overwrite, |bytes| bytes.fill(0)).map(|()| buffer)
    }

    /// Makes a frozen host buffer of memory that you already have, such as a memory-mapped file, without copying.
    ///
    /// The memory is pinned where it lies if the [budget](crate::RuntimeBuilder::pinned_budget) and the driver
    /// allow, which OpenCL does not; see [`HostBuffer::is_pinned`]. `owner` is dropped during some later call into
    /// the runtime, once the last handle has gone and the last copy has finished. Memory that overlaps another
    /// host buffer's is refused.
    #[track_caller]
    pub fn register<T: Pod>(&self, owner: impl AsRef<[T]> + Send + Sync + 'static) -> Result<HostBuffer<T>> {
        let owner = Arc::new(owner);
        let elements = std::ptr::from_ref((*owner).as_ref());
        self.borrow(owner, elements, false)
    }

    /// As [`register`](Self::register), for memory that downloads and the host may write.
    #[track_caller]
    pub fn register_mut<T: Pod>(
        &self,
        owner: impl AsMut<[T]> + Send + Sync + 'static,
    ) -> Result<HostBuffer<T>> {
        let mut owner = Arc::new(owner);
        let elements = std::ptr::from_mut(Arc::get_mut(&mut owner).expect("it is new").as_mut());
        self.borrow(owner, elements, true)
    }

    /// Nothing uses or moves `owner` again until it is dropped, so `elements` stays borrowed from it.
    #[track_caller]
    fn borrow<T>(
        &self,
        owner: Arc<dyn Any + Send + Sync>,
        elements: *const [T],
        writable: bool,
    ) -> Result<HostBuffer<T>> {
        if size_of::<T>() == 0 {
            return Err(Error::invalid("a host buffer's element must have a size"));
        }
        let bytes = std::ptr::slice_from_raw_parts(elements.cast(), elements.len() * size_of::<T>());
        let (region, site) = (HostRegion::of(bytes, false), Location::caller());
        let (key, region) = self.core.borrow_host(&owner, region, writable, site)?;
        Ok(HostBuffer(Buffer::new(BufferHandle::new(&self.core, key, region), elements.len())))
    }
}

impl<T> HostBuffer<T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the memory is pinned. Copies of memory that is not are slower on a GPU, and may block.
    pub fn is_pinned(&self) -> bool {
        self.bytes().pinned
    }

    /// Names the allocation, for errors and snapshots.
    #[must_use]
    pub fn named(self, name: impl Into<Name>) -> Self {
        Self(self.0.named(name))
    }

    /// A handle to some of the elements. Copies of disjoint slices can overlap, on every backend.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// Makes the whole allocation read-only for good, as [`Buffer::freeze`] does.
    pub fn freeze(&self) -> Result<()> {
        self.0.freeze()
    }

    fn bytes(&self) -> HostRegion {
        self.0.home().on_host().expect("it was made on the host")
    }

    fn visit(&self, mode: Mode) -> Result<HostAccess<'_>> {
        self.0.handle.core.host_access(&self.0.access(mode).view())
    }

    #[allow(unsafe_code)]
    fn look<R>(&self, look: impl FnOnce(&[u8]) -> R) -> Result<R> {
        let (_visit, bytes) = (self.visit(Mode::Read)?, self.bytes());
        // SAFETY: The bytes are initialised, and this handle keeps them. While the visit lasts no copy or closure
        // writes them, and the runtime cannot shut down.
        Ok(look(unsafe { std::slice::from_raw_parts(bytes.as_ptr(), bytes.len) }))
    }

    #[allow(unsafe_code)]
    fn change<R>(&self, mode: Mode, change: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let (_visit, bytes) = (self.visit(mode)?, self.bytes());
        // SAFETY: As in `look`, and nothing reads them either. Memory that may be read-only is frozen, so a visit
        // that writes it has been refused.
        Ok(change(unsafe { std::slice::from_raw_parts_mut(bytes.as_ptr(), bytes.len) }))
    }
}

impl<T: Pod> HostBuffer<T> {
    /// A handle to the same bytes as other elements. They need not be aligned, except for [`with`](Self::with) and
    /// [`with_mut`](Self::with_mut), so a tensor can start anywhere in a file.
    pub fn cast<U: Pod>(&self) -> Result<HostBuffer<U>> {
        self.0.cast().map(HostBuffer).ok_or_else(|| {
            let (bytes, name) = (self.bytes().len, std::any::type_name::<U>());
            Error::invalid(format!("{bytes} bytes are not a whole number of `{name}`"))
        })
    }

    /// Waits for the copies that write these elements, and calls `look` with them. It fails if one of those did.
    /// Until it returns, operations and closures that would write them are refused as
    /// [`Busy`](crate::ErrorKind::Busy).
    pub fn with<R>(&self, look: impl FnOnce(&[T]) -> R) -> Result<R> {
        self.check_aligned()?;
        self.look(|bytes| look(bytemuck::try_cast_slice(bytes).unwrap_or_default()))
    }

    /// As [`with`](Self::with), but also waits for the copies that read the elements, and keeps new ones away.
    pub fn with_mut<R>(&self, change: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.check_aligned()?;
        self.change(Mode::Write, |bytes| change(bytemuck::try_cast_slice_mut(bytes).unwrap_or_default()))
    }

    /// Waits as [`with_mut`](Self::with_mut) does, and sets every element. This clears the failure of a download.
    pub fn copy_from_slice(&self, elements: &[T]) -> Result<()> {
        check_lengths(elements.len(), self.len())?;
        self.change(Mode::Overwrite, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(elements)))
    }

    fn check_aligned(&self) -> Result<()> {
        if self.is_empty() || self.bytes().as_ptr().cast::<T>().is_aligned() {
            return Ok(());
        }
        let name = std::any::type_name::<T>();
        Err(Error::invalid(format!(
            "these bytes are not aligned for `{name}`; look at them through `cast::<u8>()`"
        )))
    }
}

impl<T> Clone for HostBuffer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for HostBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostBuffer").field("len", &self.len()).field("pinned", &self.is_pinned()).finish()
    }
}
