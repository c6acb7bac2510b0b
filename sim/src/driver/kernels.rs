//! Runs kernels that find their own memory, and makes their modules' variables.

use std::sync::Arc;

use super::bytes::{Contents, Place};
use super::call::Driver;
use super::error::Result;
use super::executable::{Executable, Execution, Kernel, Lines};
use super::handles::{Id, Memory, Span};
use super::queue::Work;
use super::state::State;
use crate::program::{Mode, Name, Names, Region, Statement};

struct Running<'a> {
    state: &'a mut State,
    kernel: &'a Kernel,
    lines: Lines,
}

impl Running<'_> {
    fn place(&self, span: Span) -> Place {
        self.state
            .resolve(span)
            .map_or(Place { len: span.end - span.start, ..Place::default() }, |found| found.0)
    }
}

impl Execution for Running<'_> {
    fn read(&self, span: Span, into: &mut [u8]) {
        self.state.blocks.load(self.place(span)).copy_to(into);
    }

    fn write(&mut self, span: Span, from: &[u8]) {
        let place = self.place(span);
        self.state.blocks.store(place, Contents::of(from));
        self.state.note_write(place, false);
    }

    fn has_flags(&self, memory: Memory) -> bool {
        self.state.flags.keys().any(|flag| flag.0 == memory.id)
    }

    fn name(&self, memory: Memory) -> Option<Name> {
        self.state.allocations.entry(memory.id).ok().map(|entry| entry.name)
    }

    fn names(&self) -> &Names {
        &self.state.witness.names
    }

    fn lines(&self) -> (u32, Option<u32>) {
        (self.lines.own, self.lines.replay.map(|replay| replay.0))
    }

    fn statement(&self, accesses: Vec<(Mode, Region)>) -> Statement {
        let Kernel { stream, label, takes_ns, number, .. } = *self.kernel;
        match self.lines.replay {
            None => Statement::Launch { stream, label, joins: None, accesses, takes_ns },
            Some((_, graph)) => Statement::Amend { graph, kernel: number, accesses },
        }
    }

    fn say(&mut self, statement: Statement) {
        let outer = std::mem::replace(&mut self.state.witness.site, self.kernel.site);
        self.state.witness.say(statement);
        self.state.witness.site = outer;
    }
}

impl State {
    pub fn kernel(
        &mut self,
        stream: Id,
        name: &str,
        takes_ns: u64,
        code: Arc<dyn Executable>,
        reach: Vec<(Place, bool)>,
    ) -> Work {
        let capture = self.captures.point(stream).and_then(|point| self.captures.payload(point.capture));
        let kernel = Kernel {
            number: capture.map_or(0, |recording| recording.launches),
            code,
            name: name.to_owned().into(),
            site: self.witness.site,
            reach,
            stream: self.streams.name(stream),
            label: self.witness.label(name),
            takes_ns,
        };
        Work::Kernel(Arc::new(kernel), Lines::default())
    }

    pub fn execute(&mut self, kernel: &Kernel, lines: Lines, device: u32) {
        if let Err(cause) = kernel.code.run(&mut Running { state: self, kernel, lines }) {
            self.blame(device, kernel.name.clone(), kernel.site, &cause);
        }
    }
}

#[doc(hidden)]
impl Driver {
    /// Whether some kernel has yet to run, and may still touch memory that has been freed since its launch.
    pub fn has_pending_kernels(&self) -> bool {
        self.shared.lock(None).allocations.holds > 0
    }

    /// Makes a module's variable, which starts as zeros. A capture does not forbid this.
    pub fn define(&self, device: u32, name: &str, len: usize) -> Result<Memory> {
        self.call(|call| {
            call.check_room(Some(device), len)?;
            let block = call.blocks.add(len, None);
            call.blocks.store(Place { block, offset: 0, len }, Contents::repeat(&[0], len));
            let memory = call.add_allocation(Some(device), name, len, block);
            let name = call.allocations.name(memory.id);
            call.witness.say(Statement::Alloc { name, size: len as u64, on: None });
            Ok(memory)
        })
    }

    /// Gives such a variable its first bytes.
    pub fn initialise(&self, memory: Memory, bytes: &[u8]) -> Result<()> {
        let mut call = self.shared.lock(None);
        let (place, _) = call.resolve(memory.slice(..bytes.len()))?;
        call.blocks.store(place, Contents::of(bytes));
        Ok(())
    }
}
