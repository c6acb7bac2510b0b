//! Builds and runs the C programs in `programs`, each of which takes the name of one of its forms.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::Value;

use crate::{Report, tidelock};

pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/exec/programs");

pub fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

pub fn build(name: &'static str, flags: &'static str) -> PathBuf {
    static BUILT: Mutex<BTreeMap<(&str, &str), PathBuf>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap();
    let compile = || {
        let (program, library) = (
            scratch(&format!("{name}{flags}")),
            Path::new(env!("CARGO_BIN_EXE_tidelock")).with_file_name("deps"),
        );
        let mut cc = Command::new("cc");
        cc.args(["-std=gnu11", "-pthread"])
            .args(flags.split(' '))
            .arg(format!("{SOURCES}/{name}.c"))
            .arg("-o")
            .arg(&program);
        assert!(cc.arg("-L").arg(library).arg("-ltidelock_libcuda").status().unwrap().success());
        program
    };
    built.entry((name, flags)).or_insert_with(compile).clone()
}

pub fn run_built(program: &Path, form: &str, flags: &[&str]) -> Report {
    let mut command = tidelock();
    command.args(["exec", "--timeout", "60", "--devices", "2"]).args(flags).arg("--").arg(program).arg(form);
    Report::of(command.current_dir(SOURCES).output().unwrap())
}

pub fn run(name: &'static str, form: &str, flags: &[&str]) -> Report {
    run_built(&build(name, "-g"), form, flags)
}

pub fn kinds(report: &Report) -> String {
    let json = report.json();
    json["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Each form must give exactly these findings, and this exit status.
#[track_caller]
pub fn assert_verdicts(name: &'static str, verdicts: &[(&str, &str, i32)]) {
    for &(form, expected, status) in verdicts {
        let report = run(name, form, &["--json"]);
        assert_eq!((&*kinds(&report), report.status), (expected, status), "{form}: {}", report.text);
        assert!(
            report.json()["failure"].is_null() || expected == "deadlock" || status == 2,
            "{form}: {}",
            report.text
        );
    }
}

/// `FILE:LINE` of the line that ends in this comment.
pub fn marked(file: &str, comment: &str) -> String {
    let text = fs::read_to_string(Path::new(SOURCES).join(file)).unwrap();
    format!("{file}:{}", 1 + text.lines().position(|line| line.ends_with(&format!(" {comment}"))).unwrap())
}

pub fn each(list: &Value, key: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}
