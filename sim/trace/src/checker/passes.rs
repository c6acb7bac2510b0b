//! Takes a whole program through a checker, and refuses one that passes a limit on the way.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Checker, Groups, Report, trace};
use crate::program::limits::{MAX_DEPENDENCIES, MAX_STATEMENTS};
use crate::program::{Error, Program, weight};

/// Progress is reported after each run of this many statements.
const STRIDE: usize = 65_536;

#[derive(Clone, Copy)]
struct Limits {
    statements: u64,
    dependencies: usize,
    /// The most nodes in the trace, if one is kept.
    drawn: Option<usize>,
}

const STATED: Limits = Limits { statements: MAX_STATEMENTS, dependencies: MAX_DEPENDENCIES, drawn: None };

type Progress<'a> = &'a mut dyn FnMut(u64, u64);

impl Program {
    /// Checks the program as written. Fails if it is unusable.
    pub fn check(&self) -> Result<Report, Error> {
        self.check_with_progress(|_, _| ())
    }

    /// As [`Program::check`], now and then telling `progress` how much is done, and out of how much.
    #[doc(hidden)]
    pub fn check_with_progress(&self, mut progress: impl FnMut(u64, u64)) -> Result<Report, Error> {
        Ok(self.run(STATED, None, &mut progress)?.finish())
    }

    /// As [`Program::check`], for a recorded run.
    pub(crate) fn check_grouped(
        &self,
        groups: &Arc<Groups>,
        progress: Progress<'_>,
    ) -> Result<Report, Error> {
        Ok(self.run(STATED, Some(groups), progress)?.finish())
    }

    /// The report and the graph of the run, unless that has more than `most` nodes.
    pub(crate) fn trace(
        &self,
        most: usize,
        groups: Option<&Arc<Groups>>,
    ) -> Result<(Report, Vec<trace::Node>), Error> {
        let mut checker = self.run(Limits { drawn: Some(most), ..STATED }, groups, &mut |_, _| ())?;
        checker.conclude();
        Ok((checker.machine.findings.into_report(), checker.machine.trace.unwrap_or_default()))
    }

    fn run(
        &self,
        limits: Limits,
        groups: Option<&Arc<Groups>>,
        progress: Progress<'_>,
    ) -> Result<Checker, Error> {
        let checker = self.pass(BTreeSet::new(), limits, groups, progress)?;
        if checker.machine.late_signals.is_empty() {
            return Ok(checker);
        }
        // An await follows the lowest signal that satisfies it. Only after a bad signal can that
        // differ from the first to run, so only then is a second pass needed, with hindsight.
        self.pass(checker.machine.late_signals.into_iter().collect(), limits, groups, progress)
    }

    fn pass(
        &self,
        foreseen: BTreeSet<(u64, u64)>,
        limits: Limits,
        groups: Option<&Arc<Groups>>,
        progress: Progress<'_>,
    ) -> Result<Checker, Error> {
        let mut checker = Checker { foreseen, ..Checker::new() };
        checker.machine.trace = limits.drawn.map(|_| Vec::new());
        checker.machine.findings.groups = groups.cloned();
        let statements = self.unrolled()?;
        let (mut done, total) = (0, statements.weight());
        for (count, (line, statement)) in (1usize..).zip(statements) {
            checker
                .feed(line, statement)
                .map_err(|invalid| Error::new(line, invalid.message(self.names())))?;
            limits.check(&checker, total, line)?;
            done += weight(statement);
            if count.is_multiple_of(STRIDE) {
                progress(done, total);
            }
        }
        Ok(checker)
    }
}

impl Limits {
    #[inline]
    fn check(&self, checker: &Checker, written: u64, line: u32) -> Result<(), Error> {
        let Self { statements, dependencies, drawn } = *self;
        if written + checker.extra_steps > statements {
            return Err(Error::new(line, format!("this expands past the limit of {statements} statements")));
        }
        if checker.clock_entries > dependencies {
            let message = format!("over the limit of {dependencies} dependencies are in flight");
            return Err(Error::new(line, message).with_help("let the host wait now and then".to_owned()));
        }
        match (drawn, &checker.machine.trace) {
            (Some(most), Some(nodes)) if nodes.len() > most => {
                Err(Error::new(None, format!("the program is over the limit of {most} operations to draw")))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checker::tests::program;

    fn refusal(text: &str, limits: Limits) -> Option<String> {
        program(text).run(limits, None, &mut |_, _| ()).err().map(|error| error.to_string())
    }

    #[test]
    fn the_steps_of_graphs_and_collectives_count_as_statements() {
        let graph = "stream s; capture s; launch s; launch s; graph g from s; replay s g; replay s g";
        let collective = "collective c 24; launch legacy joins c 0";
        for (text, steps, line) in [(graph, 7 + 4, 7), (collective, 2 + 3, 2)] {
            assert_eq!(refusal(text, Limits { statements: steps, ..STATED }), None);
            let expected = format!("line {line}: this expands past the limit of {} statements", steps - 1);
            assert_eq!(refusal(text, Limits { statements: steps - 1, ..STATED }), Some(expected));
        }
    }

    #[test]
    fn dependencies_in_flight_are_limited_until_the_host_waits() {
        let fan_in = "stream hub; event e; timeline t; \
                      repeat 100; stream s; launch s; record e on s; wait hub e; destroy s; end";
        let signals = |wait: &str| -> String {
            (1..12_000).map(|value| format!("; signal hub t {value}{wait}")).collect()
        };
        let limits = Limits { dependencies: 50_000, ..STATED };
        let error = refusal(&format!("{fan_in}{}", signals("")), limits).unwrap();
        assert!(
            error.ends_with("50000 dependencies are in flight; let the host wait now and then"),
            "{error}"
        );
        assert_eq!(refusal(&format!("{fan_in}{}", signals("; sync hub")), limits), None);
    }

    #[test]
    fn a_picture_may_have_exactly_its_limit() {
        let three = program("repeat 3; launch legacy; end");
        assert_eq!(three.trace(3, None).unwrap().1.len(), 3);
        assert_eq!(
            three.trace(2, None).unwrap_err().to_string(),
            "the program is over the limit of 2 operations to draw"
        );
    }

    #[test]
    fn progress_is_reported_now_and_then() {
        let mut reports = Vec::new();
        let long = program("repeat 140000; sync all; end");
        long.check_with_progress(|done, total| reports.push((done, total))).unwrap();
        assert_eq!(reports, [(65_536, 140_000), (131_072, 140_000)]);
    }
}
