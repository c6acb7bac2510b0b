//! A program as a Chrome trace: a thread for each stream, a slice for each step, a flow for each wait.

use std::io::{self, Write};

use crate::report::explain;
use serde_json::{Value, json};

use super::{Picture, separated};

/// Traces count in microseconds.
fn micros(ns: u64) -> f64 {
    ns as f64 / 1000.0
}

/// Draws the picture.
pub fn write(out: &mut dyn Write, picture: &Picture<'_>) -> io::Result<()> {
    let steps = &picture.timing.steps;
    let name = |what, lane: usize, name: &str| json!({ "ph": "M", "name": what, "pid": 1, "tid": lane, "args": { "name": name } });
    let process = name("process_name", 0, picture.name);
    let threads = picture
        .lanes
        .iter()
        .enumerate()
        .map(|(lane, &stream)| name("thread_name", lane, picture.lane_name(stream)));
    let slices = steps.iter().map(|step| {
        let findings = picture
            .findings_of(step)
            .take(8)
            .map(|finding| format!("{}: {}", finding.kind(), explain(finding, picture.program).message));
        json!({
            "ph": "X",
            "name": picture.step_title(step),
            "cat": if step.is_wait { "wait" } else { "work" },
            "pid": 1,
            "tid": picture.lane(step),
            "ts": micros(step.start_ns),
            "dur": micros(step.end_ns - step.start_ns),
            "args": {
                "line": step.line,
                "statement": picture.statement(step.line),
                "critical": step.is_critical,
                "findings": findings.collect::<Value>(),
            },
        })
    });
    let flows = steps.iter().enumerate().filter_map(|(id, step)| Some((id, &steps[step.waits_for?], step)));
    // An end of a flow binds to the slice around its time, so both sit in the middle of theirs.
    let flows = flows.flat_map(|(id, from, to)| {
        let leaves = from.start_ns.midpoint(from.end_ns);
        let ends = [("s", from, leaves), ("f", to, to.start_ns.max(leaves).midpoint(to.end_ns))];
        ends.map(|(phase, step, ns)| {
            let (tid, ts) = (picture.lane(step), micros(ns));
            json!({ "ph": phase, "bp": "e", "name": "wait", "cat": "wait", "id": id, "pid": 1, "tid": tid, "ts": ts })
        })
    });
    out.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#)?;
    separated(out, [process].into_iter().chain(threads).chain(slices).chain(flows), |out, event| {
        write!(out, "\n{event}")
    })?;
    out.write_all(b"\n]}\n")
}
