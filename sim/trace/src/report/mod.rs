//! Findings in words, with the places that they concern: as text for people, and as JSON, JUnit and SARIF.

mod json;
mod junit;
mod sarif;
mod suppress;
mod text;

use std::fmt;

pub use self::json::json;
pub use self::junit::junit;
pub use self::sarif::sarif;
pub use self::suppress::Suppressions;
pub use self::text::{count, quoting_program, quoting_sources, render, statement_in};
use crate::checker::{Dialect, Explanation, Finding, Kind, Report, Severity, Site};
use crate::program::{Name, Program};

/// A place in the user's code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// Its file, and its line there, if those are known.
    pub source: Option<(String, u32)>,
    /// Its function. Where there is no line, this has an offset and a module too.
    pub function: String,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some((file, line)) => write!(f, "{file}:{line}"),
            None => f.write_str(&self.function),
        }
    }
}

/// Where a line of a recorded run came from.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// The driver call, unless the host touched memory.
    pub call: Option<String>,
    /// The thread, in words.
    pub thread: String,
    /// The user's own line, and then its callers.
    pub stack: Vec<Location>,
}

impl Caller {
    fn place(&self) -> String {
        self.stack.first().map_or("an unknown place".into(), Location::to_string)
    }
}

/// A finding, in words.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// The finding.
    pub finding: &'a Finding,
    /// Its message, labels and help.
    pub words: Explanation,
    /// Where each label's line came from, if it was recorded.
    pub callers: Vec<&'a Caller>,
    /// Where the objects that it names were made.
    pub notes: Vec<String>,
}

impl Entry<'_> {
    /// Whether it fails the check.
    pub fn is_error(&self) -> bool {
        self.finding.kind().severity() == Severity::Error
    }

    /// The place of each label, in the source or else in `file`.
    fn locations(&self, file: &str) -> Vec<Location> {
        let locate = |(index, label): (usize, &(Site, String))| match self.callers.get(index) {
            Some(caller) => {
                caller.stack.first().cloned().unwrap_or(Location { source: None, function: caller.place() })
            }
            None => Location { source: Some((file.into(), label.0)), function: String::new() },
        };
        self.words.labels.iter().enumerate().map(locate).collect()
    }

    /// Each label, with its call and thread.
    fn labels(&self) -> impl Iterator<Item = String> {
        self.words.labels.iter().enumerate().map(|(index, (_, label))| match self.callers.get(index) {
            Some(Caller { call: Some(call), thread, .. }) => format!("{label} ({call}, on {thread})"),
            Some(Caller { thread, .. }) => format!("{label} (on {thread})"),
            None => label.clone(),
        })
    }
}

/// All that is to be said about one file or one process.
#[derive(Clone, Debug)]
pub struct Sheet<'a> {
    /// What it is called.
    pub name: &'a str,
    /// The program, unless it was unusable.
    pub program: Option<&'a Program>,
    /// The findings that are not suppressed.
    pub entries: Vec<Entry<'a>>,
    /// How many are.
    pub suppressed: usize,
    /// Whether some kind had too many to list.
    pub is_truncated: bool,
    /// Why it cannot be called clean, whatever the findings.
    pub unchecked: Vec<String>,
}

/// A finding of a `.tide` file in words.
pub fn explain(finding: &Finding, program: &Program) -> Explanation {
    let mut explanation = finding.explain(program.names(), &|line| format!("line {line}"));
    if let (Kind::Race, [later, earlier]) = (finding.kind(), finding.parties())
        && earlier.submitted >= later.submitted
        && earlier.site >= later.site
    {
        let (earlier, later) = (earlier.site, later.site);
        explanation.help += &format!("; in a loop, line {earlier} races with line {later} of a later turn");
    }
    explanation
}

impl<'a> Sheet<'a> {
    /// For what has no program.
    pub fn unchecked(name: &'a str, unchecked: Vec<String>) -> Self {
        Self { name, program: None, entries: Vec::new(), suppressed: 0, is_truncated: false, unchecked }
    }

    fn new(
        name: &'a str,
        program: &'a Program,
        report: &'a Report,
        entry: impl FnMut(&'a Finding) -> Entry<'a>,
    ) -> Self {
        let entries = report.findings().iter().map(entry).collect();
        Self {
            program: Some(program),
            entries,
            is_truncated: report.is_truncated(),
            ..Self::unchecked(name, Vec::new())
        }
    }

    /// For a `.tide` file.
    pub fn of_file(name: &'a str, program: &'a Program, report: &'a Report) -> Self {
        let entry = |finding| Entry {
            finding,
            words: explain(finding, program),
            callers: Vec::new(),
            notes: Vec::new(),
        };
        Self::new(name, program, report, entry)
    }

    /// For a recorded run, given where each of its lines came from.
    pub fn of_run(
        name: &'a str,
        program: &'a Program,
        report: &'a Report,
        caller: impl Fn(Site) -> &'a Caller,
    ) -> Self {
        let mut declarations: Vec<(Name, Site)> = Vec::new();
        if !report.findings().is_empty() {
            let lines = program.statements.iter().zip(&program.numbers);
            declarations.extend(lines.filter_map(|(statement, &line)| Some((statement.declares()?, line))));
            declarations.sort_unstable();
        }
        Self::new(name, program, report, |finding| {
            let mut words =
                finding.explain_in(Dialect::Cuda, program.names(), &|line| distinct(finding, line, &caller));
            if let [later, earlier] = finding.parties()
                && finding.kind() == Kind::Race
                && finding.count() > 1
                && later.site != earlier.site
            {
                words.help += "; if these are in a loop, that may mean from one turn to the next";
            }
            let mut named: Vec<_> = finding
                .subject()
                .into_iter()
                .chain(finding.parties().iter().filter_map(|party| party.stream))
                .collect();
            named.dedup();
            let last = finding.sites().last().copied().unwrap_or(0);
            let notes = named.into_iter().filter_map(|name| {
                let text = format!("`{}`", &program.names()[name]);
                let earlier =
                    &declarations[..declarations.partition_point(|&declared| declared < (name, last))];
                let made = caller(
                    earlier.last().filter(|declared| declared.0 == name && words.message.contains(&text))?.1,
                );
                Some(format!("{text} comes from {} at {}", made.call.as_ref()?, made.place()))
            });
            let (notes, callers) =
                (notes.collect(), words.labels.iter().map(|label| caller(label.0)).collect());
            Entry { finding, words, callers, notes }
        })
    }

    /// Whether any finding that is not suppressed fails the check.
    pub fn has_errors(&self) -> bool {
        self.entries.iter().any(Entry::is_error)
    }
}

/// The place of a line. If a helper made the finding's other call too, it is the caller that tells the two apart.
fn distinct<'a>(finding: &Finding, line: Site, caller: &impl Fn(Site) -> &'a Caller) -> String {
    let own = caller(line);
    let differs = |other: &Caller| own.stack.iter().zip(&other.stack).position(|(a, b)| a != b);
    let depth = finding.parties().iter().take(2).filter_map(|party| differs(caller(party.site))).max();
    depth.map_or_else(|| own.place(), |depth| own.stack[depth].to_string())
}
