//! `check` and `shrink`.

use std::io::Write;

use serde_json::json;

use crate::{CLEAN, RACY, command, tidelock};

#[test]
fn a_finding_quotes_both_lines_and_suggests_the_wait() {
    let outcome = tidelock(&["check", "-"], RACY);
    let expected = "\
error[race]: `make` on stream `a` writes `x[0..8]` and stream `b` reads `x[0..8]`, in no order
 --> -:5:1
  |
4 | launch a as make writes x  # first
  | ------------------------- `make` on stream `a` writes `x[0..8]`
5 | launch b reads x[0..8]
  | ^^^^^^^^^^^^^^^^^^^^^^ stream `b` reads `x[0..8]`
  |
  = help: add `record done on a` after line 4 and `wait b done` before line 5, with a new event `done`

-: 1 error, no warnings
";
    assert_eq!((outcome.status, &*outcome.out, &*outcome.err), (1, expected, ""));
}

#[test]
fn warnings_alone_pass() {
    let outcome = tidelock(&["check", "-", "--json"], "event e\nsync e");
    let finding = &outcome.json()[0]["findings"][0];
    assert_eq!(outcome.status, 0);
    assert_eq!(
        [&finding["kind"], &finding["severity"], &finding["lines"]],
        [&json!("unrecorded-wait"), &json!("warning"), &json!([2])]
    );
}

#[test]
fn every_file_gets_a_line_and_the_worst_decides_the_status() {
    let folder = tempfile::tempdir().unwrap();
    let [racy, missing] =
        ["\"racy\".tide", "missing.tide"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&racy, RACY).unwrap();
    assert_eq!(tidelock(&["check", &racy, "-"], CLEAN).status, 1);
    let outcome = tidelock(&["check", "--json", &missing, &racy, "-"], CLEAN);
    let lines = outcome.json();
    assert_eq!((outcome.status, lines.len()), (2, 3));
    assert!(lines[0]["error"]["message"].as_str().unwrap().starts_with("cannot read"));
    assert_eq!((&lines[1]["file"], &lines[1]["findings"][0]["lines"]), (&json!(racy), &json!([4, 5])));
    let access = json!({"line": 4, "stream": "a", "label": "make", "mode": "write", "buffer": "x", "from": 0, "to": 8});
    assert_eq!(lines[1]["findings"][0]["accesses"][1], access);
    assert_eq!(lines[2]["findings"], json!([]));
}

#[test]
fn a_misspelling_gets_its_line_and_a_suggestion() {
    let outcome = tidelock(&["check", "-"], "stream compute\r\n\r\n\tlaunch comptue\r\n");
    assert_eq!((outcome.status, &*outcome.out), (2, ""));
    for expected in ["line 3: `comptue` is not declared", "^^^^^^^\n", "did you mean `compute`?"] {
        assert!(outcome.err.contains(expected), "{}", outcome.err);
    }
}

#[test]
fn a_file_that_is_not_text_is_refused_briefly() {
    let outcome = tidelock(&["check", "-"], b"\x7FELF\x1B[31m\xFF\0".repeat(100_000));
    assert_eq!(outcome.status, 2);
    assert!(outcome.err.len() < 2000 && !outcome.err.contains('\x1B'), "{}", outcome.err);
}

#[test]
fn a_closed_pipe_changes_only_the_output() {
    let mut child = command(&["check", "-"]).spawn().unwrap();
    drop(child.stdout.take());
    child.stdin.take().unwrap().write_all(RACY.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b""[..]));
}

#[test]
fn shrink_prints_only_a_program() {
    let noisy = format!("event e\n{RACY}launch a\nsync e\n");
    let outcome = tidelock(&["shrink", "-"], &noisy);
    assert_eq!((outcome.status, outcome.out), (1, RACY.replace("  # first", "")));
    assert_eq!(tidelock(&["shrink", "-", "--line", "8"], &noisy).out, "event e\nsync e\n");
    let clean = tidelock(&["shrink", "-"], CLEAN);
    assert_eq!((clean.status, &*clean.out), (0, ""));
}

#[test]
fn help_covers_a_race_between_turns_and_a_misplaced_label() {
    let turns = "stream a\nstream b\nalloc x 8\nrepeat 2\nlaunch a writes x\nsync a\nlaunch b reads x\nend";
    assert!(tidelock(&["check", "-"], turns).out.contains("line 7 races with line 5 of a later turn"));
    assert!(!tidelock(&["check", "-"], RACY).out.contains("later turn"));
    let misplaced = tidelock(&["check", "-"], "stream a\nalloc x 8\nlaunch a writes x as k");
    assert!(misplaced.err.contains("`as` and its label come first"), "{}", misplaced.err);
}

#[test]
fn reports_for_ci_cover_every_file_and_keep_names_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let [racy, bad, xml, sarif, rules] = ["a <b>&.tide", "bad.tide", "x", "s", "r"]
        .map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    [(&racy, RACY), (&bad, "lanch"), (&rules, "race a*.tide:5")]
        .iter()
        .for_each(|(path, text)| std::fs::write(path, text).unwrap());
    assert_eq!(tidelock(&["check", &racy, &bad, "--junit", &xml, "--sarif", &sarif], "").status, 2);
    let [xml, sarif] = [xml, sarif].map(|path| std::fs::read_to_string(path).unwrap());
    assert!(
        xml.contains("a &lt;b&gt;&amp;.tide:5") && xml.contains("<failure") && xml.contains("<error"),
        "{xml}"
    );
    assert!(sarif.contains("a%20%3Cb%3E%26.tide") && sarif.contains("did you mean"), "{sarif}");
    assert_eq!(tidelock(&["check", &racy, "--suppressions", &rules], "").status, 0);
    assert!(tidelock(&["check", &racy, "--junit", &racy], "").err.contains("would overwrite"));
}
