//! Finds the host's needless waits by trial: it takes one line's waits out of the run, and checks the rest again.
//!
//! A recorded run shows neither all that kernels touch nor what the host does after a wait. So a kernel is taken to
//! touch the whole of each of its buffers, and the host to need all work that it could possibly observe.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Origin;
use crate::checker::{Cause, Finding, Groups, Kind, Party, Report, Site};
use crate::program::{Mode, Name, Program, Region, Statement};

/// How many statements all the trials may check between them. Lines are tried from the most frequent down.
const BUDGET: usize = 4_000_000;

/// The waits from one line of source.
#[derive(Default)]
struct Candidate {
    /// Each one's place among the statements, and the streams with work that the host may look at afterwards.
    waits: BTreeMap<usize, BTreeSet<Name>>,
    /// How many operations are submitted straight after them.
    held: u64,
    /// How many of them have any.
    holding: u64,
    is_needed: bool,
}

pub(super) fn find(program: &Program, origins: &[Origin], groups: &Arc<Groups>) -> Vec<Finding> {
    let mut candidates: Vec<_> = candidates(program, origins, groups).into_iter().collect();
    candidates.retain(|(_, candidate)| !candidate.is_needed && candidate.held > 0);
    candidates.sort_by_key(|(_, candidate)| std::cmp::Reverse(candidate.waits.len()));
    candidates.truncate((BUDGET / program.statements.len().max(1)).saturating_sub(1));
    if candidates.is_empty() {
        return Vec::new();
    }
    let program = &widened(program);
    let Ok(mut before) = without(program, &BTreeMap::new()).timing_grouped(Some(groups)) else {
        return Vec::new();
    };
    // Each trial keeps the changes before it, so all the advice can be taken together.
    let (mut changed, mut findings) = (BTreeMap::new(), Vec::new());
    for (site, Candidate { waits, held, holding, .. }) in candidates {
        let (count, is_too_wide) = (waits.len() as u64, waits.values().any(|streams| !streams.is_empty()));
        let mut trial = changed.clone();
        trial.extend(waits);
        let Ok(after) = without(program, &trial).timing_grouped(Some(groups)) else { continue };
        // With no overlap to gain, only a loop is worth a warning: it keeps the host from running ahead.
        let gains = after.makespan_ns < before.makespan_ns || (holding > 1 && !is_too_wide);
        if gains && !is_worse(&after.report, &before.report) {
            let cause = Cause::Needless {
                is_too_wide,
                held,
                with_ns: before.makespan_ns,
                without_ns: after.makespan_ns,
            };
            let mut finding = Finding::new(cause, None, vec![Party::at(site)]);
            finding.count = count;
            findings.push(finding);
            (changed, before) = (trial, after);
        }
    }
    findings
}

fn is_worse(after: &Report, before: &Report) -> bool {
    let count = |report: &Report, kind| -> u64 {
        report.findings().iter().filter(|finding| finding.kind() == kind).map(Finding::count).sum()
    };
    Kind::ALL.iter().any(|&kind| kind != Kind::RedundantWait && count(after, kind) > count(before, kind))
}

fn candidates(program: &Program, origins: &[Origin], groups: &Groups) -> BTreeMap<Site, Candidate> {
    let mut all = BTreeMap::<Site, Candidate>::new();
    let (mut on_host, mut observable) = (FxHashSet::default(), BTreeSet::new());
    let mut devices = FxHashMap::default();
    // The last wait, until another, and whether the host has asked about progress since the one before.
    let (mut last, mut has_asked, mut is_holding) = (None, false, false);
    for (index, (statement, &line)) in program.statements.iter().zip(&program.numbers).enumerate() {
        let stream = match *statement {
            Statement::Pinned { name, .. } => {
                on_host.insert(name);
                continue;
            }
            Statement::Stream { name, device, .. } => {
                devices.insert(name, device);
                continue;
            }
            Statement::Query { .. } | Statement::Notify(_) => {
                has_asked = true;
                last.into_iter().for_each(|site| all.entry(site).or_default().is_needed = true);
                continue;
            }
            Statement::Sync(_) | Statement::SyncAll | Statement::SyncDevice(_) => {
                let waited = match *statement {
                    Statement::Sync(name) => Some(name),
                    _ => None,
                };
                last = origins[line as usize - 1].only_waits.then(|| groups.lines[line as usize - 1]);
                if let Some(site) = last {
                    let candidate = all.entry(site).or_default();
                    candidate.is_needed |= has_asked || (waited.is_some() && !observable.is_empty());
                    candidate.waits.insert(index, observable.clone());
                }
                match (statement, waited) {
                    (Statement::SyncAll, _) => observable.clear(),
                    (Statement::SyncDevice(device), _) => {
                        observable.retain(|stream| devices.get(stream).unwrap_or(&0) != device)
                    }
                    (_, Some(stream)) => _ = observable.remove(&stream),
                    _ => {}
                }
                (has_asked, is_holding) = (false, false);
                continue;
            }
            Statement::Launch { stream, .. }
            | Statement::Copy { stream, .. }
            | Statement::Fill { stream, .. }
            | Statement::Callback { stream, .. }
            | Statement::Replay { stream, .. }
            | Statement::Post { stream: Some(stream), .. } => stream,
            _ => continue,
        };
        let is_unknown = match statement {
            Statement::Launch { accesses, .. } => {
                accesses.is_empty() || accesses.iter().any(|access| access.0 == Mode::Use)
            }
            Statement::Copy { .. } | Statement::Fill { .. } => false,
            _ => true,
        };
        if is_unknown || statement.regions().any(|region| on_host.contains(&region.name())) {
            observable.insert(stream);
        }
        if let Some(candidate) = last.and_then(|site| all.get_mut(&site)) {
            // Work of unknown reach may depend on anything before it.
            candidate.is_needed |= is_unknown;
            candidate.held += 1;
            candidate.holding += u64::from(!std::mem::replace(&mut is_holding, true));
        }
    }
    all
}

/// The run with each kernel touching the whole of its buffers.
fn widened(program: &Program) -> Program {
    let mut wide = program.clone();
    for statement in &mut wide.statements {
        if let Statement::Launch { accesses, .. } | Statement::Amend { accesses, .. } = statement {
            for (mode, region) in &mut *accesses {
                (*mode, *region) =
                    (if *mode == Mode::Use { Mode::Write } else { *mode }, Region::whole(region.name()));
            }
            accesses.dedup();
        }
    }
    wide
}

/// The run with each of `waits` cut down to a wait for its streams.
fn without(program: &Program, waits: &BTreeMap<usize, BTreeSet<Name>>) -> Program {
    let mut trial = Program::new(program.names.clone(), Vec::new());
    for (index, (statement, &line)) in program.statements.iter().zip(&program.numbers).enumerate() {
        match waits.get(&index) {
            Some(streams) => trial.statements.extend(streams.iter().copied().map(Statement::Sync)),
            None => trial.statements.push(statement.clone()),
        }
        trial.numbers.resize(trial.statements.len(), line);
    }
    trial
}
