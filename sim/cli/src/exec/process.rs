//! Reads the journal of one process, and checks what it did.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::path::Path;

use tidelock_libcuda::protocol::{Note, Record, Topic};
use tidelock_trace::checker::Report;
use tidelock_trace::program::{Program, Statement};
use tidelock_trace::report::{Caller, Sheet};
use tidelock_trace::run::Origin;

use super::symbols::{self, Recorded};
use crate::console::{Progress, Unusable};
use crate::input::{Input, shown};

pub struct Process {
    /// The run as a `.tide` program.
    pub input: Input,
    pub notes: Vec<Note>,
    program: Program,
    found: Report,
    callers: Vec<Caller>,
    /// For each line, its place among those.
    origins: Vec<usize>,
}

/// Gives equal keys equal numbers.
fn number<K: Eq + Hash>(numbers: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = numbers.len() as u32;
    *numbers.entry(key).or_insert(next)
}

impl Process {
    pub fn load(journal: &Path, name: String) -> Result<Self, Unusable> {
        let file = File::open(journal)
            .map_err(|error| Unusable::new(format_args!("cannot read {}: {error}", shown(journal))))?;
        // Each line has the number of the line that it stands at or behind.
        let (mut recorded, mut lines, mut notes) =
            (vec![Recorded::default()], Vec::<(u32, usize, String)>::new(), Vec::new());
        for record in Record::read_all(file) {
            match record {
                Some(Record::Line { origin, after: 0, text }) if (origin as usize) < recorded.len() => {
                    lines.push((lines.len() as u32 + 1, origin as usize, text));
                }
                Some(Record::Line { origin, after, text })
                    if (origin as usize) < recorded.len() && (after as usize) <= lines.len() =>
                {
                    let callback = lines[after as usize - 1].2.rsplit_once(' ').unwrap_or_default().0;
                    lines.push((after, origin as usize, format!("{callback} {text}")));
                }
                Some(Record::Origin { call, thread }) => {
                    recorded.push(Recorded { call, thread, frames: Vec::new() })
                }
                Some(Record::Frame(frame)) => {
                    recorded.last_mut().into_iter().for_each(|last| last.frames.push(frame.clone()))
                }
                Some(Record::Note(note)) => notes.push(note),
                _ => notes.push(Note {
                    topic: Topic::Lost,
                    subject: String::new(),
                    detail: "a part of the recording cannot be read".into(),
                }),
            }
        }
        lines.sort_by_key(|line| line.0);
        let (mut text, origins) = (String::new(), lines.iter().map(|line| line.1).collect::<Vec<_>>());
        for (_, origin, statement) in lines {
            let call = &*recorded[origin].call;
            text.extend([&*statement, if call.is_empty() { "" } else { "  # " }, call, "\n"]);
        }
        let (input, callers) = (Input { name, text }, symbols::callers(&recorded));
        let program = input.parse()?;
        let found = check(&input, &program, &callers, &origins)?;
        Ok(Self { input, notes, program, found, callers, origins })
    }

    pub fn sheet(&self) -> Sheet<'_> {
        Sheet::of_run(&self.input.name, &self.program, &self.found, |line| {
            &self.callers[self.origins[line as usize - 1]]
        })
    }

    /// Whether it made anything on the device, or gave it anything to do.
    pub fn has_used_the_device(&self) -> bool {
        let is_idle = |statement: &Statement| {
            matches!(
                statement,
                Statement::Exit | Statement::Thread(_) | Statement::Notify(_) | Statement::Retire(_)
            )
        };
        !self.program.statements().iter().all(is_idle)
    }
}

fn check(
    input: &Input,
    program: &Program,
    callers: &[Caller],
    origins: &[usize],
) -> Result<Report, Unusable> {
    let (mut stacks, mut lines) = (HashMap::new(), HashMap::new());
    let distinct = callers.iter().map(|Caller { call, stack, .. }| Origin {
        stack: number(&mut stacks, (call, stack)),
        line: number(&mut lines, (call, stack.first())),
        only_waits: call.as_ref().is_some_and(|call| call.contains("Synchronize")),
    });
    let distinct: Vec<_> = distinct.collect();
    let origins: Vec<_> = origins.iter().map(|&origin| distinct[origin]).collect();
    let mut progress = Progress::new("checking", &input.name);
    program
        .check_run(&origins, |done, total| progress.update(done, total))
        .map_err(|error| input.refuse(&error))
}
