//! The life of a buffer.
//!
//! Invariant: a buffer is released only when no handle, graph or held operation refers to it, so every use
//! that its memory carries away has been issued.

use std::any::Any;
use std::ops::Range;

use super::clock::{Frontier, Slot};
use super::hazards::Hazards;
use super::streams::Progress;
use super::{BlockKey, BufferKey, Chore, Device, Engine, Search, Spans, TimelineKey, Use};
use crate::backend::RawMemory;
use crate::error::Site;
use crate::{Allocation, Error, ErrorKind, Name, Result};

pub(crate) type Owner = Box<dyn Any + Send>;

/// Memory that belongs to other code, and how to give it back.
pub(crate) struct Foreign {
    pub owner: Owner,
    pub release: Box<dyn FnOnce(Owner) + Send>,
}

pub(crate) enum Storage {
    Empty,
    /// With the stream that it was allocated on.
    Block(BlockKey, Slot),
    Foreign(Box<Foreign>),
}

/// The streams whose uses are among a buffer's hazards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Users {
    None,
    One(Slot),
    Several,
}

pub(super) struct Buffer {
    pub hazards: Hazards,
    pub bytes: usize,
    pub device: u32,
    refs: u32,
    pub users: Users,
    /// It is known to have no unfinished inherited uses and no gate, and not to be frozen.
    pub plain: bool,
    /// A stream of another device has used it.
    pub used_remotely: bool,
    pub frozen: bool,
    lent: bool,

    /// For a promised buffer, the timeline that reaches 1 when it is filled.
    pub gate: Option<TimelineKey>,
    pub poison: Option<Box<Spans<Error>>>,
    pub storage: Storage,
    /// Boxed, because a buffer is moved when it is made and when it is released.
    name: Option<Box<Name>>,
    site: Site,
}

impl Buffer {
    /// Adds its last use on every stream to `last`.
    #[inline(always)]
    fn add_last_uses(&self, last: &mut Frontier, progress: Progress<'_>) {
        self.hazards.last_uses(last);
        if self.frozen {
            // Its reads left no trace, so any stream may be reading it.
            for (index, stream) in progress.streams.iter().enumerate() {
                last.add(Slot(index as u16).at(stream.issued));
            }
        }
    }

    /// The bytes on which a use conflicts with others.
    pub fn extent_of(&self, used: &Use, devices: &[Device]) -> Range<usize> {
        if devices[self.device as usize].pool.whole_objects() { 0..self.bytes } else { used.range() }
    }

    /// The last uses of its memory by previous owners.
    pub fn inherited<'a>(&self, devices: &'a [Device]) -> Option<&'a Frontier> {
        let Storage::Block(block, _) = self.storage else { return None };
        Some(devices[self.device as usize].pool.uses(block))
    }
    pub fn describe(&self) -> String {
        match &self.name {
            Some(name) => format!("buffer `{name}`"),
            None => format!("the buffer from {}", self.site),
        }
    }
}

impl Engine {
    #[inline]
    pub fn find_block(&mut self, slot: Slot, bytes: usize, search: Search) -> Option<BlockKey> {
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        self.devices[self.streams[slot.index()].device()].pool.take(bytes, slot, search, progress)
    }

    /// Ends a pool's growth by `size`, and takes a block for `bytes` from the new memory, if there is any.
    pub fn finish_growth(
        &mut self,
        device: usize,
        size: usize,
        memory: Option<RawMemory>,
        bytes: usize,
    ) -> Option<BlockKey> {
        // If every refusal woke the other waiters, two of them would keep each other trying for ever.
        if std::mem::take(&mut self.devices[device].pool.awaited) || memory.is_some() {
            self.memory_changed();
        }
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        self.devices[device].pool.finish_growth(size, memory, bytes, progress)
    }

    /// Gives the driver every segment of a device's pool that is free and finished. Returns their size.
    pub fn shed_segments(&mut self, device: usize) -> usize {
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        let idle = self.devices[device].pool.shed(progress);
        let bytes = idle.iter().map(|&(_, bytes)| bytes).sum();
        idle.into_iter().for_each(|(memory, bytes)| self.add_chore(Chore::Free(memory, bytes)));
        bytes
    }

    #[inline]
    pub fn add_buffer(&mut self, device: u32, bytes: usize, storage: Storage, site: Site) -> BufferKey {
        let pool = &mut self.devices[device as usize].pool;
        match &storage {
            Storage::Block(..) => pool.stats.count_allocation(bytes),
            Storage::Foreign(_) => {
                self.watch.background += 1;
                self.needs_attention = true;
            }
            Storage::Empty => {}
        }
        self.buffers.insert(Buffer {
            hazards: Hazards::default(),
            bytes,
            device,
            refs: 1,
            users: Users::None,
            plain: false,
            used_remotely: false,
            frozen: false,
            lent: false,

            gate: None,
            poison: None,
            storage,
            name: None,
            site,
        })
    }

    pub(super) fn retain_buffer(&mut self, key: BufferKey) {
        self.buffers[key].refs += 1;
    }

    #[inline(always)]
    pub fn release_buffer(&mut self, key: BufferKey) {
        let Some(buffer) = self.buffers.get_mut(key) else { return };
        buffer.refs -= 1;
        if buffer.refs == 0 {
            self.remove_buffer(key);
        }
    }

    fn remove_buffer(&mut self, key: BufferKey) {
        let buffer = &mut self.buffers[key];
        let (device, bytes, gate) = (buffer.device as usize, buffer.bytes, buffer.gate);
        self.frozen_buffers -= usize::from(buffer.frozen);
        self.poisoned_buffers -= usize::from(buffer.poison.is_some());
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        if let Storage::Block(block, origin) = buffer.storage {
            let pool = &mut self.devices[device].pool;
            if let Some(freed) = &mut self.freed {
                freed.push((pool.region(block, bytes), origin));
                self.needs_attention = true;
            }
            buffer.add_last_uses(pool.uses_mut(block), progress);
            pool.give_back(block, bytes, progress);
            if pool.passes_through() {
                self.shed_segments(device);
            }
            self.memory_changed();
        } else if let Storage::Foreign(foreign) = std::mem::replace(&mut buffer.storage, Storage::Empty) {
            let mut last = Frontier::default();
            buffer.add_last_uses(&mut last, progress);
            self.release_foreign_after(foreign, last, Slot::default());
        }
        self.buffers.remove(key);
        if let Some(gate) = gate {
            self.release_timeline(gate);
        }
    }

    /// Releases every buffer, whatever refers to it. All work has finished.
    pub fn release_all_buffers(&mut self) {
        self.buffers.keys().collect::<Vec<_>>().into_iter().for_each(|key| self.remove_buffer(key));
    }

    /// Refuses accesses that the state of their buffers forbids.
    #[inline]
    pub fn check_uses(&self, uses: &[Use]) -> Result<()> {
        if self.frozen_buffers + self.lent_buffers == 0 {
            return Ok(());
        }
        for used in uses.iter().filter(|used| !used.fulfils && (used.mode.writes() || self.lent_buffers > 0))
        {
            let buffer = &self.buffers[used.buffer];
            if buffer.lent {
                return Err(lent(buffer));
            }
            if buffer.frozen && used.mode.writes() {
                return Err(Error::invalid(format!(
                    "{} is frozen, and cannot be written",
                    buffer.describe()
                )));
            }
        }
        Ok(())
    }

    pub fn name_buffer(&mut self, key: BufferKey, name: Name) {
        if let Some(buffer) = self.buffers.get_mut(key) {
            buffer.name = Some(Box::new(name));
        }
    }

    pub fn freeze(&mut self, key: BufferKey) -> Result<()> {
        let buffer = &mut self.buffers[key];
        if buffer.lent {
            return Err(lent(buffer));
        }
        buffer.plain = false;
        self.frozen_buffers += usize::from(!std::mem::replace(&mut buffer.frozen, true));
        Ok(())
    }

    /// Whether the memory's previous owners may still be using it.
    pub fn inherits_uses(&self, key: BufferKey) -> bool {
        self.buffers[key].inherited(&self.devices).is_some_and(|uses| !uses.is_covered_by(&self.finished))
    }

    pub fn is_frozen(&self, key: BufferKey) -> bool {
        self.buffers[key].frozen
    }

    pub fn set_lent(&mut self, key: BufferKey, lent: bool) {
        if self.buffers.get_mut(key).is_some_and(|buffer| std::mem::replace(&mut buffer.lent, lent) != lent) {
            self.lent_buffers = if lent { self.lent_buffers + 1 } else { self.lent_buffers - 1 };
        }
    }

    pub fn check_nothing_lent(&self) -> Result<()> {
        self.buffers.values().find(|buffer| buffer.lent).map_or(Ok(()), |buffer| Err(lent(buffer)))
    }

    pub fn gate_buffer(&mut self, key: BufferKey, gate: TimelineKey) {
        self.retain_timeline(gate);
        self.buffers[key].gate = Some(gate);
    }

    pub fn is_owned_by<O: Any>(&self, key: BufferKey) -> bool {
        matches!(&self.buffers[key].storage, Storage::Foreign(foreign) if foreign.owner.is::<O>())
    }

    /// Takes imported memory out of a buffer that only one handle refers to.
    pub fn take_foreign(&mut self, key: BufferKey) -> Option<Box<Foreign>> {
        let buffer = self.buffers.get_mut(key).filter(|buffer| buffer.refs == 1)?;
        match std::mem::replace(&mut buffer.storage, Storage::Empty) {
            Storage::Foreign(foreign) => {
                self.watch.background -= 1;
                Some(foreign)
            }
            other => {
                buffer.storage = other;
                None
            }
        }
    }

    /// The buffers that hold pool memory, largest first.
    pub fn allocations(&self) -> Vec<Allocation> {
        let pooled = self.buffers.values().filter(|buffer| matches!(buffer.storage, Storage::Block(..)));
        let mut all: Vec<_> = pooled
            .map(|b| Allocation {
                name: b.name.as_deref().cloned(),
                location: b.site,
                device: b.device,
                bytes: b.bytes,
            })
            .collect();
        all.sort_by_key(|allocation| std::cmp::Reverse(allocation.bytes));
        all
    }
}

fn lent(buffer: &Buffer) -> Error {
    Error::new(ErrorKind::Busy, format!("{} is exported; drop its guard first", buffer.describe()))
}
