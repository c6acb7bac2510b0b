//! Everything that the driver knows.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use tidelock_trace::capture::Captures;

use super::bytes::Blocks;
use super::chances::Faults;
use super::counts::Counts;
use super::error::{Code, Error, Result};
use super::handles::{Id, Table};
use super::loans::Loans;
use super::objects::{
    Allocation, Device, EventState, Flag, Gate, GraphState, Group, Recording, SharedMemory, StreamState,
};
use super::options::{Bandwidth, Builder, Profile, Quirk};
use super::queue::{NodeKey, Queue, Work};
use super::schedule::Scheduler;
use super::witness::Witness;

pub(crate) struct State {
    pub profile: Profile,
    pub capacity: usize,
    pub bandwidth: Bandwidth,
    pub single_threaded: bool,
    pub strict: bool,
    pub quirks: Vec<Quirk>,
    /// The command whose end the call in progress must wait for, since it has filled a queue, and its device.
    pub overflow: Option<(NodeKey, u32)>,
    /// The kernels that a runtime has loaded, and their devices.
    pub loaded: FxHashSet<(tidelock::Name, u32)>,
    pub devices: Vec<Device>,
    pub streams: Table<StreamState>,
    pub events: Table<EventState>,
    pub allocations: Table<Allocation>,
    pub pinned: FxHashMap<usize, SharedMemory>,
    pub graphs: Table<GraphState>,
    /// The graphs that a runtime has built node by node.
    pub chains: FxHashMap<u64, Vec<tidelock::backend::Node>>,
    pub groups: Table<Group>,
    pub captures: Captures<Id, Recording>,
    pub stalls: Vec<NodeKey>,
    /// For each callback that was handed over: an event that its thread has seen once it runs. Oldest first.
    pub watched: VecDeque<(NodeKey, Id)>,
    /// The last such callback that a wait has stopped at.
    pub wanted: NodeKey,
    /// By allocation and first byte.
    pub flags: FxHashMap<(Id, usize), Flag>,
    pub gates: Vec<Gate>,
    /// Waits for flags that ended, or had to be ended, for a reason that the checker cannot be told.
    pub unexplained: u64,
    pub loans: Loans,
    pub blocks: Blocks,
    pub queue: Queue,
    pub scheduler: Scheduler,
    pub faults: Faults,
    pub witness: Witness,
    pub counts: Counts,
    pub streams_created: u32,
    /// Queries that found unfinished work, since the host last submitted any.
    pub idle_polls: u32,
    pub exited: bool,
    /// How the first body of a kernel or callback to fail did so.
    pub crash: Option<String>,
    pub sleepers: u32,
    /// Those of them that wait for work to finish.
    pub waiters: u32,
    /// Work that will never run, to be dropped outside the lock.
    pub discarded: Vec<Work>,
    /// The queue's and the devices' state when the sleepers were last woken.
    last_woken: (u64, usize),
}

impl State {
    pub fn new(id: u32, options: Builder) -> Self {
        let quirks =
            options.quirks.iter().copied().chain(Quirk::of_seed(options.seed).filter(|_| options.strict));
        Self {
            quirks: quirks.filter(|quirk| quirk.applies_to(options.profile)).collect(),
            strict: options.strict,
            overflow: None,
            loaded: FxHashSet::default(),
            profile: options.profile,
            capacity: options.capacity,
            bandwidth: options.bandwidth,
            single_threaded: options.single_threaded,
            devices: (0..options.devices).map(|_| Device::default()).collect(),
            streams: Table::new("stream", id),
            events: Table::new("event", id),
            allocations: Table::new("allocation", id),
            pinned: FxHashMap::default(),
            graphs: Table::new("graph", id),
            chains: FxHashMap::default(),
            groups: Table::new("collective", id),
            captures: Captures::default(),
            stalls: Vec::new(),
            watched: VecDeque::new(),
            wanted: NodeKey::default(),
            flags: FxHashMap::default(),
            gates: Vec::new(),
            unexplained: 0,
            loans: Loans::default(),
            blocks: Blocks::new(),
            queue: Queue::new(),
            scheduler: Scheduler::new(options.schedule, options.seed),
            faults: Faults::new(options.faults, options.seed),
            witness: Witness::new(options.checked, options.record),
            counts: Counts::default(),
            streams_created: 0,
            idle_polls: 0,
            exited: false,
            crash: None,
            sleepers: 0,
            waiters: 0,
            discarded: Vec::new(),
            last_woken: (0, 0),
        }
    }

    /// Whether anything that a wait depends on has happened since this was last asked.
    pub fn take_change(&mut self) -> bool {
        let now = (self.queue.changes, self.devices.iter().filter(|device| device.lost.is_some()).count());
        std::mem::replace(&mut self.last_woken, now) != now
    }

    pub fn is_lost(&self, device: u32) -> bool {
        self.devices[device as usize].lost.is_some()
    }

    pub fn check_device(&self, device: u32) -> Result<()> {
        let Some(state) = self.devices.get(device as usize) else {
            let message = format!("there is no device {device}: the simulator has {}", self.devices.len());
            return Err(Error::new(Code::InvalidValue, message));
        };
        state.lost.clone().map_or(Ok(()), Err)
    }

    pub fn check_cuda(&self, feature: &str) -> Result<()> {
        match self.profile {
            Profile::Cuda => Ok(()),
            Profile::OpenCl => Err(Error::new(Code::Unsupported, format!("OpenCL has no {feature}"))),
        }
    }
}
