//! Instructions that touch only a thread's own registers.

use tidelock_ptx::Operand;

use super::body::Body;
use super::operands::{Decoded, Problem, known, literal};
use crate::compute::{self, Form, Type, bits, compare, convert, integer};

impl<'t> Body<'_, '_, 't> {
    pub fn arithmetic(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        let [result, operands @ ..] = operands else { return Err(Problem::Unknown) };
        let kind = *known(form.types.last())?;
        let (compute, inputs) = match (form.name, operands) {
            ("mov", [source]) => return self.shift(result, source, kind),
            ("set" | "setp", [a, b, other @ ..]) => return self.compare(form, result, [a, b], other.first()),
            ("add" | "sub" | "mad", _) if form.has("cc") => return self.carry(form, result, operands, kind),
            ("addc" | "subc" | "madc", _) => return self.carry(form, result, operands, kind),
            ("selp", [a, b, c]) => (
                compare::select(),
                vec![self.input(a, kind)?, self.input(b, kind)?, self.input(c, Type::PREDICATE)?],
            ),
            ("slct", [a, b, c]) => {
                let inputs =
                    vec![self.input(a, form.types[0])?, self.input(b, form.types[0])?, self.input(c, kind)?];
                (compare::select_by_sign(form, kind), inputs)
            }
            ("cvt", _) => {
                let (source, count, compute) = known(convert::decode(form))?;
                (compute, self.each(operands, count, source)?)
            }
            ("lop3", [inputs @ .., table]) => (bits::lookup(literal(table)?), self.each(inputs, 3, kind)?),
            ("bfi", _) => {
                let inputs = self.each(operands, 4, kind)?;
                (bits::insert(), vec![inputs[0], inputs[1], self.derive(bits::join(8), &inputs[2..])])
            }
            ("dp4a" | "dp2a", _) => (known(integer::dot(form))?, self.each(operands, 3, kind)?),
            (name, _) if name.starts_with('v') => {
                (known(integer::video(form))?, self.each(operands, 3, kind)?)
            }
            _ => {
                let (count, compute) = known(compute::plain(form))?;
                (compute, self.each(operands, count, kind)?)
            }
        };
        let output = self.output(result)?;
        self.compute(compute, &inputs, output);
        Ok(())
    }

    /// `mov`, which also joins and splits values.
    fn shift(&mut self, result: &Operand<'t>, source: &Operand<'t>, kind: Type) -> Decoded {
        let parts = result.terms().len().max(source.terms().len()) as u32;
        let bits = kind
            .width()
            .checked_div(parts)
            .filter(|&bits| parts == 1 || bits >= 8)
            .ok_or(Problem::Operands)?;
        let kind = if parts == 1 { kind } else { Type { bits, ..kind } };
        match (&self.outputs(result)?[..], &self.inputs(source, kind)?[..]) {
            (&[output], &[input]) => self.compute(compute::copy(), &[input], output),
            (&[output], &[low, ref middle @ .., last]) => {
                let high =
                    middle.iter().rfold(last, |high, &low| self.derive(bits::join(bits), &[low, high]));
                self.compute(bits::join(bits), &[low, high], output);
            }
            (outputs, &[input]) => {
                (0..)
                    .zip(outputs)
                    .for_each(|(index, &output)| self.compute(bits::part(index * bits), &[input], output));
            }
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }

    fn compare(
        &mut self,
        form: &Form<'_>,
        result: &Operand<'t>,
        [a, b]: [&Operand<'t>; 2],
        other: Option<&Operand<'t>>,
    ) -> Decoded {
        let kind = *known(form.types.last())?;
        let mut inputs = vec![self.input(a, kind)?, self.input(b, kind)?];
        inputs.extend(other.map(|other| self.input(other, Type::PREDICATE)).transpose()?);
        let (first, second) =
            (known(compare::predicate(form, kind, false))?, known(compare::predicate(form, kind, true))?);
        match (form.name, &self.outputs(result)?[..]) {
            ("setp", &[output]) => self.compute(first, &inputs, output),
            ("setp", outputs @ [_, _]) => {
                let values = [first, second].map(|compute| self.derive(compute, &inputs));
                self.assign(&values, outputs);
            }
            ("set", &[output]) => {
                let values = [first, second].map(|compute| self.derive(compute, &inputs));
                self.compute(compare::truth(form.types[0], kind.is_pair), &values, output);
            }
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }

    fn carry(
        &mut self,
        form: &Form<'_>,
        result: &Operand<'t>,
        operands: &[Operand<'t>],
        kind: Type,
    ) -> Decoded {
        let multiplies = form.name.starts_with("mad");
        let mut inputs = self.each(operands, 2 + usize::from(multiplies), kind)?;
        if multiplies {
            inputs = vec![self.derive(known(integer::multiply(form, kind))?, &inputs[..2]), inputs[2]];
        }
        let subtracts = form.name.starts_with("sub");
        inputs.push(if form.name.ends_with('c') { self.carry } else { self.value(subtracts.into()) });
        let values = integer::carrying(kind, subtracts).map(|compute| self.derive(compute, &inputs));
        let outputs = [self.output(result)?, self.carry];
        self.assign(&values[..1 + usize::from(form.has("cc"))], &outputs);
        Ok(())
    }
}
