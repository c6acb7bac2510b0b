//! A picture of the unfinished work, with the reason for each wait.

use std::collections::BTreeMap;

use petgraph::dot::{Config, Dot};
use petgraph::graph::{DiGraph, NodeIndex};

use super::clock::Point;
use super::hazards::Hazard;
use super::{Engine, Reach, Why};

/// The operations that had not finished at one moment, and what each waits for.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    graph: DiGraph<Node, Edge>,
}

#[derive(Clone, Debug)]
struct Node {
    text: String,
    on_host: bool,
}

#[derive(Clone, Debug)]
enum Edge {
    StreamOrder,
    Wait(String),
}

impl Snapshot {
    /// The graph in Graphviz's DOT language. A dashed box is still on the host, a grey arrow is stream order,
    /// and any other arrow is a wait, labelled with its reason.
    pub fn to_dot(&self) -> String {
        let config = [Config::NodeNoLabel, Config::EdgeNoLabel];
        let edge = |_, edge: petgraph::graph::EdgeReference<'_, Edge>| match edge.weight() {
            Edge::StreamOrder => "color=gray".into(),
            Edge::Wait(why) => format!("label={}", quoted(why)),
        };
        let node = |_, (_, node): (_, &Node)| {
            format!(
                "shape=box style={} label={}",
                if node.on_host { "dashed" } else { "solid" },
                quoted(&node.text)
            )
        };
        format!("{:?}", Dot::with_attr_getters(&self.graph, &config, &edge, &node))
    }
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

impl Engine {
    pub fn snapshot(&self) -> Snapshot {
        let mut graph = DiGraph::new();
        let mut nodes = BTreeMap::<Point, NodeIndex>::new();
        for slot in self.slots() {
            let stream = &self.streams[slot.index()];
            let mut previous = None;
            for point in (self.finished.get(slot) + 1..=stream.submitted).map(|position| slot.at(position)) {
                let label =
                    self.label_of(point).map_or(String::new(), |(name, site)| format!("{name}\n{site}\n"));
                let text = format!("{label}{} #{}", stream.name, point.position());
                let node = graph.add_node(Node { text, on_host: !self.is_issued(point) });
                nodes.insert(point, node);
                if let Some(previous) = previous.replace(node) {
                    graph.add_edge(previous, node, Edge::StreamOrder);
                }
            }
        }

        let mut waits = Vec::new();
        for slot in self.slots() {
            let stream = &self.streams[slot.index()];
            for note in &stream.waits {
                let mut why = self.describe_why(note.dep.why);
                if note.event_at != note.dep.point.position() {
                    why += &format!("\n(needs #{}; its event comes later)", note.dep.point.position());
                }
                waits.push((note.dep.point.slot().at(note.event_at), slot.at(note.position), why));
            }
            let first_held = stream.submitted + 1 - stream.held.len() as u64;
            for (position, held) in (first_held..).zip(&stream.held) {
                let point = slot.at(position);
                waits.extend(
                    held.tracked.deps.0.iter().map(|dep| (dep.point, point, self.describe_why(dep.why))),
                );
                for &(key, value) in &held.order.waits {
                    let why = format!("`{}` must reach {value}", self.timelines[key].name);
                    match self.reach(key, value) {
                        Reach::Unissued(signal) | Reach::Issued(signal) => waits.push((signal, point, why)),
                        Reach::Unsignalled => {
                            let missing =
                                graph.add_node(Node { text: "no signal submitted".into(), on_host: true });
                            graph.add_edge(missing, nodes[&point], Edge::Wait(why));
                        }
                        Reach::Reached | Reach::Failed(_) => {}
                    }
                }
            }
        }
        for (from, to, why) in waits {
            if let (Some(&from), Some(&to)) = (nodes.get(&from), nodes.get(&to)) {
                graph.add_edge(from, to, Edge::Wait(why));
            }
        }
        Snapshot { graph }
    }

    /// The operations that the one being issued waits for on the device, and why.
    pub fn waits_of(&self, point: Point) -> Vec<(Point, String)> {
        let notes = self.streams[point.slot().index()].waits.iter().rev();
        let own = notes.take_while(|note| note.position == point.position());
        own.map(|note| (note.dep.point, self.describe_why(note.dep.why))).collect()
    }

    pub(super) fn describe_why(&self, why: Why) -> String {
        let buffer =
            |key| self.buffers.get(key).map_or("a buffer since released".into(), |buffer| buffer.describe());
        let timeline =
            |key| self.timelines.get(key).map_or("a timeline".into(), |line| format!("`{}`", line.name));
        match why {
            Why::Hazard(Hazard::ReadAfterWrite, key) => format!("read after write of {}", buffer(key)),
            Why::Hazard(Hazard::WriteAfterRead, key) => format!("write after read of {}", buffer(key)),
            Why::Hazard(Hazard::WriteAfterWrite, key) => format!("write after write of {}", buffer(key)),
            Why::Reuse(key) => format!("memory reused for {}", buffer(key)),
            Why::Timeline(key) => format!("signal of {}", timeline(key)),
            Why::LowerSignal(key) => format!("lower signal of {}", timeline(key)),
            Why::After => "asked for with `after`".into(),
        }
    }
}
