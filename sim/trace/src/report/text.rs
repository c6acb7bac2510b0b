//! Findings as a compiler would show them. The text has colours.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Group, Level, Renderer, Snippet};

use super::{Entry, Location, Sheet};
use crate::checker::MAX_FINDINGS_PER_KIND;
use crate::program::{decode, lines};

/// How many errors, and how many warnings, are written out.
const SHOWN: usize = 100;
/// How many lines one finding quotes.
const QUOTED: usize = 16;
/// Quoted lines this near to each other are shown with what lies between them.
const NEAR: usize = 1000;
/// How many callers of a line are named.
const CALLERS: usize = 4;

/// A diagnostic as text.
pub fn render(group: Group<'_>) -> String {
    Renderer::styled().render(&[group])
}

/// Writes the findings of the program in `text`, each with its lines quoted, and then a summary.
pub fn quoting_program(out: &mut dyn Write, sheet: &Sheet<'_>, text: &str) -> io::Result<()> {
    let source: Vec<_> = if sheet.entries.is_empty() { Vec::new() } else { lines(text).collect() };
    write(out, sheet, |entry| {
        render(finish(title(entry).elements(quotes(sheet.name, &source, &entry.words.labels)), entry))
    })
}

/// The same for a recorded run, with the user's own lines quoted where their files can be read.
pub fn quoting_sources(out: &mut dyn Write, sheet: &Sheet<'_>) -> io::Result<()> {
    let mut files = HashMap::new();
    // In a run, the order of the lines means little to the reader.
    let mut sheet = sheet.clone();
    sheet.entries.sort_by_key(|entry| !entry.is_error());
    write(out, &sheet, |entry| {
        let (mut group, locations) = (title(entry), entry.locations(sheet.name));
        for (index, (location, label)) in locations.iter().zip(entry.labels()).enumerate().take(QUOTED) {
            let quoted = location.source.as_ref().and_then(|(file, line)| {
                let text = files.entry(file.clone()).or_insert_with(|| read(file)).as_deref()?;
                Some((file, *line as usize, lines(text).nth((*line as usize).checked_sub(1)?)?.to_owned()))
            });
            group = match quoted {
                Some((file, line, text)) => {
                    let kind = if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                    let annotation = kind.span(text.len() - text.trim_start().len()..text.len()).label(label);
                    group.element(Snippet::source(text).path(file).line_start(line).annotation(annotation))
                }
                None => group.element(Level::NOTE.with_name("at").message(format!("{location}: {label}"))),
            };
            let callers: Vec<_> =
                entry.callers[index].stack.iter().skip(1).take(CALLERS).map(Location::to_string).collect();
            if !callers.is_empty() {
                group = group.element(Level::NOTE.with_name("called from").message(callers.join(", ")));
            }
        }
        render(finish(group, entry))
    })
}

fn read(file: &str) -> Option<String> {
    std::fs::metadata(file).ok().filter(std::fs::Metadata::is_file)?;
    std::fs::read(file).ok().map(|bytes| decode(&bytes).into_owned())
}

fn title<'a>(entry: &'a Entry<'_>) -> Group<'a> {
    let level = if entry.is_error() { Level::ERROR } else { Level::WARNING };
    Group::with_title(level.primary_title(&entry.words.message).id(entry.finding.kind().name()))
}

fn finish<'a>(group: Group<'a>, entry: &'a Entry<'_>) -> Group<'a> {
    let times = (entry.finding.count() > 1).then(|| format!("it happened {} times", entry.finding.count()));
    let notes = entry.notes.iter().cloned().chain(times).map(|note| Level::NOTE.message(note));
    group.elements(notes).element(Level::HELP.message(&entry.words.help))
}

fn write(
    out: &mut dyn Write,
    sheet: &Sheet<'_>,
    mut show: impl FnMut(&Entry<'_>) -> String,
) -> io::Result<()> {
    let (mut errors, mut warnings) = (0, 0);
    for entry in &sheet.entries {
        let number = if entry.is_error() { &mut errors } else { &mut warnings };
        *number += 1;
        if *number <= SHOWN {
            writeln!(out, "{}\n", show(entry))?;
        }
    }
    write!(out, "{}: {}, {}", sheet.name, count(errors, "error"), count(warnings, "warning"))?;
    if sheet.suppressed > 0 {
        write!(out, ", {} suppressed", sheet.suppressed)?;
    }
    if errors.max(warnings) > SHOWN {
        write!(out, "; up to {SHOWN} of each are shown, and --json lists the rest")?;
    }
    if sheet.is_truncated {
        write!(out, "; counting stopped at {MAX_FINDINGS_PER_KIND} of one kind")?;
    }
    writeln!(out)
}

/// A number of things, in words.
pub fn count(number: usize, noun: &str) -> String {
    match number {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{number} {noun}s"),
    }
}

/// The bytes of a line that are neither indentation nor comment.
pub fn statement_in(line: &str) -> Range<usize> {
    let code = line.split('#').next().unwrap_or_default().trim_end();
    code.len() - code.trim_start().len()..code.len()
}

fn quotes<'a>(
    file: &'a str,
    source: &[&str],
    labels: &'a [(u32, String)],
) -> Vec<Snippet<'a, Annotation<'a>>> {
    let kinds = [AnnotationKind::Primary].into_iter().chain(std::iter::repeat(AnnotationKind::Context));
    let labels = labels.iter().take(QUOTED).zip(kinds);
    let mut labels: Vec<_> = labels
        .filter_map(|((line, label), kind)| Some(((*line as usize).checked_sub(1)?, label, kind)))
        .filter(|label| label.0 < source.len())
        .collect();
    labels.sort_by_key(|label| label.0);
    let snippet = |near: &[(usize, &'a String, AnnotationKind)]| {
        let first = near[0].0;
        let quoted = &source[first..=near[near.len() - 1].0];
        let annotations = near.iter().map(|&(index, label, kind)| {
            let start: usize = source[first..index].iter().map(|line| line.len() + 1).sum();
            let bytes = statement_in(source[index]);
            kind.span(start + bytes.start..start + bytes.end).label(label)
        });
        Snippet::source(quoted.join("\n")).path(file).line_start(first + 1).annotations(annotations)
    };
    labels.chunk_by(|a, b| b.0 - a.0 <= NEAR).map(snippet).collect()
}
