//! Callbacks on a thread of their own, as a C program expects (C20). Only `tidelock-libcuda` uses this.
//!
//! What such a callback does is unknown, and it may well wake the host. So once it runs, the host counts
//! as having seen its stream get there.

use super::handles::Id;
use super::queue::{Node, NodeKey};
use super::schedule::Turn;
use super::state::State;
use super::{Driver, Result};
use crate::program::Statement;

impl State {
    /// `node` may be a callback, in which case it is behind all else on `stream`, or in its last graph.
    pub fn watch_callback(&mut self, stream: Id, node: NodeKey) -> Result<()> {
        if !self.scheduler.handed_over || !self.queue.nodes.get(node).is_some_and(Node::is_callback) {
            return Ok(());
        }
        let event = self.create_event(self.streams[stream].device, "callback", false)?;
        self.watched.insert(node, event);
        self.record(event, stream, false)
    }

    pub fn see_callback(&mut self, node: NodeKey) {
        if let Some(event) = self.watched.remove(&node).filter(|_| !self.exited) {
            self.witness.say(Statement::Sync(self.events.name(event)));
            // The event is live: nothing else knows of it.
            let _ = self.destroy_event(event);
        }
    }
}

#[doc(hidden)]
impl Driver {
    /// From now on, callbacks run only in [`Driver::run_callbacks`].
    pub fn hand_over_callbacks(&self) {
        self.shared.lock(None).scheduler.handed_over = true;
    }

    /// Runs other work, or sleeps, until a callback could run.
    pub fn await_callback(&self) {
        let mut call = self.shared.lock(None);
        call.take_turn(Turn::Drain);
        while !call.queue.ready.iter().any(|&node| call.queue.nodes[node].is_callback()) {
            call.sleep();
            call.take_turn(Turn::Drain);
        }
    }

    /// Whether a thread is asleep in a wait.
    pub fn is_waited_for(&self) -> bool {
        self.shared.lock(None).sleepers > 0
    }

    /// Runs all that can run, callbacks too.
    pub fn run_callbacks(&self) {
        self.shared.lock(None).take_turn(Turn::Callbacks);
    }
}
