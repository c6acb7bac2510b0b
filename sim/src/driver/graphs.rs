//! Launching captured work (C60 to C62).

use super::call::Driver;
use super::error::{Code, Error, Result};
use super::executable::Lines;
use super::handles::{Graph, Id, Stream};
use super::objects::{GraphNode, GraphState, Recording, Snapshot};
use super::queue::{NodeKey, Work};
use super::state::State;
use crate::program::{Name, Refusal, Statement};

impl State {
    pub fn add_graph(&mut self, name: Name, recording: Recording) -> Id {
        self.graphs.insert(name, GraphState { recording, last_launch: NodeKey::default() })
    }

    fn live_graph(&mut self, graph: Id) -> Result<Name> {
        let entry = self.graphs.entry(graph)?;
        if entry.live {
            return Ok(entry.name);
        }
        self.witness.refuse(Refusal::Destroyed, Some(entry.name));
        Err(self.graphs.gone(graph, &self.witness.names))
    }

    pub fn launch_graph(&mut self, stream: Id, graph: Id) -> Result<()> {
        let statement =
            Statement::Replay { stream: self.open_stream(stream)?, graph: self.live_graph(graph)? };
        self.check_not_captured(stream, "the launch of a graph")?;
        self.check_launch_fault()?;
        self.witness.say(statement);
        let replay = (self.witness.line, self.graphs.name(graph));
        let memory = &self.graphs[graph].recording.memory;
        if memory.iter().any(|&(memory, _)| self.allocations[memory].in_graph == Some(true)) {
            return Err(Error::new(
                Code::InvalidValue,
                "memory from the graph's last launch has not been freed",
            ));
        }
        memory.iter().for_each(|&(memory, freed)| self.allocations[memory].in_graph = Some(!freed));
        self.counts.launches += 1;
        self.idle_polls = 0;

        let start = self.push(stream, Work::Join, 0, self.graphs[graph].last_launch);
        let steps = std::mem::take(&mut self.graphs[graph].recording.steps);
        let mut nodes = Vec::with_capacity(steps.len());
        let end = self.node_for(stream, Work::Join, 0);
        for (step, after) in &steps {
            let node = self.start_step(stream, step, replay);
            self.queue.follow(node, start);
            after.iter().flatten().for_each(|&earlier| self.queue.follow(node, nodes[earlier]));
            self.queue.follow(end, node);
            self.queue.unblock(node);
            nodes.push(node);
        }
        self.append(stream, end);
        self.queue.unblock(end);
        self.graphs[graph].recording.steps = steps;
        self.graphs[graph].last_launch = end;
        nodes.into_iter().try_for_each(|node| self.watch_callback(stream, node))
    }

    fn start_step(&mut self, stream: Id, step: &GraphNode, replay: (u32, Name)) -> NodeKey {
        match *step {
            GraphNode::Work(Work::Kernel(ref kernel, lines), takes_ns) => self.node_for(
                stream,
                Work::Kernel(kernel.clone(), Lines { replay: Some(replay), ..lines }),
                takes_ns,
            ),
            GraphNode::Work(ref work, takes_ns) => self.node_for(stream, work.clone(), takes_ns),
            GraphNode::Wait(event) => {
                let node = self.node_for(stream, Work::Join, 0);
                self.queue
                    .follow(node, self.events.get_mut(event).map(|event| event.node()).unwrap_or_default());
                node
            }
            GraphNode::Record(event) => {
                let (work, time_ns) =
                    self.events.get_mut(event).map(|event| event.stamp()).unwrap_or_default();
                let node = self.node_for(stream, work, 0);
                if let Some(event) = self.events.get_mut(event) {
                    event.snapshot = Snapshot::Recorded { stream, node, time_ns };
                }
                node
            }
        }
    }

    pub fn destroy_graph(&mut self, graph: Id) -> Result<()> {
        let name = self.live_graph(graph)?;
        self.witness.say(Statement::Destroy(name));
        let Recording { steps, memory, .. } = std::mem::take(&mut self.graphs[graph].recording);
        for (step, _) in steps {
            if let GraphNode::Work(work, _) = step {
                self.discarded.push(work);
            }
        }
        for (memory, _) in memory {
            // Memory that the last launch left allocated outlives the graph.
            if self.allocations[memory].in_graph.take() == Some(false) {
                let (work, device) = (Work::Free(self.forget(memory)), self.allocations[memory].device);
                let node = self.queue.add(work, device.unwrap_or(0), 0, 0);
                self.queue.follow(node, self.graphs[graph].last_launch);
                self.queue.unblock(node);
            }
        }
        self.graphs.destroy(graph, &mut self.witness.names);
        Ok(())
    }
}

/// Graphs.
impl Driver {
    /// Launches a graph, behind its own earlier launches on any stream. It does not own the memory that it
    /// uses, unless it allocated it.
    #[track_caller]
    pub fn launch_graph(&self, stream: Stream, graph: Graph) -> Result<()> {
        self.call(|call| call.launch_graph(stream.0, graph.0))
    }

    /// Frees, on `stream`, the memory that the graph's last launch left allocated (C61).
    #[track_caller]
    #[doc(hidden)]
    pub fn free_graph_memory(&self, stream: Stream, graph: Graph) -> Result<()> {
        self.call(|call| {
            call.live_graph(graph.0)?;
            let mut memory = call.graphs[graph.0].recording.memory.clone();
            memory.retain(|&(memory, _)| call.allocations[memory].in_graph == Some(true));
            memory.into_iter().try_for_each(|(memory, _)| call.free(memory, Some(stream.0)))
        })
    }

    /// Destroys a graph. Launches that were already submitted still run.
    #[track_caller]
    pub fn destroy_graph(&self, graph: Graph) -> Result<()> {
        self.call(|call| call.destroy_graph(graph.0))
    }
}
