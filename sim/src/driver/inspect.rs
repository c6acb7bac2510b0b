//! What a run has shown so far. Nothing here counts as a driver call.

use std::fmt;
use std::io::Write;
use std::panic::Location;
use std::time::Duration;

use super::Driver;
use super::schedule::Turn;
use crate::checker::{Kind, Severity};
use crate::program::Program;

/// How many calls of each kind were made, and how many objects exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Calls of every kind, refused ones too. One command of a runtime's is one call.
    pub calls: u64,
    /// Launches of kernels and graphs.
    pub launches: u64,
    /// Copies.
    pub copies: u64,
    /// Fills.
    pub fills: u64,
    /// Records of events.
    pub records: u64,
    /// Waits of a stream for an event.
    pub waits: u64,
    /// Queries of events and streams.
    pub queries: u64,
    /// Waits of the host.
    pub syncs: u64,
    /// Allocations of device and pinned memory.
    pub allocations: u64,
    /// Releases of device and pinned memory.
    pub frees: u64,
    /// Calls that a [`Quirk`](crate::Quirk) has made wait for the device.
    pub held_up_calls: u64,
    /// Faults that have struck.
    pub faults: u64,
    /// Calls refused for a bad handle or value.
    pub invalid_calls: u64,
    /// Calls made after the exit began.
    pub calls_after_exit: u64,
    /// Statements that the checker could not use, or that could not be written.
    pub unchecked: u64,
    /// Streams that exist, apart from default streams.
    pub live_streams: u64,
    /// Events that exist.
    pub live_events: u64,
    /// Allocations of device memory that exist.
    pub live_allocations: u64,
    /// Allocations of pinned memory that exist.
    pub live_pinned: u64,
    /// Graphs that exist.
    pub live_graphs: u64,
    /// Graphs that step scopes have built.
    pub graphs_built: u64,
    /// Nodes that they have changed in place.
    pub graph_updates: u64,
    /// Bytes allocated, over all devices.
    pub device_bytes: u64,
    /// Commands that have not finished.
    pub pending: u64,
}

/// A finding of the checker. It prints with the source lines involved and a suggested fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnosis {
    kind: Kind,
    locations: Vec<&'static Location<'static>>,
    text: String,
}

impl Diagnosis {
    /// The rule that was broken.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The calls involved, apart from those that a runtime made on its own.
    pub fn locations(&self) -> &[&'static Location<'static>] {
        &self.locations
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]: {}", self.kind.severity(), self.kind, self.text)
    }
}

/// Looking at the run.
impl Driver {
    /// The errors and warnings if the program ended here.
    pub fn findings(&self) -> Vec<Diagnosis> {
        self.diagnose(false, false)
    }

    /// The errors if the program ended here. They hold for every schedule that gives the host's queries
    /// the same answers.
    pub fn errors(&self) -> Vec<Diagnosis> {
        self.diagnose(true, false)
    }

    /// `is_last` uses the checker up, which saves copying it.
    pub(crate) fn diagnose(&self, only_errors: bool, is_last: bool) -> Vec<Diagnosis> {
        let witness = &mut self.shared.lock(None).witness;
        let checker = if is_last { witness.checker.take() } else { witness.checker.clone() };
        let Some(report) = checker.map(|checker| checker.finish()) else { return Vec::new() };
        let location = |site: u32| (site as usize).checked_sub(1).map(|index| witness.sites[index]);
        let describe = |site| location(site).map_or("the runtime".into(), Location::to_string);
        let diagnoses = report.findings().iter().filter_map(|finding| {
            let (kind, is_error) = (finding.kind(), finding.kind().severity() == Severity::Error);
            let locations: Vec<_> = finding.sites().iter().filter_map(|&site| location(site)).collect();
            (is_error || !(only_errors || locations.is_empty())).then(|| Diagnosis {
                kind,
                locations,
                text: finding.explain(&witness.names, &describe).to_string(),
            })
        });
        diagnoses.collect()
    }

    /// The calls made and the objects that exist.
    pub fn counts(&self) -> Counts {
        let state = self.shared.lock(None);
        let default_streams = state.devices.iter().filter(|device| device.legacy.is_some()).count();
        Counts {
            faults: state.faults.struck,
            unchecked: state.witness.unchecked,
            live_streams: (state.streams.live() - default_streams) as u64,
            live_events: state.events.live() as u64,
            live_allocations: state.allocations.live() as u64 - state.counts.live_pinned,
            live_graphs: (state.graphs.live() + state.chains.len()) as u64,
            device_bytes: state
                .devices
                .iter()
                .map(|device| device.used_bytes as u64)
                .fold(0, u64::saturating_add),
            pending: state.queue.nodes.len() as u64,
            ..state.counts
        }
    }

    /// The run so far as a `.tide` program, if [`Builder::record`](super::Builder::record) was set.
    pub fn program(&self) -> Option<Program> {
        let witness = &self.shared.lock(None).witness;
        Some(Program::new(witness.names.clone(), witness.recorded.clone()?))
    }

    /// Writes each later call to `sink` as a line of a `.tide` program, with one write for each line.
    /// The sink must not call the driver.
    pub fn record_to(&self, sink: impl Write + Send + 'static) {
        self.shared.lock(None).witness.sink = Some(Box::new(sink));
    }

    /// A fingerprint of the calls so far, and of the order and times in which their work ran.
    pub fn trace(&self) -> u64 {
        self.shared.lock(None).witness.trace()
    }

    /// The host's virtual time. It moves only when work finishes or a wait times out.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.shared.lock(None).queue.now_ns)
    }

    /// The virtual time at which the last finished command ended.
    pub fn makespan(&self) -> Duration {
        Duration::from_nanos(self.shared.lock(None).queue.last_finish_ns)
    }

    /// Runs all the work that can run, and says whether that was all of it. The host has not waited for
    /// that work, as far as the checker is concerned.
    pub fn settle(&self) -> bool {
        let mut call = self.shared.lock(None);
        call.take_turn(Turn::Drain);
        call.queue.nodes.is_empty()
    }
}
