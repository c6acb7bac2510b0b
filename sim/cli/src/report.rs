//! Shows findings: to people as a compiler would, and to programs as JSON.

use std::collections::HashMap;
use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::{Annotation, AnnotationKind, Level, Snippet};
use serde_json::{Value, json};
use tidelock_sim::checker::{Explanation, Finding, Kind, MAX_FINDINGS_PER_KIND, Report, Severity};
use tidelock_sim::program::{Names, lines};

use crate::console::{Unusable, render};

/// How many errors, and how many warnings, are written out for people.
const SHOWN: usize = 100;
const SHOWN_OF_A_KIND: usize = 3;
/// How many lines one finding quotes.
const QUOTED: usize = 16;
/// Quoted lines this near to each other are shown with what lies between them.
const NEAR: usize = 1000;

pub fn explain(finding: &Finding, names: &Names) -> Explanation {
    let mut explanation = finding.explain(names, &|line| format!("line {line}"));
    if let (Kind::Race, [later, earlier]) = (finding.kind(), finding.parties())
        && earlier.site >= later.site
    {
        let (earlier, later) = (earlier.site, later.site);
        explanation.help += &format!("; in a loop, line {earlier} races with line {later} of a later turn");
    }
    explanation
}

/// One file's findings as a JSON object.
pub fn json(file: &str, names: &Names, report: &Report) -> Value {
    let findings = report.findings().iter().map(|finding| {
        let Explanation { message, help, .. } = explain(finding, names);
        let accesses = finding.parties().iter().filter_map(|party| {
            let access = party.access.as_ref()?;
            Some(json!({
                "line": party.site,
                "stream": party.stream.map_or("host", |stream| &names[stream]),
                "label": party.label.map(|label| &names[label]),
                "mode": format!("{:?}", access.mode).to_lowercase(),
                "buffer": finding.subject().map(|buffer| &names[buffer]),
                "from": access.bytes.start,
                "to": access.bytes.end,
            }))
        });
        json!({
            "kind": finding.kind().name(),
            "severity": finding.kind().severity().to_string(),
            "lines": finding.sites(),
            "message": message,
            "help": help,
            "accesses": accesses.collect::<Value>(),
        })
    });
    json!({ "file": file, "findings": findings.collect::<Value>(), "truncated": report.is_truncated() })
}

/// Writes the findings in `text`, each with its lines quoted, and then a summary.
pub fn human(out: &mut dyn Write, file: &str, text: &str, names: &Names, report: &Report) -> io::Result<()> {
    write_up_to(None, out, file, text, names, report)
}

/// As [`human`], for a recorded run, in which a loop repeats each warning on many lines.
pub fn abridged(
    out: &mut dyn Write,
    file: &str,
    text: &str,
    names: &Names,
    report: &Report,
) -> io::Result<()> {
    write_up_to(Some(SHOWN_OF_A_KIND), out, file, text, names, report)
}

fn write_up_to(
    most_of_a_kind: Option<usize>,
    out: &mut dyn Write,
    file: &str,
    text: &str,
    names: &Names,
    report: &Report,
) -> io::Result<()> {
    let (mut kinds, mut hidden) = (HashMap::new(), 0);
    let source: Vec<_> = if report.findings().is_empty() { Vec::new() } else { lines(text).collect() };
    let (mut errors, mut warnings) = (0, 0);
    for finding in report.findings() {
        let (level, count) = match finding.kind().severity() {
            Severity::Error => (Level::ERROR, &mut errors),
            _ => (Level::WARNING, &mut warnings),
        };
        *count += 1;
        let of_kind = kinds.entry(finding.kind()).and_modify(|seen| *seen += 1).or_insert(1);
        if most_of_a_kind.map_or(*count > SHOWN, |most| *of_kind > most) {
            hidden += 1;
        } else {
            let explanation = explain(finding, names);
            let title = level.primary_title(&explanation.message).id(finding.kind().name());
            let group = title.elements(quotes(file, &source, &explanation.labels));
            writeln!(out, "{}\n", render(group.element(Level::HELP.message(&explanation.help))))?;
        }
    }
    write!(out, "{file}: {}, {}", count(errors, "error"), count(warnings, "warning"))?;
    if hidden > 0
        && let Some(most) = most_of_a_kind
    {
        write!(out, "; up to {most} of each kind are shown, and --json lists the rest")?;
    } else if hidden > 0 {
        write!(out, "; up to {SHOWN} of each are shown, and --json lists the rest")?;
    }
    if report.is_truncated() {
        write!(out, "; counting stopped at {MAX_FINDINGS_PER_KIND} of one kind")?;
    }
    writeln!(out)
}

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

/// Says why `input` is unusable, quoting the line at fault.
pub fn unusable(
    name: &str,
    source: &str,
    line: Option<u32>,
    columns: Option<Range<usize>>,
    message: &str,
    help: Option<&str>,
) -> Unusable {
    let Some(number) = line else { return Unusable::new(format_args!("{name}: {message}")) };
    let text = lines(source).nth(number as usize - 1).unwrap_or_default();
    // A file that is not text at all may be one enormous line.
    let text = &text[..text.char_indices().nth(10_000).map_or(text.len(), |(cut, _)| cut)];
    let bytes = columns.filter(|bytes| bytes.end <= text.len()).unwrap_or_else(|| statement_in(text));
    let quote = Snippet::source(text).path(name).line_start(number as usize);
    let title = format!("line {number}: {message}");
    let group =
        Level::ERROR.primary_title(title).element(quote.annotation(AnnotationKind::Primary.span(bytes)));
    Unusable {
        line,
        message: help.map_or_else(|| message.into(), |help| format!("{message}; {help}")),
        rendered: render(group.elements(help.map(|help| Level::HELP.message(help)))),
    }
}
