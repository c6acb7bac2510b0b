//! Turns scenarios into tests, with libtest's command line and output.

use std::env;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};

use crate::{Fixture, Kind, Outcome, Scenario, child};

/// Turns a hang into a failure. No scenario should come near it.
const LIMIT: Duration = Duration::from_secs(60);

/// The whole of a test binary's `main`. Call it before starting any thread.
pub fn run(scenarios: impl IntoIterator<Item = Scenario>) -> ExitCode {
    if env::var_os("POCL_DEVICES").is_none() {
        // SAFETY: The process has only this thread so far.
        unsafe { env::set_var("POCL_DEVICES", "pthread pthread") };
    }
    let mut tests = scenarios.into_iter().flat_map(|scenario| {
        scenario
            .kinds
            .iter()
            .map(move |&kind| (format!("{}::{}", kind.name(), scenario.name), scenario.clone(), kind))
    });
    if let Some(assigned) = child::assigned() {
        let (_, scenario, kind) =
            tests.find(|(name, ..)| *name == assigned).expect("the parent names a test");
        return child::main(&scenario, kind);
    }

    let required = env::var("TIDELOCK_REQUIRE").unwrap_or_default();
    let required: Vec<_> = required.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    if let Some(unknown) = required.iter().find(|&&name| Kind::ALL.iter().all(|kind| kind.name() != name)) {
        let known: Vec<_> = Kind::ALL.iter().map(|kind| kind.name()).collect();
        eprintln!("TIDELOCK_REQUIRE names `{unknown}`, which is not among {}", known.join(", "));
        return ExitCode::FAILURE;
    }

    let present: Vec<_> = Kind::ALL.iter().map(|&kind| (kind, kind.devices())).collect();
    for (kind, why) in present.iter().filter_map(|(kind, devices)| Some((kind, devices.as_ref().err()?))) {
        eprintln!("no {} backend here: {why}", kind.name());
    }
    let trial = |(name, scenario, kind): (String, Scenario, Kind)| {
        let devices =
            present.iter().find(|(known, _)| *known == kind).map_or(Ok(u32::MAX), |(_, n)| n.clone());
        match devices {
            Ok(_) if !(scenario.can_run)() => {
                Trial::test(name, || Err("it needs another driver".into())).with_ignored_flag(true)
            }
            Ok(devices) if devices >= scenario.devices => {
                Trial::test(name.clone(), move || Ok(attempt(name, scenario, kind)?))
            }
            Ok(devices) => Trial::test(name, move || Err(format!("only {devices} devices").into()))
                .with_ignored_flag(true),
            Err(why) => {
                Trial::test(name, || Err(why.into())).with_ignored_flag(!required.contains(&kind.name()))
            }
        }
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).collect()).exit_code()
}

fn attempt(name: String, scenario: Scenario, kind: Kind) -> Outcome {
    // The stand-in has one checker for each process, and on a GPU a fault or a stall would spoil later tests.
    if Kind::CUDA.contains(&kind) || scenario.child.is_some() {
        return child::spawn(&name, &scenario, kind, LIMIT);
    }
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name(name).spawn(move || _ = sender.send(Fixture::play(&scenario, kind)))?;
    match receiver.recv_timeout(LIMIT) {
        Ok(outcome) => outcome,
        Err(RecvTimeoutError::Timeout) => Err(format!("still running after {LIMIT:?}").into()),
        Err(RecvTimeoutError::Disconnected) => Err("the scenario panicked; its message is above".into()),
    }
}
