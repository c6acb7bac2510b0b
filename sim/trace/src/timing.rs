//! When each operation runs if all start as early as they may: what a picture of a program shows.

use std::sync::Arc;

use crate::checker::trace::{Node, Role};
use crate::checker::{Groups, Report};
use crate::program::limits::MAX_DRAWN;
use crate::program::{Error, Name, Program, Statement};

/// One run of one statement. Launches, copies and fills take time; nothing else does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timed {
    /// The statement's line.
    pub line: u32,
    /// Its stream, or `None` for the host.
    pub stream: Option<Name>,
    /// Whether it is a wait, as opposed to work.
    pub is_wait: bool,
    /// Whether it is a wait that no statement asks for, but the default stream or a graph adds.
    pub is_implied: bool,
    /// When its turn comes on its stream.
    pub start_ns: u64,
    /// When it ends.
    pub end_ns: u64,
    /// The index of the step before it on its stream.
    pub previous: Option<usize>,
    /// The index of the host's last step before it was submitted.
    pub submitted_after: Option<usize>,
    /// The index of the step that it waits for.
    pub waits_for: Option<usize>,
    /// Whether it is on the critical path: one chain of steps that accounts for the whole time.
    pub is_critical: bool,
}

/// A program's earliest schedule, with a free host and unlimited overlap between streams.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// Each step comes after all that it follows. Nothing behind a deadlock is here.
    pub steps: Vec<Timed>,
    /// When the last step ends.
    pub makespan_ns: u64,
    /// What [`Program::check`] finds.
    pub report: Report,
}

impl Program {
    /// The program's earliest schedule. Fails if it is unusable or has over [`MAX_DRAWN`] steps.
    #[doc(hidden)]
    pub fn timing(&self) -> Result<Timing, Error> {
        self.timing_grouped(None)
    }

    pub(crate) fn timing_grouped(&self, groups: Option<&Arc<Groups>>) -> Result<Timing, Error> {
        let (report, nodes) = self.trace(MAX_DRAWN, groups)?;
        let mut steps: Vec<Timed> = Vec::with_capacity(nodes.len());
        // For each step, the one whose end decided when it could end.
        let mut deciders = Vec::with_capacity(nodes.len());
        let mut last = None;
        for node in &nodes {
            let end = |step: Option<usize>| step.map_or(0, |step| steps[step].end_ns);
            let [previous, submitted_after] = node.after.map(|node| node.map(|node| node as usize));
            let waits_for =
                if node.role == Role::WaitForAll { last } else { node.source.map(|node| node as usize) };
            let decider =
                [waits_for, submitted_after, previous].into_iter().flatten().max_by_key(|&s| end(Some(s)));
            let end_ns = end(decider).saturating_add(self.duration_ns(node));
            if end_ns > end(last) {
                last = Some(steps.len());
            }
            let start_ns = end(previous).max(end(submitted_after));
            deciders.push(decider);
            steps.push(Timed {
                line: node.site,
                stream: node.stream,
                is_wait: node.role != Role::Work,
                is_implied: node.role == Role::Implied,
                start_ns,
                end_ns,
                previous,
                submitted_after: submitted_after.filter(|_| node.stream.is_some()),
                waits_for,
                is_critical: false,
            });
        }
        for step in std::iter::successors(last, |&step| deciders[step]) {
            steps[step].is_critical = true;
        }
        Ok(Timing { makespan_ns: last.map_or(0, |last| steps[last].end_ns), steps, report })
    }

    fn duration_ns(&self, node: &Node) -> u64 {
        match self.line(node.site) {
            _ if node.role != Role::Work || node.stream.is_none() => 0,
            Some(
                Statement::Launch { takes_ns, .. }
                | Statement::Copy { takes_ns, .. }
                | Statement::Fill { takes_ns, .. },
            ) => *takes_ns,
            _ => 0,
        }
    }
}
