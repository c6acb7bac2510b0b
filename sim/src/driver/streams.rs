//! Streams: the order within one, the default stream's ties to the others, flushing and stalling.

use std::collections::VecDeque;

use tidelock_trace::capture::Breach;

use super::call::{Call, Driver};
use super::error::{Code, Error, Result};
use super::handles::{Id, Stream};
use super::objects::{GraphNode, StreamState};
use super::options::Profile;
use super::queue::{NodeKey, Work};
use super::state::State;
use crate::program::{Name, Refusal, Statement, StreamKind};

impl State {
    pub fn create_stream(&mut self, device: u32, hint: &str, kind: StreamKind) -> Result<Id> {
        self.check_device(device)?;
        let name = if (kind, device) == (StreamKind::Legacy, 0) {
            Name::LEGACY
        } else {
            let name = self.witness.name(hint, "stream");
            self.witness.say(Statement::Stream { name, kind, device });
            name
        };
        let needs_flush = self.profile == Profile::OpenCl && self.scheduler.choose(2) == 0;
        let (lane, tail) = (self.streams_created, NodeKey::default());
        self.streams_created = lane.wrapping_add(1);
        let state =
            StreamState { device, kind, lane, tail, needs_flush, gate: None, entries: VecDeque::new() };
        let stream = self.streams.insert(name, state);
        self.devices[device as usize].streams.push(stream);
        Ok(stream)
    }

    pub fn live_stream(&mut self, stream: Id) -> Result<Name> {
        let entry = self.streams.entry(stream)?;
        if entry.live {
            return Ok(entry.name);
        }
        self.witness.refuse(Refusal::Destroyed, Some(entry.name));
        Err(self.streams.gone(stream, &self.witness.names))
    }

    /// The name of a stream that can take more work.
    pub fn open_stream(&mut self, stream: Id) -> Result<Name> {
        let name = self.live_stream(stream)?;
        self.check_device(self.streams[stream].device)?;
        self.check_capture_allows(stream)?;
        Ok(name)
    }

    pub fn destroy_stream(&mut self, stream: Id) -> Result<()> {
        let name = self.live_stream(stream)?;
        if self.streams[stream].kind == StreamKind::Legacy {
            return Err(Error::new(Code::InvalidHandle, "the default stream cannot be destroyed"));
        }
        self.leave_capture(stream)?;
        self.flush(stream);
        let StreamState { device, kind, tail, .. } = self.streams[stream];
        let device = &mut self.devices[device as usize];
        device.streams.retain(|&other| other != stream);
        device.orphans.push((tail, kind == StreamKind::Blocking));
        device.orphans.retain(|&(node, _)| self.queue.is_pending(node));
        self.witness.say(Statement::Destroy(name));
        self.streams.destroy(stream, &mut self.witness.names);
        Ok(())
    }

    /// Makes a held command the last of a stream that is not being captured.
    pub fn append(&mut self, stream: Id, node: NodeKey) {
        let state = &mut self.streams[stream];
        self.queue.follow(node, std::mem::replace(&mut state.tail, node));
        if state.needs_flush {
            let gate =
                state.gate.get_or_insert_with(|| self.queue.add(Work::Join, state.device, state.lane, 0));
            self.queue.follow(node, *gate);
        }
        // C3: the default stream and the blocking ones follow each other.
        let (kind, device) = (state.kind, &self.devices[state.device as usize]);
        match kind {
            StreamKind::Blocking => {
                device
                    .legacy
                    .into_iter()
                    .for_each(|legacy| self.queue.follow(node, self.streams[legacy].tail));
            }
            StreamKind::Legacy => {
                let live = device.streams.iter().map(|&other| &self.streams[other]);
                let live = live.map(|other| (other.tail, other.kind == StreamKind::Blocking));
                for (tail, _) in live.chain(device.orphans.iter().copied()).filter(|&(_, blocking)| blocking)
                {
                    self.queue.follow(node, tail);
                }
            }
            _ => {}
        }
    }

    /// Adds a held command for a stream, which is not yet in the stream's order.
    pub fn node_for(&mut self, stream: Id, work: Work, takes_ns: u64) -> NodeKey {
        let StreamState { device, lane, .. } = self.streams[stream];
        self.allocations.holds += usize::from(matches!(work, Work::Kernel(..)));
        let node = self.queue.add(work, device, lane, takes_ns);
        self.loans.begin(node, &self.queue.nodes[node].work, &self.blocks);
        node
    }

    /// Puts a command on a stream that is not being captured, behind `after` too.
    pub fn push(&mut self, stream: Id, work: Work, takes_ns: u64, after: NodeKey) -> NodeKey {
        let node = self.node_for(stream, work, takes_ns);
        self.append(stream, node);
        self.queue.follow(node, after);
        self.queue.unblock(node);
        self.add_entry(stream, node);
        node
    }

    /// Puts work on an open stream, or into its capture.
    pub fn enqueue(&mut self, stream: Id, work: Work, takes_ns: u64) {
        self.idle_polls = 0;
        if self.is_captured(stream) {
            self.capture_step(stream, GraphNode::Work(work, takes_ns));
        } else {
            self.push(stream, work, takes_ns, NodeKey::default());
        }
    }

    /// A command that finishes when all the stream's work so far has.
    pub fn mark(&mut self, stream: Id) -> NodeKey {
        match self.streams[stream] {
            StreamState { kind: StreamKind::NonBlocking, needs_flush: false, tail, .. } => tail,
            _ => self.push(stream, Work::Join, 0, NodeKey::default()),
        }
    }

    /// As `mark`, for an event, which takes room in the stream's queue even where it needs no command of its own.
    pub fn mark_as_entry(&mut self, stream: Id) -> NodeKey {
        let (before, node) = (self.streams[stream].tail, self.mark(stream));
        if node == before {
            self.add_entry(stream, node);
        }
        node
    }

    pub fn flush(&mut self, stream: Id) {
        if let Some(gate) = self.streams.get_mut(stream).and_then(|state| state.gate.take()) {
            self.queue.unblock(gate);
        }
    }

    pub fn release_stall(&mut self, stall: NodeKey) {
        if let Some(index) = self.stalls.iter().position(|&other| other == stall) {
            self.stalls.swap_remove(index);
            self.queue.unblock(stall);
        }
    }

    /// A command that finishes when all the device's work so far has.
    pub fn join_device(&mut self, device: u32) -> NodeKey {
        let all = self.queue.add(Work::Join, device, 0, 0);
        for stream in self.devices[device as usize].streams.clone() {
            self.flush(stream);
            self.queue.follow(all, self.streams[stream].tail);
        }
        self.devices[device as usize].orphans.iter().for_each(|&(tail, _)| self.queue.follow(all, tail));
        self.queue.unblock(all);
        all
    }

    pub fn say_device_is_idle(&mut self, device: u32) {
        self.witness.say(self.device_sync(device));
    }

    pub fn device_sync(&self, device: u32) -> Statement {
        if self.devices.len() == 1 { Statement::SyncAll } else { Statement::SyncDevice(device) }
    }

    /// What the host must see finished, to have waited for a stream.
    pub fn stream_end(&mut self, stream: Id, call: fn(Name) -> Statement) -> Result<(NodeKey, u32, Name)> {
        let name = self.open_stream(stream)?;
        let verdict = self.captures.forbid(stream, Breach::Sync);
        self.judge(verdict, &call(name))?;
        self.check_unsafe_call("waiting for a stream")?;
        let StreamState { kind, tail, device, .. } = self.streams[stream];
        // No source says that this covers what the default stream was given after a blocking stream's last work (C72).
        Ok((if kind == StreamKind::Blocking { tail } else { self.mark(stream) }, device, name))
    }
}

impl Call<'_> {
    pub fn sync_stream(&mut self, stream: Id) -> Result<()> {
        let (node, device, name) = self.stream_end(stream, Statement::Sync)?;
        let statement = Statement::Sync(name);
        self.counts.syncs += 1;
        self.flush(stream);
        self.block_on(node, device, &statement)?;
        if self.streams.get_mut(stream).is_some() && !self.is_captured(stream) {
            self.witness.say(statement);
        }
        Ok(())
    }

    fn sync_device(&mut self, device: u32) -> Result<()> {
        self.check_device(device)?;
        let (verdict, statement) = (self.captures.sync_device(Some(device)), self.device_sync(device));
        self.judge(verdict, &statement)?;
        self.counts.syncs += 1;
        let all = self.join_device(device);
        self.block_on(all, device, &statement)?;
        self.say_device_is_idle(device);
        Ok(())
    }
}

/// Holds back a stream's later work until it is released or dropped, on any thread.
///
/// It stands for a slow device, so the checker takes no order from it.
#[derive(Debug)]
#[must_use = "dropping a stall releases it"]
pub struct Stall {
    driver: Driver,
    node: NodeKey,
}

impl Stall {
    /// Lets the stream go on.
    pub fn release(self) {}
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.driver.shared.lock(None).release_stall(self.node);
    }
}

/// Streams.
impl Driver {
    /// Makes a stream that is ordered with no other.
    #[track_caller]
    pub fn stream(&self, device: u32, name: &str) -> Result<Stream> {
        self.call(|call| call.create_stream(device, name, StreamKind::NonBlocking).map(Stream))
    }

    /// Makes a stream that is ordered with its device's default stream (C3).
    #[track_caller]
    pub fn blocking_stream(&self, device: u32, name: &str) -> Result<Stream> {
        self.call(|call| {
            call.check_cuda("default stream")?;
            call.create_stream(device, name, StreamKind::Blocking).map(Stream)
        })
    }

    /// A device's default stream.
    #[track_caller]
    pub fn legacy_stream(&self, device: u32) -> Result<Stream> {
        let mut call = self.lock_here();
        call.check_cuda("default stream")?;
        if let Some(stream) = call.devices.get(device as usize).and_then(|device| device.legacy) {
            return Ok(Stream(stream));
        }
        let stream = call.create_stream(device, &format!("legacy{device}"), StreamKind::Legacy)?;
        call.devices[device as usize].legacy = Some(stream);
        Ok(Stream(stream))
    }

    /// Destroys a stream. This waits for nothing and cancels nothing (C8).
    #[track_caller]
    pub fn destroy_stream(&self, stream: Stream) -> Result<()> {
        self.call(|call| call.destroy_stream(stream.0))
    }

    /// Lets an OpenCL queue start the commands that it has (O3).
    #[track_caller]
    pub fn flush(&self, stream: Stream) -> Result<()> {
        self.call(|call| call.live_stream(stream.0).map(|_| call.flush(stream.0)))
    }

    /// Waits for all the work on a stream.
    #[track_caller]
    pub fn sync_stream(&self, stream: Stream) -> Result<()> {
        self.call(|call| call.sync_stream(stream.0))
    }

    /// Whether all the work on a stream has finished.
    #[track_caller]
    pub fn query_stream(&self, stream: Stream) -> Result<bool> {
        self.call(|call| {
            let (node, device, name) =
                call.stream_end(stream.0, |name| Statement::Query { name, ready: false })?;
            let finished = call.poll(node, device)?;
            if !finished {
                call.witness.say_busy(name);
            } else if call.profile == Profile::Cuda {
                let statement = call.witness.ready(name);
                call.witness.say(statement);
            }
            Ok(finished)
        })
    }

    /// Waits for all the work on a device.
    #[track_caller]
    pub fn sync_device(&self, device: u32) -> Result<()> {
        self.call(|call| call.sync_device(device))
    }

    /// Holds back the work that is put on a stream from now on.
    #[track_caller]
    pub fn stall(&self, stream: Stream) -> Result<Stall> {
        let mut call = self.lock_here();
        call.open_stream(stream.0)?;
        call.check_not_captured(stream.0, "a stall")?;
        let node = call.node_for(stream.0, Work::Join, 0);
        call.append(stream.0, node);
        call.stalls.push(node);
        Ok(Stall { driver: self.clone(), node })
    }
}
