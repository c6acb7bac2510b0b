//! Holds a host body to what its launch declared.
//!
//! A body gets plain slices, so its reads cannot be seen. It is tried with other values in the *hidden* bytes, those that
//! it says it does not read, and must give the same result.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tidelock::{Error, HostBody, HostCall, Result};

use super::declared::{Breach, Declared, READS, WRITES, outside, overlap};

/// In a single trial, a run of bytes must be this long to be unchanged by more than chance.
const NO_ACCIDENT: usize = 8;

/// Adding to a number may leave some of its bytes as they were.
const WORD: usize = 4;

/// An argument, and some bytes of it.
type Part = (usize, Range<usize>);

struct Verifier {
    body: Arc<HostBody>,
    is_repeatable: bool,
    declared: Declared,
    hidden: Vec<Part>,
    /// Of the arguments that are written: the bytes that may change, and those that may not.
    open: Vec<Part>,
    closed: Vec<Part>,
}

/// A body that fails where `body` breaks the launch's word.
pub(super) fn verified(body: &Arc<HostBody>, is_repeatable: bool, declared: Declared) -> Arc<HostBody> {
    let (mut hidden, mut open, mut closed) = (Vec::new(), Vec::new(), Vec::new());
    for (index, buffer) in declared.buffers() {
        let (span, whole) = (buffer.span, buffer.span.start..buffer.span.end);
        let own = |bytes: Range<usize>| (index, bytes.start - span.start..bytes.end - span.start);
        hidden.extend(outside(whole.clone(), &declared.bytes(READS, |used| overlap(used, span))).map(own));
        if buffer.mode.writes() {
            let gaps: Vec<_> =
                outside(whole.clone(), &declared.bytes(WRITES, |used| overlap(used, span))).collect();
            open.extend(outside(whole, &gaps).map(own));
            closed.extend(gaps.into_iter().map(own));
        }
    }
    if hidden.is_empty() && closed.is_empty() {
        return body.clone();
    }
    let verifier = Verifier { body: body.clone(), is_repeatable, declared, hidden, open, closed };
    Arc::new(move |call| verifier.run(call))
}

/// Every byte changes, in no pattern that a kernel would write.
fn scramble(bytes: &mut [u8]) {
    let mut random = fastrand::Rng::with_seed(bytes.len() as u64);
    for chunk in bytes.chunks_mut(8) {
        let mask = (random.u64(..) | 0x1010_1010_1010_1010).to_le_bytes();
        chunk.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
    }
}

/// The first run of at least `least` places that pass a test.
fn first_run(bytes: Range<usize>, least: usize, test: impl Fn(usize) -> bool) -> Option<Range<usize>> {
    let mut at = bytes.start;
    loop {
        let start = (at..bytes.end).find(|&at| test(at))?;
        at = (start..bytes.end).find(|&at| !test(at)).unwrap_or(bytes.end);
        if at - start >= least {
            return Some(start..at);
        }
    }
}

/// One call of the body.
struct Trial {
    before: Vec<Vec<u8>>,
    after: Vec<Vec<u8>>,
}

impl Trial {
    fn keeps(&self, index: usize, at: usize) -> bool {
        self.before[index][at] == self.after[index][at]
    }
}

impl Verifier {
    /// Scrambles those hidden bytes that are in `window`, counting through all of them.
    fn trial(&self, call: &HostCall, window: Range<usize>) -> Result<Trial> {
        let all = |call: &HostCall| -> Result<Vec<_>> {
            (0..self.declared.arguments.len()).map(|index| Ok(call.read::<u8>(index)?.to_vec())).collect()
        };
        let (mut before, mut copy, mut passed) = (all(call)?, HostCall::new(call.grid()), 0);
        for (index, bytes) in &self.hidden {
            let [from, to] = [window.start, window.end].map(|at| at.saturating_sub(passed).min(bytes.len()));
            scramble(&mut before[*index][bytes.clone()][from..to]);
            passed += bytes.len();
        }
        for (index, bytes) in before.iter().enumerate() {
            copy.push(bytes.len(), call.write::<u8>(index).is_ok()).copy_from_slice(bytes);
        }
        (self.body)(&copy)?;
        Ok(Trial { before, after: all(&copy)? })
    }

    fn further_trial(&self, call: &HostCall, window: Range<usize>) -> Option<Trial> {
        catch_unwind(AssertUnwindSafe(|| self.trial(call, window).ok())).ok().flatten()
    }

    /// Whether the second gave another result, not counting units of so many bytes that neither changed.
    fn differs(&self, first: &Trial, second: Option<&Trial>, unit: usize) -> bool {
        second.is_none_or(|second| {
            self.open.iter().any(|&(index, ref bytes)| {
                let [a, b] = [first, second].map(|trial| &trial.after[index]);
                let is_written = |at: usize| {
                    let start = at / unit * unit;
                    !(start..bytes.end.min(start + unit))
                        .all(|at| first.keeps(index, at) && second.keeps(index, at))
                };
                a[bytes.clone()] != b[bytes.clone()]
                    && bytes.clone().any(|at| a[at] != b[at] && is_written(at))
            })
        })
    }

    /// The hidden bytes from the first that matters to the last of that part that does, found by halving.
    fn read(&self, call: &HostCall, plain: &Trial) -> Option<Part> {
        let matters = |window| self.differs(plain, self.further_trial(call, window).as_ref(), WORD);
        let least = |Range { mut start, mut end }: Range<usize>, test: &dyn Fn(usize) -> bool| {
            while start < end {
                let middle = start.midpoint(end);
                if test(middle) { end = middle } else { start = middle + 1 }
            }
            start
        };
        // A body whose result changes by itself cannot be judged.
        if matters(0..0) {
            return None;
        }
        let mut passed = 0;
        self.hidden.iter().find_map(|(index, bytes)| {
            passed += bytes.len();
            let part = passed - bytes.len()..passed;
            let start = matters(0..passed).then(|| least(part.clone(), &|at| matters(0..at + 1)))?;
            let end = least(start + 1..part.end, &|at| !matters(at..part.end));
            Some((*index, bytes.start + start - part.start..bytes.start + end - part.start))
        })
    }

    fn breach(&self, call: &HostCall, first: &Trial) -> Option<(Breach, Part)> {
        let second = self.is_repeatable.then(|| self.further_trial(call, 0..usize::MAX));
        let trials: Vec<_> = [first].into_iter().chain(second.iter().flatten()).collect();
        let keeps = |index, at| trials.iter().all(|trial| trial.keeps(index, at));
        for &(index, ref bytes) in &self.closed {
            if trials
                .iter()
                .any(|trial| trial.before[index][bytes.clone()] != trial.after[index][bytes.clone()])
            {
                return first_run(bytes.clone(), 1, |at| !keeps(index, at))
                    .map(|run| (Breach::Write, (index, run)));
            }
        }
        match &second {
            Some(second) if self.differs(first, second.as_ref(), 1) => {
                return self.read(call, first).map(|part| (Breach::Read, part));
            }
            Some(Some(second))
                if self.open.iter().all(|(index, bytes)| {
                    first.after[*index][bytes.clone()] == second.after[*index][bytes.clone()]
                }) =>
            {
                return None;
            }
            _ => {}
        }
        let least = if self.is_repeatable { 1 } else { NO_ACCIDENT };
        self.hidden.iter().find_map(|&(index, ref hidden)| {
            let open = self.open.iter().filter(|open| open.0 == index);
            let mut both = open.map(|(_, open)| open.start.max(hidden.start)..open.end.min(hidden.end));
            Some((
                Breach::Unwritten,
                (index, both.find_map(|bytes| first_run(bytes, least, |at| keeps(index, at)))?),
            ))
        })
    }

    fn run(&self, call: &HostCall) -> Result<()> {
        let first = self.trial(call, if self.is_repeatable { 0..0 } else { 0..usize::MAX })?;
        if let Some((breach, (index, bytes))) = self.breach(call, &first) {
            let start = self.declared.arguments[index].as_ref().map_or(0, |buffer| buffer.span.start);
            let bytes = (start + bytes.start) as isize..(start + bytes.end) as isize;
            return Err(Error::other(format!("it {}", self.declared.words(breach, index, None, bytes))));
        }
        for (index, bytes) in &self.open {
            call.write::<u8>(*index)?[bytes.clone()].copy_from_slice(&first.after[*index][bytes.clone()]);
        }
        Ok(())
    }
}
