//! `tidelock check`

use std::path::{Path, PathBuf};

use serde_json::json;
use tidelock_trace::checker::Report;
use tidelock_trace::program::Program;
use tidelock_trace::report::{self, Sheet};

use crate::console::{Status, Unusable, print};
use crate::input::{Input, shown};
use crate::outputs::Outputs;

#[derive(clap::Args)]
pub struct Arguments {
    /// Programs in the .tide format
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one line of JSON for each file
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    outputs: Outputs,
}

/// An unusable file does not stop the others from being checked.
pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    let mut suppressions = arguments.outputs.prepare(&arguments.files)?;
    let (mut worst, mut kept) = (Status::Clean, Vec::new());
    for path in &arguments.files {
        let loaded = match load(path) {
            Ok((input, program, found)) => {
                let mut sheet = Sheet::of_file(&input.name, &program, &found);
                suppressions.apply(&mut sheet);
                print(|out| match arguments.json {
                    true => writeln!(out, "{}", report::json(&path.to_string_lossy(), &sheet)),
                    false => report::quoting_program(out, &sheet, &input.text),
                })?;
                worst = worst.max(if sheet.has_errors() { Status::Errors } else { Status::Clean });
                Ok((program, found))
            }
            Err(unusable) => {
                let (line, message) = (unusable.line, unusable.message.clone());
                if arguments.json {
                    let error = json!({ "line": line, "message": message });
                    let line = json!({ "file": path.display().to_string(), "findings": [], "error": error });
                    print(|out| writeln!(out, "{line}"))?;
                }
                worst = worst.max(unusable.print());
                Err(line.map(|line| format!("line {line}: ")).unwrap_or_default() + &message)
            }
        };
        kept.extend(arguments.outputs.has_reports().then(|| (shown(path), loaded)));
    }
    let sheets = kept.iter().map(|(name, loaded)| match loaded {
        Ok((program, found)) => Sheet::of_file(name, program, found),
        Err(why) => Sheet::unchecked(name, vec![why.clone()]),
    });
    let mut sheets: Vec<_> = sheets.collect();
    sheets.iter_mut().for_each(|sheet| suppressions.apply(sheet));
    arguments.outputs.finish(&sheets, &suppressions).map(|()| worst)
}

pub fn load(path: &Path) -> Result<(Input, Program, Report), Unusable> {
    let input = Input::read(path)?;
    let program = input.parse()?;
    let report = input.check(&program)?;
    Ok((input, program, report))
}
