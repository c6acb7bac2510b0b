//! Runs a closure over many schedules, and explains the first one that goes wrong.
//!
//! A run fails if the checker finds an error, if the closure panics or returns an error, or if work is
//! left that can never finish. The closure must use one thread, and do the same whenever the driver
//! answers the same.

mod search;
mod trial;
mod verdict;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use search::Seen;
use tidelock::{ErrorKind, Runtime};
use trial::{Faults, Trial};
pub use verdict::{Failure, Outcome, Summary};

use crate::checker::Checker;
use crate::driver::progress::panic_text;
use crate::{Builder, Driver, Fault, Sim};

/// The environment variable that names one run, to be made in place of an exploration.
const REPLAY_VARIABLE: &str = "TIDELOCK_REPLAY";
/// The odds against a seeded fault, at each of its chances.
const FAULT_ODDS: [u32; 3] = [4, 16, 64];
/// Virtual time, so it costs nothing.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Runs code on the engine over many schedules, with no GPU. For use in a test.
///
/// ```
/// tidelock_sim::check(|runtime| {
///     let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
///     let x = a.upload([1u32, 2, 3])?;
///     assert_eq!(b.download(&x)?.wait()?, [1, 2, 3]);
///     Ok::<(), tidelock::Error>(())
/// });
/// ```
///
/// # Panics
///
/// With the [`Failure`], if a run fails.
#[track_caller]
pub fn check<R: Outcome>(program: impl FnMut(&Runtime) -> R) -> Summary {
    passed(Explorer::new().run(program))
}

/// As [`check`], for code that makes its own streams, events and waits on the raw driver.
#[track_caller]
pub fn check_driver<R: Outcome>(program: impl FnMut(&Driver) -> R) -> Summary {
    passed(Explorer::new().run_driver(program))
}

#[track_caller]
fn passed(verdict: Result<Summary, Failure>) -> Summary {
    match verdict {
        Ok(summary) => {
            println!("tidelock: {summary}");
            summary
        }
        Err(failure) => panic!("{failure}"),
    }
}

/// [`check`] with options, and with the failure as a value.
#[derive(Clone, Debug)]
#[must_use]
pub struct Explorer {
    sim: Builder,
    schedules: u64,
    exhaustive_limit: u64,
    faults: Vec<Fault>,
    replay: Option<String>,
}

impl Default for Explorer {
    fn default() -> Self {
        Self::new()
    }
}

impl Explorer {
    /// The options of [`check`]. If `TIDELOCK_REPLAY` is set, only the run that it names is made.
    pub fn new() -> Self {
        let replay = std::env::var(REPLAY_VARIABLE).ok().filter(|run| !run.is_empty());
        Self { sim: Sim::builder(0), schedules: 200, exhaustive_limit: 2000, faults: Vec::new(), replay }
    }

    /// Sets the simulator's devices, profile, capacity, scripted faults and first seed.
    pub fn sim(self, sim: Builder) -> Self {
        Self { sim, ..self }
    }

    /// Sets how many random schedules stand in for all of them. 200 by default.
    pub fn schedules(self, schedules: u64) -> Self {
        Self { schedules, ..self }
    }

    /// Sets the most schedules that a program may have for all to be run. 2,000 by default.
    pub fn exhaustive_limit(self, exhaustive_limit: u64) -> Self {
        Self { exhaustive_limit, ..self }
    }

    /// Adds runs with faults: each one alone at each of its chances, then all of them by seed. Both kinds
    /// of run are limited by [`Explorer::schedules`]. Once a fault has struck, the closure may return an
    /// error. It still may not panic, and when the faults stop all work must settle.
    pub fn faults(self, faults: &[Fault]) -> Self {
        Self { faults: faults.to_vec(), ..self }
    }

    /// Makes only the run that a [`Failure::run`] names.
    pub fn replay(self, run: &str) -> Self {
        Self { replay: Some(run.into()), ..self }
    }

    /// Explores code on the engine. Each run has a new runtime, which must then be able to shut down.
    pub fn run<R: Outcome>(&self, mut program: impl FnMut(&Runtime) -> R) -> Result<Summary, Failure> {
        self.explore(&mut |sim| {
            let runtime = Runtime::new(sim.clone());
            let complaint = program(&runtime).complaint();
            sim.driver().stop_faults();
            let ending = match runtime.shutdown(SHUTDOWN_TIMEOUT) {
                Err(error) if matches!(error.kind(), ErrorKind::Timeout | ErrorKind::Deadlock) => {
                    Some(format!("the runtime could not finish its work: {error}"))
                }
                _ => None,
            };
            (complaint, ending)
        })
    }

    /// Explores code that builds its own runtime over the backend, with its own options.
    pub fn run_sim<R: Outcome>(&self, mut program: impl FnMut(&Sim) -> R) -> Result<Summary, Failure> {
        self.explore(&mut |sim| (program(sim).complaint(), None))
    }

    /// Explores code on the raw driver.
    pub fn run_driver<R: Outcome>(&self, mut program: impl FnMut(&Driver) -> R) -> Result<Summary, Failure> {
        self.run_sim(|sim| program(sim.driver()))
    }

    fn explore(&self, program: Subject<'_>) -> Result<Summary, Failure> {
        let Some(run) = &self.replay else { return self.search(&mut |trial| self.attempt(&trial, program)) };
        let trial = run.parse().map_err(|()| {
            let complaint = format!("`{run}` is not the name of a run, such as `random:17`");
            failure(run.clone(), Vec::new(), Some(complaint), None)
        })?;
        self.attempt(&trial, program).map(|_| Summary { replayed: true, ..Summary::default() })
    }

    fn attempt(&self, trial: &Trial, program: Subject<'_>) -> Result<Seen, Failure> {
        let builder = Builder { seed: trial.seed, ..self.sim.clone() };
        let builder =
            builder.schedule(trial.schedule.clone()).single_threaded(true).checked(false).record(true);
        let sim = match trial.faults {
            Faults::None => builder,
            Faults::Once(fault, after) => builder.fault(fault, after),
            Faults::Seeded => builder.random_faults(&self.faults, FAULT_ODDS[(trial.seed % 3) as usize]),
        }
        .build();
        // Only errors fail a run, so the search for needless waits would be wasted.
        sim.driver().shared.lock(None).witness.checker = Some(Checker::new().without_redundant_waits());
        let (complaint, ending) = catch_unwind(AssertUnwindSafe(|| program(&sim)))
            .unwrap_or_else(|panic| (None, Some(format!("the closure panicked: {}", panic_text(&*panic)))));

        let driver = sim.driver();
        driver.stop_faults();
        let (settled, faults) = (driver.settle(), driver.counts().faults);
        let (seen, exited, crash) = {
            let mut state = driver.shared.lock(None);
            let widths = std::mem::take(&mut state.scheduler.widths);
            (Seen { streams: state.streams_created, widths, faults }, state.exited, state.crash.take())
        };
        let crash = crash.map(|cause| format!("a device was lost: {cause}"));
        let unsettled = || (!settled && !exited).then(|| "work is left that can never finish".into());
        let complaint = ending.or(complaint.or(crash).filter(|_| faults == 0)).or_else(unsettled);
        let errors = driver.diagnose(true, true);
        if errors.is_empty() && complaint.is_none() {
            return Ok(seen);
        }
        Err(failure(trial.to_string(), errors, complaint, Some(driver)))
    }
}

/// The code under test. It gives the error that it returned, which a fault excuses, and how its ending
/// went wrong, which nothing does.
type Subject<'a> = &'a mut dyn FnMut(&Sim) -> (Option<String>, Option<String>);

fn failure(
    trial: String,
    errors: Vec<crate::Diagnosis>,
    complaint: Option<String>,
    driver: Option<&Driver>,
) -> Failure {
    let is_path =
        |name: &&str| *name != "main" && name.chars().all(|c| c.is_alphanumeric() || "_:".contains(c));
    let test = std::thread::current().name().filter(is_path).map(String::from);
    let program = driver.and_then(Driver::program).unwrap_or_default();
    Failure(Box::new(verdict::Details { trial, errors, complaint, program, test }))
}
