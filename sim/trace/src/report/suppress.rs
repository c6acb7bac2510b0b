//! Suppression files. Each line has a kind of finding, and perhaps a pattern for where it is.
//!
//! ```text
//! race vendor/*.c            # a file, a file and line, a function or a driver call
//! pageable-copy              # anywhere
//! unsupported cuGetExportTable
//! ```

use wildmatch::WildMatch;

use super::{Location, Sheet};
use crate::checker::Kind;
use crate::program::{Error, lines, suggest};

/// What a recorded run may have, besides findings.
const OTHERS: [&str; 3] = ["unsupported", "refused", "*"];

#[derive(Clone, Debug)]
struct Rule {
    line: u32,
    kind: &'static str,
    /// The pattern, alone and after any folders.
    patterns: [WildMatch; 2],
    is_used: bool,
}

/// A whole file.
#[derive(Clone, Debug, Default)]
pub struct Suppressions(Vec<Rule>);

impl std::str::FromStr for Suppressions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let kinds = || Kind::ALL.iter().map(|kind| kind.name()).chain(OTHERS);
        let rules = (1..).zip(lines(text)).filter_map(|(line, text)| {
            let text = text.split('#').next()?.trim_matches(|c: char| c.is_whitespace() || c == '\u{FEFF}');
            let (word, pattern) = text.split_once(char::is_whitespace).unwrap_or((text, "*"));
            let Some(kind) = kinds().find(|kind| kind.eq_ignore_ascii_case(word)) else {
                let message = format!(
                    "expected a kind of finding, such as `race`, found `{:.60}`",
                    word.escape_debug().to_string()
                );
                return (!text.is_empty())
                    .then(|| Err(Error::new(line, message).with_help(suggest(word, kinds()))));
            };
            let patterns = [WildMatch::new(pattern.trim()), WildMatch::new(&format!("*/{}", pattern.trim()))];
            Some(Ok(Rule { line, kind, patterns, is_used: false }))
        });
        rules.collect::<Result<_, _>>().map(Self)
    }
}

impl Suppressions {
    /// Whether something of this kind, which goes by these names, is suppressed.
    pub fn covers(&mut self, kind: &str, names: &[String]) -> bool {
        let mut is_covered = false;
        for rule in self.0.iter_mut().filter(|rule| rule.kind == kind || rule.kind == "*") {
            let matches = names.iter().any(|name| rule.patterns.iter().any(|pattern| pattern.matches(name)));
            rule.is_used |= matches;
            is_covered |= matches;
        }
        is_covered
    }

    /// Takes the suppressed findings off a sheet, and counts them.
    pub fn apply(&mut self, sheet: &mut Sheet<'_>) {
        let before = sheet.entries.len();
        if !self.0.is_empty() {
            sheet.entries.retain(|entry| {
                let own = entry.locations(sheet.name);
                let stacks = own.iter().chain(entry.callers.iter().flat_map(|caller| &caller.stack));
                let spell = |at: &Location| {
                    [Some(at.to_string()), at.source.clone().map(|at| at.0), Some(at.function.clone())]
                };
                let names =
                    stacks.flat_map(spell).chain(entry.callers.iter().map(|caller| caller.call.clone()));
                !self.covers(entry.finding.kind().name(), &names.flatten().collect::<Vec<_>>())
            });
        }
        sheet.suppressed += before - sheet.entries.len();
    }

    /// The lines that have matched nothing.
    pub fn unused(&self) -> Vec<u32> {
        self.0.iter().filter(|rule| !rule.is_used).map(|rule| rule.line).collect()
    }
}
