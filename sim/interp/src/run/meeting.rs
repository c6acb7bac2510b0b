//! Lanes that wait for one another at different instructions, as in the two arms of a branch.

use super::Grid;
use super::groups::{Group, State};
use super::warp::{Results, Warp, read};
use crate::code::{Lanes, Op, Step, WARP, lanes_in};

fn are_alike(a: &Op, b: &Op) -> bool {
    match (a, b) {
        (Op::SyncWarp, Op::SyncWarp) => true,
        (Op::Exchange(_, Some(a)), Op::Exchange(_, Some(b))) => a == b,
        _ => false,
    }
}

impl Warp {
    /// Completes one meeting whose lanes are all there. Returns whether there was one.
    pub fn meet(&mut self, grid: &Grid<'_>, results: &mut Results) -> bool {
        let step = |group: &Group| -> &Step { &grid.program.steps[group.step] };
        let joins = |first: &Group, other: &Group| {
            matches!((first.state, other.state), (State::Gathering(members), State::Gathering(_)) if members & other.lanes != 0)
                && are_alike(&step(first).op, &step(other).op)
        };
        let is_complete = |first: &&Group| {
            matches!(first.state, State::Gathering(members)
                if members & self.live & !self.groups.lanes(|other| joins(first, other)) == 0 && joins(first, first))
        };
        let Some(&first) = self.groups.0.iter().find(is_complete) else { return false };
        if let Op::Exchange(exchange, _) = &step(&first).op {
            let party = self.groups.0.iter().filter(|other| joins(&first, other));
            let party: Vec<_> =
                party.map(|group| (step(group), self.guarded(step(group), group.lanes))).collect();
            let mut inputs: Vec<Lanes> = vec![[0; WARP]; step(&first).inputs.len()];
            for &(step, lanes) in &party {
                for (merged, &slot) in inputs.iter_mut().zip(&step.inputs) {
                    let own = read(&self.registers, &grid.constants, slot);
                    lanes_in(lanes).for_each(|lane| merged[lane] = own[lane]);
                }
            }
            exchange(
                &inputs.iter().collect::<Vec<_>>(),
                party.iter().fold(0, |all, own| all | own.1),
                results,
            );
            party.into_iter().for_each(|(step, lanes)| self.write_all(step, results, lanes));
        }
        self.groups.wake(1, |other| joins(&first, other))
    }
}
