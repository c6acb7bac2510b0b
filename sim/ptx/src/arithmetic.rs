//! The integer instructions from which addresses and bounds checks are made.

use std::cmp::Ordering;

use crate::values::{Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Move,
    Add,
    Subtract,
    /// `mul`, or with a third operand `mad`.
    Multiply {
        high: bool,
        wide: bool,
    },
    Divide,
    Remainder,
    Min,
    Max,
    Negate,
    Absolute,
    And,
    Or,
    Xor,
    Not,
    ShiftLeft,
    ShiftRight,
    Select,
    /// Whether it holds when the first operand is less, equal and greater.
    Compare([bool; 3]),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    kind: Kind,
    input: Type,
    output: Type,
}

impl Operation {
    /// The operand that an address passes through, with the one that may be added to it or taken from it.
    pub fn address_operands(self) -> Option<(usize, Option<(usize, bool)>)> {
        match self.kind {
            Kind::Move => Some((0, None)),
            Kind::Add => Some((0, Some((1, true)))),
            Kind::Subtract => Some((0, Some((1, false)))),
            Kind::Multiply { .. } => Some((2, None)),
            _ => None,
        }
    }

    /// `parts` are the opcode and its suffixes, and `types` the types among those.
    pub fn parse(parts: &[&str], types: &[Type]) -> Option<Self> {
        let has = |suffix| parts.contains(&suffix);
        if has("sat") || has("relu") || !types.iter().all(|kind| kind.is_integer) {
            return None;
        }
        let kind = match parts[0] {
            "mov" | "cvt" => Kind::Move,
            "cvta" if has("global") || has("local") || has("shared") || has("const") => Kind::Move,
            "add" => Kind::Add,
            "sub" => Kind::Subtract,
            "mul" | "mad" => Kind::Multiply { high: has("hi"), wide: has("wide") },
            "div" => Kind::Divide,
            "rem" => Kind::Remainder,
            "min" => Kind::Min,
            "max" => Kind::Max,
            "neg" => Kind::Negate,
            "abs" => Kind::Absolute,
            "and" => Kind::And,
            "or" => Kind::Or,
            "xor" => Kind::Xor,
            "not" => Kind::Not,
            "shl" => Kind::ShiftLeft,
            "shr" => Kind::ShiftRight,
            "selp" => Kind::Select,
            "setp" if parts.len() == 3 => Kind::Compare(match parts[1] {
                "eq" => [false, true, false],
                "ne" => [true, false, true],
                "lt" | "lo" => [true, false, false],
                "le" | "ls" => [true, true, false],
                "gt" | "hi" => [false, false, true],
                "ge" | "hs" => [false, true, true],
                _ => return None,
            }),
            _ => return None,
        };
        let (mut output, input) = (*types.first()?, *types.last()?);
        if matches!(kind, Kind::Multiply { wide: true, .. }) {
            output.bits = (2 * output.bits).min(64);
        }
        Some(Self { kind, input, output })
    }

    pub fn apply(self, operands: &[Value]) -> Value {
        use Value::{Int, Own, Parameter, Unknown};
        match (self.kind, operands) {
            (Kind::Select, &[yes, no, Int(choice)]) => return if choice & 1 == 1 { yes } else { no },
            (Kind::Move, &[address @ (Own | Parameter(_))]) => return address,
            (Kind::Add, &[Parameter(base), Int(offset)]) => return Parameter(base.wrapping_add(offset)),
            (Kind::Add, &[Own, _] | &[_, Own]) | (Kind::Multiply { .. }, &[_, _, Own]) => return Own,
            // One side of a bounds check can settle it.
            (Kind::And, &[Int(0), _] | &[_, Int(0)]) => return Int(0),
            (Kind::Or, &[Int(1), _] | &[_, Int(1)]) if self.input.bits == 1 => return Int(1),
            _ => {}
        }
        self.compute(operands).map_or(Unknown, |exact| Int(self.output.value_of(exact as u64) as u64))
    }

    fn compute(self, operands: &[Value]) -> Option<i128> {
        let raw = |index: usize| match operands.get(index) {
            Some(&Value::Int(raw)) => Some(raw),
            _ => None,
        };
        let a = self.input.value_of(raw(0)?);
        let b = || raw(1).map(|raw| self.input.value_of(raw));
        let shift = || raw(1).map(|raw| (raw as u32).min(64));
        Some(match self.kind {
            Kind::Move => a,
            Kind::Add => a + b()?,
            Kind::Subtract => a - b()?,
            Kind::Multiply { high, .. } => {
                let product = a.wrapping_mul(b()?) >> if high { self.input.bits } else { 0 };
                product.wrapping_add(if operands.len() > 2 { raw(2)?.into() } else { 0 })
            }
            Kind::Divide => a.checked_div(b()?)?,
            Kind::Remainder => a.checked_rem(b()?)?,
            Kind::Min => a.min(b()?),
            Kind::Max => a.max(b()?),
            Kind::Negate => -a,
            Kind::Absolute => a.abs(),
            Kind::And => a & b()?,
            Kind::Or => a | b()?,
            Kind::Xor => a ^ b()?,
            Kind::Not => !a,
            Kind::ShiftLeft => a << shift()?,
            Kind::ShiftRight => a >> shift()?,
            Kind::Select => return None,
            Kind::Compare([less, equal, greater]) => i128::from(match a.cmp(&b()?) {
                Ordering::Less => less,
                Ordering::Equal => equal,
                Ordering::Greater => greater,
            }),
        })
    }
}
