//! Builds a fill of any pattern at any address from what drivers offer: aligned fills of a power of two
//! (C29, O31), and copies that do not overlap (C30).

use tidelock::Result;

/// One driver call. Offsets count from the start of the filled range.
#[derive(Debug)]
pub(crate) enum FillPart<'a> {
    /// Repeats `unit` over `len` bytes. Its length is a power of two that divides `len` and the address.
    Set { offset: usize, len: usize, unit: &'a [u8] },
    /// Copies the first `len` bytes of the range to `offset`, which is at least `len`.
    Copy { offset: usize, len: usize },
}

/// Fills `len` bytes from `address`, in steps that must run in order. `widest` is the driver's largest unit.
pub(crate) fn plan(
    address: u64,
    len: usize,
    pattern: &[u8],
    widest: usize,
    mut run: impl FnMut(FillPart<'_>) -> Result<()>,
) -> Result<()> {
    let pattern = shortest_period(pattern);
    let fits = |offset: usize, width: usize| {
        width.is_power_of_two() && width <= widest && (address + offset as u64).is_multiple_of(width as u64)
    };
    if fits(0, pattern.len()) {
        return run(FillPart::Set { offset: 0, len, unit: pattern });
    }
    // Write the pattern once, in pieces, then keep doubling what is there.
    let mut done = 0;
    while done < pattern.len() {
        let width = (1..=pattern.len() - done).rfind(|&width| fits(done, width)).unwrap_or(1);
        run(FillPart::Set { offset: done, len: width, unit: &pattern[done..done + width] })?;
        done += width;
    }
    while done < len {
        let step = done.min(len - done);
        run(FillPart::Copy { offset: done, len: step })?;
        done += step;
    }
    Ok(())
}

/// Zero, of any type, becomes a single byte.
fn shortest_period(pattern: &[u8]) -> &[u8] {
    let repeats =
        |&n: &usize| pattern.len().is_multiple_of(n) && pattern[n..] == pattern[..pattern.len() - n];
    &pattern[..(1..pattern.len()).find(repeats).unwrap_or(pattern.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a plan on a driver that insists on the rules, and counts its calls.
    fn filled(address: usize, len: usize, pattern: &[u8], widest: usize) -> (Vec<u8>, usize) {
        let (mut bytes, mut calls) = (vec![0xEE; len], 0);
        let driver = |step: FillPart<'_>| {
            calls += 1;
            match step {
                FillPart::Set { offset, len, unit } => {
                    assert!(unit.len().is_power_of_two() && unit.len() <= widest);
                    assert!((address + offset).is_multiple_of(unit.len()) && len.is_multiple_of(unit.len()));
                    bytes[offset..offset + len].copy_from_slice(&unit.repeat(len / unit.len()));
                }
                FillPart::Copy { offset, len } => {
                    assert!(len > 0 && offset >= len);
                    bytes.copy_within(..len, offset);
                }
            }
            Ok(())
        };
        plan(address as u64, len, pattern, widest, driver).unwrap();
        (bytes, calls)
    }

    #[test]
    fn every_pattern_length_fills_at_every_alignment() {
        for (width, period) in (1..=128).flat_map(|width| [1, 2, 3, 251].map(|period| (width, period))) {
            let pattern: Vec<u8> = (0..width).map(|i| (i % period) as u8).collect();
            for (address, count, widest) in (0..9).flat_map(|at| [(at, 1, 4), (at, 7, 4), (at, 5, 128)]) {
                assert_eq!(filled(address, width * count, &pattern, widest).0, pattern.repeat(count));
            }
        }
    }

    #[test]
    fn zeros_take_one_call_and_doubles_a_logarithmic_number() {
        assert_eq!(filled(3, 24 << 10, &[0; 24], 4).1, 1);
        assert_eq!(filled(0, 8 << 10, &1.5f64.to_ne_bytes(), 4).1, 2 + 10);
    }
}
