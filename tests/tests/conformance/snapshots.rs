//! The picture of unfinished work.

use tidelock::ErrorKind::Timeout;
use tidelock::{Runtime, Snapshot};
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_wait_says_why_it_exists),
        scenario!(held_work_shows_its_missing_signal),
        scenario!(awkward_names_stay_text),
        scenario!(control_characters_are_spelled_out_in_messages),
        scenario!(the_critical_path_is_the_longest_chain),
        scenario!(a_cycle_is_listed_and_named_by_a_stuck_wait),
    ]
}

/// The text of each labelled arrow: from which box, to which, and why.
fn waits(runtime: &Runtime) -> Vec<[String; 3]> {
    let dot = runtime.snapshot().to_dot();
    let label = |line: &str| Some(line.split_once("label=\"")?.1.rsplit_once('"')?.0.to_owned());
    let lines = || dot.lines().map(|line| (line.split_whitespace().collect::<Vec<_>>(), line));
    let node = |id: &str| {
        let (_, line) =
            lines().find(|(words, _)| words.starts_with(&[id, "["])).expect("an arrow joins two boxes");
        label(line).expect("a box has a label")
    };
    let arrows = lines().filter(|(words, _)| words.get(1) == Some(&"->"));
    arrows.filter_map(|(words, line)| Some([node(words[0]), node(words[2]), label(line)?])).collect()
}

#[track_caller]
fn assert_wait(runtime: &Runtime, from: &str, to: &str, why: &str) {
    let waits = waits(runtime);
    let found = waits
        .iter()
        .any(|wait| wait[0].starts_with(from) && wait[1].starts_with(to) && wait[2].contains(why));
    assert!(found, "no wait from {from:?} to {to:?} for {why:?} in {waits:#?}");
}

fn each_wait_says_why_it_exists(fixture: &Fixture) -> Outcome {
    let runtime = with_blocks(fixture, 1)?;
    let [a, b, c, d, e, f, g] = streams(&runtime, ["a", "b", "c", "d", "e", "f", "g"]);
    let (signaller, timeline) = runtime.timeline("frames", 0)?;
    let x = a.alloc::<u32>(WORDS)?.named("weights");
    let stall = fixture.stall_as(a.op("produce").write(&x))?;
    b.op("rewrite").fill(&x, 1)?;
    c.op("consume").read(&x).submit()?;
    d.op("clear").fill(&x, 0)?;
    assert_wait(&runtime, "produce", "rewrite", "write after write of buffer `weights`");
    assert_wait(&runtime, "rewrite", "consume", "read after write of buffer `weights`");
    assert_wait(&runtime, "consume", "clear", "write after read of buffer `weights`");

    drop(x);
    let y = e.alloc::<u32>(WORDS)?.named("scratch");
    e.op("reuse").signal(&signaller, 1).fill(&y, 2)?;
    let waited = f.op("gated").wait(&timeline, 1).submit()?;
    g.op("last").after(&waited).submit()?;
    assert_wait(&runtime, "clear", "reuse", "memory reused for buffer `scratch`");
    assert_wait(&runtime, "reuse", "gated", "`frames`");
    assert_wait(&runtime, "gated", "last", "after");
    assert_eq!(waits(&runtime).len() as u64, runtime.stats().waits);

    stall.release();
    runtime.synchronize()?;
    assert!(!runtime.snapshot().to_dot().contains("label"), "finished work is not shown");
    Ok(())
}

fn held_work_shows_its_missing_signal(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let (x, (_signaller, gate)) = (a.alloc::<u32>(1)?, runtime.timeline("gate", 0)?);
    let line = line!() + 1;
    a.op("gated").wait(&gate, 7).fill(&x, 1)?;
    b.op("reader").read(&x).submit()?;
    let before = runtime.stats();
    assert_wait(
        &runtime,
        "no signal submitted",
        &format!("gated\\n{}:{line}:", file!()),
        "`gate` must reach 7",
    );
    assert_wait(&runtime, "gated", "reader", "read after write");
    assert!(!runtime.snapshot().to_dot().contains("solid"));
    assert_eq!(runtime.stats(), before);
    Ok(())
}

fn awkward_names_stay_text(fixture: &Fixture) -> Outcome {
    const NAME: &str = "\"]; x -> y [\\N \n\r\0<b>&lt; é\\";
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, [NAME, ""]);
    let (x, (_signaller, gate)) = (a.alloc::<u32>(1)?.named(NAME), runtime.timeline(NAME, 0)?);
    a.op(NAME).wait(&gate, 1).fill(&x, 1)?;
    b.op("").read(&x).submit()?;

    let dot = runtime.snapshot().to_dot();
    let (mut outside, mut quoted, mut characters) = (String::new(), false, dot.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' => assert!(quoted && matches!(characters.next(), Some('"' | '\\' | 'n')), "{dot}"),
            _ if quoted => assert!(!character.is_control(), "{dot}"),
            _ => outside.push(character),
        }
    }
    assert!(!quoted && !outside.contains([';', '<', 'é']) && outside.matches("->").count() == 2, "{dot}");
    assert_eq!(dot.matches("&amp;lt; é").count(), 4, "{dot}");
    Ok(())
}

fn control_characters_are_spelled_out_in_messages(fixture: &Fixture) -> Outcome {
    const NAME: &str = "a\u{1b}[2J\n\r\u{202e}b";
    let runtime = fixture.runtime()?;
    let (stream, (_open, gate)) = (runtime.stream(NAME)?, runtime.timeline(NAME, 0)?);
    let x = filled(&stream, 1)?.named(NAME);
    let failed = stream.op(NAME).run(|_| Err(code(1)))?.wait().unwrap_err();
    stream.op(NAME).wait(&gate, 1).fill(&x, 2)?;
    let stuck = assert_fails(runtime.stream(NAME)?.op(NAME).fill(&x, 3)?.wait_timeout(MOMENT), Timeout, &[]);
    let refused = stream
        .with_pool(&runtime.pool(NAME, 0, tidelock::PoolOptions::new().budget(BLOCK))?)?
        .alloc::<u8>(2 * BLOCK);
    for text in [failed, stuck, refused.unwrap_err()].map(|error| error.to_string()) {
        assert!(
            text.contains(r"`a\u{1b}[2J\n\r\u{202e}b`") && !text.contains(['\u{1b}', '\r', '\u{202e}']),
            "{text:?}"
        );
    }
    Ok(())
}

fn names(snapshot: &Snapshot, nodes: &[usize]) -> Vec<String> {
    nodes.iter().map(|&node| snapshot.nodes()[node].name.to_string()).collect()
}

fn the_critical_path_is_the_longest_chain(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b, c] = streams(&runtime, ["a", "b", "c"]);
    let (x, y) = (a.alloc::<u32>(1)?, a.alloc::<u32>(1)?);
    let _stall = fixture.stall_as(a.op("first").write(&x))?;
    c.op("short").read(&x).submit()?;
    b.op("second").copy(&x, &y)?;
    b.op("third").submit()?;
    a.op("fourth").after(&b.op("fourth's cause").submit()?).submit()?;
    let snapshot = runtime.snapshot();
    assert_eq!(
        names(&snapshot, &snapshot.critical_path()),
        ["first", "second", "third", "fourth's cause", "fourth"]
    );
    assert!(snapshot.cycles().is_empty() && snapshot.nodes().iter().all(|node| node.issued));
    let edges = snapshot.edges().into_iter();
    let waits: Vec<_> = edges
        .filter(|edge| edge.reason.is_some())
        .map(|edge| names(&snapshot, &[edge.from, edge.to]))
        .collect();
    assert_eq!(waits, [["fourth's cause", "fourth"], ["first", "second"], ["first", "short"]]);
    Ok(())
}

fn a_cycle_is_listed_and_named_by_a_stuck_wait(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let [a, b] = streams(&runtime, ["a", "b"]);
    let [(signal_one, one), (signal_two, two)] = timelines(&runtime, ["one", "two"]);
    let left = a.op("left").wait(&one, 1).signal(&signal_two, 1).submit()?;
    b.op("right").wait(&two, 1).signal(&signal_one, 1).submit()?;
    let snapshot = runtime.snapshot();
    assert_eq!(
        snapshot.cycles().iter().map(|cycle| names(&snapshot, cycle)).collect::<Vec<_>>(),
        [["left", "right"]]
    );
    assert!(snapshot.critical_path().is_empty());
    assert_fails(left.wait_timeout(MOMENT), Timeout, &["`left` on `a` -> `right` on `b` -> `left` on `a`"]);
    Ok(())
}
