//! The three tile kernels, each with a body for the simulator. `kernels.cl` says what they compute.

use tidelock::{Grid, HostCall, Kernel, Result};

pub const TILE: usize = 64;
pub const PER_ROW: Grid = Grid::new([1, 1, 1], [TILE as u32, 1, 1]);
pub const PER_ELEMENT: Grid = Grid::linear((TILE * TILE) as u32);

pub fn all() -> [Kernel; 3] {
    let kernel = |name| Kernel::new(name).ptx(include_str!("kernels.ptx")).opencl(include_str!("kernels.cl"));
    [kernel("factor").host(factor), kernel("solve").host(solve), kernel("update").host(update)]
}

/// The product of the first `len` elements of two rows.
fn dot(a: &[f32], a_row: usize, b: &[f32], b_row: usize, len: usize) -> f32 {
    a[a_row * TILE..][..len].iter().zip(&b[b_row * TILE..]).map(|(x, y)| x * y).sum()
}

fn factor(call: &HostCall) -> Result<()> {
    let mut a = call.write::<f32>(0)?;
    for row in 0..TILE {
        for j in 0..=row {
            let rest = a[row * TILE + j] - dot(&a, row, &a, j, j);
            a[row * TILE + j] = if j == row { rest.sqrt() } else { rest / a[j * TILE + j] };
        }
    }
    Ok(())
}

fn solve(call: &HostCall) -> Result<()> {
    let (l, mut a) = (call.read::<f32>(0)?, call.write::<f32>(1)?);
    for at in 0..TILE * TILE {
        let (row, j) = (at / TILE, at % TILE);
        a[at] = (a[at] - dot(&a, row, &l, j, j)) / l[j * TILE + j];
    }
    Ok(())
}

fn update(call: &HostCall) -> Result<()> {
    let (a, b) = (call.read::<f32>(0)?, call.read::<f32>(1)?);
    for (at, c) in call.write::<f32>(2)?.iter_mut().enumerate() {
        *c -= dot(&a, at / TILE, &b, at % TILE, TILE);
    }
    Ok(())
}
