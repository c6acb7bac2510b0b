//! Branches, calls and returns.

use std::ops::Range;

use tidelock_ptx::{Operand, Term};

use super::Global;
use super::body::{Body, Symbol};
use super::operands::{Decoded, Problem, one};
use crate::code::{Call, Callee, Op};
use crate::compute::{Form, Type};

impl<'t> Body<'_, '_, 't> {
    pub fn control(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        match (form.name, operands) {
            ("bra", [Operand::One(Term::Name(label, 0))]) => {
                let label = self.label(label)?;
                self.emit(Op::Branch(label), &[], &[]);
            }
            ("brx", [index, Operand::One(Term::Name(list, 0))]) if form.has("idx") => {
                let Some(Symbol::Targets(labels)) = self.find(list) else { return Err(Problem::Operands) };
                let labels = labels.iter().map(|label| self.label(label)).collect::<Decoded<_>>()?;
                let index = self.input(index, Type::U32)?;
                self.emit(Op::Switch(labels), &[index], &[]);
            }
            ("call", [Operand::Many(results), callee, rest @ ..]) => self.call(results, callee, rest)?,
            ("call", [callee, rest @ ..]) => self.call(&[], callee, rest)?,
            ("ret", []) => self.leave(),
            ("exit", []) => self.emit(Op::Exit, &[], &[]),
            ("trap" | "brkpt", []) => self.emit(Op::Trap, &[], &[]),
            ("nanosleep", [_]) => self.emit(Op::Sleep, &[], &[]),
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }

    fn label(&self, name: &'t str) -> Decoded<usize> {
        match self.find(name) {
            Some(Symbol::Label(label)) => Ok(label),
            _ => Err(Problem::Wrong(format!("there is no label `{name:.80}`"))),
        }
    }

    pub fn leave(&mut self) {
        self.returned.clone().iter().for_each(|(slot, place)| self.save(*slot, place));
        self.emit(if self.is_kernel { Op::Exit } else { Op::Return }, &[], &[]);
    }

    fn variable(&self, term: Term<'t>) -> Option<Range<u32>> {
        let Term::Name(name, 0) = term else { return None };
        if let Symbol::Local(place) = self.find(name)? { Some(place) } else { None }
    }

    /// Every value goes through the frame, also one that is given as a register.
    fn call(&mut self, results: &[Term<'t>], callee: &Operand<'t>, rest: &[Operand<'t>]) -> Decoded {
        let Term::Name(name, 0) = one(callee)? else { return Err(Problem::Operands) };
        let (callee, address) = match (self.linker.globals.get(name), name) {
            (Some(&Global::Function(index)), _) => {
                self.linker.wanted.push(index);
                (Callee::Defined(index), None)
            }
            (Some(Global::Undefined), "vprintf") => (Callee::Print, None),
            (Some(Global::Undefined), "__assertfail") => (Callee::Assert, None),
            (Some(_), _) => return Err(Problem::Missing(format!("call {name}"))),
            (None, _) => {
                // Its address may come from anywhere.
                if !std::mem::replace(&mut self.linker.calls_any, true) {
                    self.linker.wanted.extend(0..self.linker.module.functions.len());
                }
                (Callee::Indirect, Some(self.register(name)?))
            }
        };
        let mut call = Call { callee, arguments: Vec::new(), results: Vec::new(), frame_bytes: 0 };
        for &term in if let [Operand::Many(arguments), ..] = rest { &arguments[..] } else { &[] } {
            call.arguments.push(match self.variable(term) {
                Some(place) => place,
                None => {
                    let kind = if matches!(term, Term::Single(_)) { Type::U32 } else { Type::U64 };
                    let (value, place) = (self.term(term, kind)?, self.reserve(8, 8)?);
                    self.save(value, &place);
                    place
                }
            });
        }
        let mut registers = Vec::new();
        for &term in results {
            let place = self.variable(term).map_or_else(|| self.reserve(8, 8), Ok)?;
            if self.variable(term).is_none() {
                registers.push((self.output(&Operand::One(term))?, place.clone()));
            }
            call.results.push(place);
        }
        self.emit(Op::Call(Box::new(call)), address.as_slice(), &[]);
        registers.iter().for_each(|(slot, place)| self.restore(*slot, place));
        Ok(())
    }
}
