//! Graphs that a runtime builds node by node. Each is a chain, so its launch is its nodes, one after another on the stream.

use tidelock::backend::{Node, RawGraph, RawStream};

use super::Sim;
use crate::driver::call::Call;
use crate::driver::commands::Header;
use crate::driver::{Code, Error, Result};

/// Sets these graphs' handles apart from those of captured ones.
const CHAIN: u64 = 1 << 63;

pub(super) fn is_chain(graph: RawGraph) -> bool {
    graph.bits() & CHAIN != 0
}

fn unknown() -> Error {
    Error::new(Code::InvalidHandle, "there is no such graph, or no such node in it")
}

impl Call<'_> {
    pub(super) fn build_chain(&mut self, device: u32, nodes: &[Node]) -> Result<RawGraph> {
        self.check_device(device)?;
        self.counts.graphs_built += 1;
        let bits = CHAIN | self.counts.graphs_built;
        self.chains.insert(bits, nodes.to_vec());
        Ok(RawGraph::new(device, bits))
    }

    /// Returns the old node, whose drop may run user code.
    pub(super) fn update_chain(&mut self, graph: RawGraph, index: usize, node: &Node) -> Result<Node> {
        self.check_device(graph.device())?;
        self.counts.graph_updates += 1;
        let old =
            self.chains.get_mut(&graph.bits()).and_then(|nodes| nodes.get_mut(index)).ok_or_else(unknown)?;
        Ok(std::mem::replace(old, node.clone()))
    }

    pub(super) fn destroy_chain(&mut self, graph: RawGraph) -> Result<Vec<Node>> {
        self.chains.remove(&graph.bits()).ok_or_else(unknown)
    }
}

impl Sim {
    pub(super) fn launch_chain(&self, call: &mut Call<'_>, stream: RawStream, graph: RawGraph) -> Result<()> {
        let id = self.id(stream.bits());
        call.check_not_captured(id, "the launch of a graph")?;
        call.check_launch_fault()?;
        let nodes = call.chains.remove(&graph.bits()).ok_or_else(unknown)?;
        let launched = nodes.iter().try_for_each(|node| {
            node.with_command(stream, |command| {
                call.witness.site = Some(command.location);
                self.issue_work(call, Header::of_command(id, &command), command, false)
            })
        });
        call.chains.insert(graph.bits(), nodes);
        launched
    }
}
