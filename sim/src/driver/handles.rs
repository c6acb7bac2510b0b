//! Handles to the driver's objects, and the tables behind them.

use std::collections::VecDeque;
use std::ops::{Bound, Index, IndexMut, RangeBounds};

use slotmap::{DefaultKey, Key as _, KeyData, SlotMap};

use super::error::{Code, Error, Result};
use crate::program::{Name, Names};

/// How many destroyed objects of each kind keep their names, so that a later use is a finding that
/// names them. A use of an older one is only an invalid handle.
const REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id {
    key: DefaultKey,
    driver: u32,
}

impl Id {
    pub(crate) fn from_bits(driver: u32, bits: u64) -> Self {
        Self { key: KeyData::from_ffi(bits).into(), driver }
    }

    pub(crate) fn bits(self) -> u64 {
        self.key.data().as_ffi()
    }
}

/// An in-order queue of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream(pub(crate) Id);

/// A snapshot of a stream's work, taken each time it is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Event(pub(crate) Id);

/// Captured work, ready to launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Graph(pub(crate) Id);

/// A group of ranks that launch together, like an NCCL communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Collective(pub(crate) Id);

/// One allocation of device or pinned memory. It converts into the [`Span`] of all its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub(crate) id: Id,
    pub(crate) len: usize,
}

impl Memory {
    /// Some of its bytes. The call that uses them checks the range.
    pub fn slice(self, bytes: impl RangeBounds<usize>) -> Span {
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        Span { memory: self.id, start, end }
    }
}

/// Bytes of one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub(crate) memory: Id,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl From<Memory> for Span {
    fn from(memory: Memory) -> Self {
        memory.slice(..)
    }
}

pub(crate) struct Entry<T> {
    pub name: Name,
    pub live: bool,
    pub object: T,
}

/// The objects of one kind: the live ones, and the last few that were destroyed.
pub(crate) struct Table<T> {
    noun: &'static str,
    driver: u32,
    entries: SlotMap<DefaultKey, Entry<T>>,
    destroyed: VecDeque<DefaultKey>,
    /// While this is above zero, nothing is forgotten.
    pub holds: usize,
}

impl<T> Table<T> {
    pub fn new(noun: &'static str, driver: u32) -> Self {
        Self { noun, driver, entries: SlotMap::new(), destroyed: VecDeque::new(), holds: 0 }
    }

    pub fn insert(&mut self, name: Name, object: T) -> Id {
        Id { key: self.entries.insert(Entry { name, live: true, object }), driver: self.driver }
    }

    pub fn entry(&self, id: Id) -> Result<&Entry<T>> {
        self.entries.get(id.key).filter(|_| id.driver == self.driver).ok_or_else(|| {
            let message = format!("the {} was destroyed long ago, or is another driver's", self.noun);
            Error::new(Code::InvalidHandle, message)
        })
    }

    /// The error for a use of an object that is remembered, but no longer live.
    pub fn gone(&self, id: Id, names: &Names) -> Error {
        Error::new(Code::InvalidHandle, format!("{} `{}` no longer exists", self.noun, &names[self.name(id)]))
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.entries.get_mut(id.key).filter(|entry| entry.live).map(|entry| &mut entry.object)
    }

    pub fn name(&self, id: Id) -> Name {
        self.entries[id.key].name
    }

    pub fn destroy(&mut self, id: Id, names: &mut Names) {
        self.entries[id.key].live = false;
        self.destroyed.push_back(id.key);
        while self.destroyed.len() > REMEMBERED
            && self.holds == 0
            && let Some(oldest) = self.destroyed.pop_front().and_then(|key| self.entries.remove(key))
        {
            names.release(oldest.name);
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = &T> {
        self.entries.values().filter(|entry| entry.live).map(|entry| &entry.object)
    }

    pub fn live(&self) -> usize {
        self.entries.len() - self.destroyed.len()
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.entries[id.key].object
    }
}

impl<T> IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.entries[id.key].object
    }
}
