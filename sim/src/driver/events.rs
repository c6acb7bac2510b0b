//! Events: snapshots of a stream's work, and the waits for them (C5 to C12).

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::call::{Call, Driver};
use super::error::{Code, Error, Result};
use super::handles::{Event, Id, Stream};
use super::objects::{EventState, GraphNode, Snapshot};
use super::options::Profile;
use super::queue::{NodeKey, Work};
use super::state::State;
use crate::program::{Name, Refusal, Statement, StreamKind};

impl State {
    pub fn create_event(&mut self, device: u32, hint: &str, timed: bool) -> Result<Id> {
        self.check_device(device)?;
        let name = self.witness.name(hint, "event");
        self.witness.say(Statement::Event { name, device });
        Ok(self.events.insert(name, EventState { device, timed, snapshot: Snapshot::Unrecorded }))
    }

    pub fn live_event(&mut self, event: Id) -> Result<Name> {
        let entry = self.events.entry(event)?;
        if entry.live {
            return Ok(entry.name);
        }
        self.witness.refuse(Refusal::Destroyed, Some(entry.name));
        Err(self.events.gone(event, &self.witness.names))
    }

    pub fn destroy_event(&mut self, event: Id) -> Result<()> {
        let name = self.live_event(event)?;
        self.witness.say(Statement::Destroy(name));
        self.events.destroy(event, &mut self.witness.names);
        Ok(())
    }

    pub fn record(&mut self, event: Id, stream: Id, external: bool) -> Result<()> {
        let statement =
            Statement::Record { event: self.live_event(event)?, stream: self.open_stream(stream)?, external };
        let point = self.point_for(stream, external)?;
        self.witness.say(statement);
        if self.events[event].device != self.streams[stream].device {
            return Err(Error::new(
                Code::InvalidHandle,
                "the event and the stream belong to different devices",
            ));
        }
        self.counts.records += 1;
        match point {
            Some(_) if external => self.capture_step(stream, GraphNode::Record(event)),
            Some(point) => self.events[event].snapshot = Snapshot::Captured(point),
            None => {
                let (work, time_ns) = self.events[event].stamp();
                let node = match time_ns {
                    Some(_) => self.push(stream, work, 0, NodeKey::default()),
                    None => self.mark_as_entry(stream),
                };
                self.events[event].snapshot = Snapshot::Recorded { stream, node, time_ns };
            }
        }
        Ok(())
    }

    pub fn wait(&mut self, stream: Id, event: Id, external: bool) -> Result<()> {
        let statement =
            Statement::Wait { stream: self.open_stream(stream)?, event: self.live_event(event)?, external };
        // No source says that a default stream's wait for an unrecorded event is a barrier, so it is none (C71).
        if !self.captures_wait(stream, event, external, &statement)?
            && let Snapshot::Recorded { node, .. } = self.events[event].snapshot
            && (self.queue.is_pending(node) || self.streams[stream].kind != StreamKind::NonBlocking)
        {
            self.push(stream, Work::Join, 0, node);
        }
        self.counts.waits += 1;
        self.witness.say(statement);
        Ok(())
    }

    /// What the host must see finished, to have waited for an event.
    pub fn event_end(&mut self, event: Id, call: fn(Name) -> Statement) -> Result<(NodeKey, u32, Name)> {
        let name = self.live_event(event)?;
        let verdict = self.captures.sync_event((&self.events[event].snapshot).into());
        self.judge(verdict, &call(name))?;
        self.check_unsafe_call("querying or waiting for an event")?;
        Ok((self.events[event].node(), self.events[event].device, name))
    }

    pub fn elapsed(&mut self, start: Id, end: Id) -> Result<Duration> {
        let mut times_ns = [0; 2];
        for (event, slot) in [start, end].into_iter().zip(&mut times_ns) {
            self.live_event(event)?;
            let state = &self.events[event];
            self.check_device(state.device)?;
            let Snapshot::Recorded { node, time_ns: Some(time_ns), .. } = &state.snapshot else {
                return Err(Error::new(Code::InvalidHandle, "the event is not timed, or was not recorded"));
            };
            if state.device != self.events[start].device {
                return Err(Error::new(Code::InvalidHandle, "the events belong to different devices"));
            }
            if self.queue.is_pending(*node) {
                return Err(Error::new(Code::NotReady, "the event has not finished"));
            }
            *slot = time_ns.load(Ordering::Relaxed);
        }
        Ok(Duration::from_nanos(times_ns[1].saturating_sub(times_ns[0])))
    }
}

impl Call<'_> {
    /// Tells the checker that the host saw `node` finish, unless another thread has since destroyed the
    /// event or recorded it again: the statement would then mean something else.
    fn saw(&mut self, event: Id, node: NodeKey, statement: Statement) {
        if self.events.get_mut(event).is_some_and(|state| state.node() == node) {
            self.witness.say(statement);
        }
    }

    /// `orders` is whether a finished event makes the work's writes visible (O6).
    pub fn query(&mut self, event: Id, orders: bool) -> Result<bool> {
        let (node, device, name) = self.event_end(event, |name| Statement::Query { name, ready: false })?;
        let recorded = !matches!(self.events[event].snapshot, Snapshot::Unrecorded);
        let finished = self.poll(node, device)?;
        if !finished {
            self.witness.say_busy(name);
        } else if orders && recorded {
            let statement = self.witness.ready(name);
            self.saw(event, node, statement);
        }
        Ok(finished)
    }

    pub fn sync(&mut self, event: Id) -> Result<()> {
        let (node, device, name) = self.event_end(event, Statement::Sync)?;
        let statement = Statement::Sync(name);
        self.counts.syncs += 1;
        if let Snapshot::Recorded { stream, .. } = self.events[event].snapshot {
            self.flush(stream);
        }
        self.block_on(node, device, &statement)?;
        self.saw(event, node, statement);
        Ok(())
    }
}

/// Events.
impl Driver {
    /// Makes an event, which stands for no work until it is recorded (C7).
    #[track_caller]
    pub fn event(&self, device: u32, name: &str) -> Result<Event> {
        self.call(|call| call.create_event(device, name, false).map(Event))
    }

    /// Makes an event that also notes the time, for [`Driver::elapsed`].
    #[track_caller]
    pub fn timed_event(&self, device: u32, name: &str) -> Result<Event> {
        self.call(|call| call.create_event(device, name, true).map(Event))
    }

    /// Destroys an event. Waits that were already submitted still hold (C8).
    #[track_caller]
    pub fn destroy_event(&self, event: Event) -> Result<()> {
        self.call(|call| call.destroy_event(event.0))
    }

    /// Makes `event` stand for all the work so far on `stream`.
    #[track_caller]
    pub fn record(&self, event: Event, stream: Stream) -> Result<()> {
        self.call(|call| call.record(event.0, stream.0, false))
    }

    /// Makes later work on `stream` follow what `event` stands for now.
    #[track_caller]
    pub fn wait(&self, stream: Stream, event: Event) -> Result<()> {
        self.call(|call| call.wait(stream.0, event.0, false))
    }

    /// In a capture: each launch of the graph records the event for real (C55).
    #[track_caller]
    pub fn record_external(&self, event: Event, stream: Stream) -> Result<()> {
        self.call(|call| call.record(event.0, stream.0, true))
    }

    /// In a capture: each launch of the graph waits for what the event stands for then (C55).
    #[track_caller]
    pub fn wait_external(&self, stream: Stream, event: Event) -> Result<()> {
        self.call(|call| call.wait(stream.0, event.0, true))
    }

    /// Whether the event's work has finished. In OpenCL the answer orders nothing (O6).
    #[track_caller]
    pub fn query(&self, event: Event) -> Result<bool> {
        self.call(|call| call.query(event.0, call.profile == Profile::Cuda))
    }

    /// Waits for the event's work.
    #[track_caller]
    pub fn sync(&self, event: Event) -> Result<()> {
        self.call(|call| call.sync(event.0))
    }

    /// The virtual time between two finished, timed events of one device; zero if `end` came first.
    #[track_caller]
    pub fn elapsed(&self, start: Event, end: Event) -> Result<Duration> {
        self.call(|call| call.elapsed(start.0, end.0))
    }
}
