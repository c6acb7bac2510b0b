//! The life of a buffer.
//!
//! Invariant: a buffer is released only when no handle, graph or held operation refers to it, so every use
//! that its memory carries away has been issued.

use std::any::Any;
use std::ops::Range;

use slotmap::SlotMap;

use super::clock::{Frontier, Slot};
use super::hazards::Hazards;
use super::loans::Loans;
use super::streams::Progress;
use super::{BlockKey, BufferKey, Engine, Extent, HostStorage, Pool, PoolKey, Spans, TimelineKey, Use};
use crate::backend::Region;
use crate::error::Site;
use crate::{Allocation, Error, Name, Result};

pub(crate) type Owner = Box<dyn Any + Send>;

/// Memory that belongs to other code, and how to give it back.
pub(crate) struct Foreign {
    pub extent: Extent,
    pub owner: Owner,
    pub release: Box<dyn FnOnce(Owner) + Send>,
}

pub(crate) enum Storage {
    Empty,
    Block(PoolKey, BlockKey),
    Foreign(Box<Foreign>),
    Host(Box<HostStorage>),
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
    pub refs: u32,
    pub users: Users,
    /// It is known to have no unfinished inherited uses and no gate, and not to be frozen.
    pub plain: bool,
    /// A stream of another device has used it.
    pub used_remotely: bool,
    /// A write to any part of it conflicts with every other use.
    whole_object: bool,
    pub read_only: bool,
    /// It is read-only, and its reads are not tracked.
    pub frozen: bool,
    /// It is a resident buffer's copy on the device.
    pub resident: bool,
    pub loans: Option<Box<Loans>>,

    /// For a promised buffer, the timeline that reaches 1 when it is filled.
    pub gate: Option<TimelineKey>,
    pub poison: Option<Box<Spans<Error>>>,
    pub storage: Storage,
    /// Boxed, because a buffer is moved when it is made and when it is released.
    name: Option<Box<(Name, Region)>>,
    site: Site,
}

impl Buffer {
    /// Adds its last use on every stream to `last`.
    #[inline(always)]
    pub fn add_last_uses(&self, last: &mut Frontier, progress: Progress<'_>) {
        self.hazards.last_uses(last);
        if self.frozen {
            // Its reads left no trace, so any stream may be reading it.
            for (index, stream) in progress.streams.iter().enumerate() {
                last.add(Slot(index as u16).at(stream.issued));
            }
        }
    }

    /// The bytes on which a use conflicts with others.
    pub fn extent_of(&self, used: &Use) -> Range<usize> {
        if self.whole_object { 0..self.bytes } else { used.range() }
    }

    /// The last uses of its memory by previous owners.
    pub fn inherited<'a>(&self, pools: &'a SlotMap<PoolKey, Pool>) -> Option<&'a Frontier> {
        let Storage::Block(pool, block) = self.storage else { return None };
        Some(pools[pool].uses(block))
    }

    pub fn describe(&self) -> String {
        match &self.name {
            Some(named) => format!("buffer `{}`", named.0),
            None => format!("the buffer from {}", self.site),
        }
    }
}

impl Engine {
    #[inline]
    pub fn add_buffer(&mut self, device: u32, bytes: usize, storage: Storage, site: Site) -> BufferKey {
        if let Storage::Foreign(foreign) = &storage {
            self.occupied.add(foreign.extent);
            self.watch.background += 1;
            self.needs_attention = true;
        }
        self.buffers.insert(Buffer {
            hazards: Hazards::default(),
            bytes,
            device,
            refs: 1,
            users: Users::None,
            plain: false,
            used_remotely: false,
            whole_object: self.devices.get(device as usize).is_some_and(|device| device.whole_objects),
            read_only: false,
            frozen: false,
            resident: false,
            loans: None,

            gate: None,
            poison: None,
            storage,
            name: None,
            site,
        })
    }

    pub fn retain_buffer(&mut self, key: BufferKey) {
        self.buffers[key].refs += 1;
    }

    #[inline(always)]
    pub fn release_buffer(&mut self, key: BufferKey) {
        let Some(buffer) = self.buffers.get_mut(key) else { return };
        buffer.refs -= 1;
        if buffer.refs == 0 {
            self.remove_buffer(key);
        } else if buffer.resident && buffer.refs == 1 {
            // It can now be evicted.
            self.memory_changed();
        }
    }

    fn remove_buffer(&mut self, key: BufferKey) {
        let buffer = &mut self.buffers[key];
        let (bytes, gate) = (buffer.bytes, buffer.gate);
        self.read_only_buffers -= usize::from(buffer.read_only);
        self.lent_buffers -= usize::from(buffer.loans.is_some());
        self.poisoned_buffers -= usize::from(buffer.poison.is_some());
        let progress = Progress { finished: &self.finished, streams: &self.streams };
        if let Storage::Block(pool_key, block) = buffer.storage {
            let pool = &mut self.pools[pool_key];
            if let Some(freed) = &mut self.freed {
                freed.push((pool.region(block, bytes), pool.origin(block)));
                self.needs_attention = true;
            }
            buffer.add_last_uses(pool.uses_mut(block), progress);
            pool.give_back(block, bytes, progress);
            if pool.has_waiters() {
                pool.serve(progress);
            }
            if pool.sheds_at_once() {
                self.shed_segments(pool_key);
            }
            self.memory_changed();
        } else {
            let mut last = Frontier::default();
            buffer.add_last_uses(&mut last, progress);
            match std::mem::replace(&mut buffer.storage, Storage::Empty) {
                Storage::Foreign(foreign) => {
                    self.occupied.remove(foreign.extent);
                    self.release_foreign_after(foreign, last, Slot::default());
                }
                Storage::Host(storage) => self.release_host_after(storage, last),
                Storage::Empty | Storage::Block(..) => {}
            }
        }
        if let Some(named) = self.buffers.remove(key).and_then(|buffer| buffer.name) {
            self.note_name(named.1, None);
        }
        if let Some(gate) = gate {
            self.release_timeline(gate);
        }
    }

    /// Releases every buffer, whatever refers to it. All work has finished.
    pub fn release_all_buffers(&mut self) {
        self.residency = Default::default();
        self.buffers.keys().collect::<Vec<_>>().into_iter().for_each(|key| self.remove_buffer(key));
    }

    pub fn name_buffer(&mut self, key: BufferKey, region: Region, name: Name) {
        if let Some(buffer) = self.buffers.get_mut(key) {
            buffer.name = Some(Box::new((name.clone(), region)));
            self.note_name(region, Some(name));
        }
    }

    #[cold]
    fn note_name(&mut self, region: Region, name: Option<Name>) {
        if let Some(renamed) = self.renamed.as_mut().filter(|_| region.len > 0 && region.on_host().is_none())
        {
            renamed.push((region, name));
            self.needs_attention = true;
        }
    }

    pub fn freeze(&mut self, key: BufferKey) -> Result<()> {
        self.check_no_writer(key)?;
        let buffer = &mut self.buffers[key];
        if buffer.resident {
            return Err(Error::invalid("a resident buffer is frozen by freezing its home before it is made"));
        }
        (buffer.plain, buffer.frozen) = (false, true);
        self.forbid_writes(key);
        Ok(())
    }

    pub(super) fn forbid_writes(&mut self, key: BufferKey) {
        self.read_only_buffers += usize::from(!std::mem::replace(&mut self.buffers[key].read_only, true));
    }

    /// Whether the memory's previous owners may still be using it.
    pub fn inherits_uses(&self, key: BufferKey) -> bool {
        self.buffers[key].inherited(&self.pools).is_some_and(|uses| !uses.is_covered_by(&self.finished))
    }

    pub fn is_read_only(&self, key: BufferKey) -> bool {
        self.buffers[key].read_only
    }

    pub fn extent(&self, region: Region) -> Extent {
        Extent::on_device(region, self.devices[region.memory.device() as usize].addresses)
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
                self.occupied.remove(foreign.extent);
                Some(foreign)
            }
            other => {
                buffer.storage = other;
                None
            }
        }
    }

    /// The buffers that hold memory of one pool, or of any, largest first.
    pub fn allocations(&self, of: Option<PoolKey>) -> Vec<Allocation> {
        let counts = |buffer: &&Buffer| matches!(buffer.storage, Storage::Block(pool, _) if of.is_none_or(|of| of == pool));
        let pooled = self.buffers.values().filter(counts);
        let mut all: Vec<_> = pooled
            .map(|b| Allocation {
                name: b.name.as_ref().map(|named| named.0.clone()),
                location: b.site,
                device: b.device,
                bytes: b.bytes,
            })
            .collect();
        all.sort_by_key(|allocation| std::cmp::Reverse(allocation.bytes));
        all
    }
}
