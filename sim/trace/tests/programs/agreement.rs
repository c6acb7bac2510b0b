//! What it means for the checker to agree with the naive model. A fuzz target uses this too.

use std::collections::BTreeSet;

use tidelock_trace::checker::{Kind, Report};
use tidelock_trace::program::Program;

use crate::model::{Lines, Model};

fn lines(report: &Report, kind: Kind) -> Lines {
    report.findings().iter().filter(|finding| finding.kind() == kind).map(|finding| finding.sites()).collect()
}

/// The lines of the waits that the checker calls redundant.
pub fn redundant(program: &Program) -> BTreeSet<u32> {
    lines(&program.check().unwrap(), Kind::RedundantWait).into_iter().flatten().collect()
}

pub fn assert_errors_agree(program: &Program) {
    let (report, model) = (program.check().unwrap(), Model::new(program, &BTreeSet::new()));
    let found = |kind| lines(&report, kind);
    if model.is_ambiguous() {
        return assert!(!found(Kind::BadSignal).is_empty() || !found(Kind::Deadlock).is_empty(), "{program}");
    }
    let (races, all) = (found(Kind::Race), model.races());
    assert!(races.is_subset(&all) && races.is_empty() == all.is_empty(), "{races:?} of {all:?} in {program}");
    assert_eq!(found(Kind::BadSignal).is_empty(), model.bad_signals().is_empty(), "{program}");
    assert_eq!(found(Kind::Deadlock).is_empty(), !model.deadlocks(), "{program}");
    assert_eq!(found(Kind::UseBeforeAlloc), model.uses_before_alloc(), "{program}");
    assert_eq!(found(Kind::StaleValue), model.stale_values(), "{program}");
    if model.frees_twice() {
        assert!(!found(Kind::UseAfterFree).is_empty(), "{program}");
    } else {
        assert_eq!(found(Kind::UseAfterFree), model.uses_after_free(), "{program}");
    }
}

pub fn assert_redundant_waits_can_go(program: &Program) {
    let model = Model::new(program, &BTreeSet::new());
    if !model.is_ambiguous() && !model.deadlocks() {
        let ordering = model.ordering();
        for line in redundant(program) {
            assert!(Model::new(program, &[line].into()).ordering() == ordering, "line {line} of {program}");
        }
    }
}
