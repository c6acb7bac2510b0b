//! The four-stream launches against StarPU's task submission, if StarPU and a C compiler are installed.

use std::ffi::c_int;
use std::process::Command;

use libloading::Library;
use tidelock_tests::Outcome;

use crate::launch::{BUFFERS, Launcher, picks};
use crate::measure::{Bench, Driver, Row, Side, absent, timed};

const TASKS: usize = 10_000;

fn checked(status: c_int) -> Outcome {
    if status == 0 { Ok(()) } else { Err(format!("StarPU returned {status}").into()) }
}

fn build() -> Outcome<&'static Library> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("peer.c"), include_str!("starpu.c"))?;
    let script = "flags=$(pkg-config --cflags --libs starpu-1.4 || pkg-config --cflags --libs starpu-1.3) \
                  && cc -O2 -shared -fPIC peer.c -o peer.so $flags";
    if !Command::new("sh").args(["-c", script]).current_dir(&folder).output()?.status.success() {
        return Err(absent("it needs a C compiler, pkg-config and libstarpu-dev"));
    }
    // SAFETY: The library is the one just built. It has threads, so it is never unloaded.
    Ok(Box::leak(Box::new(unsafe { Library::new(folder.path().join("peer.so")) }?)))
}

pub fn submit(_: Driver) -> Outcome<Row> {
    let library = build()?;
    // SAFETY: These are the types in `starpu.c`.
    let (start, submit, drain) = unsafe {
        (
            *library.get::<extern "C" fn() -> c_int>("start")?,
            *library.get::<extern "C" fn(u32, u32, u32) -> c_int>("submit")?,
            *library.get::<extern "C" fn() -> c_int>("drain")?,
        )
    };
    checked(start())?;
    let (bench, picks) = (Bench::new()?, picks(TASKS, 4, BUFFERS));
    let ours = Launcher::new(&bench.0, 4, BUFFERS)?.into_side("tidelock", bench, picks.clone());
    let peer = Side::new("StarPU", move || {
        let all =
            || picks.iter().map(|pick| pick.buffers).try_for_each(|[a, b, sum]| checked(submit(a, b, sum)));
        let time = timed(TASKS, all)?;
        checked(drain()).map(|()| time)
    });
    Row::on_cuda([ours, peer])
}
