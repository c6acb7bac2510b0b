//! Launches a graph: its steps run again, on the memory that they named when captured (C62).

use super::capture::{Captured, Recorded};
use super::op::{CollectiveKey, Edge, GraphKey, Op, StreamKey};
use super::{Checker, Party, Site};
use crate::capture::Breach;
use crate::program::{Name, StreamKind};

impl Checker {
    pub(super) fn replay(&mut self, site: Site, stream: StreamKey, key: GraphKey, name: Name) {
        if self.refuse_in_capture(site, stream, Breach::Unsupported) {
            return;
        }
        if self.graphs[key].failed {
            return self.breach(site, Breach::NoGraph, name, None);
        }
        if let Some(previous) = self.graphs[key].last_launch {
            self.machine.submit(stream, site, Op::Wait(previous, Edge::IMPLIED));
        }
        // The other branches run on streams of the graph's own, not on those that were captured.
        let device = self.machine.streams[stream].device;
        let mut branches = vec![stream];
        for &name in &self.graphs[key].branches[1..] {
            branches.push(self.machine.new_stream(name, StreamKind::NonBlocking, device));
        }
        let steps = std::mem::take(&mut self.graphs[key].steps);
        let mut records = Vec::new();
        self.machine.replaying = Some(site);
        for &(branch, at, ref step) in &steps {
            let on = branches[branch];
            self.extra_steps += 1;
            match *step {
                Captured::Op(ref op) => self.machine.submit(on, at, op.clone()),
                Captured::Joint(rank, ref work) => self.join_collective(on, at, rank, work.clone()),
                Captured::Record => records.push(self.machine.record(on, at)),
                Captured::Wait(record) => {
                    self.machine.submit(on, at, Op::Wait(records[record], Edge::WRITTEN))
                }
                Captured::RecordExternal(event) | Captured::WaitExternal(event) => {
                    if let Some(destroyed) = self.events[event].destroyed {
                        self.report_destroyed(self.events[event].name, site, destroyed);
                    }
                    if matches!(step, Captured::WaitExternal(_)) {
                        self.wait(at, on, event, Edge::WRITTEN);
                    } else {
                        self.events[event].recorded = Recorded::At(self.machine.record(on, at));
                    }
                }
            }
        }
        self.machine.replaying = None;
        for &branch in &branches[1..] {
            self.machine.enqueue(branch, site, Op::Retire);
        }
        self.graphs[key].steps = steps;
        self.graphs[key].last_launch = Some(self.machine.record(stream, site));
    }

    pub(super) fn join_collective(
        &mut self,
        stream: StreamKey,
        site: Site,
        rank: (CollectiveKey, u32),
        work: Op,
    ) {
        let collective = &mut self.collectives[rank.0];
        self.extra_steps += collective.ranks() as u64 / 8;
        let state = &self.machine.streams[stream];
        let party = Party { stream: Some(state.name), ..Party::at(site) };
        let launch = self.rounds.launch(party, state.device);
        if let Some(round) = collective.launch(&mut self.machine, stream, rank.1, launch, work) {
            self.rounds.complete(rank.0, collective.name, round);
        }
    }
}
