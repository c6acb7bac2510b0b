//! The arguments that a kernel's host body sees on the simulator.

use std::cell::{Ref, RefCell, RefMut};

use bytemuck::Pod;

use crate::{Error, Grid, Result};

/// One launch of a kernel's [host body](crate::Kernel::host). Arguments are counted from zero.
#[derive(Debug)]
pub struct HostCall {
    grid: Grid,
    args: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    // Wide words, so that the bytes are aligned for any ordinary element.
    words: RefCell<Vec<u128>>,
    len: usize,
    writable: bool,
}

impl HostCall {
    /// For backends: a call with no arguments yet.
    pub fn new(grid: Grid) -> Self {
        Self { grid, args: Vec::new() }
    }

    /// For backends: adds an argument of `len` zero bytes, and returns them to be filled in.
    pub fn push(&mut self, len: usize, writable: bool) -> &mut [u8] {
        let index = self.args.len();
        self.args.push(Slot { words: RefCell::new(vec![0; len.div_ceil(16)]), len, writable });
        &mut bytemuck::cast_slice_mut(self.args[index].words.get_mut())[..len]
    }

    /// The shape of the launch.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The elements of a buffer argument.
    pub fn read<T: Pod>(&self, index: usize) -> Result<Ref<'_, [T]>> {
        let slot = self.slot(index)?;
        let words = slot.words.try_borrow().map_err(|_| borrowed(index))?;
        Ref::filter_map(words, |words| {
            bytemuck::try_cast_slice(&bytemuck::cast_slice::<_, u8>(words)[..slot.len]).ok()
        })
        .map_err(|_| wrong_type::<T>(index, slot.len))
    }

    /// The elements of a buffer argument that the launch declared as written.
    pub fn write<T: Pod>(&self, index: usize) -> Result<RefMut<'_, [T]>> {
        let slot = self.slot(index)?;
        if !slot.writable {
            return Err(Error::invalid(format!("kernel argument {index} was not passed for writing")));
        }
        let words = slot.words.try_borrow_mut().map_err(|_| borrowed(index))?;
        RefMut::filter_map(words, |words| {
            bytemuck::try_cast_slice_mut(&mut bytemuck::cast_slice_mut::<_, u8>(words)[..slot.len]).ok()
        })
        .map_err(|_| wrong_type::<T>(index, slot.len))
    }

    /// The value of a scalar argument.
    pub fn scalar<T: Pod>(&self, index: usize) -> Result<T> {
        let bytes = self.read::<u8>(index)?;
        bytemuck::try_pod_read_unaligned(&bytes).map_err(|_| wrong_type::<T>(index, bytes.len()))
    }

    fn slot(&self, index: usize) -> Result<&Slot> {
        self.args.get(index).ok_or_else(|| {
            Error::invalid(format!(
                "there is no kernel argument {index}: the launch passed {}",
                self.args.len()
            ))
        })
    }
}

fn borrowed(index: usize) -> Error {
    Error::invalid(format!("kernel argument {index} is already borrowed"))
}

fn wrong_type<T>(index: usize, len: usize) -> Error {
    let name = std::any::type_name::<T>();
    Error::invalid(format!("kernel argument {index} has {len} bytes, which cannot be read as `{name}`"))
}
