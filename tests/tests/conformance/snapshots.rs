//! The picture of unfinished work, as DOT.

use tidelock::Runtime;
use tidelock_tests::{Fixture, Outcome, Scenario, scenario};

use crate::support::*;

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(each_wait_says_why_it_exists),
        scenario!(held_work_shows_its_missing_signal),
        scenario!(awkward_names_stay_text),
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
