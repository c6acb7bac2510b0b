//! Happens-before: the chains, what the host has seen of them, and how clocks combine.
//!
//! Invariant: each position on a chain follows the one before it. Any stream that follows all of a
//! chain may carry it on, so streams that hand work to each other need only one between them.
//!
//! All work follows everything that the host has seen by the time it is checked. That holds even for
//! work that was blocked, since only a newly submitted statement can release it. With several threads, the
//! host has seen only what all of them have.

use std::collections::BTreeMap;

use super::Site;
use super::clock::{Chain, Clock, Entry, Epoch, HOST, Via};
use super::finding::Luck;
use super::verdicts::{Verdict, Verdicts};

/// How many waits in a row, with no work between them, can be on trial at once. Past this the
/// oldest is taken to be needed, which can only lose a warning.
const MAX_VIA: usize = 64;

#[derive(Clone, Debug, Default)]
struct ChainState {
    tick: u64,
    /// Whether the stream that did its last work is gone.
    vacant: bool,
    in_free_list: bool,
    in_unseen_list: bool,
    /// The last position that the host has waited for.
    seen: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    /// Host time. It moves whenever the host does work or waits.
    now: u64,
    syncs: u64,
    /// Whether some statement is blocked, so that statements may run out of the order submitted.
    pub reordering: bool,
    chains: Vec<ChainState>,
    free: Vec<Chain>,
    unseen: Vec<Chain>,
    /// What the host has seen only thanks to waits that are not yet proved needed.
    doubts: BTreeMap<Chain, Entry>,
    /// What some thread has waited for, and what the driver has waited for without being asked to.
    heard: Clock,
    drained: Clock,
    pub verdicts: Verdicts,
    /// Entries added to clocks, or copied with them, since the last collection.
    pub new_entries: usize,
}

impl Order {
    pub fn now(&self) -> u64 {
        self.now
    }

    fn seen_at(&self, chain: Chain, time: u64) -> u64 {
        if chain == HOST { time } else { self.chains[chain as usize].seen }
    }

    /// The last position on `chain` that `clock` follows.
    pub fn reach(&self, clock: &Clock, chain: Chain) -> u64 {
        self.seen_at(chain, clock.time).max(clock.tick(chain))
    }

    pub fn follows(&self, clock: &Clock, work: Epoch) -> bool {
        self.reach(clock, work.chain) >= work.tick
    }

    /// The last position on `chain` that every statement still to run follows.
    pub fn settled(&self, chain: Chain) -> u64 {
        self.seen_at(chain, self.now)
    }

    pub fn is_settled(&self, work: Epoch) -> bool {
        self.settled(work.chain) >= work.tick
    }

    /// The last position on `chain` that had finished in this run, whether or not that was certain.
    pub fn lucky_reach(&self, chain: Chain) -> u64 {
        self.heard.tick(chain).max(self.drained.tick(chain))
    }

    /// Why `work` had finished in this run, if it had.
    pub fn luck(&self, work: Epoch) -> Option<Luck> {
        [(&self.heard, Luck::Thread), (&self.drained, Luck::Drain)]
            .into_iter()
            .find_map(|(clock, luck)| (clock.tick(work.chain) >= work.tick).then_some(luck))
    }

    /// Whether the host alone, at `time`, says all that an entry for `work` could.
    fn covers(&self, work: Epoch, time: u64) -> bool {
        let seen = self.seen_at(work.chain, time);
        seen > work.tick || (seen == work.tick && !self.doubts.contains_key(&work.chain))
    }

    /// Brings `clock` up to a statement submitted at `time`.
    pub fn catch_up(&self, clock: &mut Clock, time: u64) {
        clock.time = clock.time.max(time);
        if clock.tidied != self.syncs {
            clock.tidied = self.syncs;
            let time = clock.time;
            clock.entries.retain(|entry| !self.covers(entry.at, time));
        }
    }

    /// Makes `clock` follow `from`, by way of the wait at `through` if that wait is on trial.
    pub fn join(&mut self, clock: &mut Clock, from: &Clock, through: Option<Site>) {
        let verdict = through.and_then(|site| self.verdicts.of(site));
        let through = through.filter(|_| verdict != Some(Verdict::Needed));
        let gains = through.is_some() && !from.entries.iter().all(|entry| self.follows(clock, entry.at));
        if verdict == Some(Verdict::AddsNothing) && !gains && from.time <= clock.time {
            // The wait counts as removed, so that of two equal waits the first is kept.
            return;
        }
        if let Some(site) = through {
            // A collective can pass on a later moment of the host with no entry to show for it.
            let only_time = !gains && from.time > clock.time;
            self.verdicts.raise(site, if only_time { Verdict::Needed } else { Verdict::Unproved });
        }
        let mut index = 0;
        for entry in from.entries.iter() {
            let entries = &mut clock.entries[..];
            if entries.get(index).is_some_and(|own| own.at.chain < entry.at.chain) {
                index += entries[index..].partition_point(|own| own.at.chain < entry.at.chain);
            }
            match entries.get_mut(index).filter(|own| own.at.chain == entry.at.chain) {
                Some(own) if own.at.tick < entry.at.tick => self.replace(own, entry, through),
                Some(own) if own.at.tick > entry.at.tick || own.via.is_empty() => {}
                Some(own) => own.via.retain(|site| entry.via.contains(site) || through == Some(*site)),
                None if self.covers(entry.at, clock.time) => continue,
                None => {
                    self.new_entries += 1;
                    clock.entries.insert(index, Entry { at: entry.at, via: Via::new() });
                    self.replace(&mut clock.entries[index], entry, through);
                }
            }
            index += 1;
        }
        clock.time = clock.time.max(from.time);
    }

    #[inline]
    fn replace(&mut self, own: &mut Entry, entry: &Entry, through: Option<Site>) {
        own.at = entry.at;
        own.via.clear();
        if !entry.via.is_empty() {
            let (oldest, rest) = entry.via.split_at(entry.via.len() / MAX_VIA);
            oldest.iter().for_each(|&site| self.verdicts.raise(site, Verdict::Needed));
            own.via.extend(rest.iter().copied().filter(|&site| Some(site) != through));
        }
        if let Some(site) = through {
            own.via.push(site);
        }
    }

    /// Does work on a stream, on the chain of its `last` work unless another stream has carried that on.
    pub fn stream_work(&mut self, clock: &mut Clock, last: &mut Option<Epoch>) -> Epoch {
        self.rely_on(clock);
        let chain = last
            .filter(|&last| self.ends_chain(last))
            .map_or_else(|| self.take_chain(clock), |last| last.chain);
        let state = &mut self.chains[chain as usize];
        state.tick += 1;
        if !std::mem::replace(&mut state.in_unseen_list, true) {
            self.unseen.push(chain);
        }
        let at = Epoch { chain, tick: state.tick };
        clock.advance(at);
        *last.insert(at)
    }

    fn ends_chain(&self, work: Epoch) -> bool {
        self.chains.get(work.chain as usize).is_some_and(|state| state.tick == work.tick)
    }

    /// Does work on a thread that has seen `own`, and gives the clock of that work.
    pub fn host_work(&mut self, own: &Clock) -> (Clock, Epoch) {
        let mut clock = Clock { entries: own.entries.clone(), ..Clock::at(self.now) };
        self.rely_on(&mut clock);
        self.now += 1;
        let at = Epoch { chain: HOST, tick: self.now };
        clock.advance(at);
        (clock, at)
    }

    /// Work happens at `clock`: each wait that alone orders something before it is needed.
    fn rely_on(&mut self, clock: &mut Clock) {
        if !self.doubts.is_empty() {
            self.doubts.retain(|&chain, doubt| {
                let own = clock.entry(chain).filter(|own| own.at.tick >= doubt.at.tick);
                if own.is_some_and(|own| own.at.tick > doubt.at.tick) {
                    return true;
                }
                for site in doubt.via.iter().filter(|site| own.is_none_or(|own| own.via.contains(site))) {
                    self.verdicts.raise(*site, Verdict::Needed);
                }
                own.is_some()
            });
        }
        let mut proved = None;
        for entry in clock.entries.iter_mut().filter(|entry| !entry.via.is_empty()) {
            if entry.via[..] != *proved.as_slice() && entry.at.tick > self.seen_at(entry.at.chain, clock.time)
            {
                entry.via.iter().for_each(|&site| self.verdicts.raise(site, Verdict::Needed));
                proved = entry.via.last().copied();
            }
            entry.via.clear();
        }
    }

    fn take_chain(&mut self, clock: &Clock) -> Chain {
        let mut found =
            clock.entries.iter().find(|entry| self.ends_chain(entry.at)).map(|entry| entry.at.chain);
        while found.is_none()
            && let Some(chain) = self.free.pop()
        {
            let state = &mut self.chains[chain as usize];
            state.in_free_list = false;
            found = (state.vacant && state.seen == state.tick).then_some(chain);
        }
        let chain = found.unwrap_or_else(|| {
            self.chains.push(ChainState::default());
            Chain::try_from(self.chains.len() - 1).expect("fewer than four billion streams are in flight")
        });
        self.chains[chain as usize].vacant = false;
        chain
    }

    /// A stream has no more work after `last`.
    pub fn vacate(&mut self, last: Epoch) {
        if self.ends_chain(last) {
            self.chains[last.chain as usize].vacant = true;
            self.offer(last.chain);
        }
    }

    fn offer(&mut self, chain: Chain) {
        let state = &mut self.chains[chain as usize];
        if state.vacant && !state.in_free_list && state.seen == state.tick {
            state.in_free_list = true;
            self.free.push(chain);
        }
    }

    fn see(&mut self, work: Epoch) {
        self.chains[work.chain as usize].seen = work.tick;
        self.doubts.remove(&work.chain);
        self.offer(work.chain);
    }

    /// The host waits for `clock`.
    pub fn sync(&mut self, clock: &Clock) {
        self.now += 1;
        self.syncs += 1;
        for entry in clock.entries.iter().filter(|entry| entry.at.chain != HOST) {
            if entry.at.tick > self.seen_at(entry.at.chain, self.now) {
                self.see(entry.at);
                if !entry.via.is_empty() {
                    self.doubts.insert(entry.at.chain, entry.clone());
                }
            } else if let Some(doubt) = self.doubts.get_mut(&entry.at.chain)
                && doubt.at == entry.at
            {
                doubt.via.retain(|site| entry.via.contains(site));
            }
        }
    }

    /// One of several threads waits for `clock`. What it will do is unknown, so the waits on the way are needed.
    pub fn hear(&mut self, clock: &Clock) {
        self.now += 1;
        self.trust(clock);
        self.heard = self.merged(&self.heard, clock);
    }

    /// Takes the waits that led to `clock` to be needed.
    pub fn trust(&mut self, clock: &Clock) {
        let waits = clock.entries.iter().flat_map(|entry| &entry.via);
        waits.for_each(|&site| self.verdicts.raise(site, Verdict::Needed));
    }

    /// All that any thread has waited for.
    pub fn heard(&self) -> &Clock {
        &self.heard
    }

    /// The driver happens to wait for `clock`.
    pub fn drain(&mut self, clock: &Clock) {
        self.drained = self.merged(&self.drained, clock);
    }

    /// The streams' work in either clock, less what the host has seen.
    pub fn merged(&self, first: &Clock, second: &Clock) -> Clock {
        let mut both = first.clone();
        both.absorb(second);
        both.entries.retain(|entry| !self.is_settled(entry.at));
        both
    }

    /// A clock that follows all the work so far.
    pub fn everything(&mut self) -> Clock {
        let chains = &mut self.chains;
        self.unseen.retain(|&chain| {
            let state = &mut chains[chain as usize];
            state.in_unseen_list = state.seen < state.tick;
            state.in_unseen_list
        });
        self.unseen.sort_unstable();
        let mut clock = Clock::default();
        self.unseen
            .iter()
            .for_each(|&chain| clock.advance(Epoch { chain, tick: chains[chain as usize].tick }));
        clock
    }

    /// The host waits for everything, when nothing is blocked.
    pub fn sync_all(&mut self) {
        self.now += 1;
        self.syncs += 1;
        self.doubts.clear();
        while let Some(chain) = self.unseen.pop() {
            let state = &mut self.chains[chain as usize];
            state.in_unseen_list = false;
            let tick = state.tick;
            self.see(Epoch { chain, tick });
        }
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        self.chains.len()
    }
}
