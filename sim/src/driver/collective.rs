//! Collectives: one launch for each rank, none of which finishes until all have started.

use std::collections::VecDeque;
use std::sync::Arc;

use tidelock::{HostBody, HostCall};

use super::call::Driver;
use super::commands::Header;
use super::error::{Code, Error, Result};
use super::handles::{Collective, Id, Stream};
use super::objects::{Group, Round};
use super::queue::{self, Work};
use super::state::State;
use super::task::Task;
use crate::program::Statement;
use crate::program::limits::MAX_RANKS;

impl State {
    fn join(&mut self, stream: Id, group: Id, rank: u32, task: &Task) -> Result<()> {
        let entry = self.groups.entry(group)?;
        let (name, ranks) = (entry.name, entry.object.joined.len());
        if rank as usize >= ranks {
            return Err(Error::new(Code::InvalidValue, format!("there is no rank {rank} among {ranks}")));
        }
        let statement =
            self.launch_statement(Header::of(stream, task), Some((name, rank)), task.accesses())?;
        self.check_not_captured(stream, "a collective")?;
        let args = self.bind(&task.args, true)?;
        self.check_launch_fault()?;
        self.witness.say(statement);
        self.counts.launches += 1;

        let index = self.groups[group].joined[rank as usize];
        if index == self.groups[group].open.len() {
            let node = self.node_for(stream, Work::Opaque, 0);
            (1..ranks).for_each(|_| self.queue.hold(node));
            self.groups[group].open.push_back(Round { node, ranks: vec![None; ranks] });
        }
        let (device, group) = (self.streams[stream].device, &mut self.groups[group]);
        group.joined[rank as usize] += 1;
        let round = &mut group.open[index];
        round.ranks[rank as usize] = Some((device, args));
        let key = round.node;
        let node = &mut self.queue.nodes[key];
        node.takes_ns = node.takes_ns.max(task.takes_ns);
        if round.ranks.iter().all(Option::is_some) {
            let mut args = Vec::new();
            for (device, bound) in round.ranks.drain(..).flatten() {
                args.extend(bound);
                // A round with a lost rank moves no bytes.
                if self.devices[device as usize].lost.is_some() {
                    node.device = device;
                }
            }
            let (name, body) = (task.name.clone(), group.body.clone());
            node.work = Work::Code(Arc::new(queue::Code {
                name,
                site: self.witness.site,
                body,
                grid: task.grid,
                args,
                is_callback: false,
            }));
            group.open.pop_front();
            group.joined.iter_mut().for_each(|joined| *joined -= 1);
        }
        self.append(stream, key);
        self.queue.unblock(key);
        Ok(())
    }

    /// Whether a rank on `device` still waits for others to join.
    pub fn has_open_round(&self, device: u32) -> bool {
        let rounds = self.groups.objects().flat_map(|group| &group.open);
        rounds.flat_map(|round| round.ranks.iter().flatten()).any(|rank| rank.0 == device)
    }
}

/// Collectives.
impl Driver {
    /// Makes a collective of 1 to 1,024 ranks. `body` runs once for each round, and sees the arguments of
    /// rank 0, then those of rank 1, and so on.
    #[track_caller]
    pub fn collective(
        &self,
        name: &str,
        ranks: u32,
        body: impl Fn(&HostCall) -> tidelock::Result<()> + Send + Sync + 'static,
    ) -> Result<Collective> {
        let body: Arc<HostBody> = Arc::new(body);
        self.call(|call| {
            if !(1..=MAX_RANKS).contains(&ranks) {
                let message = format!("a collective has 1 to {MAX_RANKS} ranks, not {ranks}");
                return Err(Error::new(Code::InvalidValue, message));
            }
            let name = call.witness.name(name, "collective");
            call.witness.say(Statement::Collective { name, ranks });
            let group = Group { body: body.clone(), joined: vec![0; ranks as usize], open: VecDeque::new() };
            Ok(Collective(call.groups.insert(name, group)))
        })
    }

    /// Launches one rank's part of the collective's next round. It holds its stream until every rank has
    /// got there. The task's own body is not used.
    #[track_caller]
    pub fn join(&self, stream: Stream, collective: Collective, rank: u32, task: &Task) -> Result<()> {
        self.call(|call| call.join(stream.0, collective.0, rank, task))
    }
}
