//! What a kernel or a callback touches and does.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use tidelock::{Grid, HostBody, HostCall, Name};

use super::executable::Executable;
use super::handles::Span;
use crate::program::{DEFAULT_TAKES_NS, Mode};

/// One launch of a kernel, or one callback: its name, its arguments and perhaps a body.
///
/// The body sees the arguments in the order in which they were added. Without a body, the accesses
/// are checked and no bytes change.
#[derive(Clone)]
#[must_use]
pub struct Task {
    pub(crate) name: Name,
    pub(crate) args: Vec<Arg>,
    pub(crate) body: Option<Arc<HostBody>>,
    /// Code to run instead, and the host memory that it may touch.
    pub(crate) executes: Option<(Arc<dyn Executable>, Reach)>,
    pub(crate) grid: Grid,
    pub(crate) takes_ns: u64,
}

type Reach = Vec<(Mode, Span)>;

#[derive(Clone, Debug)]
pub(crate) enum Arg {
    Memory(Mode, Span),
    Scalar(Box<[u8]>),
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Task {
    /// A task that touches nothing and takes a microsecond.
    pub fn new(name: impl Into<Name>) -> Self {
        let grid = Grid::new([1; 3], [1; 3]);
        Self {
            name: name.into(),
            args: Vec::new(),
            body: None,
            executes: None,
            grid,
            takes_ns: DEFAULT_TAKES_NS,
        }
    }

    fn with(mut self, arg: Arg) -> Self {
        self.args.push(arg);
        self
    }

    /// Adds an argument that is only read.
    pub fn reads(self, span: impl Into<Span>) -> Self {
        self.with(Arg::Memory(Mode::Read, span.into()))
    }

    /// Adds an argument that is written, and perhaps read too.
    pub fn writes(self, span: impl Into<Span>) -> Self {
        self.with(Arg::Memory(Mode::Write, span.into()))
    }

    /// Adds an argument whose use is unknown. It must be allocated, and races with nothing. The body
    /// sees it as empty.
    pub fn uses(self, span: impl Into<Span>) -> Self {
        self.with(Arg::Memory(Mode::Use, span.into()))
    }

    /// Adds an argument that is passed by value.
    pub fn scalar(self, value: impl Pod) -> Self {
        self.with(Arg::Scalar(bytemuck::bytes_of(&value).into()))
    }

    /// Sets the shape that the body sees.
    pub fn grid(self, grid: Grid) -> Self {
        Self { grid, ..self }
    }

    /// Sets the virtual time that it takes.
    pub fn takes(self, duration: Duration) -> Self {
        Self { takes_ns: nanoseconds(duration), ..self }
    }

    /// Gives the code that runs when the stream gets there. An error or a panic loses the device.
    pub fn body(self, body: impl Fn(&HostCall) -> tidelock::Result<()> + Send + Sync + 'static) -> Self {
        Self { body: Some(Arc::new(body)), ..self }
    }

    /// Gives a kernel code that finds its own memory, and the host memory that it may reach.
    #[doc(hidden)]
    pub fn executes(self, code: impl Executable + 'static, reach: Reach) -> Self {
        Self { executes: Some((Arc::new(code), reach)), ..self }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = (Mode, Span)> {
        self.args.iter().filter_map(|arg| match *arg {
            Arg::Memory(mode, span) => Some((mode, span)),
            Arg::Scalar(_) => None,
        })
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("name", &self.name).field("args", &self.args).finish_non_exhaustive()
    }
}
