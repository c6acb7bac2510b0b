//! Times the sides of a row in turn, and reports medians.

use std::error::Error;
use std::fmt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidelock::{ErrorKind, Runtime};
use tidelock_gpu::Cuda;
use tidelock_tests::{Outcome, drivers};

/// What stands behind the CUDA rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    DoNothing,
    Gpu,
}

/// A CUDA runtime with default settings, shut down when it goes so that it burdens no later row.
pub struct Bench(pub Runtime);

impl Bench {
    pub fn new() -> Outcome<Self> {
        Ok(Self(Runtime::new(Cuda::new(0)?)))
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown(Duration::from_secs(60)) {
            eprintln!("shutdown failed: {error}");
        }
    }
}

/// An error that skips a row.
pub fn absent(why: impl Into<String>) -> Box<dyn Error + Send + Sync> {
    tidelock::Error::new(ErrorKind::Unavailable, why.into()).into()
}

pub fn is_absent(error: &(dyn Error + 'static)) -> bool {
    error.downcast_ref::<tidelock::Error>().is_some_and(|error| error.kind() == ErrorKind::Unavailable)
}

/// Nanoseconds for each of the `operations` that `work` does.
pub fn timed(operations: usize, work: impl FnOnce() -> Outcome) -> Outcome<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_nanos() as f64 / operations as f64)
}

/// One contender. A round returns its nanoseconds per operation.
pub struct Side {
    label: &'static str,
    round: Box<dyn FnMut() -> Outcome<f64>>,
}

impl Side {
    pub fn new(label: &'static str, round: impl FnMut() -> Outcome<f64> + 'static) -> Self {
        Self { label, round: Box::new(round) }
    }

    /// Has the do-nothing driver charge for its calls. A GPU's does anyway.
    pub fn priced(mut self, driver: Driver) -> Self {
        match driver {
            Driver::DoNothing => Self::new(self.label, move || drivers::priced(&mut self.round)),
            Driver::Gpu => self,
        }
    }
}

pub struct Row {
    device: String,
    /// Ours, the peer, and perhaps a floor.
    sides: Vec<Side>,
    /// Operations in a round, if driver calls are to be counted.
    counted: Option<usize>,
    /// Ours, if its waits and records are to be counted, and its operations in a round.
    runtime: Option<(Runtime, usize)>,
}

impl Row {
    pub fn new(device: String, sides: impl Into<Vec<Side>>) -> Self {
        Self { device, sides: sides.into(), counted: None, runtime: None }
    }

    pub fn on_cuda(sides: impl Into<Vec<Side>>) -> Outcome<Self> {
        Ok(Self::new(Bench::new()?.0.devices()[0].name.clone(), sides))
    }

    /// Also reports our waits and records, given the operations in a round.
    pub fn counting_waits(self, runtime: Runtime, operations: usize) -> Self {
        Self { runtime: Some((runtime, operations)), ..self }
    }

    /// Reports every side's driver calls too, where the driver counts them.
    pub fn counting(self, driver: Driver, runtime: Runtime, operations: usize) -> Self {
        let counted = (driver == Driver::DoNothing).then_some(operations);
        Self { counted, ..self.counting_waits(runtime, operations) }
    }

    pub fn measure(mut self, name: &'static str, rounds: usize) -> Outcome<Report> {
        let mut times = vec![Vec::new(); self.sides.len()];
        // Round 0 warms up. The order rotates, so that no side always runs after the same other.
        for round in 0..=rounds {
            for side in (0..times.len()).map(|turn| (round + turn) % self.sides.len()).collect::<Vec<_>>() {
                let time = (self.sides[side].round)()?;
                times[side].extend((round > 0).then_some(time));
            }
        }
        let synchronisation =
            |(runtime, _): &(Runtime, usize)| runtime.stats().waits + runtime.stats().records;
        let before = self.runtime.as_ref().map_or(0, synchronisation);
        let mut results = Vec::new();
        for (side, mut times) in self.sides.iter_mut().zip(times) {
            times.sort_by(f64::total_cmp);
            let calls = self.counted.map(|operations| {
                drivers::count_calls(|| (side.round)()).map(|calls| calls as f64 / operations as f64)
            });
            results.push(Measured {
                label: side.label,
                nanoseconds: times[times.len() / 2],
                calls: calls.transpose()?,
            });
        }
        if self.runtime.is_some() && self.counted.is_none() {
            (self.sides[0].round)()?;
        }
        let waits_and_records =
            self.runtime.map(|ours| (synchronisation(&ours) - before) as f64 / ours.1 as f64);
        Ok(Report { name, device: self.device, results, waits_and_records })
    }
}

struct Measured {
    label: &'static str,
    nanoseconds: f64,
    calls: Option<f64>,
}

pub struct Report {
    name: &'static str,
    device: String,
    results: Vec<Measured>,
    waits_and_records: Option<f64>,
}

impl Report {
    fn ratio(&self) -> f64 {
        self.results[0].nanoseconds / self.results[1].nanoseconds
    }

    pub fn json(&self) -> Value {
        let rounded = |value: f64| json!((value * 1e4).round() / 1e4);
        let mut row = json!({ "name": self.name, "ratio": rounded(self.ratio()), "device": self.device });
        for (role, side) in ["ours", "peer", "floor"].into_iter().zip(&self.results) {
            row[role] = json!(side.label);
            row[format!("{role}_ns")] = rounded(side.nanoseconds);
            if let Some(calls) = side.calls {
                row[format!("{role}_calls")] = rounded(calls);
            }
        }
        if let Some(count) = self.waits_and_records {
            row["waits_and_records"] = rounded(count);
        }
        row
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ratio {:.2} on {}", self.name, self.ratio(), self.device)?;
        for (index, side) in self.results.iter().enumerate() {
            write!(f, "\n  {:<28}{:>10.1} ns", side.label, side.nanoseconds)?;
            if let Some(calls) = side.calls {
                write!(f, "{calls:>8.2} driver calls")?;
            }
            if let (0, Some(count)) = (index, self.waits_and_records) {
                write!(f, "{count:>8.3} waits and records")?;
            }
        }
        Ok(())
    }
}
