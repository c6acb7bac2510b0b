//! One suite for every backend.

mod basics;

fn main() -> std::process::ExitCode {
    tidelock_tests::run([basics::scenarios()].concat())
}
