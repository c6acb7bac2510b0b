//! One allocation: who last read and wrote each of its bytes, and when it begins and ends.
//!
//! Accesses are kept by chain, so a chain that the new access follows entirely costs one
//! comparison, and one that the host has waited for is forgotten.

use std::collections::BTreeMap;

use super::clock::{Chain, Clock, Epoch};
use super::finding::{Access, Cause, Luck, Party, Site};
use super::flags::Flag;
use super::gather::Findings;
use super::op::{Touch, Who};
use super::order::Order;
use super::spans::{Span, Spans};
use crate::capture::Breach;
use crate::program::{Mode, Name};

/// How many of one chain's accesses a new access is reported as racing with.
const RACES_PER_CHAIN: usize = 4;
/// How many of one chain's sites a free is reported as overtaking: the most recent.
const USES_PER_CHAIN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Device,
    Pinned,
    Pageable,
    /// Pageable, and copied only by calls that are meant to block.
    Staging,
}

impl Space {
    pub fn is_pageable(self) -> bool {
        matches!(self, Self::Pageable | Self::Staging)
    }
}

/// A statement as it runs.
pub(super) struct Running<'a> {
    pub who: Who,
    pub at: Epoch,
    pub clock: &'a Clock,
    pub order: &'a Order,
    pub findings: &'a mut Findings,
}

/// One chain's latest accesses of one mode.
#[derive(Clone, Debug)]
struct Lane {
    chain: Chain,
    /// Assignments until settled spans are next forgotten.
    credit: usize,
    spans: Spans<(Who, Name)>,
}

/// One chain's latest access from each site, for the free to be checked against.
#[derive(Clone, Debug)]
struct Uses {
    chain: Chain,
    last_site: Site,
    recent: Vec<Use>,
}

#[derive(Clone, Debug)]
struct Use {
    who: Who,
    tick: u64,
    touch: Touch,
}

#[derive(Clone, Copy, Debug)]
enum Birth {
    /// Usable at once.
    Immediate,
    /// Its stream has not reached the allocation.
    Awaited,
    At(Epoch),
}

#[derive(Clone, Debug)]
pub(super) struct Buffer {
    pub name: Name,
    pub size: u64,
    pub space: Space,
    /// Whether a graph allocates it (C61).
    pub in_graph: bool,
    /// The device that it is on, if the program says.
    pub owner: Option<u32>,
    /// By first byte.
    pub flags: BTreeMap<u64, Flag>,
    maker: Who,
    birth: Birth,
    freed_by: Option<Who>,
    /// These four are sorted by chain.
    reads: Vec<Lane>,
    writes: Vec<Lane>,
    atomics: Vec<Lane>,
    uses: Vec<Uses>,
}

impl Buffer {
    pub fn new(name: Name, size: u64, space: Space, site: Site, on: Option<Name>) -> Self {
        Self {
            name,
            size,
            space,
            in_graph: false,
            owner: None,
            flags: BTreeMap::new(),
            maker: Who { site, submitted: site, stream: on, label: None },
            birth: if on.is_some() { Birth::Awaited } else { Birth::Immediate },
            freed_by: None,
            reads: Vec::new(),
            writes: Vec::new(),
            atomics: Vec::new(),
            uses: Vec::new(),
        }
    }

    /// Its stream reaches the allocation. Only a graph does so more than once.
    pub fn allocate(&mut self, step: &mut Running<'_>) {
        if self.in_graph && self.freed_by.take().is_none() && matches!(self.birth, Birth::At(_)) {
            step.findings.flag(
                Cause::Capture { breach: Breach::Relaunch, began: None },
                self.name,
                step.who.site,
            );
        }
        self.maker = step.who;
        self.birth = Birth::At(step.at);
    }

    fn exists_for(&self, step: &Running<'_>) -> bool {
        match self.birth {
            Birth::Immediate => true,
            Birth::Awaited => false,
            Birth::At(birth) => step.order.follows(step.clock, birth),
        }
    }

    fn birth_luck(&self, step: &Running<'_>) -> Option<Luck> {
        if let Birth::At(birth) = self.birth { step.order.luck(birth) } else { None }
    }

    pub fn free(&mut self, step: &mut Running<'_>) {
        if let Some(first) = self.freed_by {
            step.findings.add(Cause::SecondFree, self.name, step.who.party(), Some(first.party()));
        } else if !self.exists_for(step) {
            step.findings.add_pair(
                Cause::FreeBeforeAlloc,
                self.birth_luck(step),
                self.name,
                step.who.party(),
                self.maker.party(),
            );
        }
        for Uses { chain, recent: uses, .. } in std::mem::take(&mut self.uses) {
            let reach = step.order.reach(step.clock, chain);
            for late in uses.iter().filter(|earlier| earlier.tick > reach) {
                let luck = step.order.luck(Epoch { chain, tick: late.tick });
                step.findings.add_pair(
                    Cause::UseAfterFree,
                    luck,
                    self.name,
                    party(late.who, late.touch),
                    step.who.party(),
                );
            }
        }
        self.freed_by.get_or_insert(step.who);
    }

    pub fn touch(&mut self, touch: Touch, step: &mut Running<'_>) {
        if !self.exists_for(step) {
            let luck = self.birth_luck(step);
            step.findings.add_pair(
                Cause::UseBeforeAlloc,
                luck,
                self.name,
                party(step.who, touch),
                self.maker.party(),
            );
        }
        match self.freed_by {
            // Statements run in an order that respects happens-before, so this one is not before it.
            Some(free) => {
                let cause = if step.who.submitted == step.who.site {
                    Cause::UseAfterFree
                } else {
                    Cause::ReplayAfterFree
                };
                step.findings.add(cause, self.name, party(step.who, touch), Some(free.party()))
            }
            None => self.note_use(touch, step),
        }
        if touch.mode == Mode::Use {
            return;
        }
        for (mode, lanes) in [
            (Mode::Write, &mut self.writes),
            (Mode::Read, &mut self.reads),
            (Mode::Atomic, &mut self.atomics),
        ] {
            if (mode == Mode::Write || mode != touch.mode) && !lanes.is_empty() {
                find_races(lanes, mode, self.name, touch, step);
            }
            if mode == touch.mode {
                remember(lanes, touch, step);
            }
        }
    }

    pub fn maker(&self) -> Party {
        self.maker.party()
    }

    fn note_use(&mut self, touch: Touch, step: &Running<'_>) {
        let index =
            self.uses.binary_search_by_key(&step.at.chain, |lane| lane.chain).unwrap_or_else(|index| {
                self.uses.insert(index, Uses { chain: step.at.chain, last_site: 0, recent: Vec::new() });
                index
            });
        let Uses { last_site, recent: uses, .. } = &mut self.uses[index];
        let new = Use { who: step.who, tick: step.at.tick, touch };
        // Outside loops, sites only rise.
        if new.who.site <= *last_site
            && let Some(same) = uses.iter_mut().rev().find(|old| old.who.site == new.who.site)
        {
            *same = new;
            return;
        }
        *last_site = new.who.site.max(*last_site);
        if uses.len() == 2 * USES_PER_CHAIN {
            uses.sort_unstable_by_key(|old| old.tick);
            uses.drain(..USES_PER_CHAIN);
        }
        uses.push(new);
    }

    #[cfg(test)]
    pub fn footprint(&self) -> usize {
        let mut count = self.uses.iter().map(|lane| lane.recent.len()).sum();
        for lane in self.reads.iter().chain(&self.writes) {
            lane.spans.find(0, u64::MAX, 0, &mut |_| {
                count += 1;
                true
            });
        }
        count
    }
}

pub(super) fn party(who: Who, touch: Touch) -> Party {
    let access = Access { mode: touch.mode, through: touch.through, bytes: touch.from..touch.to };
    Party { access: Some(access), ..who.party() }
}

fn find_races(lanes: &mut Vec<Lane>, mode: Mode, buffer: Name, touch: Touch, step: &mut Running<'_>) {
    lanes.retain(|Lane { chain, spans, .. }| {
        if *chain == step.at.chain || spans.to <= touch.from || touch.to <= spans.from {
            return true;
        }
        if spans.newest <= step.order.settled(*chain) {
            return false;
        }
        let reach = step.order.reach(step.clock, *chain);
        let lucky_reach =
            if spans.newest > reach { step.order.lucky_reach(*chain).max(reach) } else { reach };
        let mut report_after = |tick| {
            let mut found = 0;
            spans.find(touch.from, touch.to, tick, &mut |span| {
                let shared = Touch { from: span.from.max(touch.from), to: span.to.min(touch.to), ..touch };
                let (who, through) = span.value;
                let mut pair = [party(step.who, shared), party(who, Touch { mode, through, ..shared })];
                // A statement that was blocked can run after one that was submitted later.
                if step.order.reordering && who.site > step.who.site {
                    pair.reverse();
                }
                let ([second, first], luck) =
                    (pair, step.order.luck(Epoch { chain: *chain, tick: span.tick }));
                step.findings.add_pair(Cause::Race, luck, buffer, second, first);
                found += 1;
                found < RACES_PER_CHAIN
            });
            found
        };
        // Warnings must not crowd out errors.
        if report_after(lucky_reach) == 0 && lucky_reach > reach {
            report_after(reach);
        }
        // Whatever races with bytes that a write covers also races with it, or it raced itself.
        !(touch.mode == Mode::Write && touch.from <= spans.from && spans.to <= touch.to)
    });
}

fn remember(lanes: &mut Vec<Lane>, touch: Touch, step: &Running<'_>) {
    const LEAST_CREDIT: usize = 1024;
    let chain = step.at.chain;
    let span = Span { from: touch.from, to: touch.to, tick: step.at.tick, value: (step.who, touch.through) };
    let lane = match lanes.binary_search_by_key(&chain, |lane| lane.chain) {
        Ok(index) => &mut lanes[index],
        Err(index) => {
            return lanes.insert(index, Lane { chain, credit: LEAST_CREDIT, spans: Spans::new(span) });
        }
    };
    lane.spans.assign(span);
    lane.credit -= 1;
    if lane.credit == 0 {
        lane.credit = LEAST_CREDIT + 2 * lane.spans.forget(step.order.settled(chain));
    }
}
