//! `replay`.

use serde_json::{Value, json};

use crate::tidelock;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const LOG: &str = "\
Thread,Time,Action,Pointer,Size,Stream
1,00:00:03.0,free,0xdead00,4096,0x0
1,00:00:02.0,allocate,0x7f00a0,25165824,0
1,00:00:01.0,allocate,0x7f1000,1000,(nil)
2,00:00:01.0,allocate failure,(nil),99999999999,0x1
2,00:00:01.0,allocate,(nil),0,0x1
2,00:00:01.0,free,(nil),0,0x1
1,00:00:01.0,free,0x7f00a0,25165824,0x0
1,00:00:01.0,allocate,0x7f00a0,512,0x2
2,00:00:01.0,free,0x7f00a0,512,0x2
";

#[track_caller]
fn replay(log: impl AsRef<[u8]>, flags: &[&str]) -> Value {
    let outcome = tidelock(&[&["replay", "-", "--json"], flags].concat(), log);
    assert_eq!(outcome.status, 0, "{}", outcome.err);
    outcome.json().remove(0)
}

#[test]
fn a_log_is_counted_in_the_order_of_its_rows() {
    let figures = replay(LOG, &[]);
    let keys = [
        "allocations",
        "peak_live_bytes",
        "streams",
        "unknown_frees",
        "failed_allocations",
        "driver_allocations",
    ];
    assert_eq!(keys.map(|key| figures[key].as_u64().unwrap()), [4, 25_166_824, 3, 1, 1, 1]);
    assert!(tidelock(&["replay", "-"], LOG).out.contains("unknown frees                    1"));
}

#[test]
fn a_log_that_went_through_a_spreadsheet_gives_the_same_result() {
    let rows = |edit: &dyn Fn(Vec<&str>) -> String| {
        LOG.lines().map(|row| edit(row.split(',').collect()) + "\r\n").collect::<String>()
    };
    let logs = [
        format!(
            "\u{FEFF}sep=;\r\nRun 7, size by action;;;;;\r\n;;;;;\r\n{}",
            rows(&|cells| cells.join(";") + "\r\n;;;;;")
        ),
        rows(&|cells| format!("\"{}\"", cells.join("\",\"")))
            .replace("25165824", "25,165,824")
            .replace("\"1000", "\"1,000"),
        rows(&|cells| cells.into_iter().rev().collect::<Vec<_>>().join(" \t ")).to_uppercase(),
        rows(&|cells| format!(",{},", cells.join(", "))).replace('\n', "").replace("512", "512.00"),
    ];
    let expected = replay(LOG, &[]);
    for log in &logs {
        assert_eq!(replay(log, &[]), expected, "{log}");
    }
    assert_eq!(replay(logs[0].encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), &[]), expected);
}

#[test]
fn a_block_freed_on_one_stream_is_not_idle_for_another() {
    const BLOCK: u64 = 256 << 20;
    let log = |second| {
        format!(
            "{HEADER}1,,allocate,0xa,{BLOCK},0x10\n1,,free,0xa,{BLOCK},0x10\n1,,allocate,0xb,{BLOCK},{second}\n"
        )
    };
    let figures = |second, flags| {
        let figures = replay(log(second), flags);
        ["peak_reserved_bytes", "waits"].map(|key| figures[key].as_u64().unwrap())
    };
    assert_eq!(figures("0x10", &[]), [BLOCK, 0]);
    assert_eq!(figures("0x20", &[]), [2 * BLOCK, 0]);
    assert_eq!(figures("0x20", &["--budget", "268435456"]), [BLOCK, 1]);
    assert_eq!(figures("0x20", &["--budget", "0.25GiB"]), [BLOCK, 1]);
    let short = crate::tidelock(&["replay", "-", "--budget", "1MiB"], log("0x20"));
    assert!(
        short.status == 2 && short.err.contains("no room for") && !short.err.contains(".rs"),
        "{}",
        short.err
    );
}

#[test]
fn terabytes_and_thousands_of_streams_need_neither() {
    let rows: String = (16..6000).map(|n| format!("1,,allocate,{n:#x},4000000000,{n:#x}\n")).collect();
    assert_eq!(replay(format!("{HEADER}{rows}"), &[])["peak_live_bytes"], 5984 * 4_000_000_000u64);
}

#[test]
fn anything_else_wrong_names_its_line() {
    for (row, expected) in [
        ("1,,realloc,0x10,8,0", "Action is `realloc`"),
        ("1,,allocate,0xZ,8,0", "Pointer is `0xZ`"),
        ("1,,allocate,0x10,-8,0", "Size is `-8`"),
        ("1,,allocate,0x10,8.5,0", "not a whole number"),
        ("1,,allocate,0x10,2.5E+07,0", "last digits may be lost"),
        ("1,,allocate,0x10,1.000,0", "may be 1 or 1000"),
        ("1,,allocate,0x10,1,024,0", "more cells than the header"),
        ("1,,allocate,0x10,8", "no Stream"),
        ("1,\"x,allocate,0x10,8,0", "no Action"),
        (",,allocate,0x10,8,0x2", "no Thread"),
        ("1,,allocate,(nil),8,0", "null pointer"),
        ("1,,allocate,0xa,8,0", "live since line 2"),
        ("1,,allocate,0x10,18446744073709551000,0", ""),
    ] {
        let outcome = tidelock(
            &["replay", "-"],
            format!("{HEADER}1,,allocate,0xa,8,0\r\n\r\n{row}\r\n1,,free,0xa,8,0\n"),
        );
        assert!(
            outcome.status == 2 && outcome.err.contains("line 4: ") && outcome.err.contains(expected),
            "{}",
            outcome.err
        );
    }
    for (log, expected) in
        [("", "no header"), ("title\nAction,Pointer,Stream\n", "line 2: the header has no column named Size")]
    {
        let outcome = tidelock(&["replay", "-"], log);
        assert!(outcome.status == 2 && outcome.err.contains(expected), "{}", outcome.err);
    }
}

#[test]
fn logs_of_other_versions_and_from_terminals_are_replayed() {
    let figures = |log: &str| {
        let mut figures = replay(log, &[]);
        (figures["left_out"].take().to_string(), figures)
    };
    let (rows, expected) = (LOG.strip_prefix(HEADER).unwrap(), figures(LOG).1);
    let noisy = format!("starting, \"a run\n{}", LOG.replace("\n2,", "\nstep 3: \"loss 0.5, free 12\n2,"));
    for (log, said) in [
        (LOG.replace(",free,", ",deallocate,"), "[]"),
        (rows.into(), "[]"),
        (noisy.clone(), "4 lines are not rows, the first of them line 6"),
        (noisy.replace(HEADER, ""), "5 lines"),
        (format!("{LOG}1,00:00:01.0,allocate,0x7f"), "line 11 is cut short"),
        (format!("{LOG}1,00:0"), "line 11 is cut short"),
        (LOG.trim_end().into(), "[]"),
    ] {
        let (left_out, figures) = figures(&log);
        assert!(figures == expected && left_out.contains(said), "{left_out} and {figures} from {log}");
    }
    let header = "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,Start,End,Elapsed,Location\n";
    let old = "Alloc,0,0x7f10,0,4096,0,0,1,0.1,0.2,0.1,a.cu:1\nFree,0,0x7f10,0,0,0,0,0,0.3,0.4,0.1,a.cu:2\nAlloc,0,0x7f10,0x55,512,0,0,1,0.5,0.6,0.1,a.cu:3\n";
    for log in [format!("{header}{old}"), old.into()] {
        assert_eq!(
            ["allocations", "peak_live_bytes", "streams"].map(|key| figures(&log).1[key].clone()),
            [2, 4096, 2]
        );
    }
}

#[test]
fn a_pytorch_snapshot_is_replayed() {
    let pickle = |snapshot: Value| serde_pickle::to_vec(&snapshot, Default::default()).unwrap();
    let event = |action, addr: u64, size, stream| json!({ "action": action, "addr": addr, "size": size, "stream": stream, "frames": [{ "line": 1 }] });
    let events = [
        event("segment_alloc", 1 << 46, 2 << 20, 0),
        event("alloc", 1 << 46, 1000, 0),
        event("alloc", 2 << 46, 24, 77),
        event("free_requested", 1 << 46, 1000, 0),
        event("free_completed", 1 << 46, 1000, 0),
        json!({ "action": "oom", "device_free": 0, "size": 1u64 << 40, "stream": 0 }),
        event("alloc", 1 << 46, 512, 0),
    ];
    let blocks = [
        json!({ "size": 512, "requested_size": 500, "state": "active_allocated" }),
        json!({ "size": 512, "state": "inactive" }),
    ];
    let segments = json!([{ "device": 1, "address": 4096, "stream": 0, "blocks": blocks }]);
    let keys = ["allocations", "peak_live_bytes", "streams", "failed_allocations", "unknown_frees"];
    let traced = replay(pickle(json!({ "segments": segments, "device_traces": [events[..1], events] })), &[]);
    assert!(
        keys.map(|key| traced[key].clone()) == [3, 1024, 2, 1, 0]
            && traced["left_out"].to_string().contains("device 0 is left out")
    );
    let still = replay(pickle(json!({ "segments": segments, "device_traces": [[], []] })), &[]);
    assert!(
        keys.map(|key| still[key].clone()) == [1, 500, 1, 0, 0]
            && still["left_out"].to_string().contains("no history")
    );
    let other = tidelock(&["replay", "-"], pickle(json!({ "weights": [] })));
    assert!(other.status == 2 && other.err.contains("not a PyTorch memory snapshot"), "{}", other.err);
}
