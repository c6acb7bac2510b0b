//! The interpreter's speed with access tracking on, beside PoCL and Numba's simulator:
//! `cargo bench -p tidelock-tests --bench kernels`. A peer that is absent is left out.

use std::error::Error;
use std::process::Command;
use std::time::Instant;

use tidelock::{Grid, Kernel, Runtime};
use tidelock_gpu::OpenCl;
use tidelock_interp::{Extent, Launch, Memory, Module, Program};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A kernel's name, and its `n` and its threads: for the timed runs, and for Numba, which takes minutes over those.
const CASES: [(&str, [u32; 2], [u32; 2]); 3] = [
    ("add", [1 << 22; 2], [2048; 2]),
    ("multiply", [256, 256 * 256], [32, 32 * 32]),
    ("reduce", [1 << 21; 2], [2048; 2]),
];

/// Three arrays, of which the one at `index` starts at `index + 1 << 32`.
struct Arrays([Vec<f32>; 3]);

impl Arrays {
    fn new(len: u32) -> Self {
        Self([7, 5, 1].map(|period| (0..len).map(|at| (at % period) as f32).collect()))
    }

    fn bytes(&mut self, address: u64) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.0[(address >> 32) as usize - 1])[address as u32 as usize..]
    }
}

impl Memory for Arrays {
    fn find(&mut self, address: u64) -> Option<Extent> {
        let start = address >> 32 << 32;
        Some(Extent { bytes: start..start + self.bytes(start).len() as u64, is_shared: false })
    }

    fn read(&mut self, address: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.bytes(address)[..into.len()]);
    }

    fn write(&mut self, address: u64, from: &[u8]) {
        self.bytes(address)[..from.len()].copy_from_slice(from);
    }
}

/// The median of seven, in seconds.
fn time(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..7 {
        let start = Instant::now();
        work()?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[3].as_secs_f64())
}

/// The seconds, the threads' instructions and the result.
fn interpret(name: &str, [n, threads]: [u32; 2], workers: Option<usize>) -> Result<(f64, f64, Vec<f32>)> {
    let module: Module = include_str!("kernels.ptx").parse()?;
    let index = module.kernels.iter().position(|kernel| kernel.function.name == name).ok_or(name)?;
    let arguments = [1u64 << 32, 2 << 32, 3 << 32, n.into()].map(u64::to_le_bytes).concat();
    let launch = Launch {
        blocks: [threads / 256, 1, 1],
        threads: [256, 1, 1],
        arguments,
        workers,
        ..Launch::default()
    };
    let (program, mut arrays, mut instructions) = (Program::new(&module, index)?, Arrays::new(threads), 0);
    let seconds = time(|| {
        instructions = program.run(&launch, &mut arrays)?.instructions;
        Ok(())
    })?;
    Ok((seconds, instructions as f64, std::mem::take(&mut arrays.0[2])))
}

fn on_opencl(name: &'static str, [n, threads]: [u32; 2], expected: &[f32]) -> Result<f64> {
    let (stream, kernel) =
        (Runtime::new(OpenCl::new(0)?).stream("s")?, Kernel::new(name).opencl(include_str!("kernels.cl")));
    let [a, b, c] = Arrays::new(threads).0.map(|array| stream.upload(array));
    let (a, b, c, grid) = (a?, b?, c?, Grid::new([threads / 256, 1, 1], [256, 1, 1]));
    // SAFETY: Each array has an element for each thread.
    let seconds =
        time(|| Ok(unsafe { stream.launch(&kernel, grid, (a.read(), b.read(), c.write(), n)) }?.wait()?))?;
    assert!(stream.download(&c)?.wait()? == expected, "the results of `{name}` differ");
    Ok(seconds)
}

fn on_numba(name: &str, size: [u32; 2]) -> Result<f64> {
    let mut python = Command::new("python3");
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/kernels/peer.py"))
        .arg(name)
        .args(size.map(|size| size.to_string()));
    Ok(String::from_utf8(python.env("NUMBA_ENABLE_CUDASIM", "1").output()?.stdout)?.trim().parse()?)
}

fn main() -> Result<()> {
    println!(
        "kernel     G instructions/s: one core  all cores   time over OpenCL's   Numba's time over ours"
    );
    for (name, size, small) in CASES {
        let ((alone, instructions, result), (together, ..)) =
            (interpret(name, size, Some(1))?, interpret(name, size, None)?);
        let ratios = [
            on_opencl(name, size, &result).map(|peer| together / peer),
            on_numba(name, small).and_then(|peer| Ok(peer / interpret(name, small, None)?.0)),
        ];
        let [opencl, numba] =
            ratios.map(|ratio| ratio.map_or("absent".into(), |ratio| format!("{ratio:.1}")));
        println!(
            "{name:10} {:27.2} {:10.2} {opencl:>20} {numba:>24}",
            instructions / alone / 1e9,
            instructions / together / 1e9
        );
    }
    Ok(())
}
