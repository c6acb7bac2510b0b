//! Kernels that reach memory by address, so that what they touch is known only once they have run.

use std::sync::Arc;

use super::bytes::Place;
use super::handles::{Memory, Span};
use super::witness::Site;
use crate::program::{Mode, Name, Names, Region, Statement};

/// One launch's code and arguments. A graph runs it at each of its own launches.
pub trait Executable: Send + Sync {
    /// Is called under the driver's lock. The error says what the kernel did wrong, and loses the device.
    fn run(&self, execution: &mut dyn Execution) -> Result<(), String>;
}

/// The driver, as a running kernel sees it.
pub trait Execution: Send {
    /// Gives some bytes. Memory that is gone reads as unwritten.
    fn read(&self, span: Span, into: &mut [u8]);

    /// Stores some bytes.
    fn write(&mut self, span: Span, from: &[u8]);

    /// Whether a stream has written or waited for a value in this memory.
    fn has_flags(&self, memory: Memory) -> bool;

    /// What statements call some memory, unless it was freed long before the launch.
    fn name(&self, memory: Memory) -> Option<Name>;

    /// The spelling of names.
    fn names(&self) -> &Names;

    /// The line of its launch, and if that was captured, the line that launched the graph.
    fn lines(&self) -> (u32, Option<u32>);

    /// What to say instead of its launch, or ahead of its graph's.
    fn statement(&self, accesses: Vec<(Mode, Region)>) -> Statement;

    /// Tells the checker of something, at the launch's place in the user's code.
    fn say(&mut self, statement: Statement);
}

pub(crate) struct Kernel {
    pub code: Arc<dyn Executable>,
    pub name: tidelock::Name,
    pub site: Site,
    /// The host memory that it may touch, and whether it may write there.
    pub reach: Vec<(Place, bool)>,
    pub stream: Name,
    pub label: Option<Name>,
    pub takes_ns: u64,
    /// Its place among the launches of its capture.
    pub number: u32,
}

/// The lines that the sink gave to a kernel's launch, and to the launch of its graph.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lines {
    pub own: u32,
    pub replay: Option<(u32, Name)>,
}
