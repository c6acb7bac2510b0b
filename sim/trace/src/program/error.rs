//! Why a program is unusable.

use std::ops::Range;

/// A program that cannot be checked, with the line at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{}{}{}",
    .0.line.map(|line| format!("line {line}: ")).unwrap_or_default(),
    .0.message,
    .0.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default()
)]
pub struct Error(Box<Detail>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Detail {
    line: Option<u32>,
    columns: Option<Range<usize>>,
    message: String,
    help: Option<String>,
}

impl Error {
    pub(crate) fn new(line: impl Into<Option<u32>>, message: impl Into<String>) -> Self {
        Self(Box::new(Detail { line: line.into(), columns: None, message: message.into(), help: None }))
    }

    pub(crate) fn at(mut self, columns: Range<usize>) -> Self {
        self.0.columns = Some(columns);
        self
    }

    pub(crate) fn with_help(mut self, help: impl Into<Option<String>>) -> Self {
        self.0.help = help.into();
        self
    }

    /// The line at fault, counted from 1, unless it is the whole file.
    pub fn line(&self) -> Option<u32> {
        self.0.line
    }

    /// The bytes at fault within that line, unless it is the whole statement.
    pub fn columns(&self) -> Option<Range<usize>> {
        self.0.columns.clone()
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// What was probably meant.
    pub fn help(&self) -> Option<&str> {
        self.0.help.as_deref()
    }
}

/// Suggests the candidate nearest to a misspelt word, if any is near.
pub(crate) fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    // Edit distance is quadratic, and nobody types a name this long.
    if word.len() > 64 {
        return None;
    }
    let lower = word.to_lowercase();
    let slack = (word.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 4 * slack)
        .map(|candidate| (strsim::osa_distance(&lower, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= slack)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| format!("did you mean `{candidate}`?"))
}
