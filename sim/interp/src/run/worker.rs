//! One host thread's share of a launch.
//!
//! It runs a block to its end, unless that polls global memory. It then starts others, as a device would have.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use super::access::Machine;
use super::block::{Block, Progress, Stopped};
use super::global::{Device, Global};
use super::warp::Results;
use super::{Grid, MOST_STEPS, Reason, Stop, coordinates};
use crate::code::{MOST_RESULTS, WARP};
use crate::{Cause, Error, Fault};

/// What a device with 108 multiprocessors holds at once.
const RESIDENT_THREADS: usize = 108 * 2048;
const RESIDENT_BLOCKS: usize = 108 * 32;

pub(super) struct Worker<'a, 'm> {
    pub machine: Machine<'a, 'm>,
    /// Why it has stopped.
    pub stop: Option<Result<Fault, Error>>,
    results: Box<Results>,
}

impl<'a, 'm> Worker<'a, 'm> {
    pub fn new(grid: &'a Grid<'a>, device: &'a Device<'m>) -> Self {
        let machine = Machine {
            grid,
            global: Global::new(device),
            block: 0,
            shared: Default::default(),
            clock: 0,
            steps: 0,
            instructions: 0,
            changes: 0,
            polls: 0,
            last_read: None,
            printed: Vec::new(),
        };
        Self { machine, stop: None, results: Box::new([[0; WARP]; MOST_RESULTS]) }
    }

    /// Returns whether no block is left to start. It pauses between two once it has run `steps`.
    pub fn work(&mut self, steps: u64) -> bool {
        let grid = self.machine.grid;
        if let Err((number, (Stop { reason, step, lane }, warp))) = self.blocks(steps) {
            grid.next.store(grid.blocks, Relaxed);
            let place = grid.program.places[step].clone();
            let (block, thread) = (
                coordinates(number, grid.launch.blocks),
                coordinates((warp * WARP + lane) as u64, grid.launch.threads),
            );
            self.stop = Some(match reason {
                Reason::Fault(cause) => Ok(Fault { cause, block, thread, place }),
                Reason::Unsupported(why) => Err(Error::new(place.line, why)),
            });
        }
        grid.next.load(Relaxed) >= grid.blocks
    }

    fn blocks(&mut self, steps: u64) -> Result<(), (u64, Stopped)> {
        let (grid, machine) = (self.machine.grid, &mut self.machine);
        let threads = grid.launch.threads.iter().product::<u32>().max(1) as usize;
        let (room, most_steps) =
            ((RESIDENT_THREADS / threads).min(RESIDENT_BLOCKS), grid.launch.most_steps.unwrap_or(MOST_STEPS));
        // The blocks that poll. Each that is stuck has the count of changes at which it was found so, and its address.
        let mut waiting = VecDeque::<(Block, Option<(u64, u64)>)>::new();
        let (mut spare, mut last_end, mut prefers_new) = (None, machine.steps, true);
        loop {
            let movable =
                waiting.iter().position(|(_, stuck)| stuck.is_none_or(|stuck| stuck.0 != machine.changes));
            let starts = (prefers_new || movable.is_none())
                && waiting.len() < room
                && (machine.steps < steps || !waiting.is_empty());
            let number =
                starts.then(|| grid.next.fetch_add(1, Relaxed)).filter(|&number| number < grid.blocks);
            prefers_new = number.is_none();
            let mut block: Block =
                match (number, movable.filter(|_| number.is_none()).and_then(|at| waiting.remove(at))) {
                    (Some(number), _) => {
                        let mut block: Block = spare.take().unwrap_or_default();
                        block.start(grid, number);
                        block
                    }
                    (None, Some((block, _))) => block,
                    (None, None) => {
                        let Some((block, Some((_, address)))) = waiting.front() else { return Ok(()) };
                        return Err((block.number, block.blame(Cause::Waits(*address))));
                    }
                };
            loop {
                let (progress, is_late) =
                    (block.run(machine, &mut self.results), machine.steps - last_end > most_steps);
                let cause = match progress.map_err(|stopped| (block.number, stopped))? {
                    Progress::Ended => break (spare, last_end) = (Some(block), machine.steps),
                    Progress::Stuck(Some(address)) => {
                        break waiting.push_back((block, Some((machine.changes, address))));
                    }
                    Progress::Polling(_) if !is_late => break waiting.push_back((block, None)),
                    Progress::Working if !is_late => continue,
                    Progress::Stuck(None) => Cause::Spins,
                    Progress::Polling(address) => Cause::Endless(Some(address)),
                    Progress::Working => Cause::Endless(None),
                };
                return Err((block.number, block.blame(cause)));
            }
        }
    }
}
