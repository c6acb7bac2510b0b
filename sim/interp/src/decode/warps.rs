//! Instructions that several threads make together.

use tidelock_ptx::{Operand, Space};

use super::body::Body;
use super::operands::{Decoded, Problem, known};
use crate::Touch;
use crate::code::{Exchange, Op, Reduction, Shape, Slot};
use crate::compute::{Form, Type, exchange, matrix};

impl<'t> Body<'_, '_, 't> {
    pub fn warp(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        if matches!(form.name, "bar" | "barrier") {
            return self.barrier(form, operands);
        }
        let ((count, exchange), syncs) = (known(exchange::decode(form))?, form.has("sync"));
        let [result, operands @ ..] = operands else { return Err(Problem::Operands) };
        let mut inputs = self.each(operands, count + usize::from(syncs), Type::U32)?;
        if !syncs {
            // The older forms are for whichever lanes are there.
            let present = self.temporary();
            let nobody = self.value(0);
            self.emit(Op::Exchange(exchange::present(), None), &[nobody], &[present]);
            inputs.push(present);
        }
        let outputs = self.outputs(result)?;
        if outputs.len() > 2 {
            return Err(Problem::Operands);
        }
        self.emit(Op::Exchange(exchange, Some(form.spelling())), &inputs, &outputs);
        Ok(())
    }

    fn barrier(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        if form.has("warp") {
            let members = self.each(operands, 1, Type::U32)?;
            self.emit(Op::SyncWarp, &members, &[]);
            return Ok(());
        } else if form.has("cluster") {
            return Err(Problem::Unknown);
        }
        let reduction = form.find(|word| match word {
            "popc" => Some(Reduction::Count),
            "and" => Some(Reduction::All),
            "or" => Some(Reduction::Any),
            _ => None,
        });
        let (outputs, numbers, vote) = match (form.has("red"), operands) {
            (true, [result, numbers @ .., vote]) => {
                (vec![self.output(result)?], numbers, self.input(vote, Type::PREDICATE)?)
            }
            _ => (Vec::new(), operands, self.value(0)),
        };
        let mut inputs = self.each(numbers, numbers.len().clamp(1, 2), Type::U32)?;
        inputs.resize(2, self.value(0));
        inputs.push(vote);
        self.emit(Op::Barrier { waits: !form.has("arrive"), reduction }, &inputs, &outputs);
        Ok(())
    }

    fn together(&mut self, exchange: Exchange, inputs: &[Slot], outputs: &[Slot]) {
        let all = self.value(u32::MAX.into());
        self.emit(Op::Exchange(exchange, None), &[inputs, &[all]].concat(), outputs);
    }

    pub fn matrix(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        if let ("mma", [d, operands @ ..]) = (form.name, operands) {
            let (counts, exchange) = known(matrix::multiply(form))?;
            let mut lists = vec![self.outputs(d)?];
            for (operand, &kind) in operands.iter().zip(&form.types[1..]) {
                lists.push(self.inputs(operand, kind)?);
            }
            if !lists.iter().map(Vec::len).eq(counts) {
                return Err(Problem::Unknown);
            }
            self.together(exchange, &lists[1..].concat(), &lists[0]);
            return Ok(());
        } else if !form.has("m8n8") || known(form.only())?.bits != 16 {
            return Err(Problem::Unknown);
        }
        let (transposes, space) = (form.has("trans"), form.find(Space::parse));
        let count = form
            .find(|word| [("x1", 1), ("x2", 2), ("x4", 4)].iter().find(|pair| pair.0 == word))
            .map(|pair| pair.1);
        let (rows, lanes) = ([(); 4].map(|()| self.temporary()), u32::MAX >> (32 - 8 * count.unwrap_or(4)));
        match (form.name, operands) {
            ("movmatrix", [result, source]) if transposes => {
                let (input, output) = (self.input(source, Type::U32)?, self.output(result)?);
                self.together(matrix::transpose(), &[input], &[output]);
            }
            ("ldmatrix", [result, address]) if count == Some(result.terms().len()) => {
                let ((base, shape), outputs) =
                    (self.shape(space, address, [4, 4], Touch::Read)?, self.outputs(result)?);
                self.emit(Op::Load(Shape { lanes, ..shape }, false), &[base], &rows);
                self.together(matrix::from_rows(transposes), &rows, &outputs);
            }
            ("stmatrix", [address, source]) if count == Some(source.terms().len()) => {
                let ((base, shape), inputs) =
                    (self.shape(space, address, [4, 4], Touch::Write)?, self.inputs(source, Type::U32)?);
                self.together(matrix::to_rows(transposes), &inputs, &rows);
                self.emit(Op::Store(Shape { lanes, ..shape }), &[&[base], &rows[..]].concat(), &[]);
            }
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }
}
