//! What an exploration comes to.

use std::fmt;

use super::REPLAY_VARIABLE;
use crate::Diagnosis;
use crate::program::Program;

/// Shrunk programs up to this many statements are printed with the failure.
const PRINTED_STATEMENTS: usize = 40;

/// Which schedules were run, when none of them failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Schedules that starve a stream, delay callbacks, or are as lazy or as eager as can be.
    pub adversarial: u64,
    /// Schedules taken in order from the list of all of them.
    pub enumerated: u64,
    /// Whether that list came to its end, so that every schedule was run.
    pub exhaustive: bool,
    /// Random schedules.
    pub random: u64,
    /// Further runs with faults.
    pub faulted: u64,
    /// Whether one named run was replayed, in place of all the above.
    pub replayed: bool,
}

impl Summary {
    /// How many times the closure ran.
    pub fn runs(&self) -> u64 {
        self.adversarial + self.enumerated + self.random + self.faulted + u64::from(self.replayed)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { adversarial, enumerated, random, faulted, .. } = *self;
        if self.replayed {
            return f.write_str("replayed one run");
        } else if self.exhaustive {
            write!(f, "ran every schedule ({enumerated}) and {adversarial} adversarial ones")?;
        } else {
            write!(f, "ran a sample: {adversarial} adversarial, {enumerated} enumerated, {random} random")?;
        }
        if faulted > 0 { write!(f, ", then {faulted} with faults") } else { Ok(()) }
    }
}

/// The first run that went wrong. It prints its cause, a small program with the same error, and the
/// command that runs it again.
pub struct Failure(pub(super) Box<Details>);

pub(super) struct Details {
    pub trial: String,
    pub errors: Vec<Diagnosis>,
    /// What went wrong apart from the checker's errors.
    pub complaint: Option<String>,
    pub program: Program,
    pub test: Option<String>,
}

impl Failure {
    /// The checker's errors. There may be none, if the closure failed or work was left over.
    pub fn errors(&self) -> &[Diagnosis] {
        &self.0.errors
    }

    /// The name of the run, for [`Explorer::replay`](super::Explorer::replay).
    pub fn run(&self) -> &str {
        &self.0.trial
    }

    /// The run's driver calls. Print the program to save it as a `.tide` file.
    pub fn program(&self) -> &Program {
        &self.0.program
    }

    /// A smallest program with the same error, if the checker found one.
    pub fn shrunk(&self) -> Option<Program> {
        self.0.program.shrink().ok().flatten()
    }

    /// A shell command that runs this schedule alone.
    pub fn replay_command(&self) -> String {
        // Cargo names the package when it runs a test, and the test harness names the thread.
        let package = std::env::var("CARGO_PKG_NAME").map(|name| format!(" -p {name}")).unwrap_or_default();
        let filter = self.0.test.as_ref().map(|test| format!(" -- --exact {test}")).unwrap_or_default();
        format!("{REPLAY_VARIABLE}={} cargo test{package}{filter}", self.run())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "run {} of tidelock-sim {} failed", self.run(), env!("CARGO_PKG_VERSION"))?;
        for error in self.errors() {
            writeln!(f, "\n{}", error.to_string().trim_end())?;
        }
        if let Some(complaint) = &self.0.complaint {
            writeln!(f, "\n{complaint}")?;
        }
        if let Some(shrunk) = self.shrunk().filter(|shrunk| shrunk.statements().len() <= PRINTED_STATEMENTS) {
            writeln!(f, "\nthe same error, in the fewest driver calls:")?;
            shrunk.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
        }
        write!(f, "\nreplay: {}", self.replay_command())
    }
}

// `unwrap` prints this form, so it has to be readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// What a closure under test may return: `()`, or a `Result` whose error fails the run.
pub trait Outcome: sealed::Sealed {}

impl Outcome for () {}
impl<T, E: fmt::Debug> Outcome for Result<T, E> {}

pub(super) mod sealed {
    pub trait Sealed {
        fn complaint(self) -> Option<String>;
    }

    impl Sealed for () {
        fn complaint(self) -> Option<String> {
            None
        }
    }

    impl<T, E: std::fmt::Debug> Sealed for Result<T, E> {
        fn complaint(self) -> Option<String> {
            self.err().map(|error| format!("the closure returned an error: {error:?}"))
        }
    }
}
