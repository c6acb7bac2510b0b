//! A writer of the user's. Text is queued under the lock, and written outside it.

use std::io::Write;

use crate::sync::user_code;
use crate::{Error, Result};

pub(crate) struct Sink {
    /// What is being written, for errors.
    what: &'static str,
    queued: String,
    /// Absent while a thread is writing, which keeps the text in order, and for good after an error.
    writer: Option<Box<dyn Write + Send>>,
    error: Option<Error>,
}

impl Sink {
    pub fn new(what: &'static str, writer: Box<dyn Write + Send>) -> Self {
        Self { what, queued: String::new(), writer: Some(writer), error: None }
    }

    pub fn push(&mut self, text: &str) {
        if self.error.is_none() {
            self.queued += text;
        }
    }

    /// Takes the writer with what is queued, if that is more than `least` bytes and no other thread has it.
    pub fn take_batch(&mut self, least: usize) -> Option<Batch> {
        let writer = self.writer.take_if(|_| self.queued.len() > least)?;
        Some(Batch { what: self.what, text: std::mem::take(&mut self.queued), writer })
    }

    pub fn finish_batch(&mut self, written: Result<Box<dyn Write + Send>>) {
        match written {
            Ok(writer) => self.writer = Some(writer),
            Err(error) => (self.error, self.queued) = (Some(error), String::new()),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }
}

#[must_use]
pub(crate) struct Batch {
    what: &'static str,
    text: String,
    writer: Box<dyn Write + Send>,
}

impl Batch {
    /// Runs the user's writer, and gives it back unless it failed.
    pub fn write(self) -> Result<Box<dyn Write + Send>> {
        let Self { what, text, mut writer } = self;
        user_code(|| {
            let written = writer.write_all(text.as_bytes()).and_then(|()| writer.flush());
            written
                .map(|()| writer)
                .map_err(|error| Error::other(format!("cannot write the {what}: {error}")))
        })
    }
}
