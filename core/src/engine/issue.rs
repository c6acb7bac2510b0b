//! Chooses the waits and the event of the operation whose turn it is, and notes how its issue went.
//!
//! A wait is sent only if nothing else implies it (P7): not the stream's clock, not another wait of the same
//! operation, and not a completion that the host has seen.

use smallvec::SmallVec;

use super::clock::{Point, Slot};
use super::marks::LONGEST_PERIOD;
use super::streams::WaitNote;
use super::tracking::Tracked;
use super::{Dep, Engine, Held, HostBlock, Kind, Label, MarkKey, Object, Repeatable, Task, Turn, Use};
use crate::Error;
use crate::backend::{Piece, RawEvent, RawStream, Record};

/// What to send to the driver around one operation's work.
pub(crate) struct Plan {
    pub point: Point,
    pub stream: RawStream,
    pub waits: SmallVec<[RawEvent; 4]>,
    pub record: Record,
    /// The work must not run, for this reason. The waits still go out: later operations count on them.
    pub skip: Option<Error>,
    /// The device is lost, so nothing goes out.
    pub silent: bool,
    kind: Kind,
    /// The host is likely to wait for the event.
    for_host: bool,
    pinned: SmallVec<[MarkKey; 4]>,
    spare: Option<MarkKey>,
}

impl Plan {
    #[inline]
    pub fn new(kind: Kind) -> Self {
        Self {
            point: Point::default(),
            stream: RawStream::new(0, 0),
            waits: SmallVec::new(),
            record: Record::No,
            skip: None,
            silent: false,
            kind,
            for_host: false,
            pinned: SmallVec::new(),
            spare: None,
        }
    }

    /// Whether an error from the work is the driver's word. A closure may pass on one from any device.
    pub fn is_drivers_own(&self) -> bool {
        !matches!(self.kind, Kind::Run | Kind::Defer)
    }
}

/// How an issue went.
#[derive(Default)]
pub(crate) struct Issued {
    pub event: Option<RawEvent>,
    pub failure: Option<Error>,
}

impl Engine {
    /// A stream that needs an event before the next operation on `slot` can be planned.
    pub fn missing_mark(&mut self, slot: Slot, tracked: &Tracked, may_block: bool) -> Option<Slot> {
        if self.streams[slot.index()].lost_after.is_some() {
            return None;
        }
        let mut waits = false;
        for dep in tracked.deps.0.iter().filter(|dep| !self.follows(slot, dep.point)) {
            if self.lacks_mark(dep.point) {
                return Some(dep.point.slot());
            }
            waits = true;
        }
        // An event recorded late would come behind an operation that blocks, or behind a wait for one, and
        // its consumer may be the very thing that the blocked operation needs.
        if !self.blocking.is_empty() {
            self.blocking.forget(&self.finished);
        }
        let blocks = may_block || waits && !self.blocking.is_empty();
        (blocks && self.lacks_mark(self.last_issued(slot))).then_some(slot)
    }

    /// Plans the next operation on `slot`, in place of a new plan. No mark is missing, and `finish` must follow.
    #[inline(always)]
    pub fn plan(&mut self, plan: &mut Plan, slot: Slot, label: &Label, uses: &[Use], tracked: &Tracked) {
        let stream = &mut self.streams[slot.index()];
        stream.labels.push(stream.issued + 1, self.finished.get(slot), label);
        (plan.point, plan.stream) = (slot.at(stream.issued + 1), stream.raw);
        let kind = plan.kind;
        if self.poisoned_buffers > 0 || self.failures.any_lost {
            plan.skip = self.inherited_failure(slot, uses);
            plan.silent = self.streams[slot.index()].lost_after.is_some();
            if plan.silent {
                return;
            }
        }
        if !tracked.deps.0.is_empty() {
            self.choose_waits(plan, &tracked.deps.0);
        }
        if label.may_block {
            self.blocking.add(plan.point);
        }
        // The host will wait for a download, and should not have to wait for what comes after it too.
        let likely_wanted = tracked.shared_write || matches!(kind, Kind::Copy | Kind::Upload);
        if self.wants_mark(plan.point, likely_wanted) || kind == Kind::Download {
            self.demand_mark(plan);
            plan.for_host = kind == Kind::Download;
        }
    }

    /// Adds what only a held operation can have to its plan.
    pub fn plan_held(&mut self, plan: &mut Plan, held: &Held) {
        plan.skip =
            held.failure.clone().or_else(|| self.first_failure(&held.order.after)).or(plan.skip.take());
        let signals = !held.order.signals.is_empty() && self.live_streams > 1;
        let watched = self.is_watched_between(self.last_issued(plan.point.slot()), plan.point.position());
        plan.for_host |= watched || !held.order.signals.is_empty();
        if !plan.silent && plan.record == Record::No && (signals || watched) {
            self.demand_mark(plan);
        }
    }

    #[inline(never)]
    fn demand_mark(&mut self, plan: &mut Plan) {
        (plan.record, plan.spare) = self.take_spare(plan.stream.device() as usize);
    }

    #[inline(never)]
    fn choose_waits(&mut self, plan: &mut Plan, deps: &[Dep]) {
        let slot = plan.point.slot();
        let mark_for = |dep: &Dep| self.mark_for(dep.point).expect("missing marks were recorded");
        if let [dep] = deps {
            if !self.follows(slot, dep.point) {
                self.add_wait(plan, dep, mark_for(dep));
            }
            return;
        }
        let mut needed: SmallVec<[(&Dep, (u64, MarkKey)); 4]> = SmallVec::new();
        for dep in deps.iter().filter(|dep| !self.follows(slot, dep.point)) {
            needed.push((dep, mark_for(dep)));
        }
        // No two marks follow each other, so one that is left out is followed by one that stays.
        for &(dep, mark @ (position, key)) in &needed {
            let event = dep.point.slot().at(position);
            if !needed.iter().any(|&(_, (_, other))| other != key && self.vouches(other, slot, event)) {
                self.add_wait(plan, dep, mark);
            }
        }
    }

    #[inline(always)]
    fn add_wait(&mut self, plan: &mut Plan, dep: &Dep, (position, key): (u64, MarkKey)) {
        if position > dep.point.position() {
            self.streams[dep.point.slot().index()].calm = 0;
        }
        plan.waits.push(self.pin(key));
        plan.pinned.push(key);
        let note = WaitNote { position: plan.point.position(), event_at: position, dep: *dep };
        self.streams[plan.point.slot().index()].waits.push_back(note);
        self.counters.waits += 1;
    }

    /// The operation is issued. Returns its failure, if it has one. `pass_turn` must follow.
    #[inline(always)]
    pub fn finish(&mut self, plan: &Plan, label: &Label, uses: &[Use], issued: Issued) -> Option<Error> {
        let slot = plan.point.slot();
        // Only now, because an event recorded meanwhile may have come before the waits.
        if !plan.pinned.is_empty() {
            self.follow_waits(plan);
        }
        let stream = &mut self.streams[slot.index()];
        stream.issued = plan.point.position();
        stream.clock.raise(plan.point);
        if plan.record != Record::No {
            self.keep_event(plan, issued.event);
        }
        if plan.point.position().is_multiple_of(LONGEST_PERIOD) {
            self.polls_due.push(slot);
            self.needs_attention = true;
        }
        let healthy = issued.failure.is_none() && self.poisoned_buffers == 0 && self.devices.len() == 1;
        let failure = if healthy && !self.failures.any_lost {
            None
        } else {
            self.spread_outcome(plan.point, label, uses, issued.failure)
        };
        match plan.kind {
            _ if failure.is_some() => self.counters.failed += 1,
            Kind::Launch | Kind::Graph => self.counters.launches += 1,
            Kind::Copy | Kind::Upload | Kind::Download => self.counters.copies += 1,
            Kind::Fill => self.counters.fills += 1,
            Kind::Nothing | Kind::Timestamp | Kind::Run | Kind::Defer => {}
        }
        failure
    }

    #[inline(never)]
    fn follow_waits(&mut self, plan: &Plan) {
        for &key in &plan.pinned {
            self.follow_mark(plan.point.slot(), key);
            self.unpin(key);
        }
    }

    #[inline(never)]
    fn keep_event(&mut self, plan: &Plan, event: Option<RawEvent>) {
        let Some(key) = self.store_event(plan.spare, event) else { return };
        let slot = plan.point.slot();
        self.marks[key].clock.assign(&self.streams[slot.index()].clock);
        self.publish(key, plan.point, plan.for_host);
        self.thin_marks(slot);
    }

    /// Takes over what is left of an issued task: host memory in transit, or a timestamp.
    pub fn keep_remains(&mut self, plan: &Plan, task: Task) {
        match task {
            Task::Transfer { host, .. } if plan.skip.is_some() => self.give_back_host(host),
            Task::Transfer { host, claim, .. } => {
                self.counters.pageable_copies += u64::from(matches!(host, HostBlock::Pageable(_)));
                let lent = (plan.point.position(), host, claim);
                self.streams[plan.point.slot().index()].lent_host.push_back(lent);
            }
            Task::Plain(Repeatable::Copies(pieces)) if plan.skip.is_none() => {
                self.counters.pageable_copies += u64::from(pieces.iter().any(Piece::is_pageable));
            }
            Task::Timestamp(key, event) => self.objects[key].0 = event.map(Object::Event),
            _ => {}
        }
    }

    /// Lets go of all that a held operation referred to, now that it is issued.
    pub fn finish_held(&mut self, point: Point, held: &Held, failure: Option<Error>) {
        self.note_sources(point, &held.order);
        for &(key, value) in &held.order.signals {
            match &failure {
                None => self.signal_issued(key, value, point),
                Some(error) => self.signal_failed(key, value, error),
            }
        }
        if let Some(error) = failure {
            held.outcome.get_or_init(|| error);
        }
        held.order.waits.iter().chain(&held.order.signals).for_each(|&(key, _)| self.release_timeline(key));
        held.uses.iter().for_each(|used| self.release_buffer(used.buffer));
        self.changed();
    }

    /// Gives up the stream's turn.
    #[inline(always)]
    pub fn pass_turn(&mut self, slot: Slot) {
        let stream = &mut self.streams[slot.index()];
        stream.turn = Turn::Clear;
        let (watched, lost, more) = (stream.watched, stream.lost_after.is_some(), !stream.held.is_empty());
        let followed = !stream.followers.is_empty();
        if watched {
            stream.watched = false;
            self.changed();
        }
        if lost {
            self.retire_through(self.last_issued(slot));
        }
        if more {
            self.advance(slot);
        }
        if followed {
            self.release_followers(slot);
        }
    }
}
