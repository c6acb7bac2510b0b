//! Findings as a JUnit report: a suite for each sheet, and a case for each finding. A warning's case passes.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::Sheet;

/// XML has no way to write most control characters.
fn printable(text: &str) -> String {
    text.replace(|c: char| (c.is_control() && c != '\n') || c == '\u{FFFE}' || c == '\u{FFFF}', "\u{FFFD}")
}

struct Case {
    name: String,
    /// Its element, and the type, message and text of that.
    outcome: Option<(&'static str, [String; 3])>,
}

fn cases(sheet: &Sheet<'_>) -> Vec<Case> {
    let findings = sheet.entries.iter().map(|entry| {
        let (locations, kind, words) = (entry.locations(sheet.name), entry.finding.kind(), &entry.words);
        let labels: String =
            locations.iter().zip(entry.labels()).map(|(at, label)| format!("{at}: {label}\n")).collect();
        let places: Vec<_> = locations.iter().take(2).map(ToString::to_string).collect();
        let text =
            format!("{}\n{labels}count: {}\nhelp: {}", words.message, entry.finding.count(), words.help);
        let element = if entry.is_error() { "failure" } else { "system-out" };
        Case {
            name: format!("{kind} at {}", places.join(" and ")),
            outcome: Some((element, [kind.to_string(), words.message.clone(), text])),
        }
    });
    let why = sheet.unchecked.join("; ");
    let outcome = (!why.is_empty()).then(|| ("error", ["unchecked".into(), why.clone(), why]));
    [Case { name: "checked".into(), outcome }].into_iter().chain(findings).collect()
}

/// Writes the report.
pub fn junit(out: &mut dyn Write, sheets: &[Sheet<'_>]) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attribute(("name", "tidelock")).write_inner_content(|xml| {
        sheets.iter().try_for_each(|sheet| {
            let (cases, name) = (cases(sheet), printable(sheet.name));
            let with = |element| {
                cases.iter().filter(|case| case.outcome.as_ref().is_some_and(|is| is.0 == element)).count()
            };
            let [tests, failures, errors] =
                [cases.len(), with("failure"), with("error")].map(|number| number.to_string());
            let attributes =
                [("name", &*name), ("tests", &tests), ("failures", &failures), ("errors", &errors)];
            let suite = xml.create_element("testsuite").with_attributes(attributes);
            suite
                .write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, &name, case)))
                .map(drop)
        })
    })?;
    writeln!(xml.into_inner())
}

fn write_case(xml: &mut Writer<&mut dyn Write>, suite: &str, case: &Case) -> io::Result<()> {
    let start = xml
        .create_element("testcase")
        .with_attributes([("classname", suite), ("name", &printable(&case.name))]);
    let Some((element, texts)) = &case.outcome else { return start.write_empty().map(drop) };
    let [kind, message, text] = texts.each_ref().map(|text| printable(text));
    let attributes =
        [("type", &*kind), ("message", &message)].into_iter().filter(|_| *element != "system-out");
    let outcome = |xml: &mut Writer<_>| {
        xml.create_element(*element)
            .with_attributes(attributes)
            .write_text_content(BytesText::new(&text))
            .map(drop)
    };
    start.write_inner_content(outcome).map(drop)
}
