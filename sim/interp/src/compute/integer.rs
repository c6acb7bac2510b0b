//! Integer arithmetic.

use super::{Form, Type, fast, looped, packed, slow};
use crate::code::{Compute, Scalar};

const S32: Type = Type { signed: true, ..Type::U32 };

pub(super) fn decode(form: &Form<'_>, kind: Type) -> Option<(usize, Compute)> {
    if kind.is_pair {
        return Some((2, looped(packed(kind, binary(form.name, kind)?))));
    }
    let value = move |raw| kind.value(raw);
    Some(match form.name {
        "add" if form.has("sat") => (2, slow(move |a, b, _| kind.saturate(value(a) + value(b)))),
        "sub" if form.has("sat") => (2, slow(move |a, b, _| kind.saturate(value(a) - value(b)))),
        "add" => (2, fast(|a, b, _| a.wrapping_add(b))),
        "sub" => (2, fast(|a, b, _| a.wrapping_sub(b))),
        "neg" => (1, fast(|a, _, _| a.wrapping_neg())),
        "abs" => (1, slow(move |a, _, _| value(a).unsigned_abs() as u64)),
        // A missing third input is zero.
        "mul" => (2, multiply(form, kind)?),
        "mad" => (3, multiply(form, kind)?),
        "mul24" | "mad24" => {
            let (narrow, shift) =
                (Type { bits: 24, ..kind }, if form.any(&["hi", "lo"])? == "hi" { 16 } else { 0 });
            let saturates = form.has("sat");
            let scalar = move |a, b, c| {
                let sum = value(((narrow.value(a) * narrow.value(b)) >> shift) as u64) + value(c);
                if saturates { kind.saturate(sum) } else { sum as u64 }
            };
            (if form.name == "mul24" { 2 } else { 3 }, slow(scalar))
        }
        "min" | "max" if form.has("relu") => {
            let choose = binary(form.name, kind)?;
            (2, slow(move |a, b, c| value(choose(a, b, c)).max(0) as u64))
        }
        "min" | "max" => {
            let (mask, flip) = (kind.mask(), kind.sign() ^ if form.name == "max" { u64::MAX } else { 0 });
            (2, fast(move |a, b, _| if (a & mask) ^ flip < (b & mask) ^ flip { a } else { b }))
        }
        // What a division by zero gives is unspecified, but it does not trap.
        "div" | "rem" => {
            let is_remainder = form.name == "rem";
            let scalar = move |a, b, _| match (kind.extend(a), kind.extend(b), kind.signed, is_remainder) {
                (_, 0, ..) => u64::MAX,
                (a, b, true, false) => a.cast_signed().wrapping_div(b.cast_signed()) as u64,
                (a, b, true, true) => a.cast_signed().wrapping_rem(b.cast_signed()) as u64,
                (a, b, false, false) => a / b,
                (a, b, false, true) => a % b,
            };
            (2, slow(scalar))
        }
        "sad" => (3, slow(move |a, b, c| c.wrapping_add(value(a).abs_diff(value(b)) as u64))),
        _ => return None,
    })
}

/// The operations that atomics and reductions have too.
pub(super) fn binary(name: &str, kind: Type) -> Option<Scalar> {
    Some(match name {
        "add" => Box::new(|a, b, _| a.wrapping_add(b)),
        "min" => Box::new(move |a, b, _| kind.value(a).min(kind.value(b)) as u64),
        "max" => Box::new(move |a, b, _| kind.value(a).max(kind.value(b)) as u64),
        "and" => Box::new(|a, b, _| a & b),
        "or" => Box::new(|a, b, _| a | b),
        "xor" => Box::new(|a, b, _| a ^ b),
        _ => return None,
    })
}

/// The chosen part of a product, plus a third value.
pub(crate) fn multiply(form: &Form<'_>, kind: Type) -> Option<Compute> {
    let high = move |a, b| (kind.value(a).wrapping_mul(kind.value(b)) >> kind.bits) as u64;
    Some(match form.any(&["lo", "hi", "wide"])? {
        "hi" if form.has("sat") => slow(move |a, b, c| kind.saturate(kind.value(high(a, b)) + kind.value(c))),
        "hi" => slow(move |a, b, c| high(a, b).wrapping_add(c)),
        "lo" if kind.bits == 64 => fast(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
        "wide" if kind == S32 => {
            fast(|a, b, c| c.wrapping_add_signed(i64::from(a as i32) * i64::from(b as i32)))
        }
        "wide" if kind != Type::U32 => {
            slow(move |a, b, c| kind.extend(a).wrapping_mul(kind.extend(b)).wrapping_add(c))
        }
        _ => fast(|a, b, c| (u64::from(a as u32) * u64::from(b as u32)).wrapping_add(c)),
    })
}

/// The result and the carry of two values and a carry.
///
/// A subtraction adds the complement, so its carry is set when nothing is borrowed. The ISA's text has it the other way round,
/// but NVIDIA's own 128-bit division passes that carry on to `addc`.
pub(crate) fn carrying(kind: Type, subtracts: bool) -> [Compute; 2] {
    let (kind, flip) = (Type { signed: false, ..kind }, if subtracts { u64::MAX } else { 0 });
    [0, kind.bits].map(|shift| {
        slow(move |a, b, carry| {
            ((kind.value(a) + kind.value(b ^ flip) + i128::from(carry & 1)) >> shift) as u64
        })
    })
}

/// `dp4a` and `dp2a`.
pub(crate) fn dot(form: &Form<'_>) -> Option<Compute> {
    let [first, second] = form.types[..] else { return None };
    let bytes = Type { bits: 8, ..second };
    let product = move |parts: Type, a: u64, b: u64, index: u32| {
        parts.extend(a >> (parts.bits * index)).wrapping_mul(bytes.extend(b >> (8 * index)))
    };
    if form.name == "dp4a" {
        let parts = Type { bits: 8, ..first };
        return Some(slow(move |a, b, c| {
            (0..4).fold(c, |sum, index| sum.wrapping_add(product(parts, a, b, index)))
        }));
    }
    let (parts, skip) = (Type { bits: 16, ..first }, if form.any(&["lo", "hi"])? == "hi" { 16 } else { 0 });
    Some(slow(move |a, b, c| {
        (0..2).fold(c, |sum, index| sum.wrapping_add(product(parts, a, b >> skip, index)))
    }))
}

/// The video instructions that work on four bytes or two halves, with no selectors.
pub(crate) fn video(form: &Form<'_>) -> Option<Compute> {
    let (name, count) = form.name.split_at_checked(form.name.len().checked_sub(1)?)?;
    let bits = [("4", 8), ("2", 16)].iter().find(|pair| pair.0 == count)?.1;
    let (result, first, second) = match form.types[..] {
        [first, second] if name == "vset" => (Type::U32, first, second),
        [result, first, second] => (result, first, second),
        _ => return None,
    };
    let [result, first, second] = [result, first, second].map(|kind| Type { bits, ..kind });
    let relation = if name == "vset" { super::compare::relation(form)? } else { [false; 4] };
    let operation: fn(i128, i128, [bool; 4]) -> i128 = match name {
        "vadd" => |a, b, _| a + b,
        "vsub" => |a, b, _| a - b,
        "vavrg" => |a, b, _| (a + b + i128::from(a + b >= 0)) >> 1,
        "vabsdiff" => |a, b, _| (a - b).abs(),
        "vmin" => |a, b, _| a.min(b),
        "vmax" => |a, b, _| a.max(b),
        "vset" => |a, b, relation| relation[(a.cmp(&b) as isize + 1) as usize].into(),
        _ => return None,
    };
    let (saturates, adds) = (form.has("sat"), form.has("add"));
    Some(slow(move |a, b, c| {
        (0..32).step_by(bits as usize).fold(if adds { c } else { 0 }, |all, at| {
            let part = operation(first.value(a >> at), second.value(b >> at), relation);
            let part = if saturates { result.saturate(part) } else { part as u64 };
            if adds { all.wrapping_add(part) } else { all | (part & result.mask()) << at }
        })
    }))
}
