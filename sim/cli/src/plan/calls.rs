//! Rewrites what the driver heard in the program's own names.

use std::collections::HashMap;

use tidelock_sim::program::{Name, Program, Statement, StreamKind};

use super::script::{HOST, Script, ScriptLine};

pub fn translate(script: Script, heard: &Program) -> Program {
    let mut plan = Plan {
        script,
        streams: HashMap::new(),
        streams_made: 0,
        statements: Vec::new(),
        declared: 0,
        bound: HashMap::new(),
        events: HashMap::new(),
        recorded: HashMap::new(),
    };
    heard.statements().iter().for_each(|call| plan.add(call));
    plan.declare_up_to(plan.script.declarations.len());
    Program::new(plan.script.names, plan.statements)
}

struct Plan {
    script: Script,
    /// The number of the stream that each of the driver's names stands for now.
    streams: HashMap<Name, usize>,
    streams_made: usize,
    statements: Vec<Statement>,
    /// How many of the script's declarations have been written.
    declared: usize,
    /// The declaration that each view's name stands for now.
    bound: HashMap<Name, usize>,
    /// The engine runs on one device, but an event must be of the device that records it.
    events: HashMap<(Name, u32), Name>,
    /// What each of the engine's events was last recorded as, unless that was on the host's stream.
    recorded: HashMap<Name, Name>,
}

impl Plan {
    /// A stream's name and device in the plan, or `None` for the host's.
    fn stream(&self, heard: Name) -> Option<(Name, u32)> {
        let stream = &self.script.streams[*self.streams.get(&heard).filter(|&&number| number != HOST)?];
        Some((stream.name, stream.device))
    }

    fn add(&mut self, call: &Statement) {
        let planned = match *call {
            Statement::Stream { name, .. } => {
                self.streams.insert(name, self.streams_made);
                self.streams_made += 1;
                self.stream(name)
                    .filter(|stream| stream.0 != Name::LEGACY)
                    .map(|(name, device)| Statement::Stream { name, kind: StreamKind::NonBlocking, device })
            }
            Statement::Alloc { name, size, .. } => Some(match self.script.memory_name(name, false) {
                (name, true) => Statement::Pinned { name, size },
                (name, false) => Statement::Alloc { name, size, on: None },
            }),
            Statement::Launch { stream, .. }
            | Statement::Copy { stream, .. }
            | Statement::Fill { stream, .. } => {
                let step = self
                    .streams
                    .get(&stream)
                    .and_then(|&number| self.script.streams[number].steps.pop_front());
                step.map(|step| self.step(step))
            }
            Statement::Record { event, stream, .. } => self.record(event, stream),
            Statement::Wait { stream, event, .. } => {
                self.recorded.get(&event).map(|&event| match self.stream(stream) {
                    Some((stream, _)) => Statement::Wait { stream, event, external: false },
                    None => Statement::Sync(event),
                })
            }
            Statement::Sync(event) => self.recorded.get(&event).copied().map(Statement::Sync),
            // What is left makes events, which are declared when first recorded, or destroys things.
            _ => None,
        };
        let repeats =
            matches!(planned, Some(Statement::Sync(_))) && planned.as_ref() == self.statements.last();
        self.statements.extend(planned.filter(|_| !repeats));
    }

    fn record(&mut self, heard: Name, stream: Name) -> Option<Statement> {
        self.recorded.remove(&heard);
        let (stream, device) = self.stream(stream)?;
        let event = *self.events.entry((heard, device)).or_insert_with(|| {
            let name = self.script.fresh("e");
            self.statements.push(Statement::Event { name, device });
            name
        });
        self.recorded.insert(heard, event);
        Some(Statement::Record { event, stream, external: false })
    }

    fn step(&mut self, step: ScriptLine) -> Statement {
        self.declare_up_to(step.declared);
        // Work that the engine held back may mean an earlier view by a name that has moved on.
        step.views.into_iter().for_each(|view| self.declare(view));
        step.statement
    }

    fn declare_up_to(&mut self, count: usize) {
        (self.declared..count).for_each(|index| self.declare(index));
        self.declared = self.declared.max(count);
    }

    fn declare(&mut self, index: usize) {
        let declaration = &self.script.declarations[index];
        if declaration.declares().is_some_and(|name| self.bound.insert(name, index) != Some(index)) {
            self.statements.push(declaration.clone());
        }
    }
}
