//! `view`, as far as it can be tested without a browser.

use serde_json::Value;

use crate::{RACY, tidelock};

const PIPELINE: &str = "stream up\nstream run\nevent e\nlaunch up as load takes 3us\nrecord e on up\nwait run e\n\
                        launch run as scale takes 500ns\n";

#[test]
fn a_trace_has_a_slice_for_each_step_and_a_flow_for_each_wait() {
    let trace: Value =
        serde_json::from_str(&tidelock(&["view", "-", "-o", "-", "--format", "json"], PIPELINE).out).unwrap();
    let of = |phase: &str, keys: &[&str]| -> Vec<String> {
        let events = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase);
        events
            .map(|event| keys.iter().map(|&key| event[key].to_string()).collect::<Vec<_>>().join(" "))
            .collect()
    };
    assert_eq!(
        of("X", &["name", "tid", "ts", "dur"]),
        [r#""load" 1 0.0 3.0"#, r#""wait" 2 0.0 3.0"#, r#""scale" 2 3.0 0.5"#]
    );
    assert_eq!((of("s", &["id", "tid"]), of("f", &["id", "tid"])), (vec!["1 1".into()], vec!["1 2".into()]));
}

#[test]
fn a_graph_has_the_waits_and_the_races() {
    let dot = |text| tidelock(&["view", "-", "-o", "-", "--format", "dot"], text).out;
    assert!(dot(PIPELINE).contains("n0 -> n1 [color") && dot(PIPELINE).contains("n1 -> n2;"));
    assert!(dot(RACY).contains("n2 -> n1 [label=race"));
}

#[cfg(unix)]
#[test]
fn names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("<img src=x>\"\\N.tide").display().to_string();
    std::fs::write(&file, RACY.replace("first", "</script><img src=x>")).unwrap();
    let draw = |name: &str| {
        let output = folder.path().join(name).display().to_string();
        assert_eq!(tidelock(&["view", &file, "-o", &output], "").status, 1);
        std::fs::read_to_string(output).unwrap()
    };
    let page = draw("page.HTML");
    assert!(!page.contains("<img") && page.contains("&lt;img src=x&gt;&quot;\\N.tide"));
    assert!(draw("graph.dot").contains(r#"<img src=x>\"\\N.tide"#));
    let trace: Value = serde_json::from_str(&draw("trace.json")).unwrap();
    assert_eq!(trace["traceEvents"][0]["args"]["name"], file);
}

#[cfg(unix)]
#[test]
fn control_characters_in_a_files_name_are_spelled_out() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("a\u{1}\u{1b}\r\nb.tide").display().to_string();
    std::fs::write(&file, RACY).unwrap();
    for format in ["html", "dot"] {
        let picture = tidelock(&["view", &file, "-o", "-", "--format", format], "").out;
        assert!(picture.contains(r"u{1b}") && !picture.contains(['\u{1}', '\u{1b}', '\r']), "{format}");
    }
    assert_eq!(tidelock(&["check", "--json", &file], "").json()[0]["file"], file);
}

#[test]
fn nothing_is_written_for_unusable_input_or_arguments() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("out.png", RACY), ("out.html", "lanch"), ("no/such/folder.html", RACY)] {
        let outcome = tidelock(&["view", "-", "-o", &folder.path().join(name).display().to_string()], text);
        assert_eq!(outcome.status, 2, "{}", outcome.err);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
