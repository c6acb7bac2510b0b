//! Turns statements into operations, and checks the rules that do not depend on order.
//!
//! Every name in a statement is resolved before anything changes. A call that breaks a rule still
//! takes effect where it can, so that one mistake gives one finding.

use super::capture::Recorded;
use super::finding::{Breach, Cause, Party};
use super::machine::Target;
use super::memory::{Buffer, Space};
use super::op::{BufferKey, Edge, EventKey, Op, StreamKey, TimelineKey, Touch, Touches};
use super::scope::{Fault, Invalid, Object};
use super::timeline::Timeline;
use super::{Checker, Site};
use crate::program::{Mode, Name, Region, Statement, StreamKind};

#[derive(Clone, Debug)]
pub(super) struct Event {
    pub name: Name,
    device: u32,
    pub recorded: Recorded,
    pub destroyed: Option<Site>,
}

/// Looks a name up as one kind of object.
macro_rules! lookup {
    ($checker:expr, $name:expr, $variant:ident, $wanted:literal) => {
        match $checker.object($name)? {
            Object::$variant(key) => Ok(key),
            other => Err(other.mistaken_for($name, $wanted)),
        }
    };
}

impl Checker {
    fn object(&mut self, name: Name) -> Result<Object, Invalid> {
        let binding = self.scope.get(name)?;
        if let Some(site) = binding.destroyed {
            self.destroyed_names.push((name, site));
        }
        Ok(binding.object)
    }

    fn stream(&mut self, name: Name) -> Result<StreamKey, Invalid> {
        lookup!(self, name, Stream, "a stream")
    }

    fn actor(&mut self, name: Option<Name>) -> Result<Option<StreamKey>, Invalid> {
        name.map(|name| self.stream(name)).transpose()
    }

    fn timeline(&mut self, name: Name) -> Result<TimelineKey, Invalid> {
        lookup!(self, name, Timeline, "a timeline")
    }

    fn buffer(&mut self, name: Name) -> Result<BufferKey, Invalid> {
        lookup!(self, name, Buffer, "a whole buffer")
    }

    fn touch(&self, mode: Mode, region: Region) -> Result<Touch, Invalid> {
        let name = region.name();
        let (buffer, start, size) = match self.scope.get(name)?.object {
            Object::Buffer(buffer) => (buffer, 0, self.machine.buffers[buffer].size),
            Object::View { buffer, from, to } => (buffer, from, to - from),
            other => return Err(other.mistaken_for(name, "a buffer or view")),
        };
        let (from, to) = region.bytes().map_or((0, size), |bytes| (bytes.start, bytes.end));
        if from > to || to > size {
            return Err(Fault::OutOfRange { name, from, to, size }.into());
        }
        Ok(Touch { buffer, from: start + from, to: start + to, mode, through: name })
    }

    fn space(&self, buffer: BufferKey) -> Space {
        self.machine.buffers[buffer].space
    }

    fn host_touch(&self, mode: Mode, region: Region) -> Result<Op, Invalid> {
        let touch = self.touch(mode, region)?;
        if self.space(touch.buffer) == Space::Device {
            return Err(Fault::DeviceMemory(region.name()).into());
        }
        Ok(Op::work(None, [touch]))
    }

    fn copy_ends(&self, from: Region, to: Region) -> Result<[Touch; 2], Invalid> {
        let (from, to) = (self.touch(Mode::Read, from)?, self.touch(Mode::Write, to)?);
        if from.to - from.from != to.to - to.from {
            return Err(Fault::UnequalCopy { from: from.to - from.from, to: to.to - to.from }.into());
        }
        if from.buffer == to.buffer && from.from < to.to && to.from < from.to {
            return Err(Fault::OverlappingCopy(self.machine.buffers[from.buffer].name).into());
        }
        Ok([from, to])
    }

    /// Whether the statement calls the driver.
    pub(super) fn calls_driver(&self, statement: &Statement) -> bool {
        match *statement {
            Statement::Free { buffer, on: None } => !matches!(
                self.scope.get(buffer).map(|binding| binding.object),
                Ok(Object::Buffer(buffer)) if self.space(buffer) == Space::Pageable
            ),
            Statement::Signal { stream, .. } | Statement::Await { stream, .. } => stream.is_some(),
            Statement::View { .. }
            | Statement::Timeline { .. }
            | Statement::Pageable { .. }
            | Statement::Collective { .. }
            | Statement::Read(_)
            | Statement::Write(_)
            | Statement::Expect { .. }
            | Statement::Repeat(_)
            | Statement::End
            | Statement::Exit => false,
            _ => true,
        }
    }

    pub(super) fn call(&mut self, site: Site, statement: &Statement) -> Result<(), Invalid> {
        if statement.declares() == Some(Name::LEGACY) {
            return Err(Fault::Legacy.into());
        }
        match *statement {
            Statement::Launch { stream, label, joins, ref accesses, .. } => {
                let stream = self.stream(stream)?;
                let mut touches = Touches::new();
                for &(mode, region) in accesses {
                    let touch = self.touch(mode, region)?;
                    if touch.from < touch.to {
                        touches.push(touch);
                    }
                }
                let work = Op::Work { label, touches };
                match joins {
                    None => self.issue(stream, site, work),
                    Some((name, rank)) => {
                        let collective = lookup!(self, name, Collective, "a collective")?;
                        self.collectives[collective].admit(rank)?;
                        self.issue_joint(stream, site, (collective, rank), work);
                    }
                }
            }
            Statement::Copy { stream, label, from, to, .. } => {
                let (stream, ends) = (self.stream(stream)?, self.copy_ends(from, to)?);
                self.copy(site, stream, label, ends);
            }
            Statement::Fill { stream, label, region, .. } => {
                let (stream, touch) = (self.stream(stream)?, self.touch(Mode::Write, region)?);
                self.issue(stream, site, Op::work(label, [touch]));
            }
            Statement::Record { event, stream, external } => {
                let (event, stream) = (lookup!(self, event, Event, "an event")?, self.stream(stream)?);
                self.record(site, event, stream, external);
            }
            Statement::Wait { stream, event, external } => {
                let (stream, event) = (self.stream(stream)?, lookup!(self, event, Event, "an event")?);
                if !self.captures_wait(site, stream, event, external) {
                    self.wait(site, stream, event, Edge { judged: self.judges_waits, ..Edge::WRITTEN });
                }
            }
            Statement::Sync(name) => match self.object(name)? {
                Object::Stream(stream) if self.allows_sync(site, Some(stream)) => {
                    self.machine.sync(site, Target::Stream(stream));
                }
                Object::Stream(_) => {}
                Object::Event(event) => {
                    if let Some(mark) = self.mark_of(site, event) {
                        self.machine.sync(site, Target::Mark(mark));
                    }
                }
                other => return Err(other.mistaken_for(name, "a stream or an event")),
            },
            Statement::SyncAll => {
                self.allows_sync(site, None);
                self.machine.sync(site, Target::Everything);
            }
            Statement::Read(region) => self.act(None, site, self.host_touch(Mode::Read, region)?),
            Statement::Write(region) => self.act(None, site, self.host_touch(Mode::Write, region)?),
            Statement::Signal { stream, timeline, value } => {
                let (stream, timeline) = (self.actor(stream)?, self.timeline(timeline)?);
                self.act(stream, site, Op::Signal(timeline, value));
            }
            Statement::Await { stream, timeline, value } => {
                match (self.actor(stream)?, self.timeline(timeline)?) {
                    (Some(stream), timeline) => self.issue(stream, site, Op::Await(timeline, value)),
                    (None, timeline) => self.machine.sync(site, Target::Value(timeline, value)),
                }
            }
            Statement::Expect { timeline, value } => {
                let timeline = self.timeline(timeline)?;
                self.act(None, site, Op::Expect(timeline, value));
            }
            Statement::Callback { stream, ref body } => {
                let stream = self.stream(stream)?;
                let op = self.callback(site, body)?;
                self.issue(stream, site, op);
            }
            Statement::Alloc { name, size, on } => self.allocate(site, name, size, Space::Device, on)?,
            Statement::Pinned { name, size } => self.allocate(site, name, size, Space::Pinned, None)?,
            Statement::Pageable { name, size } => self.allocate(site, name, size, Space::Pageable, None)?,
            Statement::Free { buffer: name, on } => {
                let (buffer, stream) = (self.buffer(name)?, self.actor(on)?);
                self.disown(name);
                if self.allows_free(site, buffer, stream) {
                    self.act(stream, site, Op::Free(buffer));
                }
            }
            Statement::View { name, region } => {
                let Touch { buffer, from, to, .. } = self.touch(Mode::Use, region)?;
                self.declare(site, name, Object::View { buffer, from, to });
            }
            Statement::Stream { name, kind, device } => {
                if kind == StreamKind::Legacy
                    && self.machine.devices.get(&device).is_some_and(|d| d.legacy.is_some())
                {
                    return Err(Fault::SecondLegacy(device).into());
                }
                let stream = self.machine.new_stream(name, kind, device);
                self.declare(site, name, Object::Stream(stream));
            }
            Statement::Event { name, device } => {
                let event =
                    self.events.insert(Event { name, device, recorded: Recorded::Never, destroyed: None });
                self.declare(site, name, Object::Event(event));
            }
            Statement::Timeline { name, value } => {
                let mut timeline = Timeline::new(name, self.timelines_declared, value);
                self.timelines_declared += 1;
                let late = self.foreseen.range((timeline.serial, 0)..=(timeline.serial, u64::MAX));
                timeline.foreseen.extend(late.map(|signal| signal.1));
                let timeline = self.machine.timelines.insert(timeline);
                self.declare(site, name, Object::Timeline(timeline));
            }
            Statement::Collective { name, ranks } => {
                let collective = self.collectives.insert(super::collective::Collective::new(name, ranks)?);
                self.declare(site, name, Object::Collective(collective));
            }
            Statement::Destroy(name) => self.destroy(site, name)?,
            Statement::Capture { stream, relaxed } => {
                let stream = self.stream(stream)?;
                self.begin_capture(site, stream, relaxed);
            }
            Statement::Graph { name, stream } => {
                let stream = self.stream(stream)?;
                let graph = self.end_capture(site, stream);
                self.declare(site, name, Object::Graph(graph));
            }
            Statement::Replay { stream, graph: name } => {
                let (stream, graph) = (self.stream(stream)?, lookup!(self, name, Graph, "a graph")?);
                self.replay(site, stream, graph, name);
            }
            Statement::Exit => drop(self.exit.get_or_insert(site)),
            Statement::Repeat(_) | Statement::End => return Err(Fault::Loop.into()),
        }
        Ok(())
    }

    fn act(&mut self, stream: Option<StreamKey>, site: Site, op: Op) {
        match stream {
            Some(stream) => self.issue(stream, site, op),
            None => self.machine.on_host(site, &op),
        }
    }

    fn declare(&mut self, site: Site, name: Name, object: Object) {
        let Some(lost) = self.scope.bind(name, object, site).filter(|old| old.owned) else { return };
        self.machine.findings.flag(Cause::Leak { declared: lost.declared }, name, site);
        if let Object::Stream(stream) = lost.object {
            self.machine.enqueue(stream, site, Op::Retire);
        }
    }

    fn disown(&mut self, name: Name) {
        self.scope.get_mut(name).into_iter().for_each(|binding| binding.owned = false);
    }

    fn allocate(
        &mut self,
        site: Site,
        name: Name,
        size: u64,
        space: Space,
        on: Option<Name>,
    ) -> Result<(), Invalid> {
        let stream = self.actor(on)?;
        let buffer = self.machine.buffers.insert(Buffer::new(name, size, space, site, on));
        self.note_allocation(site, buffer, stream);
        self.declare(site, name, Object::Buffer(buffer));
        self.act(stream, site, if stream.is_some() { Op::Allocate(buffer) } else { Op::work(None, []) });
        Ok(())
    }

    fn destroy(&mut self, site: Site, name: Name) -> Result<(), Invalid> {
        match self.object(name)? {
            Object::Stream(stream) if self.machine.streams[stream].kind == StreamKind::Legacy => {
                return Err(Fault::Legacy.into());
            }
            Object::Stream(stream) => {
                self.refuse_in_capture(site, stream, Breach::Unsupported);
                self.machine.enqueue(stream, site, Op::Retire);
            }
            Object::Event(event) => drop(self.events[event].destroyed.get_or_insert(site)),
            Object::Graph(_) => {}
            other => return Err(other.mistaken_for(name, "an event, a stream or a graph")),
        }
        self.disown(name);
        self.scope.get_mut(name).map(|binding| binding.destroyed.get_or_insert(site));
        Ok(())
    }

    fn copy(&mut self, site: Site, stream: StreamKey, label: Option<Name>, [from, to]: [Touch; 2]) {
        let [staged, blocks] = [from, to].map(|end| self.space(end.buffer) == Space::Pageable);
        if staged || blocks {
            self.machine.findings.flag(Cause::Pageable, if staged { from.through } else { to.through }, site);
            if self.refuse_in_capture(site, stream, Breach::Unsupported) {
                return;
            }
        }
        if staged {
            self.machine.on_host(site, &Op::work(None, [from]));
        }
        self.issue(stream, site, Op::work(label, [from, to].into_iter().skip(staged.into())));
        if blocks {
            self.machine.sync(site, Target::Stream(stream));
        }
    }

    fn record(&mut self, site: Site, key: EventKey, stream: StreamKey, external: bool) {
        let (event, device) = (&self.events[key], self.machine.streams[stream].device);
        if event.device != device {
            self.machine.findings.flag(
                Cause::WrongDevice { event: event.device, stream: device },
                event.name,
                site,
            );
        }
        if !self.captures_record(site, stream, key, external) {
            self.events[key].recorded = Recorded::At(self.machine.record(stream, site));
        }
    }

    pub(super) fn wait(&mut self, site: Site, stream: StreamKey, event: EventKey, edge: Edge) {
        if let Some(mark) = self.mark_of(site, event) {
            self.machine.submit(stream, site, Op::Wait(mark, edge));
        }
    }

    /// The operation that a callback comes to. A driver call in it is refused (C16), but names that
    /// it declares or gives up count, so that later lines can still be checked.
    fn callback(&mut self, site: Site, body: &Statement) -> Result<Op, Invalid> {
        let forbidden = self.calls_driver(body);
        let op = match *body.innermost() {
            Statement::Repeat(_) | Statement::End | Statement::Exit => return Err(Fault::InCallback.into()),
            ref inner if inner.declares().is_some() => self.call(site, inner).map(|()| Op::work(None, []))?,
            Statement::Read(region) => self.host_touch(Mode::Read, region)?,
            Statement::Write(region) => self.host_touch(Mode::Write, region)?,
            Statement::Signal { timeline, value, .. } => Op::Signal(self.timeline(timeline)?, value),
            Statement::Await { timeline, value, .. } => Op::Await(self.timeline(timeline)?, value),
            Statement::Expect { timeline, value } => Op::Expect(self.timeline(timeline)?, value),
            Statement::Copy { from, to, .. } => self.copy_ends(from, to).map(|_| Op::Forbidden)?,
            Statement::Free { buffer: name, .. } => {
                let buffer = self.buffer(name)?;
                self.disown(name);
                Op::Free(buffer)
            }
            Statement::Destroy(name) => {
                self.disown(name);
                Op::Forbidden
            }
            ref inner => {
                inner.regions().try_for_each(|region| self.touch(Mode::Use, region).map(drop))?;
                Op::Forbidden
            }
        };
        Ok(if forbidden { Op::Forbidden } else { op })
    }

    pub(super) fn report_destroyed(&mut self, name: Name, site: Site, destroyed: Site) {
        self.machine.findings.add(Cause::UseAfterDestroy, name, Party::at(site), Some(Party::at(destroyed)));
    }
}
