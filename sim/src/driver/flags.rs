//! Stream memory operations: writing a value to a flag, and waiting for one (C63, C64).
//!
//! The checker works out from the values which write a wait is sure to follow, so it must hear of every value.

use std::collections::VecDeque;

use super::bytes::{Contents, Place};
use super::call::Driver;
use super::error::{Code, Error, Result};
use super::handles::{Id, Span, Stream};
use super::objects::{Flag, Gate};
use super::queue::{NodeKey, Work};
use super::state::State;
use crate::program::{Region, Statement, Test};

type FlagKey = (Id, usize);

fn number(contents: &Contents) -> u64 {
    contents.to_vec().iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn overlaps(a: Place, b: Place) -> bool {
    a.block == b.block && a.offset < b.offset + b.len && b.offset < a.offset + a.len
}

impl Flag {
    fn passes(&self, gate: &Gate, value: u64) -> bool {
        gate.test.passes(value, gate.value, self.place.len as u64)
    }
}

impl State {
    /// The flag at `span`, whose value the checker now knows.
    fn flag(&mut self, stream: Id, span: Span) -> Result<FlagKey> {
        self.open_stream(stream)?;
        let (key, (place, _)) = ((span.memory, span.start), self.resolve(span)?);
        if !matches!(place.len, 4 | 8) || !place.offset.is_multiple_of(place.len) {
            return Err(Error::new(Code::InvalidValue, "a flag has 4 or 8 bytes, and is aligned to them"));
        }
        if self.is_captured(stream) || self.flags.get(&key).is_some_and(|flag| flag.span != span) {
            return Err(Error::new(Code::Unsupported, "a flag in a capture, or with two sizes"));
        }
        let value = number(&self.blocks.load(place));
        let flag = self.flags.entry(key).or_insert(Flag {
            span,
            place,
            value,
            is_told: false,
            posts: VecDeque::new(),
        });
        flag.posts.retain(|post| self.queue.is_pending(post.0));
        if flag.value != value || (!flag.is_told && flag.posts.is_empty()) {
            self.say_host_posts(key, value);
        }
        Ok(key)
    }

    fn region_of(&self, key: FlagKey) -> Region {
        let span = self.flags[&key].span;
        Region::part(self.allocations.name(span.memory), span.start as u64..span.end as u64)
    }

    fn say_host_posts(&mut self, key: FlagKey, value: u64) {
        self.flags.entry(key).and_modify(|flag| (flag.value, flag.is_told) = (value, true));
        self.witness.say(Statement::Post { stream: None, flag: self.region_of(key), value });
    }

    /// The values that a fill or an upload gives to flags.
    pub fn posts_of(&self, work: &Work) -> Vec<(FlagKey, u64)> {
        let Work::Store(to, contents) = work else { return Vec::new() };
        let covered = self.flags.iter().filter_map(|(&key, Flag { place, .. })| {
            let offset = place.offset.checked_sub(to.offset).filter(|offset| offset + place.len <= to.len)?;
            (place.block == to.block).then(|| (key, number(&contents.part(offset, place.len))))
        });
        covered.collect()
    }

    pub fn post(&mut self, stream: Id, key: FlagKey, value: u64) {
        if !self.is_captured(stream) {
            let node = self.push(stream, Work::Post(self.flags[&key].place, value), 0, NodeKey::default());
            self.flags.entry(key).and_modify(|flag| flag.posts.push_back((node, value)));
            self.witness.say(Statement::Post {
                stream: Some(self.streams.name(stream)),
                flag: self.region_of(key),
                value,
            });
        }
    }

    /// A command has written some bytes.
    pub fn note_write(&mut self, place: Place, is_post: bool) {
        for flag in self.flags.values_mut().filter(|flag| overlaps(flag.place, place)) {
            (flag.value, flag.is_told) = (number(&self.blocks.load(flag.place)), is_post);
        }
    }

    /// Lets streams go on whose flags pass. The host may have written those itself.
    #[inline]
    pub fn open_gates(&mut self) {
        let mut index = 0;
        while let Some(&gate) = self.gates.get(index) {
            if self.is_open(&gate) {
                self.gates.remove(index);
                self.queue.unblock(gate.node);
                index = 0;
            } else {
                index += 1;
            }
        }
    }

    fn is_open(&mut self, gate: &Gate) -> bool {
        let Some(flag) = self.flags.get(&gate.flag) else { return false };
        let value = number(&self.blocks.load(flag.place));
        if value != flag.value {
            self.say_host_posts(gate.flag, value);
        }
        let flag = &self.flags[&gate.flag];
        if self.queue.is_pending(gate.reached) || !flag.passes(gate, value) {
            return false;
        }
        if !flag.is_told {
            if self.post_for(gate).is_some() {
                return false;
            }
            self.unexplained += 1;
            self.say_host_posts(gate.flag, value);
        }
        true
    }

    /// The first unfinished post that would open a gate.
    fn post_for(&self, gate: &Gate) -> Option<NodeKey> {
        let flag = self.flags.get(&gate.flag)?;
        flag.posts
            .iter()
            .find(|post| self.queue.is_pending(post.0) && flag.passes(gate, post.1))
            .map(|post| post.0)
    }

    /// Marks as needed the posts that a wait of the host's has stopped for. Returns whether any is new.
    pub fn need_posts(&mut self) -> bool {
        let is_needed = |node| self.queue.nodes.get(node).is_some_and(|node| self.queue.is_needed(node));
        let stopped =
            self.gates.iter().filter(|gate| is_needed(gate.node) && !self.queue.is_pending(gate.reached));
        let post = stopped.filter_map(|gate| self.post_for(gate)).find(|&post| !is_needed(post));
        post.map(|post| self.queue.need(post)).is_some()
    }

    /// Opens the gates that wait for nothing but a kernel or a copy, whose values are unknown.
    pub fn abandon_gates(&mut self) {
        self.open_gates();
        for gate in std::mem::take(&mut self.gates) {
            if self.flags.contains_key(&gate.flag)
                && self.allocations[gate.flag.0].is_opaque
                && self.post_for(&gate).is_none()
            {
                self.unexplained += 1;
                self.say_host_posts(gate.flag, if gate.test == Test::Nor { 0 } else { gate.value });
                self.queue.unblock(gate.node);
            } else {
                self.gates.push(gate);
            }
        }
    }
}

#[doc(hidden)]
impl Driver {
    /// Writes a value to 4 or 8 bytes.
    pub fn post(&self, stream: Stream, flag: Span, value: u64) -> Result<()> {
        self.call(|call| call.flag(stream.0, flag).map(|flag| call.post(stream.0, flag, value)))
    }

    /// Holds a stream until a flag passes a test.
    pub fn until(&self, stream: Stream, flag: Span, test: Test, value: u64) -> Result<()> {
        self.call(|call| {
            let flag = call.flag(stream.0, flag)?;
            let statement = Statement::Until {
                stream: Some(call.streams.name(stream.0)),
                flag: call.region_of(flag),
                test,
                value,
            };
            call.witness.say(statement);
            let (reached, node) = (call.mark(stream.0), call.node_for(stream.0, Work::Join, 0));
            call.append(stream.0, node);
            call.gates.push(Gate { reached, node, flag, test, value });
            call.open_gates();
            Ok(())
        })
    }

    /// The host has read the flag that starts at `span`.
    pub fn see_flag(&self, span: Span) {
        let (mut call, key) = (self.shared.lock(None), (span.memory, span.start));
        if let Some(&Flag { value, is_told: true, .. }) = call.flags.get(&key) {
            let flag = call.region_of(key);
            call.witness.say(Statement::Until { stream: None, flag, test: Test::Equals, value });
        }
    }
}
