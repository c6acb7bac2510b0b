//! Random hand-synchronised programs, against the naive reachability model.

#![no_main]

#[path = "../../sim/trace/tests/programs/agreement.rs"]
mod agreement;
#[path = "../../sim/trace/tests/programs/model.rs"]
mod model;

use tidelock_sim::program::Programs;

/// The model is cubic, and a free lists only a stream's last 32 lines.
const MOST_STEPS: usize = 32;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&shape, bytes)) = bytes.split_first() else { return };
    let programs = Programs::hand_synchronised().streams(1 + usize::from(shape % 4)).legacy(shape & 4 != 0);
    let choices =
        bytes.chunks_exact(8).take(MOST_STEPS).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
    let program = programs.from_choices(&choices.collect::<Vec<_>>());
    agreement::assert_errors_agree(&program);
    agreement::assert_redundant_waits_can_go(&program);
});
