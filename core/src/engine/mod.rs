//! The state machine that decides what waits for what. It has no thread, clock, lock or driver call, and it
//! never runs or drops a value of the user's: those leave as data, for the runtime to deal with.
//!
//! An operation is a position on its stream. It is *submitted* when its dependencies are known, *issued*
//! when the driver has it, and *finished* when the host has seen it end. Only an operation that cannot be
//! issued at once gets a node of its own.

mod buffers;
mod capture;
mod clock;
mod eviction;
mod explain;
mod failure;
mod graph;
mod hazards;
mod host_buffers;
mod host_pool;
mod issue;
mod labels;
mod loans;
mod marks;
mod occupied;
mod operation;
mod pool;
mod pools;
mod residency;
mod retire;
mod snapshot;
mod spans;
mod streams;
mod timelines;
mod tracking;
mod watch;

use std::collections::VecDeque;

use slotmap::{SlotMap, new_key_type};

pub(crate) use buffers::{Foreign, Storage};
pub(crate) use capture::Recorder;
pub(crate) use clock::{Point, Slot};
pub(crate) use graph::Held;
pub(crate) use host_buffers::{Borrowed, HostStorage};
pub(crate) use host_pool::{HostBlock, HostPool};
pub(crate) use issue::{Issued, Plan};
pub(crate) use loans::Borrower;
pub(crate) use occupied::{Extent, Occupied};
pub(crate) use operation::*;
pub(crate) use pool::{BlockKey, Pool, Search, Ticket};
pub(crate) use residency::{Evictable, Purpose, Residency, ResidentKey};
pub(crate) use retire::{Chore, Object};
pub use snapshot::Snapshot;
pub(crate) use spans::Spans;
pub(crate) use streams::Turn;
pub(crate) use timelines::Reach;
pub(crate) use tracking::Tracked;
pub(crate) use watch::Wants;

pub(crate) use crate::backend::{BufferKey, Use};
use crate::backend::{DeviceInfo, Region};
pub(crate) use crate::sync::ThreadToken;
use crate::{Error, Name, Stats};

new_key_type! {
    pub(crate) struct PoolKey;
    pub(crate) struct TimelineKey;
    pub(crate) struct MarkKey;
    pub(crate) struct ObjectKey;
    pub(crate) struct TransferKey;
}

pub(crate) struct Settings {
    pub precise: bool,
    pub max_in_flight: u64,
}

pub(crate) struct Device {
    pub pool: PoolKey,
    whole_objects: bool,
    addresses: bool,
    pub lost: Option<Error>,
    spare_marks: Vec<MarkKey>,
}

pub(crate) struct Engine {
    settings: Settings,
    /// A progress mark follows this many operations at the most.
    mark_period: u64,
    pub devices: Vec<Device>,
    pub pools: SlotMap<PoolKey, Pool>,
    /// Those that keep no idle memory.
    shedding_pools: Vec<PoolKey>,
    /// Indexed by slot. Points name slots, which outlive their streams, so this is no arena.
    streams: Vec<streams::Stream>,
    free_slots: Vec<Slot>,
    live_streams: usize,
    closing_streams: usize,
    /// How many were left after a new stream last had them polled.
    closing_after_poll: usize,
    throttled_streams: usize,
    /// What the host has seen finish.
    finished: clock::Clock,
    /// Operations marked `may_block` that may not have finished.
    blocking: clock::Frontier,

    buffers: SlotMap<BufferKey, buffers::Buffer>,
    timelines: SlotMap<TimelineKey, timelines::Timeline>,

    marks: SlotMap<MarkKey, marks::Mark>,
    objects: SlotMap<ObjectKey, (Option<Object>, u32)>,
    transfers: SlotMap<TransferKey, Option<HostBlock>>,
    pub host_pool: HostPool,
    pub occupied: Occupied,
    pub residency: Residency,

    /// How many buffers are read-only, lent and poisoned. At zero, the launch path skips those checks.
    read_only_buffers: usize,
    lent_buffers: usize,
    poisoned_buffers: usize,
    failures: failure::Failures,
    pub watch: watch::Watch,

    /// Streams whose first held operation can be issued, by any thread or by one that may run user code.
    ready: VecDeque<Slot>,
    ready_closures: VecDeque<Slot>,
    /// Streams whose wait may have closed a cycle.
    suspects: Vec<Slot>,
    chores: Vec<Chore>,
    /// Pool memory that has been released and not yet logged, if there is a log.
    pub freed: Option<Vec<(Region, Slot)>>,
    /// Device memory that has gained or lost a name, if the backend wants to know.
    pub renamed: Option<Vec<(Region, Option<Name>)>>,
    /// Streams that have gone a while without a poll.
    polls_due: Vec<Slot>,
    /// Set when there may be something in one of the queues above.
    pub needs_attention: bool,
    /// Rises whenever a waiting thread might have to look again.
    pub epoch: u64,
    counters: Stats,
}

impl Engine {
    pub fn new(settings: Settings, devices: &[DeviceInfo], pools: Vec<Pool>, host_pool: HostPool) -> Self {
        let mut engine = Self {
            // With fewer than four marks in flight, back-pressure would drain the stream each time.
            mark_period: (settings.max_in_flight / 4).clamp(1, marks::LONGEST_PERIOD),
            settings,
            devices: Vec::new(),
            pools: SlotMap::default(),
            shedding_pools: Vec::new(),
            streams: Vec::new(),
            free_slots: Vec::new(),
            live_streams: 0,
            closing_streams: 0,
            closing_after_poll: 0,
            throttled_streams: 0,
            finished: Default::default(),
            blocking: Default::default(),
            buffers: SlotMap::default(),
            timelines: SlotMap::default(),

            marks: SlotMap::default(),
            objects: SlotMap::default(),
            transfers: SlotMap::default(),
            host_pool,
            occupied: Occupied::default(),
            residency: Residency::default(),
            read_only_buffers: 0,
            lent_buffers: 0,
            poisoned_buffers: 0,
            failures: Default::default(),
            watch: Default::default(),
            ready: VecDeque::new(),
            ready_closures: VecDeque::new(),
            suspects: Vec::new(),
            chores: Vec::new(),
            freed: None,
            renamed: None,
            polls_due: Vec::new(),
            needs_attention: false,
            epoch: 0,
            counters: Stats::default(),
        };
        for (&DeviceInfo { whole_objects, addresses, .. }, pool) in devices.iter().zip(pools) {
            let pool = engine.add_pool(pool);
            engine.devices.push(Device {
                pool,
                whole_objects,
                addresses,
                lost: None,
                spare_marks: Vec::new(),
            });
        }
        engine
    }

    /// Tells waiting threads to look again.
    #[inline]
    pub fn changed(&mut self) {
        self.epoch += 1;
    }

    pub fn stats(&self) -> Stats {
        Stats {
            live_streams: (self.live_streams + self.closing_streams) as u64,
            live_buffers: self.buffers.len() as u64,
            live_timelines: self.timelines.len() as u64,
            live_events: self.marks.len() as u64,
            live_intervals: self.buffers.values().map(|buffer| buffer.hazards.intervals() as u64).sum(),
            in_flight: self.slots().map(|slot| self.in_flight(slot)).sum(),
            held: self.streams.iter().map(|stream| stream.held.len() as u64).sum(),
            ..self.counters
        }
    }

    pub fn count_queries(&mut self, queries: u64) {
        self.counters.queries += queries;
    }
}
