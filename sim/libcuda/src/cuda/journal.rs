//! What the run leaves behind: its program and notes for `tidelock exec`, and its mistakes for tests.
//!
//! Each line is written when it happens, so a crash loses nothing.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use super::lock;
use crate::protocol::{self, Note, Topic};

/// How many mistakes are kept in memory.
const KEPT: usize = 100;

thread_local! {
    /// The name of the call that this thread is in.
    pub static CALL: Cell<&'static str> = const { Cell::new("") };
}

pub static JOURNAL: LazyLock<Journal> = LazyLock::new(|| {
    let files = std::env::var_os(protocol::RECORD).map(|folder| claim(folder.as_ref())).transpose();
    let files = files.unwrap_or_else(|error| {
        complain(&format!("cannot record the run: {error}"));
        None
    });
    Journal { files, mistakes: Mutex::default() }
});

pub struct Journal {
    /// The program and the notes.
    files: Option<[File; 2]>,
    mistakes: Mutex<Vec<String>>,
}

/// Takes the first number that no other process has.
fn claim(folder: &Path) -> io::Result<[File; 2]> {
    let mut process = 1;
    loop {
        let [program, notes] = protocol::files(folder, process);
        match File::create_new(program) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => process += 1,
            program => return Ok([program?, File::create(notes)?]),
        }
    }
}

/// Writes to standard error without its lock, which a forked child may have inherited held.
pub fn complain(message: &str) {
    let line = format!("tidelock: {message}\n");
    // SAFETY: The pointer and the length are those of `line`.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

impl Journal {
    pub fn is_recording(&self) -> bool {
        self.files.is_some()
    }

    /// Takes no lock.
    pub fn write(&self, topic: Topic, subject: &str, detail: &str) {
        let Some([_, notes]) = &self.files else { return };
        let note = Note { topic, subject: subject.into(), detail: detail.into() };
        if let Err(error) = { notes }.write_all(format!("{note}\n").as_bytes()) {
            complain(&format!("cannot record the run: {error}"));
        }
    }

    /// Notes something wrong with the call in progress.
    pub fn mistake(&self, topic: Topic, detail: &str) {
        self.write(topic, CALL.get(), detail);
        let mut mistakes = lock(&self.mistakes);
        if mistakes.len() < KEPT {
            mistakes.push(format!("{}: {detail}", CALL.get()));
        }
    }

    pub fn mistakes(&self) -> Vec<String> {
        lock(&self.mistakes).clone()
    }
}

/// Writes each statement with the name of the call that made it.
pub struct ProgramSink;

impl Write for ProgramSink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Some([program, _]) = &JOURNAL.files {
            let comment: &[u8] = if CALL.get().is_empty() { b"" } else { b"  # " };
            { program }
                .write_all(&[line.trim_ascii_end(), comment, CALL.get().as_bytes(), b"\n"].concat())?;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
