//! The simulator as a `run` closure sees it.

use bytemuck::Pod;
use tidelock::backend::Native;
use tidelock::{Buffer, Context, Result};

use super::Sim;
use crate::driver::{Collective, Driver, Span, Stall, Stream, Task};

/// One running operation's stream and memory, from [`Context::native`].
///
/// The operation's declared accesses are checked whether or not its closure puts work on the stream.
#[derive(Clone, Copy)]
pub struct View<'a> {
    sim: &'a Sim,
    context: &'a Context<'a>,
}

#[allow(unsafe_code)]
impl Native for Sim {
    type View<'a> = View<'a>;

    unsafe fn view<'a>(&'a self, context: &'a Context<'a>) -> View<'a> {
        View { sim: self, context }
    }
}

impl View<'_> {
    /// The driver, for any other call.
    pub fn driver(&self) -> &Driver {
        self.sim.driver()
    }

    /// The operation's stream.
    pub fn stream(&self) -> Stream {
        self.sim.stream(self.context.raw_stream())
    }

    /// The bytes of a buffer that the operation declared.
    pub fn span<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Span> {
        Ok(self.sim.span(self.context.region(buffer)?))
    }

    /// The bytes of a buffer that the operation declared as written.
    pub fn span_mut<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Span> {
        Ok(self.sim.span(self.context.region_mut(buffer)?))
    }

    /// Launches a kernel on the operation's stream.
    #[track_caller]
    pub fn launch(&self, task: &Task) -> Result<()> {
        Ok(self.driver().launch(self.stream(), task)?)
    }

    /// Holds back this operation, and all that follows it.
    #[track_caller]
    pub fn stall(&self) -> Result<Stall> {
        Ok(self.driver().stall(self.stream())?)
    }

    /// Launches one rank's part of a collective. Mark the operation
    /// [`may_block`](tidelock::Op::may_block).
    #[track_caller]
    pub fn join(&self, collective: Collective, rank: u32, task: &Task) -> Result<()> {
        Ok(self.driver().join(self.stream(), collective, rank, task)?)
    }
}

impl std::fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("View").field("stream", &self.stream()).finish_non_exhaustive()
    }
}
