//! The simulated driver as a backend of the runtime.

mod bodies;
mod chains;
mod contract;
mod declared;
mod host;
mod modules;
mod ptx;
mod submit;
mod view;

use std::panic::Location;
use std::sync::Arc;

use tidelock::backend::{RawMemory, RawStream, Region};
pub use view::View;

use crate::driver::call::Call;
use crate::driver::handles::Id;
use crate::driver::{self, Builder, Driver, Span, Stall, Stream};
use crate::program::Name;

/// The simulator, as a [`Runtime`](tidelock::Runtime)'s backend. Clones share it, so keep one to look at
/// the run.
///
/// ```
/// use tidelock::Runtime;
/// use tidelock_sim::Sim;
///
/// let sim = Sim::new(7);
/// let runtime = Runtime::new(sim.clone());
/// let (a, b) = (runtime.stream("a")?, runtime.stream("b")?);
/// let x = a.upload([1u32, 2, 3])?;
/// assert_eq!(b.download(&x)?.wait()?, [1, 2, 3]);
/// assert!(sim.driver().errors().is_empty());
/// # Ok::<(), tidelock::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sim {
    driver: Driver,
    /// `None` if PTX is not to be executed.
    modules: Option<Arc<modules::Modules>>,
}

/// The runtime logs memory handles as addresses, so each slot of the driver's table gets 4 TiB.
const SLOT_SHIFT: u32 = 42;

fn raw_memory(device: u32, memory: Id) -> driver::Result<RawMemory> {
    let (generation, slot) = (memory.bits() >> 32, u64::from(memory.bits() as u32));
    if slot >> (64 - SLOT_SHIFT) != 0 {
        return Err(driver::Error::new(
            driver::Code::OutOfMemory,
            "the simulator has four million allocations",
        ));
    }
    Ok(RawMemory::new(device, slot << SLOT_SHIFT | generation << 8))
}

impl Builder {
    /// Makes the backend.
    pub fn build(self) -> Sim {
        Sim { modules: self.executes.then(Arc::default), driver: self.build_driver() }
    }
}

impl Sim {
    /// One CUDA-like device, on a random schedule.
    pub fn new(seed: u64) -> Self {
        Self::builder(seed).build()
    }

    /// Sets up another kind of simulator.
    pub fn builder(seed: u64) -> Builder {
        Driver::builder(seed)
    }

    /// The driver underneath: its findings, counts, clock and faults.
    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    /// Holds back the work that is put on one of the runtime's streams from now on.
    #[track_caller]
    pub fn stall(&self, stream: RawStream) -> tidelock::Result<Stall> {
        Ok(self.driver.stall(self.stream(stream))?)
    }

    /// The driver's handle for one of the runtime's streams.
    pub fn stream(&self, stream: RawStream) -> Stream {
        Stream(self.id(stream.bits()))
    }

    /// The runtime's handle for one of the driver's streams, for
    /// [`Runtime::adopt_stream`](tidelock::Runtime::adopt_stream).
    pub fn raw_stream(&self, stream: Stream) -> tidelock::Result<RawStream> {
        let device = self.driver.shared.lock(None).streams.entry(stream.0)?.object.device;
        Ok(RawStream::new(device, stream.0.bits()))
    }

    /// The driver's handle for some of the runtime's memory.
    pub fn span(&self, region: Region) -> Span {
        let end = region.offset.saturating_add(region.len);
        Span { memory: self.memory(region.memory), start: region.offset, end }
    }

    /// The runtime's handle for some of the driver's device memory, for
    /// [`Stream::import`](tidelock::Stream::import).
    pub fn region(&self, span: impl Into<Span>) -> tidelock::Result<Region> {
        let (span, state) = (span.into(), self.driver.shared.lock(None));
        let (place, _) = state.resolve(span)?;
        let device = state.allocations[span.memory].device.ok_or_else(|| {
            tidelock::Error::new(tidelock::ErrorKind::InvalidArgument, "pinned memory is not on a device")
        })?;
        Ok(Region::new(raw_memory(device, span.memory)?, place.offset, place.len))
    }

    /// What [`Driver::program`] calls one of the runtime's allocations.
    #[doc(hidden)]
    pub fn memory_name(&self, memory: RawMemory) -> Option<Name> {
        self.driver.shared.lock(None).allocations.entry(self.memory(memory)).ok().map(|entry| entry.name)
    }

    fn id(&self, bits: u64) -> Id {
        Id::from_bits(self.driver.shared.id, bits)
    }

    fn memory(&self, memory: RawMemory) -> Id {
        let (slot, generation) = (memory.bits() >> SLOT_SHIFT, (memory.bits() >> 8) as u32);
        self.id(u64::from(generation) << 32 | slot)
    }

    /// A call that the runtime makes on its own.
    fn call<T>(&self, body: impl FnOnce(&mut Call<'_>) -> driver::Result<T>) -> tidelock::Result<T> {
        Ok(self.driver.shared.call(None, body)?)
    }

    fn call_at<T>(
        &self,
        location: &'static Location<'static>,
        body: impl FnOnce(&mut Call<'_>) -> driver::Result<T>,
    ) -> tidelock::Result<T> {
        Ok(self.driver.shared.call(Some(location), body)?)
    }

    /// A release cannot report an error; the driver's findings and counts keep it.
    fn release(&self, body: impl FnOnce(&mut Call<'_>) -> driver::Result<()>) {
        let _ = self.call(body);
    }
}
