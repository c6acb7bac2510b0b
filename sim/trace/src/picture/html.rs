//! A program as one web page. Steps go in as numbers, and a script draws those that are in view.

use std::collections::BTreeSet;
use std::io::{self, Write};

use crate::checker::Severity;
use crate::program::lines;
use crate::report::{explain, statement_in};
use serde_json::{Value, json};

use super::{Picture, separated};

/// How many errors, and how many warnings, the page lists. It highlights them all.
const LISTED: usize = 500;

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A message, with what it has between backquotes set as code.
fn with_code(message: &str) -> String {
    let part = |(index, text)| {
        if index % 2 == 0 { escaped(text) } else { format!("<code>{}</code>", escaped(text)) }
    };
    message.split('`').enumerate().map(part).collect()
}

/// JSON that cannot end the script element that it stands in.
fn embedded(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c")
}

/// Draws the picture.
pub fn write(out: &mut dyn Write, picture: &Picture<'_>) -> io::Result<()> {
    let source: Vec<_> = lines(picture.text).map(|line| &line[statement_in(line)]).collect();
    let (title, summary) = (escaped(picture.name), picture.summary());
    let lanes = picture.lanes.iter().map(|&lane| escaped(picture.lane_name(lane)));
    let lanes: String = lanes.map(|name| format!("<div title=\"{name}\">{name}</div>")).collect();
    write!(
        out,
        include_str!("page.html"),
        title = title,
        summary = summary,
        lanes = lanes,
        style = include_str!("page.css"),
    )?;
    write_findings(out, picture, &source)?;
    out.write_all(br#"<script id="data" type="application/json">"#)?;
    write_data(out, picture, &source)?;
    writeln!(out, "</script>\n<script>\n{}</script>\n</html>", include_str!("page.js"))
}

fn write_findings(out: &mut dyn Write, picture: &Picture<'_>, source: &[&str]) -> io::Result<()> {
    writeln!(out, r#"<section id="findings">"#)?;
    for severity in [Severity::Error, Severity::Warning] {
        let all = picture.timing.report.findings().iter().enumerate();
        let mut findings = all.filter(|(_, finding)| finding.kind().severity() == severity);
        for (index, finding) in findings.by_ref().take(LISTED) {
            let mut explanation = explain(finding, picture.program);
            write!(out, r#"<article class="{severity}" data-finding="{index}" tabindex="0">"#)?;
            write!(out, "<b>{}</b> {}<pre>", finding.kind(), with_code(&explanation.message))?;
            explanation.labels.sort();
            for (line, _) in explanation.labels.iter().take(16) {
                writeln!(out, "{line:>5} | {}", escaped(source[*line as usize - 1]))?;
            }
            writeln!(out, "</pre>help: {}</article>", with_code(&explanation.help))?;
        }
        if let more @ 1.. = findings.count() {
            writeln!(out, "<p>{more} more {severity}s are highlighted above, but not listed.</p>")?;
        }
    }
    writeln!(out, "</section>")
}

fn write_data(out: &mut dyn Write, picture: &Picture<'_>, source: &[&str]) -> io::Result<()> {
    let steps = &picture.timing.steps;
    // The script reads six numbers a step, in this order.
    out.write_all(br#"{"steps":["#)?;
    separated(out, steps, |out, step| {
        let severity = picture.severity(step);
        let flags = [
            step.is_wait,
            step.is_implied,
            step.is_critical,
            severity == Some(Severity::Error),
            severity == Some(Severity::Warning),
        ];
        let flags = flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag));
        let waits_for = step.waits_for.map_or(-1, |index| index as i64);
        write!(
            out,
            "{},{},{},{},{flags},{waits_for}",
            picture.lane(step),
            step.start_ns,
            step.end_ns,
            step.line
        )
    })?;
    out.write_all(br#"],"lines":{"#)?;
    separated(out, steps.iter().map(|step| step.line).collect::<BTreeSet<_>>(), |out, line| {
        let findings =
            picture.findings.get(&line).map_or(&[][..], |findings| &findings[..findings.len().min(4)]);
        write!(
            out,
            "\n\"{line}\":{}",
            embedded(&json!([picture.title(line), source[line as usize - 1], findings]))
        )
    })?;
    out.write_all(br#"},"findings":["#)?;
    separated(out, picture.timing.report.findings(), |out, finding| {
        let (kind, message) = (finding.kind(), explain(finding, picture.program).message);
        write!(
            out,
            "\n{}",
            embedded(&json!([kind.name(), kind.severity().to_string(), message, finding.sites()]))
        )
    })?;
    out.write_all(b"]}")
}
