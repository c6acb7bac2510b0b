//! Kernels are executed, and their own accesses are checked.

use serde_json::json;

use crate::c::{assert_verdicts, kinds, marked, run, scratch};
use crate::{Report, tidelock};

#[test]
fn only_the_bytes_that_kernels_touch_can_race() {
    let clean = ["interleaved", "atomics", "graph", "managed-beside", "freed-in-order"];
    assert_verdicts("executed", &clean.map(|form| (form, "", 0)));
    let racy =
        ["last-piece", "atomic-and-fill", "variable", "graph-second-row", "managed-within", "managed-flag"];
    assert_verdicts("executed", &racy.map(|form| (form, "race", 1)));
}

#[test]
fn a_race_changes_the_answer_and_a_seed_replays_it() {
    let answer =
        |seed: u32| run("executed", "answer", &["--seed", &seed.to_string()]).text.contains("answer 2d");
    let answers: Vec<_> = (0..10).map(answer).collect();
    assert!(
        answers[..2] == [false, true] && answers[2..].contains(&true) && answers[2..].contains(&false),
        "{answers:?}"
    );
    assert_eq!((0..10).map(answer).collect::<Vec<_>>(), answers);
}

#[test]
fn a_kernel_that_goes_wrong_loses_the_device_and_names_its_own_line() {
    let saved = scratch("executed.tide");
    for (form, kind, words) in [
        (
            "beyond",
            "out-of-bounds",
            "thread 15 of block 0 writes 4 bytes at offset 65536 of `buffer`, which has 65536 bytes, at kernels.cu:12",
        ),
        ("misaligned", "misaligned", "thread 1 of block 0 accesses 4 bytes"),
        ("freed", "use-after-free", "`spread` touches `buffer.3` at kernels.cu:12"),
        ("spins", "stuck-kernel", "spins for ever"),
        (
            "waits",
            "stuck-kernel",
            "waits for memory that only another kernel, a copy or the host could change (offset 0 of `buffer`",
        ),
    ] {
        let report = run("executed", form, &["--json", "--save", saved.to_str().unwrap()]);
        assert!(report.errors() == [kind] && report.text.contains(words), "{}", report.text);
        assert_eq!(
            kinds(&Report::of(tidelock().args(["check", "--json"]).arg(&saved).output().unwrap())),
            kind
        );
    }
    let stack = run("executed", "beyond", &["--json"]).json()["findings"][0]["places"][0]["stack"].take();
    assert_eq!([&stack[0], &stack[1]], ["kernels.cu:12", &marked("executed.c", "launch")]);
}

#[test]
fn what_is_not_executed_is_said_and_gets_no_later_kernel_blamed() {
    assert_verdicts("executed", &[("exotic", "not-executed not-executed", 0)]);
    let text = run("executed", "exotic", &[]).text;
    assert!(
        text.contains("line 19 of the PTX: `stacksave.u64` is not implemented")
            && text.contains("results are not real"),
        "{text}"
    );
    let skipped = run("executed", "variable", &["--json", "--no-execute"]);
    skipped.assert_clean();
    assert_eq!(
        skipped.json()["unexecuted"],
        json!([{ "name": "spread", "reason": "--no-execute was given", "count": 1 }])
    );
}
