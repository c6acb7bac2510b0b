//! Calls and returns. Each function has registers of its own, which are saved only if it is entered again.

use std::ops::Range;

use super::access::{Failed, Machine, local_offset};
use super::groups::Group;
use super::print::Reader;
use super::warp::{Warp, read};
use crate::Cause;
use crate::code::{Call, Callee, FRAME, FUNCTIONS, Function, Op, Program, WARP, WINDOWS, lanes_in};
use crate::decode::MOST_LOCAL_BYTES;

/// Calls within one another.
const MOST_DEPTH: u32 = 1024;

#[derive(Hash)]
struct Entry {
    call: usize,
    callee: usize,
    /// The callee's registers, if the thread was in it already.
    saved: Vec<u64>,
}

/// Each lane's calls.
#[derive(Default, Hash)]
pub(super) struct Stacks([Vec<Entry>; WARP]);

impl Stacks {
    pub fn clear(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }
}

fn registers(function: &Function) -> Range<usize> {
    function.registers.start as usize..function.registers.end as usize
}

impl Warp {
    /// Copies values between two of a lane's frames, each given by its start and their places.
    fn pass(&self, lane: usize, from: (u64, &[Range<u32>]), to: (u64, &[Range<u32>])) {
        for (source, target) in from.1.iter().zip(to.1) {
            let (len, source, target) = (
                source.len().min(target.len()),
                from.0 + u64::from(source.start),
                to.0 + u64::from(target.start),
            );
            let size = if (len as u64 | source | target).is_multiple_of(4) { 4 } else { 1 };
            for at in (0..len as u64).step_by(size) {
                let value = self.local.get(local_offset(source + at, lane), size);
                self.local.set(local_offset(target + at, lane), size, value.unwrap_or(0), false);
            }
        }
    }

    pub fn call(&mut self, machine: &mut Machine<'_, '_>, call: &Call, group: Group) -> Result<(), Failed> {
        let program = machine.grid.program;
        for lane in lanes_in(group.lanes) {
            let (frame, trap) =
                (self.registers[FRAME as usize][lane], |what: &str| (Cause::Trap(what.into()), lane));
            let index = match call.callee {
                Callee::Defined(index) => index,
                Callee::Indirect => {
                    let address =
                        read(&self.registers, &machine.grid.constants, program.steps[group.step].inputs[0])
                            [lane];
                    address.wrapping_sub(FUNCTIONS) as usize
                }
                Callee::Print | Callee::Assert => {
                    let mut reader = Reader { machine, local: &self.local, lane, step: group.step };
                    let arguments = call.arguments.iter().map(|place| {
                        reader.value(
                            WINDOWS[1].1 + frame + u64::from(place.start),
                            if place.len() < 8 { 4 } else { 8 },
                        )
                    });
                    let arguments = arguments.collect::<Result<Vec<_>, _>>()?;
                    let count = match (call.callee, &arguments[..]) {
                        (Callee::Print, &[format, values]) => reader.print(format, values)?,
                        (Callee::Assert, &[claim, file, line, ..]) => {
                            let (claim, file) = (reader.text(claim)?, reader.text(file)?);
                            return Err((
                                Cause::Assertion(format!("`{claim}` of {file}:{}", line as u32)),
                                lane,
                            ));
                        }
                        _ => return Err(trap("calls a function with the wrong arguments")),
                    };
                    let result = call.results.first().filter(|place| place.start.is_multiple_of(4));
                    result.map(|place| {
                        self.local.set(local_offset(frame + u64::from(place.start), lane), 4, count, false)
                    });
                    self.groups.add(Group { step: group.step + 1, lanes: 1 << lane, ..group });
                    continue;
                }
            };
            let callee = program
                .functions
                .get(index)
                .and_then(Option::as_ref)
                .ok_or_else(|| trap("calls an address that is no function's"))?;
            let inner = frame + u64::from(call.frame_bytes);
            let end = inner as usize + callee.frame_bytes as usize;
            if group.depth == MOST_DEPTH || end > MOST_LOCAL_BYTES as usize {
                return Err(trap("overflows its stack of 1,024 calls and 512 KiB"));
            }
            self.local.resize(self.local.len().max(end * WARP));
            self.pass(lane, (frame, &call.arguments), (inner, &callee.parameters));
            let stack = &mut self.stacks.0[lane];
            let is_inside = stack.iter().rev().any(|entry| entry.callee == index);
            let saved = self.registers[registers(callee)]
                .iter()
                .take_while(|_| is_inside)
                .map(|register| register[lane])
                .collect();
            stack.push(Entry { call: group.step, callee: index, saved });
            self.registers[FRAME as usize][lane] = inner;
            self.groups.add(Group { step: callee.entry, depth: group.depth + 1, lanes: 1 << lane, ..group });
        }
        Ok(())
    }

    pub fn leave(&mut self, program: &Program, group: Group) {
        for lane in lanes_in(group.lanes) {
            let Some(Entry { call: at, callee, saved }) = self.stacks.0[lane].pop() else { continue };
            let (Op::Call(call), Some(callee)) = (&program.steps[at].op, &program.functions[callee]) else {
                continue;
            };
            let inner = self.registers[FRAME as usize][lane];
            let frame = inner - u64::from(call.frame_bytes);
            self.pass(lane, (inner, &callee.results), (frame, &call.results));
            self.registers[registers(callee)]
                .iter_mut()
                .zip(saved)
                .for_each(|(register, value)| register[lane] = value);
            self.registers[FRAME as usize][lane] = frame;
            self.groups.add(Group { step: at + 1, depth: group.depth - 1, lanes: 1 << lane, ..group });
        }
    }
}
