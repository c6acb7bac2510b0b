//! Programs: the calls that a host makes to a GPU driver, and their `.tide` text form.
//!
//! ```
//! use tidelock_trace::checker::Kind;
//! use tidelock_trace::program::Program;
//!
//! let program: Program = "stream a\nstream b\nalloc x 1KiB\nlaunch a writes x\nlaunch b reads x".parse()?;
//! let report = program.check()?;
//! assert_eq!(report.findings()[0].kind(), Kind::Race);
//! assert_eq!(report.findings()[0].sites(), [4, 5]);
//! # Ok::<(), tidelock_trace::program::Error>(())
//! ```

mod cursor;
mod error;
pub mod limits;
mod names;
mod parse;
mod print;

mod statement;
#[cfg(feature = "proptest")]
mod strategy;
mod text;

mod unroll;

pub use error::Error;
#[cfg(feature = "report")]
pub(crate) use error::suggest;
pub use names::{Name, Names};
#[doc(hidden)]
pub use parse::Lines;
pub use statement::{DEFAULT_TAKES_NS, Ending, Mode, Refusal, Region, Statement, StreamKind, Test};
#[cfg(feature = "proptest")]
pub use strategy::Programs;
pub use text::decode;
#[doc(hidden)]
pub use text::lines;

pub use unroll::Unrolled;
pub(crate) use unroll::weight;

/// A list of statements, each with a line number. It prints as a `.tide` file, and [`str::parse`] reads one
/// back. [`decode`] turns a file's bytes into text.
#[derive(Clone, Default)]
pub struct Program {
    pub(crate) names: Names,
    pub(crate) statements: Vec<Statement>,
    pub(crate) numbers: Vec<u32>,
}

impl Program {
    /// A program of `statements`, numbered by the lines on which they print.
    pub fn new(names: Names, statements: Vec<Statement>) -> Self {
        Self { names, numbers: (1..).take(statements.len()).collect(), statements }
    }

    /// Parses `text`, now and then telling `progress` how many bytes are done, and out of how many.
    #[doc(hidden)]
    pub fn parse_with_progress(text: &str, mut progress: impl FnMut(u64, u64)) -> Result<Self, Error> {
        parse::parse(text, &mut progress)
    }

    /// The spelling of the program's names and labels.
    pub fn names(&self) -> &Names {
        &self.names
    }

    /// The statements as written, loops and all.
    pub fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The statement on a line, counted from 1.
    pub fn line(&self, number: u32) -> Option<&Statement> {
        self.numbers.binary_search(&number).ok().map(|index| &self.statements[index])
    }

    /// The statements as run. Fails if a loop is not closed or passes one of the [`limits`].
    pub fn unrolled(&self) -> Result<Unrolled<'_>, Error> {
        Unrolled::new(self)
    }
}

impl std::str::FromStr for Program {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse_with_progress(text, |_, _| ())
    }
}
