//! Matrices that are spread over a warp. Each four lanes in a row share a row of the matrix.

use std::array;

use super::formats::Rounding;
use super::{Form, Type};
use crate::code::{Exchange, Lanes, WARP};

/// A lane's two elements of an 8 by 8 matrix of 16-bit values, or of its transpose.
fn pair(lane: usize, transposes: bool, element: impl Fn(usize, usize) -> u64) -> u64 {
    let at = |column| if transposes { element(column, lane / 4) } else { element(lane / 4, column) } & 0xffff;
    at(lane % 4 * 2) | at(lane % 4 * 2 + 1) << 16
}

fn element(matrix: &Lanes, row: usize, column: usize) -> u64 {
    matrix[row * 4 + column / 2] >> (column % 2 * 16)
}

/// `movmatrix`
pub(crate) fn transpose() -> Exchange {
    Box::new(|inputs, _, out| {
        out[0] = array::from_fn(|lane| pair(lane, true, |row, column| element(inputs[0], row, column)))
    })
}

/// For `ldmatrix`: from a row of four words in each lane, to four matrices.
pub(crate) fn from_rows(transposes: bool) -> Exchange {
    Box::new(move |words, _, out| {
        for (matrix, out) in out[..4].iter_mut().enumerate() {
            let element = |row, column: usize| words[column / 2][matrix * 8 + row] >> (column % 2 * 16);
            *out = array::from_fn(|lane| pair(lane, transposes, element));
        }
    })
}

/// For `stmatrix`: the other way.
pub(crate) fn to_rows(transposes: bool) -> Exchange {
    Box::new(move |matrices, _, out| {
        for (word, out) in out[..4].iter_mut().enumerate() {
            *out = array::from_fn(|lane| {
                let matrix = matrices[(lane / 8).min(matrices.len() - 1)];
                pair(lane % 8 * 4 + word, transposes, |row, column| element(matrix, row, column))
            });
        }
    })
}

/// `mma`. Gives how many registers each of the result and the three operands has.
pub(crate) fn multiply(form: &Form<'_>) -> Option<([usize; 4], Exchange)> {
    let (rows, depth): (usize, usize) = form.find(|shape| {
        let (rows, depth) = shape.strip_prefix('m')?.split_once("n8k")?;
        Some((rows.parse().ok()?, depth.parse().ok()?))
    })?;
    let [d, a, b, c] = form.types[..] else { return None };
    let per_register = |kind: Type| (32 / kind.bits as usize).max(1);
    // The columns that one register of each of four lanes holds.
    let span = 4 * per_register(a);
    let is_known = matches!(rows, 8 | 16) && (span..=64).contains(&depth) && depth % span == 0;
    let agree = a.bits == b.bits && [b, c, d].iter().all(|kind| kind.format.is_some() == a.format.is_some());
    if !(form.has("row") && form.has("col") && is_known && agree && c.bits >= 16 && d.bits >= 16) {
        return None;
    }
    let (halves, stays_finite) = (rows / 8, d.format.is_none() && form.has("satfinite"));
    let counts =
        [2 * halves / per_register(d), halves * depth / span, depth / span, 2 * halves / per_register(c)];
    let value = move |kind: Type, registers: &[&Lanes], lane: usize, index: usize| {
        let raw =
            registers[index / per_register(kind)][lane] >> (index % per_register(kind) * kind.bits as usize);
        kind.format.map_or(kind.extend(raw).cast_signed() as f64, |format| format.decode(raw))
    };
    let exchange: Exchange = Box::new(move |inputs, _, out| {
        let (of_a, rest) = inputs.split_at(counts[1]);
        let (of_b, of_c) = rest.split_at(counts[2]);
        let (mut left, mut right, each) = ([[0.0; 64]; 16], [[0.0; 64]; 8], span / 4);
        for (lane, k) in (0..WARP).flat_map(|lane| (0..depth / 4).map(move |k| (lane, k))) {
            let (register, within) = (k / each, k % each);
            let column = register * span + lane % 4 * each + within;
            right[lane / 4][column] = value(b, of_b, lane, k);
            for half in 0..halves {
                left[lane / 4 + 8 * half][column] =
                    value(a, of_a, lane, (register * halves + half) * each + within);
            }
        }
        out[..counts[0]].fill([0; WARP]);
        for (lane, index) in (0..WARP).flat_map(|lane| (0..2 * halves).map(move |index| (lane, index))) {
            let (row, column) = (&left[lane / 4 + index / 2 * 8][..depth], &right[lane % 4 * 2 + index % 2]);
            // The order and the precision of the sum are the device's own affair.
            let sum = row.iter().zip(column).fold(value(c, of_c, lane, index), |sum, (a, b)| sum + a * b);
            let raw = match d.format {
                Some(format) => format.encode(sum, Rounding::Nearest),
                None if stays_finite => d.saturate(sum as i128),
                None => (sum as i64).cast_unsigned(),
            };
            out[index / per_register(d)][lane] |=
                (raw & d.mask()) << (index % per_register(d) * d.bits as usize);
        }
    });
    Some((counts, exchange))
}
