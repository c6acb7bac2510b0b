//! Reporting: why work is stuck, and a picture of all that is unfinished. It reads the other parts, and changes nothing.

mod cycles;
mod explain;
mod picture;
mod snapshot;

pub use snapshot::{Edge, Node, Snapshot};

use super::memory::Memory;
use super::order::{Hazard, Order, Point, Why};
use super::schedule::Schedule;
use crate::Name;
use crate::error::Site;
use crate::name::Quoted;

#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    order: &'a Order,
    schedule: &'a Schedule,
    memory: &'a Memory,
}

impl<'a> Report<'a> {
    pub fn new(order: &'a Order, schedule: &'a Schedule, memory: &'a Memory) -> Self {
        Self { order, schedule, memory }
    }

    /// The operations that the one being issued waits for on the device, and why.
    pub fn waits_of(&self, point: Point) -> Vec<(Point, String)> {
        let own =
            self.order.waits(point.slot()).iter().rev().take_while(|note| note.position == point.position());
        own.map(|note| (note.dep.point, self.describe_why(note.dep.why))).collect()
    }

    /// The name and site of an unfinished operation.
    fn label_of(&self, point: Point) -> Option<(&'a Name, Site)> {
        if self.order.is_finished(point) {
            return None;
        }
        self.order.label(point).or_else(|| {
            let from_back = self.order.last_submitted(point.slot()).position() - point.position();
            let held = self.schedule.held(point.slot()).iter().nth_back(from_back as usize)?;
            Some((&held.label.name, held.label.site))
        })
    }

    fn describe_operation(&self, point: Point) -> String {
        let stream = Quoted(self.order.stream_name(point.slot()));
        match self.label_of(point) {
            Some((name, site)) => format!("{} on stream {stream} ({site})", Quoted(name)),
            None => format!("an operation on stream {stream}"),
        }
    }

    fn describe_why(&self, why: Why) -> String {
        let buffer = |key| self.memory.describe(key);
        let timeline = |key| {
            self.schedule
                .describe_timeline(key)
                .map_or("a timeline".into(), |(name, _)| Quoted(name).to_string())
        };
        match why {
            Why::Hazard(Hazard::ReadAfterWrite, key) => format!("read after write of {}", buffer(key)),
            Why::Hazard(Hazard::WriteAfterRead, key) => format!("write after read of {}", buffer(key)),
            Why::Hazard(Hazard::WriteAfterWrite, key) => format!("write after write of {}", buffer(key)),
            Why::Reuse(key) => format!("memory reused for {}", buffer(key)),
            Why::Timeline(key) => format!("signal of {}", timeline(key)),
            Why::LowerSignal(key) => format!("lower signal of {}", timeline(key)),
            Why::After => "asked for with `after`".into(),
        }
    }
}
