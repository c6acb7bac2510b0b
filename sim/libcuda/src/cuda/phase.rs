//! Whether the process is past the point where it may call the driver (C46, C48).

use std::sync::atomic::AtomicBool;

pub static EXITED: AtomicBool = AtomicBool::new(false);
pub static FORKED: AtomicBool = AtomicBool::new(false);
