//! A driver just large enough for the models. It panics when the runtime breaks a rule.
//!
//! Operations are bits, and what something follows is a set of them. An event finishes when the host waits
//! for it or asks a second time, so the runtime meets both answers.

use std::sync::Arc;

use loom::sync::{Mutex, MutexGuard};
use tidelock::backend::{
    Backend, Command, DeviceInfo, ExitGate, HostMemory, RawEvent, RawKernel, RawMemory, RawStream, Record,
    Region, Work,
};
use tidelock::{Error, ErrorKind, Kernel, Result};

#[derive(Default)]
pub struct Ledger {
    /// For each live stream, all that its next command follows, and its own operations.
    streams: Vec<Option<(u64, u64)>>,
    /// For each live event, what it stands for and whether it has been asked about.
    events: Vec<Option<(u64, bool)>>,
    accesses: Vec<(u64, Region, bool)>,
    finished: u64,
    pub operations: u32,
    pub live_allocations: u32,
    allocations: u64,
    pub most_in_flight: u32,
    /// No call may come any more.
    pub closed: bool,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.live_allocations == 0
            && self.streams.iter().all(Option::is_none)
            && self.events.iter().all(Option::is_none)
    }

    fn event(&mut self, event: RawEvent) -> &mut (u64, bool) {
        self.events[event.bits() as usize].as_mut().expect("the event was destroyed")
    }
}

#[derive(Clone)]
pub struct Device {
    ledger: Arc<Mutex<Ledger>>,
    pub gate: Option<ExitGate>,
}

impl Device {
    pub fn new(gate: Option<ExitGate>) -> Self {
        Self { ledger: Arc::new(Mutex::new(Ledger::default())), gate }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    fn call(&self) -> MutexGuard<'_, Ledger> {
        let ledger = self.ledger();
        assert!(!ledger.closed, "a driver call after the end");
        ledger
    }
}

// SAFETY: It touches no memory.
unsafe impl Backend for Device {
    fn name(&self) -> &'static str {
        "model"
    }

    fn devices(&self) -> Vec<DeviceInfo> {
        vec![DeviceInfo::new("model")]
    }

    fn create_stream(&self, _: u32, _: &str, _: i32) -> Result<RawStream> {
        let mut ledger = self.call();
        ledger.streams.push(Some((0, 0)));
        Ok(RawStream::new(0, ledger.streams.len() as u64 - 1))
    }

    unsafe fn destroy_stream(&self, stream: RawStream) {
        self.call().streams[stream.bits() as usize].take().expect("destroyed twice");
    }

    unsafe fn submit(&self, command: Command<'_>) -> Result<Option<RawEvent>> {
        let ledger = &mut *self.call();
        let index = command.stream.bits() as usize;
        let (mut follows, mut own) = ledger.streams[index].expect("the stream was destroyed");
        command.waits.iter().for_each(|&event| follows |= ledger.event(event).0);
        if !matches!(command.work, Work::Nothing) {
            let bit = 1 << ledger.operations;
            ledger.operations += 1;
            for (region, mode) in command.accesses() {
                for &(earlier, other, wrote) in &ledger.accesses {
                    let overlap =
                        region.offset < other.offset + other.len && other.offset < region.offset + region.len;
                    let conflict = earlier != bit
                        && region.memory == other.memory
                        && overlap
                        && (wrote || mode.writes());
                    assert!(!conflict || (follows | ledger.finished) & earlier != 0, "a race");
                }
                ledger.accesses.push((bit, region, mode.writes()));
            }
            (follows, own) = (follows | bit, own | bit);
            ledger.most_in_flight = ledger.most_in_flight.max((own & !ledger.finished).count_ones());
        }
        ledger.streams[index] = Some((follows, own));
        Ok(match command.record {
            Record::No => None,
            Record::Reuse(event) => {
                *ledger.event(event) = (follows, false);
                Some(event)
            }
            Record::New => {
                ledger.events.push(Some((follows, false)));
                Some(RawEvent::new(0, ledger.events.len() as u64 - 1))
            }
        })
    }

    unsafe fn query(&self, event: RawEvent) -> Result<bool> {
        let mut ledger = self.call();
        let (follows, asked) = *ledger.event(event);
        ledger.event(event).1 = true;
        ledger.finished |= if asked { follows } else { 0 };
        Ok(asked)
    }

    unsafe fn wait(&self, event: RawEvent) -> Result<()> {
        let mut ledger = self.call();
        ledger.event(event).1 = true;
        ledger.finished |= ledger.event(event).0;
        Ok(())
    }

    unsafe fn destroy_event(&self, event: RawEvent) {
        self.call().events[event.bits() as usize].take().expect("destroyed twice");
    }

    fn alloc(&self, _: u32, _: usize) -> Result<RawMemory> {
        let mut ledger = self.call();
        ledger.live_allocations += 1;
        ledger.allocations += 1;
        Ok(RawMemory::new(0, ledger.allocations))
    }

    unsafe fn free(&self, memory: RawMemory) {
        let mut ledger = self.call();
        let mut uses = ledger.accesses.iter().filter(|access| access.1.memory == memory);
        assert!(uses.all(|access| access.0 & ledger.finished != 0), "freed while in use");
        ledger.live_allocations -= 1;
    }

    fn alloc_host(&self, _: usize) -> Result<Box<dyn HostMemory>> {
        Err(Error::new(ErrorKind::Unsupported, "the model has no pinned memory"))
    }

    unsafe fn free_host(&self, _: Box<dyn HostMemory>) {
        unreachable!("none was given out");
    }

    fn load(&self, _: u32, _: &Kernel) -> Result<RawKernel> {
        Err(Error::new(ErrorKind::Unsupported, "the model has no kernels"))
    }

    unsafe fn close(&self) {
        self.call().closed = true;
    }

    fn exit_gate(&self) -> Option<&ExitGate> {
        self.gate.as_ref()
    }
}
