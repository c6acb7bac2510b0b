//! The simulator and the runtime's settings for one run.

use tidelock::{PoolOptions, Runtime};
use tidelock_sim::{Fault, Profile, Schedule, Sim};

/// Which part of the engine a program leans on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// Kernels, copies and slices on several streams, with plenty of memory.
    Hazards,
    /// Allocation, drops and the end of streams, under a tight budget.
    Pool,
    /// Held work: timelines, promises and failures.
    Timelines,
    /// All of those, with graphs, two devices and the driver's faults.
    Faults,
}

/// Everything about a run but its steps.
#[derive(Clone, Debug)]
pub struct Setup {
    pub(crate) focus: Focus,
    pub(crate) devices: u32,
    pub(crate) budget: usize,
    pub(crate) faults: Vec<Fault>,
    bytes: [u8; 8],
}

impl Setup {
    /// Every eight bytes give a setup.
    pub fn new(focus: Focus, bytes: [u8; 8]) -> Self {
        let all = [Fault::Alloc, Fault::Launch, Fault::DeviceLoss, Fault::Exit];
        let chosen = |&(bit, _): &(usize, Fault)| focus == Focus::Faults && bytes[0] >> bit & 1 == 1;
        Self {
            focus,
            devices: if focus == Focus::Faults { 1 + u32::from(bytes[1] & 1) } else { 1 },
            budget: if matches!(focus, Focus::Pool | Focus::Faults) {
                2048 << (bytes[2] % 3)
            } else {
                1 << 20
            },
            faults: all.into_iter().enumerate().filter(chosen).map(|(_, fault)| fault).collect(),
            bytes,
        }
    }

    /// Whether the program is the bodies of loops, in a step scope.
    pub(crate) fn loops(&self) -> bool {
        self.bytes[1] / 2 % 4 == 3
    }

    pub(crate) fn build(&self) -> (Sim, Runtime) {
        let [_, _, _, schedule, flags, limit, a, b] = self.bytes;
        let schedule = match schedule % 8 {
            0 | 1 => Schedule::Lazy,
            2 => Schedule::Eager,
            3 => Schedule::Starve(u32::from(schedule / 8 % 3)),
            _ => Schedule::Random,
        };
        let sim = Sim::builder(u64::from_be_bytes(self.bytes).rotate_right(3))
            .strict(true)
            .devices(self.devices)
            .profile(if flags % 4 == 0 { Profile::OpenCl } else { Profile::Cuda })
            .schedule(schedule)
            .single_threaded(true)
            .random_faults(&self.faults, 20 + u32::from(a) * 2);
        // A driver that runs out before the budget does.
        let sim =
            if b % 8 == 0 && self.focus == Focus::Pool { sim.capacity(self.budget / 4 * 3) } else { sim }
                .build();
        let runtime = Runtime::builder(sim.clone())
            .precise(flags / 4 % 4 == 0)
            .max_in_flight([1, 3, 16, 4096][usize::from(limit % 4)])
            .pinned_budget(if flags / 16 % 4 == 0 { 8192 } else { 1 << 20 })
            .pool(PoolOptions::new().budget(self.budget).pass_through(limit / 4 % 8 == 0));
        (sim, runtime.build().unwrap())
    }
}
