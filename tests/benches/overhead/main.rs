//! What ordering costs, beside a peer, in one process and in interleaved rounds.
//!
//! `cargo bench -p tidelock-tests --bench overhead -- [--json] [NAME...]`

mod launch;
mod measure;
mod memory;
mod opencl;
mod priced;
mod programs;
mod scaling;
mod staging;
mod wakeups;

use std::process::{Command, ExitCode};

use clap::Parser;
use measure::{Driver, Row};
use priced::Peer;
use programs::Program;
use tidelock_gpu::Cuda;
use tidelock_tests::{Outcome, drivers};

/// Set in the process that has the do-nothing driver in libcuda's place.
const SUBSTITUTED: &str = "TIDELOCK_DO_NOTHING_DRIVER";

type Build = fn(Driver) -> Outcome<Row>;

const ROWS: &[(&str, Build)] = &[
    ("priced_1_stream_vs_cudarc", |driver| priced::row(driver, Program::random(1), false, Peer::Cudarc)),
    ("priced_1_stream_vs_raw", |driver| priced::row(driver, Program::random(1), false, Peer::Raw)),
    ("priced_4_streams_vs_cudarc", |driver| priced::row(driver, Program::random(4), false, Peer::Cudarc)),
    ("priced_4_streams_vs_raw", |driver| priced::row(driver, Program::random(4), false, Peer::Raw)),
    ("priced_pipeline_vs_cudarc", |driver| priced::row(driver, Program::pipeline(), false, Peer::Cudarc)),
    ("priced_pipeline_vs_raw", |driver| priced::row(driver, Program::pipeline(), false, Peer::Raw)),
    ("priced_decode_vs_cudarc", |driver| priced::row(driver, Program::decode(), false, Peer::Cudarc)),
    ("priced_decode_vs_raw", |driver| priced::row(driver, Program::decode(), false, Peer::Raw)),
    ("priced_step_vs_raw", |driver| priced::row(driver, Program::decode(), true, Peer::Raw)),
    ("priced_two_threads", scaling::threads),
    ("wake_await", |_| wakeups::row("a future", wakeups::awaited)),
    ("wake_timeout", |_| wakeups::row("a wait with a timeout", wakeups::timed)),
    ("launch_1_stream", |driver| launch::against_cudarc(driver, 1)),
    ("launch_4_streams", |driver| launch::against_cudarc(driver, 4)),
    ("alloc_drop", memory::against_cudarc),
    ("opencl_end_to_end", |_| opencl::stencil()),
    ("download_64m", |_| staging::download()),
    ("launch_adopted_stream", launch::adopted),
    ("streams_2", |driver| launch::against_cudarc(driver, 2)),
    ("streams_8", |driver| launch::against_cudarc(driver, 8)),
    ("streams_64", |driver| launch::against_cudarc(driver, 64)),
    ("ranges_4096", scaling::ranges),
    ("history_1m", scaling::history),
    ("buffers_1m", |driver| scaling::buffers(driver, false)),
    ("buffers_1m_all_in_use", |driver| scaling::buffers(driver, true)),
    ("held_1m", scaling::held),
    ("pool_blocks_1m", memory::live_blocks),
    ("pool_blocks_1m_all_in_use", memory::all_live_blocks),
];

/// tidelock's cost per operation, as a ratio to a peer's.
#[derive(Parser)]
struct Options {
    /// Run only the rows whose names contain one of these
    names: Vec<String>,
    /// Print one JSON object for each row
    #[arg(long)]
    json: bool,
    /// Timed rounds for each side of a row
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Use the do-nothing driver even if there is a GPU
    #[arg(long)]
    no_gpu: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Outcome<ExitCode> {
    let options = Options::parse();
    let wanted = |row: &str| options.names.is_empty() || options.names.iter().any(|name| row.contains(name));
    if !ROWS.iter().any(|(name, _)| wanted(name)) {
        let names: Vec<_> = ROWS.iter().map(|&(name, _)| name).collect();
        return Err(format!("no such row; there are: {}", names.join(", ")).into());
    }
    let driver = if std::env::var_os(SUBSTITUTED).is_some() {
        Driver::DoNothing
    } else if !options.no_gpu && Cuda::device_count().is_ok_and(|count| count > 0) {
        Driver::Gpu
    } else {
        return rerun_on_do_nothing_driver();
    };

    let mut status = ExitCode::SUCCESS;
    for &(name, build) in ROWS.iter().filter(|(name, _)| wanted(name)) {
        match build(driver).and_then(|row| row.measure(name, options.rounds.into())) {
            Ok(report) if options.json => println!("{}", report.json()),
            Ok(report) => println!("{report}"),
            Err(error) if measure::is_absent(&*error) => eprintln!("{name}: skipped: {error}"),
            Err(error) => {
                eprintln!("{name}: failed: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}

fn rerun_on_do_nothing_driver() -> Outcome<ExitCode> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).env(SUBSTITUTED, "1");
    let _folder = drivers::substitute(&mut command, &drivers::find(drivers::DO_NOTHING)?, &["libcuda.so"])?;
    Ok(if command.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
