//! Keeps the table in `docs/conformance.md` true.

use std::collections::BTreeSet;
use std::process::Command;

use tidelock_tests::{Fixture, Kind, Outcome, Scenario, scenario};

pub fn scenarios() -> Vec<Scenario> {
    vec![scenario!(the_table_lists_every_scenario_with_exactly_its_tests).on(&[Kind::Host])]
}

const TABLE: &str = include_str!("../../../docs/conformance.md");

/// Each group's prefix, and how many scenarios it has.
const GROUPS: [(&str, u32); 7] = [
    ("XLA-", 22),
    ("IREE-S", 20),
    ("IREE-Q", 18),
    ("IREE-A", 17),
    ("IREE-H", 5),
    ("RMM-", 24),
    ("chipStar-", 13),
];

fn the_table_lists_every_scenario_with_exactly_its_tests(_: &Fixture) -> Outcome {
    let listing = String::from_utf8(Command::new(std::env::current_exe()?).arg("--list").output()?.stdout)?;
    let tests: BTreeSet<_> =
        listing.lines().filter_map(|line| line.strip_suffix(": test")?.rsplit("::").next()).collect();
    for id in
        GROUPS.iter().flat_map(|&(group, count)| (1..=count).map(move |number| format!("{group}{number}")))
    {
        let row = TABLE
            .lines()
            .find(|row| row.starts_with(&format!("| {id} |")))
            .ok_or(format!("{id} has no row"))?;
        let last_cell = row.rsplit('|').nth(1).unwrap_or_default();
        let listed: BTreeSet<_> = last_cell.split('`').skip(1).step_by(2).collect();
        let prefix = id.to_lowercase().replace('-', "_") + "_";
        let existing: BTreeSet<_> = tests.iter().copied().filter(|name| name.starts_with(&prefix)).collect();
        assert!(
            !listed.is_empty() && listed == existing,
            "{id} lists {listed:?}, but its tests are {existing:?}"
        );
    }
    Ok(())
}
