//! The three tile kernels. `kernels.cl` says what they compute.

use tidelock::{Grid, Kernel};

pub const TILE: usize = 64;
pub const PER_ROW: Grid = Grid::new([1, 1, 1], [TILE as u32, 1, 1]);
pub const PER_ELEMENT: Grid = Grid::linear((TILE * TILE) as u32);

pub fn all() -> [Kernel; 3] {
    let kernel = |name| Kernel::new(name).ptx(include_str!("kernels.ptx")).opencl(include_str!("kernels.cl"));
    ["factor", "solve", "update"].map(kernel)
}
