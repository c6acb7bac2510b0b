//! What `check` and `exec` have in common: suppressions, and reports for CI.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tidelock_trace::report::{self, Sheet, Suppressions};

use crate::console::{Unusable, note};
use crate::input::{Input, shown};

#[derive(clap::Args)]
pub struct Outputs {
    /// Also write the findings as a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the findings as a SARIF log
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// A file of findings to leave out, one `KIND [PATTERN]` on each line
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
}

fn cannot_write(path: &Path, error: &io::Error) -> Unusable {
    Unusable::new(format_args!("cannot write {}: {error}", shown(path)))
}

/// A path that cannot be written is better found before a long run than after it.
pub fn probe(path: &Path) -> Result<(), Unusable> {
    File::options().append(true).create(true).open(path).map(drop).map_err(|error| cannot_write(path, &error))
}

pub fn write_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Unusable> {
    let written =
        File::create(path).map(BufWriter::new).and_then(|mut out| write(&mut out).and_then(|()| out.flush()));
    written.map_err(|error| cannot_write(path, &error))
}

impl Outputs {
    /// Reads the suppressions, and makes sure that the reports can be written, over none of the `inputs`.
    pub fn prepare(&self, inputs: &[PathBuf]) -> Result<Suppressions, Unusable> {
        let parse = |input: Input| input.text.parse().map_err(|error| input.refuse(&error));
        let suppressions = self.suppressions.as_deref().map(|path| parse(Input::read(path)?)).transpose()?;
        for path in self.junit.iter().chain(&self.sarif) {
            let is_same = |input: &PathBuf| {
                input.canonicalize().is_ok_and(|input| path.canonicalize().is_ok_and(|path| path == input))
            };
            if inputs.iter().chain(&self.suppressions).any(is_same) {
                return Err(Unusable::new(format_args!("the report would overwrite {}", shown(path))));
            }
            probe(path)?;
        }
        Ok(suppressions.unwrap_or_default())
    }

    /// Whether the findings are needed after they have been printed.
    pub fn has_reports(&self) -> bool {
        self.junit.is_some() || self.sarif.is_some()
    }

    pub fn finish(&self, sheets: &[Sheet<'_>], suppressions: &Suppressions) -> Result<(), Unusable> {
        for (path, line) in self
            .suppressions
            .iter()
            .flat_map(|path| suppressions.unused().into_iter().map(move |line| (path, line)))
        {
            note(format_args!("warning: {}:{line}: this suppression matches nothing", shown(path)));
        }
        if let Some(path) = &self.junit {
            write_file(path, |out| report::junit(out, sheets))?;
        }
        self.sarif
            .iter()
            .try_for_each(|path| write_file(path, |out| writeln!(out, "{:#}", report::sarif(sheets))))
    }
}
