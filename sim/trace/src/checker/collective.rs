//! Launches that finish only when their peers have started, as NCCL's do.
//!
//! The k-th launch of each rank belongs to round k. A launch marks its start, does its work, and
//! holds its stream until the other ranks of the round have marked theirs.

use std::collections::{BTreeMap, VecDeque};

use super::finding::{Cause, Finding, Party};
use super::gather::Findings;
use super::machine::{Machine, Owner};
use super::op::{CollectiveKey, Edge, MarkKey, Op, StreamKey};
use super::scope::{Fault, Invalid};
use crate::program::Name;
use crate::program::limits::MAX_RANKS;

#[derive(Clone, Debug)]
pub(super) struct Collective {
    pub name: Name,
    /// For each rank, the rounds that it has joined out of those in `open`.
    joined: Vec<usize>,
    /// The starts of each round that some rank has yet to join, by rank.
    pub open: VecDeque<Vec<MarkKey>>,
    /// The launches of those rounds, by rank.
    launches: VecDeque<Vec<Option<Launch>>>,
}

impl Collective {
    pub fn new(name: Name, ranks: u32) -> Result<Self, Invalid> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Fault::Ranks.into());
        }
        Ok(Self { name, joined: vec![0; ranks as usize], open: VecDeque::new(), launches: VecDeque::new() })
    }

    pub fn ranks(&self) -> usize {
        self.joined.len()
    }

    pub fn admit(&self, rank: u32) -> Result<(), Invalid> {
        let ranks = self.ranks();
        if (rank as usize) < ranks { Ok(()) } else { Err(Fault::Rank { name: self.name, ranks }.into()) }
    }

    /// Returns the round's launches, if this is its last.
    pub fn launch(
        &mut self,
        machine: &mut Machine,
        stream: StreamKey,
        rank: u32,
        launch: Launch,
        work: Op,
    ) -> Option<Vec<Launch>> {
        let (own, site) = (rank as usize, launch.party.site);
        if self.joined[own] == self.open.len() {
            let ranks = (0..).take(self.ranks());
            self.open.push_back(ranks.map(|rank| machine.new_mark(Owner::Rank(self.name, rank))).collect());
            self.launches.push_back(vec![None; self.ranks()]);
        }
        self.launches[self.joined[own]][own] = Some(launch);
        let starts = &self.open[self.joined[own]];
        machine.submit(stream, site, Op::Record(starts[own]));
        machine.enqueue(stream, site, work);
        for &peer in starts.iter().filter(|&&peer| peer != starts[own]) {
            machine.enqueue(stream, site, Op::Wait(peer, Edge::WRITTEN));
        }
        self.joined[own] += 1;
        if self.joined.contains(&0) {
            return None;
        }
        self.open.pop_front();
        self.joined.iter_mut().for_each(|rounds| *rounds -= 1);
        self.launches.pop_front()?.into_iter().collect()
    }
}

/// One rank's part in a round.
#[derive(Clone, Debug)]
pub(super) struct Launch {
    party: Party,
    device: u32,
    /// How many launches of any collective came before it.
    serial: u64,
}

/// How many complete rounds a new one is compared with.
const RECENT_ROUNDS: usize = 256;

/// Finds two rounds of different collectives that one member launches in one order, and another in the other. Each
/// member's first kernel can then fill its device while it waits for the other's second.
#[derive(Clone, Debug, Default)]
pub(super) struct Rounds {
    launches: u64,
    /// Each with the serial of its last launch.
    recent: VecDeque<(CollectiveKey, Name, u64, Vec<Launch>)>,
    crossed: Findings,
}

impl Rounds {
    pub fn launch(&mut self, party: Party, device: u32) -> Launch {
        self.launches += 1;
        Launch { party, device, serial: self.launches }
    }

    pub fn complete(&mut self, key: CollectiveKey, name: Name, round: Vec<Launch>) {
        let began = round.iter().map(|launch| launch.serial).min().unwrap_or(0);
        let overlapping = self.recent.iter().rev().take_while(|other| other.2 > began);
        for (_, other, _, others) in overlapping.filter(|other| other.0 != key) {
            let pairs = members(&round, others);
            let [first, second] =
                [true, false].map(|is_ahead| pairs.iter().find(|(a, b)| (a.serial < b.serial) == is_ahead));
            if let (Some(first), Some(second)) = (first, second) {
                let parties = [first.0, first.1, second.1, second.0].map(|launch| launch.party.clone());
                self.crossed.push(Finding::new(Cause::Crossed { other: *other }, Some(name), parties.into()));
            }
        }
        if self.recent.len() == RECENT_ROUNDS {
            self.recent.pop_front();
        }
        self.recent.push_back((key, name, self.launches, round));
    }

    pub fn report(&self, findings: &mut Findings) {
        self.crossed.list().iter().for_each(|finding| findings.push(finding.clone()));
    }
}

/// The launches of two rounds that one member makes. A member is a device, or a rank if ranks share a device.
fn members<'a>(first: &'a [Launch], second: &'a [Launch]) -> Vec<(&'a Launch, &'a Launch)> {
    let by_device = |round: &'a [Launch]| {
        let launches: BTreeMap<_, _> = round.iter().map(|launch| (launch.device, launch)).collect();
        (launches.len() == round.len()).then_some(launches)
    };
    match (by_device(first), by_device(second)) {
        (Some(first), Some(second)) => {
            first.iter().filter_map(|(device, &a)| Some((a, *second.get(device)?))).collect()
        }
        _ => first.iter().zip(second).filter(|(a, b)| a.device == b.device).collect(),
    }
}
