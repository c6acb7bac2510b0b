//! Floating-point formats, and rounding to them.
//!
//! An `f64` holds every value of the narrower ones, and their exact products. An inexact result is first rounded to
//! odd, which leaves the second rounding with all that it needs to know.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Rounds the number that is a little more than `nearest` if `error` is positive, or less if it is negative.
    pub fn correct(self, nearest: f64, error: f64) -> f64 {
        match self {
            Self::Down if error < 0.0 => nearest.next_down(),
            Self::Up if error > 0.0 => nearest.next_up(),
            Self::Zero if error < 0.0 && nearest > 0.0 => nearest.next_down(),
            Self::Zero if error > 0.0 && nearest < 0.0 => nearest.next_up(),
            _ => nearest,
        }
    }
}

/// As [`Rounding::correct`], to the neighbour whose last bit is set.
pub(crate) fn odd(nearest: f64, error: f64) -> f64 {
    match nearest.to_bits() & 1 {
        0 if error > 0.0 => nearest.next_up(),
        0 if error < 0.0 => nearest.next_down(),
        _ => nearest,
    }
}

/// The sum, rounded to odd. `rounding` decides only the sign of an exact zero.
pub(crate) fn sum(a: f64, b: f64, rounding: Rounding) -> f64 {
    let nearest = a + b;
    if nearest == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    let of_b = nearest - a;
    odd(nearest, (a - (nearest - of_b)) + (b - of_b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent: u32,
    fraction: u32,
    /// Unused bits below the fraction.
    padding: u32,
}

pub(crate) const E4M3: Format = Format { exponent: 4, fraction: 3, padding: 0 };
pub(crate) const E5M2: Format = Format { exponent: 5, fraction: 2, padding: 0 };
pub(crate) const HALF: Format = Format { exponent: 5, fraction: 10, padding: 0 };
pub(crate) const BRAIN: Format = Format { exponent: 8, fraction: 7, padding: 0 };
pub(crate) const TENSOR: Format = Format { exponent: 8, fraction: 10, padding: 13 };
pub(crate) const SINGLE: Format = Format { exponent: 8, fraction: 23, padding: 0 };
pub(crate) const DOUBLE: Format = Format { exponent: 11, fraction: 52, padding: 0 };

fn power(exponent: i64) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

impl Format {
    fn bias(self) -> i64 {
        (1 << (self.exponent - 1)) - 1
    }

    fn sign(self) -> u64 {
        1 << (self.exponent + self.fraction)
    }

    /// What comes after the largest number: infinity, or in the one format that has none, NaN.
    fn beyond(self) -> u64 {
        self.sign() - if self == E4M3 { 1 } else { 1 << self.fraction }
    }

    pub fn largest(self) -> f64 {
        self.decode((self.beyond() - 1) << self.padding)
    }

    pub fn is_subnormal(self, value: f64) -> bool {
        value != 0.0 && value.abs() < power(1 - self.bias())
    }

    #[inline]
    pub fn decode(self, raw: u64) -> f64 {
        if self == DOUBLE {
            return f64::from_bits(raw);
        }
        let raw = raw >> self.padding;
        let bits = raw & (self.sign() - 1);
        let magnitude = match bits >> self.fraction {
            _ if bits == self.beyond() && self != E4M3 => f64::INFINITY,
            _ if bits >= self.beyond() => f64::NAN,
            0 => bits.cast_signed() as f64 * power(1 - self.bias() - i64::from(self.fraction)),
            _ => f64::from_bits((bits << (52 - self.fraction)) + power(-self.bias()).to_bits()),
        };
        f64::from_bits(magnitude.to_bits() | u64::from(raw & self.sign() != 0) << 63)
    }

    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        if self == DOUBLE {
            return value.to_bits();
        } else if value.is_nan() {
            return (self.sign() - 1) << self.padding;
        }
        let exponent =
            ((value.abs().to_bits() >> 52).cast_signed() - 1023).clamp(1 - self.bias(), self.bias() + 2);
        let units = rounding.to_integer(value * power(i64::from(self.fraction) - exponent)).abs() as u64;
        let bits = (((exponent + self.bias() - 1) as u64) << self.fraction).saturating_add(units);
        let stays_finite = match rounding {
            Rounding::Nearest | Rounding::NearestAway => false,
            Rounding::Zero => value.is_finite(),
            Rounding::Down | Rounding::Up => {
                value.is_finite() && (value > 0.0) == (rounding == Rounding::Down)
            }
        };
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        (sign | bits.min(self.beyond() - u64::from(stays_finite))) << self.padding
    }

    /// Turns a subnormal number into a zero.
    pub fn flush(self, raw: u64) -> u64 {
        if (raw & (self.sign() - 1)) >> self.fraction == 0 { raw & self.sign() } else { raw }
    }
}
