//! `tidelock exec`, on programs that call the driver through cudarc. Each test is its own program: it has
//! the command run this binary again, with only that test.
#![cfg(target_os = "linux")]
// The programs are C programs in all but syntax, and some are wrong on purpose.
#![allow(clippy::undocumented_unsafe_blocks)]

mod c;
mod calls;
mod command;
mod cuda;
mod executed;
mod graphs;
mod kernels;
#[path = "../../examples/lost_reader.rs"]
mod lost_reader;
mod verdicts;

use std::process::{Command, Output};

use serde_json::Value;

const CASE: &str = "TIDELOCK_TEST_CASE";

struct Report {
    status: i32,
    text: String,
}

impl Report {
    fn of(output: Output) -> Self {
        let text = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        Self { status: output.status.code().unwrap(), text }
    }

    fn json(&self) -> Value {
        serde_json::from_str(self.text.lines().last().unwrap()).expect(&self.text)
    }

    /// The kinds of the errors found in a program that itself succeeded.
    #[track_caller]
    fn errors(&self) -> Vec<String> {
        let json = self.json();
        assert_eq!(json["failure"], Value::Null, "{}", self.text);
        let errors =
            json["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
        let mut kinds: Vec<String> = errors.map(|finding| finding["kind"].as_str().unwrap().into()).collect();
        kinds.dedup();
        let is_checked = json["unchecked"] == serde_json::json!([]);
        assert_eq!(
            self.status,
            if !kinds.is_empty() {
                1
            } else if is_checked {
                0
            } else {
                2
            }
        );
        kinds
    }

    #[track_caller]
    fn assert_clean(&self) {
        self.assert_no_errors(0);
    }

    #[track_caller]
    fn assert_no_errors(&self, status: i32) {
        assert!(
            self.errors().is_empty() && self.json()["processes"] == 1 && self.status == status,
            "{}",
            self.text
        );
    }
}

fn tidelock() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    command.env_remove("TIDELOCK_LIBRARY").env_remove("CLICOLOR_FORCE");
    command
}

/// Runs `program` under the command once for each case. A test may call this only once.
fn exec_with<T, const N: usize>(cases: [(&[&str], T); N], program: impl FnOnce(T)) -> [Report; N] {
    if let Ok(case) = std::env::var(CASE) {
        program(cases.into_iter().nth(case.parse().unwrap()).unwrap().1);
        std::process::exit(0);
    }
    std::array::from_fn(|case| {
        let mut command = tidelock();
        command.args(["exec", "--timeout", "60"].iter().take(if cases[case].0.contains(&"--timeout") {
            1
        } else {
            3
        }));
        command.args(cases[case].0).arg("--").arg(std::env::current_exe().unwrap());
        command.args(["--nocapture", "--exact", std::thread::current().name().unwrap()]);
        Report::of(command.env(CASE, case.to_string()).output().unwrap())
    })
}

fn exec_each<T, const N: usize>(cases: [T; N], program: impl FnOnce(T)) -> [Report; N] {
    exec_with(cases.map(|case| (&["--json", "--devices", "2"][..], case)), program)
}

fn exec(program: impl FnOnce()) -> Report {
    let [report] = exec_each([()], |()| program());
    report
}
