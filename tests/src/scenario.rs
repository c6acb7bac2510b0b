//! One test's body, and where and how it runs.

use std::io;
use std::process::Command;

use tempfile::TempDir;

use crate::{Fixture, Kind};

/// What a scenario returns. `?` takes any error.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Changes a child process before it starts, and may return a folder to keep while it runs.
pub(crate) type Prepare = fn(&mut Command) -> io::Result<Option<TempDir>>;

/// A test that runs on several backends. [`scenario!`](crate::scenario) names one after its function.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) name: String,
    pub(crate) body: fn(&Fixture) -> Outcome,
    pub(crate) kinds: &'static [Kind],
    pub(crate) devices: u32,
    pub(crate) once: bool,
    pub(crate) can_run: fn() -> bool,
    pub(crate) child: Option<Prepare>,
}

/// A [`Scenario`] from a `fn(&Fixture) -> Outcome`, named `module::function`.
#[macro_export]
macro_rules! scenario {
    ($body:ident) => {
        $crate::Scenario::new(
            concat!(module_path!(), "::", stringify!($body)).split_once("::").map_or("", |(_, path)| path),
            $body,
        )
    };
}

impl Scenario {
    /// It runs on every backend, with one device.
    pub fn new(name: impl Into<String>, body: fn(&Fixture) -> Outcome) -> Self {
        Self {
            name: name.into(),
            body,
            kinds: Kind::ALL,
            devices: 1,
            once: false,
            can_run: || true,
            child: None,
        }
    }

    /// It applies only to these backends.
    #[must_use]
    pub fn on(self, kinds: &'static [Kind]) -> Self {
        Self { kinds, ..self }
    }

    /// Its runtimes have this many devices.
    #[must_use]
    pub fn devices(self, devices: u32) -> Self {
        Self { devices, ..self }
    }

    /// It is skipped unless `can_run` says that this machine's driver will do.
    #[must_use]
    pub fn needs(self, can_run: fn() -> bool) -> Self {
        Self { can_run, ..self }
    }

    /// It is long, so the simulator runs it on one schedule and not on three.
    #[must_use]
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    /// It has a process to itself, as it always does on CUDA. That process must exit with status 0, and
    /// without a complaint from the stand-in.
    #[must_use]
    pub fn in_child(self) -> Self {
        self.in_child_with(|_| Ok(None))
    }

    /// As [`in_child`](Self::in_child), once `prepare` has changed the process's environment.
    #[must_use]
    pub fn in_child_with(self, prepare: Prepare) -> Self {
        Self { child: Some(prepare), ..self }
    }
}
