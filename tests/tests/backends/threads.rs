//! Many threads on one real driver, and none that works while there is nothing to do.

use std::sync::mpsc;
use std::time::Duration;

use tidelock::{Buffer, Result, Runtime};
use tidelock_tests::{Fixture, Kind, Outcome, Scenario, kernels, scenario};

const REAL: &[Kind] = &[Kind::OpenCl, Kind::StandIn, Kind::Gpu];

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(eight_threads_submit_and_drop_at_once).on(REAL),
        scenario!(an_idle_runtime_uses_no_processor_time).on(&[Kind::OpenCl, Kind::StandIn]).in_child(),
    ]
}

const WORDS: usize = 256;
const ROUNDS: u32 = 100;

fn eight_threads_submit_and_drop_at_once(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    let main = runtime.stream("main")?;
    let (ones, total) = (main.upload([1u32; WORDS])?, main.upload([0u32; WORDS])?);
    let worker = |id: u32| -> Result<Vec<u32>> {
        let stream = runtime.stream(format!("thread {id}"))?;
        let mut own: Buffer<u32> = stream.upload([id; WORDS])?;
        for round in 0..ROUNDS {
            // Each round's input goes back to the pool while its reader is in flight, for any thread to take.
            let next = stream.alloc(WORDS)?;
            kernels::add(if round % 8 == 0 { &main } else { &stream }.op("next"), &own, &ones, &next)?;
            own = next;
            kernels::step(stream.op("count"), &total, 1, 1)?;
        }
        stream.download(&own)?.wait()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|id| scope.spawn(move || worker(id * 1000))).collect();
        for (id, thread) in (0..).zip(threads) {
            assert_eq!(thread.join().expect("a worker panicked").unwrap(), [id * 1000 + ROUNDS; WORDS]);
        }
    });
    assert_eq!(main.download(&total)?.wait()?, [8 * ROUNDS; WORDS]);
    Ok(())
}

/// How often the process's other threads have been scheduled, and for how many clock ticks in all.
fn activity() -> Outcome<(u64, u64)> {
    let (mut runs, mut ticks) = (0, 0);
    for task in std::fs::read_dir("/proc/self/task")? {
        let task = task?;
        if task.file_name().to_str() != Some(&std::process::id().to_string()) {
            let status = std::fs::read_to_string(task.path().join("status"))?;
            let switches = status.lines().filter(|line| line.contains("ctxt_switches"));
            runs +=
                switches.filter_map(|line| line.split_whitespace().last()?.parse::<u64>().ok()).sum::<u64>();
            let stat = std::fs::read_to_string(task.path().join("stat"))?;
            let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
            ticks += times.filter_map(|time| time.parse::<u64>().ok()).sum::<u64>();
        }
    }
    Ok((runs, ticks))
}

fn start_progress_thread(runtime: &Runtime) -> Outcome {
    let (stream, (sender, receiver)) = (runtime.stream("stream")?, mpsc::channel());
    stream.fill(&stream.alloc::<u32>(4)?, 1)?.on_complete(move |outcome| _ = sender.send(outcome))?;
    Ok(receiver.recv()??)
}

fn an_idle_runtime_uses_no_processor_time(fixture: &Fixture) -> Outcome {
    let runtime = fixture.runtime()?;
    start_progress_thread(&runtime)?;
    // Work that is held for a signal is no reason to poll either.
    let (stream, (signaller, gate)) = (runtime.stream("held")?, runtime.timeline("gate", 0)?);
    stream.wait(&gate, 1)?.on_complete(drop)?;
    let is_quiet = || -> Outcome<bool> {
        let before = activity()?;
        std::thread::sleep(Duration::from_millis(300));
        Ok(activity()? == before)
    };
    // Threads may still be settling at first.
    let quiet = (0..10).any(|_| is_quiet().unwrap_or(false));
    signaller.signal(1)?;
    assert!(quiet, "some thread keeps running");
    Ok(())
}
