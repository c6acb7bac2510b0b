//! Kernels that reach memory by address, so that what they touch is known only once they have run.

use std::sync::Arc;

use super::bytes::{Contents, Place};
use super::call::Driver;
use super::commands::Header;
use super::error::Result;
use super::handles::{Memory, Span};
use super::queue::{Bound, Work};
use super::state::State;
use super::witness::Site;
use crate::program::{Mode, Name, Names, Region, Statement};

/// One launch's code and arguments. A graph runs it at each of its own launches.
pub trait Executable: Send + Sync {
    /// Is called under the driver's lock. The error says what the kernel did wrong, and loses the device.
    fn run(&self, execution: &mut Execution<'_>) -> std::result::Result<(), String>;
}

pub(crate) struct Kernel {
    code: Arc<dyn Executable>,
    name: tidelock::Name,
    site: Site,
    /// The host memory that it may touch.
    pub reach: Vec<Bound>,
    stream: Name,
    label: Option<Name>,
    takes_ns: u64,
    /// Its place among the launches of its capture.
    number: u32,
}

/// The lines that the sink gave to a kernel's launch, and to the launch of its graph.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lines {
    pub own: u32,
    pub replay: Option<(u32, Name)>,
}

/// A kernel as it runs.
pub struct Execution<'a> {
    pub(crate) state: &'a mut State,
    kernel: &'a Kernel,
    lines: Lines,
}

impl std::fmt::Debug for Execution<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Execution").field(&self.kernel.name).finish()
    }
}

impl Execution<'_> {
    fn place(&self, span: Span) -> Place {
        self.state
            .resolve(span)
            .map_or(Place { len: span.end - span.start, ..Place::default() }, |found| found.0)
    }

    /// Gives some bytes. Memory that is gone reads as unwritten.
    pub fn read(&self, span: Span, into: &mut [u8]) {
        self.state.blocks.load(self.place(span)).copy_to(into);
    }

    /// Stores some bytes.
    pub fn write(&mut self, span: Span, from: &[u8]) {
        let place = self.place(span);
        self.state.blocks.store(place, Contents::of(from));
        self.state.note_write(place, false);
    }

    /// Whether a stream has written or waited for a value in this memory.
    pub fn has_flags(&self, memory: Memory) -> bool {
        self.state.flags.keys().any(|flag| flag.0 == memory.id)
    }

    /// What statements call some memory, unless it was freed long before the launch.
    pub fn name(&self, memory: Memory) -> Option<Name> {
        self.state.allocations.entry(memory.id).ok().map(|entry| entry.name)
    }

    /// The spelling of names.
    pub fn names(&self) -> &Names {
        &self.state.witness.names
    }

    /// The line of its launch, and if that was captured, the line that launched the graph.
    pub fn lines(&self) -> (u32, Option<u32>) {
        (self.lines.own, self.lines.replay.map(|replay| replay.0))
    }

    /// What to say instead of its launch, or ahead of its graph's.
    pub fn statement(&self, accesses: Vec<(Mode, Region)>) -> Statement {
        let Kernel { stream, label, takes_ns, number, .. } = *self.kernel;
        match self.lines.replay {
            None => Statement::Launch { stream, label, joins: None, accesses, takes_ns },
            Some((_, graph)) => Statement::Amend { graph, kernel: number, accesses },
        }
    }

    /// Tells the checker of something, at the launch's place in the user's code.
    pub(crate) fn say(&mut self, statement: Statement) {
        let outer = std::mem::replace(&mut self.state.witness.site, self.kernel.site);
        self.state.witness.say(statement);
        self.state.witness.site = outer;
    }
}

impl State {
    pub fn kernel(&mut self, header: Header<'_>, code: Arc<dyn Executable>, reach: Vec<Bound>) -> Work {
        let capture =
            self.captures.point(header.stream).and_then(|point| self.captures.payload(point.capture));
        let kernel = Kernel {
            number: capture.map_or(0, |recording| recording.launches),
            code,
            name: header.label.to_owned().into(),
            site: self.witness.site,
            reach,
            stream: self.streams.name(header.stream),
            label: self.witness.label(header.label),
            takes_ns: header.takes_ns(),
        };
        Work::Kernel(Arc::new(kernel), Lines::default())
    }

    pub fn execute(&mut self, kernel: &Kernel, lines: Lines, device: u32) {
        if let Err(cause) = kernel.code.run(&mut Execution { state: self, kernel, lines }) {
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
