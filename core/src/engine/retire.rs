//! The beginnings and ends of streams, and the end of work: by an event, or by the loss of its device.
//!
//! All that a part keeps for work in flight is in queues ordered by position, so retiring is popping (P3). Nothing
//! owns anything else, so nothing is dropped in a chain.

use super::Engine;
use super::memory::{Chore, Object};
use super::order::{Pin, Point, Slot};
use super::schedule::Loss;
use crate::backend::{RawStream, Use};
use crate::{Error, ErrorKind, Name, Result};

impl Engine {
    pub fn open_stream(&mut self, name: Name, raw: RawStream) -> Result<Slot> {
        self.schedule.check_device(raw.device())?;
        let slot = self.order.open_stream(name, raw)?;
        self.schedule.open_stream(slot, raw.device());
        self.memory.open_stream(slot);
        Ok(slot)
    }

    pub fn close_stream(&mut self, slot: Slot) {
        self.order.close_stream(slot);
        self.remove_if_finished(slot);
    }

    /// Has a closed stream destroyed once nothing of it is left.
    pub fn remove_if_finished(&mut self, slot: Slot) {
        // A lost stream keeps its slot, which is how its old completions know that they failed.
        if let Some(raw) = self.order.remove_if_finished(slot, !self.schedule.is_lost(slot)) {
            self.schedule.disown_failure(slot);
            self.memory.add_chore(Chore::DestroyStream(raw));
        }
    }

    /// The host has seen a mark's event finish, and with it all that it follows.
    pub fn mark_finished(&mut self, pin: &Pin) {
        match self.schedule.loss_of(pin.event.device()) {
            None => {
                for point in self.order.proven_by(pin) {
                    // A device that has failed may have let its waiters through.
                    if !self.schedule.is_lost(point.slot()) {
                        self.retire(point);
                    }
                }
            }
            // Waits there may never have been sent, so its work ends only when every stream of it has run dry (P13).
            Some(Loss::Presumed) => {
                self.order.run_dry(pin.point).into_iter().for_each(|last| self.retire(last))
            }
            Some(Loss::Proven) => {}
        }
        self.memory.shed_due_segments(&self.order);
    }

    /// Everything up to `point` on its stream has finished, or is lost for certain.
    pub(super) fn retire(&mut self, point: Point) {
        if !self.order.is_finished(point) {
            self.order.retire(point);
            self.schedule.settle_through(&self.order, point);
            self.memory.retire(&self.order, point);
            self.remove_if_finished(point.slot());
        }
    }

    /// Fails all that is unfinished on a device. Only a proven loss also ends that work, and frees what it used.
    pub fn lose_device(&mut self, device: u32, loss: Loss, error: Error) {
        self.schedule.lose_device(&self.order, device, loss, error);
        for buffer in self.schedule.poisoned_buffers() {
            if !self.memory.watch_buffer(buffer) {
                self.schedule.forget_buffer(buffer);
            }
        }
        if loss == Loss::Proven {
            let lost = |&slot: &Slot| self.order.device_of(slot) == device && self.schedule.is_lost(slot);
            let slots: Vec<_> = self.order.slots().filter(lost).collect();
            slots.iter().for_each(|&slot| self.memory.distrust(&self.order, slot));
            slots.iter().for_each(|&slot| self.retire(self.order.last_issued(slot)));
        }
        self.memory.changed();
    }

    /// Refuses an access by the host, whose conflicts have all ended, if one of them failed. An overwrite clears
    /// the failure, as it does on a device.
    pub fn begin_host_access(&mut self, used: &Use) -> Result<()> {
        let risky = self.memory.conflicts(used.buffer, None, used.mode.writes());
        if let Some(loss) = risky.into_iter().find_map(|point| self.schedule.cut_short(point)) {
            let text =
                format!("a lost device may still be using {}: {loss}", self.memory.describe(used.buffer));
            return Err(Error::new(ErrorKind::DeviceLost, text));
        }
        self.schedule.poison_of(used).map_or(Ok(()), Err)?;
        if used.mode.writes() {
            self.schedule.heal(used);
        }
        Ok(())
    }

    /// Gives the driver back all that is idle. Returns the bytes of device memory among it.
    pub fn shed(&mut self) -> usize {
        for event in self.order.shed_events() {
            self.memory.add_chore(Chore::Destroy(Object::Event(event)));
        }
        self.memory.shed(&self.order)
    }

    /// Turns everything into chores. All work has finished.
    pub fn shed_everything(&mut self) {
        self.memory.release_all_buffers(&self.order);
        // Chores are taken from the back, so streams go last.
        self.order.slots().for_each(|slot| self.close_stream(slot));
        self.memory.shed_everything(&self.order);
        self.shed();
    }
}
