//! A flag in memory: the values posted to it, and the streams that wait for one (C63).

use std::collections::VecDeque;

use super::clock::{Clock, Epoch};
use super::memory::Running;
use super::op::{StreamKey, Until};
use super::order::Order;

#[derive(Clone, Debug, Default)]
pub(super) struct Flag {
    posts: VecDeque<(u64, Epoch, Clock)>,
    pub waiters: Vec<StreamKey>,
}

impl Flag {
    pub fn post(&mut self, value: u64, step: &Running<'_>) {
        self.posts.push_back((value, step.at, step.clock.clone()));
        while self.posts.get(1).is_some_and(|second| step.order.is_settled(second.1)) {
            self.posts.pop_front();
        }
    }

    /// A wait may see the last post that it follows, or any later one. It is sure only of the first that will do.
    pub fn release(&self, until: &Until, waiter: &Clock, order: &Order) -> Option<usize> {
        let known = self.posts.iter().rposition(|post| order.follows(waiter, post.1)).unwrap_or(0);
        (known..self.posts.len()).find(|&post| until.accepts(self.posts[post].0))
    }

    pub fn clock(&self, post: usize) -> &Clock {
        &self.posts[post].2
    }
}
