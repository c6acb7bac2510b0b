//! Graphs that are built node by node. Instantiating one captures its nodes on streams of the library's.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::{Arc, Mutex};

use tidelock_sim::driver::{self, CaptureMode, Stream};

use super::copies::Order;
use crate::cuda::abi::Handle;
use crate::cuda::journal::ORIGIN;
use crate::cuda::lock;
use crate::cuda::objects::{Captured, Graph, Node, Work, new_handle};
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_VALUE, Result, misuse, not_supported, require};

fn index_of(nodes: &[Node], handle: Handle) -> Result<usize> {
    nodes
        .binary_search_by_key(&handle, |node| node.handle)
        .map_err(|_| misuse(INVALID_VALUE, "the node is not in the graph"))
}

/// The nodes in an order that puts each after those it follows.
fn in_order(nodes: &[Node]) -> Result<Vec<usize>> {
    let mut blockers: Vec<_> = nodes.iter().map(|node| node.after.len()).collect();
    let mut later = vec![Vec::new(); nodes.len()];
    nodes
        .iter()
        .enumerate()
        .for_each(|(index, node)| node.after.iter().for_each(|&earlier| later[earlier].push(index)));
    let mut ready: Vec<_> = (0..nodes.len()).rev().filter(|&index| blockers[index] == 0).collect();
    let mut order = Vec::new();
    while let Some(index) = ready.pop() {
        order.push(index);
        for &next in &later[index] {
            blockers[next] -= 1;
            ready.extend((blockers[next] == 0).then_some(next));
        }
    }
    require(order.len() == nodes.len(), "the graph has a cycle").map(|()| order)
}

/// The streams and events that stand for a graph's edges while it is captured.
struct Scaffold<'a> {
    cuda: &'a Cuda,
    device: u32,
    streams: Vec<Stream>,
    events: Vec<driver::Event>,
}

impl Scaffold<'_> {
    fn stream(&mut self) -> Result<Stream> {
        let stream = self.cuda.driver.stream(self.device, "branch")?;
        self.streams.push(stream);
        Ok(stream)
    }

    fn mark(&mut self, stream: Stream) -> Result<driver::Event> {
        let event = self.cuda.driver.event(self.device, "edge")?;
        self.events.push(event);
        self.cuda.driver.record(event, stream)?;
        Ok(event)
    }

    fn submit(&mut self, nodes: &[Node], order: &[usize], origin: Stream) -> Result {
        let (cuda, start) = (self.cuda, self.mark(origin)?);
        let mut ends = vec![start; nodes.len()];
        // The streams by their last node. A node goes on from one of those that it follows, if it can.
        let mut tails = HashMap::new();
        for &index in order {
            let Node { work, after, .. } = &nodes[index];
            ORIGIN.set(nodes[index].origin);
            let continued = after.iter().find_map(|earlier| tails.remove_entry(earlier));
            let stream = continued.map_or_else(|| self.stream(), |(_, stream)| Ok(stream))?;
            let others = after.iter().filter(|&&earlier| continued.is_none_or(|own| own.0 != earlier));
            for event in others.map(|&earlier| ends[earlier]).chain(after.is_empty().then_some(start)) {
                cuda.driver.wait(stream, event)?;
            }
            let order = Order { stream, may_wait: false };
            match *work {
                Work::Empty => {}
                Work::Kernel(ref task) => cuda.driver.launch(stream, task)?,
                Work::Copy(copy) => cuda.copy_box(copy, order)?,
                Work::Fill(fill) => cuda.fill(fill, order)?,
                Work::Host(call) => cuda.launch_host_function(stream, call)?,
            }
            ends[index] = self.mark(stream)?;
            tails.insert(index, stream);
        }
        Ok(order
            .iter()
            .filter(|index| tails.contains_key(index))
            .try_for_each(|&last| cuda.driver.wait(origin, ends[last]))?)
    }
}

impl Drop for Scaffold<'_> {
    fn drop(&mut self) {
        self.events.iter().for_each(|&event| _ = self.cuda.driver.destroy_event(event));
        self.streams.iter().for_each(|&stream| _ = self.cuda.driver.destroy_stream(stream));
    }
}

impl Cuda {
    pub fn create_graph(&self) -> Handle {
        self.graphs.insert(Graph::Built(Mutex::default()))
    }

    fn edit<T>(&self, graph: Handle, change: impl FnOnce(&mut Vec<Node>) -> Result<T>) -> Result<T> {
        match &*self.graphs.get(graph)? {
            Graph::Built(nodes) => change(&mut lock(nodes)),
            Graph::Captured(_) => Err(not_supported("changing a captured graph")),
        }
    }

    pub fn add_node(&self, graph: Handle, after: Vec<Handle>, work: Work) -> Result<Handle> {
        self.edit(graph, |nodes| {
            let after = after.iter().map(|&earlier| index_of(nodes, earlier)).collect::<Result<_>>()?;
            let handle = new_handle();
            nodes.push(Node { handle, work, origin: ORIGIN.get(), after });
            Ok(handle)
        })
    }

    /// Changes a node for the later launches of an executable graph.
    pub fn set_node(&self, executable: Handle, node: Handle, work: Work) -> Result {
        let executable = self.executables.get(executable)?;
        let instance = &mut *executable.take_turn()?;
        let (graph, nodes) =
            instance.nodes.as_mut().ok_or_else(|| not_supported("changing a captured graph"))?;
        self.graphs.get(*graph)?;
        let index = index_of(nodes, node)?;
        require(discriminant(&nodes[index].work) == discriminant(&work), "the node is of another kind")?;
        (nodes[index].work, nodes[index].origin, instance.graph) = (work, ORIGIN.get(), None);
        Ok(())
    }

    pub fn add_edges(&self, graph: Handle, from: Vec<Handle>, to: Vec<Handle>) -> Result {
        self.edit(graph, |nodes| {
            let edges =
                from.iter().zip(&to).map(|(&from, &to)| Ok((index_of(nodes, from)?, index_of(nodes, to)?)));
            edges.collect::<Result<Vec<_>>>()?.into_iter().for_each(|(from, to)| nodes[to].after.push(from));
            Ok(())
        })
    }

    pub fn capture_nodes(&self, nodes: &[Node]) -> Result<Arc<Captured>> {
        let order = in_order(nodes)?;
        let mut scaffold =
            Scaffold { cuda: self, device: self.current()?.device, streams: Vec::new(), events: Vec::new() };
        let origin = scaffold.stream()?;
        self.driver.begin_capture(origin, CaptureMode::Relaxed)?;
        let (call, submitted) = (ORIGIN.get(), scaffold.submit(nodes, &order, origin));
        ORIGIN.set(call);
        let graph = self.finish_capture(origin);
        submitted.and(graph)
    }
}
