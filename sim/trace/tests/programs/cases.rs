//! Programs modelled on public bug reports, each with its expected findings in its header.

use std::collections::BTreeSet;

use tidelock_trace::program::Program;

#[test]
fn every_case_gives_the_findings_in_its_header() {
    let mut count = 0;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        let text = std::fs::read_to_string(&path).unwrap();
        let header = |key: &str| -> BTreeSet<&str> {
            let list = text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
            list.split([',', ' ']).filter(|kind| !["", "none"].contains(kind)).collect()
        };
        let report = text.parse::<Program>().unwrap().check().unwrap();
        let errors: BTreeSet<_> = report.errors().map(|finding| finding.kind().name()).collect();
        let all: BTreeSet<_> = report.findings().iter().map(|finding| finding.kind().name()).collect();
        assert_eq!(errors, header("# errors:"), "{}", path.display());
        assert!(all.is_superset(&header("# warnings include:")), "{}: {all:?}", path.display());
        count += 1;
    }
    assert!(count >= 48);
}
