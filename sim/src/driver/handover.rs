//! Callbacks on a thread of their own, as a C program expects (C20). Only `tidelock-libcuda` uses this.
//!
//! That thread has seen all that a callback follows, and may pass that on to other threads.

use super::call::Driver;
use super::error::Result;
use super::handles::Id;
use super::queue::{Node, NodeKey};
use super::schedule::Turn;
use super::state::State;
use crate::program::Statement;

impl State {
    /// `node` may be a callback, in which case it is behind all else on `stream`, or in its last graph.
    pub fn watch_callback(&mut self, stream: Id, node: NodeKey) -> Result<()> {
        if !self.scheduler.handed_over || !self.queue.nodes.get(node).is_some_and(Node::is_callback) {
            return Ok(());
        }
        let event = self.create_event(self.streams[stream].device, "callback", false)?;
        self.watched.push_back((node, event));
        self.record(event, stream, false)
    }
}

#[doc(hidden)]
impl Driver {
    /// From now on, callbacks run only in [`Driver::run_callback`].
    pub fn hand_over_callbacks(&self) {
        self.shared.lock(None).scheduler.handed_over = true;
    }

    /// Sleeps until a callback has been submitted. Unless the driver is steered, other work runs until one is ready.
    pub fn await_callback(&self) {
        let mut call = self.shared.lock(None);
        loop {
            if call.scheduler.is_steered && !call.watched.is_empty() {
                return;
            } else if !call.scheduler.is_steered {
                call.take_turn(Turn::Drain);
                if call.queue.ready.iter().any(|&node| call.queue.nodes[node].is_callback()) {
                    return;
                }
            }
            call.sleep();
        }
    }

    /// Runs the callback that a wait has stopped at, or else the oldest that can run. If none can, it
    /// sleeps until something changes.
    pub fn run_callback(&self) {
        let mut call = self.shared.lock(None);
        for index in 0..=call.watched.len() {
            if let Some(place) = call.watched.iter().position(|watched| watched.0 == call.wanted)
                && let Some(ready) = call.queue.ready.iter().position(|&node| node == call.wanted)
            {
                if let Some((_, event)) = call.watched.remove(place).filter(|_| !call.exited) {
                    let name = call.events.name(event);
                    call.witness.say(Statement::Sync(name));
                    // The event is live: nothing else knows of it.
                    let _ = call.destroy_event(event);
                }
                return call.run(ready);
            }
            let Some(&(node, _)) = call.watched.get(index) else { break };
            let device = call.queue.nodes[node].device;
            call.advance(&[(node, device)], None);
            if call.queue.ready.contains(&node) {
                call.wanted = node;
            }
        }
        call.sleep();
    }
}
