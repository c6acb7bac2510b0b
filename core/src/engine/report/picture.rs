//! Draws up a snapshot from the engine's state.

use std::collections::BTreeMap;

use super::Report;
use super::snapshot::{Node, Snapshot};
use crate::engine::order::Point;
use crate::engine::schedule::Reach;
use crate::name::Quoted;

impl Report<'_> {
    pub fn snapshot(&self) -> Snapshot {
        let (mut snapshot, mut nodes) = (Snapshot::default(), BTreeMap::<Point, usize>::new());
        for slot in self.order.slots() {
            let mut previous = None;
            for position in self.order.finished().get(slot) + 1..=self.order.last_submitted(slot).position() {
                let (point, stream) =
                    (slot.at(position), Some((self.order.stream_name(slot).clone(), position)));
                let (name, location) = self.label_of(point).unzip();
                let name = name.cloned().unwrap_or("".into());
                let node =
                    snapshot.add_node(Node { name, location, stream, issued: self.order.is_issued(point) });
                nodes.insert(point, node);
                previous
                    .replace(node)
                    .into_iter()
                    .for_each(|previous| snapshot.add_edge(previous, node, None));
            }
        }
        for (from, to, why) in self.waits() {
            let Some(&to) = nodes.get(&to) else { continue };
            let missing =
                Node { name: "no signal submitted".into(), location: None, stream: None, issued: false };
            if let Some(from) =
                from.map_or_else(|| Some(snapshot.add_node(missing)), |from| nodes.get(&from).copied())
            {
                snapshot.add_edge(from, to, Some(why));
            }
        }
        snapshot
    }

    /// What is waited for, unless that is a missing signal, what waits for it, and why.
    fn waits(&self) -> Vec<(Option<Point>, Point, String)> {
        let mut waits = Vec::new();
        for slot in self.order.slots() {
            for note in self.order.waits(slot) {
                let mut why = self.describe_why(note.dep.why);
                if note.event_at != note.dep.point.position() {
                    why += &format!("\n(needs #{}; its event comes later)", note.dep.point.position());
                }
                waits.push((Some(note.dep.point.slot().at(note.event_at)), slot.at(note.position), why));
            }
            let all_held = self.schedule.held(slot);
            let first = self.order.last_submitted(slot).position() + 1 - all_held.len() as u64;
            for (point, held) in (first..).map(|position| slot.at(position)).zip(all_held) {
                waits.extend(
                    held.tracked
                        .deps
                        .0
                        .iter()
                        .map(|dep| (Some(dep.point), point, self.describe_why(dep.why))),
                );
                for &(key, value) in &held.constraints.waits {
                    let signal = match self.schedule.reach(key, value) {
                        Reach::Unissued(signal) | Reach::Issued(signal) => Some(signal),
                        Reach::Unsignalled => None,
                        Reach::Reached | Reach::Failed(_) => continue,
                    };
                    let (name, _) = self.schedule.describe_timeline(key).expect("held work keeps it");
                    waits.push((signal, point, format!("{} must reach {value}", Quoted(name))));
                }
            }
        }
        waits
    }
}
