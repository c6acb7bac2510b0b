//! Memory that is lent to other code, or borrowed from it.

use std::any::Any;

use bytemuck::Pod;

use super::buffer::BufferHandle;
use super::draft::Draft;
use crate::backend::{Mode, RawStream, Region};
use crate::engine::{Borrower, BufferKey, Foreign, Label, Order, Slot, Storage, Task, Use};
use crate::runtime::{Closure, Locked, Patience, Submission};
use crate::{Buffer, Error, ErrorKind, Refused, Result, Stream};

/// The use of all of a buffer, unless it is empty.
fn whole(buffer: BufferKey, region: Region, mode: Mode) -> Vec<Use> {
    Vec::from_iter((region.len > 0).then_some(Use { buffer, start: 0, region, mode, fulfils: false }))
}

impl Stream {
    /// Makes a buffer of memory that other code allocated. This counts as a write on this stream, so work
    /// already there may still be filling it. `tidelock-gpu` has safe forms of this.
    ///
    /// After the buffer's last use has finished, `release` is called with `owner`, as a
    /// [callback](crate::Completion::on_complete) is. [`Buffer::into_owner`] gives `owner` back instead.
    ///
    /// Memory that overlaps a live import or a pool is refused.
    ///
    /// # Safety
    ///
    /// `region` is valid memory of this stream's backend, aligned for `T`, for as long as `owner` lives. All
    /// earlier use of it is ordered before this point of this stream, and there is no other use until then.
    #[track_caller]
    #[allow(unsafe_code)]
    pub unsafe fn import<T: Pod, O: Any + Send>(
        &self,
        region: Region,
        owner: O,
        release: impl FnOnce(O) + Send + 'static,
    ) -> Result<Buffer<T>, Refused<O>> {
        let (label, slot, device) = (Label::new("import"), self.0.slot, self.device());
        // Kept outside the lock's scope, so that neither is dropped under it.
        let mut parts = Some((owner, release));
        let imported = self.core().enter(|locked| {
            if region.memory.device() != device {
                return Err(Error::invalid(format!("the memory is not on the stream's device, {device}")));
            }
            if size_of::<T>() == 0 || !region.len.is_multiple_of(size_of::<T>()) {
                return Err(Error::invalid(format!(
                    "{} bytes are not a whole number of elements",
                    region.len
                )));
            }
            locked.check_not_capturing("importing memory")?;
            locked.admit(slot, Some(Patience::DEVICE))?;
            locked.engine.check(slot, &[], None)?;
            let extent = locked.engine.extent(region);
            if locked.engine.occupied.overlaps(extent) {
                return Err(Error::invalid(
                    "the memory overlaps memory that this runtime already has, and their uses would not be ordered; use a slice of that buffer",
                ));
            }
            let (owner, release) = parts.take().expect("taken once");
            let release =
                Box::new(|owner: Box<dyn Any + Send>| release(*owner.downcast().expect("it is the owner")));
            let storage = Storage::Foreign(Box::new(Foreign { extent, owner: Box::new(owner), release }));
            let key = locked.engine.add_buffer(device, region.len, storage, label.site);
            let uses = whole(key, region, Mode::Overwrite);
 locked.engine.submit_held(slot, label.clone(), &uses, Order::default(), Task::Nothing);
            Ok(key)
        });
        match (imported, parts) {
            (Ok(key), _) => {
                let handle = BufferHandle::new(self.core(), key, region);
                Ok(Buffer::new(handle, region.len / size_of::<T>()))
            }
            (Err(error), parts) => {
                Err(Refused::new(error, parts.expect("nothing fails once they are taken").0))
            }
        }
    }
}

impl Locked<'_> {
    /// Orders a stream after all that conflicts with `uses`, which have been checked, and waits until that
    /// order is with the driver.
    fn catch_up(&mut self, slot: Slot, label: &Label, uses: &[Use]) -> Result<()> {
        let mut had_turn = false;
        let mut closure = Closure::new(&[], |_| {
            had_turn = true;
            Ok(())
        });
        let receipt = self.accept(Submission { slot, label, uses, extra: None }, &mut closure);
        match self.engine.failure_of(receipt.point, receipt.outcome()) {
            Some(error) => Err(error),
            None if had_turn => Ok(()),
            None => Err(Error::new(ErrorKind::Deadlock, "the buffer's earlier uses can never be issued")),
        }
    }
}

impl<T> Buffer<T> {
    /// Lends these elements to other code, which may put work on `stream` that uses them.
    ///
    /// The stream is first ordered after their earlier uses; this blocks until those are issued. Operations on
    /// them, and on OpenCL on any part of their allocation, are then refused until the guard is dropped, which
    /// counts as a write on the stream. A frozen buffer is lent for reading, and can still be read and lent
    /// meanwhile. The memory stays valid for as long as the guard lives.
    #[track_caller]
    pub fn export(&self, stream: &Stream) -> Result<Export> {
        let label = Label { may_block: true, only_orders: true, ..Label::new("export") };
        Draft::new(stream, &label).add(&self.read())?;
        let (key, slot) = (self.handle.key, stream.0.slot);
        let uses = stream.core().enter(|locked| {
            locked.check_not_capturing("exporting a buffer")?;
            locked.admit(slot, Some(Patience::DEVICE))?;
            let mode = if locked.engine.is_read_only(key) { Mode::Read } else { Mode::Write };
            let uses = Vec::from_iter(Some(self.access(mode).view()).filter(|used| used.region.len > 0));
            locked.engine.check(slot, &uses, None)?;
            uses.iter().for_each(|used| locked.engine.lend(used, Borrower::Export));
            let caught_up = locked.catch_up(slot, &label, &uses);
            caught_up.inspect_err(|_| {
                uses.iter().for_each(|used| locked.engine.end_loan(used, Borrower::Export))
            })?;
            Ok(uses)
        })?;
        let label = Label::new("end of export");
        Ok(Export { buffer: self.handle.clone(), region: self.region(), stream: stream.clone(), label, uses })
    }

    /// Gives back the owner of [imported](Stream::import) memory, whose release callback is then not called.
    ///
    /// This must be the only handle. `stream` is ordered after all the buffer's uses, which blocks until they
    /// are issued, so the memory may be used or freed in that stream's order.
    #[track_caller]
    pub fn into_owner<O: Any>(mut self, stream: &Stream) -> Result<O, Refused<Self>> {
        match self.take_owner::<O>(stream) {
            Ok(owner) => Ok(owner),
            Err(error) => Err(Refused::new(error, self)),
        }
    }

    #[track_caller]
    fn take_owner<O: Any>(&mut self, stream: &Stream) -> Result<O> {
        self.check_unique("give back")?;
        let (key, slot, label) =
            (self.handle.key, stream.0.slot, Label { only_orders: true, ..Label::new("give back") });
        Draft::new(stream, &label).add(&self.read())?;
        let foreign = stream.core().enter(|locked| {
            locked.check_not_capturing("giving a buffer back")?;
            locked.admit(slot, Some(Patience::DEVICE))?;
            if !locked.engine.is_owned_by::<O>(key) {
                return Err(Error::invalid(format!(
                    "the buffer was not imported from a `{}`",
                    std::any::type_name::<O>()
                )));
            }
            locked.engine.check(slot, &[], None)?;
            locked.catch_up(slot, &label, &whole(key, self.handle.region, Mode::Write))?;
            let in_graph =
                || Error::new(ErrorKind::Busy, "a graph still uses the buffer; drop the graph first");
            locked.engine.take_foreign(key).ok_or_else(in_graph)
        })?;
        Ok(*foreign.owner.downcast().expect("its type was checked"))
    }
}

/// Lends a buffer to other code, from [`Buffer::export`].
#[must_use = "the loan ends when the guard is dropped"]
pub struct Export {
    buffer: BufferHandle,
    region: Region,
    stream: Stream,
    label: Label,
    uses: Vec<Use>,
}

impl Export {
    /// Where the exported elements lie.
    pub fn region(&self) -> Region {
        self.region
    }

    /// The stream on which they may be used.
    pub fn raw_stream(&self) -> RawStream {
        self.stream.0.raw
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.buffer.core.on_drop(|locked| {
            self.uses.iter().for_each(|used| locked.engine.end_loan(used, Borrower::Export));
            // An empty export lends nothing, and so has not kept the runtime from shutting down.
            if !self.uses.is_empty() {
                locked.engine.submit_held(
                    self.stream.0.slot,
                    self.label.clone(),
                    &self.uses,
                    Order::default(),
                    Task::Nothing,
                );
            }
        });
    }
}

impl std::fmt::Debug for Export {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Export").field("region", &self.region).field("stream", &self.stream).finish()
    }
}
