//! Finds ordering bugs from happens-before, so that no verdict depends on a lucky schedule.
//!
//! [`Program::check`](crate::program::Program::check) checks a whole program. A [`Checker`] takes one
//! statement at a time, and its memory is bounded by the live objects and the work that the host has not
//! waited for.
//!
//! The checker trusts declared accesses, and shares no ordering logic with the engine.

mod calls;
mod capture;
mod clock;
mod collect;
mod collective;
mod deadlock;
mod explain;
mod finding;
mod flags;
mod gather;
mod legacy;
mod machine;
mod memory;
mod op;
mod order;
mod passes;
mod replay;
mod scope;
mod spans;
#[cfg(test)]
mod tests;
mod threads;
mod timeline;
pub(crate) mod trace;
mod verdicts;

use std::collections::BTreeSet;

use slotmap::SlotMap;

#[doc(hidden)]
pub use self::explain::Dialect;
pub use self::explain::Explanation;
pub(crate) use self::finding::Cause;
pub use self::finding::{Access, Finding, Kind, MAX_FINDINGS_PER_KIND, Party, Report, Severity, Site};
pub(crate) use self::gather::Groups;
use self::op::{CollectiveKey, EventKey, GraphKey, StreamKey};
pub use self::scope::Invalid;
use crate::capture::Captures;
use crate::program::{Name, Statement, StreamKind};

/// Checks statements in the order that a host submits them.
///
/// ```
/// use tidelock_trace::checker::{Checker, Kind};
/// use tidelock_trace::program::{Name, Names, Region, Statement};
///
/// let mut names = Names::new();
/// let x = names.acquire("x");
/// let mut checker = Checker::new();
/// checker.feed(1, &Statement::Alloc { name: x, size: 64, on: None })?;
/// checker.feed(2, &Statement::Fill { stream: Name::LEGACY, label: None, region: Region::whole(x), takes_ns: 1 })?;
/// checker.feed(3, &Statement::Free { buffer: x, on: None })?;
/// assert_eq!(checker.finish().findings()[0].kind(), Kind::UseAfterFree);
/// # Ok::<(), tidelock_trace::checker::Invalid>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checker {
    machine: machine::Machine,
    scope: scope::Scope,
    events: SlotMap<EventKey, calls::Event>,
    graphs: SlotMap<GraphKey, capture::Graph>,
    collectives: SlotMap<CollectiveKey, collective::Collective>,
    captures: Captures<StreamKey, GraphKey>,
    rounds: collective::Rounds,
    /// Each device, and another whose memory its kernels may touch.
    peers: BTreeSet<(u32, u32)>,
    exit: Option<Site>,
    judges_waits: bool,
    /// The destroyed objects that the current statement names.
    destroyed_names: Vec<(Name, Site)>,
    timelines_declared: u64,
    /// The late signals of an earlier pass over the same program.
    foreseen: BTreeSet<(u64, u64)>,
    /// Steps run beyond one for each statement, which count towards a program's limit.
    extra_steps: u64,
    collect_at: usize,
    /// How many entries all clocks had at the last collection.
    clock_entries: usize,
}

impl Default for Checker {
    fn default() -> Self {
        Self::new()
    }
}

impl Checker {
    /// A checker that knows only [`Name::LEGACY`].
    pub fn new() -> Self {
        let mut machine = machine::Machine::default();
        let mut scope = scope::Scope::default();
        scope.bind(
            Name::LEGACY,
            scope::Object::Stream(machine.new_stream(Name::LEGACY, StreamKind::Legacy, 0)),
            0,
        );
        Self {
            machine,
            scope,
            events: SlotMap::with_key(),
            graphs: SlotMap::with_key(),
            collectives: SlotMap::with_key(),
            captures: Captures::default(),
            rounds: collective::Rounds::default(),
            peers: BTreeSet::new(),
            exit: None,
            judges_waits: true,
            destroyed_names: Vec::new(),
            timelines_declared: 0,
            foreseen: BTreeSet::new(),
            extra_steps: 0,
            collect_at: collect::LEAST_GARBAGE,
            clock_entries: 0,
        }
    }

    /// Leaves out [`Kind::RedundantWait`], which takes a few bytes for each site of a `wait`.
    #[must_use]
    pub fn without_redundant_waits(mut self) -> Self {
        self.judges_waits = false;
        self
    }

    /// Checks the next statement. Statements with one `site` count as one line in a loop.
    pub fn feed(&mut self, site: Site, statement: &Statement) -> Result<(), Invalid> {
        let after_exit = self.exit.filter(|_| self.calls_driver(statement));
        let was_stuck = self.is_stuck();
        self.destroyed_names.clear();
        self.call(site, statement)?;
        // The wait that the host gets stuck in is not itself behind the deadlock.
        self.machine.findings.muted = was_stuck;
        while let Some((name, destroyed)) = self.destroyed_names.pop() {
            self.report_destroyed(name, site, destroyed);
        }
        if let Some(exit) = after_exit {
            self.machine.findings.flag(finding::Cause::CallAfterExit { exit }, None, site);
        }
        self.machine.findings.muted = self.is_stuck();
        self.collect_if_due();
        Ok(())
    }

    /// The findings so far, in the order found. Deadlocks and redundant waits come only with
    /// [`Checker::finish`].
    pub fn findings(&self) -> &[Finding] {
        self.machine.findings.list()
    }

    /// Whether the host is in a wait that can never end. Later statements are not checked, and
    /// serve only to tell a cycle from a missing signal.
    pub fn is_stuck(&self) -> bool {
        self.machine.stuck.is_some()
    }

    /// Ends the program. A stream that is still blocked is deadlocked.
    pub fn finish(mut self) -> Report {
        self.conclude();
        self.machine.findings.into_report()
    }

    fn conclude(&mut self) {
        if !self.is_stuck() {
            self.machine.stop_foreseeing();
            self.report_open_captures();
        }
        let machine = &mut self.machine;
        machine.findings.muted = false;
        let deadlocked = machine.stuck.is_some() || machine.blocked > 0;
        if deadlocked {
            machine.report_deadlocks();
            machine.trace_blocked();
        }
        // Collectives that do deadlock have their finding.
        if !deadlocked {
            self.rounds.report(&mut machine.findings);
        }
        machine.order.verdicts.report(deadlocked, &mut machine.findings);
    }
}
