//! The backends that scenarios run on, and whether this machine has them.

use tidelock_gpu::{Cuda, OpenCl};

use crate::drivers;

/// What a scenario runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The simulator, following CUDA's rules.
    Sim,
    /// The simulator, following OpenCL's rules.
    SimOpenCl,
    /// The OpenCL backend on the machine's first device, which in CI is PoCL.
    OpenCl,
    /// The CUDA backend on the stand-in for libcuda, in a child process.
    StandIn,
    /// The CUDA backend on a real GPU, in a child process.
    Gpu,
    /// No backend: the scenario finds its own.
    Host,
}

impl Kind {
    /// Every backend.
    pub const ALL: &[Self] = &[Self::Sim, Self::SimOpenCl, Self::OpenCl, Self::StandIn, Self::Gpu];
    /// Those that can inject faults.
    pub const SIMULATED: &[Self] = &[Self::Sim, Self::SimOpenCl, Self::StandIn];
    /// Those whose pool splits blocks, and whose hazards are byte ranges.
    pub const FLAT_MEMORY: &[Self] = &[Self::Sim, Self::StandIn, Self::Gpu];
    /// Those that run the CUDA backend.
    pub const CUDA: &[Self] = &[Self::StandIn, Self::Gpu];

    /// Its name in test names and in `TIDELOCK_REQUIRE`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sim => "sim",
            Self::SimOpenCl => "sim_opencl",
            Self::OpenCl => "opencl",
            Self::StandIn => "standin",
            Self::Gpu => "gpu",
            Self::Host => "host",
        }
    }

    /// How many devices it can give a scenario, or why it is absent.
    pub(crate) fn devices(self) -> Result<u32, String> {
        let count = match self {
            Self::Sim | Self::SimOpenCl | Self::Host => return Ok(u32::MAX),
            Self::StandIn => return drivers::find(drivers::STAND_IN).map(|_| u32::MAX),
            Self::OpenCl => OpenCl::device_names()
                .map(|names| names.iter().take_while(|&name| *name == names[0]).count() as u32),
            Self::Gpu => Cuda::device_count(),
        };
        count.map_err(|error| error.to_string())
    }
}
