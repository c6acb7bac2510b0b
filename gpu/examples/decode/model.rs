//! The toy model: its kernels, and a plain decoder on the host to check them against.

use tidelock::{Grid, Kernel};

pub const WIDTH: usize = 64;
/// Tokens in a block of the cache.
pub const BLOCK: usize = 4;
pub const GRID: Grid = Grid::new([1, 1, 1], [WIDTH as u32, 1, 1]);

pub struct Kernels {
    pub attend: Kernel,
    pub layer: Kernel,
    pub sample: Kernel,
    pub append: Kernel,
}

pub fn kernels() -> Kernels {
    let kernel = |name| Kernel::new(name).ptx(include_str!("kernels.ptx")).opencl(include_str!("kernels.cl"));
    Kernels {
        attend: kernel("attend"),
        layer: kernel("layer"),
        sample: kernel("sample"),
        append: kernel("append"),
    }
}

pub fn random_weights(layers: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..layers).map(|_| (0..WIDTH * WIDTH).map(|_| random.u32(..)).collect()).collect()
}

/// The `len` tokens that follow `token`, with no paging.
pub fn decode(weights: &[Vec<u32>], mut token: u32, len: usize) -> Vec<u32> {
    let mut cache: Vec<Vec<u32>> = Vec::new();
    let step = |_| {
        let input = attend(cache.iter().map(Vec::as_slice), token);
        let output = weights.iter().fold(input, |vector, weights| layer(weights, &vector));
        token = sample(&output);
        cache.push(output);
        token
    };
    (0..len).map(step).collect()
}

fn attend<'a>(cached: impl Iterator<Item = &'a [u32]>, token: u32) -> Vec<u32> {
    cached.fold((token..token + WIDTH as u32).collect(), |sums: Vec<u32>, vector| {
        sums.iter().zip(vector).map(|(sum, &word)| sum.wrapping_mul(31).wrapping_add(word)).collect()
    })
}

fn layer(weights: &[u32], input: &[u32]) -> Vec<u32> {
    let product =
        |row: &[u32]| row.iter().zip(input).fold(0u32, |sum, (w, &x)| sum.wrapping_add(w.wrapping_mul(x)));
    weights.chunks(WIDTH).map(product).map(|sum| sum ^ sum >> 13).collect()
}

fn sample(vector: &[u32]) -> u32 {
    (0..WIDTH).max_by_key(|&place| vector[place]).unwrap_or(0) as u32
}
