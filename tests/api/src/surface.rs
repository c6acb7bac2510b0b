//! Turns rustdoc's description of a library into lines, each of which some program may rely on.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;

/// Traits that the compiler implements, and that stable Rust cannot name.
const UNSTABLE_TRAITS: [&str; 3] = [" Freeze for ", " UnsafeUnpin for ", " StructuralPartialEq for "];

/// The crate whose modules `tidelock_sim` offers as its own.
pub const TRACE: &str = "tidelock_trace";

/// The lines of the crate `source`, as users of `library` see them.
pub fn lines(folder: &Path, source: &str, library: &str) -> Result<BTreeSet<String>> {
    let description = &folder.join(source).with_extension("json");
    let api = public_api::Builder::from_rustdoc_json(description).omit_blanket_impls(true).build()?;
    let items = api.items().map(|item| without_modules(&item.to_string().replace(source, library), library));
    let items = items.filter(|line| {
        source == TRACE
            || !["checker", "program"].iter().any(|name| *line == format!("pub use {library}::{name}"))
    });
    // That a type lacks a trait is no promise.
    let items =
        items.filter(|line| !line.contains(" !") && !UNSTABLE_TRAITS.iter().any(|name| line.contains(name)));
    let description: Value = serde_json::from_slice(&fs::read(description)?)?;
    let index = description["index"].as_object().ok_or("rustdoc's format has changed")?;
    let closed = index.values().filter_map(|item| closed_set(item, &description["index"]));
    let mut lines: BTreeSet<_> = items.collect();
    // The description also has traits that are sealed or hidden.
    let named = |name: &str| {
        lines.iter().any(|line| line.contains(&format!("::{name}")) && !line.ends_with("Sealed"))
    };
    let closed: Vec<_> = closed.filter(|line| line.split(' ').nth(1).is_some_and(named)).collect();
    lines.extend(closed);
    Ok(lines)
}

/// Takes the modules out of paths that users cannot write, since items move between private modules freely.
fn without_modules(line: &str, library: &str) -> String {
    let in_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let words = line.split_inclusive(|c| !in_path(c)).map(|word| {
        match (word.split_once("::"), word.rsplit_once("::")) {
            (Some(("core" | "alloc" | "std", _)), Some((_, name))) => name.into(),
            (Some((TRACE, path)), Some((_, name))) => {
                format!("{library}::{}::{name}", path.split("::").next().unwrap_or_default())
            }
            (Some((root, _)), Some((_, name))) if root != library || word.contains("::sealed::") => {
                format!("{root}::{name}")
            }
            _ => word.to_owned(),
        }
    });
    words.collect()
}

/// Where adding a member breaks programs too, a line that lists them all.
fn closed_set(item: &Value, index: &Value) -> Option<String> {
    if item["crate_id"] != 0 || item["attrs"].as_array()?.contains(&"non_exhaustive".into()) {
        return None;
    }
    let (kind, inner) = item["inner"].as_object()?.iter().next()?;
    let whole = |fields: &Value| (fields["has_stripped_fields"] == false).then(|| fields["fields"].clone());
    let tuple = || {
        inner["kind"]["tuple"].as_array().filter(|all| !all.contains(&Value::Null)).cloned().map(Value::from)
    };
    let (what, members) = match kind.as_str() {
        "enum" => ("variants", inner["variants"].clone()),
        "struct" => ("fields", whole(&inner["kind"]["plain"]).or_else(tuple)?),
        "variant" => ("fields", whole(&inner["kind"]["struct"]).or_else(tuple)?),
        "trait" if !inner["bounds"].to_string().to_lowercase().contains("sealed") => {
            ("required items", inner["items"].clone())
        }
        _ => return None,
    };
    let members = members.as_array()?.iter().map(|id| &index[id.to_string()]);
    let required = members.filter(|member| member["inner"]["function"]["has_body"] != true);
    let names: Vec<_> = required.filter_map(|member| member["name"].as_str()).collect();
    // An empty list comes from a sealed trait's private parent.
    names.first()?;
    Some(format!("{kind} {} has exactly these {what}: {}", item["name"].as_str()?, names.join(", ")))
}
