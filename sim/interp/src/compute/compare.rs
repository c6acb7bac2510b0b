//! Comparisons and choices.

use super::float::Finish;
use super::formats::{Rounding, SINGLE};
use super::{Form, Type, fast, slow};
use crate::code::Compute;

/// Whether it holds when the first value is less, equal, greater, and in no order with the second.
pub(super) fn relation(form: &Form<'_>) -> Option<[bool; 4]> {
    form.find(|name| {
        let (name, unordered) = name.strip_suffix('u').map_or((name, false), |name| (name, true));
        Some(match name {
            "eq" => [false, true, false, unordered],
            "ne" => [true, false, true, unordered],
            "lt" | "lo" => [true, false, false, unordered],
            "le" | "ls" => [true, true, false, unordered],
            "gt" | "hi" => [false, false, true, unordered],
            "ge" | "hs" => [false, true, true, unordered],
            "num" => [true, true, true, false],
            "nan" => [false, false, false, true],
            _ => return None,
        })
    })
}

/// A predicate from two values and another predicate. It is the instruction's `second` one, which is the opposite of
/// the first or, if the type is a pair, is about the upper halves.
pub(crate) fn predicate(form: &Form<'_>, kind: Type, second: bool) -> Option<Compute> {
    let (relation, logic) = (relation(form)?, form.any(&["and", "or", "xor"]));
    // For each outcome, the results when the other predicate is false and when it is true, as two bits.
    let [less, equal, greater, unordered] =
        relation.map(|holds| match (holds != (second && !kind.is_pair), logic) {
            (true, None | Some("or")) => 0b11u64,
            (false, None | Some("and")) => 0b00,
            (true, Some("xor")) => 0b01,
            _ => 0b10,
        });
    let choose = move |lt: bool, eq: bool, gt: bool, other: u64| {
        (if lt {
            less
        } else if eq {
            equal
        } else if gt {
            greater
        } else {
            unordered
        }) >> (other & 1)
    };
    let Some(format) = kind.format else {
        let (mask, flip) = (kind.mask(), kind.sign() ^ 1 << 63);
        let key = move |raw: u64| ((raw & mask) ^ flip).cast_signed();
        return Some(fast(move |a, b, c| choose(key(a) < key(b), key(a) == key(b), true, c)));
    };
    let (finish, shift) =
        (Finish::nearest(format, form.has("ftz")), if second && kind.is_pair { kind.bits } else { 0 });
    if format == SINGLE && !finish.flushes && shift == 0 {
        let value = |raw: u64| f32::from_bits(raw as u32);
        return Some(fast(move |a, b, c| {
            choose(value(a) < value(b), value(a) == value(b), value(a) > value(b), c)
        }));
    }
    Some(slow(move |a, b, c| {
        let (a, b) = (finish.input(a >> shift), finish.input(b >> shift));
        choose(a < b, a == b, a > b, c)
    }))
}

/// What `set` makes of one predicate, or of one for each half.
pub(crate) fn truth(result: Type, is_pair: bool) -> Compute {
    let one = result.format.map_or(u64::MAX, |format| format.encode(1.0, Rounding::Nearest));
    let (low, high) = if is_pair { (one & 0xffff, one << 16) } else { (one, 0) };
    slow(move |p, q, _| ((p & 1) * low) | ((q & 1) * high))
}

pub(crate) fn select() -> Compute {
    fast(|a, b, predicate| if predicate & 1 == 1 { a } else { b })
}

/// `slct`, which chooses by the sign of a value of this type.
pub(crate) fn select_by_sign(form: &Form<'_>, kind: Type) -> Compute {
    let finish = kind.format.map(|format| Finish::nearest(format, form.has("ftz")));
    slow(
        move |a, b, c| if finish.map_or(kind.value(c) >= 0, |finish| finish.input(c) >= 0.0) { a } else { b },
    )
}
