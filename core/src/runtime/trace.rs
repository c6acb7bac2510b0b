//! Times every operation on its device, and writes the timeline once it has finished.
//!
//! An operation's two timestamps come after its waits and before its event. So they have finished when it has, and
//! reading them needs no wait.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Locked;
use super::chrome::{Chrome, Track};
use super::driver::Driver;
use super::payload::{Outlet, Payload, Sent};
use crate::backend::{RawEvent, Record};
use crate::engine::{Chore, Kind, Label, Object, Outcome, Plan, Point, PoolKey, Slot, Task, Use};
use crate::{Error, Name, Result};

/// CUDA gives a time as 24 bits of milliseconds, so each is measured from an event at most this far from it.
const FURTHEST_ANCHOR: Duration = Duration::from_secs(1);
const WRITTEN_AT_ONCE: usize = 64 << 10;

/// A finished timestamp, and its time on the host's clock.
type Anchor = (RawEvent, Duration);

struct Span {
    track: Track,
    label: Label,
    kind: Kind,
    stamps: [RawEvent; 2],
    /// The waits that it takes part in: their numbers, their reasons, and whether it is the one that waits.
    arrows: Vec<(u64, String, bool)>,
}

pub(super) struct Trace {
    chrome: Chrome,
    /// One for each device. Absent while a thread is reading times.
    anchors: Option<Vec<Anchor>>,
    unfinished: BTreeMap<Point, Span>,
    tracks: FxHashMap<Slot, (Name, Track)>,
    /// The sizes last written, of each pool and of pinned memory.
    sizes: FxHashMap<Option<PoolKey>, [usize; 2]>,
    /// Numbers tracks and arrows.
    last_id: u64,
}

/// Work between two timestamps.
struct Timed<'a> {
    work: &'a mut dyn Payload,
    stamps: [Option<RawEvent>; 2],
}

impl Payload for Timed<'_> {
    fn kind(&self) -> Kind {
        self.work.kind()
    }

    fn send(&mut self, outlet: &Outlet<'_>) -> Sent {
        let rest = outlet.after_waits()?;
        // An adopted queue may have no timestamps. Its work is then missing from the trace, and still runs.
        self.stamps[0] = outlet.driver.timestamp(outlet.stream).ok();
        self.work.send(&Outlet { record: Record::No, ..rest })?;
        self.stamps[1] = outlet.driver.timestamp(outlet.stream).ok();
        rest.send_nothing()
    }

    fn discard(&mut self) {
        self.work.discard();
    }

    fn remains(&mut self) -> Option<Task> {
        self.work.remains()
    }

    fn detach(&mut self) -> Task {
        self.work.detach()
    }
}

impl Trace {
    fn track(&mut self, slot: Slot, device: u32, name: &Name) -> Track {
        match self.tracks.get(&slot) {
            Some((known, track)) if known == name && track.device == device => *track,
            _ => {
                self.last_id += 1;
                let track = Track { device, number: self.last_id };
                self.chrome.stream(track, name);
                self.tracks.insert(slot, (name.clone(), track));
                track
            }
        }
    }

    fn write(&mut self, span: &Span, times: [Duration; 2]) {
        let kind = format!("{:?}", span.kind).to_lowercase();
        self.chrome.operation(span.track, &span.label.name, &kind, span.label.site, times);
        span.arrows
            .iter()
            .for_each(|(id, why, waits)| self.chrome.arrow(span.track, *id, why, *waits, times[0]));
    }
}

/// When a span started and how long it took. Its events are then given up, or one becomes the anchor.
fn read_times(
    driver: Driver<'_>,
    anchor: &mut Anchor,
    [mut start, end]: [RawEvent; 2],
) -> Result<[Duration; 2]> {
    let times = (|| {
        let (after, before) = (driver.elapsed(anchor.0, start)?, driver.elapsed(start, anchor.0)?);
        let times = [(anchor.1 + after).saturating_sub(before), driver.elapsed(start, end)?];
        if after > FURTHEST_ANCHOR {
            start = std::mem::replace(anchor, (start, times[0])).0;
        }
        Ok(times)
    })();
    driver.check_gate()?;
    [start, end].into_iter().for_each(|event| driver.carry_out(Chore::Destroy(Object::Event(event))));
    times
}

impl Locked<'_> {
    /// Starts a trace, before there is any work.
    pub fn begin_trace(&mut self, writer: Box<dyn Write + Send>) -> Result<()> {
        let (mut chrome, shared) = (Chrome::new(writer), self.shared);
        let mut anchors = Vec::new();
        let anchored = (0..).zip(&shared.devices).try_for_each(|(device, info)| {
            chrome.device(device, &info.name);
            let stream = self.call_device(device, |backend| backend.create_stream(device, "trace", 0))?;
            self.engine.add_chore(Chore::DestroyStream(stream));
            let event = self.driver(|driver| driver.timestamp(stream))??;
            let waited = self.driver(|driver| driver.wait(event));
            anchors.push((event, shared.now()));
            waited?
        });
        let (unfinished, tracks, sizes) = Default::default();
        self.trace =
            Some(Box::new(Trace { chrome, anchors: Some(anchors), unfinished, tracks, sizes, last_id: 0 }));
        anchored
    }

    /// As `carry_out`, and notes the operation in the trace.
    #[cold]
    pub(super) fn carry_out_timed(
        &mut self,
        plan: &Plan,
        label: &Label,
        uses: &[Use],
        after: &[(Point, Option<Outcome>)],
        work: &mut dyn Payload,
    ) -> Option<Error> {
        let (point, kind, waits) = (plan.point, work.kind(), self.engine.waits_of(plan.point));
        let mut timed = Timed { work, stamps: [None; 2] };
        let failure = self.send_and_finish(plan, label, uses, after, &mut timed);
        let state = &mut **self;
        state.engine.needs_attention = true;
        let ([Some(start), Some(end)], Some(trace)) = (timed.stamps, &mut state.trace) else {
            timed
                .stamps
                .into_iter()
                .flatten()
                .for_each(|event| state.engine.add_chore(Chore::Destroy(Object::Event(event))));
            return failure;
        };
        let mut arrows = Vec::new();
        for (source, why) in waits {
            if let Some(source) = trace.unfinished.get_mut(&source) {
                trace.last_id += 1;
                source.arrows.push((trace.last_id, why.clone(), false));
                arrows.push((trace.last_id, why, true));
            }
        }
        let track = trace.track(point.slot(), plan.stream.device(), state.engine.stream_name(point.slot()));
        trace
            .unfinished
            .insert(point, Span { track, label: label.clone(), kind, stamps: [start, end], arrows });
        failure
    }

    /// Notes the size of each pool that has changed.
    pub(super) fn trace_pools(&mut self) {
        let (shared, state) = (self.shared, &mut **self);
        let Some(trace) = state.trace.as_mut().filter(|_| state.phase <= super::state::Phase::Closing) else {
            return;
        };
        let pools = state.engine.pools.iter().map(|(key, pool)| {
            (Some(key), Some(pool.device), pool.name.as_deref().unwrap_or("pool"), pool.stats)
        });
        for (key, device, name, stats) in
            pools.chain([(None, None, "pinned memory", state.engine.host_pool.stats)])
        {
            let sizes = [stats.live_bytes, stats.reserved_bytes];
            if trace.sizes.insert(key, sizes).unwrap_or_default() != sizes {
                trace.chrome.memory(device, name, sizes, shared.now());
            }
        }
        trace.sizes.retain(|key, _| key.is_none_or(|key| state.engine.pools.contains_key(key)));
    }

    /// Writes the operations that have finished.
    pub(super) fn write_trace(&mut self) {
        if self.check_running().is_ok() {
            self.read_finished_spans();
            self.flush(WRITTEN_AT_ONCE, |state| state.trace.as_mut().map(|trace| &mut trace.chrome.sink));
        }
    }

    fn read_finished_spans(&mut self) {
        let state = &mut **self;
        let Some(trace) = state.trace.as_mut().filter(|trace| trace.anchors.is_some()) else { return };
        let mut finished = Vec::new();
        for slot in state.engine.slots() {
            while let Some((&point, _)) = trace.unfinished.range(slot.at(0)..).next()
                && point.slot() == slot
                && state.engine.is_finished(point)
            {
                finished.extend(trace.unfinished.remove(&point));
            }
        }
        let Some(mut anchors) = trace.anchors.take_if(|_| !finished.is_empty()) else { return };
        let read = |driver| {
            let times = finished
                .iter()
                .map(|span| read_times(driver, &mut anchors[span.track.device as usize], span.stamps));
            times.collect::<Vec<_>>()
        };
        let times = self.driver_unchecked(read);
        let trace = self.trace.as_mut().expect("a trace is never removed");
        trace.anchors = Some(anchors);
        // The work of a lost device has no times.
        finished
            .iter()
            .zip(times)
            .for_each(|(span, times)| times.into_iter().for_each(|times| trace.write(span, times)));
    }

    /// Ends the trace. All work has finished, and no other thread is in the driver.
    pub(super) fn end_trace(&mut self) {
        self.read_finished_spans();
        let Some(trace) = &mut self.trace else { return };
        trace.chrome.end();
        for (event, _) in trace.anchors.take().unwrap_or_default() {
            self.engine.add_chore(Chore::Destroy(Object::Event(event)));
        }
        self.flush(0, |state| state.trace.as_mut().map(|trace| &mut trace.chrome.sink));
    }

    pub(super) fn check_trace(&self) -> Result<()> {
        self.trace.as_ref().map_or(Ok(()), |trace| trace.chrome.sink.check())
    }
}
