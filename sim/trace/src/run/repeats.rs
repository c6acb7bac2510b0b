//! Leaves one finding for each mistake, where several accesses to one buffer suffer from it.

use rustc_hash::FxHashMap;

use crate::checker::{Cause, Finding, Report, Site};

/// When a party was submitted, also within a graph.
type Moment = (Site, Site);

/// The two parties that are to be ordered, if one wait or one moved free would do that.
fn span(finding: &Finding) -> Option<[Moment; 2]> {
    let [this, other] =
        [finding.parties().first()?, finding.parties().get(1)?].map(|party| (party.submitted, party.site));
    match finding.cause {
        Cause::Race | Cause::UseBeforeAlloc => Some([other, this]),
        Cause::UseAfterFree | Cause::ReplayAfterFree => Some([this, other]),
        _ => None,
    }
}

/// A finding goes if its span holds another's between the same streams, since mending that one mends it too.
pub(super) fn merge(report: &mut Report) {
    let mut alike = FxHashMap::<_, Vec<_>>::default();
    for (index, finding) in report.findings().iter().enumerate() {
        if let Some([earlier, later]) = span(finding) {
            let streams = [0, 1].map(|party| finding.parties()[party].stream);
            alike.entry((finding.kind(), finding.subject(), streams)).or_default().push((
                std::cmp::Reverse(earlier),
                later,
                index,
            ));
        }
    }
    let mut is_kept = vec![true; report.findings().len()];
    for spans in alike.values_mut() {
        spans.sort_unstable();
        let mut soonest = None;
        for &(_, later, index) in &*spans {
            is_kept[index] = soonest.is_none_or(|soonest| later < soonest);
            soonest = if is_kept[index] { Some(later) } else { soonest };
        }
    }
    let mut is_kept = is_kept.into_iter();
    report.retain(|_| is_kept.next().unwrap_or(true));
}
