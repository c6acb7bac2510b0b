//! One run of an exploration, and the short text that names it.

use std::fmt;
use std::str::FromStr;

use crate::{Fault, Schedule};

const FAULTS: [(Fault, &str); 4] =
    [(Fault::Alloc, "alloc"), (Fault::Launch, "launch"), (Fault::DeviceLoss, "loss"), (Fault::Exit, "exit")];

const SCHEDULES: [(Schedule, &str); 5] = [
    (Schedule::Random, "random"),
    (Schedule::Earliest, "earliest"),
    (Schedule::Lazy, "lazy"),
    (Schedule::Eager, "eager"),
    (Schedule::DelayCallbacks, "callbacks"),
];

/// The faults that one run adds to those of the simulator's own builder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Faults {
    None,
    /// This one, after so many chances.
    Once(Fault, u64),
    /// All of the explorer's, as the seed decides.
    Seeded,
}

/// It reads like `random:17`, `starve2:0`, `path0.1.1:0`, `random:3:launch@2` or `random:3:seeded`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trial {
    pub schedule: Schedule,
    pub seed: u64,
    pub faults: Faults,
}

fn word_for<T: PartialEq>(words: &[(T, &'static str)], value: &T) -> &'static str {
    words.iter().find(|(other, _)| other == value).map_or("", |&(_, word)| word)
}

fn meaning_of<T: Clone>(words: &[(T, &str)], word: &str) -> Option<T> {
    words.iter().find(|&&(_, other)| other == word).map(|(value, _)| value.clone())
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schedule {
            Schedule::Starve(stream) => write!(f, "starve{stream}")?,
            Schedule::Path(path) => {
                write!(f, "path{}", path.iter().map(u32::to_string).collect::<Vec<_>>().join("."))?
            }
            plain => f.write_str(word_for(&SCHEDULES, plain))?,
        }
        write!(f, ":{}", self.seed)?;
        match self.faults {
            Faults::None => Ok(()),
            Faults::Once(fault, after) => write!(f, ":{}@{after}", word_for(&FAULTS, &fault)),
            Faults::Seeded => f.write_str(":seeded"),
        }
    }
}

impl FromStr for Trial {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut parts = text.trim().splitn(3, ':');
        let (schedule, seed) = (parts.next().ok_or(())?, parts.next().ok_or(())?);
        let schedule = if let Some(stream) = schedule.strip_prefix("starve") {
            Schedule::Starve(stream.parse().map_err(drop)?)
        } else if let Some(path) = schedule.strip_prefix("path") {
            Schedule::Path(
                path.split_terminator('.').map(str::parse).collect::<Result<_, _>>().map_err(drop)?,
            )
        } else {
            meaning_of(&SCHEDULES, schedule).ok_or(())?
        };
        let faults = match parts.next() {
            None => Faults::None,
            Some("seeded") => Faults::Seeded,
            Some(fault) => {
                let (fault, after) = fault.split_once('@').ok_or(())?;
                Faults::Once(meaning_of(&FAULTS, fault).ok_or(())?, after.parse().map_err(drop)?)
            }
        };
        Ok(Self { schedule, seed: seed.parse().map_err(drop)?, faults })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_trial_reads_back_from_its_name() {
        let others = [Schedule::Starve(3), Schedule::Path(vec![]), Schedule::Path(vec![0, 12, 1])];
        for schedule in SCHEDULES.map(|pair| pair.0).into_iter().chain(others) {
            for faults in
                FAULTS.map(|pair| Faults::Once(pair.0, 9)).into_iter().chain([Faults::None, Faults::Seeded])
            {
                let trial = Trial { schedule: schedule.clone(), seed: u64::MAX, faults };
                assert_eq!(trial.to_string().parse(), Ok(trial));
            }
        }
        for bad in ["", "random", "random:x", "slow:1", "path1..2:0", "lazy:0:launch", "lazy:0:fire@1"] {
            assert_eq!(bad.parse::<Trial>(), Err(()), "{bad}");
        }
    }
}
