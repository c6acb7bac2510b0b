//! Operations with the driver's faults, judged by the checker and by an in-order model.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    tidelock_model::play_bytes(tidelock_model::Focus::Faults, bytes);
});
