//! `tidelock plan`
//!
//! The engine decides every wait, record and pool address. `submit` gives it the work, and `calls` puts the
//! program's own words back into what the driver heard. The driver hears of streams in the order that they were made, and
//! of each stream's work in the order submitted (P12).

mod calls;
mod script;
mod submit;

use std::path::PathBuf;

use tidelock::ErrorKind;
use tidelock_sim::program::Statement;

use crate::check::load;
use crate::console::{Status, Unusable, print, unusable};

/// The most statements that are planned, once loops are expanded. A plan is printed without loops.
const MAX_PLANNED: usize = 5_000_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// A program in the .tide format
    file: PathBuf,
    /// Record an event after every operation, so that nothing waits for more than it needs
    #[arg(long)]
    precise: bool,
}

pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    // Only the checker knows whether a program is usable. Its findings are about waits that now go.
    let (input, program, _) = load(&arguments.file)?;
    let statements = program.unrolled().map_err(|error| input.refuse(&error))?;
    let refuse = |line, message: &str| unusable(&input.name, &input.text, line, None, message, None);
    for (count, (line, statement)) in statements.clone().enumerate() {
        if count == MAX_PLANNED {
            return Err(refuse(
                Some(line),
                &format!("this expands past the limit of {MAX_PLANNED} statements to plan"),
            ));
        }
        if matches!(statement, Statement::Post { .. } | Statement::Until { .. }) {
            return Err(refuse(Some(line), "flags cannot be planned; use a timeline"));
        }
        if matches!(statement, Statement::Capture { .. } | Statement::Graph { .. }) {
            return Err(refuse(
                Some(line),
                "graphs cannot be planned; plan the captured statements on their own",
            ));
        }
    }
    match submit::run(program.names(), statements, arguments.precise) {
        Ok((script, heard)) => {
            let plan = calls::translate(script, &heard);
            print(|out| write!(out, "{plan}"))?;
            Ok(Status::Clean)
        }
        Err((line, error)) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory) => {
            Err(refuse(line, &format!("this is too large to plan: {error}")))
        }
        Err((line, error)) => {
            refuse(line, &format!("no waits can mend this program: {error}")).print();
            Ok(Status::Errors)
        }
    }
}
