//! Logic, shifts and bit fields.

use super::{Form, Type, fast, slow};
use crate::code::Compute;

/// `len` ones, which may be 64 or more.
fn ones(len: u64) -> u64 {
    if len < 64 { (1 << len) - 1 } else { u64::MAX }
}

fn joined(low: u64, high: u64) -> u64 {
    low & ones(32) | high << 32
}

pub(super) fn decode(form: &Form<'_>, kind: Type) -> Option<(usize, Compute)> {
    let (mask, bits) = (kind.mask(), u64::from(kind.bits));
    // An amount of 32 or more, as `.clamp` or `.wrap` takes it.
    let limited = || {
        let clamps = form.any(&["clamp", "wrap"])? == "clamp";
        Some(move |amount: u64| if clamps { (amount & ones(32)).min(32) } else { amount & 31 })
    };
    Some(match form.name {
        "and" => (2, fast(|a, b, _| a & b)),
        "or" => (2, fast(|a, b, _| a | b)),
        "xor" => (2, fast(|a, b, _| a ^ b)),
        "not" => (1, fast(|a, _, _| !a)),
        "cnot" => (1, slow(move |a, _, _| (a & mask == 0).into())),
        "shl" => (2, fast(|a, b, _| a.checked_shl(b as u32).unwrap_or(0))),
        "shr" if kind.signed => {
            (2, fast(move |a, b, _| (kind.extend(a).cast_signed() >> (b as u32).min(63)) as u64))
        }
        "shr" => (2, fast(move |a, b, _| (a & mask).checked_shr(b as u32).unwrap_or(0))),
        "shf" => match (limited()?, form.any(&["l", "r"])?) {
            (amount, "l") => (3, slow(move |a, b, c| joined(a, b) << amount(c) >> 32)),
            (amount, _) => (3, slow(move |a, b, c| joined(a, b) >> amount(c))),
        },
        "popc" => (1, slow(move |a, _, _| (a & mask).count_ones().into())),
        "clz" => (1, slow(move |a, _, _| u64::from((a & mask).leading_zeros()) + bits - 64)),
        "brev" => (1, slow(move |a, _, _| a.reverse_bits() >> (64 - bits))),
        "bfind" => {
            let is_shift = form.has("shiftamt");
            let scalar = move |a: u64, _, _| match (if a & kind.sign() == 0 { a } else { !a } & mask)
                .checked_ilog2()
            {
                None => u64::MAX,
                Some(place) if is_shift => bits - 1 - u64::from(place),
                Some(place) => place.into(),
            };
            (1, slow(scalar))
        }
        "bfe" => {
            let scalar = move |a: u64, start: u64, len: u64| {
                let field = (kind.value(a) >> (start & 0xff).min(127)) as u64;
                let len = (len & 0xff).min(64) as u32;
                if len == 0 { 0 } else { Type { bits: len, ..kind }.extend(field) }
            };
            (3, slow(scalar))
        }
        "szext" => {
            let limit = limited()?;
            let scalar = move |a, b, _| match limit(b) as u32 {
                0 => 0,
                bits => Type { bits, ..kind }.extend(a),
            };
            (2, slow(scalar))
        }
        "bmsk" => {
            let limit = limited()?;
            (2, slow(move |start, len, _| ones(limit(len)) << limit(start)))
        }
        "fns" => (3, slow(nth_set_bit)),
        "prmt" => (3, permute(form)),
        _ => return None,
    })
}

fn nth_set_bit(mask: u64, base: u64, offset: u64) -> u64 {
    let (base, offset, is_set) = (base & 31, offset as i32, |place: &u64| mask >> place & 1 == 1);
    let skip = offset.unsigned_abs().saturating_sub(1) as usize;
    let found = match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skip),
        _ => (0..=base).rev().filter(is_set).nth(skip),
    };
    found.unwrap_or(u64::MAX)
}

fn permute(form: &Form<'_>) -> Compute {
    // Each mode is four selectors, of which two bits choose one.
    let table = form.find(|mode| match mode {
        "f4e" => Some([0x3210, 0x4321, 0x5432, 0x6543]),
        "b4e" => Some([0x5670, 0x6701, 0x7012, 0x0123]),
        "rc8" => Some([0x0000, 0x1111, 0x2222, 0x3333]),
        "ecl" => Some([0x3210, 0x3211, 0x3222, 0x3333]),
        "ecr" => Some([0x0000, 0x1110, 0x2210, 0x3210]),
        "rc16" => Some([0x1010, 0x3232, 0x1010, 0x3232]),
        _ => None,
    });
    slow(move |a, b, c| {
        let (bytes, selector) = (joined(a, b).to_le_bytes(), table.map_or(c, |table| table[c as usize & 3]));
        let pick = |index: usize| {
            let (byte, spreads_sign) =
                (bytes[(selector >> (4 * index)) as usize & 7], selector >> (4 * index) & 8 != 0);
            if spreads_sign { (byte.cast_signed() >> 7) as u8 } else { byte }
        };
        u32::from_le_bytes(std::array::from_fn(pick)).into()
    })
}

/// `lop3`, with its truth table.
pub(crate) fn lookup(table: u64) -> Compute {
    let rows: [u64; 8] = std::array::from_fn(|row| (table >> row & 1).wrapping_neg());
    let choose = |by: u64, unset: u64, set: u64| unset & !by | set & by;
    fast(move |a, b, c| {
        let half =
            |at: usize| choose(b, choose(c, rows[at], rows[at + 1]), choose(c, rows[at + 2], rows[at + 3]));
        choose(a, half(0), half(4))
    })
}

/// Puts the second value above the lowest `bits` of the first.
pub(crate) fn join(bits: u32) -> Compute {
    let mask = ones(bits.into());
    fast(move |low, high, _| low & mask | high << bits)
}

pub(crate) fn part(shift: u32) -> Compute {
    fast(move |a, _, _| a >> shift)
}

/// `bfi`, whose start and length come as two bytes of its third input.
pub(crate) fn insert() -> Compute {
    slow(|field, into, place| {
        let shift = |value: u64| value.checked_shl(place as u32 & 0xff).unwrap_or(0);
        let mask = shift(ones(place >> 8 & 0xff));
        into & !mask | shift(field) & mask
    })
}
