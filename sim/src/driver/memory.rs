//! Allocating, freeing and touching memory (C33 to C40, C61).

use super::bytes::{Backing, BlockKey, Contents, Place};
use super::call::{Call, Driver};
use super::chances::Fault;
use super::error::{Code, Error, Result};
use super::handles::{Id, Memory, Span, Stream};
use super::objects::Allocation;
use super::options::Quirk;
use super::queue::Work;
use super::schedule::Turn;
use super::state::State;
use crate::program::{Region, Statement};

impl State {
    pub fn check_room(&mut self, device: Option<u32>, len: usize) -> Result<()> {
        device.map_or(Ok(()), |device| self.check_device(device))?;
        if len == 0 {
            return Err(Error::new(Code::InvalidValue, "an allocation cannot be empty"));
        }
        let counted = device.filter(|_| !self.has(Quirk::LazyAllocation));
        let free = self.capacity - counted.map_or(0, |device| self.devices[device as usize].used_bytes);
        let cause = match self.faults.strikes(Fault::Alloc) {
            true => "an injected fault".into(),
            false if len > free => format!("{free} of {} are free", self.capacity),
            false => return Ok(()),
        };
        Err(Error::new(Code::OutOfMemory, format!("cannot allocate {len} bytes: {cause}")))
    }

    pub fn add_allocation(&mut self, device: Option<u32>, hint: &str, len: usize, block: BlockKey) -> Memory {
        self.counts.allocations += 1;
        let committed = !self.has(Quirk::LazyAllocation);
        match device {
            Some(device) => self.devices[device as usize].used_bytes += if committed { len } else { 0 },
            None => self.counts.live_pinned += 1,
        }
        let name = self.witness.name(hint, "memory");
        Memory {
            id: self
                .allocations
                .insert(name, Allocation { device, len, block, committed, in_graph: None, is_opaque: false }),
            len,
        }
    }

    pub fn alloc(&mut self, device: u32, hint: &str, len: usize, on: Option<Id>) -> Result<Memory> {
        let stream = on.map(|stream| self.open_stream(stream)).transpose()?;
        if on.is_none() {
            self.check_unsafe_call("allocating memory")?;
        }
        self.check_room(Some(device), len)?;
        let block = self.blocks.add(len, None);
        let memory = self.add_allocation(Some(device), hint, len, block);
        let name = self.allocations.name(memory.id);
        self.witness.say(Statement::Alloc { name, size: len as u64, on: stream });
        if let Some(stream) = on {
            self.enqueue(stream, Work::Join, 0);
            self.capture_alloc(stream, memory.id);
        }
        Ok(memory)
    }

    pub fn alloc_host(
        &mut self,
        hint: &str,
        len: usize,
        backing: Option<Box<dyn Backing>>,
    ) -> Result<Memory> {
        self.check_unsafe_call("pinning memory")?;
        self.check_room(None, len)?;
        let block = self.blocks.add(len, backing);
        let memory = self.add_allocation(None, hint, len, block);
        self.witness.say(Statement::Pinned { name: self.allocations.name(memory.id), size: len as u64 });
        Ok(memory)
    }

    pub fn free(&mut self, memory: Id, on: Option<Id>) -> Result<()> {
        let stream = on.map(|stream| self.open_stream(stream)).transpose()?;
        let entry = self.allocations.entry(memory)?;
        let (live, statement) = (entry.live, Statement::Free { buffer: entry.name, on: stream });
        let Allocation { device, block, in_graph, .. } = entry.object;
        if on.is_some() && device.is_none() {
            return Err(Error::new(Code::InvalidValue, "host memory cannot be freed on a stream"));
        }
        if !live {
            self.witness.say(statement);
            return Err(self.allocations.gone(memory, &self.witness.names));
        }
        match on {
            None => self.check_unsafe_call("freeing memory")?,
            Some(stream) if self.capture_free(stream, memory, &statement)? => {
                self.witness.say(statement);
                return Ok(());
            }
            Some(_) => {}
        }
        self.witness.say(statement);
        match (in_graph, on) {
            (Some(_), _) => self.allocations[memory].in_graph = Some(false),
            (None, None) => self.discard(memory),
            (None, Some(stream)) => {
                self.enqueue(stream, Work::Free(block), 0);
                self.forget(memory);
            }
        }
        Ok(())
    }

    /// Ends an allocation, and returns the block that still holds its bytes.
    pub fn forget(&mut self, memory: Id) -> BlockKey {
        let Allocation { device, len, block, committed, .. } = self.allocations[memory];
        match device {
            Some(device) => self.devices[device as usize].used_bytes -= if committed { len } else { 0 },
            None => self.counts.live_pinned -= 1,
        }
        self.counts.frees += 1;
        self.flags.retain(|flag, _| flag.0 != memory);
        self.allocations.destroy(memory, &mut self.witness.names);
        block
    }

    fn discard(&mut self, memory: Id) {
        let block = self.forget(memory);
        self.blocks.remove(block);
    }

    /// Where a span's bytes are, and what the checker calls them. As on a real device, nothing stops the
    /// use of freed memory; the checker reports it.
    pub fn resolve(&self, Span { memory, start, end }: Span) -> Result<(Place, Region)> {
        let entry = self.allocations.entry(memory)?;
        let Allocation { len, block, .. } = entry.object;
        if start > end || end > len {
            let name = &self.witness.names[entry.name];
            let message = format!("bytes {start}..{end} are not within `{name}`, which has {len}");
            return Err(Error::new(Code::InvalidValue, message));
        }
        let region = match end - start == len {
            true => Region::whole(entry.name),
            false => Region::part(entry.name, start as u64..end as u64),
        };
        Ok((Place { block, offset: start, len: end - start }, region))
    }

    pub fn resolve_on_host(&self, span: Span) -> Result<(Place, Region)> {
        let resolved = self.resolve(span)?;
        match self.allocations[span.memory].device {
            Some(_) => Err(Error::new(Code::InvalidValue, "the host cannot touch device memory")),
            None => Ok(resolved),
        }
    }
}

impl Call<'_> {
    /// A free that is on no stream.
    pub fn free_now(&mut self, memory: Id) -> Result<()> {
        let device = self.allocations.entry(memory)?.object.device;
        self.before_free(device);
        self.free(memory, None)
    }

    /// The host touches pinned memory, which the device may have got to by now.
    pub fn touch(&mut self, span: Span, statement: fn(Region) -> Statement) -> Result<Place> {
        let (place, region) = self.resolve_on_host(span)?;
        self.take_turn(Turn::Look);
        self.witness.say(statement(region));
        Ok(place)
    }
}

pub(crate) fn check_same_size(from: usize, to: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    Err(Error::new(Code::InvalidValue, format!("the source has {from} bytes and the target has {to}")))
}

/// Memory.
impl Driver {
    /// Allocates device memory that is usable at once. Its bytes are not zero.
    #[track_caller]
    pub fn alloc(&self, device: u32, name: &str, bytes: usize) -> Result<Memory> {
        self.call(|call| call.alloc(device, name, bytes, None))
    }

    /// Allocates device memory that is usable once `stream` gets here (C38).
    #[track_caller]
    pub fn alloc_on(&self, stream: Stream, name: &str, bytes: usize) -> Result<Memory> {
        self.call(|call| {
            call.check_cuda("stream-ordered allocation")?;
            call.live_stream(stream.0)?;
            let device = call.streams[stream.0].device;
            call.alloc(device, name, bytes, Some(stream.0))
        })
    }

    /// Allocates pinned host memory, which every device can reach.
    #[track_caller]
    pub fn alloc_host(&self, name: &str, bytes: usize) -> Result<Memory> {
        self.call(|call| call.alloc_host(name, bytes, None))
    }

    /// Pins host memory that something else owns, until [`Driver::free`].
    #[track_caller]
    #[doc(hidden)]
    pub fn register_host(&self, name: &str, bytes: usize, backing: impl Backing + 'static) -> Result<Memory> {
        self.call(|call| call.alloc_host(name, bytes, Some(Box::new(backing))))
    }

    /// Releases memory at once. This orders nothing (C34).
    #[track_caller]
    pub fn free(&self, memory: Memory) -> Result<()> {
        self.call(|call| call.free_now(memory.id))
    }

    /// Releases device memory when `stream` gets here (C39).
    #[track_caller]
    pub fn free_on(&self, stream: Stream, memory: Memory) -> Result<()> {
        self.call(|call| {
            call.check_cuda("stream-ordered allocation")?;
            call.free(memory.id, Some(stream.0))
        })
    }

    /// The host reads pinned memory.
    #[track_caller]
    pub fn read(&self, span: impl Into<Span>) -> Result<Vec<u8>> {
        let mut call = self.lock_here();
        let place = call.touch(span.into(), Statement::Read)?;
        Ok(call.blocks.load(place).to_vec())
    }

    /// The host writes pinned memory.
    #[track_caller]
    pub fn write(&self, span: impl Into<Span>, bytes: &[u8]) -> Result<()> {
        let (span, mut call) = (span.into(), self.lock_here());
        check_same_size(bytes.len(), call.resolve(span)?.0.len)?;
        let place = call.touch(span, Statement::Write)?;
        call.blocks.store(place, Contents::of(bytes));
        Ok(())
    }
}
