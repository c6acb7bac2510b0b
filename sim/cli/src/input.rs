//! Reads a file or standard input as text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tidelock_sim::checker::Report;
use tidelock_sim::program::limits::MAX_FILE_BYTES;
use tidelock_sim::program::{Error, Program, decode};

use crate::console::{Progress, Unusable};
use crate::report;

pub struct Input {
    /// The path, as it is shown.
    pub name: String,
    pub text: String,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self, Unusable> {
        let name = shown(path);
        let bytes =
            read_bytes(path).map_err(|error| Unusable::new(format_args!("cannot read {name}: {error}")))?;
        let text = match decode(&bytes) {
            // Nothing had to change, so a large file need not be copied.
            Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).unwrap_or_default(),
            text => text.into_owned(),
        };
        Ok(Self { name, text })
    }

    pub fn parse(&self) -> Result<Program, Unusable> {
        let mut progress = Progress::new("reading", &self.name);
        Program::parse_with_progress(&self.text, |done, total| progress.update(done, total))
            .map_err(|error| self.refuse(&error))
    }

    pub fn check(&self, program: &Program) -> Result<Report, Unusable> {
        let mut progress = Progress::new("checking", &self.name);
        program
            .check_with_progress(|done, total| progress.update(done, total))
            .map_err(|error| self.refuse(&error))
    }

    pub fn refuse(&self, error: &Error) -> Unusable {
        report::unusable(&self.name, &self.text, error.line(), error.columns(), error.message(), error.help())
    }
}

/// A path with its control characters spelled out, so that it stays text on a terminal and in a picture.
pub fn shown(path: &Path) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    path.to_string_lossy().chars().map(spell).collect()
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let limit = MAX_FILE_BYTES as u64;
    let too_large = || io::Error::other(format!("it is over the limit of {limit} bytes"));
    let mut bytes = Vec::new();
    if path == Path::new("-") {
        io::stdin().lock().take(limit + 1).read_to_end(&mut bytes)?;
    } else {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > limit {
            return Err(too_large());
        }
        bytes.reserve_exact(size as usize);
        file.take(limit + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
}
