//! Pinned memory for the runtime, without a pointer that the device and the host share.
//!
//! The host has one copy of the bytes and the driver has another. A transfer brings the driver's up to date,
//! and taking the memory back does the reverse.

use std::fmt;

use tidelock::backend::HostMemory;
use tidelock::{Error, ErrorKind};

use crate::driver::bytes::{Contents, Place};
use crate::driver::call::Call;
use crate::driver::{Driver, Memory, Result, Span};
use crate::program::{Mode, Statement};

pub(super) struct Pinned {
    driver: Driver,
    pub memory: Memory,
    /// Wide words, for their alignment.
    words: Box<[u128]>,
    /// How many leading bytes the driver has been given since the host last had them.
    lent: usize,
    /// How many of those the device may have changed.
    written: usize,
}

impl Pinned {
    pub fn new(driver: Driver, memory: Memory) -> tidelock::Result<Self> {
        let words = bytemuck::allocation::try_zeroed_slice_box(memory.len.div_ceil(16)).map_err(|()| {
            Error::new(
                ErrorKind::OutOfMemory,
                format!("the host has no room for {} pinned bytes", memory.len),
            )
        })?;
        Ok(Self { driver, memory, words, lent: 0, written: 0 })
    }

    /// Hands the first `len` bytes to a transfer that reads or writes them.
    pub fn lend(&mut self, call: &mut Call<'_>, len: usize, mode: Mode) -> Result<Span> {
        let span = self.memory.slice(..len);
        let (place, _) = call.resolve(span)?;
        if len > self.lent {
            let rest = Place { offset: self.lent, len: len - self.lent, ..place };
            call.blocks.store(rest, Contents::of(&self.bytes()[self.lent..len]));
            self.lent = len;
        }
        if mode == Mode::Write {
            self.written = self.written.max(len);
        }
        Ok(span)
    }
}

impl HostMemory for Pinned {
    fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.memory.len]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.memory.len]
    }

    fn reclaim(&mut self) {
        if std::mem::take(&mut self.lent) == 0 {
            return;
        }
        let len = std::mem::take(&mut self.written);
        let mut call = self.driver.shared.lock(None);
        if let Ok((place, region)) = call.resolve(self.memory.into()) {
            call.witness.say(Statement::Write(region));
            let bytes = bytemuck::cast_slice_mut(&mut self.words);
            call.blocks.load(Place { len, ..place }).copy_to(&mut bytes[..len]);
        }
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.memory.len).finish_non_exhaustive()
    }
}
