//! Captured work that is launched as one operation.

use std::fmt;
use std::sync::Arc;

use super::check_same_runtime;
use crate::name::Quoted;
use crate::runtime::{Allocated, Core, GraphParts, Label, Lanes};
use crate::{Completion, Error, Name, Op, Result, Runtime, Stream};

/// Work that was captured once and can be launched many times, from [`Runtime::capture`].
///
/// It keeps every buffer that it uses alive. Dropping it cancels no launch.
pub struct Graph {
    core: Arc<Core>,
    name: Name,
    device: u32,
    parts: GraphParts,
}

/// Memory that the temporaries of several graphs share, from [`Runtime::arena`].
///
/// Graphs that share memory are ordered, and so never overlap. Capture the largest first: the rest then need none of their
/// own. Dropping it leaves each graph what that uses.
pub struct Arena {
    core: Arc<Core>,
    buffers: Vec<Allocated>,
}

impl Runtime {
    /// Captures the work that `body` submits to `streams`, which are of one device, without running it.
    ///
    /// Launches, copies, fills, allocations and transfers with a pinned [`HostBuffer`](crate::HostBuffer) can be captured,
    /// and on CUDA so can [`Op::run`]. Other transfers, timelines, callbacks, host waits and work on other streams are refused
    /// on this thread until `body` returns; a refusal leaves the capture and the streams usable. Other threads' work on the
    /// streams is held meanwhile. This first waits until the streams' earlier work has been issued.
    ///
    /// Buffers that `body` allocates, writes and drops are temporaries. They share memory, and keep nothing from one launch to
    /// the next. One that is live at a closure, or on an adopted stream, shares only if its first use is an
    /// [`overwrite`](crate::Buffer::overwrite).
    ///
    /// On CUDA the result is a native graph. On OpenCL its commands are issued again at each launch, in order
    /// on the launching stream.
    #[track_caller]
    pub fn capture(
        &self,
        name: impl Into<Name>,
        streams: &[&Stream],
        body: impl FnOnce() -> Result<()>,
    ) -> Result<Graph> {
        self.arena().capture(name, streams, body)
    }

    /// Makes an empty arena.
    pub fn arena(&self) -> Arena {
        Arena { core: self.core.clone(), buffers: Vec::new() }
    }
}

impl Arena {
    /// As [`Runtime::capture`], with the temporaries in this arena.
    #[track_caller]
    pub fn capture(
        &mut self,
        name: impl Into<Name>,
        streams: &[&Stream],
        body: impl FnOnce() -> Result<()>,
    ) -> Result<Graph> {
        let label = Label::new(name);
        let device =
            streams.first().ok_or_else(|| Error::invalid("a capture needs at least one stream"))?.device();
        let mut lanes = Lanes::default();
        for stream in streams {
            check_same_runtime(&self.core, stream.core(), "stream")?;
            if stream.device() != device {
                return Err(Error::invalid("the streams of a capture must be on one device"));
            }
            if !lanes.streams.contains(&(stream.0.slot, stream.0.raw)) {
                lanes.streams.push((stream.0.slot, stream.0.raw));
            }
            lanes.has_adopted |= stream.0.is_adopted;
        }
        let parts = self.core.capture(&label, &lanes, &mut self.buffers, body)?;
        Ok(Graph { core: self.core.clone(), name: label.name, device, parts })
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.buffers.iter().for_each(|&(key, _)| self.core.release_buffer(key));
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena")
            .field("bytes", &self.buffers.iter().map(|(_, region)| region.len).sum::<usize>())
            .finish()
    }
}

impl Graph {
    /// Its name.
    pub fn name(&self) -> &Name {
        &self.name
    }
}

impl Op<'_> {
    /// As [`Stream::launch_graph`].
    pub fn launch_graph(self, graph: &Graph) -> Result<Completion> {
        check_same_runtime(self.stream.core(), &graph.core, "graph")?;
        if self.stream.device() != graph.device {
            let (name, device) = (Quoted(&graph.name), graph.device);
            return Err(Error::invalid(format!(
                "graph {name} was captured on device {device}, and runs only there"
            )));
        }
        self.finish(|draft| {
            draft.uses.extend_from_slice(&graph.parts.uses);
            draft.submit(&mut graph.parts.task())
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.core.release_graph(&self.parts);
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("name", &self.name)
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
