//! The kernels of `kernels.cl`.

use tidelock::{Grid, Kernel, Result, Runtime};

/// Tokens in a page of the cache.
pub const PAGE: usize = 32;
/// Outputs that one thread of `project` sums.
pub const SPAN: usize = 16;

/// What `project` does with its result.
#[derive(Clone, Copy)]
pub enum Finish {
    Set,
    Add,
    Gelu,
}

pub struct Kernels {
    pub add: Kernel,
    pub normalise: Kernel,
    pub project: Kernel,
    pub store: Kernel,
    pub attend: Kernel,
    pub score: Kernel,
    pub pick: Kernel,
}

impl Kernels {
    pub fn load(runtime: &Runtime) -> Result<Self> {
        let kernel = |name| {
            let kernel =
                Kernel::new(name).ptx(include_str!("kernels.ptx")).opencl(include_str!("kernels.cl"));
            runtime.load(&kernel).map(|()| kernel)
        };
        Ok(Self {
            add: kernel("add")?,
            normalise: kernel("normalise")?,
            project: kernel("project")?,
            store: kernel("store")?,
            attend: kernel("attend")?,
            score: kernel("score")?,
            pick: kernel("pick")?,
        })
    }
}

/// Small blocks, since one token gives few threads.
pub fn grid(threads: usize) -> Grid {
    Grid::new([threads.div_ceil(32) as u32, 1, 1], [32, 1, 1])
}
