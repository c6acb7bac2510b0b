//! Learns which operations other streams wait for.
//!
//! An event after every operation costs driver calls, and one recorded late makes its consumer wait for unrelated work.
//! Programs repeat themselves, so an operation gets an event if others like it were waited for, or if it is of a kind that
//! has seldom been seen. No duration is needed, since a real device tells none in advance.

use crate::Name;
use crate::error::Site;

const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
const ENTRIES: usize = 2048;
/// How many operations of a new habit get an event on trial, and how many more get one each time that one is waited for.
const TRIAL: u16 = 16;
const REWARD: u16 = 1024;

/// What operations that are alike share: their line, their name, and the ages of their buffers. It holds no address, so that
/// a simulation repeats from one process to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Habit(u32);

impl Habit {
    #[inline(always)]
    pub fn of(name: &Name, site: Site, ages: u32) -> Self {
        let name = match *name.as_bytes() {
            [first, .., last] => (name.len() as u32) << 16 | u32::from(first) << 8 | u32::from(last),
            ref short => short.first().map_or(0, |&only| only.into()),
        };
        let place = u64::from(site.line() << 7 ^ site.column()) << 24 ^ u64::from(name);
        Self(
            ((place.wrapping_mul(SPREAD).rotate_left(32) ^ u64::from(ages)).wrapping_mul(SPREAD) >> 32)
                as u32,
        )
    }
}

/// For each habit, how many more events it gets. Two that share an entry keep each other on trial, which is the safe side.
pub(super) struct Habits(Box<[(u16, u16); ENTRIES]>);

impl Habits {
    pub fn new() -> Self {
        Self(Box::new([(0, 0); ENTRIES]))
    }

    #[inline(always)]
    fn credit(&mut self, Habit(hash): Habit) -> &mut u16 {
        let (entry, tag) = (&mut self.0[(hash >> (32 - ENTRIES.ilog2())) as usize], hash as u16);
        if entry.0 != tag {
            *entry = (tag, TRIAL);
        }
        &mut entry.1
    }

    /// Whether an operation gets an event. Without `trials`, it does only if its like has been waited for.
    #[inline(always)]
    pub fn spend(&mut self, habit: Habit, trials: bool) -> bool {
        let credit = self.credit(habit);
        let granted = *credit > if trials { 0 } else { TRIAL };
        *credit -= u16::from(granted);
        granted
    }

    #[inline(always)]
    pub fn reward(&mut self, habit: Habit, is_deserved: bool) {
        let credit = self.credit(habit);
        *credit = std::hint::select_unpredictable(is_deserved, TRIAL + REWARD, *credit);
    }
}
