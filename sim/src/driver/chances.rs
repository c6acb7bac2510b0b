//! Decides when a fault strikes.

/// Something that goes wrong, and the calls that are its chances to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// An allocation of device or pinned memory finds none.
    Alloc,
    /// A kernel or graph launch is refused, and the device goes on (C44).
    Launch,
    /// A launch, copy or fill is accepted, and loses its device when it runs (C43).
    DeviceLoss,
    /// The process begins to exit as a driver call returns (C46).
    Exit,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// Each fault, and how many chances are still to pass.
    pub scripted: Vec<(Fault, u64)>,
    /// Each fault, and the odds against it.
    pub random: Vec<(Fault, u32)>,
}

pub(crate) struct Faults {
    pub plan: Plan,
    /// Apart from the scheduler's, so that adding a fault does not change the schedule before it.
    rng: fastrand::Rng,
    pub struck: u64,
}

impl Faults {
    pub fn new(plan: Plan, seed: u64) -> Self {
        Self { plan, rng: fastrand::Rng::with_seed(!seed), struck: 0 }
    }

    /// Gives `fault` one chance.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let mut strikes = false;
        self.plan.scripted.retain_mut(|(scripted, after)| {
            let due = *scripted == fault && *after == 0;
            *after -= u64::from(*scripted == fault && !due);
            strikes |= due;
            !due
        });
        strikes |=
            self.plan.random.iter().any(|&(random, one_in)| random == fault && self.rng.u32(..one_in) == 0);
        self.struck += u64::from(strikes);
        strikes
    }
}
