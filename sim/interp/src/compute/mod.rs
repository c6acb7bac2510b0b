//! What instructions compute. Each family turns an opcode into a function, or into `None` if it does not know it.

pub(crate) mod atomic;
pub(crate) mod bits;
pub(crate) mod compare;
pub(crate) mod convert;
pub(crate) mod exchange;
mod float;
mod form;
mod formats;
pub(crate) mod integer;
pub(crate) mod matrix;

pub(crate) use self::form::{Form, Type};
use crate::code::{Compute, Lanes, Scalar, WARP};

/// An instruction with one type, one result and so many inputs.
pub(crate) fn plain(form: &Form<'_>) -> Option<(usize, Compute)> {
    match form.only()? {
        kind @ Type { format: Some(format), .. } => float::decode(form, kind, format),
        kind => bits::decode(form, kind).or_else(|| integer::decode(form, kind)),
    }
}

#[inline(always)]
fn each(scalar: &impl Fn(u64, u64, u64) -> u64, a: &Lanes, b: &Lanes, c: &Lanes, out: &mut Lanes) {
    for lane in 0..WARP {
        out[lane] = scalar(a[lane], b[lane], c[lane]);
    }
}

#[inline(never)]
fn narrow(scalar: &impl Fn(u64, u64, u64) -> u64, a: &Lanes, b: &Lanes, c: &Lanes, out: &mut Lanes) {
    each(scalar, a, b, c, out);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
fn wide(scalar: &impl Fn(u64, u64, u64) -> u64, a: &Lanes, b: &Lanes, c: &Lanes, out: &mut Lanes) {
    each(scalar, a, b, c, out);
}

/// A loop of its own, for the compiler to vectorise.
#[allow(unsafe_code)]
pub(crate) fn fast(scalar: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Compute {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: The processor has just been found to have both features.
        return Box::new(move |a, b, c, out| unsafe { wide(&scalar, a, b, c, out) });
    }
    Box::new(move |a, b, c, out| narrow(&scalar, a, b, c, out))
}

/// For rare instructions, which share one loop so that the crate compiles quickly.
pub(crate) fn slow(scalar: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Compute {
    looped(Box::new(scalar))
}

fn looped(scalar: Scalar) -> Compute {
    Box::new(move |a, b, c, out| each(&scalar, a, b, c, out))
}

/// Makes a function of elements into one of whole registers.
fn packed(kind: Type, scalar: Scalar) -> Scalar {
    if !kind.is_pair {
        return scalar;
    }
    let bits = kind.bits;
    Box::new(move |a, b, c| scalar(a, b, c) & kind.mask() | scalar(a >> bits, b >> bits, c >> bits) << bits)
}

pub(crate) fn copy() -> Compute {
    Box::new(|a, _, _, out| *out = *a)
}
