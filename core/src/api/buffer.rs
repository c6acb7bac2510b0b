//! Typed handles to device memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use crate::backend::{BufferKey, Mode, Number, Region};
use crate::runtime::Core;
use crate::{Access, Error, Name, Refused, Result};

/// Elements in device memory: a whole allocation, or a slice of one.
///
/// A clone or a slice is another handle to the same memory, and keeps all of it alive. The last handle may be
/// dropped at any moment; the memory is reused only in order after its every use, on every stream.
pub struct Buffer<T> {
    pub(super) handle: BufferHandle,
    /// In bytes.
    start: usize,
    len: usize,
    element: PhantomData<fn(T) -> T>,
}

pub(super) struct BufferHandle {
    pub core: Arc<Core>,
    pub key: BufferKey,
    pub region: Region,
    /// Counts the handles, from the first clone on. Most buffers have none, and so cost no heap allocation.
    clones: OnceLock<Arc<()>>,
}

impl BufferHandle {
    #[inline]
    pub fn new(core: &Arc<Core>, key: BufferKey, region: Region) -> Self {
        Self { core: core.clone(), key, region, clones: OnceLock::new() }
    }

    fn is_unique(&mut self) -> bool {
        self.clones.get_mut().is_none_or(|count| Arc::get_mut(count).is_some())
    }
}

impl Clone for BufferHandle {
    fn clone(&self) -> Self {
        // A forked child releases nothing, and could wait for ever for a count that a lost thread was making.
        let clones = match self.core.check_not_forked().is_err() {
            true => OnceLock::new(),
            false => self.clones.get_or_init(Arc::default).clone().into(),
        };
        Self { core: self.core.clone(), clones, ..*self }
    }
}

impl Drop for BufferHandle {
    #[inline(never)]
    fn drop(&mut self) {
        if self.clones.take().is_none_or(|count| Arc::into_inner(count).is_some()) {
            self.core.release_buffer(self.key);
        }
    }
}

impl<T> Buffer<T> {
    #[inline]
    pub(super) fn new(handle: BufferHandle, len: usize) -> Self {
        Self { handle, start: 0, len, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that holds it.
    pub fn device(&self) -> u32 {
        self.handle.region.memory.device()
    }

    /// Where it lies. To touch the bytes, use [`Op::run`](crate::Op::run) or [`export`](Self::export).
    #[inline]
    pub fn region(&self) -> Region {
        self.handle.core.fix_place(self.handle.key, self.home())
    }

    /// Where it lies, outside any graph that has it as a temporary.
    #[inline]
    pub(super) fn home(&self) -> Region {
        self.handle.region.part(self.start, self.len * size_of::<T>())
    }

    /// Names the allocation, for errors, snapshots, the simulator's recordings and
    /// [`Runtime::allocations`](crate::Runtime::allocations).
    #[must_use]
    pub fn named(self, name: impl Into<Name>) -> Self {
        self.handle.core.name_buffer(self.handle.key, self.handle.region, name.into());
        self
    }

    /// A handle to some of the elements. Work on disjoint slices can overlap, except on OpenCL.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&start) => start as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            return Err(out_of_bounds(start, end, self.len));
        }
        let (start, len) = (self.start + start as usize * size_of::<T>(), (end - start) as usize);
        Ok(Self { handle: self.handle.clone(), start, len, element: PhantomData })
    }

    #[inline]
    pub(super) fn access(&self, mode: Mode) -> Access<'_> {
        let element_bytes = size_of::<T>();
        Access {
            buffer: &self.handle,
            start: self.start,
            bytes: self.len * element_bytes,
            element_bytes,
            number: Number::of::<T>(),
            mode,
            only: None,
        }
    }

    /// Declares that an operation only reads the elements.
    #[inline]
    pub fn read(&self) -> Access<'_> {
        self.access(Mode::Read)
    }

    /// Declares that an operation may read and write the elements.
    #[inline]
    pub fn write(&self) -> Access<'_> {
        self.access(Mode::Write)
    }

    /// Declares that an operation writes every element, and needs none of the old values. It is ordered as
    /// [`write`](Self::write) is, but runs even if the last writer failed, and clears that failure.
    #[inline]
    pub fn overwrite(&self) -> Access<'_> {
        self.access(Mode::Overwrite)
    }

    /// Makes the whole allocation read-only for good, through every handle. Reads of it are then not tracked.
    /// In return, its memory is reused only after all the work that was issued before it was dropped.
    pub fn freeze(&self) -> Result<()> {
        self.handle.core.freeze(self.handle.key)
    }

    /// The same bytes as other elements, if they are a whole number of those.
    pub(super) fn cast<U>(&self) -> Option<Buffer<U>> {
        let (bytes, size) = (self.home().len, size_of::<U>());
        let len = bytes.checked_div(size).filter(|len| len * size == bytes)?;
        Some(Buffer { handle: self.handle.clone(), start: self.start, len, element: PhantomData })
    }

    /// Refuses unless this is the only handle, and may be written.
    pub(super) fn check_unique(&mut self, verb: &str) -> Result<()> {
        // First, since no other handle can freeze the buffer once there is none.
        let unique = self.handle.is_unique();
        if self.handle.core.is_frozen(self.handle.key)? {
            return Err(Error::invalid(format!("cannot {verb} a frozen buffer")));
        }
        match unique {
            true => Ok(()),
            false => Err(Error::invalid(format!(
                "cannot {verb} a buffer that a clone, a slice or an export also holds"
            ))),
        }
    }

    /// Gives up the only handle to a buffer, to use its bytes as an output of any element type. The bytes are
    /// unchanged, and work that was already submitted still sees the old values.
    pub fn donate<U: Pod>(mut self) -> Result<Buffer<U>, Refused<Self>> {
        let (bytes, size) = (self.home().len, size_of::<U>());
        let fits =
            size > 0 && bytes.is_multiple_of(size) && self.home().offset.is_multiple_of(align_of::<U>());
        let checked = match fits {
            true => self.check_unique("donate"),
            false => Err(Error::invalid(format!(
                "{bytes} bytes at offset {} cannot be elements of `{}`",
                self.start,
                std::any::type_name::<U>()
            ))),
        };
        match checked {
            Ok(()) => {
                Ok(Buffer { handle: self.handle, start: self.start, len: bytes / size, element: PhantomData })
            }
            Err(error) => Err(Refused::new(error, self)),
        }
    }
}

#[cold]
pub(super) fn out_of_bounds(start: u128, end: u128, len: usize) -> Error {
    Error::invalid(format!("the range {start}..{end} is out of bounds for a buffer of {len} elements"))
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).field("region", &self.home()).finish()
    }
}
