//! Runs many seeded programs with faults, each twice, and stops at the first that is wrong or does not repeat.
//!
//! `cargo run --release -p tidelock-model --bin soak -- [RUNS] [FIRST_SEED]`

use std::panic::catch_unwind;
use std::process::ExitCode;

use tidelock_model::{Focus, play_bytes};

fn main() -> Result<ExitCode, std::num::ParseIntError> {
    let argument =
        |index, default| std::env::args().nth(index).map_or(Ok(default), |text| text.parse::<u64>());
    let (runs, first) = (argument(1, 1_000_000)?, argument(2, 0)?);
    let (mut failures, mut compared) = (0, 0);
    for seed in first..first.saturating_add(runs) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut bytes = vec![0; 8 * rng.usize(1..100)];
        rng.fill(&mut bytes);
        match catch_unwind(|| [(); 2].map(|()| play_bytes(Focus::Faults, &bytes))) {
            Ok([Some(run), again]) if again == Some(run) => {
                failures += run.failures;
                compared += run.compared;
            }
            _ => {
                eprintln!("seed {seed} failed or did not repeat; run it alone with `soak 1 {seed}`");
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    println!(
        "{runs} programs, each run twice: {failures} failed operations and {compared} downloads, all as the model says"
    );
    Ok(ExitCode::SUCCESS)
}
