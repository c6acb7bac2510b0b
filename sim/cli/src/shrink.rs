//! `tidelock shrink`

use std::path::PathBuf;

use tidelock_sim::checker::{Finding, Severity};

use crate::check::load;
use crate::console::{Status, Unusable, note, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// A program in the .tide format
    file: PathBuf,
    /// Keep the finding that involves this line, and not the first error
    #[arg(long, value_name = "N")]
    line: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    let (input, program, report) = load(&arguments.file)?;
    let finding = match arguments.line {
        None => report.errors().next(),
        Some(line) => {
            let there = report.findings().iter().filter(|finding| finding.sites().contains(&line));
            let gravest = there.min_by_key(|finding: &&Finding| finding.kind().severity() != Severity::Error);
            Some(gravest.ok_or_else(|| Unusable::new(format_args!("no finding involves line {line}")))?)
        }
    };
    let Some(finding) = finding else {
        note(format_args!("{}: no errors, so there is nothing to shrink", input.name));
        return Ok(Status::Clean);
    };
    let small = program.shrink_to(finding);
    print(|out| write!(out, "{small}"))?;
    let lines: Vec<_> = finding.sites().iter().take(8).map(u32::to_string).collect();
    let (before, after) = (program.statements().len(), small.statements().len());
    note(format_args!(
        "{}:{}: {} in {after} of {before} statements",
        input.name,
        lines.join(","),
        finding.kind()
    ));
    Ok(Status::of(&report))
}
