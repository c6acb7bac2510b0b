//! Checks a run that was recorded from a real program, whose loops are written out and whose host is partly unseen.

mod needless;
mod repeats;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::checker::{Finding, Groups, Report, Site};
use crate::program::{Error, Program, Statement};

/// Where one line of a run came from. The numbers are the recorder's own.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The call, and the whole stack that led to it.
    pub stack: u32,
    /// The call, and the user's line that made it.
    pub line: u32,
    /// Whether the call does nothing but wait.
    pub only_waits: bool,
}

impl Program {
    /// As [`Program::check`], but all the lines with one origin count as one line in a loop, and needless waits of the
    /// host's are found too. There is an origin for each line.
    #[doc(hidden)]
    pub fn check_run(&self, origins: &[Origin], mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
        let groups = self.groups(origins)?;
        let mut report = self.check_grouped(&groups, &mut progress)?;
        repeats::merge(&mut report);
        // Advice to wait less is no use to a program that waits too little.
        if !report.has_errors() {
            report.extend(needless::find(self, origins, &groups));
        }
        Ok(report)
    }

    /// Only the needless waits, of a run that has been checked as it went.
    #[doc(hidden)]
    pub fn needless_waits(&self, origins: &[Origin]) -> Result<Vec<Finding>, Error> {
        Ok(needless::find(self, origins, &self.groups(origins)?))
    }

    fn groups(&self, origins: &[Origin]) -> Result<Arc<Groups>, Error> {
        if self.numbers.last().is_some_and(|&last| last as usize > origins.len()) {
            return Err(Error::new(None, "some lines of the run have no origin"));
        }
        let (mut stacks, mut lines) = (FxHashMap::<_, Site>::default(), FxHashMap::<_, Site>::default());
        let mut groups = Groups { stacks: Vec::new(), lines: Vec::new() };
        for (site, origin) in (1..).zip(origins) {
            // One call may come to several statements.
            let statement = self.line(site).map(std::mem::discriminant::<Statement>);
            groups.stacks.push(*stacks.entry(origin.stack).or_insert(site));
            groups.lines.push(*lines.entry((origin.line, statement)).or_insert(site));
        }
        Ok(Arc::new(groups))
    }
}
