//! A program as a Graphviz graph: a cluster for each stream, and an edge for each ordering.

use std::io::{self, Write};

use crate::checker::{Kind, Severity};

use super::Picture;

/// `text` as a DOT string, in which only its line breaks mean anything.
fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n")
    )
}

/// Draws the picture.
pub fn write(out: &mut dyn Write, picture: &Picture<'_>) -> io::Result<()> {
    let steps = &picture.timing.steps;
    writeln!(out, "digraph program {{")?;
    writeln!(out, "  label={};", quoted(&format!("{}: {}", picture.name, picture.summary())))?;
    writeln!(out, "  fontname=\"sans-serif\"; newrank=true;")?;
    writeln!(out, "  node [shape=box, style=filled, fillcolor=\"#dbe8f7\", fontname=\"sans-serif\"];")?;
    let mut by_lane: Vec<_> = (0..steps.len()).collect();
    by_lane.sort_by_key(|&index| steps[index].stream);
    for (number, lane) in by_lane.chunk_by(|&a, &b| steps[a].stream == steps[b].stream).enumerate() {
        writeln!(out, "  subgraph cluster_{number} {{")?;
        writeln!(out, "    label={};", quoted(picture.lane_name(steps[lane[0]].stream)))?;
        for (index, step) in lane.iter().map(|&index| (index, &steps[index])) {
            let label = quoted(&format!("{}\nline {}", picture.step_title(step), step.line));
            let tooltip: String = picture.statement(step.line).chars().take(1000).collect();
            write!(out, "    n{index} [label={label}, tooltip={}", quoted(&tooltip))?;
            match picture.severity(step) {
                Some(Severity::Error) => write!(out, ", fillcolor=\"#f6b5b0\"")?,
                Some(_) => write!(out, ", fillcolor=\"#fbe3a1\"")?,
                None => {}
            }
            let shape = if step.is_wait { ", shape=ellipse" } else { "" };
            writeln!(out, "{shape}{}];", if step.is_critical { ", penwidth=3" } else { "" })?;
        }
        writeln!(out, "  }}")?;
    }
    for (index, step) in steps.iter().enumerate() {
        // The host's edge is implied when the step before this one has the same.
        let host = step
            .submitted_after
            .filter(|_| step.previous.is_none_or(|p| steps[p].submitted_after != step.submitted_after));
        for (from, style) in
            [(step.previous, ""), (host, " [style=dotted]"), (step.waits_for, " [color=\"#1f66b3\"]")]
        {
            from.map_or(Ok(()), |from| writeln!(out, "  n{from} -> n{index}{style};"))?;
        }
    }
    write_races(out, picture)?;
    writeln!(out, "}}")
}

/// Joins the first runs of each pair of racing lines.
fn write_races(out: &mut dyn Write, picture: &Picture<'_>) -> io::Result<()> {
    let work = picture.timing.steps.iter().enumerate().filter(|(_, step)| !step.is_wait);
    let first: std::collections::HashMap<_, _> =
        work.rev().map(|(index, step)| ((step.line, step.stream), index)).collect();
    for race in picture.timing.report.errors().filter(|finding| finding.kind() == Kind::Race) {
        let ends: Vec<_> =
            race.parties().iter().filter_map(|party| first.get(&(party.site, party.stream))).collect();
        if let [a, b] = ends[..] {
            writeln!(
                out,
                "  n{a} -> n{b} [label=race, color=red, fontcolor=red, style=dashed, dir=none, constraint=false];"
            )?;
        }
    }
    Ok(())
}
