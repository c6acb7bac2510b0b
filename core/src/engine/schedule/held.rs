//! Holds on the host the operations that cannot be issued yet, and hands out each stream's turn.
//!
//! Only the first held operation of a stream waits for anything, and it is registered with just what it
//! waits for. A change therefore wakes the streams that it concerns and scans nothing. Ready work goes
//! through a queue, so chains of any length use constant stack.

use std::cmp::Reverse;

use super::{Held, Ready, Schedule, Turn};
use crate::engine::operation::{Kind, Outcome, Task};
use crate::engine::order::{Order, Point, Slot, Why};
use crate::sync::ThreadToken;
use crate::{Error, Result};

/// A stream with no held operations keeps room for at most this many.
const KEPT_ROOM: usize = 1024;

/// A stream's turn. Whoever has it alone issues there, until it is given to `pass_turn`.
#[must_use]
pub(crate) struct Claim(Slot);

impl Claim {
    #[inline]
    pub fn slot(&self) -> Slot {
        self.0
    }
}

/// Which ready operations a thread will issue.
#[derive(Clone, Copy)]
pub(crate) enum Share<'a> {
    /// Those that its own calls made ready.
    Own(ThreadToken),
    /// Those too that stand in the way of these operations.
    Needed(ThreadToken, &'a [Point]),
    /// Those that their own threads may never come back for, and all while a future or a callback could need one.
    Left,
}

impl Schedule {
    #[inline]
    pub fn turn(&self, slot: Slot) -> Turn {
        self.streams[slot.index()].turn
    }

    /// Asks for the epoch to rise when the operation now being issued on this stream is done.
    pub fn watch_turn(&mut self, slot: Slot) {
        self.streams[slot.index()].watched = true;
    }

    /// Takes the turn of a stream that has nothing held.
    #[inline(always)]
    pub fn claim(&mut self, slot: Slot, turn: Turn) -> Claim {
        self.streams[slot.index()].turn = turn;
        Claim(slot)
    }

    /// Gives up a stream's turn, once its operation is issued.
    #[inline(always)]
    pub fn pass_turn(&mut self, order: &Order, Claim(slot): Claim) {
        let stream = &mut self.streams[slot.index()];
        stream.turn = Turn::Clear;
        let (more, followed) = (!stream.held.is_empty(), !stream.followers.is_empty());
        if stream.watched {
            stream.watched = false;
            self.changed();
        }
        if more {
            self.advance(order, slot);
        }
        if followed {
            self.release_followers(order, slot);
        }
    }

    /// Keeps the operation at `point` until it can be issued.
    pub fn hold(&mut self, order: &Order, point: Point, mut held: Held) -> Outcome {
        let (slot, constraints, outcome) = (point.slot(), &held.constraints, held.outcome.clone());
        constraints.waits.iter().chain(&constraints.signals).for_each(|&(key, _)| self.retain_timeline(key));
        let lower_signals = self.add_signals(point, &constraints.signals);
        for (earlier, why) in
            constraints.after.iter().map(|&(earlier, _)| (earlier, Why::After)).chain(lower_signals)
        {
            if !order.follows(slot, earlier) {
                held.tracked.deps.add(earlier, why);
            }
        }
        self.watch.jobs += usize::from(held.task.kind() == Kind::Defer);
        self.needs_attention = true;
        self.streams[slot.index()].held.push_back(held);
        if self.turn(slot) == Turn::Clear {
            self.advance(order, slot);
        }
        outcome
    }

    /// The operation that must finish before another may be issued, if the stream is at its limit.
    pub fn over_limit(&self, order: &Order, slot: Slot) -> Option<Point> {
        order.over_limit(slot).filter(|_| self.streams[slot.index()].lost_after.is_none())
    }

    /// Decides what the stream's next operation waits for. The stream is registered nowhere, except with
    /// timelines if it is `Gated`.
    pub(super) fn advance(&mut self, order: &Order, slot: Slot) {
        let turn = self.next_turn(order, slot);
        let before = std::mem::replace(&mut self.streams[slot.index()].turn, turn);
        for (count, counted) in [(&mut self.throttled, Turn::Throttled), (&mut self.gated, Turn::Gated)] {
            *count = *count + usize::from(turn == counted) - usize::from(before == counted);
        }
        match turn {
            Turn::Behind(point) => {
                self.streams[point.slot().index()].followers.push(Reverse((point.position(), slot)));
                if matches!(self.turn(point.slot()), Turn::Gated | Turn::Behind(_)) {
                    self.suspect(slot);
                }
            }
            Turn::Gated => self.suspect(slot),

            Turn::Ready => {
                self.ready.push_back(Ready { slot, thread: None, left: before == Turn::Throttled })
            }
            Turn::ReadyClosure => self.ready_closures.push_back(slot),
            _ => {}
        }
        self.needs_attention = true;
        self.changed();
    }

    pub(super) fn suspect(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.streams[slot.index()].suspected, true) {
            self.suspects.push(slot);
        }
        self.needs_attention = true;
    }

    fn next_turn(&mut self, order: &Order, slot: Slot) -> Turn {
        let Some(held) = self.streams[slot.index()].held.front() else { return Turn::Clear };
        if held.open_gates.is_none() {
            self.open_gates(order, slot);
        }
        let held = self.front(slot);
        if held.open_gates != Some(0) {
            if held.failure.is_none() && self.streams[slot.index()].lost_after.is_none() {
                return Turn::Gated;
            }
            self.abandon_gates(slot);
        }
        // Even an operation that will be skipped keeps its place, so that failure spreads in program order.
        let held = self.front(slot);
        if let Some(dep) = held.tracked.deps.0.iter().find(|dep| !order.is_issued(dep.point)) {
            return Turn::Behind(dep.point);
        }
        match held.task {
            _ if self.over_limit(order, slot).is_some() => Turn::Throttled,
            Task::Caller(thread) => Turn::Reserved(thread),
            Task::Defer(..) | Task::Unloaded(..) => Turn::ReadyClosure,
            _ => Turn::Ready,
        }
    }

    /// Wakes the streams that were behind positions which are now issued.
    pub(super) fn release_followers(&mut self, order: &Order, slot: Slot) {
        loop {
            let stream = &mut self.streams[slot.index()];
            match stream.followers.peek() {
                Some(&Reverse((position, follower))) if order.is_issued(slot.at(position)) => {
                    stream.followers.pop();
                    self.advance(order, follower);
                }
                _ => return,
            }
        }
    }

    /// A stream whose wait may have closed a cycle.
    pub fn take_suspect(&mut self) -> Option<Slot> {
        self.suspects.pop().inspect(|slot| self.streams[slot.index()].suspected = false)
    }

    /// The stream whose first held operation an unissued `point` waits for in the end, unless that needs a signal
    /// which has not been submitted, or is in a cycle.
    pub fn first_in_line(&self, point: Point) -> Option<Slot> {
        let mut slot = point.slot();
        for _ in 0..self.streams.len() {
            slot = match self.turn(slot) {
                Turn::Behind(earlier) => earlier.slot(),
                Turn::Gated => self.open_waits(slot).next()?.2?.slot(),
                _ => return Some(slot),
            };
        }
        None
    }

    /// Notes which thread has made the newest ready operations so, and whether it did that in a drop.
    pub fn assign_ready(&mut self, thread: ThreadToken, left: bool) {
        for ready in self.ready.iter_mut().rev().take_while(|ready| ready.thread.is_none()) {
            // No thread answers for what the end of device work has set free.
            ready.thread = Some(if ready.left { ThreadToken::NOBODY } else { thread });
            ready.left |= left;
        }
    }

    /// Leaves all that is ready to a helper, since its threads may be stuck.
    pub fn leave_ready(&mut self) {
        self.ready.iter_mut().for_each(|ready| ready.left = true);
    }

    fn find_ready(&self, order: &Order, share: Share<'_>) -> Option<usize> {
        let find = |test: &dyn Fn(&Ready) -> bool| self.ready.iter().position(test);
        let own = |thread| find(&|ready| ready.thread.map_or(!ready.left, |other| other == thread));
        match share {
            _ if self.ready.is_empty() => None,
            Share::Own(thread) => own(thread),
            Share::Needed(thread, points) => own(thread).or_else(|| {
                let unissued = points.iter().filter(|&&point| !order.is_issued(point));
                let first = unissued
                    .filter_map(|&point| self.first_in_line(point))
                    .find(|&slot| self.turn(slot) == Turn::Ready)?;
                find(&|ready| ready.slot == first)
            }),
            Share::Left => find(&|ready| ready.left || self.has_background_work()),
        }
    }

    pub fn has_ready(&self, order: &Order, share: Share<'_>) -> bool {
        self.find_ready(order, share).is_some()
    }

    /// Takes a ready operation, and its stream's turn.
    pub fn take_ready(&mut self, order: &Order, share: Share<'_>) -> Option<(Claim, Held)> {
        let ready = self.ready.remove(self.find_ready(order, share)?)?;
        // This thread may stay in the driver, so the next call should see to the rest.
        self.needs_attention |= !self.ready.is_empty();
        Some(self.take_front(ready.slot, Turn::Issuing))
    }

    /// Takes a deferred closure that can run, or a launch whose kernel may be loaded, and its stream's turn.
    pub fn take_closure(&mut self, thread: ThreadToken, may_load: bool) -> Option<(Claim, Held)> {
        let can_run = |&slot: &Slot| may_load || !matches!(self.front(slot).task, Task::Unloaded(..));
        let slot = self.ready_closures.remove(self.ready_closures.iter().position(can_run)?)?;
        self.watch.jobs -= 1;
        Some(self.take_front(slot, Turn::Running(thread)))
    }

    /// Whether the operation at `point`, which its caller issues, is ready.
    pub fn is_reserved_for(&self, order: &Order, point: Point) -> bool {
        let stream = &self.streams[point.slot().index()];
        matches!(stream.turn, Turn::Reserved(_)) && order.next_to_issue(point.slot()) == point
    }

    /// The first held operation of a stream that has one.
    pub(super) fn front(&self, slot: Slot) -> &Held {
        &self.streams[slot.index()].held[0]
    }

    pub(super) fn front_mut(&mut self, slot: Slot) -> &mut Held {
        &mut self.streams[slot.index()].held[0]
    }

    #[inline]
    pub fn take_front(&mut self, slot: Slot, turn: Turn) -> (Claim, Held) {
        // Submitters wait while a stream is `Ready`, but not while it runs user code.
        self.changed();
        let stream = &mut self.streams[slot.index()];
        stream.turn = turn;
        // The memory of a burst goes with it (P3).
        if stream.held.len() == 1 {
            stream.held.shrink_to(KEPT_ROOM);
        }
        (Claim(slot), stream.held.pop_front().expect("a ready stream has a held operation"))
    }

    /// Gives the operation at `point`, which was held for its caller, its work. Any thread may then issue it.
    pub fn supply(&mut self, order: &Order, point: Point, work: Result<Task>) {
        let slot = point.slot();
        let stream = &mut self.streams[slot.index()];
        let index =
            stream.held.len() - 1 - (order.last_submitted(slot).position() - point.position()) as usize;
        let held = &mut stream.held[index];
        held.task = work.unwrap_or_else(|error| {
            held.failure.get_or_insert(error);
            Task::Nothing
        });
        if index == 0 && matches!(stream.turn, Turn::Gated | Turn::Reserved(_)) {
            self.advance(order, slot);
        }
    }

    /// Fails the first held operation of a `Gated` stream.
    pub fn fail_front(&mut self, order: &Order, slot: Slot, error: Error) {
        self.keep_cause(&error);
        self.front_mut(slot).failure = Some(error);
        self.advance(order, slot);
    }

    /// Whether as much is held on a stream as may be in flight on it.
    pub fn has_backlog(&self, order: &Order, slot: Slot) -> bool {
        self.streams[slot.index()].held.len() as u64 >= order.max_in_flight()
    }

    /// Whether some held operation will be issued without another signal.
    pub fn is_moving(&self) -> bool {
        self.streams.iter().any(|stream| !matches!(stream.turn, Turn::Clear | Turn::Gated | Turn::Behind(_)))
    }

    /// A stream's held operations, in order.
    pub fn held(&self, slot: Slot) -> &std::collections::VecDeque<Held> {
        &self.streams[slot.index()].held
    }

    pub(super) fn check_turns(&self, order: &Order) {
        let count = |turn| self.streams.iter().filter(|stream| stream.turn == turn).count();
        let counted = [self.throttled, self.gated, self.ready.len(), self.ready_closures.len()];
        assert_eq!(counted, [Turn::Throttled, Turn::Gated, Turn::Ready, Turn::ReadyClosure].map(count));
        for (slot, stream) in order.slots().zip(&self.streams) {
            let taken = usize::from(matches!(stream.turn, Turn::Issuing | Turn::Running(_)));
            let unissued = order.last_submitted(slot).position() - order.last_issued(slot).position();
            assert_eq!(unissued, (stream.held.len() + taken) as u64, "an unissued operation is nowhere");
            match stream.turn {
                Turn::Clear => assert!(stream.held.is_empty(), "held work waits for nothing"),
                Turn::Throttled => {
                    assert!(self.over_limit(order, slot).is_some(), "a stream with room is throttled")
                }
                Turn::Gated => {
                    assert!(self.open_waits(slot).next().is_some(), "a gated stream has all its signals")
                }
                Turn::Behind(point) => {
                    let mut followers = self.streams[point.slot().index()].followers.iter();
                    assert!(
                        !order.is_issued(point) && followers.any(|entry| entry.0 == (point.position(), slot))
                    );
                }
                _ => {}
            }
        }
    }
}
