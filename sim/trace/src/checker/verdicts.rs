//! The case for each `wait`, by site, so that one in a loop is redundant only if it always is.

use rustc_hash::FxHashMap;

use super::finding::{Cause, Finding, Party, Site};
use super::gather::Findings;
use crate::program::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    /// Its stream already followed all that the event stood for.
    AddsNothing,
    /// It added something, but no work has depended on it alone.
    Unproved,
    Needed,
}

/// Each has its stream, and how often it has run.
#[derive(Clone, Debug, Default)]
pub(super) struct Verdicts(FxHashMap<Site, (Verdict, Name, u64)>);

impl Verdicts {
    pub fn open(&mut self, site: Site, stream: Name, is_written: bool) {
        self.0.entry(site).or_insert((Verdict::AddsNothing, stream, 0)).2 += u64::from(is_written);
    }

    pub fn of(&self, site: Site) -> Option<Verdict> {
        self.0.get(&site).map(|case| case.0)
    }

    pub fn raise(&mut self, site: Site, verdict: Verdict) {
        if let Some(case) = self.0.get_mut(&site) {
            case.0 = case.0.max(verdict);
        }
    }

    /// Reports the redundant waits. After a deadlock, the work that needs a wait may never have run.
    pub fn report(&self, deadlocked: bool, findings: &mut Findings) {
        let bar = if deadlocked { Verdict::Unproved } else { Verdict::Needed };
        let mut redundant: Vec<_> = self.0.iter().filter(|(_, case)| case.0 < bar).collect();
        redundant.sort_unstable();
        for (&site, &(verdict, stream, count)) in redundant {
            let cause = Cause::Redundant { adds_nothing: verdict == Verdict::AddsNothing };
            let mut finding =
                Finding::new(cause, None, vec![Party { stream: Some(stream), ..Party::at(site) }]);
            finding.count = count;
            findings.push(finding);
        }
    }
}
