//! Runs one warp's steps.

use std::hash::{Hash, Hasher};
use std::mem;

use smallvec::SmallVec;

use super::access::{Failed, Machine};
use super::calls::Stacks;
use super::groups::{Group, Groups, State};
use super::words::{self, Words};
use super::{Reason, Stop};
use crate::Cause;
use crate::code::{CONSTANT, Lanes, MOST_RESULTS, Op, Shape, Slot, Step, WARP, lanes_in, mask_of};

/// A turn lasts so many backward branches and calls.
const TURN: u64 = 4096;
/// What a look for others' stores costs of it.
const POLL: u64 = 256;
/// How far each reading moves the clock, so that a timed wait is short.
const TICK: u64 = 1000;

pub(super) type Results = [Lanes; MOST_RESULTS];

#[derive(Default)]
pub(super) struct Warp {
    pub registers: Vec<Lanes>,
    pub local: Words,
    pub groups: Groups,
    /// The lanes that have not ended.
    pub live: u32,
    pub stacks: Stacks,
    /// How much of its turn it has had.
    pub spent: u64,
    pub turns: u8,
    /// Whether it has looked for others' stores since its last backward branch.
    pub has_polled: bool,
}

#[inline(always)]
pub(super) fn read<'a>(registers: &'a [Lanes], constants: &'a [Lanes], slot: Slot) -> &'a Lanes {
    &(if slot < CONSTANT { registers } else { constants })[(slot % CONSTANT) as usize]
}

impl Warp {
    pub fn hash(&self, hasher: &mut impl Hasher) {
        self.registers.as_flattened().iter().for_each(|&value| hasher.write_u64(value));
        (&self.groups, &self.stacks, self.spent, self.has_polled).hash(hasher);
        self.local.hash(hasher);
    }

    #[inline(always)]
    pub fn write(&mut self, slot: Slot, values: &Lanes, lanes: u32) {
        let register = &mut self.registers[slot as usize];
        if lanes == self.live {
            *register = *values;
        } else {
            lanes_in(lanes).for_each(|lane| register[lane] = values[lane]);
        }
    }

    /// Runs until each lane has ended or waits, or the turn is over. Returns whether it is.
    pub fn run(&mut self, machine: &mut Machine<'_, '_>, results: &mut Results) -> Result<bool, Stop> {
        loop {
            while let Some((group, limit)) = self.groups.next() {
                if self.run_group(machine, results, group, limit)? {
                    return Ok(true);
                }
            }
            if !self.meet(machine.grid, results) {
                return Ok(self.groups.wake(0, |group| group.state == State::Resting));
            }
        }
    }

    /// Runs a group until its lanes part, wait or reach `limit`. Returns whether the warp's turn is over.
    fn run_group(
        &mut self,
        machine: &mut Machine<'_, '_>,
        results: &mut Results,
        mut group: Group,
        limit: usize,
    ) -> Result<bool, Stop> {
        let (steps, constants) = (&machine.grid.program.steps, &machine.grid.constants[..]);
        let (mut count, mut polls) = (0, machine.polls);
        let (mut is_over, mut is_waiting) = (false, false);
        while group.step < limit && !is_over {
            let (at, step) = (group.step, &steps[group.step]);
            let input = |index: usize| read(&self.registers, constants, step.inputs[index]);
            let stop = |(cause, lane): Failed| Stop { reason: Reason::Fault(cause), step: at, lane };
            if let Op::Exchange(..) | Op::SyncWarp = step.op {
                group.lanes |= self.groups.gather(group);
            }
            let lanes = self.guarded(step, group.lanes);
            count += u64::from(step.is_first);
            group.step += 1;
            let passing = Group { lanes: group.lanes & !lanes, ..group };
            match step.op {
                _ if lanes == 0 => {}
                Op::Compute(ref compute) => {
                    let (&[a, b, c], &[output]) = (&step.inputs[..], &step.outputs[..]) else { continue };
                    if lanes == self.live && a != output && b != output && c != output {
                        let (below, rest) = self.registers.split_at_mut(output as usize);
                        let (result, above) = rest.split_at_mut(1);
                        let input = |slot: Slot| match slot {
                            CONSTANT.. => &constants[(slot - CONSTANT) as usize],
                            _ if slot < output => &below[slot as usize],
                            _ => &above[(slot - output - 1) as usize],
                        };
                        compute(input(a), input(b), input(c), &mut result[0]);
                    } else {
                        compute(input(0), input(1), input(2), &mut results[0]);
                        self.write(output, &results[0], lanes);
                    }
                }
                Op::Load(..) | Op::Store(_) | Op::Atomic(..) | Op::Stage(..) => {
                    self.access(machine, results, at, lanes).map_err(stop)?
                }
                Op::Branch(target) => {
                    if target <= at {
                        let has_polled = mem::take(&mut self.has_polled) | (machine.polls > polls);
                        (polls, is_waiting) = (machine.polls, is_waiting | has_polled);
                        self.spent += 1 + POLL * u64::from(has_polled);
                        is_over = self.spent >= TURN;
                    }
                    (group.step, group.lanes) = (target, lanes);
                    if passing.lanes != 0 {
                        machine.instructions += count * u64::from(passing.lanes.count_ones());
                        self.groups.add(passing);
                        break;
                    }
                }
                Op::Exchange(..) | Op::SyncWarp => {
                    let members = input(step.inputs.len() - 1);
                    let members = lanes_in(lanes).fold(0, |all, lane| all | members[lane] as u32);
                    if members & self.live & !group.lanes != 0 {
                        (group.step, group.state) = (at, State::Gathering(members));
                        break;
                    } else if let Op::Exchange(exchange, _) = &step.op {
                        exchange(
                            &(0..step.inputs.len()).map(input).collect::<SmallVec<[_; 16]>>(),
                            lanes,
                            results,
                        );
                        self.write_all(step, results, lanes);
                    }
                }
                Op::Clock => {
                    machine.clock += TICK;
                    self.write(step.outputs[0], &[machine.clock; WARP], lanes);
                }
                Op::Sleep => machine.polls += 1,
                Op::Trap => {
                    return Err(stop((
                        Cause::Trap("executes `trap`".into()),
                        lanes.trailing_zeros() as usize,
                    )));
                }
                Op::Unsupported(ref why) => {
                    return Err(Stop { reason: Reason::Unsupported(why.clone()), step: at, lane: 0 });
                }
                Op::Barrier { .. } | Op::Switch(_) | Op::Call(_) | Op::Return | Op::Exit => {
                    self.groups.add(passing);
                    machine.instructions += count * u64::from(group.lanes.count_ones());
                    self.part(machine, Group { step: at, lanes, ..group }).map_err(stop)?;
                    // A loop's turn had better end at its branch, where its lanes can be rested.
                    (group.lanes, is_over) = (0, self.spent >= 2 * TURN);
                    break;
                }
            }
        }
        self.has_polled |= machine.polls > polls;
        machine.steps += count.max(1);
        machine.instructions += count * u64::from(group.lanes.count_ones());
        if is_over {
            (self.spent, self.turns) = (0, self.turns.wrapping_add(1));
            // It may be waiting for one of its own warp. Otherwise the lanes are better kept together.
            if is_waiting || self.turns.is_multiple_of(8) {
                group.state = State::Resting;
            }
        }
        self.groups.add(group);
        Ok(is_over)
    }

    /// Those of the lanes for which a step's predicate holds.
    #[inline(always)]
    pub fn guarded(&self, step: &Step, lanes: u32) -> u32 {
        step.guard.map_or(lanes, |(slot, wanted)| {
            lanes & (mask_of(&self.registers[slot as usize]) ^ if wanted { 0 } else { u32::MAX })
        })
    }

    pub fn write_all(&mut self, step: &Step, results: &Results, lanes: u32) {
        step.outputs.iter().zip(results).for_each(|(&slot, values)| self.write(slot, values, lanes));
    }

    /// A step that sends lanes elsewhere.
    fn part(&mut self, machine: &mut Machine<'_, '_>, group: Group) -> Result<(), Failed> {
        let step = &machine.grid.program.steps[group.step];
        match &step.op {
            Op::Barrier { .. } => self.groups.add(Group { state: State::AtBarrier, ..group }),
            Op::Switch(targets) => {
                self.spent += 1;
                for lane in lanes_in(group.lanes) {
                    let index = read(&self.registers, &machine.grid.constants, step.inputs[0])[lane] as u32;
                    let nowhere =
                        || (Cause::Trap(format!("branches to label {index} of {}", targets.len())), lane);
                    self.groups.add(Group {
                        step: *targets.get(index as usize).ok_or_else(nowhere)?,
                        lanes: 1 << lane,
                        ..group
                    });
                }
            }
            Op::Call(call) => {
                self.spent += 1;
                self.call(machine, call, group)?;
            }
            Op::Return => self.leave(machine.grid.program, group),
            _ => {
                self.live &= !group.lanes;
                self.groups.wake(0, |other| matches!(other.state, State::Gathering(_)));
            }
        }
        Ok(())
    }

    fn access(
        &mut self,
        machine: &mut Machine<'_, '_>,
        results: &mut Results,
        at: usize,
        lanes: u32,
    ) -> Result<(), Failed> {
        let (step, local) = (&machine.grid.program.steps[at], &self.local);
        let constants = &machine.grid.constants[..];
        let input = |index: usize| read(&self.registers, constants, step.inputs[index]);
        match step.op {
            Op::Load(shape, signed) => {
                machine.reach(local, shape, input(0), lanes, at, &mut |part| {
                    part.load(&mut results[part.element])
                })?;
                if signed {
                    results[..shape.count]
                        .as_flattened_mut()
                        .iter_mut()
                        .for_each(|value| *value = words::extend(*value, shape.size, true));
                }
            }
            Op::Store(shape) => machine
                .reach(local, shape, input(0), lanes, at, &mut |part| part.store(input(1 + part.element)))?,
            Op::Atomic(shape, ref scalar) => {
                let (mut has_changed, width) = (false, u64::MAX >> (64 - 8 * shape.size));
                machine.reach(local, shape, input(0), lanes, at, &mut |part| {
                    let (first, second) = (input(1 + part.element), input(1 + shape.count + part.element));
                    part.update(&mut |lane, old| {
                        let new = scalar(old, first[lane], second[lane]) & width;
                        (results[part.element][lane], has_changed) = (old, has_changed || new != old);
                        new
                    })
                })?;
                machine.changes += u64::from(has_changed);
            }
            Op::Stage(to, from) => {
                let (len, taken) = (4 * to.count, input(2).map(|taken| taken as u32 as usize));
                let having = |least: usize| {
                    lanes_in(lanes).filter(|&lane| taken[lane] >= least).fold(0, |all, lane| all | 1 << lane)
                };
                let (whole, mut bytes) = (having(len), [0; WARP]);
                results[..to.count].fill([0; WARP]);
                machine.reach(local, from, input(1), whole, at, &mut |part| {
                    part.load(&mut results[part.element])
                })?;
                for (byte, lanes) in
                    (0..len).map(|byte| (byte, having(byte + 1) & !whole)).take_while(|found| found.1 != 0)
                {
                    let shape =
                        Shape { offset: from.offset.wrapping_add(byte as u64), size: 1, count: 1, ..from };
                    machine.reach(local, shape, input(1), lanes, at, &mut |part| part.load(&mut bytes))?;
                    lanes_in(lanes).for_each(|lane| results[byte / 4][lane] |= bytes[lane] << (byte % 4 * 8));
                }
                machine
                    .reach(local, to, input(0), lanes, at, &mut |part| part.store(&results[part.element]))?;
            }
            _ => {}
        }
        self.write_all(step, results, lanes);
        Ok(())
    }
}
