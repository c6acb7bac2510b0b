//! Explains what is still blocked when a program ends.
//!
//! Each blocked stream, and the host, is held by one wait, which one other is to satisfy. Following
//! those leads to a cycle or to something that nobody provides; the rest is merely behind it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::finding::{Cause, Party};
use super::machine::{Machine, Mark, Owner, Target};
use super::op::{MarkKey, Op, StreamKey, TimelineKey};
use crate::program::Name;

/// A stream, or `None` for the host.
type Waiter = Option<StreamKey>;

enum Needs {
    Waiter(Waiter),
    Missing(Cause, Name),
    /// The host's `sync all`.
    Everyone,
}

struct Hold {
    party: Party,
    /// Whether a statement asks for the wait.
    written: bool,
    needs: Needs,
}

impl Machine {
    pub fn report_deadlocks(&mut self) {
        let holds = self.holds();
        let mut visited = FxHashMap::default();
        for (walk, &start) in holds.keys().enumerate() {
            let mut path = Vec::new();
            let mut at = start;
            loop {
                if let Some(&(earlier, position)) = visited.get(&at) {
                    if earlier == walk {
                        let written = path.drain(position..).filter(|hold: &&Hold| hold.written);
                        self.findings.add_cycle(written.map(|hold| hold.party.clone()).collect());
                    }
                    break;
                }
                visited.insert(at, (walk, path.len()));
                let hold = &holds[&at];
                path.push(hold);
                match hold.needs {
                    Needs::Waiter(next) => at = next,
                    Needs::Everyone => break,
                    Needs::Missing(cause, subject) => {
                        self.findings.add(cause, subject, hold.party.clone(), None);
                        break;
                    }
                }
            }
        }
        if let Some(host @ Hold { needs: Needs::Everyone, .. }) = holds.get(&None) {
            for hold in holds.values().filter(|hold| matches!(hold.needs, Needs::Waiter(None))) {
                self.findings.add_cycle(vec![hold.party.clone(), host.party.clone()]);
            }
        }
    }

    fn holds(&self) -> BTreeMap<Waiter, Hold> {
        let mut signallers = BTreeMap::new();
        for (key, stream) in &self.streams {
            for queued in &stream.queue {
                if let Op::Signal(timeline, value) = queued.op {
                    signallers.entry((timeline, value)).or_insert(key);
                }
            }
        }
        let for_value = |key: TimelineKey, value: u64| {
            let timeline = &self.timelines[key];
            let queued = signallers.range((key, value)..=(key, u64::MAX)).next();
            let queued = queued.map(|(signal, &stream)| (signal.1, Some(stream)));
            let unreached = timeline.unreached.range(value..).next().map(|&value| (value, None));
            let lowest = queued.into_iter().chain(unreached).min_by_key(|signal| signal.0);
            lowest.map_or(Needs::Missing(Cause::NoSignal { value }, timeline.name), |signal| {
                Needs::Waiter(signal.1)
            })
        };
        let for_mark = |mark: MarkKey| match self.marks[mark] {
            Mark::Pending { owner: Owner::Stream(stream), .. } => Needs::Waiter(Some(stream)),
            Mark::Pending { owner: Owner::Host, .. } => Needs::Waiter(None),
            Mark::Pending { owner: Owner::Rank(name, rank), .. } => {
                Needs::Missing(Cause::NoPeer { rank }, name)
            }
            Mark::Reached(_) => unreachable!("reaching a mark releases its waiters"),
        };
        let streams = self.streams.iter().filter_map(|(key, stream)| {
            let first = stream.queue.front()?;
            let (needs, written) = match first.op {
                Op::Await(timeline, value) => (for_value(timeline, value), true),
                Op::Wait(mark, edge) => (for_mark(mark), edge.written),
                _ => unreachable!("only waits block"),
            };
            Some((
                Some(key),
                Hold { party: Party { stream: Some(stream.name), ..Party::at(first.site) }, written, needs },
            ))
        });
        let host = self.stuck.map(|(site, target)| {
            let needs = match target {
                Target::Stream(stream) => Needs::Waiter(Some(stream)),
                Target::Mark(mark) => for_mark(mark),
                Target::Value(timeline, value) => for_value(timeline, value),
                Target::Everything => Needs::Everyone,
            };
            (None, Hold { party: Party::at(site), written: true, needs })
        });
        streams.chain(host).collect()
    }
}
