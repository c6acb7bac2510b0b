//! Takes operations in, and holds on the host those that cannot be issued yet.
//!
//! Only the first held operation of a stream waits for anything, and it is registered with just what it
//! waits for. A change therefore wakes the streams that it concerns and scans nothing. Ready work goes
//! through a queue, so chains of any length use constant stack.

use std::cmp::Reverse;

use super::clock::{Point, Slot};
use super::tracking::Tracked;
use super::{Engine, Kind, Label, Order, Outcome, Reach, Task, ThreadToken, Turn, Use, Why};
use crate::{Error, Result};

/// A stream with no held operations keeps room for at most this many.
const KEPT_ROOM: usize = 1024;

/// An operation that waits on the host.
pub(crate) struct Held {
    pub label: Label,
    pub uses: Vec<Use>,
    pub tracked: Tracked,
    pub order: Order,
    pub task: Task,
    pub outcome: Outcome,
    /// Why it will be skipped, if that is known already.
    pub failure: Option<Error>,
    /// How many of its timeline waits are registered, once it has come to the front.
    pub(super) open_gates: Option<usize>,
}

impl Engine {
    /// Refuses an operation that cannot be accepted. Nothing after this can refuse it.
    #[inline(always)]
    pub fn check(&self, slot: Slot, uses: &[Use], order: Option<&Order>) -> Result<()> {
        if self.failures.any_lost {
            self.check_device(self.streams[slot.index()].raw.device())?;
        }
        self.check_uses(uses)?;
        order.map_or(Ok(()), |order| self.check_signals(&order.signals))
    }

    /// Gives an operation its position and finds its hazards. `claim` or `hold` must follow.
    #[inline(always)]
    pub fn submit(&mut self, slot: Slot, uses: &[Use], tracked: &mut Tracked) -> Point {
        let stream = &mut self.streams[slot.index()];
        stream.submitted += 1;
        let point = slot.at(stream.submitted);
        self.counters.operations += 1;
        self.track(point, uses, tracked);
        point
    }

    /// Takes the stream's turn for the operation just submitted to an open stream, if it can be issued now.
    #[inline(always)]
    pub fn claim(&mut self, slot: Slot, tracked: &Tracked, turn: Turn) -> bool {
        let now = !tracked.gated && tracked.deps.0.iter().all(|dep| self.is_issued(dep.point));
        if now {
            self.streams[slot.index()].turn = turn;
        }
        now
    }

    /// Keeps the operation just submitted until it can be issued.
    pub fn hold(
        &mut self,
        point: Point,
        label: Label,
        uses: &[Use],
        mut tracked: Tracked,
        mut order: Order,
        task: Task,
    ) -> Outcome {
        let slot = point.slot();
        uses.iter().for_each(|used| self.retain_buffer(used.buffer));
        if tracked.gated {
            self.add_gates(uses, &mut order);
        }
        order.waits.iter().chain(&order.signals).for_each(|&(key, _)| self.retain_timeline(key));
        let lower_signals = self.add_signals(point, &order.signals);
        for (earlier, why) in
            order.after.iter().map(|&(earlier, _)| (earlier, Why::After)).chain(lower_signals)
        {
            if !self.follows(slot, earlier) {
                tracked.deps.add(earlier, why);
            }
        }
        if let Some(object) = task.object() {
            self.objects[object].1 += 1;
        }
        self.watch.background += usize::from(task.kind() == Kind::Defer);
        self.needs_attention = true;
        let outcome = Outcome::default();
        let stream = &mut self.streams[slot.index()];
        if uses.iter().any(|used| self.buffers[used.buffer].resident) {
            stream.last_resident_user = point.position();
        }
        stream.held.push_back(Held {
            label,
            uses: uses.to_vec(),
            tracked,
            order,
            task,
            outcome: outcome.clone(),
            failure: None,
            open_gates: None,
        });

        if stream.turn == Turn::Clear {
            self.advance(slot);
        }
        outcome
    }

    /// Submits an operation and holds it, all in one step. Whoever next issues ready work sends it to the driver.
    pub fn submit_held(
        &mut self,
        slot: Slot,
        label: Label,
        uses: &[Use],
        order: Order,
        task: Task,
    ) -> (Point, Outcome) {
        let mut tracked = Tracked::default();
        let point = self.submit(slot, uses, &mut tracked);
        (point, self.hold(point, label, uses, tracked, order, task))
    }

    /// Makes an operation wait for the promised buffers that it uses.
    fn add_gates(&mut self, uses: &[Use], order: &mut Order) {
        for used in uses.iter().filter(|used| !used.fulfils) {
            let Some(gate) = self.buffers[used.buffer].gate else { continue };
            if let Reach::Reached = self.reach(gate, 1) {
                self.buffers[used.buffer].gate = None;
                self.release_timeline(gate);
            } else if order.waits.last() != Some(&(gate, 1)) {
                order.waits.push((gate, 1));
            }
        }
    }

    /// Decides what the stream's next operation waits for. The stream is registered nowhere, except with
    /// timelines if it is `Gated`.
    pub(super) fn advance(&mut self, slot: Slot) {
        let turn = self.next_turn(slot);
        match turn {
            Turn::Behind(point) => {
                self.streams[point.slot().index()].followers.push(Reverse((point.position(), slot)));
                if matches!(self.turn(point.slot()), Turn::Gated | Turn::Behind(_)) {
                    self.suspect(slot);
                }
            }
            Turn::Gated => self.suspect(slot),
            Turn::Throttled => self.throttled_streams += 1,
            Turn::Ready => self.ready.push_back(slot),
            Turn::ReadyClosure => self.ready_closures.push_back(slot),
            _ => {}
        }
        self.streams[slot.index()].turn = turn;
        self.needs_attention = true;
        self.changed();
    }

    pub(super) fn suspect(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.streams[slot.index()].suspected, true) {
            self.suspects.push(slot);
        }
        self.needs_attention = true;
    }

    fn next_turn(&mut self, slot: Slot) -> Turn {
        let Some(held) = self.streams[slot.index()].held.front() else { return Turn::Clear };
        if held.open_gates.is_none() {
            self.open_gates(slot);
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
        if let Some(dep) = held.tracked.deps.0.iter().find(|dep| !self.is_issued(dep.point)) {
            return Turn::Behind(dep.point);
        }
        match held.task {
            _ if self.over_limit(slot).is_some() => Turn::Throttled,
            Task::Caller(thread) => Turn::Reserved(thread),
            Task::Defer(..) => Turn::ReadyClosure,
            _ => Turn::Ready,
        }
    }

    /// Wakes the streams that were behind positions which are now issued.
    pub(super) fn release_followers(&mut self, slot: Slot) {
        loop {
            let stream = &mut self.streams[slot.index()];
            match stream.followers.peek() {
                Some(&Reverse((position, follower))) if position <= stream.issued => {
                    stream.followers.pop();
                    self.advance(follower);
                }
                _ => return,
            }
        }
    }

    /// Takes an operation that any thread may issue, and its stream's turn.
    pub fn take_ready(&mut self) -> Option<(Slot, Held)> {
        // Only when all else is still, since a stream that is about to move needs no search.
        if self.ready.is_empty() {
            self.break_cycles();
        }
        let slot = self.ready.pop_front()?;
        Some((slot, self.take_front(slot, Turn::Issuing)))
    }

    /// Takes a deferred closure that can run, and its stream's turn.
    pub fn take_closure(&mut self, thread: ThreadToken) -> Option<(Slot, Held)> {
        let slot = self.ready_closures.pop_front()?;
        self.watch.background -= 1;
        Some((slot, self.take_front(slot, Turn::Running(thread))))
    }

    /// Whether the operation at `point`, which its caller issues, is ready.
    pub fn is_reserved_for(&self, point: Point) -> bool {
        let stream = &self.streams[point.slot().index()];
        matches!(stream.turn, Turn::Reserved(_)) && stream.issued + 1 == point.position()
    }

    /// The first held operation of a stream that has one.
    pub(super) fn front(&self, slot: Slot) -> &Held {
        &self.streams[slot.index()].held[0]
    }

    pub(super) fn front_mut(&mut self, slot: Slot) -> &mut Held {
        &mut self.streams[slot.index()].held[0]
    }

    #[inline]
    pub fn take_front(&mut self, slot: Slot, turn: Turn) -> Held {
        // Submitters wait while a stream is `Ready`, but not while it runs user code.
        self.changed();
        let stream = &mut self.streams[slot.index()];
        stream.turn = turn;
        // The memory of a burst goes with it (P3).
        if stream.held.len() == 1 {
            stream.held.shrink_to(KEPT_ROOM);
        }
        stream.held.pop_front().expect("a ready stream has a held operation")
    }

    /// Fails the operation at `point`, whose caller cannot wait for its turn any longer.
    pub fn cancel(&mut self, point: Point, error: Error) {
        self.supply(point, Err(error));
    }

    /// Gives the operation at `point`, which was held for its caller, its work. Any thread may then issue it.
    pub fn supply(&mut self, point: Point, work: Result<Task>) {
        let slot = point.slot();
        let stream = &mut self.streams[slot.index()];
        let index = stream.held.len() - 1 - (stream.submitted - point.position()) as usize;
        let held = &mut stream.held[index];
        held.task = work.unwrap_or_else(|error| {
            held.failure.get_or_insert(error);
            Task::Nothing
        });
        if index == 0 && matches!(stream.turn, Turn::Gated | Turn::Reserved(_)) {
            self.advance(slot);
        }
    }

    /// Fails the first held operation of a `Gated` stream.
    pub(super) fn fail_front(&mut self, slot: Slot, error: Error) {
        self.keep_cause(&error);
        self.front_mut(slot).failure = Some(error);
        self.advance(slot);
    }

    pub fn has_ready_work(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether as much is held on a stream as may be in flight on it.
    pub fn has_backlog(&self, slot: Slot) -> bool {
        self.streams[slot.index()].held.len() as u64 >= self.settings.max_in_flight
    }

    /// Whether some held operation will be issued without another signal.
    pub fn is_moving(&self) -> bool {
        self.streams.iter().any(|stream| !matches!(stream.turn, Turn::Clear | Turn::Gated | Turn::Behind(_)))
    }
}
