//! What each thread of the process is doing, as `/proc` tells it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

/// The kernel's number for a thread.
pub type Tid = i32;

pub fn this_thread() -> Tid {
    // SAFETY: It has no preconditions.
    unsafe { libc::gettid() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// Only time has to pass.
    Sleeping,
    /// It waits for another thread, with a timeout, or for something outside the process.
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
    let is_null: Vec<_> = words.map(|word| word == "0x0").collect();
    if number == Some(libc::SYS_futex) {
        return Some(if is_null.get(3) == Some(&true) { Activity::Stuck } else { Activity::Blocked });
    }
    let status = read(thread, "stat")?;
    Some(match (status.rsplit_once(") ")?.1.as_bytes().first()?, number) {
        (b'Z' | b'X', _) => return None,
        // A kernel that does not name the call leaves the thread's fate to our patience.
        (b'S', None) if call.is_empty() => Activity::Sleeping,
        (b'S', Some(libc::SYS_nanosleep | libc::SYS_clock_nanosleep)) => Activity::Sleeping,
        (b'S', Some(libc::SYS_pselect6)) if is_null.first() == Some(&true) => Activity::Sleeping,
        (b'S', Some(0..)) => Activity::Blocked,
        _ => Activity::Running,
    })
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
