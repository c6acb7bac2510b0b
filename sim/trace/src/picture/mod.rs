//! A program's timing, drawn as a web page, a graph or a Chrome trace.

pub mod chrome;
pub mod dot;
pub mod html;

use std::collections::HashMap;
use std::io::{self, Write};

use crate::checker::{Finding, Severity};
use crate::program::{Name, Program, Statement};
use crate::report::count;
use crate::timing::{Timed, Timing};

/// What every format draws.
#[derive(Debug)]
pub struct Picture<'a> {
    name: &'a str,
    text: &'a str,
    program: &'a Program,
    timing: &'a Timing,
    /// The host, then each stream that does anything, in the order declared.
    lanes: Vec<Option<Name>>,
    /// The findings that involve each line, by number.
    findings: HashMap<u32, Vec<usize>>,
}

impl<'a> Picture<'a> {
    /// For the file called `name`, whose `text` is `program`.
    pub fn new(name: &'a str, text: &'a str, program: &'a Program, timing: &'a Timing) -> Self {
        let mut lanes: Vec<_> = timing.steps.iter().map(|step| step.stream).chain([None]).collect();
        lanes.sort_unstable();
        lanes.dedup();
        let mut findings = HashMap::<_, Vec<_>>::new();
        for (index, finding) in timing.report.findings().iter().enumerate() {
            finding.sites().into_iter().for_each(|line| findings.entry(line).or_default().push(index));
        }
        Self { name, text, program, timing, lanes, findings }
    }

    fn lane(&self, step: &Timed) -> usize {
        self.lanes.partition_point(|&lane| lane < step.stream)
    }

    fn lane_name(&self, lane: Option<Name>) -> &'a str {
        lane.map_or("host", |stream| &self.program.names()[stream])
    }

    fn statement(&self, line: u32) -> String {
        self.program
            .line(line)
            .map(|statement| statement.display(self.program.names()).to_string())
            .unwrap_or_default()
    }

    /// A line's label, or else its keyword.
    fn title(&self, line: u32) -> String {
        match self.program.line(line) {
            Some(
                Statement::Launch { label: Some(label), .. }
                | Statement::Copy { label: Some(label), .. }
                | Statement::Fill { label: Some(label), .. },
            ) => self.program.names()[*label].to_owned(),
            _ => self.statement(line).split(' ').next().unwrap_or_default().to_owned(),
        }
    }

    fn step_title(&self, step: &Timed) -> String {
        if step.is_implied { "implied wait".into() } else { self.title(step.line) }
    }

    /// The findings that involve a step.
    fn findings_of(&self, step: &Timed) -> impl Iterator<Item = &'a Finding> {
        let indices = self.findings.get(&step.line).filter(|_| !step.is_implied);
        indices.into_iter().flatten().map(|&index| &self.timing.report.findings()[index])
    }

    fn severity(&self, step: &Timed) -> Option<Severity> {
        self.findings_of(step).map(|finding| finding.kind().severity()).min()
    }

    /// How many operations, streams and findings it has, in words.
    pub fn summary(&self) -> String {
        let errors = self.timing.report.errors().count();
        let warnings = self.timing.report.findings().len() - errors;
        let operations =
            self.timing.steps.iter().filter(|step| !step.is_wait && step.stream.is_some()).count();
        let counts = [
            (operations, "operation"),
            (self.lanes.len() - 1, "stream"),
            (errors, "error"),
            (warnings, "warning"),
        ];
        counts.map(|(number, noun)| count(number, noun)).join(", ")
    }
}

/// Writes `items` with commas between them.
fn separated<T>(
    out: &mut dyn Write,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    items.into_iter().enumerate().try_for_each(|(index, item)| {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write(out, item)
    })
}
