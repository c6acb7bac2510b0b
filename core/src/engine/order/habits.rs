//! Learns which operations other streams wait for.
//!
//! An event after every operation costs driver calls, and one recorded late makes its consumer wait for unrelated work.
//! Programs repeat themselves, so an operation gets an event if others like it were waited for, or if it is of a kind that
//! has seldom been seen. No duration is needed, since a real device tells none in advance.

use crate::Name;
use crate::error::Site;

const ENTRIES: usize = 4096;
/// How many operations of a new habit get an event on trial, and how many more get one each time that one is waited for.
const TRIAL: u16 = 16;
const REWARD: u16 = 1024;

/// What operations that are alike share: their line, their name, and the ages of their buffers. It holds no address, so that
/// a simulation repeats from one process to the next.
#[derive(Clone, Copy)]
pub(super) struct Habit(u64);

impl Habit {
    #[inline]
    pub fn of(name: &Name, site: Site, ages: u32) -> Self {
        let mix = |hash: u64, word: u64| (hash.rotate_left(26) ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let name = name.as_bytes();
        let ends = match (name.first_chunk(), name.last_chunk()) {
            (Some(&first), Some(&last)) => {
                u64::from_le_bytes(first) ^ u64::from_le_bytes(last).rotate_left(29)
            }
            _ => name.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let place = u64::from(site.line()) << 44 ^ u64::from(site.column()) << 32 ^ u64::from(ages);
        Self(mix(mix(name.len() as u64, place), ends))
    }
}

/// For each habit, how many more events it gets. Two that share an entry keep each other on trial, which is the safe side.
#[derive(Default)]
pub(super) struct Habits(Vec<(u16, u16)>);

impl Habits {
    #[inline]
    fn credit(&mut self, Habit(hash): Habit) -> &mut u16 {
        if self.0.is_empty() {
            self.0 = vec![(0, 0); ENTRIES];
        }
        let (entry, tag) = (&mut self.0[(hash >> 52) as usize % ENTRIES], (hash >> 36) as u16 | 1);
        if entry.0 != tag {
            *entry = (tag, TRIAL);
        }
        &mut entry.1
    }

    /// Whether an operation gets an event. Without `trials`, it does only if its like has been waited for.
    #[inline]
    pub fn spend(&mut self, habit: Habit, trials: bool) -> bool {
        let credit = self.credit(habit);
        let granted = *credit > if trials { 0 } else { TRIAL };
        *credit -= u16::from(granted);
        granted
    }

    pub fn reward(&mut self, habit: Habit) {
        *self.credit(habit) = TRIAL + REWARD;
    }
}
