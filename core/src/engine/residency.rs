//! Buffers that have a home on the host, and a copy on the device while there is room for one.
//!
//! A copy is an ordinary buffer, and loads and write-backs are ordinary operations on two streams of the pool's.
//! So the usual tracking orders a load after the last write-back, and after the last user of its memory.
//!
//! Invariant: a copy is evicted only when nothing else refers to it, and in the same step as its write-back is
//! submitted. Whatever is submitted later therefore finds the latest contents at home.

use slotmap::{SecondaryMap, SlotMap, new_key_type};

use super::buffers::{Buffer, Storage};
use super::clock::{Frontier, Point, Slot};
use super::eviction::{Eviction, Incoming};
use super::{Borrower, BufferKey, Engine, Label, PoolKey, Repeatable, Task, ThreadToken, Turn, Use};
use crate::backend::{Mode, Piece, Region};
use crate::error::Site;
use crate::{Name, Result};

new_key_type! {
    pub(crate) struct ResidentKey;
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
    /// The home is the user's, who may look at it after this is gone.
    shares_home: bool,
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

    pub fn load_stream(&self, pool: PoolKey) -> Slot {
        self.shelves[pool].loads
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

impl Engine {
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
            if !frozen {
                self.lend(home, Borrower::Resident);
            }
        }
        if !self.residency.serves(pool) {
            let eviction = Eviction::default();
            let shelf = Shelf {
                loads,
                write_backs,
                eviction,
                fetcher: None,
                incoming_last_use: 0,
                fetched_operations: 0,
            };
            self.residency.shelves.insert(pool, shelf);
        }
        let resident =
            Resident { pool, bytes, name: None, site, home, shares_home: home.is_some(), copy: None };
        Ok(self.residency.residents.insert(resident))
    }

    pub fn name_resident(&mut self, key: ResidentKey, name: Name) {
        let Some(resident) = self.residency.residents.get_mut(key) else { return };
        resident.name = Some(name.clone());
        if let Some(copy) = resident.copy {
            self.name_buffer(copy.buffer, copy.region, name);
        }
    }

    /// Ends a resident buffer. With `write_back`, a home that the user still has gets its last contents.
    pub fn remove_resident(&mut self, key: ResidentKey, write_back: bool) {
        let Some(&Resident { pool, home, shares_home, .. }) = self.residency.residents.get(key) else {
            return;
        };
        if write_back && shares_home && home.is_some_and(|home| self.buffers[home.buffer].refs > 1) {
            // If its last write is held, it waits there, and does not hold up the pool's other write-backs.
            let copy = self.residency.residents[key].copy;
            let writers = copy.iter().flat_map(|copy| self.host_conflicts(&copy.whole(Mode::Read)));
            let held = writers.filter(|&point| !self.is_issued(point)).map(Point::slot).min();
            self.write_back(pool, held.unwrap_or(self.residency.shelves[pool].write_backs), &[key]);
        }
        self.drop_copy(key);
        self.residency.shelves[pool].eviction.forget(key);
        self.residency.residents.remove(key);
        if let Some(home) = home {
            if shares_home && home.mode.writes() {
                self.end_loan(&home, Borrower::Resident);
            }
            self.release_buffer(home.buffer);
        }
    }

    /// Makes a new buffer a resident's copy, and takes over the reference to it.
    pub fn add_copy(&mut self, key: ResidentKey, buffer: BufferKey, region: Region) {
        let resident = &mut self.residency.residents[key];
        if resident.copy.is_some() {
            return self.release_buffer(buffer);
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
        self.buffers[copy.buffer].hazards.is_written_since(copy.loaded.unwrap_or_default())
    }

    /// Fills those of these copies that hold nothing yet, or whose load failed.
    pub fn load(&mut self, pool: PoolKey, keys: &[ResidentKey]) {
        let lacking = |&key: &ResidentKey| {
            let Resident { home: Some(home), copy: Some(copy), .. } = self.residency.residents[key] else {
                return None;
            };
            let empty = copy.loaded.is_none() || self.buffers[copy.buffer].poison.is_some();
            (empty && !self.is_dirty(copy))
                .then(|| (key, Use { mode: Mode::Read, ..home }, copy.whole(Mode::Overwrite)))
        };
        let moves: Vec<_> = keys.iter().filter_map(lacking).collect();
        for batch in moves.chunks(self.batch_size()) {
            let point = self.submit_moves("load", self.residency.shelves[pool].loads, batch);
            for &(key, _, to) in batch {
                self.residency.residents[key].copy.iter_mut().for_each(|copy| copy.loaded = Some(point));
                self.pools[pool].stats.loaded_bytes += to.region.len as u64;
            }
        }
    }

    fn write_back(&mut self, pool: PoolKey, slot: Slot, keys: &[ResidentKey]) {
        let dirty = |&key: &ResidentKey| {
            let Resident { home: Some(home), copy: Some(copy), .. } = self.residency.residents[key] else {
                return None;
            };
            self.is_dirty(copy).then(|| (key, copy.whole(Mode::Read), home))
        };
        let moves: Vec<_> = keys.iter().filter_map(dirty).collect();
        for batch in moves.chunks(self.batch_size()) {
            self.submit_moves("write back", slot, batch);
        }
        self.pools[pool].stats.written_back_bytes +=
            moves.iter().map(|(.., to)| to.region.len as u64).sum::<u64>();
    }

    /// A failure reaches all that its operation writes, so while there is one, each buffer moves alone (P9).
    fn batch_size(&self) -> usize {
        if self.poisoned_buffers > 0 { 1 } else { usize::MAX }
    }

    fn submit_moves(&mut self, verb: &'static str, slot: Slot, moves: &[(ResidentKey, Use, Use)]) -> Point {
        let first = &self.residency.residents[moves[0].0];
        let name = match (&first.name, moves.len()) {
            (None, _) => verb.into(),
            (Some(name), 1) => format!("{verb} {name}").into(),
            (Some(name), count) => format!("{verb} {name} and {} more", count - 1).into(),
        };
        let label = Label { name, site: first.site, ..Label::new("") };
        let uses: Vec<_> = moves.iter().flat_map(|&(_, from, to)| [from, to]).collect();
        let pieces = moves.iter().map(|(_, from, to)| Piece::between(from.region, to.region)).collect();
        self.submit_held(slot, label, &uses, Default::default(), Task::Plain(Repeatable::Copies(pieces))).0
    }

    fn drop_copy(&mut self, key: ResidentKey) {
        let resident = &mut self.residency.residents[key];
        self.residency.shelves[resident.pool].eviction.evicted(key);
        if let Some(copy) = resident.copy.take() {
            self.release_buffer(copy.buffer);
        }
    }

    /// The copies to evict for `wanted` bytes, in blocks of about `bytes`.
    pub fn victims(
        &self,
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
                self.buffers[copy.buffer].refs == 1 && (which == Evictable::Any || self.is_idle(copy))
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

    fn is_idle(&self, copy: DeviceCopy) -> bool {
        let mut last = Frontier::default();
        self.buffers[copy.buffer].add_last_uses(&mut last, self.progress());
        !self.is_dirty(copy) && last.is_covered_by(&self.finished)
    }

    /// Whether a resident could not be evicted without first being given a home.
    pub fn needs_home(&self, key: ResidentKey) -> bool {
        let resident = self.residency.residents.get(key);
        resident.is_some_and(|resident| {
            resident.home.is_none() && resident.copy.is_some_and(|copy| self.is_dirty(copy))
        })
    }

    /// Makes a new host buffer a resident's home if it still needs one, and takes over the reference to it.
    pub fn add_home(&mut self, key: ResidentKey, buffer: BufferKey, region: Region) {
        match self.needs_home(key) {
            true => {
                self.residency.residents[key].home =
                    Some(Use { buffer, start: 0, region, mode: Mode::Overwrite, fulfils: false })
            }
            false => self.release_buffer(buffer),
        }
    }

    /// Evicts what `victims` has just chosen. None of them needs a home.
    pub fn evict(&mut self, pool: PoolKey, victims: &[ResidentKey]) {
        self.write_back(pool, self.residency.shelves[pool].write_backs, victims);
        victims.iter().for_each(|&key| self.drop_copy(key));
    }

    /// Unissued operations that keep some of a pool's resident memory, and that need no signal to go on. In place of
    /// one that is behind other work, it gives the first of that.
    pub fn holders_that_will_move(&self, pool: PoolKey) -> Vec<Point> {
        let is_of_pool = |buffer: &Buffer| {
            buffer.resident && matches!(buffer.storage, Storage::Block(owner, _) if owner == pool)
        };
        let holds = |&slot: &Slot| {
            let stream = &self.streams[slot.index()];
            stream.last_resident_user > stream.issued
                && matches!(stream.turn, Turn::Issuing | Turn::Running(_))
                || stream
                    .held
                    .iter()
                    .flat_map(|held| &held.uses)
                    .any(|used| is_of_pool(&self.buffers[used.buffer]))
        };
        let first = |slot: Slot| {
            let ahead = |&slot: &Slot| {
                if let Turn::Behind(point) = self.turn(slot) { Some(point.slot()) } else { None }
            };
            let first = std::iter::successors(Some(slot), ahead).take(self.streams.len()).last()?;
            let moves = !matches!(self.turn(first), Turn::Clear | Turn::Gated | Turn::Behind(_));
            moves.then(|| first.at(self.last_issued(first).position() + 1))
        };
        self.slots().filter(holds).filter_map(first).collect()
    }

    /// The last moves of a pool's that hold memory until they are issued, and will be without a signal.
    pub fn unissued_moves(&self, pool: PoolKey) -> Vec<Point> {
        let Shelf { loads, write_backs, .. } = self.residency.shelves[pool];
        let moving = |&slot: &Slot| matches!(self.turn(slot), Turn::Issuing | Turn::Ready | Turn::Throttled);
        [loads, write_backs]
            .into_iter()
            .filter(moving)
            .map(|slot| self.last_issued(slot))
            .map(|point| point.slot().at(point.position() + 1))
            .collect()
    }
}
