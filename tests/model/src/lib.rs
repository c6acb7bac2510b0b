//! Turns any bytes into a program for the engine, runs it on the simulator, and judges the run.
//!
//! The judges are the simulator's checker and a model that runs the operations one after another. The model
//! knows nothing of streams, events or pools. Property tests, the soak and the fuzzer all come through here.

mod judge;
mod player;
mod setup;

use std::time::Duration;

pub use setup::{Focus, Setup};

/// The bytes that decide one step of a program.
pub type Step = [u8; 8];

/// What a run did, so that a test can tell that it was not idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The simulator's fingerprint of the run.
    pub trace: u64,
    /// Waits between streams.
    pub waits: u64,
    /// Allocations that got memory which another stream still used.
    pub reuses: u64,
    /// Operations that failed.
    pub failures: u64,
    /// Downloads whose bytes were compared with the model's.
    pub compared: u64,
}

/// Runs a program, and panics if anything about the run is wrong.
pub fn play(setup: &Setup, steps: &[Step]) -> Run {
    let (sim, runtime) = setup.build();
    let driver = sim.driver();
    let mut player = player::Player::new(&runtime, setup);
    match player.first_stream().filter(|_| setup.loops()).map(|stream| stream.step("loop")) {
        // A shape must come a few times to get a graph.
        Some(mut scope) => steps[..steps.len() / 3].chunks(8).flat_map(|body| [body; 4]).for_each(|body| {
            scope.run(|| body.iter().for_each(|step| player.step_mostly_on_first_stream(*step)))
        }),
        None => steps.iter().for_each(|step| player.step(*step)),
    }
    driver.stop_faults();
    let history = player.finish();
    let compared = judge::judge(&history, driver.counts().faults > 0);

    let stats = runtime.stats();
    let pools = (0..setup.devices).map(|device| runtime.memory_stats(device).unwrap());
    let reuses =
        pools.inspect(|pool| assert!(pool.peak_reserved_bytes <= setup.budget)).map(|pool| pool.waits).sum();
    let exited = runtime.shutdown(Duration::from_secs(3600)).inspect_err(|error| {
        assert!(error.to_string().contains("exiting") && driver.counts().faults > 0, "shutdown: {error}");
    });
    let mut errors: Vec<_> = driver.errors().iter().map(ToString::to_string).collect();
    // A capture that the exit interrupts cannot be ended.
    errors.retain(|error| exited.is_ok() || !error.contains("never ends"));
    assert!(errors.is_empty(), "{}", errors.join("\n"));
    let counts = driver.counts();
    assert_eq!((counts.invalid_calls, counts.calls_after_exit), (0, 0));
    if exited.is_ok() {
        let left = runtime.stats();
        let ours = [
            left.live_streams,
            left.live_buffers,
            left.live_timelines,
            left.live_events,
            left.in_flight,
            left.held,
        ];
        assert_eq!(ours, [0; 6], "{left:?}");
        let theirs = [counts.live_streams, counts.live_events, counts.live_allocations, counts.live_graphs];
        assert_eq!(theirs, [0; 4], "{counts:?}");
        // Host memory that a lost device may still be writing is leaked on purpose.
        assert!(
            counts.live_pinned == 0 || setup.faults.contains(&tidelock_sim::Fault::DeviceLoss),
            "{counts:?}"
        );
    }
    Run { trace: driver.trace(), waits: stats.waits, reuses, failures: stats.failed, compared }
}

/// As [`play`], with the setup and the steps all taken from one string of bytes.
pub fn play_bytes(focus: Focus, bytes: &[u8]) -> Option<Run> {
    let (steps, _) = bytes.as_chunks::<8>();
    let (setup, steps) = steps.split_first()?;
    Some(play(&Setup::new(focus, *setup), steps))
}
