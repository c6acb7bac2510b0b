//! What a run has shown so far. Nothing here counts as a driver call.

use std::fmt;
use std::io::Write;
use std::panic::Location;
use std::time::Duration;

use super::call::Driver;
use super::counts::Counts;
use super::schedule::Turn;
use crate::checker::{Kind, Severity};
use crate::program::Program;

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
    pub fn record_to(&self, mut sink: impl Write + Send + 'static) {
        self.shared.lock(None).witness.sink = Some(Box::new(move |statement, names| {
            sink.write_all(format!("{}\n", statement.display(names)).as_bytes()).ok().map(|()| 0)
        }));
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
