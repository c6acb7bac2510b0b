//! What the findings leave out: how the program ended, and what could not be checked.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde_json::{Value, json};
use tidelock_libcuda::annotations::Annotations;
use tidelock_libcuda::protocol::{Note, Topic};

use super::launch::Ending;
use crate::console::Status;
use crate::report::count;

/// How many notes on one topic are written out for people.
const SHOWN: usize = 20;

pub struct Summary {
    ending: Ending,
    annotations: Annotations,
    processes: u32,
    /// Each note, and how often it was made.
    notes: BTreeMap<Note, usize>,
}

impl Summary {
    pub fn new(ending: Ending, annotations: Annotations) -> Self {
        Self { ending, annotations, processes: 0, notes: BTreeMap::new() }
    }

    /// A process that was killed at once may have no file of notes.
    pub fn add_process(&mut self, notes: &Path) {
        self.processes += 1;
        let lines =
            File::open(notes).into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        lines
            .filter_map(|line| Note::parse(&line))
            .for_each(|note| *self.notes.entry(note).or_default() += 1);
    }

    fn on(&self, topic: Topic) -> impl Iterator<Item = (&Note, usize)> {
        self.notes.iter().filter(move |(note, _)| note.topic == topic).map(|(note, &times)| (note, times))
    }

    fn total(&self, topic: Topic) -> usize {
        self.on(topic).map(|(_, times)| times).sum()
    }

    fn unused_annotations(&self) -> Vec<String> {
        let launched = self.on(Topic::Analysed).chain(self.on(Topic::Unanalysed));
        self.annotations.unmatched(&launched.map(|(note, _)| &*note.subject).collect::<Vec<_>>())
    }

    /// Why the run cannot be called clean, whatever its findings.
    fn failure(&self) -> Option<String> {
        self.ending.failure().or_else(|| self.on(Topic::Lost).next().map(|(note, _)| note.detail.clone()))
    }

    pub fn status(&self) -> Status {
        if self.failure().is_some() { Status::Errors } else { Status::Clean }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.processes == 0 {
            writeln!(
                out,
                "warning: the program made no call to the simulated driver, so nothing was checked"
            )?;
        }
        for name in self.unused_annotations() {
            writeln!(out, "warning: the annotation of `{name}` matches no kernel that was launched")?;
        }
        self.list(out, Topic::Unsupported, "calls that are not supported")?;
        self.list(out, Topic::Refused, "calls that the driver refused")?;
        let unanalysed = self.total(Topic::Unanalysed);
        let launches = unanalysed + self.total(Topic::Analysed);
        if launches > 0 {
            writeln!(
                out,
                "kernels were not executed; {unanalysed} of {launches} launches could not be analysed"
            )?;
        }
        self.list(out, Topic::Unanalysed, "kernels with lifetime checks only, for some or all arguments")?;
        self.failure().map_or(Ok(()), |failure| writeln!(out, "error: {failure}, so the run is incomplete"))
    }

    fn list(&self, out: &mut dyn Write, topic: Topic, heading: &str) -> io::Result<()> {
        for (index, (Note { subject, detail, .. }, times)) in self.on(topic).enumerate() {
            match index {
                0 => writeln!(out, "{heading}:")?,
                SHOWN => return writeln!(out, "  and more, which --json lists"),
                _ => {}
            }
            let colon = if detail.is_empty() { "" } else { ": " };
            writeln!(out, "  {subject} ({}){colon}{detail}", count(times, "time"))?;
        }
        Ok(())
    }

    pub fn add_to(&self, report: &mut Value) {
        let list = |topic| -> Value {
            self.on(topic)
                .map(|(note, times)| json!({ "name": note.subject, "reason": note.detail, "count": times }))
                .collect()
        };
        let unsupported: BTreeSet<_> = self.on(Topic::Unsupported).map(|(note, _)| &note.subject).collect();
        report["failure"] = json!(self.failure());
        report["exit_code"] = json!(self.ending.exit_code());
        report["signal"] = json!(self.ending.signal());
        report["processes"] = json!(self.processes);
        report["unsupported"] = json!(unsupported);
        report["unused_annotations"] = json!(self.unused_annotations());
        report["refused"] = list(Topic::Refused);
        report["launches"] = json!(self.total(Topic::Analysed) + self.total(Topic::Unanalysed));
        report["unanalysed_launches"] = json!(self.total(Topic::Unanalysed));
        report["unanalysed"] = list(Topic::Unanalysed);
    }
}
