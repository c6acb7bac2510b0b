//! The buffers that a closure on the raw stream may touch.

use crate::backend::{Region, Use};
use crate::{Buffer, Context, Error, Result};

impl Context<'_> {
    /// Where a buffer lies, if the operation declared it, or a buffer that it is a slice of.
    pub fn region<T>(&self, buffer: &Buffer<T>) -> Result<Region> {
        self.declared(buffer, false)
    }

    /// As [`region`](Self::region), if the operation declared that it writes the buffer.
    pub fn region_mut<T>(&self, buffer: &Buffer<T>) -> Result<Region> {
        self.declared(buffer, true)
    }

    fn declared<T>(&self, buffer: &Buffer<T>, writes: bool) -> Result<Region> {
        let wanted = buffer.read().view();
        let ours = std::ptr::addr_eq(buffer.handle.core.backend(), self.backend);
        let covers = |view: &Use| {
            let within = view.start <= wanted.start && wanted.range().end <= view.range().end;
            view.buffer == wanted.buffer && within && (view.mode.writes() || !writes)
        };
        if ours && self.views.iter().any(covers) {
            return Ok(buffer.region());
        }
        let verb = if writes { "writes" } else { "reads" };
        Err(Error::invalid(format!("the operation did not declare that it {verb} this buffer")))
    }
}
