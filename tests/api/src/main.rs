//! Compares each published library's API with the record beside this crate's manifest.
//!
//! `cargo run -p tidelock-api` fails if a recorded line is gone, which breaks some program, or if a line is not
//! yet recorded. With `-- --record` it adds the new lines. It never removes one.

mod surface;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LIBRARIES: [&str; 3] = ["tidelock", "tidelock-gpu", "tidelock-sim"];

fn main() -> Result<ExitCode> {
    let record = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => false,
        [flag] if flag == "--record" => true,
        _ => return Err("the only argument is `--record`".into()),
    };
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let descriptions = describe(here)?;
    let mut status = ExitCode::SUCCESS;
    for library in LIBRARIES {
        let name = library.replace('-', "_");
        let mut current = surface::lines(&descriptions, &name, &name)?;
        if library == "tidelock-sim" {
            current.extend(surface::lines(&descriptions, surface::TRACE, &name)?);
        }
        let path = here.join(library).with_extension("txt");
        let recorded: BTreeSet<_> = fs::read_to_string(&path)?.lines().map(String::from).collect();
        for gone in recorded.difference(&current) {
            println!("{library}: breaking change, since this is gone: {gone}");
            status = ExitCode::FAILURE;
        }
        if record {
            fs::write(path, recorded.union(&current).map(|line| format!("{line}\n")).collect::<String>())?;
            continue;
        }
        for new in current.difference(&recorded) {
            println!("{library}: new, so run with `--record` if it is to last: {new}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

/// Has rustdoc describe the libraries in JSON, and returns the folder.
fn describe(here: &Path) -> Result<PathBuf> {
    // A folder of its own, because build scripts that see the variable below would make cargo rebuild the rest.
    let target = here.join("../../target/api");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(here)
        .args(["doc", "--quiet", "--lib", "--no-deps", "--all-features", "--target-dir"])
        .arg(&target);
    cargo.args(LIBRARIES.iter().chain(&["tidelock-trace"]).flat_map(|library| ["--package", library]));
    // The output format is unstable. The libraries themselves are not.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", "-Z unstable-options --output-format json");
    if cargo.status()?.success() { Ok(target.join("doc")) } else { Err("rustdoc failed".into()) }
}
