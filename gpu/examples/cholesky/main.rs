//! Factors a random positive-definite matrix in tiles, on several streams, with no synchronisation written by
//! hand: each launch says which tiles it reads and writes, and tidelock adds the waits.

#[path = "../common/mod.rs"]
mod common;
pub(crate) mod kernels;

use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, value_parser};
use kernels::{PER_ELEMENT, PER_ROW, TILE};
use tidelock::{Buffer, Error, Kernel, Result, Runtime, Stream};

/// Tiled Cholesky factorisation on several streams.
#[derive(Parser)]
struct Options {
    /// [default: CUDA if there is a device, else OpenCL, else the simulator]
    #[arg(long)]
    backend: Option<common::Backend>,
    /// Rows and columns of the matrix
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u16).range(1..=8192))]
    size: u16,
    /// Streams to spread the tiles over
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..=64))]
    streams: u16,
}

fn main() -> ExitCode {
    let Options { backend, size, streams } = Options::parse();
    common::main(backend, |builder| builder, |runtime| run(runtime, size.into(), streams.into()))
}

pub(crate) fn run(runtime: &Runtime, size: usize, streams: usize) -> Result<String> {
    let streams = (0..streams).map(|i| runtime.stream(format!("worker {i}"))).collect::<Result<Vec<_>>>()?;
    let kernels = kernels::all();
    kernels.iter().try_for_each(|kernel| runtime.load(kernel))?;
    let input = Matrix::random(size);

    let start = Instant::now();
    let factor = cholesky(&streams, &kernels, &input)?;
    let time = start.elapsed();

    let residual = input.residual(&factor);
    if residual < 1e-5 {
        Ok(format!("residual: {residual:.2e}\ntime: {time:.1?}"))
    } else {
        Err(Error::other(format!("the residual, {residual:.2e}, is too large")))
    }
}

fn cholesky(streams: &[Stream], [factor, solve, update]: &[Kernel; 3], input: &Matrix) -> Result<Matrix> {
    let n = input.size.div_ceil(TILE);
    let lower = || (0..n).flat_map(|i| (0..=i).map(move |j| (i, j)));
    // Any choice of stream is correct. This one gives each tile a home.
    let home = |i: usize, j: usize| &streams[(i + j) % streams.len()];

    let mut a: Vec<Vec<Buffer<f32>>> = vec![Vec::new(); n];
    for (i, j) in lower() {
        a[i].push(home(i, j).upload(input.tile(i, j))?);
    }

    for k in 0..n {
        // SAFETY: Each kernel takes these tiles, stays within them, and changes only the one passed as written.
        unsafe {
            home(k, k).launch(factor, PER_ROW, (a[k][k].write(),))?;
            for i in k + 1..n {
                home(i, k).launch(solve, PER_ROW, (a[k][k].read(), a[i][k].write()))?;
                for j in k + 1..=i {
                    home(i, j).launch(
                        update,
                        PER_ELEMENT,
                        (a[i][k].read(), a[j][k].read(), a[i][j].write()),
                    )?;
                }
            }
        }
    }

    let downloads = lower().map(|(i, j)| home(i, j).download(&a[i][j])).collect::<Result<Vec<_>>>()?;
    let mut output = Matrix { size: input.size, values: vec![0.0; input.values.len()] };
    for ((i, j), download) in lower().zip(downloads) {
        output.set_tile(i, j, &download.wait()?);
    }
    Ok(output)
}

/// A square matrix, row by row. Only its lower triangle is used.
struct Matrix {
    size: usize,
    values: Vec<f32>,
}

impl Matrix {
    /// Symmetric noise in -1..1 has eigenvalues within about 1.2 √size of zero, so this diagonal makes it positive
    /// definite. A much larger one would hide a wrong tile from the residual.
    fn random(size: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<f32> = (0..size * size).map(|_| random.f32() * 2.0 - 1.0).collect();
        values.iter_mut().step_by(size + 1).for_each(|diagonal| *diagonal = 2.0 * (size as f32).sqrt());
        Self { size, values }
    }

    /// The row and column of each element of a tile.
    fn places(i: usize, j: usize) -> impl Iterator<Item = (usize, usize)> {
        (0..TILE * TILE).map(move |at| (i * TILE + at / TILE, j * TILE + at % TILE))
    }

    /// Past the matrix's edge, a tile continues as the identity.
    fn tile(&self, i: usize, j: usize) -> Vec<f32> {
        let element = |(row, column)| match column <= row && row < self.size {
            true => self.values[row * self.size + column],
            false => f32::from(row == column),
        };
        Self::places(i, j).map(element).collect()
    }

    fn set_tile(&mut self, i: usize, j: usize, tile: &[f32]) {
        for ((row, column), &value) in Self::places(i, j).zip(tile) {
            if column <= row && row < self.size {
                self.values[row * self.size + column] = value;
            }
        }
    }

    /// ‖A − L Lᵀ‖ / ‖A‖, in the Frobenius norm of the lower triangle.
    fn residual(&self, factor: &Matrix) -> f64 {
        let row = |i: usize| factor.values[i * self.size..][..=i].iter().map(|&value| f64::from(value));
        let (mut error, mut norm) = (0.0, 0.0);
        for (i, j) in (0..self.size).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let wanted = f64::from(self.values[i * self.size + j]);
            error += (wanted - row(i).zip(row(j)).map(|(x, y)| x * y).sum::<f64>()).powi(2);
            norm += wanted.powi(2);
        }
        (error / norm).sqrt()
    }
}
