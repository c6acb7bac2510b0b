//! Runs through a program's loops, having first made sure that they are whole and small enough.

use rustc_hash::FxHashMap;

use super::limits::{MAX_NESTING, MAX_STATEMENTS};
use super::{Error, Program, Statement};

/// The statements of a program in the order that the host runs them, each with its line.
/// `repeat` and `end` themselves are left out.
#[derive(Clone, Debug)]
pub struct Unrolled<'a> {
    program: &'a Program,
    next: usize,
    /// For each open loop: where its body starts, and the turns left after this one.
    loops: Vec<(usize, u64)>,
    /// From each `repeat 0` to its `end`.
    skips: FxHashMap<usize, usize>,
    weight: u64,
}

/// What a statement counts for against [`MAX_STATEMENTS`].
pub(crate) fn weight(statement: &Statement) -> u64 {
    match statement.innermost() {
        Statement::Launch { accesses, .. } | Statement::Amend { accesses, .. } => {
            1 + accesses.len() as u64 / 8
        }
        _ => 1,
    }
}

impl<'a> Unrolled<'a> {
    pub(super) fn new(program: &'a Program) -> Result<Self, Error> {
        let mut open: Vec<(usize, u64, u64)> = Vec::new();
        let mut skips = FxHashMap::default();
        let mut total = 0u64;
        for (index, statement) in program.statements.iter().enumerate() {
            let mut line = program.numbers[index];
            match *statement {
                Statement::Repeat(_) if open.len() == MAX_NESTING => {
                    return Err(Error::new(
                        line,
                        format!("loops are nested over the limit of {MAX_NESTING}"),
                    ));
                }
                Statement::Repeat(times) => open.push((index, times, std::mem::take(&mut total))),
                Statement::End => {
                    let (start, times, before) =
                        open.pop().ok_or_else(|| Error::new(line, "this `end` has no `repeat`"))?;
                    if times == 0 {
                        skips.insert(start, index);
                    }
                    total = total.max(1).saturating_mul(times).max(1).saturating_add(before);
                    line = program.numbers[start];
                }
                _ => total += weight(statement),
            }
            if total > MAX_STATEMENTS {
                return Err(Error::new(
                    line,
                    format!("this expands past the limit of {MAX_STATEMENTS} statements"),
                ));
            }
        }
        match open.pop() {
            Some((start, ..)) => Err(Error::new(program.numbers[start], "this `repeat` has no `end`")),
            None => Ok(Self { program, next: 0, loops: Vec::new(), skips, weight: total }),
        }
    }

    /// The sum of the statements' weights, which is at least their number.
    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }
}

impl<'a> Iterator for Unrolled<'a> {
    type Item = (u32, &'a Statement);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let index = self.next;
            let statement = self.program.statements.get(index)?;
            self.next += 1;
            match *statement {
                Statement::Repeat(0) => self.next = self.skips[&index] + 1,
                Statement::Repeat(times) => self.loops.push((self.next, times - 1)),
                Statement::End => match self.loops.last_mut() {
                    Some((start, left @ 1..)) => {
                        *left -= 1;
                        self.next = *start;
                    }
                    _ => drop(self.loops.pop()),
                },
                _ => return Some((self.program.numbers[index], statement)),
            }
        }
    }
}
