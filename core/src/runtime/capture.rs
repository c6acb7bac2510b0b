//! Captures a graph on real streams.
//!
//! The capturing thread takes the turn of every stream for the whole time, behind an event for all their
//! earlier work. So other threads' work on them is held, and no late event can land in the capture.

use std::sync::Arc;

use std::time::Duration;

use super::payload::{Outlet, Payload};
use super::wait::nap;
use super::{Fate, Locked, Receipt, Submission};
use crate::backend::{RawGraph, RawStream, Record};
use crate::engine::{
    BufferKey, Chore, Kind, Label, Object, ObjectKey, Order, Recorder, Slot, Step, Task, Turn, Use,
};
use crate::sync::{fresh_id, this_thread, user_code};
use crate::{Error, ErrorKind, Result};

/// A finished capture. It holds a reference to each buffer, and to the driver's graph.
pub(crate) struct Captured {
    pub uses: Vec<Use>,
    pub buffers: Vec<BufferKey>,
    pub native: Option<(ObjectKey, RawGraph)>,
    pub steps: Arc<[Step]>,
}

fn refused(what: &str) -> Error {
    Error::new(ErrorKind::Capturing, format!("{what} is not allowed while a graph is being captured"))
}

impl Locked<'_> {
    fn own_capture(&self) -> Option<usize> {
        self.captures.iter().position(|capture| capture.thread == this_thread())
    }

    pub(super) fn is_capturing(&self) -> bool {
        self.own_capture().is_some()
    }

    pub fn check_not_capturing(&self, what: &str) -> Result<()> {
        if self.is_capturing() { Err(refused(what)) } else { Ok(()) }
    }

    /// Captures what `body` submits to `streams`, which are distinct and of one device.
    pub fn capture(
        &mut self,
        label: &Label,
        streams: &[(Slot, RawStream)],
        body: impl FnOnce() -> Result<()>,
    ) -> Result<Captured> {
        self.check_not_capturing("another capture")?;
        self.check_open()?;
        self.engine.check_device(streams[0].1.device())?;
        // All at once, so that two captures cannot each hold a stream that the other needs.
        let claims = streams.iter().map(|&(slot, _)| {
            let label = Label { may_block: true, only_orders: true, ..label.clone() };
            self.engine.submit_held(slot, label, &[], Order::default(), Task::Caller(this_thread())).0
        });
        let claims: Vec<_> = claims.collect();
        self.await_turns(&claims)?;
        let turns = streams.iter().map(|&(slot, _)| {
            let held = self.engine.take_front(slot, Turn::Running(this_thread()));
            (self.plan_held(slot, &held), held)
        });
        let turns: Vec<_> = turns.collect();
        // An event that another thread decided on earlier must not land in the capture.
        while streams.iter().any(|&(slot, _)| self.engine.is_being_marked(slot)) {
            self.sleep(Some(nap(Duration::ZERO)));
        }
        let captured = self.record(streams, body);
        for (plan, held) in turns {
            self.carry_out_held(&plan, held, &mut Task::Nothing);
        }
        self.engine.needs_attention = true;
        captured
    }

    fn record(
        &mut self,
        streams: &[(Slot, RawStream)],
        body: impl FnOnce() -> Result<()>,
    ) -> Result<Captured> {
        let raw: Vec<_> = streams.iter().map(|&(_, raw)| raw).collect();
        let native = self.shared.devices[raw[0].device() as usize].native_graphs;
        self.engine.check_device(raw[0].device())?;
        let id = fresh_id();
        self.captures.push(Recorder::new(id, this_thread(), native, streams.iter().copied()));
        let began = if native {
            self.driver(|driver| driver.begin_capture(&raw)).and_then(|began| began)
        } else {
            Ok(())
        };
        let ran = self.unlocked(|| began.clone().and_then(|()| user_code(body)));
        let graph =
            (native && began.is_ok()).then(|| self.driver(|driver| driver.end_capture(&raw))?).transpose();

        let index = self.own_capture().expect("only this thread removes its capture");
        let mut recorder = self.captures.swap_remove(index);
        recorder.events().for_each(|event| self.engine.add_chore(Chore::Destroy(Object::Event(event))));
        let native = graph
            .clone()
            .ok()
            .flatten()
            .map(|graph| (self.engine.add_object(Some(Object::Graph(graph))), graph));
        let steps = std::mem::take(&mut recorder.steps).into();
        let captured = Captured { uses: recorder.footprint(), buffers: recorder.buffers(), native, steps };
        let Some(error) = recorder.failure.clone().or(ran.clone().err()).or(graph.err()) else {
            return Ok(captured);
        };
        self.release_graph(&captured);
        self.unlocked(|| drop((captured, recorder, ran)));
        Err(error)
    }

    pub fn release_graph(&mut self, captured: &Captured) {
        captured.buffers.iter().for_each(|&key| self.engine.release_buffer(key));
        captured.native.iter().for_each(|&(key, _)| self.engine.release_object(key));
    }

    /// Adds an operation to this thread's capture.
    #[cold]
    pub(super) fn capture_operation(
        &mut self,
        op: Submission<'_>,
        payload: &mut impl Payload,
    ) -> Result<Receipt> {
        let Submission { slot, label, uses, extra } = op;
        let (extra, kind) = (extra.unwrap_or_default(), payload.kind());
        let index = self.own_capture().expect("the caller checked");
        let state = &mut **self;
        let recorder = &mut state.captures[index];
        let (id, native) = (recorder.id, recorder.native);
        let (lane, stream) = recorder
            .lane_of(slot)
            .ok_or_else(|| refused("work on a stream that the capture does not list"))?;
        match kind {
            _ if !extra.order.waits.is_empty() || !extra.order.signals.is_empty() => {
                Err(refused("a timeline"))
            }
            _ if !extra.order.after.is_empty() || extra.captured.iter().any(|&(other, _)| other != id) => {
                Err(refused("following an operation outside the capture"))
            }
            Kind::Upload | Kind::Download => Err(refused("a transfer to or from the host")),
            Kind::Defer => Err(refused("a deferred closure")),
            Kind::Timestamp => Err(refused("a timestamp")),
            Kind::Graph => Err(refused("launching a graph")),
            Kind::Run if !native => Err(Error::new(
                ErrorKind::Unsupported,
                "this backend replays a graph by issuing its commands again, and cannot do that for a closure",
            )),
            _ => state.engine.check(slot, uses, None),
        }?;
        let after: Vec<_> = extra.captured.iter().map(|&(_, point)| point).collect();
        let (point, waits) = recorder.add(&mut state.engine, lane, uses, &after);
        let receipt = Receipt { point, fate: Fate::Captured(id) };
        if !native {
            if let Task::Plain(work) = payload.detach() {
                recorder.steps.push(Step { label: label.clone(), uses: uses.to_vec(), work });
            }
            return Ok(receipt);
        }
        let record = if recorder.needs_events() { Record::New } else { Record::No };
        let sent = self.driver(|driver| {
            payload.send(&Outlet { driver, stream, waits: &waits, record, label, uses, capturing: true })
        });
        let index = self.own_capture().expect("only this thread removes its capture");
        match sent.and_then(|sent| sent) {
            Ok(event) => self.captures[index].set_event(point, event),
            Err(error) => {
                let error = error.at(&label.name, label.site);
                self.captures[index].failure.get_or_insert_with(|| error.clone());
                return Err(error);
            }
        }
        Ok(receipt)
    }
}
