//! Reads a file or standard input as text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tidelock_sim::checker::Report;
use tidelock_sim::program::limits::MAX_FILE_BYTES;
use tidelock_sim::program::{Error, Program, decode};

use crate::console::{Progress, Unusable, unusable};

pub struct Input {
    /// The path, as it is shown.
    pub name: String,
    pub text: String,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self, Unusable> {
        Ok(Self::from_bytes(path, read(path)?))
    }

    pub fn from_bytes(path: &Path, bytes: Vec<u8>) -> Self {
        let text = match decode(&bytes) {
            // Nothing had to change, so a large file need not be copied.
            Cow::Borrowed(text) if text.len() == bytes.len() => String::from_utf8(bytes).unwrap_or_default(),
            text => text.into_owned(),
        };
        Self { name: shown(path), text }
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
        unusable(&self.name, &self.text, error.line(), error.columns(), error.message(), error.help())
    }
}

/// A path with its control characters spelled out, so that it stays text on a terminal and in a picture.
pub fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn read(path: &Path) -> Result<Vec<u8>, Unusable> {
    read_bytes(path).map_err(|error| Unusable::new(format_args!("cannot read {}: {error}", shown(path))))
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
