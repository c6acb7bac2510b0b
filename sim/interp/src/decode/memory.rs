//! Instructions that touch memory, or make addresses.

use std::ops::Range;

use tidelock_ptx::{Operand, Space, Term};

use super::body::{Body, Symbol};
use super::operands::{Decoded, Problem, known, literal};
use crate::Touch;
use crate::code::{Constant, FRAME, MOST_RESULTS, Op, Shape, Slot, WINDOWS};
use crate::compute::atomic::{self, barrier};
use crate::compute::{self, Form, Type, fast, slow};

fn in_frame(place: &Range<u32>, touch: Touch) -> Shape {
    Shape { space: Some(Space::Local), offset: place.start.into(), size: 8, count: 1, touch, lanes: u32::MAX }
}

impl<'t> Body<'_, '_, 't> {
    /// Puts a register into eight bytes of the frame.
    pub fn save(&mut self, slot: Slot, place: &Range<u32>) {
        self.emit(Op::Store(in_frame(place, Touch::Write)), &[FRAME, slot], &[]);
    }

    pub fn restore(&mut self, slot: Slot, place: &Range<u32>) {
        self.emit(Op::Load(in_frame(place, Touch::Read), false), &[FRAME], &[slot]);
    }

    /// The slot with an access's address, and its shape.
    pub fn shape(
        &mut self,
        space: Option<Space>,
        address: &Operand<'t>,
        [size, count]: [usize; 2],
        touch: Touch,
    ) -> Decoded<(Slot, Shape)> {
        let address = self.address(address)?;
        let space = match address.space.or(space) {
            Some(Space::Parameter) if !self.is_kernel => Some(Space::Local),
            Some(Space::Constant) => Some(Space::Global),
            Some(Space::Register) => return Err(Problem::Unknown),
            space => space,
        };
        if size == 0 || !count.is_power_of_two() || count > MOST_RESULTS {
            return Err(Problem::Operands);
        }
        let is_strong = !matches!(touch, Touch::Read | Touch::Write);
        self.linker.program.communicates |= is_strong && matches!(space, None | Some(Space::Global));
        Ok((address.base, Shape { space, offset: address.offset, size, count, touch, lanes: u32::MAX }))
    }

    pub fn memory(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        let space = form.find(Space::parse);
        if form.name == "cp" {
            return self.stage(form, operands);
        } else if matches!(form.name, "cvta" | "isspacep") {
            return self.window(form, known(space)?, operands);
        }
        let kind = known(form.only())?;
        let count = form.find(|word| word.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        let sizes = [kind.width() as usize / 8, count];
        let is_strong = form.any(&["volatile", "relaxed", "acquire", "release"]).is_some() | form.has("mmio");
        // A last operand may be a hint for the cache.
        match (form.name, operands) {
            ("ld" | "ldu", [result, address, ..]) => {
                let outputs = self.outputs(result)?;
                if outputs.len() != count {
                    return Err(Problem::Operands);
                } else if !self.argument(address, kind, &outputs) {
                    let (base, shape) =
                        self.shape(space, address, sizes, if is_strong { Touch::Poll } else { Touch::Read })?;
                    self.emit(Op::Load(shape, kind.signed), &[base], &outputs);
                }
            }
            ("st", [address, values, ..]) => {
                let (base, shape) =
                    self.shape(space, address, sizes, if is_strong { Touch::Post } else { Touch::Write })?;
                let inputs = [vec![base], self.inputs(values, kind)?].concat();
                if inputs.len() != 1 + count {
                    return Err(Problem::Operands);
                }
                self.emit(Op::Store(shape), &inputs, &[]);
            }
            ("atom", [_, address, values @ ..]) | ("red", [address, values @ ..]) => {
                let (base, shape) = self.shape(space, address, sizes, Touch::Update)?;
                let (taken, scalar) = known(atomic::decode(form, kind, shape.space == Some(Space::Shared)))?;
                let [first, second] = [0, taken - 1].map(|index| values.get(index).ok_or(Problem::Operands));
                let inputs = [vec![base], self.inputs(first?, kind)?, self.inputs(second?, kind)?].concat();
                let outputs = if form.name == "atom" { self.outputs(&operands[0])? } else { Vec::new() };
                if inputs.len() != 1 + 2 * count || outputs.len() > count {
                    return Err(Problem::Operands);
                }
                self.emit(Op::Atomic(shape, scalar), &inputs, &outputs);
            }
            ("mbarrier", _) => self.arrivals(form, space, operands)?,
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }

    /// Makes a load from a kernel's parameter into a constant, if it is one.
    fn argument(&mut self, address: &Operand<'t>, kind: Type, outputs: &[Slot]) -> bool {
        let Operand::Address(Term::Name(name, offset)) = *address else { return false };
        let (Some(Symbol::Argument(place)), size) = (self.find(name), kind.width() as usize / 8) else {
            return false;
        };
        let is_inside = size > 0 && offset.saturating_add((size * outputs.len()) as u64) <= place.len as u64;
        for (index, &output) in outputs.iter().enumerate().filter(|_| is_inside) {
            let offset = place.offset + offset as usize + index * size;
            let value = self.linker.constant(Constant::Argument { offset, size, signed: kind.signed });
            self.compute(compute::copy(), &[value], output);
        }
        is_inside
    }

    /// `cvta` and `isspacep`
    fn window(&mut self, form: &Form<'_>, space: Space, operands: &[Operand<'t>]) -> Decoded {
        let [result, address] = operands else { return Err(Problem::Operands) };
        let space = if space == Space::Parameter && !self.is_kernel { Space::Local } else { space };
        let window = WINDOWS.iter().find(|window| window.0 == space).map(|window| window.1);
        let compute = match (form.name, window, form.has("to")) {
            ("cvta", None, _) => compute::copy(),
            ("cvta", Some(window), is_to) => {
                let window = if is_to { 0 } else { window };
                fast(move |a, _, _| u64::from(a as u32) | window)
            }
            (_, Some(window), _) => slow(move |a, _, _| (a >> 32 == window >> 32).into()),
            // Constant memory lies among global memory here, so which of the two an address is in is not known.
            _ if space == Space::Constant => return Err(Problem::Unknown),
            _ => slow(|a, _, _| WINDOWS[..2].iter().all(|window| a >> 32 != window.1 >> 32).into()),
        };
        let (input, output) = (self.input(address, Type::U64)?, self.output(result)?);
        self.compute(compute, &[input], output);
        Ok(())
    }

    /// `cp.async`. The bytes arrive at once, which is one of the times at which they may.
    fn stage(&mut self, form: &Form<'_>, operands: &[Operand<'t>]) -> Decoded {
        if !form.has("async") || form.has("bulk") {
            return Err(Problem::Unknown);
        } else if form.any(&["commit_group", "wait_group", "wait_all"]).is_some() {
            return Ok(());
        } else if let (true, [address]) = (form.has("mbarrier") && form.has("arrive"), operands) {
            // Otherwise it adds to the arrivals that are needed, and then makes that one.
            let count = self.value(form.has("noinc").into());
            let (base, shape) = self.shape(form.find(Space::parse), address, [8, 1], Touch::Update)?;
            self.emit(Op::Atomic(shape, barrier::arrive(false)), &[base, count, count], &[]);
            return Ok(());
        }
        let ([to, from, len, rest @ ..], true) = (operands, form.has("global")) else {
            return Err(Problem::Operands);
        };
        let (len, rest) =
            (literal(len)?, &rest[..rest.len().saturating_sub(form.has("L2::cache_hint").into())]);
        let sizes = [4, len as usize / 4];
        let (target, to) = self.shape(Some(Space::Shared), to, sizes, Touch::Write)?;
        let (source, from) = self.shape(Some(Space::Global), from, sizes, Touch::Read)?;
        let taken = match rest.first() {
            None => self.value(len),
            Some(operand) if self.is_predicate(operand) => {
                let ignores = self.input(operand, Type::PREDICATE)?;
                self.derive(slow(move |ignores, _, _| if ignores & 1 == 1 { 0 } else { len }), &[ignores])
            }
            Some(operand) => self.input(operand, Type::U32)?,
        };
        self.emit(Op::Stage(to, from), &[target, source, taken], &[]);
        Ok(())
    }

    /// `mbarrier`
    fn arrivals(&mut self, form: &Form<'_>, space: Option<Space>, operands: &[Operand<'t>]) -> Decoded {
        let actions = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"];
        match (known(form.any(&actions))?, operands) {
            ("inval", _) => {}
            ("init", [address, count]) => {
                let ((base, shape), count) =
                    (self.shape(space, address, [8, 1], Touch::Write)?, self.input(count, Type::U32)?);
                let state = self.derive(barrier::new(), &[count]);
                self.emit(Op::Store(shape), &[base, state], &[]);
            }
            (action @ ("arrive" | "arrive_drop"), [state, address, count @ ..]) => {
                form.has("noComplete");
                let count =
                    self.input(count.first().unwrap_or(&Operand::One(Term::Integer(1))), Type::U32)?;
                let ((base, shape), state) =
                    (self.shape(space, address, [8, 1], Touch::Update)?, self.output(state)?);
                self.emit(
                    Op::Atomic(shape, barrier::arrive(action != "arrive")),
                    &[base, count, count],
                    &[state],
                );
            }
            ("test_wait" | "try_wait", [result, address, then, ..]) => {
                let ((base, shape), now) =
                    (self.shape(space, address, [8, 1], Touch::Poll)?, self.temporary());
                self.emit(Op::Load(shape, false), &[base], &[now]);
                let (then, result) = (self.input(then, Type::U64)?, self.output(result)?);
                self.compute(barrier::has_passed(form.has("parity")), &[now, then], result);
            }
            ("pending_count", [result, state]) => {
                let (state, result) = (self.input(state, Type::U64)?, self.output(result)?);
                self.compute(barrier::pending(), &[state], result);
            }
            _ => return Err(Problem::Operands),
        }
        Ok(())
    }
}
