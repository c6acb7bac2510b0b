//! What each thread of the process is doing, as `/proc` tells it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// The kernel's number for a thread.
pub type Tid = i32;

pub fn this_thread() -> Tid {
    // SAFETY: It has no preconditions.
    unsafe { libc::gettid() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Only time has to pass, or a child process to end.
    Sleeping,
    /// It waits for another thread, but no longer than this.
    Timed(Instant),
    /// It waits for a file, a socket or a signal.
    Blocked,
    /// Nothing but another thread can wake it.
    Stuck,
}

/// Every thread that exists.
pub fn threads() -> Vec<Tid> {
    let entries = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn read(thread: Tid, file: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/self/task/{thread}/{file}")).ok()
}

/// `None` for a thread that has ended.
pub fn activity(thread: Tid) -> Option<Activity> {
    let call = read(thread, "syscall").unwrap_or_default();
    let mut words = call.split_whitespace();
    let number = words.next().and_then(|word| word.parse::<libc::c_long>().ok());
    let arguments: Vec<_> =
        words.flat_map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16)).collect();
    if let (Some(libc::SYS_futex), &[_, operation, _, timeout, ..]) = (number, &arguments[..]) {
        let timed =
            || Activity::Timed(Instant::now() + time_left(operation as i32, timeout).unwrap_or_default());
        return Some(if timeout == 0 { Activity::Stuck } else { timed() });
    }
    let is_null = |index: usize| arguments.get(index) == Some(&0);
    let status = read(thread, "stat")?;
    Some(match (status.rsplit_once(") ")?.1.as_bytes().first()?, number) {
        (b'Z' | b'X', _) => return None,
        // A kernel that does not name the call leaves the thread's fate to our patience.
        (b'S', None) if call.is_empty() => Activity::Sleeping,
        (
            b'S',
            Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_wait4 | libc::SYS_waitid),
        ) => Activity::Sleeping,
        (b'S', Some(libc::SYS_pselect6)) if is_null(0) => Activity::Sleeping,
        (b'S', Some(libc::SYS_ppoll)) if is_null(1) => Activity::Sleeping,
        #[cfg(target_arch = "x86_64")]
        (b'S', Some(libc::SYS_poll)) if is_null(1) => Activity::Sleeping,
        (b'S', Some(0..)) => Activity::Blocked,
        _ => Activity::Running,
    })
}

/// What is left of a futex wait whose deadline is at `address`. A timeout that is relative does not say.
fn time_left(operation: i32, address: u64) -> Option<Duration> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    (operation & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET).then_some(())?;
    let mut words = [[0; 8]; 2];
    fs::File::open("/proc/self/mem").ok()?.read_exact_at(words.as_flattened_mut(), address).ok()?;
    let [seconds, nanoseconds] = words.map(u64::from_ne_bytes);
    let deadline = Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds));
    let clock = if operation & libc::FUTEX_CLOCK_REALTIME == 0 {
        libc::CLOCK_MONOTONIC
    } else {
        libc::CLOCK_REALTIME
    };
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: The pointer is to a local.
    unsafe { libc::clock_gettime(clock, &mut now) };
    Some(
        deadline
            .saturating_sub(Duration::new(now.tv_sec.try_into().ok()?, now.tv_nsec.try_into().ok()?))
            .min(YEAR),
    )
}

/// How long a thread has run, and how often it has been given a processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub time: Duration,
    pub turns: u64,
}

pub fn progress(thread: Tid) -> Option<Progress> {
    let numbers: Vec<u64> = read(thread, "schedstat")?.split_whitespace().flat_map(str::parse).collect();
    Some(Progress { time: Duration::from_nanos(*numbers.first()?), turns: *numbers.get(2)? })
}

/// If every thread but this one is stuck, how far each has come. Two equal answers in a row prove a deadlock.
pub fn standstill() -> Option<BTreeMap<Tid, Option<Progress>>> {
    let others = threads().into_iter().filter(|&thread| thread != this_thread());
    others
        .map(|thread| {
            activity(thread).is_none_or(|is| is == Activity::Stuck).then(|| (thread, progress(thread)))
        })
        .collect()
}

/// What the thread is called, unless that is what the process is called.
pub fn name(thread: Tid) -> Option<String> {
    let own = read(thread, "comm")?;
    (Some(&own) != fs::read_to_string("/proc/self/comm").ok().as_ref())
        .then(|| own.trim().replace(char::is_control, " "))
}
