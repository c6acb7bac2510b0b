//! What `tidelock exec` and the library say to each other: environment variables in, files out.

use std::fmt;
use std::path::{Path, PathBuf};

/// The number of devices.
pub const DEVICES: &str = "TIDELOCK_DEVICES";
/// Each device's memory in bytes.
pub(crate) const MEMORY: &str = "TIDELOCK_MEMORY";
/// The seed of the schedule, when the run is not recorded.
pub(crate) const SEED: &str = "TIDELOCK_SEED";
/// Unless it is 0, the seed also chooses the quirks of a real driver.
pub(crate) const STRICT: &str = "TIDELOCK_STRICT";
/// An error code for `cuInit` to return.
pub(crate) const INIT_ERROR: &str = "TIDELOCK_INIT_ERROR";
/// The path of an annotation file.
pub const ANNOTATIONS: &str = "TIDELOCK_ANNOTATIONS";
/// A folder in which each process that calls the driver leaves a program and its notes.
pub const RECORD: &str = "TIDELOCK_RECORD";

/// The source that this crate was built from.
pub const SOURCE: &str = env!("CARGO_MANIFEST_DIR");

/// The `.tide` program and the notes of one process. Processes count from 1, in order of first call.
pub fn files(folder: &Path, process: u32) -> [PathBuf; 2] {
    ["tide", "notes"].map(|extension| folder.join(format!("{process}.{extension}")))
}

/// What a note is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// A call that the library does not have.
    Unsupported,
    /// A call that broke the driver's rules.
    Refused,
    /// A launch whose accesses come from its PTX or from an annotation.
    Analysed,
    /// A launch with a pointer argument that gets lifetime checks only.
    Unanalysed,
    /// A part of the run that is missing from its program.
    Lost,
}

/// Something that a `.tide` program cannot say. It is written as one line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    /// What it is about.
    pub topic: Topic,
    /// The name of a call or a kernel.
    pub subject: String,
    /// Why.
    pub detail: String,
}

impl Note {
    /// Reads a line back.
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(3, '\t');
        let topics = [Topic::Unsupported, Topic::Refused, Topic::Analysed, Topic::Unanalysed, Topic::Lost];
        let number: u8 = fields.next()?.parse().ok()?;
        let topic = topics.into_iter().find(|&topic| topic as u8 == number)?;
        Some(Self { topic, subject: fields.next()?.into(), detail: fields.next()?.into() })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [subject, detail] = [&self.subject, &self.detail].map(|text| text.replace(char::is_control, " "));
        write!(f, "{}\t{subject}\t{detail}", self.topic as u8)
    }
}
