//! One function: its scopes, its frame and its list of steps.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tidelock_ptx::{
    self as ptx, Instruction, Operand, Parameter, Position, Space, Statement, Term, Variable,
};

use super::operands::{Decoded, Problem};
use super::{Linker, registers};
use crate::code::{FRAME, Function, Op, Slot, Special, Step};
use crate::compute::Form;
use crate::{Error, Place};

/// A thread's local memory, with all its frames. CUDA's own limit.
pub(crate) const MOST_LOCAL_BYTES: u32 = 512 << 10;
const MOST_SCOPES: usize = 256;
/// Each frame starts at a multiple of this.
const FRAME_ALIGN: u32 = 64;

#[derive(Clone)]
pub(super) enum Symbol<'t> {
    /// The first of so many.
    Registers(u64, u32),
    /// Bytes of the frame.
    Local(Range<u32>),
    /// `None` for dynamic memory.
    Shared(Option<u64>),
    Argument(Parameter),
    Label(usize),
    Targets(&'t [&'t str]),
}

pub(super) struct Body<'l, 'm, 't> {
    pub linker: &'l mut Linker<'m>,
    pub is_kernel: bool,
    /// By scope and name, and whether the name is that of a numbered family.
    names: FxHashMap<(usize, &'t str, bool), Symbol<'t>>,
    scopes: Vec<usize>,
    declared: u64,
    /// The registers that are predicates, in order.
    predicates: Vec<Range<u64>>,
    /// Only the registers that are used get slots.
    slots: FxHashMap<u64, Slot>,
    next_slot: Slot,
    /// Where each label is, once it has been reached.
    labels: Vec<usize>,
    frame_bytes: u32,
    /// The results that are registers, and their places in the frame.
    pub returned: Vec<(Slot, Range<u32>)>,
    pub carry: Slot,
    /// Of the instruction in hand.
    pub guard: Option<(Slot, bool)>,
    place: Place,
    is_first: bool,
}

impl<'l, 'm, 't> Body<'l, 'm, 't> {
    /// A kernel has `arguments`.
    pub fn decode(
        linker: &mut Linker<'_>,
        function: &ptx::Function,
        arguments: Option<&[Parameter]>,
    ) -> Result<Function, Error> {
        let statements = function.statements().collect::<Result<Vec<_>, _>>()?;
        let (entry, first) = (linker.program.steps.len(), linker.program.registers);
        let mut body = Body {
            linker,
            is_kernel: arguments.is_some(),
            names: FxHashMap::default(),
            scopes: vec![0],
            declared: 0,
            predicates: Vec::new(),
            slots: FxHashMap::default(),
            next_slot: first + 1,
            labels: Vec::new(),
            frame_bytes: 0,
            returned: Vec::new(),
            carry: first,
            guard: None,
            place: Place { line: function.line, source: None },
            is_first: false,
        };
        let signature = body.signature(function, arguments);
        let decoded = signature.and_then(|signature| body.statements(&statements).map(|()| signature));
        let [results, parameters] =
            decoded.map_err(|problem| Error::new(body.place.line, problem.to_string()))?;

        let (frame_bytes, program) =
            (body.frame_bytes.next_multiple_of(FRAME_ALIGN), &mut body.linker.program);
        for step in &mut program.steps[entry..] {
            match &mut step.op {
                Op::Branch(label) => *label = body.labels[*label],
                Op::Switch(labels) => labels.iter_mut().for_each(|label| *label = body.labels[*label]),
                Op::Call(call) => call.frame_bytes = frame_bytes,
                _ => {}
            }
        }
        program.registers = registers::share(&mut program.steps, entry, first..body.next_slot);
        Ok(Function { entry, registers: first..program.registers, frame_bytes, parameters, results })
    }

    /// Where a function's results and parameters are in its frame.
    fn signature(
        &mut self,
        function: &'t ptx::Function,
        arguments: Option<&[Parameter]>,
    ) -> Decoded<[Vec<Range<u32>>; 2]> {
        let mut places = [Vec::new(), Vec::new()];
        if let Some(arguments) = arguments {
            for (variable, &argument) in function.parameters.iter().zip(arguments) {
                self.names.insert((0, &variable.name, false), Symbol::Argument(argument));
            }
            return Ok(places);
        }
        for (list, variables) in [&function.results, &function.parameters].into_iter().enumerate() {
            for variable in variables {
                let place = match self.declare(variable)? {
                    Symbol::Local(place) => place,
                    Symbol::Registers(number, _) => {
                        let (slot, place) = (self.slot(number), self.reserve(8, 8)?);
                        if list == 0 {
                            self.returned.push((slot, place.clone()));
                        } else {
                            self.restore(slot, &place);
                        }
                        place
                    }
                    _ => return Err(Problem::Wrong(format!("`{}` cannot be a parameter", variable.name))),
                };
                places[list].push(place);
            }
        }
        Ok(places)
    }

    fn statements(&mut self, statements: &'t [(u32, Statement<'t>)]) -> Decoded {
        // A branch may come before its label. A scope is known by where it opens.
        for (index, (line, statement)) in statements.iter().enumerate() {
            self.place.line = *line;
            let (name, symbol) = match statement {
                Statement::Label(name) => (name, Symbol::Label(self.labels.len())),
                Statement::Targets(name, labels) => (name, Symbol::Targets(labels)),
                _ => {
                    self.nest(index, statement)?;
                    continue;
                }
            };
            self.labels.extend(matches!(symbol, Symbol::Label(_)).then_some(0));
            self.names.insert((self.scope(), name, false), symbol);
        }
        let (mut labels, mut sources) = (0, FxHashMap::<Position, Position>::default());
        for (index, (line, statement)) in statements.iter().enumerate() {
            self.place.line = *line;
            match statement {
                Statement::Label(_) => {
                    self.labels[labels] = self.linker.program.steps.len();
                    labels += 1;
                }
                Statement::Declare(variables) => {
                    variables.iter().try_for_each(|one| self.declare(one).map(drop))?
                }
                &Statement::Source(position, call) => {
                    // A line of the toolkit's or the system's headers stands for the line that called it.
                    let files = &self.linker.files;
                    let is_header = files.get(&position[0]).is_none_or(|file| file.contains("/include/"));
                    let call = call.filter(|_| is_header || position[1] == 0);
                    let own = call.map_or(position, |call| sources.get(&call).copied().unwrap_or(call));
                    sources.insert(position, own);
                    self.place.source =
                        files.get(&own[0]).filter(|_| own[1] > 0).map(|file| (file.clone(), own[1]));
                }
                Statement::Instruction(instruction) => self.instruction(instruction)?,
                _ => self.nest(index, statement)?,
            }
        }
        self.guard = None;
        self.leave();
        Ok(())
    }

    fn scope(&self) -> usize {
        self.scopes.last().copied().unwrap_or(0)
    }

    fn nest(&mut self, index: usize, statement: &Statement<'_>) -> Decoded {
        match statement {
            Statement::Open if self.scopes.len() == MOST_SCOPES => {
                return Err(Problem::Wrong(format!("scopes are nested over {MOST_SCOPES} deep")));
            }
            Statement::Open => self.scopes.push(index + 1),
            Statement::Close if self.scopes.len() > 1 => _ = self.scopes.pop(),
            _ => {}
        }
        Ok(())
    }

    /// Bytes of the frame.
    pub fn reserve(&mut self, len: usize, align: usize) -> Decoded<Range<u32>> {
        let start = self.frame_bytes.next_multiple_of(align.min(FRAME_ALIGN as usize) as u32);
        let end = (start as usize).checked_add(len).filter(|&end| end <= MOST_LOCAL_BYTES as usize);
        self.frame_bytes =
            end.ok_or_else(|| Problem::Wrong("a thread has over 512 KiB of local memory".into()))? as u32;
        Ok(start..self.frame_bytes)
    }

    fn declare(&mut self, variable: &'t Variable) -> Decoded<Symbol<'t>> {
        let symbol = match variable.space {
            Space::Register => {
                let count = variable.count.unwrap_or(1);
                let numbers = self.declared..self.declared + u64::from(count);
                self.predicates.extend((variable.len == 1).then(|| numbers.clone()));
                self.declared = numbers.end;
                Symbol::Registers(numbers.start, count)
            }
            Space::Local | Space::Parameter => Symbol::Local(self.reserve(variable.len, variable.align)?),
            Space::Shared => Symbol::Shared(self.linker.place_shared(variable)),
            _ => {
                return Err(Problem::Wrong(format!(
                    "`{}` must be declared outside the function",
                    variable.name
                )));
            }
        };
        self.names.insert((self.scope(), &variable.name, variable.count.is_some()), symbol.clone());
        Ok(symbol)
    }

    /// What a name means here. A register comes on its own.
    pub fn find(&self, name: &'t str) -> Option<Symbol<'t>> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = name[stem.len()..].parse::<u32>().ok();
        self.scopes.iter().rev().find_map(|&scope| {
            self.names.get(&(scope, name, false)).cloned().or_else(|| {
                match (self.names.get(&(scope, stem, true))?, number?) {
                    (&Symbol::Registers(first, count), number) if number < count => {
                        Some(Symbol::Registers(first + u64::from(number), 1))
                    }
                    _ => None,
                }
            })
        })
    }

    /// Whether an operand that is either a predicate or a 32-bit value is the first.
    pub fn is_predicate(&self, operand: &Operand<'t>) -> bool {
        let Operand::One(Term::Name(name, _) | Term::Not(name)) = *operand else { return false };
        let Some(Symbol::Registers(number, _)) = self.find(name) else { return false };
        self.predicates
            .get(self.predicates.partition_point(|all| all.end <= number))
            .is_some_and(|all| all.start <= number)
    }

    pub fn slot(&mut self, register: u64) -> Slot {
        *self.slots.entry(register).or_insert_with(|| {
            self.next_slot += 1;
            self.next_slot - 1
        })
    }

    pub fn temporary(&mut self) -> Slot {
        self.next_slot += 1;
        self.next_slot - 1
    }

    pub fn special(&mut self, special: Special) -> Slot {
        let slot = FRAME + 1 + Special::ALL.iter().take_while(|&&other| other != special).count() as Slot;
        let specials = &mut self.linker.program.specials;
        specials.extend((!specials.contains(&(slot, special))).then_some((slot, special)));
        slot
    }

    /// Adds a step, under the guard of the instruction in hand.
    pub fn emit(&mut self, op: Op, inputs: &[Slot], outputs: &[Slot]) {
        let (inputs, outputs) = (SmallVec::from_slice(inputs), SmallVec::from_slice(outputs));
        let (program, is_first) = (&mut self.linker.program, std::mem::take(&mut self.is_first));
        program.steps.push(Step { op, guard: self.guard, inputs, outputs, is_first });
        program.places.push(self.place.clone());
    }

    fn instruction(&mut self, Instruction { guard, parts, operands }: &'t Instruction<'t>) -> Decoded {
        self.guard =
            guard.map(|(name, wanted)| self.register(name).map(|slot| (slot, wanted))).transpose()?;
        let (form, start) = (Form::new(parts), self.linker.program.steps.len());
        self.is_first = true;
        let decoded = match form.name {
            "ld" | "ldu" | "st" | "atom" | "red" | "cp" | "cvta" | "isspacep" | "mbarrier" => {
                self.memory(&form, operands)
            }
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" | "nanosleep" => {
                self.control(&form, operands)
            }
            "shfl" | "vote" | "match" | "redux" | "activemask" | "bar" | "barrier" => {
                self.warp(&form, operands)
            }
            "mma" | "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix(&form, operands),
            // One launch runs as if every access were in order.
            "membar" | "fence" | "griddepcontrol" => return Ok(()),
            "prefetch" | "prefetchu" | "createpolicy" | "applypriority" | "pmevent" => return Ok(()),
            _ => self.arithmetic(&form, operands),
        };
        let why = match decoded {
            Ok(()) if form.is_understood() => return Ok(()),
            Ok(()) | Err(Problem::Unknown) => format!("`{:.80}` is not implemented", parts.join(".")),
            Err(Problem::Missing(what)) => format!("`{what:.80}` is not implemented"),
            Err(Problem::Operands) => {
                format!("`{:.80}` is not implemented with these operands", parts.join("."))
            }
            Err(wrong) => return Err(wrong),
        };
        self.linker.program.steps.truncate(start);
        self.linker.program.places.truncate(start);
        self.emit(Op::Unsupported(why), &[], &[]);
        Ok(())
    }
}
