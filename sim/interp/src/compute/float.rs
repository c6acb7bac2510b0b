//! Floating-point arithmetic. Approximate instructions give the host's own, closer, results.

use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use super::formats::{self, DOUBLE, Format, Rounding, SINGLE};
use super::{Form, Type, fast, looped, packed, slow};
use crate::code::{Compute, Scalar};

/// What an instruction does around its arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub format: Format,
    pub rounding: Rounding,
    pub flushes: bool,
    pub saturates: bool,
    pub is_rectified: bool,
    pub stays_finite: bool,
}

impl Finish {
    pub fn nearest(format: Format, flushes: bool) -> Self {
        Self {
            format,
            rounding: Rounding::Nearest,
            flushes,
            saturates: false,
            is_rectified: false,
            stays_finite: false,
        }
    }

    pub fn of(form: &Form<'_>, format: Format) -> Self {
        Self {
            format,
            rounding: form.rounding("").unwrap_or(Rounding::Nearest),
            flushes: form.has("ftz"),
            saturates: form.has("sat"),
            is_rectified: form.has("relu"),
            stays_finite: form.has("satfinite"),
        }
    }

    #[inline]
    pub fn input(self, raw: u64) -> f64 {
        self.format.decode(if self.flushes { self.format.flush(raw) } else { raw })
    }

    #[inline]
    pub fn output(self, mut value: f64) -> u64 {
        if self.saturates {
            value = if value > 0.0 { value.min(1.0) } else { 0.0 };
        } else if self.is_rectified && value <= 0.0 {
            value = 0.0;
        }
        if self.stays_finite {
            value = value.clamp(-self.format.largest(), self.format.largest());
        }
        let raw = self.format.encode(value, self.rounding);
        if self.flushes { self.format.flush(raw) } else { raw }
    }

    fn changes_nothing(self) -> bool {
        self.rounding == Rounding::Nearest && !(self.saturates || self.is_rectified || self.stays_finite)
    }
}

pub(super) fn decode(form: &Form<'_>, kind: Type, format: Format) -> Option<(usize, Compute)> {
    let sign = (1 << (kind.bits - 1)) | 1 << (kind.width() - 1);
    match form.name {
        "copysign" => return Some((2, slow(move |a, b, _| a & sign | b & !sign))),
        "testp" => return Some((1, classify(form, format)?)),
        "neg" if !form.has("ftz") => return Some((1, fast(move |a, _, _| a ^ sign))),
        "abs" if !form.has("ftz") => return Some((1, fast(move |a, _, _| a & !sign))),
        _ => _ = form.any(&["approx", "full"]),
    }
    let finish = Finish::of(form, format);
    let (inputs, scalar) = scalar(form, form.name, finish)?;
    let native = (finish.changes_nothing() && !kind.is_pair).then(|| native(form.name, finish)).flatten();
    Some((inputs, native.unwrap_or_else(|| looped(packed(kind, scalar)))))
}

/// The common cases, as the host's own instructions.
fn native(name: &str, Finish { format, flushes, .. }: Finish) -> Option<Compute> {
    #[inline(always)]
    fn single(least: u32, operation: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static) -> Compute {
        let flush = move |bits: u32| if bits & 0x7fff_ffff < least { bits & 1 << 31 } else { bits };
        let input = move |raw: u64| f32::from_bits(flush(raw as u32));
        fast(move |a, b, c| flush(operation(input(a), input(b), input(c)).to_bits()).into())
    }
    #[inline(always)]
    fn double(operation: impl Fn(f64, f64, f64) -> f64 + Send + Sync + 'static) -> Compute {
        fast(move |a, b, c| operation(f64::from_bits(a), f64::from_bits(b), f64::from_bits(c)).to_bits())
    }
    let least = if flushes { f32::MIN_POSITIVE.to_bits() } else { 0 };
    Some(match (format, name) {
        (SINGLE, "add") => single(least, |a, b, _| a + b),
        (SINGLE, "sub") => single(least, |a, b, _| a - b),
        (SINGLE, "mul") => single(least, |a, b, _| a * b),
        (SINGLE, "div") => single(least, |a, b, _| a / b),
        (SINGLE, "fma" | "mad") => single(least, f32::mul_add),
        (DOUBLE, "add") => double(|a, b, _| a + b),
        (DOUBLE, "mul") => double(|a, b, _| a * b),
        (DOUBLE, "fma" | "mad") => double(f64::mul_add),
        _ => return None,
    })
}

/// The operation on one element, and how many inputs it has.
pub(super) fn scalar(form: &Form<'_>, name: &str, finish: Finish) -> Option<(usize, Scalar)> {
    type Operation = fn([f64; 3], Rounding) -> f64;
    let is_double = finish.format == DOUBLE;
    let (inputs, operation): (_, Operation) = match name {
        "add" if is_double => (2, |[a, b, _], rounding| {
            exact(rounding, [a, b, 0.0], |[a, b, _], round| a.add_r(b, round).value, a + b)
        }),
        "sub" if is_double => (2, |[a, b, _], rounding| {
            exact(rounding, [a, b, 0.0], |[a, b, _], round| a.sub_r(b, round).value, a - b)
        }),
        "mul" if is_double => (2, |[a, b, _], rounding| {
            exact(rounding, [a, b, 0.0], |[a, b, _], round| a.mul_r(b, round).value, a * b)
        }),
        "div" if is_double => (2, |[a, b, _], rounding| divide(a, b, rounding)),
        "rcp" if is_double => (1, |[a, ..], rounding| divide(1.0, a, rounding)),
        "fma" | "mad" if is_double => (3, |[a, b, c], rounding| {
            exact(rounding, [a, b, c], |[a, b, c], round| a.mul_add_r(b, c, round).value, a.mul_add(b, c))
        }),
        "sqrt" if is_double => (1, |[a, ..], rounding| {
            // The remainder of a tiny number's root would underflow.
            let (root, scale) = (a.sqrt(), if a < 1.0 { 2f64.powi(200) } else { 1.0 });
            rounding.correct(root, (-root * scale).mul_add(root * scale, a * scale * scale))
        }),
        "add" => (2, |[a, b, _], rounding| formats::sum(a, b, rounding)),
        "sub" => (2, |[a, b, _], rounding| formats::sum(a, -b, rounding)),
        "fma" | "mad" => (3, |[a, b, c], rounding| formats::sum(a * b, c, rounding)),
        "mul" => (2, |[a, b, _], _| a * b),
        // A quotient or a root that is inexact is never so near a short number that an `f64` would be rounded to it.
        "div" => (2, |[a, b, _], _| a / b),
        "rcp" => (1, |[a, ..], _| a.recip()),
        "sqrt" => (1, |[a, ..], _| a.sqrt()),
        "rsqrt" => (1, |[a, ..], _| a.sqrt().recip()),
        "ex2" => (1, |[a, ..], _| a.exp2()),
        "lg2" => (1, |[a, ..], _| a.log2()),
        "sin" => (1, |[a, ..], _| a.sin()),
        "cos" => (1, |[a, ..], _| a.cos()),
        "tanh" => (1, |[a, ..], _| a.tanh()),
        "neg" => (1, |[a, ..], _| -a),
        "abs" => (1, |[a, ..], _| a.abs()),
        "min" | "max" => return Some((2, extreme(form, name == "max", finish))),
        _ => return None,
    };
    let input = move |index, raw| if index < inputs { finish.input(raw) } else { 0.0 };
    Some((
        inputs,
        Box::new(move |a, b, c| {
            finish.output(operation([input(0, a), input(1, b), input(2, c)], finish.rounding))
        }),
    ))
}

/// Rounds in software, unless it is to the `nearest`.
fn exact(
    rounding: Rounding,
    inputs: [f64; 3],
    operation: fn([Double; 3], Round) -> Double,
    nearest: f64,
) -> f64 {
    let round = match rounding {
        Rounding::Nearest | Rounding::NearestAway => return nearest,
        Rounding::Zero => Round::TowardZero,
        Rounding::Down => Round::TowardNegative,
        Rounding::Up => Round::TowardPositive,
    };
    f64::from_bits(
        operation(inputs.map(|input| Double::from_bits(input.to_bits().into())), round).to_bits() as u64
    )
}

fn divide(a: f64, b: f64, rounding: Rounding) -> f64 {
    exact(rounding, [a, b, 0.0], |[a, b, _], round| a.div_r(b, round).value, a / b)
}

/// A NaN counts as missing unless the instruction says otherwise, and -0 is below +0.
fn extreme(form: &Form<'_>, is_max: bool, finish: Finish) -> Scalar {
    let (keeps_nan, by_size) = (form.has("NaN"), form.has("xorsign") && form.has("abs"));
    Box::new(move |a, b, _| {
        let (a, b) = (finish.input(a), finish.input(b));
        let sign = if by_size && a.is_sign_negative() != b.is_sign_negative() { -1.0 } else { 1.0 };
        let (a, b) = if by_size { (a.abs(), b.abs()) } else { (a, b) };
        let chosen = match (a.is_nan(), b.is_nan()) {
            (true, _) | (_, true) if keeps_nan => f64::NAN,
            (true, _) => b,
            (false, false) if a.total_cmp(&b).is_lt() == is_max => b,
            _ => a,
        };
        finish.output(sign * chosen)
    })
}

fn classify(form: &Form<'_>, format: Format) -> Option<Compute> {
    let test: fn(f64, Format) -> bool = form.find(|name| match name {
        "finite" => Some((|value, _| value.is_finite()) as fn(f64, Format) -> bool),
        "infinite" => Some(|value, _| value.is_infinite()),
        "number" => Some(|value, _| !value.is_nan()),
        "notanumber" => Some(|value, _| value.is_nan()),
        "normal" => Some(|value, format| value.is_finite() && !format.is_subnormal(value)),
        "subnormal" => Some(|value, format| format.is_subnormal(value)),
        _ => None,
    })?;
    Some(slow(move |a, _, _| test(format.decode(a), format).into()))
}
