//! The [`Backend`] contract, call by call.

use std::time::Duration;

use smallvec::SmallVec;
use tidelock::backend::{
    Advance, Backend, Command, DeviceInfo, ExitGate, GraphNodes, HostMemory, HostRegion, Mode, Node,
    Parameter, RawEvent, RawGraph, RawKernel, RawMemory, RawStream, Region, Simulation,
};
use tidelock::{Kernel, Name, Result};

use super::chains::is_chain;
use super::host::Pinned;
use super::{Sim, raw_memory};
use crate::driver::commands::OPENCL_ALIGNMENT;
use crate::driver::quirks::QUEUE_DEPTH;
use crate::driver::task::nanoseconds;
use crate::driver::{CaptureMode, Profile, Quirk};
use crate::program::{Statement, StreamKind};

// SAFETY: The driver runs a stream's commands in order and behind their waits, an event stands for its
// stream's last command, every record flushes, and host memory is touched only while its copy runs.
#[allow(unsafe_code)]
unsafe impl Backend for Sim {
    fn name(&self) -> &'static str {
        "sim"
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        let state = self.driver.shared.lock(None);
        let mut info = DeviceInfo::new("simulated device");
        info.memory_bytes = Some(state.capacity as u64);
        (info.frees_wait, info.loads_wait) = (state.has(Quirk::WaitingFrees), state.has(Quirk::LazyLoading));
        info.queue_depth = state.has(Quirk::BoundedQueues).then_some(QUEUE_DEPTH as u32);
        info.shares_loss = state.has(Quirk::SharedLoss);
        match state.profile {
            Profile::Cuda => (info.native_graphs, info.graph_nodes) = (true, GraphNodes::Changeable),
            Profile::OpenCl => {
                (info.whole_objects, info.argument_alignment, info.graph_nodes) =
                    (true, OPENCL_ALIGNMENT, GraphNodes::FixedLaunches)
            }
        }
        vec![info; state.devices.len()]
    }

    fn create_stream(&self, device: u32, name: &str, _priority: i32) -> Result<RawStream> {
        let stream = self.call(|call| call.create_stream(device, name, StreamKind::NonBlocking))?;
        Ok(RawStream::new(device, stream.bits()))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        self.release(|call| call.destroy_stream(self.id(stream.bits())));
    }

    unsafe fn submit(&self, command: Command<'_>) -> Result<Option<RawEvent>> {
        self.call_at(command.location, |call| self.issue(call, command))
    }

    unsafe fn query(&self, event: RawEvent) -> Result<bool> {
        self.call(|call| relaxed(|| call.query(self.id(event.bits()), true)))
    }

    unsafe fn wait(&self, event: RawEvent) -> Result<()> {
        self.call(|call| relaxed(|| call.sync(self.id(event.bits()))))
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        self.release(|call| call.destroy_event(self.id(event.bits())));
    }

    fn alloc(&self, device: u32, bytes: usize) -> Result<RawMemory> {
        self.call(|call| {
            let memory = relaxed(|| call.alloc(device, "memory", bytes, None))?.id;
            raw_memory(device, memory).or_else(|error| relaxed(|| call.free(memory, None)).and(Err(error)))
        })
    }

    unsafe fn free(&self, memory: RawMemory) {
        self.release(|call| relaxed(|| call.free_now(self.memory(memory))));
    }

    fn alloc_host(&self, bytes: usize) -> Result<Box<dyn HostMemory>> {
        Ok(Box::new(self.call(|call| relaxed(|| Pinned::new(&self.driver, call, bytes)))?))
    }

    unsafe fn free_host(&self, memory: Box<dyn HostMemory>) {
        self.release(|call| relaxed(|| call.unpin(Pinned::start_of(&*memory)?)));
    }

    unsafe fn pin(&self, memory: HostRegion, _writable: bool) -> Result<()> {
        self.call(|call| relaxed(|| call.pin(memory)))
    }

    unsafe fn unpin(&self, memory: HostRegion) {
        self.release(|call| relaxed(|| call.unpin(memory.base)));
    }

    fn host_access(&self, memory: HostRegion, mode: Mode) {
        let mut call = self.driver.shared.lock(None);
        let statement = if mode.writes() { Statement::Write } else { Statement::Read };
        // The driver knows pageable memory only during a copy.
        let _ = call
            .pinned_span(memory.base, memory.offset, memory.len)
            .and_then(|span| call.touch(span, statement));
    }

    fn load(&self, device: u32, kernel: &Kernel) -> Result<RawKernel> {
        self.call(|call| {
            let key = (kernel.name().clone(), device);
            if !call.has(Quirk::LazyLoading) || call.loaded.contains(&key) {
                return call.check_device(device);
            }
            call.load(device).map(|()| _ = call.loaded.insert(key))
        })?;
        let modules = self.modules.as_ref().filter(|_| kernel.host_body().is_none());
        let loaded =
            modules.zip(kernel.ptx_source()).map(|(modules, text)| modules.load(device, text, kernel.name()));
        Ok(RawKernel::new(device, loaded.unwrap_or(0)))
    }

    unsafe fn parameters(&self, kernel: RawKernel) -> Option<Vec<Parameter>> {
        self.modules.as_ref()?.parameters(kernel.bits())
    }

    unsafe fn timestamp(&self, stream: RawStream) -> Result<RawEvent> {
        self.call(|call| self.record(call, stream, None, true))
    }

    unsafe fn elapsed(&self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        self.call(|call| call.elapsed(self.id(start.bits()), self.id(end.bits())))
    }

    unsafe fn begin_capture(&self, streams: &[RawStream]) -> Result<()> {
        let Some((first, others)) = streams.split_first() else { return Ok(()) };
        let first = self.id(first.bits());
        self.call(|call| {
            call.begin_capture(first, CaptureMode::Relaxed)?;
            others.iter().try_for_each(|other| call.link(first, self.id(other.bits()))).inspect_err(|_| {
                // The first error is the one to report.
                let _ = call.end_capture(first, "graph").and_then(|graph| call.destroy_graph(graph));
            })
        })
    }

    unsafe fn end_capture(&self, streams: &[RawStream]) -> Result<RawGraph> {
        let first = streams.first().copied().unwrap_or(RawStream::new(0, 0));
        let origin = self.id(first.bits());
        let graph = self.call(|call| {
            let joined =
                streams.iter().skip(1).try_for_each(|other| call.link(self.id(other.bits()), origin));
            let graph = call.end_capture(origin, "graph")?;
            joined.or_else(|error| call.destroy_graph(graph).and(Err(error))).map(|()| graph)
        })?;
        Ok(RawGraph::new(first.device(), graph.bits()))
    }

    unsafe fn build_graph(&self, stream: RawStream, nodes: &[Node]) -> Result<RawGraph> {
        self.call(|call| call.build_chain(stream.device(), nodes))
    }

    unsafe fn update_graph(&self, graph: RawGraph, index: usize, node: &Node) -> Result<()> {
        self.call(|call| {
            call.check_cuda("way to change graphs").and_then(|()| call.update_chain(graph, index, node))
        })
        .map(drop)
    }

    unsafe fn destroy_graph(&self, graph: RawGraph) {
        if is_chain(graph) {
            return drop(self.call(|call| call.destroy_chain(graph)));
        }
        self.release(|call| call.destroy_graph(self.id(graph.bits())));
    }

    fn exit_gate(&self) -> Option<&ExitGate> {
        Some(&self.driver.shared.gate)
    }

    fn simulation(&self) -> Option<&dyn Simulation> {
        Some(self)
    }
}

/// Keeps the runtime's polling and allocation from spoiling other code's capture (C57).
fn relaxed<T>(body: impl FnOnce() -> T) -> T {
    let before = CaptureMode::Relaxed.exchange();
    let outcome = body();
    before.exchange();
    outcome
}

impl Simulation for Sim {
    fn now(&self) -> Duration {
        self.driver.now()
    }

    fn advance(&self, events: &[RawEvent], limit: Option<Duration>) -> Advance {
        let mut call = self.driver.shared.lock(None);
        let target = |event: &RawEvent| {
            let state = call.events.get_mut(self.id(event.bits()));
            state.map(|state| (state.node(), state.device)).unwrap_or_default()
        };
        let targets: SmallVec<[_; 4]> = events.iter().map(target).collect();
        let deadline_ns = limit.map(|limit| call.queue.now_ns.saturating_add(nanoseconds(limit)));
        call.advance(&targets, deadline_ns)
    }

    fn is_single_threaded(&self) -> bool {
        self.driver.shared.lock(None).single_threaded
    }

    fn choose(&self, options: usize) -> usize {
        let mut call = self.driver.shared.lock(None);
        if call.strict { call.scheduler.choose(options) } else { 0 }
    }

    fn is_strict(&self) -> bool {
        self.driver.shared.lock(None).strict
    }

    fn name_region(&self, region: Region, name: Option<&Name>) {
        let (span, mut call) = (self.span(region), self.driver.shared.lock(None));
        let Ok(entry) = call.allocations.entry(span.memory) else { return };
        // An object has one buffer, and its accesses are to the whole of it.
        let (memory, len) = (entry.name, entry.object.len as u64);
        let bytes = if call.profile == Profile::OpenCl { 0..len } else { span.start as u64..span.end as u64 };
        let witness = &mut call.witness;
        witness.views.name(&mut witness.names, memory, len, bytes, name.cloned());
    }
}
