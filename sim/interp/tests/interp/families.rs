//! What NVIDIA's compiler makes of `families.cu`, against what the host's makes of it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tidelock_interp::{Launch, Module};

use crate::{Allocations, grid, run};

const BLOCKS: u32 = 128;

static MODULE: LazyLock<Module> = LazyLock::new(|| include_str!("../families.ptx").parse().unwrap());
static HOST: LazyLock<PathBuf> = LazyLock::new(|| {
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host.c"), scratch("host"));
    let flags =
        ["-w", "-fwrapv", "-frounding-math", "-ffp-contract=off", "-fno-builtin", source, "-lm", "-o"];
    assert!(Command::new("cc").args(flags).arg(&program).status().unwrap().success());
    program
});

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("families-{name}"))
}

/// A value of `bits` bits: any, a small one, or one that is at an edge as an integer or as a float.
fn value(random: &mut fastrand::Rng, bits: u32) -> u64 {
    let fraction =
        [(16, [10, 7][random.usize(..2)]), (32, 23), (64, 52)].iter().find(|pair| pair.0 == bits).unwrap().1;
    let (sign, top) = (random.u64(..2) << (bits - 1), (1 << (bits - 1 - fraction)) - 1);
    let near = |random: &mut fastrand::Rng, edge: u64| edge.wrapping_add_signed(random.i64(-1..=1));
    let float = |random: &mut fastrand::Rng, exponent: u64| {
        let unused = random.u32(..=fraction);
        sign | exponent.min(top) << fraction | random.u64(..1 << fraction) >> unused << unused
    };
    let choice = match random.u8(..8) {
        0 => random.u64(..),
        1 => random.i64(-3..70).cast_unsigned(),
        2 => {
            let edge = [0, 1, top / 2, top][random.usize(..4)] << fraction;
            sign ^ near(random, edge)
        }
        3 => {
            let exponent = (top / 2 + random.u64(..92)).saturating_sub(26);
            let edge = float(random, exponent);
            near(random, edge)
        }
        4 => {
            let exponent = top / 2 + random.u64(..8) - 4;
            float(random, exponent)
        }
        _ if bits == 16 => random.u64(..),
        _ => value(random, bits / 2) << (bits / 2) | value(random, bits / 2),
    };
    choice & u64::MAX >> (64 - bits)
}

fn agrees(family: &str, bits: &[u32]) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut rows = vec![[0u64; 128]; 64 * BLOCKS as usize];
    for row in &mut rows {
        let bits = bits[random.usize(..bits.len())];
        row[..3].fill_with(|| (0..64).step_by(bits as usize).map(|at| value(&mut random, bits) << at).sum());
    }
    let mut memory =
        Allocations(vec![rows.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()]);
    let launch = Launch { shared_bytes: 64, workers: Some(3), ..grid(BLOCKS, 64) };
    assert_eq!(run(&MODULE, family, launch, &mut memory).unwrap().fault, None);
    std::fs::write(scratch(family), &memory.0[0]).unwrap();
    let verdict =
        Command::new(&*HOST).arg(family).stdin(File::open(scratch(family)).unwrap()).output().unwrap();
    assert!(verdict.status.success(), "{}", String::from_utf8_lossy(&verdict.stdout));
}

macro_rules! families {
    ($($family:ident $bits:expr,)*) => { $(#[test] fn $family() { agrees(stringify!($family), &$bits) })* };
}

families! {
    integers [32, 64],
    bits [32, 64],
    floats [32, 64],
    conversions [32, 64],
    halves [16, 32, 64],
    warps [32],
    control [32],
    memory [32, 64],
    matrices [64],
}
