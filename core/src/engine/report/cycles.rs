//! Finds a cycle among the waits of held work, by any of each operation's waits.

use petgraph::graph::DiGraph;
use rustc_hash::FxHashMap;

use super::Report;
use super::snapshot::cycles;
use crate::engine::order::{Point, Slot};
use crate::engine::schedule::Turn;
use crate::name::Quoted;

/// A longer cycle is cut short in a message.
const SHOWN: usize = 16;

impl Report<'_> {
    /// A line that names a cycle which one of these operations waits for, or nothing.
    pub(super) fn name_cycle(&self, waiting: impl IntoIterator<Item = Point>) -> String {
        // Only a stream's first held operation waits for anything, so a node is a stream.
        let (mut graph, mut nodes) = (DiGraph::<Slot, ()>::new(), FxHashMap::default());
        let mut todo: Vec<_> = waiting.into_iter().map(|point| (None, point)).collect();
        while let Some((waiter, point)) = todo.pop() {
            let slot = point.slot();
            if self.order.is_issued(point) {
                continue;
            }
            let node = *nodes.entry(slot).or_insert_with(|| {
                let node = graph.add_node(slot);
                todo.extend(self.awaited_by_front(slot).into_iter().map(|awaited| (Some(node), awaited)));
                node
            });
            waiter.into_iter().for_each(|waiter| _ = graph.add_edge(waiter, node, ()));
        }
        let Some(cycle) = cycles(&graph).into_iter().next() else { return String::new() };
        let name = |&node: &usize| {
            let slot = graph.raw_nodes()[node].weight;
            let operation = self.label_of(self.order.next_to_issue(slot)).map_or("", |(name, _)| name);
            format!("{} on {}", Quoted(operation), Quoted(self.order.stream_name(slot)))
        };
        let mut names: Vec<_> = cycle.iter().take(SHOWN).map(name).collect();
        names.extend((cycle.len() > SHOWN).then(|| format!("{} more", cycle.len() - SHOWN)));
        format!("\n  in this cycle, each waits for the next: {} -> {}", names.join(" -> "), names[0])
    }

    fn awaited_by_front(&self, slot: Slot) -> Vec<Point> {
        if !matches!(self.schedule.turn(slot), Turn::Gated | Turn::Behind(_)) {
            return Vec::new();
        }
        let deps = self.schedule.held(slot)[0].tracked.deps.0.iter().map(|dep| dep.point);
        deps.chain(self.schedule.open_waits(slot).filter_map(|(.., signal)| signal)).collect()
    }
}
