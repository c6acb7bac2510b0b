//! `tidelock replay`
//!
//! A block is taken to be in use from its allocation, on the allocating stream, until its free, on the
//! freeing stream. The simulated device holds no bytes, and finishes nothing until the host waits.

mod log;
mod rmm;
mod snapshot;

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use tidelock::{Buffer, Error, ErrorKind, MemoryStats, PoolOptions, Runtime, Stream};
use tidelock_sim::program::{Program, Statement};
use tidelock_sim::{Schedule, Sim};

use self::log::{Action, Log, Row};
use crate::console::{Progress, Status, Unusable, note, print, unusable};
use crate::input::{self, Input};

/// Streams that are past their last row are waited for this many at a time, since a runtime can have only
/// so many that are unfinished.
const MOST_ENDED: usize = 64;

#[derive(clap::Args)]
pub struct Arguments {
    /// An allocation log in RMM's CSV format, or a PyTorch memory snapshot
    #[arg(value_name = "LOG")]
    log: PathBuf,
    /// Print the figures as one line of JSON
    #[arg(long)]
    json: bool,
    /// The most that the pool may reserve, such as 4096 or 1.5GiB: a multiple of 256
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    budget: Option<usize>,
}

/// Reads a size as the `.tide` format does.
fn parse_size(text: &str) -> Result<usize, String> {
    let program =
        format!("pinned budget {text}").parse::<Program>().map_err(|error| error.message().to_owned())?;
    match *program.statements() {
        [Statement::Pinned { size, .. }] => usize::try_from(size).map_err(|error| error.to_string()),
        _ => Err("expected one size".into()),
    }
}

pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    let (bytes, name) = (input::read(&arguments.log)?, input::shown(&arguments.log));
    let snapshot = snapshot::is_pickle(&bytes).then(|| snapshot::read(&bytes));
    let text = snapshot.is_none().then(|| Input::from_bytes(&arguments.log, bytes).text);
    let refuse = |line, message: &str| match &text {
        Some(text) => unusable(&name, text, Some(line), None, message, None),
        None => Unusable::new(format_args!("{name}: event {line}: {message}")),
    };
    let log = match snapshot {
        Some(log) => log.map_err(|why| Unusable::new(format_args!("{name}: {why}")))?,
        None => rmm::read(text.as_deref().unwrap_or_default())
            .map_err(|fault| refuse(fault.line, &fault.message))?,
    };
    log.left_out.iter().for_each(|what| note(format_args!("warning: {name}: {what}")));
    let mut replay = Replay::new(&log, arguments.budget).map_err(Unusable::new)?;
    let mut progress = Progress::new("replaying", &name);
    for (index, row) in log.rows.iter().enumerate() {
        replay.run(index, row).map_err(|error| refuse(row.line, &error.to_string()))?;
        progress.update(index as u64, log.rows.len() as u64);
    }
    drop(progress);
    let pool = replay.runtime.memory_stats(0).map_err(Unusable::new)?;
    print(|out| if arguments.json { write_json(out, &log, &pool) } else { write_table(out, &log, &pool) })?;
    Ok(Status::Clean)
}

struct Replay {
    runtime: Runtime,
    /// Each stream, from its first row until its last, and the index of that.
    streams: Vec<(Option<Stream>, usize)>,
    ended: Vec<Stream>,
    blocks: Vec<Option<Buffer<u8>>>,
}

impl Replay {
    fn new(log: &Log, budget: Option<usize>) -> tidelock::Result<Self> {
        let sim = Sim::builder(0).schedule(Schedule::Lazy).capacity(usize::MAX / 4);
        let pool = budget.map_or(PoolOptions::new(), |budget| PoolOptions::new().budget(budget));
        let runtime =
            Runtime::builder(sim.single_threaded(true).checked(false).build()).pool(pool).build()?;
        let mut streams = vec![(None, 0); log.streams];
        log.rows.iter().enumerate().for_each(|(index, row)| streams[row.stream].1 = index);
        Ok(Self { runtime, streams, ended: Vec::new(), blocks: Vec::new() })
    }

    /// The runtime's own message names lines of this file, which mean nothing to the log's owner.
    fn reword(&self, error: Error, bytes: u64) -> Error {
        let (ErrorKind::OutOfMemory, Ok(pool)) = (error.kind(), self.runtime.memory_stats(0)) else {
            return error;
        };
        let (live, reserved) = (pool.live_bytes, pool.reserved_bytes);
        let text =
            format!("out of memory: no room for {bytes} bytes, with {live} live and {reserved} reserved");
        Error::new(ErrorKind::OutOfMemory, text)
    }

    fn run(&mut self, index: usize, row: &Row) -> tidelock::Result<()> {
        let stream = self.streams[row.stream].0.take().map_or_else(|| self.runtime.stream("log"), Ok)?;
        // A fill stands for the block's use, and costs the simulator no bytes.
        match row.action {
            Action::Allocate { bytes } => {
                let too_large = |_| Error::new(ErrorKind::OutOfMemory, "this machine cannot address so much");
                let block = stream.alloc(usize::try_from(bytes).map_err(too_large)?);
                let block = block.map_err(|error| self.reword(error, bytes))?;
                stream.fill(&block, 0)?;
                self.blocks.push(Some(block));
            }
            Action::Free { block } => {
                _ = self.blocks[block].take().map(|block| stream.fill(&block, 0)).transpose()?
            }
        }
        if index < self.streams[row.stream].1 {
            self.streams[row.stream].0 = Some(stream);
            return Ok(());
        }
        self.ended.push(stream);
        if self.ended.len() == MOST_ENDED {
            self.ended.drain(..).try_for_each(|stream| stream.synchronize())?;
        }
        Ok(())
    }
}

fn write_json(out: &mut dyn Write, log: &Log, pool: &MemoryStats) -> io::Result<()> {
    let figures = json!({
        "allocations": log.allocations,
        "peak_live_bytes": log.peak_live_bytes,
        "peak_reserved_bytes": pool.peak_reserved_bytes,
        "driver_allocations": pool.driver_allocations,
        "waits": pool.waits,
        "streams": log.streams,
        "unknown_frees": log.unknown_frees,
        "failed_allocations": log.failed_allocations,
        "left_out": log.left_out,
    });
    writeln!(out, "{figures}")
}

fn write_table(out: &mut dyn Write, log: &Log, pool: &MemoryStats) -> io::Result<()> {
    let ratio = match log.peak_live_bytes {
        0 => String::new(),
        live => format!("{:.3} times peak live", pool.peak_reserved_bytes as f64 / live as f64),
    };
    let rows = [
        ("allocations", log.allocations as u64, ""),
        ("streams", log.streams as u64, ""),
        ("peak live bytes", log.peak_live_bytes, ""),
        ("peak reserved bytes", pool.peak_reserved_bytes as u64, &ratio),
        ("driver allocations", pool.driver_allocations, ""),
        ("waits", pool.waits, "allocations that had to follow another stream"),
        ("unknown frees", log.unknown_frees as u64, "of pointers that the log never allocated"),
        ("failed allocations", log.failed_allocations as u64, "in the logged run; not replayed"),
    ];
    rows.iter().try_for_each(|(name, value, note)| {
        writeln!(out, "{}", format!("{name:20}{value:>14}  {note}").trim_end())
    })
}
