//! `tidelock exec`

mod launch;
mod library;
mod summary;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tidelock_libcuda::annotations::Annotations;
use tidelock_libcuda::protocol;
use tidelock_sim::checker::{Kind, Report};
use tidelock_sim::program::{Program, lines};

use self::summary::Summary;
use crate::console::{Status, Unusable, print};
use crate::input::Input;
use crate::report;

#[derive(clap::Args)]
#[command(after_help = "Kernels are not executed, so their results are wrong. Copies move real bytes.")]
pub struct Arguments {
    /// The simulated CUDA library [default: beside this command]
    #[arg(long, value_name = "PATH", env = "TIDELOCK_LIBRARY")]
    library: Option<PathBuf>,
    /// Print the report as one line of JSON, the last of standard output
    #[arg(long)]
    json: bool,
    /// Save the run as a .tide program
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// A file that says which arguments kernels read and write
    #[arg(long, value_name = "FILE")]
    annotations: Option<PathBuf>,
    /// The number of simulated devices
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1024))]
    devices: u32,
    /// Stop the program after this long, and report on what it did
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// What one process of the command did.
struct Run {
    input: Input,
    program: Program,
    found: Report,
}

pub fn run(arguments: &Arguments) -> Result<Status, Unusable> {
    let library = library::find(arguments.library.as_deref())?;
    let folder = tempfile::Builder::new().prefix("tidelock-").tempdir();
    let folder =
        folder.map_err(|error| Unusable::new(format_args!("cannot make a temporary folder: {error}")))?;
    let mut command = launch::prepare(&arguments.command, &library, folder.path())?;
    command.env(protocol::DEVICES, arguments.devices.to_string()).env_remove(protocol::ANNOTATIONS);
    let mut annotations = Annotations::default();
    if let Some(path) = &arguments.annotations {
        let copy = folder.path().join("annotations");
        annotations = copy_annotations(path, &copy)?;
        command.env(protocol::ANNOTATIONS, copy);
    }
    // A path that cannot be written is better found before a long run than after it.
    if let Some(path) = &arguments.save {
        fs::File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| cannot_write(path, &error))?;
    }

    let mut summary = Summary::new(launch::wait_for(command, arguments.timeout)?, annotations);
    let mut runs = Vec::new();
    for process in 1.. {
        let [program, notes] = protocol::files(folder.path(), process);
        if !program.exists() {
            break;
        }
        summary.add_process(&notes);
        runs.push(load(&program, process, arguments.save.as_deref())?);
    }
    print(|out| {
        if arguments.json {
            // The program's own output may have stopped in the middle of a line.
            return writeln!(out, "\n{}", to_json(&arguments.command[0].to_string_lossy(), &runs, &summary));
        }
        for Run { input, program, found } in &runs {
            report::abridged(out, &input.name, &input.text, program.names(), found)?;
        }
        summary.write(out)
    })?;
    Ok(runs.iter().map(|run| Status::of(&run.found)).fold(summary.status(), Status::max))
}

fn write(path: &Path, text: &str) -> Result<(), Unusable> {
    fs::write(path, text).map_err(|error| cannot_write(path, &error))
}

fn cannot_write(path: &Path, error: &std::io::Error) -> Unusable {
    Unusable::new(format_args!("cannot write {}: {error}", path.display()))
}

/// Checks the annotations, and puts them where the program finds them even if they came down a pipe.
fn copy_annotations(path: &Path, copy: &Path) -> Result<Annotations, Unusable> {
    let input = Input::read(path)?;
    write(copy, &input.text)?;
    let annotations = input.text.parse::<Annotations>();
    annotations.map_err(|error| {
        report::unusable(&input.name, &input.text, Some(error.line), None, &error.message, None)
    })
}

fn load(recorded: &Path, process: u32, save: Option<&Path>) -> Result<Run, Unusable> {
    let mut input = Input::read(recorded)?;
    input.name = if process == 1 { "the run".into() } else { format!("the run of process {process}") };
    if let Some(path) = save {
        let path = if process == 1 { path.into() } else { path.with_extension(format!("{process}.tide")) };
        write(&path, &input.text)?;
        input.name = crate::input::shown(&path);
    }
    let program = input.parse()?;
    let mut found = input.check(&program)?;
    // Each line ends with its call's name. A copy that is meant to block needs no warning that it may.
    let is_async: Vec<_> = lines(&input.text).map(|line| line.contains("Async")).collect();
    found.retain(|finding| finding.kind() != Kind::PageableCopy || is_async[finding.sites()[0] as usize - 1]);
    Ok(Run { input, program, found })
}

fn to_json(command: &str, runs: &[Run], summary: &Summary) -> Value {
    let mut findings = Vec::new();
    for (process, Run { input, program, found }) in (1..).zip(runs) {
        let source: Vec<_> = lines(&input.text).collect();
        let Value::Array(own) = report::json("", program.names(), found)["findings"].take() else { continue };
        for (mut object, finding) in own.into_iter().zip(found.findings()) {
            let quoted =
                finding.sites().into_iter().filter_map(|line| source.get(line as usize - 1).copied());
            (object["process"], object["statements"]) = (json!(process), quoted.collect());
            findings.push(object);
        }
    }
    let truncated = runs.iter().any(|run| run.found.is_truncated());
    let mut object = json!({ "file": command, "findings": findings, "truncated": truncated });
    summary.add_to(&mut object);
    object
}
