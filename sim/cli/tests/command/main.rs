//! The `tidelock` binary, run as a user would run it.

mod browser;
mod check;
mod plan;
mod released;
mod replay;
mod view;

use std::io::Write;
use std::process::{Command, Stdio};

const RACY: &str =
    "stream a\nstream b\nalloc x 1KiB\nlaunch a as make writes x  # first\nlaunch b reads x[0..8]\n";
const CLEAN: &str = "stream a\nalloc x 1KiB\nlaunch a writes x\n";

struct Outcome {
    status: i32,
    out: String,
    err: String,
}

impl Outcome {
    fn json(&self) -> Vec<serde_json::Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidelock"));
    command.args(arguments).env_remove("CLICOLOR_FORCE");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn tidelock(arguments: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    let mut child = command(arguments).spawn().unwrap();
    // The command may rightly refuse its arguments before it reads anything.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!err.contains("panicked"), "{err}");
    Outcome { status: output.status.code().unwrap(), out, err }
}
