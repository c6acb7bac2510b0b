
// `weave.py` appends this to a copy of the crate under test.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const UNREAD: u32 = u32::MAX;
const NONE: u32 = u32::MAX - 1;
static ACTIVE: AtomicU32 = AtomicU32::new(UNREAD);

/// Whether this mutant is the one that `MUTANT` names.
#[inline(always)]
pub(crate) fn mutant(number: u32) -> bool {
    match ACTIVE.load(Relaxed) {
        NONE.. => note_reached(number),
        active => active == number,
    }
}

/// Adds the mutant to the file that `MUTANTS_REACHED` names, the first time.
#[inline(never)]
fn note_reached(number: u32) -> bool {
    static REACHED: [AtomicBool; 1 << 14] = [const { AtomicBool::new(false) }; 1 << 14];
    if ACTIVE.load(Relaxed) == UNREAD {
        ACTIVE.store(std::env::var("MUTANT").map_or(NONE, |text| text.parse().unwrap()), Relaxed);
        return mutant(number);
    }
    let reached = &REACHED[number as usize];
    if !reached.load(Relaxed) && !reached.swap(true, Relaxed) {
        let file = std::fs::File::options().append(true).open(std::env::var("MUTANTS_REACHED").unwrap());
        std::io::Write::write_all(&mut file.unwrap(), format!("{number}\n").as_bytes()).unwrap();
    }
    false
}

/// Lets a function that returns `impl Iterator` return either its own or a mutant's.
#[derive(Clone)]
pub(crate) enum Either<L, R> {
    Left(L),
    Right(R),
}

impl<L: Iterator, R: Iterator<Item = L::Item>> Iterator for Either<L, R> {
    type Item = L::Item;

    fn next(&mut self) -> Option<L::Item> {
        match self {
            Self::Left(left) => left.next(),
            Self::Right(right) => right.next(),
        }
    }
}
