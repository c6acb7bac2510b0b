//! Runs a program's operations one after another, and compares that with what the engine reported.

use std::collections::BTreeSet;
use std::ops::Range;

use tidelock::{Error, ErrorKind};

/// Words of one allocation, which is known by its number.
#[derive(Clone, Debug)]
pub struct Place {
    pub buffer: usize,
    pub words: Range<usize>,
}

#[derive(Clone, Debug)]
pub enum Effect {
    Set(Place, Vec<u32>),
    Copy(Place, Place),
    /// Each target word becomes `mix(target, source, salt)`, with the source's words used in rotation.
    Mix(Place, Place, u32),
    /// Declares a write, and changes nothing.
    Touch(Place),
    Read(Place),
}

pub fn mix(target: u32, source: u32, salt: u32) -> u32 {
    target.wrapping_mul(31).wrapping_add(source).wrapping_add(salt)
}

/// One accepted operation.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub effects: Vec<Effect>,
    /// The devices of its buffers, and then of its stream.
    pub devices: Vec<u32>,
    /// Earlier entries whose failure is its own.
    pub after: Vec<usize>,
    /// The text of a failure that the program arranged for it.
    pub doomed: Option<String>,
    /// It is a chunk of a promise, or depends on a timeline that other failures may have reached.
    pub may_fail: bool,
    pub result: Result<Option<Vec<u32>>, Error>,
}

#[derive(Default)]
pub struct History {
    pub lengths: Vec<usize>,
    pub entries: Vec<Entry>,
    pub lost: Vec<u32>,
}

impl History {
    /// Whether an entry writes a buffer that a copy by a lost device, which never finished, may still be reading (P13).
    fn follows_lost_reader(&self, index: usize) -> bool {
        let writes = |buffer| {
            self.entries[index].effects.iter().any(|effect| {
                matches!(effect, Effect::Set(to, _) | Effect::Copy(_, to) | Effect::Mix(_, to, _) | Effect::Touch(to) if to.buffer == buffer)
            })
        };
        self.entries[..index].iter().any(|earlier| {
            earlier.result.is_err()
                && earlier.devices.last().is_some_and(|device| self.lost.contains(device))
                && matches!(&earlier.effects[..], [Effect::Copy(from, _)] if writes(from.buffer))
        })
    }
}

/// A value, or the entry whose failure left it undefined. `None` has never been written.
type Word = Result<Option<u32>, usize>;

/// Applies effects in order. Returns the failed entries that they read from, and the words of the last `Read`.
fn apply(memory: &mut [Vec<Word>], effects: &[Effect]) -> (BTreeSet<usize>, Vec<Option<u32>>) {
    let (mut causes, mut seen) = (BTreeSet::new(), Vec::new());
    for effect in effects {
        let mut read = |place: &Place| -> Vec<Option<u32>> {
            let words = memory[place.buffer][place.words.clone()].iter();
            words.map(|word| word.inspect_err(|&cause| causes.extend([cause])).unwrap_or(None)).collect()
        };
        let (to, values) = match effect {
            Effect::Set(to, values) => (to, values.iter().copied().map(Some).collect()),
            Effect::Copy(from, to) => (to, read(from)),
            Effect::Touch(to) => (to, read(to)),
            Effect::Mix(from, to, salt) => {
                let (source, target) = (read(from), read(to));
                let pairs = target.into_iter().zip(source.into_iter().cycle());
                (to, pairs.map(|(target, source)| Some(mix(target?, source?, *salt))).collect())
            }
            Effect::Read(from) => {
                seen = read(from);
                continue;
            }
        };
        memory[to.buffer].splice(to.words.clone(), values.into_iter().map(Ok));
    }
    (causes, seen)
}

/// Panics unless each result is the one that running in order gives. Returns how many downloads it compared.
pub fn judge(history: &History, faults_struck: bool) -> u64 {
    let mut memory: Vec<_> = history.lengths.iter().map(|&len| vec![Ok(None); len]).collect();
    let mut compared = 0;
    for (index, entry) in history.entries.iter().enumerate() {
        let (mut causes, seen) = apply(&mut memory, &entry.effects);
        causes.extend(entry.after.iter().filter(|&&earlier| history.entries[earlier].result.is_err()));
        match &entry.result {
            Ok(words) => {
                let cause = causes.first().map(|&cause| &history.entries[cause].result);
                assert!(
                    cause.is_none() && entry.doomed.is_none(),
                    "should have failed with {cause:?}: {entry:?}"
                );
                if let Some(words) = words {
                    let expected: Vec<_> =
                        words.iter().zip(&seen).map(|(&got, want)| want.unwrap_or(got)).collect();
                    assert_eq!((words, words.len()), (&expected, seen.len()), "{entry:?}");
                    compared += 1;
                }
            }
            Err(error) => {
                let text = error.to_string();
                let same = |&cause: &usize| {
                    history.entries[cause].result.as_ref().is_err_and(|e| e.to_string() == text)
                };
                let own = error.operation() == Some(&entry.name);
                let on_lost = entry.devices.iter().any(|device| history.lost.contains(device));
                let explained = causes.iter().any(same)
                    || entry.doomed.as_ref().is_some_and(|doom| text.contains(doom))
                    || error.kind() == ErrorKind::OutOfMemory
                        && text.contains("first use")
                        && (own || entry.may_fail)
                    || faults_struck && (own && error.kind() == ErrorKind::Driver || entry.may_fail)
                    || matches!(error.kind(), ErrorKind::DeviceLost | ErrorKind::ShutDown)
                        && (on_lost || !causes.is_empty())
                    || text.contains("presumed lost") && history.follows_lost_reader(index);
                assert!(explained, "nothing that it depends on failed in this way: {entry:?}");
                for effect in &entry.effects {
                    if let Effect::Set(to, _)
                    | Effect::Copy(_, to)
                    | Effect::Mix(_, to, _)
                    | Effect::Touch(to) = effect
                    {
                        memory[to.buffer][to.words.clone()].fill(Err(index));
                    }
                }
            }
        }
    }
    compared
}
