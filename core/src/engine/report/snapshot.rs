//! The dependency graph as users see it.

use std::panic::Location;

use petgraph::Incoming;
use petgraph::algo::kosaraju_scc;
use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};
use petgraph::visit::{Topo, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Name;
use crate::name::Escaped;

/// The operations that had not finished at one moment, and what each waits for.
///
/// A node is known by its place in [`nodes`](Self::nodes).
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    graph: DiGraph<Node, Edge>,
}

/// An unfinished operation, or a signal that something waits for and nobody has submitted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// The operation's name.
    pub name: Name,
    /// Where it was submitted, if that is known.
    pub location: Option<&'static Location<'static>>,
    /// Its stream's name and its position there. A missing signal has neither.
    pub stream: Option<(Name, u64)>,
    /// The driver has it. Otherwise it is still on the host.
    pub issued: bool,
}

/// One node must end before another starts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The earlier node.
    pub from: usize,
    /// The later node.
    pub to: usize,
    /// Why it waits, or `None` if it just comes next on the same stream.
    pub reason: Option<String>,
}

impl Snapshot {
    pub(super) fn add_node(&mut self, node: Node) -> usize {
        self.graph.add_node(node).index()
    }

    pub(super) fn add_edge(&mut self, from: usize, to: usize, reason: Option<String>) {
        self.graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), Edge { from, to, reason });
    }

    /// Every node.
    pub fn nodes(&self) -> Vec<&Node> {
        self.graph.node_weights().collect()
    }

    /// Every edge.
    pub fn edges(&self) -> Vec<&Edge> {
        self.graph.edge_weights().collect()
    }

    /// One cycle for each group of nodes that wait for each other. Each node of a cycle must end before the next
    /// starts, and the last before the first. Only another signal can break one.
    pub fn cycles(&self) -> Vec<Vec<usize>> {
        cycles(&self.graph)
    }

    /// The longest chain of nodes that must run one after another, first to last, by their number and not their time.
    /// Nodes that are in a cycle, or behind one, are left out.
    pub fn critical_path(&self) -> Vec<usize> {
        // For each node, the length of the longest chain that ends there, and the node before it in that.
        let mut chains = vec![(0, None); self.graph.node_count()];
        for node in Topo::new(&self.graph).iter(&self.graph) {
            let earlier = self.graph.neighbors_directed(node, Incoming).map(NodeIndex::index);
            let longest = earlier.max_by_key(|&earlier| chains[earlier].0);
            chains[node.index()] = (1 + longest.map_or(0, |earlier| chains[earlier].0), longest);
        }
        let last = (0..chains.len()).filter(|&node| chains[node].0 > 0).max_by_key(|&node| chains[node].0);
        let mut path: Vec<_> = std::iter::successors(last, |&node| chains[node].1).collect();
        path.reverse();
        path
    }

    /// The graph in Graphviz's DOT language. A dashed box is still on the host, a grey arrow is stream order,
    /// and any other arrow is a wait, labelled with its reason.
    pub fn to_dot(&self) -> String {
        let config = [Config::NodeNoLabel, Config::EdgeNoLabel];
        let edge = |_, edge: EdgeReference<'_, Edge>| match &edge.weight().reason {
            None => "color=gray".into(),
            Some(why) => format!("label={}", quoted(why)),
        };
        let node = |_, (_, node): (_, &Node)| {
            let site = node.location.map(|site| format!("\n{site}")).unwrap_or_default();
            let place =
                node.stream.as_ref().map(|(name, position)| format!("\n{} #{position}", Escaped(name)));
            let text = format!("{}{site}{}", Escaped(&node.name), place.unwrap_or_default());
            format!(
                "shape=box style={} label={}",
                if node.issued { "solid" } else { "dashed" },
                quoted(&text)
            )
        };
        format!("{:?}", Dot::with_attr_getters(&self.graph, &config, &edge, &node))
    }
}

/// A cycle from each strongly connected component that has one, in the direction of its edges.
pub(super) fn cycles<N, E>(graph: &DiGraph<N, E>) -> Vec<Vec<usize>> {
    let cycle_in = |component: Vec<NodeIndex>| {
        let members: FxHashSet<_> = component.iter().copied().collect();
        let (mut path, mut places, mut node) = (Vec::new(), FxHashMap::default(), *component.iter().min()?);
        while !places.contains_key(&node) {
            places.insert(node, path.len());
            path.push(node.index());
            node = graph.neighbors(node).find(|next| members.contains(next))?;
        }
        Some(path.split_off(places[&node]))
    };
    // Tarjan's algorithm would recurse.
    kosaraju_scc(graph).into_iter().filter_map(cycle_in).collect()
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' => quoted.push_str("\\\""),
            '\\' => quoted.push_str("\\\\"),
            '\n' => quoted.push_str("\\n"),
            // Graphviz reads HTML entities in any label.
            '&' => quoted.push_str("&amp;"),
            _ if character.is_control() => quoted.push(char::REPLACEMENT_CHARACTER),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
