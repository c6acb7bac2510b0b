//! Host memory that the program and the simulated device both touch.

use std::ptr;

use tidelock_sim::driver::Backing;

use super::abi::Address;
use super::status::{OUT_OF_MEMORY, Result, answer};

/// Pages that this library allocated. They cost nothing until they are touched.
pub struct Mapping {
    pub address: Address,
    len: usize,
}

impl Mapping {
    pub fn new(len: usize) -> Result<Self> {
        Self::map(0, len, libc::PROT_READ | libc::PROT_WRITE, 0).map(|address| Self { address, len })
    }

    fn map(address: Address, len: usize, protection: i32, flags: i32) -> Result<Address> {
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: Either the system chooses the address, or the pages are a `Mapping`'s own.
        let mapped =
            unsafe { libc::mmap(ptr::with_exposed_provenance_mut(address), len, protection, flags, -1, 0) };
        if mapped == libc::MAP_FAILED { Err(answer(OUT_OF_MEMORY)) } else { Ok(mapped.expose_provenance()) }
    }

    /// Gives the memory back but keeps its addresses, so that a later use is known for what it is.
    pub fn discard(&self) {
        // If this fails the pages merely stay.
        let _ = Self::map(self.address, self.len, libc::PROT_NONE, libc::MAP_FIXED);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The pages are this mapping's own, and the driver was told to forget them first.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}

/// Host memory by address.
pub struct HostBytes(Address);

impl HostBytes {
    /// # Safety
    ///
    /// The memory must be valid wherever and for as long as this is used.
    pub unsafe fn at(address: Address) -> Self {
        Self(address)
    }
}

impl Backing for HostBytes {
    fn read(&self, offset: usize, into: &mut [u8]) {
        let from = ptr::with_exposed_provenance::<u8>(self.0 + offset);
        // SAFETY: `at` was promised that the memory is valid, and `into` is the driver's own.
        unsafe { ptr::copy_nonoverlapping(from, into.as_mut_ptr(), into.len()) };
    }

    fn write(&mut self, offset: usize, from: &[u8]) {
        let to = ptr::with_exposed_provenance_mut::<u8>(self.0 + offset);
        // SAFETY: As for `read`.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()) };
    }
}
