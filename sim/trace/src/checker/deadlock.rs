//! Explains what is still blocked when a program ends.
//!
//! Each blocked stream, and the host, is held by one wait, which one other is to satisfy. Following
//! those leads to a cycle or to something that nobody provides; the rest is merely behind it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Site;
use super::finding::{Cause, Party};
use super::machine::{Machine, Mark, Owner, Target};
use super::op::{MarkKey, Op, StreamKey, TimelineKey, Until};
use crate::program::Name;

/// A stream, or `None` for the host.
type Waiter = Option<StreamKey>;

enum Needs {
    /// With the statement that would satisfy it, if that is known.
    Waiter(Waiter, Option<Site>),
    Missing(Cause, Name),
    /// It is a callback that never returns.
    Nothing,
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
                        let cycle: &[&Hold] = &path[position..];
                        let written = cycle.iter().filter(|hold| hold.written).map(|hold| hold.party.clone());
                        let awaited = cycle.iter().filter_map(|hold| match hold.needs {
                            Needs::Waiter(_, site) => site,
                            _ => None,
                        });
                        self.findings.add_cycle(written.collect(), awaited.collect());
                    }
                    break;
                }
                visited.insert(at, (walk, path.len()));
                let hold = &holds[&at];
                path.push(hold);
                match hold.needs {
                    Needs::Waiter(next, _) => at = next,
                    Needs::Nothing => {
                        let host = self.last_wait.or(self.stuck.map(|stuck| stuck.0)).map(Party::at);
                        self.findings.add(Cause::Hung, None, hold.party.clone(), host);
                        break;
                    }
                    Needs::Everyone => break,
                    Needs::Missing(cause, subject) => {
                        self.findings.add(cause, subject, hold.party.clone(), None);
                        break;
                    }
                }
            }
        }
        if let Some(host @ Hold { needs: Needs::Everyone, .. }) = holds.get(&None) {
            for hold in holds.values().filter(|hold| matches!(hold.needs, Needs::Waiter(None, _))) {
                self.findings.add_cycle(vec![hold.party.clone(), host.party.clone()], Vec::new());
            }
        }
    }

    fn holds(&self) -> BTreeMap<Waiter, Hold> {
        let (mut signallers, mut records, mut posts) = (BTreeMap::new(), FxHashMap::default(), Vec::new());
        for (key, stream) in &self.streams {
            for queued in &stream.queue {
                match queued.op {
                    Op::Signal(timeline, value) => {
                        _ = signallers.entry((timeline, value)).or_insert((key, queued.site))
                    }
                    Op::Record(mark) => _ = records.insert(mark, queued.site),
                    Op::Post(flag, value) => posts.push((flag, value, key, queued.site)),
                    _ => {}
                }
            }
        }
        let for_value = |key: TimelineKey, value: u64| {
            let timeline = &self.timelines[key];
            let queued = signallers.range((key, value)..=(key, u64::MAX)).next();
            let queued = queued.map(|(signal, &(stream, site))| (signal.1, Some(stream), Some(site)));
            let unreached = timeline.unreached.range(value..).next().map(|&value| (value, None, None));
            let lowest = queued.into_iter().chain(unreached).min_by_key(|signal| signal.0);
            lowest.map_or(Needs::Missing(Cause::NoSignal { value }, timeline.name), |signal| {
                Needs::Waiter(signal.1, signal.2)
            })
        };
        let for_flag = |until: Until| {
            let place = (until.flag.buffer, until.flag.from);
            let post =
                posts.iter().find(|post| (post.0.buffer, post.0.from) == place && until.accepts(post.1));
            post.map_or(Needs::Missing(Cause::NoPost, until.flag.through), |post| {
                Needs::Waiter(Some(post.2), Some(post.3))
            })
        };
        let for_mark = |mark: MarkKey| match self.marks[mark] {
            Mark::Pending { owner: Owner::Stream(stream), .. } => {
                Needs::Waiter(Some(stream), records.get(&mark).copied())
            }
            Mark::Pending { owner: Owner::Host, .. } => Needs::Waiter(None, None),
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
                Op::Until(until) => (for_flag(until), true),
                Op::Hang => (Needs::Nothing, true),
                _ => unreachable!("only waits block"),
            };
            Some((
                Some(key),
                Hold { party: Party { stream: Some(stream.name), ..Party::at(first.site) }, written, needs },
            ))
        });
        let host = self.stuck.map(|(site, target)| {
            let needs = match target {
                Target::Stream(stream) => Needs::Waiter(Some(stream), None),
                Target::Flag(until) => for_flag(until),
                Target::Mark(mark) => for_mark(mark),
                Target::Value(timeline, value) => for_value(timeline, value),
                Target::Device(_) | Target::Everything => Needs::Everyone,
            };
            (None, Hold { party: Party::at(site), written: true, needs })
        });
        streams.chain(host).collect()
    }
}
