//! The choices that are made before a simulation starts.

use super::chances::{Fault, Plan};
use super::schedule::Schedule;
use crate::program::DEFAULT_TAKES_NS;

/// The most devices that one simulator has.
const MAX_DEVICES: u32 = 1024;

/// Whose rules the simulated driver follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// CUDA's driver API.
    #[default]
    Cuda,
    /// OpenCL's in-order queues. Work may not start until its queue is flushed (O3), a query orders
    /// nothing (O6), a callback holds nothing (O13), accesses conflict per allocation (O21, O22), and
    /// there are no graphs, default stream or stream-ordered allocations.
    OpenCl,
}

/// A way in which a real driver may be awkward. [`Builder::quirks`] switches some on.
///
/// If the program is [single-threaded](Builder::single_threaded) and a quirk makes a call wait for work that
/// cannot end, the process would hang. The device is then lost, with a message that says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quirk {
    /// CUDA: freeing or unpinning memory waits for all the work on the device (C35).
    WaitingFrees,
    /// CUDA: a submission waits while its stream holds 1,024 commands, waits and events (C67).
    BoundedQueues,
    /// CUDA: loading a kernel waits for all the work on the device, and is refused while that is captured (C68).
    LazyLoading,
    /// OpenCL: memory is found at its first use, which is refused if there is none (O27).
    LazyAllocation,
    /// The loss of one device is the loss of all, as after a sticky CUDA error (C43).
    SharedLoss,
}

impl Quirk {
    /// Those that a strict simulator has: each is on unless the seed has its bit.
    pub(crate) fn of_seed(seed: u64) -> impl Iterator<Item = Self> {
        let all = [Self::WaitingFrees, Self::BoundedQueues, Self::LazyLoading, Self::LazyAllocation];
        (0..).zip(all).filter(move |(bit, _)| seed >> bit & 1 == 0).map(|(_, quirk)| quirk)
    }

    pub(crate) fn applies_to(self, profile: Profile) -> bool {
        match self {
            Self::WaitingFrees | Self::BoundedQueues | Self::LazyLoading => profile == Profile::Cuda,
            Self::LazyAllocation => profile == Profile::OpenCl,
            Self::SharedLoss => true,
        }
    }
}

/// In bytes a second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bandwidth {
    link: u64,
    memory: u64,
}

impl Bandwidth {
    /// How long a copy or a fill takes, within one device or over its link.
    pub fn takes_ns(self, bytes: usize, within_device: bool) -> u64 {
        let rate = if within_device { self.memory } else { self.link };
        let ns = bytes as u128 * 1_000_000_000 / u128::from(rate.max(1));
        u64::try_from(ns).unwrap_or(u64::MAX).max(DEFAULT_TAKES_NS)
    }
}

/// Sets up a simulator. [`Sim::builder`](crate::Sim::builder) and [`Driver::builder`](crate::Driver::builder) make one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(crate) seed: u64,
    pub(crate) devices: u32,
    pub(crate) profile: Profile,
    pub(crate) capacity: usize,
    pub(crate) bandwidth: Bandwidth,
    pub(crate) schedule: Schedule,
    pub(crate) single_threaded: bool,
    pub(crate) record: bool,
    pub(crate) checked: bool,
    pub(crate) executes: bool,
    pub(crate) faults: Plan,
    pub(crate) strict: bool,
    pub(crate) quirks: Vec<Quirk>,
}

impl Builder {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            seed,
            devices: 1,
            profile: Profile::Cuda,
            capacity: usize::try_from(80u64 << 30).unwrap_or(usize::MAX),
            bandwidth: Bandwidth { link: 25_000_000_000, memory: 1_000_000_000_000 },
            schedule: Schedule::Random,
            single_threaded: false,
            record: false,
            checked: true,
            executes: true,
            faults: Plan::default(),
            strict: false,
            quirks: Vec::new(),
        }
    }

    /// Sets the number of devices, which is kept within 1 to 1,024. One by default.
    pub fn devices(self, devices: u32) -> Self {
        Self { devices: devices.clamp(1, MAX_DEVICES), ..self }
    }

    /// Sets whose rules the driver follows. CUDA's by default.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// Sets each device's memory, which also limits one pinned allocation. 80 GiB by default. Only
    /// bytes that are written cost real memory.
    pub fn capacity(self, bytes: usize) -> Self {
        Self { capacity: bytes, ..self }
    }

    /// Sets how fast copies and fills are, in bytes a second: over the `link` to the host and to other devices, and
    /// within a device's `memory`. 25 GB/s and 1 TB/s by default. None takes less than a microsecond.
    pub fn bandwidth(self, link: u64, memory: u64) -> Self {
        Self { bandwidth: Bandwidth { link, memory }, ..self }
    }

    /// Sets when the device does its work. [`Schedule::Random`] by default.
    pub fn schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// Promises that one thread makes every call. A wait that only another thread could end is then an
    /// error at once. Off by default: such a wait sleeps.
    pub fn single_threaded(self, single_threaded: bool) -> Self {
        Self { single_threaded, ..self }
    }

    /// Keeps every call, for [`Driver::program`](crate::Driver::program). Off by default, since memory then grows with the run.
    pub fn record(self, record: bool) -> Self {
        Self { record, ..self }
    }

    /// Whether the checker watches. On by default; without it there are no findings.
    pub fn checked(self, checked: bool) -> Self {
        Self { checked, ..self }
    }

    /// Whether a runtime's kernels that have PTX and no host body are executed. On by default; without it they change no
    /// bytes, and take none of the host's time.
    pub fn execute(self, executes: bool) -> Self {
        Self { executes, ..self }
    }

    /// Switches on those of `quirks` that the profile can have. None is on by default.
    pub fn quirks(mut self, quirks: &[Quirk]) -> Self {
        self.quirks.extend(quirks);
        self
    }

    /// Is as awkward as a real driver may be. Off by default.
    ///
    /// The seed's four lowest bits each switch off one [`Quirk`], in their order, so seed 0 has all four. The seed also
    /// decides how a runtime's helpers take turns, and the runtime checks its own state after every step.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Makes `fault` strike once, after `after` chances have passed.
    pub fn fault(mut self, fault: Fault, after: u64) -> Self {
        self.faults.scripted.push((fault, after));
        self
    }

    /// Makes each of `faults` strike at about one chance in `one_in`, as the seed decides.
    pub fn random_faults(mut self, faults: &[Fault], one_in: u32) -> Self {
        self.faults.random.extend(faults.iter().map(|&fault| (fault, one_in.max(1))));
        self
    }
}
