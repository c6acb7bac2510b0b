//! Decides when a query of unfinished work says "ready".
//!
//! Seed 0 says "not ready" until the program has shown that it will not go on without. Seed 1 always says "ready",
//! and any other seed mixes the two.

use std::collections::{HashMap, HashSet};

use super::abi::Handle;

/// A line that asks this often about one stream or event is polling. It is refused only once from then on.
const POLLS: u32 = 32;

pub struct Answers {
    seed: u64,
    random: fastrand::Rng,
    /// The refusals that are left, by origin and handle.
    left: HashMap<(u32, Handle), u32>,
    polling: HashSet<u32>,
}

impl Answers {
    pub fn new(seed: u64) -> Self {
        Self { seed, random: fastrand::Rng::with_seed(seed), left: HashMap::new(), polling: HashSet::new() }
    }

    pub fn refuses(&mut self, origin: u32, handle: Handle) -> bool {
        let left = self.left.entry((origin, handle)).or_insert_with(|| match self.seed {
            0 if self.polling.contains(&origin) => 1,
            0 => POLLS,
            1 => 0,
            _ => [0, 0, 1, 2, 3, POLLS][self.random.usize(..6)],
        });
        let refuses = *left > 0;
        *left -= u32::from(refuses);
        self.polling.extend((!refuses).then_some(origin));
        refuses
    }

    /// The work has finished, so the next query is about other work.
    pub fn forget(&mut self, origin: u32, handle: Handle) {
        self.left.remove(&(origin, handle));
    }
}
