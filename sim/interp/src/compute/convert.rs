//! `cvt`

use super::float::Finish;
use super::formats::{self, DOUBLE, Rounding, SINGLE};
use super::{Form, Type, fast, looped, slow};
use crate::code::{Compute, Scalar};

/// The source's type, how many inputs there are, and the function.
pub(crate) fn decode(form: &Form<'_>) -> Option<(Type, usize, Compute)> {
    if form.has("pack") {
        return pack(form);
    }
    let [to, from] = form.types[..] else { return None };
    if let Some(compute) = native(form, to, from) {
        return Some((from, 1, compute));
    }
    let (element, mask) = (element(form, to, from)?, to.mask());
    let both = move |high, low| element(high, 0, 0) << to.bits | element(low, 0, 0) & mask;
    Some(match (to.is_pair, from.is_pair) {
        (false, false) => (from, 1, looped(self::element(form, to, from)?)),
        (true, true) => (from, 1, slow(move |a, _, _| both(a >> from.bits, a))),
        (true, false) => (from, 2, slow(move |a, b, _| both(a, b))),
        (false, true) => return None,
    })
}

fn native(form: &Form<'_>, to: Type, from: Type) -> Option<Compute> {
    if form.has("sat") || to.is_pair || from.is_pair {
        return None;
    }
    match (to.format, from.format) {
        (None, None) => Some(fast(move |a, _, _| to.extend(from.extend(a)))),
        (Some(SINGLE), None) if from.bits <= 32 && form.has("rn") => {
            Some(fast(move |a, _, _| (from.extend(a).cast_signed() as f32).to_bits().into()))
        }
        _ => None,
    }
}

fn element(form: &Form<'_>, to: Type, from: Type) -> Option<Scalar> {
    // `.ftz` is about `f32` alone.
    let flushes = form.has("ftz");
    let source = from.format.map(|format| Finish::nearest(format, flushes && format == SINGLE));
    let target =
        to.format.map(|format| Finish { flushes: flushes && format == SINGLE, ..Finish::of(form, format) });
    let whole = form.rounding("i");
    Some(match (target, source) {
        (None, None) => Box::new(move |a, _, _| to.saturate(from.value(a))),
        (None, Some(source)) => {
            // A NaN gives zero, unless the source or the result has 64 bits.
            let (whole, nan) =
                (whole?, if to.bits == 64 || from.bits == 64 { 1 << (to.bits - 1) } else { 0 });
            Box::new(move |a, _, _| match whole.to_integer(source.input(a)) {
                value if value.is_nan() => to.extend(nan),
                value => to.saturate(value as i128),
            })
        }
        (Some(target), None) => Box::new(move |a, _, _| {
            let (value, nearest) = (from.value(a), from.value(a) as f64);
            let error = (value - nearest as i128).signum() as i8 as f64;
            let round = if target.format == DOUBLE {
                Rounding::correct
            } else {
                |_, nearest, error| formats::odd(nearest, error)
            };
            target.output(round(target.rounding, nearest, error))
        }),
        (Some(target), Some(source)) => Box::new(move |a, _, _| {
            let value = source.input(a);
            target.output(whole.map_or(value, |whole| whole.to_integer(value)))
        }),
    })
}

/// Two integers, each saturated, below what is left of a third.
fn pack(form: &Form<'_>) -> Option<(Type, usize, Compute)> {
    let (&[to, from, ref rest @ ..], true) = (&form.types[..], form.has("sat")) else { return None };
    let part = move |raw| to.saturate(from.value(raw)) & to.mask();
    let compute = slow(move |a, b, c| (c << to.bits | part(a)) << to.bits | part(b));
    (to.bits <= 16).then_some((from, 2 + rest.len().min(1), compute))
}
