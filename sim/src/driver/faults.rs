//! Failures, by script or by seed.

use std::time::Duration;

use super::call::Driver;
use super::chances::{Fault, Plan};
use super::error::{Culprit, Error, Result};
use super::options::Quirk;
use super::state::State;
use super::witness::Site;
use crate::program::Statement;

/// How long [`Driver::exit`] gives other threads to finish the calls that they have begun.
const EXIT_GRACE: Duration = Duration::from_secs(2);

impl State {
    /// `culprit` is the command that was at fault, and `cause` then says what it did.
    pub fn lose(&mut self, device: u32, cause: &str, culprit: Option<Culprit>) {
        let (error, shared) = (Error::loss(device, cause, culprit), self.has(Quirk::SharedLoss));
        for each in (0..self.devices.len() as u32).filter(|&each| shared || each == device) {
            self.lose_one(each, error.clone());
        }
    }

    /// A kernel or a callback has done something that loses its device.
    pub fn blame(&mut self, device: u32, name: tidelock::Name, site: Site, cause: &str) {
        let place = site.map(|site| format!(" at {site}")).unwrap_or_default();
        self.crash.get_or_insert_with(|| format!("`{name}`{place} {cause}", name = name.escape_debug()));
        self.lose(device, cause, Some((name, site)));
    }

    fn lose_one(&mut self, device: u32, error: Error) {
        if self.is_lost(device) {
            return;
        }
        self.abandon_captures(device);
        self.devices[device as usize].lost = Some(error);
        for stall in self.stalls.clone() {
            if self.queue.nodes[stall].device == device {
                self.release_stall(stall);
            }
        }
        for stream in self.devices[device as usize].streams.clone() {
            self.flush(stream);
        }
        // A lost device touches nothing more, so the host may release what its work would have used. Behind
        // an unfinished round, the checker would take that for a wait that never ends.
        if !self.exited && !self.has_open_round(device) {
            self.say_device_is_idle(device);
        }
    }

    pub fn exit(&mut self) {
        if !std::mem::replace(&mut self.exited, true) {
            self.abandon_gates();
            self.witness.say(Statement::Exit);
        }
    }
}

impl Driver {
    /// Makes `fault` strike once, after `after` more chances have passed.
    pub fn inject(&self, fault: Fault, after: u64) {
        self.shared.lock(None).faults.plan.scripted.push((fault, after));
    }

    /// Cancels every fault that has not struck yet. A lost device stays lost.
    pub fn stop_faults(&self) {
        self.shared.lock(None).faults.plan = Plan::default();
    }

    /// Loses a device now. Its pending work is skipped, and every call on it fails but those that release
    /// objects. Work on other devices that waits for it goes on.
    #[track_caller]
    pub fn lose_device(&self, device: u32) -> Result<()> {
        let mut call = self.lock_here();
        call.check_device(device)?;
        call.lose(device, "it was lost on purpose", None);
        Ok(())
    }

    /// Begins the process's exit. A runtime makes no more calls; any later call is a finding.
    #[track_caller]
    pub fn exit(&self) {
        self.shared.gate.close(EXIT_GRACE);
        self.lock_here().exit();
    }
}
