//! Finds why work is stuck, by following each stream's first unissued operation to what it waits for.

use std::fmt::Write;

use rustc_hash::FxHashSet;

use super::Report;
use crate::engine::keys::TimelineKey;
use crate::engine::operation::Task;
use crate::engine::order::{Point, Slot, Why};
use crate::engine::schedule::{Reach, Turn, Wants};
use crate::name::Quoted;
use crate::sync::ThreadToken;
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
    Loading(Point),
    OnThisThread(Point),
    Cycle(Point),
}

struct Chain {
    links: Vec<Link>,
    /// No signal that could still be submitted would break the chain.
    unbreakable: bool,
}

impl Report<'_> {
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
        let mut visited = FxHashSet::default();
        while let Some(point) = next.take() {
            if self.order.is_issued(point) {
                chain.links.push(Link::OnDevice(point));
                break;
            }
            let front = self.order.next_to_issue(point.slot());
            if point != front {
                chain.links.push(Link::Queued(point));
            }
            if !visited.insert(point.slot()) {
                chain.links.push(Link::Cycle(front));
                break;
            }
            match self.schedule.turn(point.slot()) {
                Turn::Behind(earlier) => {
                    let mut deps = self.schedule.held(point.slot())[0].tracked.deps.0.iter();
                    chain.links.extend(
                        deps.find(|dep| dep.point == earlier).map(|dep| Link::Follows(front, dep.why)),
                    );
                    next = Some(earlier);
                }
                Turn::Gated => {
                    if let Some((key, value, _)) = self.schedule.open_waits(point.slot()).next() {
                        next = self.follow_value(&mut chain, Some(front), key, value);
                    }
                }
                Turn::Running(owner) | Turn::Reserved(owner) if Some(owner) == thread => {
                    chain.links.push(Link::OnThisThread(front));
                }
                Turn::Throttled => chain.links.push(Link::Throttled(front)),
                Turn::ReadyClosure
                    if matches!(self.schedule.held(point.slot())[0].task, Task::Unloaded(..)) =>
                {
                    chain.links.push(Link::Loading(front));
                }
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
        chain.links.push(Link::Value(by, key, value));
        chain.unbreakable &= self.schedule.has_last_chance(key, value);
        match self.schedule.reach(key, value) {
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

    /// If a stream's wait has closed a cycle that no signal can break: a `Gated` stream in it, and the error for that.
    pub fn closed_cycle(&self, slot: Slot) -> Option<(Slot, Error)> {
        if !matches!(self.schedule.turn(slot), Turn::Gated | Turn::Behind(_)) {
            return None;
        }
        let front = self.order.next_to_issue(slot);
        let Chain { links, unbreakable } = self.chain(Some(front), None, None);
        if !unbreakable || !matches!(links.last(), Some(&Link::Cycle(end)) if end == front) {
            return None;
        }
        let gated = links.iter().find_map(|link| if let Link::Value(by, ..) = link { *by } else { None });
        let text = format!("this wait can never end{}{}", self.describe(links), self.name_cycle([front]));
        Some((
            gated.expect("only a timeline can point forwards").slot(),
            Error::new(ErrorKind::Deadlock, text),
        ))
    }

    /// One line for each link between a waiter and whatever holds it up, and one for a cycle among them.
    pub fn explain(&self, wants: &Wants, thread: ThreadToken) -> String {
        let chains: String =
            self.chains(wants, thread).take(SHOWN).map(|chain| self.describe(chain.links)).collect();
        chains + &self.name_cycle(wants.points.iter().copied().chain(self.schedule.unissued_signals(wants)))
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
            Some(&Link::Throttled(front)) => self.order.last_issued(front.slot()),
            Some(&Link::OnDevice(point)) if !self.order.is_finished(point) => {
                links.pop();
                point
            }
            _ => return,
        };
        loop {
            let slot = point.slot();
            let notes = self.order.waits(slot).iter().take_while(|note| note.position <= point.position());
            let mut awaited =
                notes.map(|note| (slot.at(note.position), note.dep.point.slot().at(note.event_at)));
            let wait = awaited.find(|&(_, event)| !self.order.is_finished(event));
            let first = wait.map_or(slot.at(self.order.finished().get(slot) + 1), |(waiter, _)| waiter);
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
            Link::Loading(point) => format!(
                "{} must first load its kernel, which may wait for the device; use `Runtime::load` beforehand",
                op(point)
            ),
            Link::OnThisThread(point) => {
                format!("{} cannot go on until this thread stops waiting", op(point))
            }
            Link::Cycle(point) => format!("{} was listed above: this is a cycle", op(point)),
            Link::Value(by, key, value) => {
                let (name, current) = self.schedule.describe_timeline(key).expect("something waits for it");
                let ending = match self.schedule.reach(key, value) {
                    Reach::Unsignalled => "and no signal for that has been submitted",
                    _ => "and the signal is to come from:",
                };
                let who = by.map_or("the host".into(), op);
                format!("{who} waits for {} to reach {value} (it is at {current}), {ending}", Quoted(name))
            }
        }
    }
}
