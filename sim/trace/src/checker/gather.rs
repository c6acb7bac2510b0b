//! Gathers findings, and counts the repeats of each.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::finding::{Cause, Finding, Kind, Luck, MAX_FINDINGS_PER_KIND, Party, Report, Site};
use crate::program::Name;

/// For each site of a recorded run, from 1, an earlier site or itself: the first with the same origin.
#[derive(Debug)]
pub(crate) struct Groups {
    /// By the whole stack of calls, which tells two mistakes in one helper apart.
    pub stacks: Vec<Site>,
    /// By the line of source, which is what would be removed.
    pub lines: Vec<Site>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    report: Report,
    /// The place in the report of each kind and pair of sites.
    seen: FxHashMap<(Kind, Site, Site), usize>,
    cycles: FxHashSet<Vec<Site>>,
    counts: [usize; Kind::ALL.len()],
    pub groups: Option<Arc<Groups>>,
    /// Set while the host is behind a deadlock, where nothing is checked.
    pub muted: bool,
}

impl Findings {
    pub fn list(&self) -> &[Finding] {
        &self.report.findings
    }

    /// The site that stands for all waits from the same line.
    pub fn line_of(&self, site: Site) -> Site {
        self.groups.as_ref().map_or(site, |groups| groups.lines[site as usize - 1])
    }

    fn key(&self, kind: Kind, parties: &[Party]) -> (Kind, Site, Site) {
        let group = |party: &Party| {
            self.groups.as_ref().map_or(party.site, |groups| groups.stacks[party.site as usize - 1])
        };
        let (a, b) = (group(&parties[0]), group(parties.get(1).unwrap_or(&parties[0])));
        (kind, a.min(b), a.max(b))
    }

    pub fn add(
        &mut self,
        cause: Cause,
        subject: impl Into<Option<Name>>,
        offender: Party,
        other: Option<Party>,
    ) {
        self.push(Finding::new(cause, subject.into(), [offender].into_iter().chain(other).collect()));
    }

    /// Adds a finding about two statements in no order, which is only a warning if there was `luck`.
    pub fn add_pair(
        &mut self,
        cause: Cause,
        luck: Option<Luck>,
        subject: Name,
        offender: Party,
        other: Party,
    ) {
        self.push(Finding { luck, ..Finding::new(cause, Some(subject), vec![offender, other]) });
    }

    /// Adds a finding about one statement alone.
    pub fn flag(&mut self, cause: Cause, subject: impl Into<Option<Name>>, site: Site) {
        self.add(cause, subject, Party::at(site), None);
    }

    pub fn push(&mut self, finding: Finding) {
        if self.muted {
            return;
        }
        let key = self.key(finding.kind(), &finding.parties);
        if let Some(&index) = self.seen.get(&key) {
            self.report.findings[index].count += finding.count;
        } else if self.has_room(key.0) {
            self.seen.insert(key, self.report.findings.len());
            self.report.findings.push(finding);
        }
    }

    pub fn add_cycle(&mut self, parties: Vec<Party>, awaited: Vec<Site>) {
        let finding = Finding { awaited, ..Finding::new(Cause::Cycle, None, parties) };
        let sites = finding.sites();
        if sites.len() == 1 {
            self.push(finding);
        } else if self.cycles.insert(sites) && self.has_room(Kind::Deadlock) {
            self.report.findings.push(finding);
        }
    }

    fn has_room(&mut self, kind: Kind) -> bool {
        let count = &mut self.counts[kind as usize];
        let room = *count < MAX_FINDINGS_PER_KIND;
        *count += usize::from(room);
        self.report.truncated |= !room;
        room
    }

    /// Statements that were lucky once and not another time get only the error.
    pub fn into_report(mut self) -> Report {
        let mut findings = std::mem::take(&mut self.report.findings);
        findings.retain(|finding| {
            finding.luck.is_none()
                || !self.seen.contains_key(&self.key(finding.cause.kind(), &finding.parties))
        });
        self.report.extend(findings);
        self.report
    }
}
