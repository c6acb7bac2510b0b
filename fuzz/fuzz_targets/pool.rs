//! Allocation, drops and the end of streams under a tight budget, judged by the checker and by an in-order model.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tidelock_model::play_bytes(tidelock_model::Focus::Pool, bytes);
});
