//! Chooses the runs: adversaries first, then every schedule or a sample, then faults.

use super::trial::{Faults, Trial};
use super::{Explorer, Failure, Summary};
use crate::Schedule;

/// The most streams that are starved in turn.
const MAX_STARVED: u32 = 32;

/// What a run that passed tells the search.
pub(super) struct Seen {
    pub streams: u32,
    /// How many options each choice on a path had.
    pub widths: Vec<u32>,
    pub faults: u64,
}

type Run<'a> = &'a mut dyn FnMut(Trial) -> Result<Seen, Failure>;

impl Explorer {
    pub(super) fn search(&self, run: Run<'_>) -> Result<Summary, Failure> {
        let mut summary = Summary::default();
        let mut streams = 0;
        for schedule in [Schedule::Lazy, Schedule::Eager, Schedule::Earliest, Schedule::DelayCallbacks] {
            streams = streams.max(run(self.trial(schedule, 0, Faults::None))?.streams.min(MAX_STARVED));
            summary.adversarial += 1;
        }
        for stream in 0..streams {
            run(self.trial(Schedule::Starve(stream), 0, Faults::None))?;
            summary.adversarial += 1;
        }
        summary.exhaustive = self.enumerate(run, &mut summary.enumerated)?;
        while !summary.exhaustive && summary.random < self.schedules {
            run(self.trial(Schedule::Random, summary.random, Faults::None))?;
            summary.random += 1;
        }
        if !self.faults.is_empty() {
            self.try_faults(run, &mut summary.faulted)?;
        }
        Ok(summary)
    }

    fn trial(&self, schedule: Schedule, number: u64, faults: Faults) -> Trial {
        Trial { schedule, seed: self.sim.seed.wrapping_add(number), faults }
    }

    /// Walks the tree of choices depth first. Returns whether it came to the end.
    fn enumerate(&self, run: Run<'_>, count: &mut u64) -> Result<bool, Failure> {
        let (mut path, mut expected) = (Vec::new(), Vec::new());
        while *count < self.exhaustive_limit {
            let widths = run(self.trial(Schedule::Path(path.clone()), 0, Faults::None))?.widths;
            *count += 1;
            // The product guesses the size of the tree. It can be well out, hence the margin.
            let guess = widths.iter().fold(1u64, |guess, &width| guess.saturating_mul(width.into()));
            // Other widths on the same path mean that the closure does not repeat itself.
            if guess / 16 > self.exhaustive_limit || !widths.starts_with(&expected) {
                break;
            }
            path.resize(widths.len(), 0);
            let Some(turn) = (0..path.len()).rfind(|&index| path[index] + 1 < widths[index]) else {
                return Ok(true);
            };
            path.truncate(turn + 1);
            path[turn] += 1;
            expected = widths[..=turn].to_vec();
        }
        Ok(false)
    }

    fn try_faults(&self, run: Run<'_>, count: &mut u64) -> Result<(), Failure> {
        for &fault in &self.faults {
            for after in 0..self.schedules {
                *count += 1;
                if run(self.trial(Schedule::Random, after, Faults::Once(fault, after)))?.faults == 0 {
                    break;
                }
            }
        }
        for number in 0..self.schedules {
            *count += 1;
            run(self.trial(Schedule::Random, number, Faults::Seeded))?;
        }
        Ok(())
    }
}
