//! One process's statements, checked as they come.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashMap;
use serde_json::Value;
use tidelock_trace::checker::{Checker, Finding, Kind, MAX_FINDINGS_PER_KIND, Severity, Site};
use tidelock_trace::picture::{Picture, html};
use tidelock_trace::program::{DEFAULT_TAKES_NS, Lines, Mode, Name, Program, Region, Statement};
use tidelock_trace::report::{self, Caller, Location, Sheet};
use tidelock_trace::run::Origin;

use crate::ranges::Ranges;
use crate::words::{self, Found};

/// How many statements and ranges are kept for the search for needless waits, which needs a whole run.
const KEPT: usize = 500_000;

/// A buffer's name, its bytes, and whether they are written. With no bytes, it has only to exist.
type Access<'py> = (Bound<'py, PyString>, Option<Bound<'py, Ranges>>, bool);

fn invalid(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// A site is the number of the first line that a place gave of one kind of statement.
#[pyclass]
pub struct Run {
    checker: Checker,
    parser: Lines,
    lines: Site,
    places: Vec<Caller>,
    sites: FxHashMap<(u32, Discriminant<Statement>), Site>,
    /// Each site's place, and its line as text.
    firsts: FxHashMap<Site, (u32, String)>,
    declared: FxHashMap<Name, Site>,
    /// For each finding, where its parties' memory was allocated, and its count at the last mark.
    found: Vec<(Vec<Site>, u64)>,
    marked: Site,
    kept: Option<(Vec<Statement>, Vec<Origin>)>,
    weight: usize,
    saved: Option<BufWriter<File>>,
}

impl Run {
    fn feed(&mut self, place: u32, statement: Statement, only_waits: bool) -> PyResult<()> {
        self.lines = self.lines.checked_add(1).ok_or_else(|| invalid("the run is past 2^32 statements"))?;
        self.check(place, &statement).map(|site| self.keep(site, statement, only_waits))
    }

    fn check(&mut self, place: u32, statement: &Statement) -> PyResult<Site> {
        let text = statement.display(&self.parser.names);
        let site = *self.sites.entry((place, discriminant(statement))).or_insert_with(|| {
            self.firsts.insert(self.lines, (place, text.to_string()));
            self.lines
        });
        if let Some(out) = &mut self.saved {
            match self.places[place as usize].stack.first() {
                Some(location) => writeln!(out, "{text}  # {}", location.to_string().escape_debug())?,
                None => writeln!(out, "{text}")?,
            }
        }
        if let Statement::Alloc { name, .. } | Statement::View { name, .. } | Statement::Pinned { name, .. } =
            *statement
        {
            self.declared.insert(name, site);
        }
        self.checker.feed(site, statement).map_err(|error| invalid(format_args!("{text}: {error:?}")))?;
        for finding in &self.checker.findings()[self.found.len()..] {
            let memory = finding.parties().iter().filter_map(|party| party.access.as_ref());
            self.found
                .push((memory.filter_map(|access| self.declared.get(&access.through).copied()).collect(), 0));
        }
        Ok(site)
    }

    fn keep(&mut self, site: Site, statement: Statement, only_waits: bool) {
        self.weight += 1;
        self.kept.take_if(|_| self.weight > KEPT);
        if let Some((statements, origins)) = &mut self.kept {
            statements.push(statement);
            origins.push(Origin { stack: site, line: site, only_waits });
        }
    }

    fn needless(&self) -> PyResult<Vec<Finding>> {
        let Some((statements, origins)) = &self.kept else { return Ok(Vec::new()) };
        if !origins[self.marked as usize..].iter().any(|origin| origin.only_waits) {
            return Ok(Vec::new());
        }
        let mut origins = origins.clone();
        origins[..self.marked as usize].iter_mut().for_each(|origin| origin.only_waits = false);
        Program::new(self.parser.names.clone(), statements.clone()).needless_waits(&origins).map_err(invalid)
    }
}

#[pymethods]
impl Run {
    /// The statements also go to the file `save`.
    #[new]
    fn new(save: Option<PathBuf>) -> PyResult<Self> {
        Ok(Self {
            checker: Checker::new().without_redundant_waits(),
            parser: Lines::default(),
            lines: 0,
            places: Vec::new(),
            sites: FxHashMap::default(),
            firsts: FxHashMap::default(),
            declared: FxHashMap::default(),
            found: Vec::new(),
            marked: 0,
            kept: Some(Default::default()),
            weight: 0,
            saved: save.map(File::create).transpose()?.map(BufWriter::new),
        })
    }

    /// Numbers a stack of files, lines and functions.
    fn place(&mut self, thread: String, stack: Vec<(String, u32, String)>) -> usize {
        let stack =
            stack.into_iter().map(|(file, line, function)| Location { source: Some((file, line)), function });
        self.places.push(Caller { call: None, thread, stack: stack.collect() });
        self.places.len() - 1
    }

    /// Checks one line of the `.tide` format.
    #[pyo3(signature = (place, line, only_waits = false))]
    fn say(&mut self, place: u32, line: &str, only_waits: bool) -> PyResult<()> {
        let statement = self.parser.parse(line).map_err(|error| invalid(format_args!("{line}: {error}")))?;
        self.feed(place, statement, only_waits)
    }

    /// Checks an operation on a stream, or with none, on the host.
    fn touch(
        &mut self,
        place: u32,
        stream: Option<&str>,
        label: &str,
        accesses: Vec<Access<'_>>,
    ) -> PyResult<()> {
        let (names, mut all) = (&mut self.parser.names, Vec::new());
        for (name, ranges, writes) in accesses {
            let (name, mode) = (names.intern(name.to_str()?), if writes { Mode::Write } else { Mode::Read });
            match ranges {
                Some(ranges) => all.extend(
                    ranges.get().pieces.iter().map(|bytes| (mode, Region::part(name, bytes.clone()))),
                ),
                None => all.push((Mode::Use, Region::whole(name))),
            }
        }
        let Some(stream) = stream else {
            return all.into_iter().try_for_each(|(mode, region)| {
                let statement =
                    if mode == Mode::Write { Statement::Write(region) } else { Statement::Read(region) };
                self.feed(place, statement, false)
            });
        };
        all.sort_by_key(|access| access.0);
        self.weight += all.len();
        let stream = if stream == "legacy" { Name::LEGACY } else { names.intern(stream) };
        let label = Some(names.intern(label));
        self.feed(
            place,
            Statement::Launch { stream, label, joins: None, accesses: all, takes_ns: DEFAULT_TAKES_NS },
            false,
        )
    }

    /// Leaves all that has happened out of later reports.
    fn mark(&mut self) {
        self.marked = self.lines;
        self.found
            .iter_mut()
            .zip(self.checker.findings())
            .for_each(|(found, finding)| found.1 = finding.count());
    }

    /// Whether some kind had too many findings to list.
    #[getter]
    fn is_truncated(&self) -> bool {
        let count = |kind| self.checker.findings().iter().filter(|finding| finding.kind() == kind).count();
        Kind::ALL.iter().any(|&kind| count(kind) == MAX_FINDINGS_PER_KIND)
    }

    /// Whether the run is short enough for its waits to be judged.
    #[getter]
    fn is_kept(&self) -> bool {
        self.kept.is_some()
    }

    /// Writes out what is saved.
    fn flush(&mut self) -> PyResult<()> {
        Ok(self.saved.iter_mut().try_for_each(Write::flush)?)
    }

    /// Saves nothing more, as the child of a fork must not.
    fn stop_saving(&mut self) {
        drop(self.saved.take().map(BufWriter::into_parts));
    }

    /// The findings since the mark: as JSON, as plain text, and as text in colour.
    fn report(&self, name: &str, judges_waits: bool) -> PyResult<(String, String, String)> {
        let new = self
            .checker
            .findings()
            .iter()
            .zip(&self.found)
            .filter(|(finding, found)| finding.count() > found.1);
        // Advice to wait less is no use to a program that waits too little.
        let has_errors = new.clone().any(|(finding, _)| finding.kind().severity() == Severity::Error);
        let needless = if judges_waits && !has_errors { self.needless()? } else { Vec::new() };
        let found = new.map(|(finding, found)| Found { finding, allocations: &found.0 });
        let found =
            words::distinct(found.chain(needless.iter().map(|finding| Found { finding, allocations: &[] })));
        let caller = |site| &self.places[self.firsts[&site].0 as usize];
        let told: Vec<_> =
            found.iter().map(|found| words::tell(found, &self.parser.names, &caller)).collect();
        let program = Program::new(self.parser.names.clone(), Vec::new());
        let mut sheet = Sheet::unchecked(name, Vec::new());
        (sheet.program, sheet.entries) = (Some(&program), told.iter().map(words::Told::entry).collect());

        let mut json = report::json(name, &sheet);
        for (object, found) in json["findings"].as_array_mut().into_iter().flatten().zip(&found) {
            object["statements"] = found.finding.sites().iter().map(|site| &*self.firsts[site].1).collect();
            object["process"] = Value::from(1);
        }
        let mut coloured = Vec::new();
        report::quoting_sources(&mut coloured, &sheet)?;
        let coloured = String::from_utf8_lossy(&coloured).into_owned();
        Ok((json.to_string(), anstream::adapter::strip_str(&coloured).to_string(), coloured))
    }
}

/// Draws the saved run in the file `source` as a web page.
#[pyfunction]
pub fn draw(name: &str, source: PathBuf, page: PathBuf) -> PyResult<()> {
    let text = std::fs::read_to_string(source)?;
    let program: Program = text.parse().map_err(invalid)?;
    let mut timing = program.timing().map_err(invalid)?;
    timing.report.retain(|finding| finding.kind() != Kind::RedundantWait);
    let mut out = BufWriter::new(File::create(page)?);
    html::write(&mut out, &Picture::new(name, &text, &program, &timing))?;
    Ok(out.flush()?)
}
