//! Follows one thread down a kernel's text, once.

use crate::body::{Action, Body, Instruction, Operand};
use crate::values::{Type, Value};

/// Bytes of global memory that a thread loads or stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    /// The first byte.
    pub address: u64,
    /// How many.
    pub len: usize,
    /// Whether it is a store.
    pub writes: bool,
}

/// What one thread was seen to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The accesses whose addresses follow from the arguments alone, in the order of the text.
    pub accesses: Vec<Access>,
    /// Whether there may be others: at addresses that depend on data, atomic ones, or in a called function.
    pub has_unknowns: bool,
}

/// What a loop's first pass did, which its other passes may do differently.
enum Once {
    Assigned(usize),
    DidNotBranch(usize),
}

struct Thread<'a> {
    arguments: &'a [u8],
    values: Vec<Value>,
    /// The labels ahead that a branch may have gone to.
    targets: Vec<bool>,
    /// For each label behind: how long `history` was there, or `None` if it was skipped.
    passed: Vec<Option<Option<usize>>>,
    history: Vec<Once>,
    trace: Trace,
}

/// `place` holds the values of `%tid`, `%ctaid`, `%ntid` and `%nctaid`.
pub(crate) fn follow(body: &Body, arguments: &[u8], place: [[u32; 3]; 4]) -> Trace {
    let mut values = body.initial.clone();
    for (value, &number) in values.iter_mut().zip(place.as_flattened()) {
        *value = Value::Int(number.into());
    }
    let (targets, passed) = (vec![false; values.len()], vec![None; values.len()]);
    let mut thread =
        Thread { arguments, values, targets, passed, history: Vec::new(), trace: Trace::default() };
    let mut reachable = true;
    for instruction in &body.instructions {
        if let Action::Label(label) = instruction.action {
            reachable |= std::mem::take(&mut thread.targets[label]);
            thread.passed[label] = Some(reachable.then_some(thread.history.len()));
        } else if reachable {
            reachable = thread.step(instruction);
        }
    }
    thread.trace
}

impl Thread<'_> {
    fn value(&self, Operand { variable, constant }: Operand) -> Value {
        match variable.map_or(Value::Int(0), |variable| self.values[variable]) {
            Value::Int(base) => Value::Int(base.wrapping_add(constant)),
            Value::Parameter(base) => Value::Parameter(base.wrapping_add(constant)),
            other => other,
        }
    }

    /// Returns whether the next instruction can be reached from this one.
    fn step(&mut self, instruction: &Instruction) -> bool {
        let runs = instruction.guard.map_or(Some(true), |(predicate, wanted)| match self.values[predicate] {
            Value::Int(value) => Some((value & 1 == 1) == wanted),
            _ => None,
        });
        if runs == Some(false) {
            if let Action::Branch(label) = instruction.action {
                self.history.push(Once::DidNotBranch(label));
            }
            return true;
        }
        let mut results = [Value::Unknown; 4];
        match instruction.action {
            Action::Branch(label) => {
                self.branch(label);
                // A loop that goes round again still ends some time.
                return runs.is_none() || (instruction.guard.is_some() && self.passed[label].is_some());
            }
            Action::Return => return runs.is_none(),
            Action::Compute(operation, ref operands) if instruction.results.len() == 1 => {
                let operands: Vec<_> = operands.iter().map(|&operand| self.value(operand)).collect();
                results[0] = operation.apply(&operands);
            }
            Action::LoadParameter(address, kind) => {
                results =
                    std::array::from_fn(|lane| self.argument(address, kind, lane).unwrap_or(Value::Unknown));
            }
            Action::Access { address, len, writes } => match self.value(address) {
                Value::Int(address) => self.trace.accesses.push(Access { address, len, writes }),
                Value::Unknown => self.trace.has_unknowns = true,
                Value::Own | Value::Parameter(_) => {}
            },
            Action::Opaque | Action::Share(_) => self.trace.has_unknowns = true,
            Action::Compute(..) | Action::Label(_) | Action::Other => {}
        }
        for (index, &variable) in instruction.results.iter().enumerate() {
            let result = results.get(index).filter(|_| runs.is_some());
            self.values[variable] = result.copied().unwrap_or(Value::Unknown);
            self.history.push(Once::Assigned(variable));
        }
        true
    }

    fn branch(&mut self, label: usize) {
        match self.passed[label] {
            None => self.targets[label] = true,
            Some(None) => self.trace.has_unknowns = true,
            Some(Some(start)) => {
                for once in self.history.drain(start.min(self.history.len())..) {
                    match once {
                        Once::Assigned(variable) if self.values[variable] == Value::Own => {}
                        Once::Assigned(variable) => self.values[variable] = Value::Unknown,
                        Once::DidNotBranch(exit) => self.targets[exit] = true,
                    }
                }
            }
        }
    }

    fn argument(&self, address: Operand, kind: Type, lane: usize) -> Option<Value> {
        let Value::Parameter(offset) = self.value(address) else { return None };
        let rest = self.arguments.get(usize::try_from(offset).ok()?..).filter(|_| kind.is_integer)?;
        let bytes = rest.chunks_exact(kind.bytes()).nth(lane)?;
        let raw = bytes.iter().rfold(0, |raw, &byte| raw << 8 | u64::from(byte));
        Some(Value::Int(kind.value_of(raw) as u64))
    }
}
