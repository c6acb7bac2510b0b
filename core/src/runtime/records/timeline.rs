//! The operations of a trace that have not finished, and the rows that it has written.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::chrome::{Chrome, Track};
use super::sink::Sink;
use crate::Name;
use crate::backend::{DeviceInfo, RawEvent};
use crate::engine::memory::Memory;
use crate::engine::order::{Order, Point, Slot};
use crate::engine::{Kind, Label, PoolKey};

/// A finished timestamp, and its time on the host's clock.
pub(crate) type Anchor = (RawEvent, Duration);

pub(crate) struct Span {
    track: Track,
    label: Label,
    kind: Kind,
    pub stamps: [RawEvent; 2],
    /// The waits that it takes part in: their numbers, their reasons, and whether it is the one that waits.
    arrows: Vec<(u64, String, bool)>,
}

pub(crate) struct Timeline {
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

impl Timeline {
    pub fn new(writer: Box<dyn Write + Send>, devices: &[DeviceInfo], anchors: Vec<Anchor>) -> Self {
        let (mut chrome, (unfinished, tracks, sizes)) = (Chrome::new(writer), Default::default());
        (0..).zip(devices).for_each(|(device, info)| chrome.device(device, &info.name));
        Self { chrome, anchors: Some(anchors), unfinished, tracks, sizes, last_id: 0 }
    }

    pub fn sink(&mut self) -> &mut Sink {
        &mut self.chrome.sink
    }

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

    /// Notes an issued operation, and the operations that it waits for.
    pub fn add(
        &mut self,
        order: &Order,
        point: Point,
        label: &Label,
        kind: Kind,
        stamps: [RawEvent; 2],
        waits: Vec<(Point, String)>,
    ) {
        let mut arrows = Vec::new();
        for (source, why) in waits {
            if let Some(source) = self.unfinished.get_mut(&source) {
                self.last_id += 1;
                source.arrows.push((self.last_id, why.clone(), false));
                arrows.push((self.last_id, why, true));
            }
        }
        let track = self.track(point.slot(), order.device_of(point.slot()), order.stream_name(point.slot()));
        self.unfinished.insert(point, Span { track, label: label.clone(), kind, stamps, arrows });
    }

    /// Takes the spans that have finished, and the anchors to time them by, until `write` gets both back.
    pub fn take_finished(&mut self, order: &Order) -> Option<(Vec<Span>, Vec<Anchor>)> {
        let mut finished = Vec::new();
        for slot in order.slots().filter(|_| self.anchors.is_some()) {
            while let Some((&point, _)) =
                self.unfinished.range(slot.at(0)..=slot.at(order.finished().get(slot))).next()
            {
                finished.extend(self.unfinished.remove(&point));
            }
        }
        self.anchors.take_if(|_| !finished.is_empty()).map(|anchors| (finished, anchors))
    }

    /// Writes spans with their starts and lengths.
    pub fn write(&mut self, spans: Vec<(Span, [Duration; 2])>, anchors: Vec<Anchor>) {
        self.anchors = Some(anchors);
        for (Span { track, label, kind, arrows, .. }, times) in spans {
            self.chrome.operation(track, &label.name, &format!("{kind:?}").to_lowercase(), label.site, times);
            arrows.iter().for_each(|(id, why, waits)| self.chrome.arrow(track, *id, why, *waits, times[0]));
        }
    }

    /// Writes the size of each pool that has changed.
    pub fn write_sizes(&mut self, memory: &Memory, now: Duration) {
        let pools = memory
            .pools()
            .map(|(key, pool)| (Some(key), Some(pool.device()), pool.name().unwrap_or("pool"), pool.stats()));
        for (key, device, name, stats) in
            pools.chain([(None, None, "pinned memory", memory.host_pool().stats())])
        {
            let sizes = [stats.live_bytes, stats.reserved_bytes];
            if self.sizes.insert(key, sizes).unwrap_or_default() != sizes {
                self.chrome.memory(device, name, sizes, now);
            }
        }
        self.sizes.retain(|key, _| key.is_none_or(|key| memory.pools().any(|(live, _)| live == key)));
    }

    /// Ends the text, and gives up the anchors.
    pub fn end(&mut self) -> Vec<Anchor> {
        self.chrome.end();
        self.anchors.take().unwrap_or_default()
    }
}
