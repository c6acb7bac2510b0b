//! The body of a loop, replayed as a graph.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::runtime::{Label, Scope};
use crate::{Name, Stream};

/// A scope for the body of a loop, from [`Stream::step`]. It turns the body's launches on one stream into one graph launch.
///
/// The body runs every time, and means just what it would mean outside the scope. Its launches, copies and fills on the stream
/// are gathered, and sent when it ends. Once the same kernels have come in the same order twice, they go as a graph, in which
/// the scalars, pointers and numbers of blocks that differ from the last time are changed in place. Another shape gets
/// another graph.
///
/// Anything else is allowed too. A closure, a wait for or by another stream, a download and a wait on the host each send what
/// has been gathered, and what follows starts a new graph. [`why_eager`](Self::why_eager) says what was left out.
///
/// During a run, other code may put work on the raw stream only through [`Op::run`](crate::Op::run), and must not capture it.
pub struct Step {
    stream: Stream,
    /// The runtime has it during a run.
    scope: Option<Box<Scope>>,
}

impl Stream {
    /// Makes a scope for the body of a loop: `step.run(|| ...)` each time round.
    #[track_caller]
    pub fn step(&self, name: impl Into<Name>) -> Step {
        let nodes = self.core().devices()[self.device() as usize].graph_nodes;
        Step {
            stream: self.clone(),
            scope: Some(Scope::new(Label::new(name), self.0.slot, self.0.raw, nodes)),
        }
    }
}

impl Step {
    /// Calls `body`, and returns what it does. The driver then has its work, as it would have without the scope.
    pub fn run<T>(&mut self, body: impl FnOnce() -> T) -> T {
        let (core, Some(scope)) = (self.stream.core(), self.scope.take()) else { return body() };
        self.scope = core.open_step(scope);
        if self.scope.is_some() {
            return body();
        }
        // Not a guard, since a drop calls no driver.
        let result = catch_unwind(AssertUnwindSafe(body));
        self.scope = core.close_step(self.stream.0.slot);
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Why some work of the last run went to the driver outside a graph, if any did.
    pub fn why_eager(&self) -> Option<String> {
        self.scope.as_ref()?.eager().map(ToString::to_string)
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.scope.iter().for_each(|scope| self.stream.core().release_step(scope));
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("stream", &self.stream).finish_non_exhaustive()
    }
}
