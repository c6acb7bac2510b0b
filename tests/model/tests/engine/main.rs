//! The engine on the simulator: random programs, great numbers of operations, and virtual time.

mod economy;
mod makespan;
mod random;
mod scale;
mod waits;

use std::sync::LazyLock;

use tidelock::{Access, Arg, Completion, Grid, Kernel, Op, Runtime};
use tidelock_sim::{Schedule, Sim};

/// A simulator on which a wait that cannot end is an error, and its runtime.
fn simulate(schedule: Schedule) -> (Sim, Runtime) {
    let sim = Sim::builder(1).schedule(schedule).single_threaded(true).build();
    (sim.clone(), Runtime::new(sim))
}

/// Launches a kernel that is only its accesses.
#[track_caller]
fn touch(op: Op<'_>, accesses: &[Access<'_>]) -> Completion {
    static TOUCH: LazyLock<Kernel> = LazyLock::new(|| Kernel::new("touch"));
    let args: Vec<Arg<'_>> = accesses.iter().map(|&access| access.into()).collect();
    // SAFETY: The kernel has no body.
    unsafe { op.launch(&TOUCH, Grid::linear(1), &args[..]) }.unwrap()
}

#[track_caller]
fn assert_clean(sim: &Sim) {
    let errors: Vec<_> = sim.driver().errors().iter().map(ToString::to_string).collect();
    assert!(errors.is_empty(), "{}", errors.join("\n"));
}

/// Runs a seeded property.
fn for_all<S: proptest::strategy::Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&strategy, |value| {
        property(value);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
}
