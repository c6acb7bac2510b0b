//! Standard output and error, progress, and the exit status.
//!
//! Text is written with colours, which are stripped unless the stream is a terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use annotate_snippets::{AnnotationKind, Group, Level, Snippet};
use tidelock_trace::checker::Report;
use tidelock_trace::program::lines;
use tidelock_trace::report::{render, statement_in};

/// The exit status, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Clean = 0,
    Errors = 1,
    Unusable = 2,
}

impl Status {
    pub fn of(report: &Report) -> Self {
        if report.has_errors() { Self::Errors } else { Self::Clean }
    }
}

/// Input or arguments that the command cannot work with.
#[derive(Debug)]
pub struct Unusable {
    pub line: Option<u32>,
    pub message: String,
    /// The message as it is shown, with the line quoted.
    pub rendered: String,
}

impl Unusable {
    pub fn new(message: impl Display) -> Self {
        let message = message.to_string();
        let rendered = render(Group::with_title(Level::ERROR.primary_title(&message)));
        Self { line: None, message, rendered }
    }

    pub fn print(self) -> Status {
        note(self.rendered);
        Status::Unusable
    }
}

/// Says why `input` is unusable, quoting the line at fault.
pub fn unusable(
    name: &str,
    source: &str,
    line: Option<u32>,
    columns: Option<Range<usize>>,
    message: &str,
    help: Option<&str>,
) -> Unusable {
    let Some(number) = line else { return Unusable::new(format_args!("{name}: {message}")) };
    let text = lines(source).nth(number as usize - 1).unwrap_or_default();
    // A file that is not text at all may be one enormous line.
    let text = &text[..text.char_indices().nth(10_000).map_or(text.len(), |(cut, _)| cut)];
    let bytes = columns.filter(|bytes| bytes.end <= text.len()).unwrap_or_else(|| statement_in(text));
    let quote = Snippet::source(text).path(name).line_start(number as usize);
    let title = format!("line {number}: {message}");
    let group =
        Level::ERROR.primary_title(title).element(quote.annotation(AnnotationKind::Primary.span(bytes)));
    Unusable {
        line,
        message: help.map_or_else(|| message.into(), |help| format!("{message}; {help}")),
        rendered: render(group.elements(help.map(|help| Level::HELP.message(help)))),
    }
}

/// Writes a line to standard error. If that fails, there is nowhere to say so.
pub fn note(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{message}");
}

/// Writes to standard output. A reader that has had enough is no failure.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Unusable> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Unusable::new(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// A line on a terminal that appears only once a job has taken a while, and goes when it is dropped.
pub struct Progress<'a> {
    doing: &'static str,
    file: &'a str,
    next: Option<Instant>,
    shown: bool,
}

impl<'a> Progress<'a> {
    pub fn new(doing: &'static str, file: &'a str) -> Self {
        let next = io::stderr().is_terminal().then(|| Instant::now() + Duration::from_millis(300));
        Self { doing, file, next, shown: false }
    }

    pub fn update(&mut self, done: u64, total: u64) {
        if self.next.is_some_and(|next| Instant::now() >= next) {
            self.next = Some(Instant::now() + Duration::from_millis(100));
            self.shown = true;
            let _ = write!(io::stderr(), "\r{} {}: {}%", self.doing, self.file, done * 100 / total.max(1));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if self.shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
