//! Gives a program's work to the engine, on a simulator that finishes nothing until the host waits.
//!
//! Host memory is imported as buffers, so that the engine orders it byte by byte like the rest, and
//! the host's own accesses are operations on a stream that it waits for at once.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use tidelock::{Arg, Buffer, Error, ErrorKind, Grid, Kernel, Op, Result, Runtime, Signaller, Stream};
use tidelock_sim::program::{Mode, Name, Names, Program, Region, Statement, Unrolled};
use tidelock_sim::{Schedule, Sim};

use super::script::{Script, ScriptLine, ScriptStream};

/// The script and what the driver heard, or the line that the engine could not take.
pub fn run(
    names: &Names,
    statements: Unrolled<'_>,
    precise: bool,
) -> Result<(Script, Program), (Option<u32>, Error)> {
    let mut planner = Planner::new(names, precise).map_err(|error| (None, error))?;
    for (line, statement) in statements {
        planner.submit(statement, None).map_err(|error| (Some(line), error))?;
    }
    if planner.runtime.stats().held > 0 {
        // Whatever is still held never will be issued, and the engine can say why.
        planner.runtime.synchronize().map_err(|error| (None, error))?;
    }
    Ok((planner.script, planner.sim.driver().program().unwrap_or_default()))
}

struct Lane {
    number: usize,
    stream: Stream,
    /// An await orders only later work, so it joins the waits of the next operation.
    awaits: Vec<(Signaller, u64)>,
}

/// What a buffer's or a view's name stands for.
#[derive(Clone)]
struct Place {
    buffer: usize,
    bytes: Range<usize>,
    /// Its name in the plan, and the declaration of that.
    name: Name,
    declaration: usize,
}

/// A region, as the engine and as the plan know it.
struct Slice {
    buffer: Buffer<u8>,
    region: Region,
    declaration: usize,
}

struct Planner {
    sim: Sim,
    runtime: Runtime,
    kernel: Kernel,
    script: Script,
    /// By the program's name for the stream; `None` is the host.
    lanes: HashMap<Option<Name>, Lane>,
    /// Each buffer, until it is freed, and the plan's name for the memory that holds it.
    buffers: Vec<(Option<Buffer<u8>>, Name)>,
    /// The buffer that each name declared, while it is live.
    owners: HashMap<Name, usize>,
    places: HashMap<Name, Place>,
    timelines: HashMap<Name, (Name, Signaller)>,
    /// Timelines that lost their names. Dropping one would fail the work that waits for it.
    retired: Vec<Signaller>,
    collectives: HashMap<Name, Name>,
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

fn past_limit(why: impl ToString) -> Error {
    Error::new(ErrorKind::Unsupported, why.to_string())
}

fn to_usize(bytes: u64) -> Result<usize> {
    isize::try_from(bytes)
        .map(isize::unsigned_abs)
        .map_err(|_| past_limit(format!("{bytes} bytes are more than this machine can address")))
}

impl Planner {
    fn new(names: &Names, precise: bool) -> Result<Self> {
        let sim = Sim::builder(0).schedule(Schedule::Lazy).capacity(usize::MAX / 4);
        let sim = sim.single_threaded(true).record(true).checked(false).build();
        let mut planner = Self {
            runtime: Runtime::builder(sim.clone())
                .precise(precise)
                .max_in_flight(u32::MAX as usize)
                .build()?,
            sim,
            kernel: Kernel::new("launch"),
            script: Script::new(names),
            lanes: HashMap::new(),
            buffers: Vec::new(),
            owners: HashMap::new(),
            places: HashMap::new(),
            timelines: HashMap::new(),
            retired: Vec::new(),
            collectives: HashMap::new(),
        };
        planner.open(None, Name::LEGACY, 0)?;
        Ok(planner)
    }

    fn open(&mut self, key: Option<Name>, name: Name, device: u32) -> Result<()> {
        let number = self.script.streams.len();
        self.script.streams.push(ScriptStream { name, device, steps: VecDeque::new() });
        let stream = self.runtime.stream(self.script.names[name].to_owned()).map_err(past_limit)?;
        self.lanes.insert(key, Lane { number, stream, awaits: Vec::new() });
        Ok(())
    }

    fn lane(&mut self, key: Option<Name>) -> Result<&mut Lane> {
        // The engine records more once there is a second stream, so this one waits until it is used.
        if key == Some(Name::LEGACY) && !self.lanes.contains_key(&key) {
            self.open(key, Name::LEGACY, 0)?;
        }
        self.lanes.get_mut(&key).ok_or_else(|| invalid("a stream is used after it is destroyed".into()))
    }

    fn stream_name(&mut self, stream: Name) -> Result<Name> {
        let number = self.lane(Some(stream))?.number;
        Ok(self.script.streams[number].name)
    }

    /// `callback` is the stream whose callback this statement is.
    fn submit(&mut self, statement: &Statement, callback: Option<Name>) -> Result<()> {
        if let Some(name) = statement.declares().filter(|_| !matches!(statement, Statement::View { .. })) {
            self.release(name);
        }
        match *statement {
            Statement::Stream { name, device, .. } => {
                let own = self.script.claim(name, false);
                self.open(Some(name), own, device)?;
            }
            Statement::Alloc { name, size, on } => {
                // Memory that is usable at once is asked for on the host's stream, which follows no other.
                let stream = self.lane(on)?.stream.clone();
                self.add_buffer(name, stream.alloc(to_usize(size)?)?, false);
            }
            Statement::Pinned { name, size }
            | Statement::Pageable { name, size }
            | Statement::Staging { name, size } => {
                let buffer = self.host_buffer(to_usize(size)?)?;
                self.add_buffer(name, buffer, true);
            }
            Statement::View { name, region } => {
                let (buffer, bytes) = self.locate(region)?;
                self.declare_view(name, buffer, bytes)?;
                self.release(name);
            }
            Statement::Free { buffer: name, .. } | Statement::Destroy(name) => self.release(name),
            Statement::Timeline { name, value } => {
                let (signaller, _) = self.runtime.timeline(self.script.names[name].to_owned(), value)?;
                let own = self.script.claim(name, false);
                self.script.declarations.push(Statement::Timeline { name: own, value });
                self.retired.extend(self.timelines.insert(name, (own, signaller)).map(|old| old.1));
            }
            Statement::Collective { name, ranks } => {
                let own = self.script.claim(name, false);
                self.script.declarations.push(Statement::Collective { name: own, ranks });
                self.collectives.insert(name, own);
            }
            Statement::Await { stream, timeline, value } => {
                self.wait(stream.or(callback), timeline, value)?
            }
            Statement::Expect { timeline, value } => self.wait(callback, timeline, value)?,
            // The engine's callbacks may call it, so a driver call in one is planned as any other.
            Statement::Callback { stream, ref body } => self.submit(body, Some(stream))?,
            _ => self.work(statement, callback)?,
        }
        Ok(())
    }

    fn work(&mut self, statement: &Statement, callback: Option<Name>) -> Result<()> {
        let slices = statement.regions().map(|region| self.slice(region)).collect::<Result<Vec<_>>>()?;
        let mut signal = None;
        let (on, planned) = match *statement {
            Statement::Launch { stream, label, joins, ref accesses, takes_ns } => {
                let accesses =
                    accesses.iter().zip(&slices).map(|(access, slice)| (access.0, slice.region)).collect();
                let joins = joins.and_then(|(name, rank)| Some((*self.collectives.get(&name)?, rank)));
                (
                    Some(stream),
                    Statement::Launch { stream: self.stream_name(stream)?, label, joins, accesses, takes_ns },
                )
            }
            Statement::Copy { stream, label, takes_ns, .. } => {
                let (from, to) = (slices[0].region, slices[1].region);
                (
                    Some(stream),
                    Statement::Copy { stream: self.stream_name(stream)?, label, from, to, takes_ns },
                )
            }
            Statement::Fill { stream, label, takes_ns, .. } => {
                let region = slices[0].region;
                (Some(stream), Statement::Fill { stream: self.stream_name(stream)?, label, region, takes_ns })
            }
            Statement::Read(_) => (callback, self.in_callback(callback, Statement::Read(slices[0].region))?),
            Statement::Write(_) => {
                (callback, self.in_callback(callback, Statement::Write(slices[0].region))?)
            }
            Statement::Signal { stream, timeline, value } => {
                let (timeline, signaller) = self.timeline(timeline)?;
                signal = Some((signaller, value));
                let planned = Statement::Signal {
                    stream: stream.map(|s| self.stream_name(s)).transpose()?,
                    timeline,
                    value,
                };
                (stream.or(callback), self.in_callback(callback.filter(|_| stream.is_none()), planned)?)
            }
            _ => return Ok(()),
        };
        let lane = self.lane(on)?;
        let (number, stream, awaits) = (lane.number, lane.stream.clone(), std::mem::take(&mut lane.awaits));
        let mut op = stream.op("work");
        op = awaits.iter().fold(op, |op, (signaller, value)| op.wait(signaller.timeline(), *value));
        op = signal.iter().fold(op, |op, (signaller, value)| op.signal(signaller, *value));
        let (views, declared) =
            (slices.iter().map(|slice| slice.declaration).collect(), self.script.declarations.len());
        self.script.streams[number].steps.push_back(ScriptLine { statement: planned, views, declared });
        let done = self.finish(op, statement, &slices)?;
        if on.is_none() { done.wait() } else { Ok(()) }
    }

    fn finish<'a>(
        &self,
        mut op: Op<'a>,
        statement: &Statement,
        slices: &'a [Slice],
    ) -> Result<tidelock::Completion> {
        match (statement, slices) {
            (Statement::Copy { .. }, [from, to]) if !to.buffer.is_empty() => {
                return op.copy(&from.buffer, &to.buffer);
            }
            (Statement::Fill { .. }, [to]) if !to.buffer.is_empty() => return op.fill(&to.buffer, 0),
            (Statement::Read(_), [slice]) => op = op.read(&slice.buffer),
            (Statement::Write(_), [slice]) => op = op.write(&slice.buffer),
            (Statement::Launch { accesses, joins, .. }, _) => {
                // A use of unknown extent is planned as what it may be.
                for ((mode, _), slice) in accesses.iter().zip(slices) {
                    op = if *mode == Mode::Read { op.read(&slice.buffer) } else { op.write(&slice.buffer) };
                }
                op = if joins.is_some() { op.may_block() } else { op };
            }
            _ => {}
        }
        // SAFETY: The kernel has no code and no parameters, so it touches nothing.
        unsafe { op.launch(&self.kernel, Grid::new([1; 3], [1; 3]), &[] as &[Arg<'_>]) }
    }

    fn in_callback(&mut self, callback: Option<Name>, body: Statement) -> Result<Statement> {
        let Some(stream) = callback else { return Ok(body) };
        Ok(Statement::Callback { stream: self.stream_name(stream)?, body: Box::new(body) })
    }

    fn timeline(&self, name: Name) -> Result<(Name, Signaller)> {
        self.timelines
            .get(&name)
            .cloned()
            .ok_or_else(|| invalid("a timeline is used before it is made".into()))
    }

    fn wait(&mut self, on: Option<Name>, timeline: Name, value: u64) -> Result<()> {
        let (_, signaller) = self.timeline(timeline)?;
        if on.is_none() {
            return signaller.timeline().wait(value);
        }
        self.lane(on)?.awaits.push((signaller, value));
        Ok(())
    }

    fn host_buffer(&mut self, size: usize) -> Result<Buffer<u8>> {
        let host = self.lanes[&None].stream.clone();
        let memory = self.sim.driver().alloc(0, "host", size.max(1))?;
        // SAFETY: The memory is new, is never freed, and has no other user.
        let buffer = unsafe { host.import::<u8, ()>(self.sim.region(memory)?, (), drop) }?;
        host.synchronize()?;
        buffer.slice(..size)
    }

    fn add_buffer(&mut self, name: Name, buffer: Buffer<u8>, is_host: bool) {
        let memory =
            match self.sim.memory_name(buffer.region().memory).filter(|_| is_host || !buffer.is_empty()) {
                Some(heard) => self.script.memory_name(heard, is_host).0,
                // An empty buffer has no place in the pool.
                None => {
                    let name = self.script.fresh("empty");
                    self.script.declarations.push(Statement::Alloc { name, size: 0, on: None });
                    name
                }
            };
        let (index, bytes) = (self.buffers.len(), 0..buffer.len());
        self.buffers.push((Some(buffer), memory));
        self.owners.insert(name, index);
        self.declare_view(name, index, bytes).expect("the buffer is live");
    }

    fn declare_view(&mut self, name: Name, buffer: usize, bytes: Range<usize>) -> Result<()> {
        let live = self.live(buffer, name)?;
        let start = if live.is_empty() { 0 } else { live.region().offset };
        let region =
            Region::part(self.buffers[buffer].1, (start + bytes.start) as u64..(start + bytes.end) as u64);
        let (own, declaration) = (self.script.claim(name, true), self.script.declarations.len());
        self.script.declarations.push(Statement::View { name: own, region });
        self.places.insert(name, Place { buffer, bytes, name: own, declaration });
        Ok(())
    }

    /// Gives the engine back whatever `name` owns.
    fn release(&mut self, name: Name) {
        if let Some(buffer) = self.owners.remove(&name) {
            self.buffers[buffer].0 = None;
        }
        self.lanes.remove(&Some(name));
    }

    fn live(&self, buffer: usize, name: Name) -> Result<&Buffer<u8>> {
        let freed =
            || invalid(format!("`{}` is used after the statement that frees it", &self.script.names[name]));
        self.buffers[buffer].0.as_ref().ok_or_else(freed)
    }

    fn place(&self, name: Name) -> Result<&Place> {
        self.places.get(&name).ok_or_else(|| invalid("memory is used before it is allocated".into()))
    }

    fn locate(&self, region: Region) -> Result<(usize, Range<usize>)> {
        let Place { buffer, bytes, .. } = self.place(region.name())?;
        let within = |part: Range<u64>| bytes.start + part.start as usize..bytes.start + part.end as usize;
        Ok((*buffer, region.bytes().map_or(bytes.clone(), within)))
    }

    fn slice(&self, region: Region) -> Result<Slice> {
        let ((buffer, bytes), place) = (self.locate(region)?, self.place(region.name())?);
        Ok(Slice {
            buffer: self.live(buffer, region.name())?.slice(bytes)?,
            region: region.bytes().map_or(Region::whole(place.name), |bytes| Region::part(place.name, bytes)),
            declaration: place.declaration,
        })
    }
}
