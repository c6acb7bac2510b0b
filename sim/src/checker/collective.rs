//! Launches that finish only when their peers have started, as NCCL's do.
//!
//! The k-th launch of each rank belongs to round k. A launch marks its start, does its work, and
//! holds its stream until the other ranks of the round have marked theirs.

use std::collections::VecDeque;

use super::Site;
use super::machine::{Machine, Owner};
use super::op::{Edge, MarkKey, Op, StreamKey};
use super::scope::{Fault, Invalid};
use crate::program::Name;
use crate::program::limits::MAX_RANKS;

#[derive(Clone, Debug)]
pub(super) struct Collective {
    name: Name,
    /// For each rank, the rounds that it has joined out of those in `open`.
    joined: Vec<usize>,
    /// The starts of each round that some rank has yet to join, by rank.
    pub open: VecDeque<Vec<MarkKey>>,
}

impl Collective {
    pub fn new(name: Name, ranks: u32) -> Result<Self, Invalid> {
        if !(1..=MAX_RANKS).contains(&ranks) {
            return Err(Fault::Ranks.into());
        }
        Ok(Self { name, joined: vec![0; ranks as usize], open: VecDeque::new() })
    }

    pub fn ranks(&self) -> usize {
        self.joined.len()
    }

    pub fn admit(&self, rank: u32) -> Result<(), Invalid> {
        let ranks = self.ranks();
        if (rank as usize) < ranks { Ok(()) } else { Err(Fault::Rank { name: self.name, ranks }.into()) }
    }

    pub fn launch(&mut self, machine: &mut Machine, stream: StreamKey, site: Site, rank: u32, work: Op) {
        let own = rank as usize;
        if self.joined[own] == self.open.len() {
            let ranks = (0..).take(self.ranks());
            self.open.push_back(ranks.map(|rank| machine.new_mark(Owner::Rank(self.name, rank))).collect());
        }
        let starts = &self.open[self.joined[own]];
        machine.submit(stream, site, Op::Record(starts[own]));
        machine.enqueue(stream, site, work);
        for &peer in starts.iter().filter(|&&peer| peer != starts[own]) {
            machine.enqueue(stream, site, Op::Wait(peer, Edge::WRITTEN));
        }
        self.joined[own] += 1;
        if self.joined.iter().all(|&rounds| rounds > 0) {
            self.open.pop_front();
            self.joined.iter_mut().for_each(|rounds| *rounds -= 1);
        }
    }
}
