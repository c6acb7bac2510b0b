//! Buffers that have a home on the host, and a copy on the device while there is room for one.
//!
//! A copy is an ordinary buffer, and loads and write-backs are ordinary operations on two streams of the pool's.
//! So the usual tracking orders a load after the last write-back, and after the last user of its memory.
//!
//! Invariant: a copy is evicted only when nothing else refers to it, and in the same step as its write-back is
//! submitted. Whatever is submitted later therefore finds the latest contents at home.

use slotmap::{SecondaryMap, SlotMap};

use super::Memory;
use super::eviction::{Eviction, Incoming};
use super::loans::{Borrower, Loan};
use crate::backend::{BufferKey, Mode, Region, Use};
use crate::engine::keys::{PoolKey, ResidentKey};
use crate::engine::order::{Frontier, Order, Point, Slot};
use crate::error::Site;
use crate::sync::ThreadToken;
use crate::{Name, Result};

/// A load or a write-back, which the caller submits.
#[derive(Clone, Copy)]
pub(crate) struct Move {
    pub key: ResidentKey,
    pub from: Use,
    pub to: Use,
}

/// Why buffers are brought to the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// For an operation that is about to be submitted.
    Operation,
    /// For a handle that the user keeps.
    Handle,
    Prefetch,
}

/// Which copies a request for memory may evict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evictable {
    /// Those that need no write-back, and that no unfinished work uses.
    Idle,
    Any,
}

struct Resident {
    pool: PoolKey,
    bytes: usize,
    name: Option<Name>,
    site: Site,
    /// As an overwrite, or as a read if it is frozen.
    home: Option<Use>,
    /// A home that is written is the user's, who may look at it after this is gone.
    loan: Option<Loan>,
    copy: Option<DeviceCopy>,
}

#[derive(Clone, Copy)]
struct DeviceCopy {
    buffer: BufferKey,
    region: Region,
    /// The load that filled it, if one has.
    loaded: Option<Point>,
}

impl DeviceCopy {
    fn whole(self, mode: Mode) -> Use {
        Use { buffer: self.buffer, start: 0, region: self.region, mode, fulfils: false }
    }
}

/// One pool's resident buffers.
struct Shelf {
    loads: Slot,
    write_backs: Slot,
    eviction: Eviction<ResidentKey>,
    /// The thread that is finding memory for some, and why. Two at once could each hold half of what they need.
    fetcher: Option<(ThreadToken, Purpose)>,
    /// When the buffer that it is finding memory for was last used.
    incoming_last_use: u64,
    /// Operations whose buffers have been fetched, and which are about to be submitted.
    fetched_operations: usize,
    /// The last operation on each stream that was held with one of the copies among its uses.
    holders: Frontier,
}

#[derive(Default)]
pub(crate) struct Residency {
    residents: SlotMap<ResidentKey, Resident>,
    shelves: SecondaryMap<PoolKey, Shelf>,
}

impl Residency {
    pub(super) fn forget_pool(&mut self, pool: PoolKey) {
        self.shelves.remove(pool);
    }

    pub fn serves(&self, pool: PoolKey) -> bool {
        self.shelves.contains_key(pool)
    }

    pub fn pool_of(&self, key: ResidentKey) -> PoolKey {
        self.residents[key].pool
    }

    /// Its size, and where it was made.
    pub fn request_of(&self, key: ResidentKey) -> (usize, Site) {
        (self.residents[key].bytes, self.residents[key].site)
    }

    pub fn is_on_device(&self, key: ResidentKey) -> bool {
        self.residents.get(key).is_some_and(|resident| resident.copy.is_some())
    }

    /// The streams for a pool's loads and for its write-backs.
    pub fn movers(&self, pool: PoolKey) -> [Slot; 2] {
        [self.shelves[pool].loads, self.shelves[pool].write_backs]
    }

    pub fn name_of(&self, key: ResidentKey) -> Option<&Name> {
        self.residents[key].name.as_ref()
    }

    pub(super) fn note_holder(&mut self, pool: PoolKey, point: Point) {
        self.shelves.get_mut(pool).into_iter().for_each(|shelf| shelf.holders.add(point));
    }

    pub fn holders(&self, pool: PoolKey) -> impl Iterator<Item = Point> {
        self.shelves[pool].holders.points()
    }

    pub(super) fn len(&self) -> usize {
        self.residents.len()
    }

    pub fn fetcher(&self, pool: PoolKey) -> Option<(ThreadToken, Purpose)> {
        self.shelves.get(pool)?.fetcher
    }

    pub fn set_fetcher(&mut self, pool: PoolKey, fetcher: Option<(ThreadToken, Purpose)>) {
        if let Some(shelf) = self.shelves.get_mut(pool) {
            shelf.fetcher = fetcher;
        }
    }

    /// Says which buffer the fetcher's next requests for memory are for.
    pub fn expect(&mut self, key: ResidentKey) {
        let shelf = &mut self.shelves[self.residents[key].pool];
        shelf.incoming_last_use = shelf.eviction.last_use(key);
    }

    pub fn has_fetched_operations(&self, pool: PoolKey) -> bool {
        self.shelves[pool].fetched_operations > 0
    }

    pub fn begin_fetched_operation(&mut self, pool: PoolKey) {
        self.shelves[pool].fetched_operations += 1;
    }

    pub fn end_fetched_operation(&mut self, pool: PoolKey) {
        if let Some(shelf) = self.shelves.get_mut(pool) {
            shelf.fetched_operations -= 1;
        }
    }
}

impl Memory {
    /// `streams` are the pool's, for loads and for write-backs.
    pub fn add_resident(
        &mut self,
        pool: PoolKey,
        [loads, write_backs]: [Slot; 2],
        bytes: usize,
        home: Option<Use>,
        site: Site,
    ) -> Result<ResidentKey> {
        let frozen = home.is_some_and(|home| self.is_read_only(home.buffer));
        let home = home.map(|home| Use { mode: if frozen { Mode::Read } else { Mode::Overwrite }, ..home });
        if let Some(home) = &home {
            self.check_uses(&[*home])?;
            self.retain_buffer(home.buffer);
        }
        let loan = home.filter(|_| !frozen).map(|home| self.lend(&home, Borrower::Resident));
        if !self.residency.serves(pool) {
            let eviction = Eviction::default();
            let shelf = Shelf {
                loads,
                write_backs,
                eviction,
                fetcher: None,
                incoming_last_use: 0,
                fetched_operations: 0,
                holders: Frontier::default(),
            };
            self.residency.shelves.insert(pool, shelf);
        }
        let resident = Resident { pool, bytes, name: None, site, home, loan, copy: None };
        Ok(self.residency.residents.insert(resident))
    }

    pub fn name_resident(&mut self, key: ResidentKey, name: Name) {
        let Some(resident) = self.residency.residents.get_mut(key) else { return };
        resident.name = Some(name.clone());
        if let Some(copy) = resident.copy {
            self.name_buffer(copy.buffer, copy.region, name);
        }
    }

    /// Makes a new buffer a resident's copy, and takes over the reference to it.
    pub fn add_copy(&mut self, order: &Order, key: ResidentKey, buffer: BufferKey, region: Region) {
        let resident = &mut self.residency.residents[key];
        if resident.copy.is_some() {
            return self.release_buffer(order, buffer);
        }
        resident.copy = Some(DeviceCopy { buffer, region, loaded: None });
        let (name, frozen) = (resident.name.clone(), resident.home.is_some_and(|home| !home.mode.writes()));
        self.buffers[buffer].resident = true;
        name.into_iter().for_each(|name| self.name_buffer(buffer, region, name));
        if frozen {
            self.forbid_writes(buffer);
        }
    }

    /// Notes a use of a resident's copy, if it has one, and adds a reference that keeps it from eviction.
    pub fn hold_copy(&mut self, key: ResidentKey, purpose: Purpose) -> Option<(BufferKey, Region)> {
        let Resident { pool, bytes, copy: Some(copy), .. } = self.residency.residents[key] else {
            return None;
        };
        self.residency.shelves[pool].eviction.touch(key, bytes, purpose == Purpose::Prefetch);
        self.retain_buffer(copy.buffer);
        Some((copy.buffer, copy.region))
    }

    fn is_dirty(&self, copy: DeviceCopy) -> bool {
        self.buffers[copy.buffer].history.is_written_since(copy.loaded.unwrap_or_default())
    }

    /// Takes a resident off the device. Its write-back, if it needs one, has been submitted.
    pub fn drop_copy(&mut self, order: &Order, key: ResidentKey) {
        let resident = &mut self.residency.residents[key];
        self.residency.shelves[resident.pool].eviction.evicted(key);
        if let Some(copy) = resident.copy.take() {
            self.release_buffer(order, copy.buffer);
        }
    }

    /// The copies to evict for `wanted` bytes, in blocks of about `bytes`.
    pub fn victims(
        &self,
        order: &Order,
        pool: PoolKey,
        bytes: usize,
        wanted: usize,
        which: Evictable,
        thread: ThreadToken,
    ) -> Vec<ResidentKey> {
        let shelf = &self.residency.shelves[pool];
        let incoming = match shelf.fetcher.filter(|&(fetcher, _)| fetcher == thread) {
            Some((_, purpose)) => {
                Incoming { bytes, last_use: shelf.incoming_last_use, urgent: purpose != Purpose::Prefetch }
            }
            None => Incoming { bytes, last_use: 0, urgent: true },
        };
        let may_go = |key: ResidentKey| {
            self.residency.residents[key].copy.is_some_and(|copy| {
                self.buffers[copy.buffer].refs == 1 && (which == Evictable::Any || self.is_idle(order, copy))
            })
        };
        let waste = |size| self.pools[pool].waste(size, bytes);
        let (mut victims, mut freed) = (std::collections::BTreeSet::new(), 0);
        while freed < wanted
            && let Some(key) =
                shelf.eviction.victim(incoming, |key| may_go(key) && !victims.contains(&key), waste)
        {
            freed += self.residency.residents[key].bytes;
            victims.insert(key);
        }
        victims.into_iter().collect()
    }

    fn is_idle(&self, order: &Order, copy: DeviceCopy) -> bool {
        let mut last = Frontier::default();
        self.buffers[copy.buffer].history.add_last_uses(order, &mut last);
        !self.is_dirty(copy) && last.is_covered_by(order.finished())
    }

    /// Whether a resident could not be evicted without first being given a home.
    pub fn needs_home(&self, key: ResidentKey) -> bool {
        let resident = self.residency.residents.get(key);
        resident.is_some_and(|resident| {
            resident.home.is_none() && resident.copy.is_some_and(|copy| self.is_dirty(copy))
        })
    }

    /// Makes a new host buffer a resident's home if it still needs one, and takes over the reference to it.
    pub fn add_home(&mut self, order: &Order, key: ResidentKey, buffer: BufferKey, region: Region) {
        match self.needs_home(key) {
            true => {
                self.residency.residents[key].home =
                    Some(Use { buffer, start: 0, region, mode: Mode::Overwrite, fulfils: false })
            }
            false => self.release_buffer(order, buffer),
        }
    }

    /// The write-back that a resident needs before it ends, if the user still has its home.
    pub fn last_write_back(&self, key: ResidentKey) -> Option<Move> {
        let Resident { loan: Some(_), home: Some(home), .. } = self.residency.residents.get(key)? else {
            return None;
        };
        self.write_back_of(key).filter(|_| self.buffers[home.buffer].refs > 1)
    }

    pub fn remove_resident(&mut self, order: &Order, key: ResidentKey) {
        if !self.residency.residents.contains_key(key) {
            return;
        }
        self.drop_copy(order, key);
        let Resident { pool, home, loan, .. } = self.residency.residents.remove(key).expect("it is there");
        self.residency.shelves[pool].eviction.forget(key);
        loan.into_iter().for_each(|loan| self.end_loan(loan));
        home.into_iter().for_each(|home| self.release_buffer(order, home.buffer));
    }

    /// The load that a copy needs, if it holds nothing yet or its load failed.
    pub fn load_of(&self, key: ResidentKey, has_failed: impl Fn(BufferKey) -> bool) -> Option<Move> {
        let Resident { home: Some(home), copy: Some(copy), .. } = self.residency.residents[key] else {
            return None;
        };
        let is_empty = copy.loaded.is_none() || has_failed(copy.buffer);
        let (from, to) = (Use { mode: Mode::Read, ..home }, copy.whole(Mode::Overwrite));
        (is_empty && !self.is_dirty(copy)).then_some(Move { key, from, to })
    }

    pub fn write_back_of(&self, key: ResidentKey) -> Option<Move> {
        let Resident { home: Some(to), copy: Some(copy), .. } = self.residency.residents[key] else {
            return None;
        };
        self.is_dirty(copy).then_some(Move { key, from: copy.whole(Mode::Read), to })
    }

    /// A move has been submitted, as part of the operation at `point`.
    pub fn moved(&mut self, Move { key, to, .. }: Move, point: Point) {
        let resident = &mut self.residency.residents[key];
        let copy = resident.copy.as_mut().filter(|copy| copy.buffer == to.buffer);
        self.pools[resident.pool].count_move(to.region.len, copy.is_some());
        copy.into_iter().for_each(|copy| copy.loaded = Some(point));
    }

    pub(super) fn check_residents(&self) {
        for Resident { home, copy, bytes, .. } in self.residency.residents.values() {
            assert!(
                home.is_none_or(|home| self.buffers.contains_key(home.buffer) && home.region.len == *bytes)
            );
            assert!(
                copy.is_none_or(|copy| self.buffers[copy.buffer].resident),
                "a resident has lost its copy"
            );
        }
    }
}
