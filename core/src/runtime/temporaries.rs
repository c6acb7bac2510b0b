//! Lets the temporaries of a capture share memory.
//!
//! A buffer that a capture allocates has a *home* in its pool, as any other does. If it is dropped before the driver has seen
//! an operation on it, the graph can do without that home, and place the buffer in a *scratch* buffer that it shares with
//! those whose lives do not overlap its own. Where it must be placed sooner, it gets scratch only if its first use overwrites
//! it, and is copied home at the end if it turns out to last. Otherwise it stays at home, which is scratch once it has gone.
//!
//! Uses are translated before they are ordered, so sharing is ordered like any other hazard.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::request::{Allocated, Request};
use crate::backend::{BufferKey, Mode, Region, Use};
use crate::engine::memory::Memory;
use crate::engine::order::Order;

/// The end of a life that goes on.
const OPEN: usize = usize::MAX;

/// The stream that uses a buffer, unless several do. Sharing between two streams would tie branches of the graph together.
type Branch = Option<usize>;

struct Temporary {
    request: Request,
    home: Region,
    life: Option<Life>,
    scratch: Option<usize>,
}

/// Its operations, by their places in the capture.
#[derive(Clone, Copy)]
struct Life {
    first: usize,
    last: usize,
    first_lane: usize,
    branch: Branch,
    begins_overwritten: bool,
}

impl Life {
    /// A consumer on another stream may lag by as long again, before its producer has to wait.
    fn end(self) -> usize {
        self.last + if self.branch.is_none() { self.last - self.first } else { 0 }
    }
}

struct Scratch {
    /// Or the request that will make it.
    buffer: Result<Allocated, Request>,
    /// Its tenants' first operations, and their last.
    lives: BTreeMap<usize, usize>,
    /// That of its tenants that have one.
    branch: Branch,
}

impl Scratch {
    fn bytes(&self) -> usize {
        self.buffer.map_or_else(|request| request.bytes, |(_, region)| region.len)
    }

    fn is_free_for(&self, life: Life, end: usize) -> bool {
        self.branch.zip(life.branch).is_none_or(|(ours, theirs)| ours == theirs)
            && self.lives.range(..=end).next_back().is_none_or(|(_, &last)| last < life.first)
    }
}

pub(super) struct Temporaries {
    all: FxHashMap<BufferKey, Temporary>,
    /// Those that have been used and have no place: with their homes, and without.
    unplaced: Vec<BufferKey>,
    homeless: Vec<BufferKey>,
    /// Those that have a place, and may still be used.
    lasting: Vec<BufferKey>,
    scratch: Vec<Scratch>,
    /// How many of those came with the arena.
    inherited: usize,
    /// The buffers to which the graph has a reference.
    kept: FxHashSet<BufferKey>,
}

impl Temporaries {
    pub fn new(arena: impl Iterator<Item = Allocated>) -> Self {
        let scratch: Vec<_> = arena
            .map(|buffer| Scratch { buffer: Ok(buffer), lives: BTreeMap::new(), branch: None })
            .collect();
        let (all, unplaced, homeless, lasting, kept) = Default::default();
        Self { all, unplaced, homeless, lasting, inherited: scratch.len(), scratch, kept }
    }

    pub fn add(&mut self, request: Request, (key, home): Allocated) {
        self.all.insert(key, Temporary { request, home, life: None, scratch: None });
    }

    pub fn keep(&mut self, memory: &mut Memory, key: BufferKey) {
        if self.kept.insert(key) {
            memory.retain_buffer(key);
        }
    }

    /// Gives the pool the homes of those that have gone, for the next allocation.
    pub fn free_homes(&mut self, memory: &mut Memory, order: &Order) {
        for key in Vec::from_iter(self.unplaced.extract_if(.., |key| !memory.has_holder(*key, true))) {
            self.kept.remove(&key);
            memory.release_buffer(order, key);
            self.homeless.push(key);
        }
    }

    /// Notes the uses of the operation at `index`, on `lane`.
    pub fn note(&mut self, memory: &mut Memory, index: usize, lane: usize, uses: &[Use]) {
        for used in uses {
            let Some(temporary) = self.all.get_mut(&used.buffer) else {
                self.keep(memory, used.buffer);
                continue;
            };
            let life = temporary.life.get_or_insert_with(|| {
                self.unplaced.push(used.buffer);
                self.kept.insert(used.buffer);
                memory.retain_buffer(used.buffer);
                Life {
                    first: index,
                    last: index,
                    first_lane: lane,
                    branch: Some(lane),
                    begins_overwritten: true,
                }
            });
            (life.last, life.branch) = (index, life.branch.filter(|&only| only == lane));
            if life.first == index {
                life.begins_overwritten &=
                    used.mode == Mode::Overwrite && used.region.len == temporary.home.len;
                // Its contents come from outside the graph.
                if used.mode == Mode::Read || !memory.is_untouched(used.buffer) {
                    self.fix(used.buffer, used.region);
                }
            }
        }
    }

    /// Where bytes of a buffer lie in the graph. One that has no place yet will stay at home.
    pub fn fix(&mut self, key: BufferKey, region: Region) -> Region {
        if self.all.get(&key).is_some_and(|temporary| temporary.scratch.is_none())
            && self.all.remove(&key).is_some_and(|temporary| temporary.life.is_some())
        {
            self.unplaced.retain(|&other| other != key);
        }
        self.place_of(key, region).map_or(region, |(_, placed)| placed)
    }

    pub fn has_unplaced(&self) -> bool {
        !(self.unplaced.is_empty() && self.homeless.is_empty())
    }

    /// Places all that have been used. `is_last` says that no operation follows.
    pub fn place(&mut self, memory: &mut Memory, order: &Order, is_last: bool) {
        let Self { all, lasting, scratch, kept, .. } = self;
        lasting.retain(|key| {
            let lasts = memory.has_holder(*key, kept.contains(key));
            if let (false, Temporary { life: Some(life), scratch: Some(index), .. }) = (lasts, &all[key]) {
                scratch[*index].lives.insert(life.first, life.end());
                // It was placed before its other streams were known.
                scratch[*index].branch = life.branch;
            }
            lasts
        });
        // The largest choose first, so that a small one that lives long does not take a large place.
        let mut unplaced: Vec<_> = self.unplaced.drain(..).chain(self.homeless.drain(..)).collect();
        // Within a size, going by their ends takes the fewest places.
        unplaced.sort_by_key(|key| {
            std::cmp::Reverse((self.all[key].home.len, self.all[key].life.map(Life::end)))
        });
        unplaced.into_iter().for_each(|key| self.place_one(memory, order, key, is_last));
    }

    fn place_one(&mut self, memory: &mut Memory, order: &Order, key: BufferKey, is_last: bool) {
        let Temporary { request, home, life: Some(life), .. } = self.all[&key] else { return };
        let has_home = self.kept.contains(&key);
        let lasts = memory.has_holder(key, has_home);
        let end = if lasts { OPEN } else { life.end() };
        let suits = |&index: &usize| {
            let (scratch, may_move) = (&self.scratch[index], !lasts || !is_last && life.begins_overwritten);
            let is_wasted = lasts && index >= self.inherited && scratch.bytes() / 2 > home.len;
            may_move && scratch.bytes() >= home.len && !is_wasted && scratch.is_free_for(life, end)
        };
        let found = (0..self.scratch.len())
            .filter(suits)
            .min_by_key(|&index| (self.scratch[index].bytes(), self.scratch[index].branch != life.branch));
        if found.is_some() && self.kept.remove(&key) {
            memory.release_buffer(order, key);
        }
        let index = found.unwrap_or_else(|| {
            let buffer = if has_home { Ok((key, home)) } else { Err(request) };
            // What a home holds before its first use may matter.
            let lives =
                life.first.checked_sub(1).filter(|_| lasts).map(|before| (0, before)).into_iter().collect();
            self.scratch.push(Scratch { buffer, lives, branch: None });
            self.scratch.len() - 1
        });
        let scratch = &mut self.scratch[index];
        scratch.lives.insert(life.first, end);
        scratch.branch = scratch.branch.or(life.branch);
        scratch.buffer.into_iter().for_each(|(buffer, _)| self.keep(memory, buffer));
        self.all.entry(key).and_modify(|temporary| temporary.scratch = Some(index));
        self.lasting.extend(lasts.then_some(key));
    }

    /// The scratch buffers that have yet to be allocated, each to be given to `supply`.
    pub fn requests(&self) -> Vec<(usize, Request)> {
        self.scratch
            .iter()
            .enumerate()
            .filter_map(|(index, scratch)| Some((index, scratch.buffer.err()?)))
            .collect()
    }

    /// Takes over the reference.
    pub fn supply(&mut self, index: usize, buffer: Allocated) {
        self.scratch[index].buffer = Ok(buffer);
        self.kept.insert(buffer.0);
    }

    /// The buffer and the bytes that stand for `region`, if it is within a temporary that has a place.
    pub fn place_of(&self, key: BufferKey, region: Region) -> Option<Allocated> {
        let Temporary { home, scratch, .. } = self.all.get(&key)?;
        let (buffer, place) = self.scratch[(*scratch)?].buffer.ok()?;
        let offset = region
            .offset
            .checked_sub(home.offset)
            .filter(|&offset| offset < home.len && region.memory == home.memory)?;
        Some((buffer, place.part(offset, region.len)))
    }

    /// The buffers that have outlived the capture away from home: each one's stream, its place and its home.
    pub fn take_strays(&mut self, memory: &mut Memory) -> Vec<(usize, [Allocated; 2])> {
        let away = self.lasting.iter().filter_map(|&key| {
            let Temporary { home, life, .. } = self.all[&key];
            let place = self.place_of(key, home).filter(|&(buffer, _)| buffer != key)?;
            Some((life?.first_lane, [place, (key, home)]))
        });
        let away: Vec<_> = away.collect();
        away.iter().for_each(|&(_, [_, (key, _)])| self.keep(memory, key));
        away
    }

    /// The buffers that hold nothing from one launch to the next.
    pub fn scratch(&self) -> impl Iterator<Item = Allocated> {
        let lasting: FxHashSet<_> = self.lasting.iter().copied().collect();
        let used = self.scratch.iter().filter(|scratch| !scratch.lives.is_empty());
        used.filter_map(|scratch| scratch.buffer.ok()).filter(move |(key, _)| !lasting.contains(key))
    }

    pub fn kept(&self) -> Vec<BufferKey> {
        let mut kept: Vec<_> = self.kept.iter().copied().collect();
        kept.sort_unstable();
        kept
    }
}
