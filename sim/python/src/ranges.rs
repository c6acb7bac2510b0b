//! The bytes that a strided view touches.

use std::ops::Range;

use pyo3::prelude::*;

/// A view in more pieces than this is taken to touch all that lies between them.
const MAX_PIECES: u64 = 1 << 16;

/// Disjoint ranges of bytes, ascending.
#[pyclass(frozen)]
pub struct Ranges {
    pub pieces: Vec<Range<u64>>,
    /// Whether they hold only bytes that are touched.
    #[pyo3(get)]
    is_exact: bool,
}

#[pymethods]
impl Ranges {
    /// From each of `starts`, the elements of `width` bytes that `sizes` and `strides` reach. All count in elements.
    #[new]
    fn new(mut starts: Vec<u64>, sizes: Vec<u64>, strides: Vec<u64>, width: u64) -> Self {
        starts.sort_unstable();
        starts.dedup();
        if starts.is_empty() || sizes.contains(&0) {
            return Self { pieces: Vec::new(), is_exact: true };
        }
        let mut steps: Vec<_> = strides.into_iter().zip(sizes).filter(|&(_, size)| size > 1).collect();
        steps.sort_unstable();
        let mut length = 1;
        steps.retain(|&(stride, size)| {
            let joins = stride <= length;
            length += if joins { stride * (size - 1) } else { 0 };
            !joins
        });
        let each = steps.iter().fold(1u64, |count, &(_, size)| count.saturating_mul(size));
        // Indices cost no more here than they did to compute.
        let is_exact = each == 1 || each.saturating_mul(starts.len() as u64) <= MAX_PIECES;
        if !is_exact {
            length += steps.drain(..).map(|(stride, size)| stride * (size - 1)).sum::<u64>();
        }
        for (stride, size) in steps {
            starts = (0..size).flat_map(|at| starts.iter().map(move |start| start + at * stride)).collect();
        }
        starts.sort_unstable();
        let mut pieces = Vec::<Range<u64>>::new();
        for bytes in starts.into_iter().map(|start| start * width..(start + length) * width) {
            match pieces.last_mut() {
                Some(last) if bytes.start <= last.end => last.end = bytes.end,
                _ => pieces.push(bytes),
            }
        }
        Self { pieces, is_exact }
    }

    /// Each range, as its first byte and the one after its last.
    fn pairs(&self) -> Vec<(u64, u64)> {
        self.pieces.iter().map(|bytes| (bytes.start, bytes.end)).collect()
    }
}
