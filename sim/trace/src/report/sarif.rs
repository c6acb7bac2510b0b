//! Findings as a SARIF 2.1.0 log, which code-scanning tools show beside the source.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Entry, Location, Sheet};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// Brackets would make a link.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('[', "\\[").replace(']', "\\]") })
}

fn location(location: &Location, label: &str) -> Value {
    let mut object = json!({ "message": message(label) });
    if let Some((file, line @ 1..)) = &location.source {
        let uri = format!(
            "{}{}",
            if file.starts_with('/') { "file://" } else { "" },
            utf8_percent_encode(file, IN_PATH)
        );
        object["physicalLocation"] =
            json!({ "artifactLocation": { "uri": uri }, "region": { "startLine": line } });
    }
    if !location.function.is_empty() {
        object["logicalLocations"] = json!([{ "fullyQualifiedName": location.function, "kind": "function" }]);
    }
    object
}

fn result(entry: &Entry<'_>, file: &str) -> Value {
    let mut all: Vec<_> =
        entry.locations(file).iter().zip(entry.labels()).map(|(at, label)| location(at, &label)).collect();
    let mut related = all.split_off(all.len().min(1));
    related.iter_mut().zip(1..).for_each(|(location, id)| location["id"] = json!(id));
    json!({
        "ruleId": entry.finding.kind().name(),
        "level": entry.finding.kind().severity().to_string(),
        "message": message(&format!("{}. Help: {}.", entry.words.message, entry.words.help)),
        "locations": all,
        "relatedLocations": related,
        "occurrenceCount": entry.finding.count(),
    })
}

/// The log.
pub fn sarif(sheets: &[Sheet<'_>]) -> Value {
    let kinds: BTreeSet<_> =
        sheets.iter().flat_map(|sheet| &sheet.entries).map(|entry| entry.finding.kind()).collect();
    let rules = kinds.iter().map(
        |kind| json!({ "id": kind.name(), "defaultConfiguration": { "level": kind.severity().to_string() } }),
    );
    let results = sheets.iter().flat_map(|sheet| sheet.entries.iter().map(|entry| result(entry, sheet.name)));
    let unchecked =
        sheets.iter().flat_map(|sheet| sheet.unchecked.iter().map(|why| format!("{}: {why}", sheet.name)));
    let notifications: Vec<_> =
        unchecked.map(|why| json!({ "level": "error", "message": message(&why) })).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "tidelock", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Value>() } },
            "invocations": [{ "executionSuccessful": notifications.is_empty(), "toolExecutionNotifications": notifications }],
            "results": results.collect::<Value>(),
        }],
    })
}
