//! Copies and fills, and which of them the host waits for (C21 to C31).

use std::{ptr, slice};

use tidelock_sim::Span;
use tidelock_sim::driver::{CaptureStatus, Stream};

use crate::cuda::abi::{Address, Copy3d, Handle, Memset, Side3d};
use crate::cuda::addresses::{FIRST_DEVICE_ADDRESS, Origin};
use crate::cuda::host::StaleBytes;
use crate::cuda::lock;
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_VALUE, Result, misuse, not_supported, require};

/// Where a call puts its work, and whether it is one of those without `Async` in their names.
#[derive(Clone, Copy)]
pub struct Order {
    pub stream: Stream,
    pub may_wait: bool,
}

/// One end of a copy, with what the call says that it is.
#[derive(Clone, Copy)]
pub enum End {
    Host(Address),
    Device(Address),
    Any(Address),
}

#[derive(Clone, Copy)]
enum Place {
    Device(Span),
    Pinned(Span),
    Pageable(Address),
}

impl Cuda {
    pub fn on(&self, stream: Handle) -> Result<Order> {
        Ok(Order { stream: self.stream(stream)?.inner, may_wait: false })
    }

    pub fn blocking(&self) -> Result<Order> {
        Ok(Order { may_wait: true, ..self.on(0)? })
    }

    fn locate(&self, end: End, len: usize) -> Result<Place> {
        let (End::Host(address) | End::Device(address) | End::Any(address)) = end;
        let refuse = |what| Err(misuse(INVALID_VALUE, format!("{address:#x} is not {what}")));
        match (end, lock(&self.addresses).find(address)) {
            (End::Host(_), _) if address >= FIRST_DEVICE_ADDRESS => refuse("host memory"),
            (End::Host(_), Some(found)) => found.span(address, len).map(Place::Pinned),
            // A blocking call finishes with managed memory too (C23, C24).
            (_, Some(found)) if found.is_on_host() || found.origin == Origin::Managed => {
                found.span(address, len).map(Place::Pinned)
            }
            (_, Some(found)) => found.span(address, len).map(Place::Device),
            (End::Host(_) | End::Any(_), None)
                if address != 0 && address.saturating_add(len) <= FIRST_DEVICE_ADDRESS =>
            {
                Ok(Place::Pageable(address))
            }
            _ => refuse("in any allocation"),
        }
    }

    /// A graph keeps the address of pageable memory and touches it at each launch (C62).
    fn keep_if_captured(&self, place: Place, len: usize, stream: Stream) -> Result<Place> {
        let Place::Pageable(address) = place else { return Ok(place) };
        if self.driver.capture_status(stream)? == CaptureStatus::None {
            return Ok(place);
        }
        Ok(Place::Pinned(self.driver.register_pageable(len, StaleBytes(address)).into()))
    }

    pub fn copy(&self, to: End, from: End, len: usize, order: Order) -> Result {
        self.copy_rows([(to, from)].into_iter(), len, order)
    }

    fn copy_rows(&self, rows: impl Iterator<Item = (End, End)>, len: usize, order: Order) -> Result {
        let (driver, Order { stream, may_wait }) = (&self.driver, order);
        let mut waits = false;
        for (row, (to, from)) in rows.take_while(|_| len > 0).enumerate() {
            let [from, to] = [self.locate(from, len)?, self.locate(to, len)?];
            let [from, to] =
                [self.keep_if_captured(from, len, stream)?, self.keep_if_captured(to, len, stream)?];
            match (from, to) {
                (Place::Device(from), Place::Device(to)) => driver.copy(stream, from, to)?,
                (Place::Device(from) | Place::Pinned(from), Place::Device(to) | Place::Pinned(to)) => {
                    driver.copy(stream, from, to)?;
                    waits = may_wait;
                }
                (Place::Pageable(from), Place::Device(span) | Place::Pinned(span)) => {
                    if may_wait && row == 0 {
                        self.sync_stream(stream)?;
                    }
                    // SAFETY: The program vouches for `len` bytes there, during the call.
                    let from = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(from), len) };
                    driver.upload_in(stream, from, span, may_wait)?;
                    waits = matches!(to, Place::Pinned(_));
                }
                (Place::Device(from) | Place::Pinned(from), Place::Pageable(to)) => {
                    // SAFETY: As above, and the driver only writes them.
                    let to = unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(to), len) };
                    self.download(from, to, order)?;
                }
                (Place::Pageable(from), Place::Pageable(to)) => {
                    self.sync_stream(stream)?;
                    // SAFETY: As above, for both.
                    unsafe {
                        ptr::copy::<u8>(
                            ptr::with_exposed_provenance(from),
                            ptr::with_exposed_provenance_mut(to),
                            len,
                        )
                    };
                }
            }
        }
        if waits { self.sync_stream(stream) } else { Ok(()) }
    }

    /// C31: it follows the earlier work of both devices, and precedes their later work.
    pub fn copy_between(&self, contexts: [Handle; 2], copy: impl FnOnce(Order) -> Result) -> Result {
        let (order, devices) =
            (self.blocking()?, [self.context(contexts[0])?.device, self.context(contexts[1])?.device]);
        devices.into_iter().try_for_each(|device| self.sync_device(device))?;
        copy(order)?;
        self.sync_stream(order.stream)
    }

    pub fn copy_box(
        &self,
        Copy3d { from, to, mut width, mut height, depth }: Copy3d,
        order: Order,
    ) -> Result {
        if width == 0 || height == 0 || depth == 0 {
            return Ok(());
        }
        let is_one_row = height == 1 && depth == 1;
        let fits = |side: &Side3d| side.pitch >= width && (depth == 1 || side.height >= height);
        require(
            is_one_row || (fits(&from) && fits(&to)),
            "the copy is wider than its pitch, or higher than its layer",
        )?;
        // The last row shows whether all are in range, before any is copied.
        [to, from]
            .iter()
            .try_for_each(|side| self.locate(row(side, height - 1, depth - 1)?, width).map(drop))?;
        if from.pitch == width && to.pitch == width {
            (width, height) = (width.saturating_mul(height), 1);
        }
        let rows = (0..depth).flat_map(|z| (0..height).map(move |y| (y, z)));
        self.copy_rows(rows.map_while(|(y, z)| row(&to, y, z).ok().zip(row(&from, y, z).ok())), width, order)
    }

    pub fn fill(
        &self,
        Memset { to, pitch, value, element_bytes, width, mut height }: Memset,
        order: Order,
    ) -> Result {
        let element = element_bytes as usize;
        require(matches!(element, 1 | 2 | 4), "an element has 1, 2 or 4 bytes")?;
        let mut len = width.saturating_mul(element);
        if len == 0 || height == 0 {
            return Ok(());
        }
        require(to.is_multiple_of(element), "the address is not aligned to the element")?;
        require(height == 1 || pitch >= len, "the fill is wider than its pitch")?;
        let whole = self.locate(End::Device(to), pitch.saturating_mul(height - 1).saturating_add(len))?;
        if pitch == len {
            (len, height) = (len * height, 1);
        }
        for y in 0..height {
            if let Place::Device(span) | Place::Pinned(span) =
                self.locate(End::Device(to + y * pitch), len)?
            {
                self.driver.fill(order.stream, span, &value.to_le_bytes()[..element])?;
            }
        }
        let waits = order.may_wait && matches!(whole, Place::Pinned(_));
        if waits { self.sync_stream(order.stream) } else { Ok(()) }
    }
}

fn row(side: &Side3d, y: usize, z: usize) -> Result<End> {
    let rows = side.z.saturating_add(z).saturating_mul(side.height).saturating_add(side.y).saturating_add(y);
    let at = |base: Address| rows.saturating_mul(side.pitch).saturating_add(side.x).saturating_add(base);
    match side.memory_type {
        1 => Ok(End::Host(at(side.host))),
        2 => Ok(End::Device(at(side.device))),
        3 => Err(not_supported("CUDA arrays")),
        4 => Ok(End::Any(at(side.device))),
        _ => Err(misuse(INVALID_VALUE, "there is no such type of memory")),
    }
}

/// The fill of `cuMemsetD2D8` and its siblings. Those with one dimension are one row of it.
pub fn rows_of<T: Into<u32>>(to: Address, pitch: usize, value: T, width: usize, height: usize) -> Memset {
    Memset { to, pitch, value: value.into(), element_bytes: size_of::<T>() as u32, width, height }
}
