//! Imports in the core and in the simulated driver point one way, as docs/architecture.md draws them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The code of each file under a folder of the core, without comments.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let (mut todo, mut files) =
        (vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../../core/src").join(folder)], Vec::new());
    while let Some(path) = todo.pop() {
        match std::fs::read_dir(&path) {
            Ok(entries) => todo.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let text = std::fs::read_to_string(&path).unwrap();
                files
                    .push((path, text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()));
            }
        }
    }
    files
}

#[test]
fn no_layer_names_one_that_it_may_not_use() {
    let forbidden: [(&str, &[&str]); 7] = [
        ("engine/order", &["schedule::", "memory::", "report::"]),
        ("engine/schedule", &["memory::", "report::"]),
        ("engine/memory", &["schedule::", "report::"]),
        ("engine", &["runtime::", "api::", "Instant", "Mutex"]),
        ("runtime", &["api::", "simulated {", ".simulated"]),
        ("api", &["engine"]),
        ("backend", &["engine", "runtime::", "api::"]),
    ];
    for (folder, words) in forbidden {
        for (path, code) in sources(folder) {
            assert_eq!(words.iter().find(|&&word| code.contains(word)), None, "in {}", path.display());
        }
    }
}

#[test]
fn the_runtimes_files_import_each_other_in_no_cycle() {
    assert_no_cycle("runtime", ["submit", "issue"]);
}

#[test]
fn nor_do_the_simulated_drivers() {
    assert_no_cycle("../../sim/src/driver", ["state", "objects"]);
}

/// The first of `example` imports the second.
fn assert_no_cycle(folder: &str, example: [&str; 2]) {
    let mut imports = BTreeMap::<String, BTreeSet<String>>::new();
    for (path, code) in
        sources(folder).into_iter().filter(|(path, _)| path.parent().unwrap().ends_with(folder))
    {
        let statements = code.split(';').filter_map(|statement| statement.trim().strip_prefix("use super::"));
        let names = statements.flat_map(|list| match list.strip_prefix('{') {
            Some(list) => list.split([',', '}']).map(str::trim).collect(),
            None => Vec::from_iter(list.split("::").next()),
        });
        imports.insert(path.file_stem().unwrap().to_string_lossy().into(), names.map(String::from).collect());
    }
    assert!(imports[example[0]].contains(example[1]));
    while let Some(leaf) =
        imports.iter().find(|(_, used)| used.iter().all(|name| !imports.contains_key(name)))
    {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "{imports:?}");
}
