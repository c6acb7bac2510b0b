//! Finds why work is stuck, by following each stream's first unissued operation to what it waits for.

use std::fmt::Write;

use super::clock::Point;
use super::{Engine, Reach, Slot, ThreadToken, TimelineKey, Turn, Wants, Why};
use crate::{Error, ErrorKind};

/// A message names this many links at each end of a long chain.
const SHOWN: usize = 8;

enum Link {
    /// An operation behind the first unissued one of its stream.
    Queued(Point),
    /// An operation that follows an unissued one.
    Follows(Point, Why),
    /// An operation, or the host, waits for a value; the next link is the signal, if there is one.
    Value(Option<Point>, TimelineKey, u64),
    /// An issued operation whose stream waits for another stream's event.
    AwaitsEvent(Point),
    OnDevice(Point),
    Throttled(Point),
    Issuing(Point),
    OnThisThread(Point),
    Cycle(Point),
}

struct Chain {
    links: Vec<Link>,
    /// No signal that could still be submitted would break the chain.
    unbreakable: bool,
}

impl Engine {
    fn chain(
        &self,
        mut next: Option<Point>,
        value: Option<(TimelineKey, u64)>,
        thread: Option<ThreadToken>,
    ) -> Chain {
        let mut chain = Chain { links: Vec::new(), unbreakable: true };
        if let Some((key, value)) = value {
            next = self.follow_value(&mut chain, None, key, value);
        }
        let mut visited = vec![false; self.streams.len()];
        while let Some(point) = next.take() {
            if self.is_issued(point) {
                chain.links.push(Link::OnDevice(point));
                break;
            }
            let stream = &self.streams[point.slot().index()];
            let front = point.slot().at(stream.issued + 1);
            if point != front {
                chain.links.push(Link::Queued(point));
            }
            if std::mem::replace(&mut visited[point.slot().index()], true) {
                chain.links.push(Link::Cycle(front));
                break;
            }
            match stream.turn {
                Turn::Behind(earlier) => {
                    let mut deps = stream.held[0].tracked.deps.0.iter();
                    chain.links.extend(
                        deps.find(|dep| dep.point == earlier).map(|dep| Link::Follows(front, dep.why)),
                    );
                    next = Some(earlier);
                }
                Turn::Gated => {
                    let open = |&&(key, value): &&_| {
                        matches!(self.reach(key, value), Reach::Unissued(_) | Reach::Unsignalled)
                    };
                    if let Some(&(key, value)) = stream.held[0].order.waits.iter().find(open) {
                        next = self.follow_value(&mut chain, Some(front), key, value);
                    }
                }
                Turn::Running(owner) | Turn::Reserved(owner) if Some(owner) == thread => {
                    chain.links.push(Link::OnThisThread(front));
                }
                Turn::Throttled => chain.links.push(Link::Throttled(front)),
                _ => chain.links.push(Link::Issuing(front)),
            }
        }
        chain
    }

    fn follow_value(
        &self,
        chain: &mut Chain,
        by: Option<Point>,
        key: TimelineKey,
        value: u64,
    ) -> Option<Point> {
        let timeline = &self.timelines[key];
        chain.links.push(Link::Value(by, key, value));
        chain.unbreakable &= timeline.is_abandoned() && timeline.unissued.range(value..).nth(1).is_none();
        match self.reach(key, value) {
            Reach::Issued(point) | Reach::Unissued(point) => Some(point),
            _ => None,
        }
    }

    fn chains<'a>(&'a self, wants: &'a Wants, thread: ThreadToken) -> impl Iterator<Item = Chain> + 'a {
        // A wait for a value lists its signal's point too, and the value tells the whole story.
        let points = wants.points.iter().filter(|_| wants.values.is_empty());
        let values = wants.values.iter().map(move |&value| self.chain(None, Some(value), Some(thread)));
        values.chain(points.map(move |&point| self.chain(Some(point), None, Some(thread))))
    }

    /// Whether only this thread could end the wait that it is about to begin.
    pub fn is_hopeless(&self, wants: &Wants, thread: ThreadToken) -> bool {
        let hopeless =
            |chain: Chain| chain.unbreakable && matches!(chain.links.last(), Some(Link::OnThisThread(_)));
        let any = !wants.points.is_empty() || !wants.values.is_empty();
        any && !wants.memory && self.chains(wants, thread).all(hopeless)
    }

    /// The stream that holds this one up, at the end of any chain of held work.
    pub fn bottleneck(&self, slot: Slot) -> Option<Slot> {
        match self.chain(Some(self.last_submitted(slot)), None, None).links.last()? {
            Link::Throttled(point) | Link::Issuing(point) => Some(point.slot()),
            _ => None,
        }
    }

    /// Fails an operation in each cycle that has closed, so that no wait outlives its last possible signal (P9).
    pub(super) fn break_cycles(&mut self) {
        while let Some(slot) = self.suspects.pop() {
            self.streams[slot.index()].suspected = false;
            if !matches!(self.turn(slot), Turn::Gated | Turn::Behind(_)) {
                continue;
            }
            let front = slot.at(self.streams[slot.index()].issued + 1);
            let Chain { links, unbreakable } = self.chain(Some(front), None, None);
            if !unbreakable || !matches!(links.last(), Some(&Link::Cycle(end)) if end == front) {
                continue;
            }
            let gated = links.iter().find_map(|link| if let Link::Value(by, ..) = link { *by } else { None });
            let error =
                Error::new(ErrorKind::Deadlock, format!("this wait can never end{}", self.describe(links)));
            self.fail_front(gated.expect("only a timeline can point forwards").slot(), error);
        }
    }

    /// One line for each link between a waiter and whatever holds it up.
    pub fn explain(&self, wants: &Wants, thread: ThreadToken) -> String {
        self.chains(wants, thread).take(SHOWN).map(|chain| self.describe(chain.links)).collect()
    }

    fn describe(&self, mut links: Vec<Link>) -> String {
        self.follow_onto_device(&mut links);
        let mut text = String::new();
        for (index, link) in links.iter().enumerate() {
            if index < SHOWN || index + SHOWN >= links.len() {
                let _ = write!(text, "\n  {}", self.describe_link(link));
            } else if index == SHOWN {
                let _ = write!(text, "\n  ... {} more ...", links.len() - 2 * SHOWN);
            }
        }
        text
    }

    /// Extends a chain that ends on the device to the oldest operation there that it needs.
    fn follow_onto_device(&self, links: &mut Vec<Link>) {
        let mut point = match links.last() {
            Some(&Link::Throttled(front)) => self.last_issued(front.slot()),
            Some(&Link::OnDevice(point)) if !self.is_finished(point) => {
                links.pop();
                point
            }
            _ => return,
        };
        loop {
            let slot = point.slot();
            let notes =
                self.streams[slot.index()].waits.iter().take_while(|note| note.position <= point.position());
            let mut awaited =
                notes.map(|note| (slot.at(note.position), note.dep.point.slot().at(note.event_at)));
            let wait = awaited.find(|&(_, event)| !self.is_finished(event));
            let first = wait.map_or(slot.at(self.finished.get(slot) + 1), |(waiter, _)| waiter);
            if first != point {
                links.push(Link::Queued(point));
            }
            let Some((_, event)) = wait else { return links.push(Link::OnDevice(first)) };
            links.push(Link::AwaitsEvent(first));
            point = event;
        }
    }

    fn describe_link(&self, link: &Link) -> String {
        let op = |point| self.describe_operation(point);
        match *link {
            Link::Queued(point) => format!("{} is queued behind an earlier operation:", op(point)),
            Link::Follows(point, why) => {
                format!("{} follows an operation that is not issued ({}):", op(point), self.describe_why(why))
            }
            Link::AwaitsEvent(point) => format!("{} is on the device, and waits there for:", op(point)),
            Link::OnDevice(point) => {
                format!("{} is on the device, and has not been seen to finish", op(point))
            }
            Link::Throttled(point) => format!("{} waits for earlier work on the device to finish", op(point)),
            Link::Issuing(point) => format!("{} is being issued by another thread", op(point)),
            Link::OnThisThread(point) => {
                format!("{} cannot go on until this thread stops waiting", op(point))
            }
            Link::Cycle(point) => format!("{} was listed above: this is a cycle", op(point)),
            Link::Value(by, key, value) => {
                let timeline = &self.timelines[key];
                let ending = match self.reach(key, value) {
                    Reach::Unsignalled => "and no signal for that has been submitted",
                    _ => "and the signal is to come from:",
                };
                let who = by.map_or("the host".into(), op);
                format!(
                    "{who} waits for `{}` to reach {value} (it is at {}), {ending}",
                    timeline.name, timeline.value
                )
            }
        }
    }

    /// The name and site of an unfinished operation.
    pub(super) fn label_of(&self, point: Point) -> Option<(&crate::Name, crate::error::Site)> {
        let stream = &self.streams[point.slot().index()];
        if self.is_finished(point) {
            return None;
        }
        if let Some(label) = stream.labels.get(point.position()) {
            return Some(label);
        }
        let from_back = (stream.submitted - point.position()) as usize;
        let label = &stream.held[stream.held.len().checked_sub(from_back + 1)?].label;
        Some((&label.name, label.site))
    }

    fn describe_operation(&self, point: Point) -> String {
        let stream = &self.streams[point.slot().index()].name;
        match self.label_of(point) {
            Some((name, site)) => format!("`{name}` on stream `{stream}` ({site})"),
            None => format!("an operation on stream `{stream}`"),
        }
    }
}
