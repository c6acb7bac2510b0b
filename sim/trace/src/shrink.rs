//! Cuts a program down to the statements that one finding needs.
//!
//! Statements keep their original line numbers while they are tried, so "the same finding" means
//! the same mistake by the same statements, and not merely another of its kind.

use std::ops::Range;

use rustc_hash::FxHashSet;

use crate::checker::Finding;
use crate::program::{DEFAULT_TAKES_NS, Error, Name, Program, Region, Statement};

type Line = (u32, Statement);

/// A finding that needs more statements than this is taken at its word, and they are not tried one by one.
const MOST_DOUBTED: usize = 64;
/// The attempts may check this many statements in all, and [`BUDGET_A_LINE`] more for each line of the program.
const BUDGET: usize = 1_000_000;
const BUDGET_A_LINE: usize = 100;

impl Program {
    /// A smallest program that still has this one's first error, or `None` if it has no error.
    pub fn shrink(&self) -> Result<Option<Self>, Error> {
        Ok(self.check()?.errors().next().map(|finding| self.shrink_to(finding)))
    }

    /// A program that still has `finding`, which comes from [`Program::check`], and that loses it
    /// if any one statement or access is removed. Its time is linear, so where thousands of statements must
    /// stay, some that need not may be left.
    pub fn shrink_to(&self, finding: &Finding) -> Self {
        let lines = self.numbers.iter().copied().zip(self.statements.iter().cloned()).collect();
        let (trial, budget) =
            (Self::new(self.names.clone(), Vec::new()), BUDGET + BUDGET_A_LINE * self.statements.len());
        let mut shrinker = Shrinker { lines, trial, finding, needed: Vec::new(), budget };
        shrinker.shorten_loops();
        shrinker.keep_only_the_parties();
        while shrinker.remove_statements() | shrinker.simplify_statements() {}
        Self::new(shrinker.trial.names, shrinker.lines.into_iter().map(|line| line.1).collect())
    }
}

struct Shrinker<'a> {
    lines: Vec<Line>,
    trial: Program,
    finding: &'a Finding,
    /// The lines that are known to be needed, ascending.
    needed: Vec<u32>,
    budget: usize,
}

impl Shrinker<'_> {
    /// Adopts `lines` if they still have the finding.
    fn attempt(&mut self, lines: Vec<Line>) -> bool {
        self.budget = self.budget.saturating_sub(lines.len());
        (self.trial.numbers, self.trial.statements) = lines.into_iter().unzip();
        let report = self.trial.check();
        let holds =
            report.is_ok_and(|report| report.findings().iter().any(|found| found.repeats(self.finding)));
        if holds {
            self.lines = self.trial.numbers.drain(..).zip(self.trial.statements.drain(..)).collect();
        }
        holds
    }

    /// Comes first, because every later attempt runs the loops.
    fn shorten_loops(&mut self) {
        let cap = |most: u64, (number, statement): &Line| match *statement {
            Statement::Repeat(times) => (*number, Statement::Repeat(times.min(most))),
            _ => (*number, statement.clone()),
        };
        for most in [2, 16] {
            let long =
                self.lines.iter().any(|line| matches!(line.1, Statement::Repeat(times) if times > most));
            if !long || self.attempt(self.lines.iter().map(|line| cap(most, line)).collect()) {
                return;
            }
        }
    }

    /// Most findings need only their own statements and the declarations behind them.
    fn keep_only_the_parties(&mut self) {
        let mut sites = self.finding.sites();
        sites.extend(&self.finding.awaited);
        sites.sort_unstable();
        let mut wanted = FxHashSet::default();
        let mut kept = Vec::new();
        for line in self.lines.iter().rev() {
            let declares_wanted = line.1.declares().is_some_and(|name| wanted.remove(&name));
            let is_frame = matches!(line.1, Statement::Repeat(_) | Statement::End | Statement::Exit);
            if declares_wanted || is_frame || sites.binary_search(&line.0).is_ok() {
                wanted.extend(line.1.needs());
                kept.push(line.clone());
            }
        }
        kept.reverse();
        if kept.len() > MOST_DOUBTED && !self.finding.awaited.is_empty() {
            let is_frame =
                |line: &&Line| matches!(line.1, Statement::Repeat(_) | Statement::End | Statement::Exit);
            self.needed = kept.iter().filter(|line| !is_frame(line)).map(|line| line.0).collect();
        }
        self.attempt(kept);
    }

    /// Removes runs of statements, from half the program down to one.
    fn remove_statements(&mut self) -> bool {
        let before = self.lines.len();
        let sites = self.finding.sites();
        let mut run = before.div_ceil(2);
        while run > 0 {
            let mut end = self.lines.len();
            while end > 0 && self.budget > 0 {
                let start = end.saturating_sub(run);
                if self.lines[start..end].iter().all(|line| self.needed.binary_search(&line.0).is_ok()) {
                    end = start;
                    continue;
                }
                self.budget = self.budget.saturating_sub(self.lines.len() / 4);
                // A long run is far likelier to go if it spares the finding's own statements.
                let lines = self.without(start..end, if run > 1 { &sites } else { &[] });
                if lines.len() < self.lines.len() {
                    self.attempt(lines);
                }
                end = start.min(self.lines.len());
            }
            run = (run / 2).min(self.lines.len());
        }
        self.lines.len() < before
    }

    /// The program less `run`, and less what cannot stand without it. A loop goes with its `repeat`.
    fn without(&self, run: Range<usize>, spared: &[u32]) -> Vec<Line> {
        let mut declared = FxHashSet::from_iter([Name::LEGACY]);
        let mut loops = Vec::new();
        let mut keep = |index: usize, (number, statement): &Line| {
            let chosen = !run.contains(&index) || spared.binary_search(number).is_ok();
            let kept = match statement {
                Statement::End => loops.pop().unwrap_or(false),
                _ => chosen && statement.needs().all(|name| declared.contains(&name)),
            };
            if matches!(statement, Statement::Repeat(_)) {
                loops.push(kept);
            }
            match *statement {
                // An earlier view of the same name would give later statements other bytes.
                Statement::View { name, .. } if !kept => _ = declared.remove(&name),
                _ => declared.extend(statement.declares().filter(|_| kept)),
            }
            kept
        };
        self.lines
            .iter()
            .enumerate()
            .filter(|(index, line)| keep(*index, line))
            .map(|(_, line)| line.clone())
            .collect()
    }

    /// Takes every launch's accesses and time away at once.
    fn simplify_all(&mut self) -> bool {
        let mut lines = self.lines.clone();
        for (_, statement) in &mut lines {
            if let Statement::Launch { accesses, takes_ns, .. } = statement {
                (*accesses, *takes_ns) = (Vec::new(), DEFAULT_TAKES_NS);
            }
        }
        lines != self.lines && self.attempt(lines)
    }

    fn simplify_statements(&mut self) -> bool {
        let mut changed = self.lines.len() > MOST_DOUBTED && self.simplify_all();
        let mut index = 0;
        while index < self.lines.len() && self.budget > 0 {
            let inlined = self.with_view_inlined(index).is_some_and(|lines| self.attempt(lines));
            let simplified = inlined
                || simpler(self.lines[index].1.clone()).any(|statement| {
                    let mut lines = self.lines.clone();
                    lines[index].1 = statement;
                    self.attempt(lines)
                });
            changed |= simplified;
            index += usize::from(!simplified);
        }
        changed
    }

    /// The program with the view declared at `index` replaced by the bytes that it stands for.
    fn with_view_inlined(&self, index: usize) -> Option<Vec<Line>> {
        let Statement::View { name, region: whole } = self.lines[index].1 else { return None };
        let start = whole.bytes().map_or(0, |bytes| bytes.start);
        let inline = |region: &mut Region| {
            if region.name() == name {
                let shift =
                    |bytes: Range<u64>| bytes.start.saturating_add(start)..bytes.end.saturating_add(start);
                *region = region.bytes().map_or(whole, |bytes| Region::part(whole.name(), shift(bytes)));
            }
        };
        let mut lines = self.lines.clone();
        lines.remove(index);
        for (_, statement) in &mut lines[index..] {
            edit_regions(statement, &inline);
            if statement.declares() == Some(name) {
                break;
            }
        }
        Some(lines)
    }
}

fn edit_regions(statement: &mut Statement, edit: &impl Fn(&mut Region)) {
    match statement {
        Statement::View { region, .. }
        | Statement::Fill { region, .. }
        | Statement::Post { flag: region, .. }
        | Statement::Until { flag: region, .. }
        | Statement::Read(region)
        | Statement::Write(region) => edit(region),
        Statement::Copy { from, to, .. } => [from, to].into_iter().for_each(edit),
        Statement::Launch { accesses, .. } | Statement::Amend { accesses, .. } => {
            accesses.iter_mut().for_each(|access| edit(&mut access.1))
        }
        Statement::Callback { body, .. } => edit_regions(body, edit),
        _ => {}
    }
}

/// Simpler forms of a statement, the boldest first.
fn simpler(statement: Statement) -> impl Iterator<Item = Statement> {
    let mut forms = Vec::new();
    match statement {
        Statement::Repeat(times @ 3..) => forms.extend([2, times.div_ceil(2)].map(Statement::Repeat)),
        Statement::Alloc { name, size, on: Some(_) } => forms.push(Statement::Alloc { name, size, on: None }),
        Statement::Free { buffer, on: Some(_) } => forms.push(Statement::Free { buffer, on: None }),
        Statement::Launch { stream, label, joins, ref accesses, takes_ns } => {
            let launch = |joins, accesses| Statement::Launch { stream, label, joins, accesses, takes_ns };
            let without =
                |gone: Range<usize>| launch(joins, [&accesses[..gone.start], &accesses[gone.end..]].concat());
            // Long lists go an eighth at a time, so that the forms are few.
            let run = accesses.len().div_ceil(8).max(1);
            let starts = (0..accesses.len()).step_by(run);
            forms.extend(starts.map(|start| without(start..accesses.len().min(start + run))));
            forms.extend(joins.map(|_| launch(None, accesses.clone())));
        }
        _ => {}
    }
    let mut untimed = statement;
    if let Statement::Launch { takes_ns, .. }
    | Statement::Copy { takes_ns, .. }
    | Statement::Fill { takes_ns, .. } = &mut untimed
        && std::mem::replace(takes_ns, DEFAULT_TAKES_NS) != DEFAULT_TAKES_NS
    {
        forms.push(untimed);
    }
    forms.into_iter()
}
