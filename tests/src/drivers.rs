//! Gives a child process another library in place of a driver.
//!
//! Cargo puts its output folders on the library path, so neither fake driver is built as `libcuda.so`. Each
//! takes that name only in a temporary folder.

use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// The simulated driver behind CUDA's C interface.
pub const STAND_IN: &str = "libtidelock_libcuda.so";
/// The driver that does nothing, for benchmarks.
pub const DO_NOTHING: &str = "libtidelock_nullcuda.so";

/// A library that cargo built, or that a bundle carries, beside this program.
pub fn find(library: &str) -> Result<PathBuf, String> {
    let path = env::current_exe().map_err(|error| error.to_string())?.with_file_name(library);
    if path.exists() { Ok(path) } else { Err(format!("{} does not exist", path.display())) }
}

/// Makes `command` load `library` when it asks for any of `names`. Keep the folder until the command has ended.
pub fn substitute(command: &mut Command, library: &Path, names: &[&str]) -> io::Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for name in names {
        std::os::unix::fs::symlink(library, folder.path().join(name))?;
    }
    let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
    let paths = env::join_paths([folder.path().to_owned()].into_iter().chain(inherited));
    command.env("LD_LIBRARY_PATH", paths.map_err(io::Error::other)?);
    Ok(folder)
}

/// A function of the library that this process knows as `libcuda.so`.
///
/// # Safety
///
/// `F` is the function's type.
pub unsafe fn function<F: Copy>(name: &str) -> F {
    static LIBRARY: std::sync::LazyLock<libloading::Library> = std::sync::LazyLock::new(|| {
        // SAFETY: The CUDA backend loads the same library.
        unsafe { libloading::Library::new("libcuda.so") }.expect("no driver has been substituted")
    });
    // SAFETY: The caller vouches for the type, and the library is never unloaded.
    *unsafe { LIBRARY.get(name) }.unwrap_or_else(|error| panic!("the driver has no {name}: {error}"))
}

/// How many calls the do-nothing driver gets while `work` runs.
pub fn count_calls<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<u64, E> {
    // SAFETY: This is its type in the driver.
    let count = unsafe { function::<extern "C" fn(bool) -> u64>("nullcuda_count_calls") };
    count(true);
    work().map(|_| count(false))
}

/// Runs `work` while the do-nothing driver takes as long over each call as a real one is said to.
pub fn priced<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: This is its type in the driver.
    let set = unsafe { function::<extern "C" fn(bool)>("nullcuda_set_priced") };
    set(true);
    let result = work();
    set(false);
    result
}
