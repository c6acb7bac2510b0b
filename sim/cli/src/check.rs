//! `tidelock check`

use std::path::{Path, PathBuf};

use serde_json::json;
use tidelock_sim::checker::Report;
use tidelock_sim::program::Program;

use crate::console::{Status, Unusable, print};
use crate::input::Input;
use crate::report;

#[derive(clap::Args)]
pub struct Arguments {
    /// Programs in the .tide format
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one line of JSON for each file
    #[arg(long)]
    json: bool,
}

/// An unusable file does not stop the others from being checked.
pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    let mut worst = Status::Clean;
    for path in &arguments.files {
        let status = match load(path) {
            Ok((Input { name, text }, program, found)) => {
                print(|out| match arguments.json {
                    true => {
                        writeln!(out, "{}", report::json(&path.to_string_lossy(), program.names(), &found))
                    }
                    false => report::human(out, &name, &text, program.names(), &found),
                })?;
                Status::of(&found)
            }
            Err(unusable) => {
                if arguments.json {
                    let error = json!({ "line": unusable.line, "message": unusable.message });
                    let line = json!({ "file": path.display().to_string(), "findings": [], "error": error });
                    print(|out| writeln!(out, "{line}"))?;
                }
                unusable.print()
            }
        };
        worst = worst.max(status);
    }
    Ok(worst)
}

pub fn load(path: &Path) -> Result<(Input, Program, Report), Unusable> {
    let input = Input::read(path)?;
    let program = input.parse()?;
    let report = input.check(&program)?;
    Ok((input, program, report))
}
