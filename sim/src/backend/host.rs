//! Host memory that the runtime and the simulated device share, as they would with a real one.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::Arc;

use tidelock::backend::{HostMemory, HostRegion};

use crate::driver::call::Call;
use crate::driver::objects::SharedMemory;
use crate::driver::{Backing, Code, Driver, Error, Result, Span};
use crate::program::Statement;

/// Wide words, for their alignment.
struct Words(Box<UnsafeCell<[u128]>>);

// SAFETY: They are plain bytes, and the runtime orders the host's uses with the device's.
unsafe impl Sync for Words {}

/// The device's side of host memory.
struct Shared {
    start: usize,
    /// Unless the memory is the user's, which the runtime keeps until it is unpinned.
    _words: Option<Arc<Words>>,
}

impl Shared {
    fn at(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start + offset)
    }
}

impl Backing for Shared {
    fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: The driver stays within the memory, which is live, and which the host does not write during a copy.
        unsafe { self.at(offset).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }

    fn write(&mut self, offset: usize, from: &[u8]) {
        // SAFETY: As in `read`. The host does not read it either, and memory that is read-only is never a target.
        unsafe { self.at(offset).copy_from_nonoverlapping(from.as_ptr(), from.len()) }
    }
}

impl Call<'_> {
    fn share(&mut self, hint: &str, start: usize, len: usize, words: Option<Arc<Words>>) -> Result<()> {
        let memory = self.alloc_host(hint, len, Some(Box::new(Shared { start, _words: words })))?;
        self.pinned.insert(start, SharedMemory { memory, lent: false });
        Ok(())
    }

    pub(super) fn pin(&mut self, memory: HostRegion) -> Result<()> {
        self.check_cuda("way to pin memory in place")?;
        self.share("registered", memory.base, memory.len, None)
    }

    pub(super) fn unpin(&mut self, start: usize) -> Result<()> {
        let piece = self.pinned.remove(&start).ok_or_else(foreign)?;
        self.free_now(piece.memory.id)
    }

    /// Some bytes of the piece that starts at `start`.
    pub(super) fn pinned_span(&self, start: usize, offset: usize, len: usize) -> Result<Span> {
        Ok(self.pinned.get(&start).ok_or_else(foreign)?.memory.slice(offset..offset + len))
    }

    /// As `pinned_span`, for a copy.
    pub(super) fn lend(&mut self, start: usize, offset: usize, len: usize) -> Result<Span> {
        self.pinned.entry(start).and_modify(|piece| piece.lent = true);
        self.pinned_span(start, offset, len)
    }
}

fn foreign() -> Error {
    Error::new(Code::InvalidHandle, "the pinned memory is another backend's")
}

/// The host's side of memory from `alloc_host`.
pub(super) struct Pinned {
    driver: Driver,
    words: Arc<Words>,
    len: usize,
}

impl Pinned {
    pub fn new(driver: &Driver, call: &mut Call<'_>, len: usize) -> Result<Self> {
        let no_room =
            |()| Error::new(Code::OutOfMemory, format!("the host has no room for {len} pinned bytes"));
        let words: Box<[u128]> =
            bytemuck::allocation::try_zeroed_slice_box(len.div_ceil(16)).map_err(no_room)?;
        // SAFETY: An `UnsafeCell` has the layout of what it holds.
        let words =
            Arc::new(Words(unsafe { Box::from_raw(Box::into_raw(words) as *mut UnsafeCell<[u128]>) }));
        call.share("pinned", words.0.get().expose_provenance(), len, Some(words.clone()))?;
        Ok(Self { driver: driver.clone(), words, len })
    }

    /// Where memory from `alloc_host` starts.
    pub fn start_of(memory: &dyn HostMemory) -> Result<usize> {
        let pinned = (memory as &dyn std::any::Any).downcast_ref::<Self>();
        pinned.map(|pinned| pinned.words.0.get().addr()).ok_or_else(foreign)
    }
}

impl HostMemory for Pinned {
    fn bytes(&self) -> &[u8] {
        // SAFETY: The words hold `len` bytes, and the runtime does not ask during a transfer.
        unsafe { std::slice::from_raw_parts(self.words.0.get().cast(), self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `bytes`, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.words.0.get().cast(), self.len) }
    }

    fn reclaim(&mut self) {
        let mut call = self.driver.shared.lock(None);
        if let Some(SharedMemory { memory, lent: lent @ true }) =
            call.pinned.get_mut(&self.words.0.get().addr())
        {
            *lent = false;
            let span = Span::from(*memory);
            if let Ok((_, region)) = call.resolve(span) {
                call.witness.say(Statement::Write(region));
            }
        }
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.len).finish_non_exhaustive()
    }
}
