//! Findings as JSON.

use serde_json::{Value, json};

use super::{Caller, Entry, Location, Sheet};
use crate::checker::Site;
use crate::program::Names;

fn add_caller(object: &mut Value, caller: &Caller) {
    let first = caller.stack.first();
    object["call"] = json!(caller.call);
    object["thread"] = json!(caller.thread);
    object["location"] = json!(first.map(Location::to_string));
    object["function"] = json!(first.map(|location| &location.function));
    object["stack"] = caller.stack.iter().map(Location::to_string).collect();
}

fn finding(Entry { finding, words, callers, notes }: &Entry<'_>, names: &Names) -> Value {
    let caller =
        |site: Site| words.labels.iter().zip(callers).find(|(label, _)| label.0 == site).map(|found| found.1);
    let accesses = finding.parties().iter().filter_map(|party| {
        let access = party.access.as_ref()?;
        let mut object = json!({
            "line": party.site,
            "stream": party.stream.map_or("host", |stream| &names[stream]),
            "label": party.label.map(|label| &names[label]),
            "mode": format!("{:?}", access.mode).to_lowercase(),
            "buffer": finding.subject().map(|buffer| &names[buffer]),
            "from": access.bytes.start,
            "to": access.bytes.end,
        });
        caller(party.site).into_iter().for_each(|caller| add_caller(&mut object, caller));
        Some(object)
    });
    let mut object = json!({
        "kind": finding.kind().name(),
        "severity": finding.kind().severity().to_string(),
        "lines": finding.sites(),
        "message": words.message,
        "help": words.help,
        "accesses": accesses.collect::<Value>(),
        "count": finding.count(),
    });
    if !callers.is_empty() {
        let places = words.labels.iter().zip(callers).map(|((line, label), caller)| {
            let mut place = json!({ "line": line, "text": label });
            add_caller(&mut place, caller);
            place
        });
        (object["places"], object["notes"]) = (places.collect(), json!(notes));
    }
    object
}

/// One sheet as an object, with `file` for its name.
pub fn json(file: &str, sheet: &Sheet<'_>) -> Value {
    let findings = sheet
        .program
        .iter()
        .flat_map(|program| sheet.entries.iter().map(|entry| finding(entry, program.names())));
    json!({ "file": file, "findings": findings.collect::<Value>(), "truncated": sheet.is_truncated, "suppressed": sheet.suppressed })
}
