//! A writer of the user's. Text is queued under the lock, and written outside it.

use std::io::Write;

use super::Locked;
use super::state::State;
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

    pub fn check(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }
}

impl Locked<'_> {
    /// Writes what is queued, once there are more than `least` bytes of it.
    pub(super) fn flush(&mut self, least: usize, sink: impl Fn(&mut State) -> Option<&mut Sink>) {
        while let Some(open) = sink(self).filter(|sink| sink.queued.len() > least)
            && let Some(mut writer) = open.writer.take()
        {
            let (text, what) = (std::mem::take(&mut open.queued), open.what);
            // Shutdown waits for this, since it needs the writer for the rest.
            self.begin_call();
            let written = self.unlocked(|| {
                user_code(|| {
                    let written = writer.write_all(text.as_bytes()).and_then(|()| writer.flush());
                    written.map_err(|error| Error::other(format!("cannot write the {what}: {error}")))?;
                    Ok(writer)
                })
            });
            self.end_call();
            let open = sink(self).expect("a sink is never removed");
            match written {
                Ok(writer) => open.writer = Some(writer),
                Err(error) => (open.error, open.queued) = (Some(error), String::new()),
            }
        }
    }
}
