//! Finds the simulated CUDA library, or says how to get it.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tidelock_libcuda::protocol;

use crate::console::Unusable;

/// The library's absolute path.
pub fn find(given: Option<&Path>) -> Result<PathBuf, Unusable> {
    if !cfg!(target_os = "linux") {
        return Err(Unusable::new("`tidelock exec` works only on Linux"));
    }
    let path = given.map_or_else(beside_command, |path| Ok(path.into()))?;
    check(&path)
        .map_err(|error| Unusable::new(format_args!("cannot use {} as the library: {error}", path.display())))
}

fn check(path: &Path) -> io::Result<PathBuf> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    if magic == b"\x7fELF" {
        path.canonicalize()
    } else {
        Err(io::Error::other("it is not a shared library"))
    }
}

fn beside_command() -> Result<PathBuf, Unusable> {
    let name = format!("{DLL_PREFIX}tidelock_libcuda{DLL_SUFFIX}");
    let command = std::env::current_exe().unwrap_or_default();
    let folder = command.parent().unwrap_or(Path::new("."));
    // In cargo's own folder, `deps` has the library that was built with this command.
    let found =
        ["deps", ".", "../lib"].iter().map(|near| folder.join(near).join(&name)).find(|path| path.is_file());
    found.ok_or_else(|| {
        let manifest = Path::new(protocol::SOURCE).join("Cargo.toml");
        let (place, source) = match manifest.is_file() {
            true => ("", format!("--manifest-path {}", quoted(&manifest))),
            false => (" in a checkout of tidelock", "-p tidelock-libcuda".into()),
        };
        Unusable::new(format_args!(
            "{name} is not beside this command, since `cargo install` installs no libraries. \
             To build it, run{place}:\n\
             cargo build --release --locked {source} --target-dir tidelock-build\n\
             cp tidelock-build/release/{name} {}\n\
             Or name a copy of it with --library.",
            quoted(folder),
        ))
    })
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}
