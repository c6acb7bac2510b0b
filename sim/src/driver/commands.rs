//! Launches, copies, fills and callbacks.

use std::sync::Arc;

use super::bytes::{Contents, Place};
use super::call::{Call, Driver};
use super::chances::Fault;
use super::error::{Code, Error, Result};
use super::handles::{Id, Span, Stream};
use super::memory::check_same_size;
use super::options::Profile;
use super::queue::{self, Bound, Work};
use super::state::State;
use super::task::{Arg, Task};
use crate::program::{DEFAULT_TAKES_NS, Mode, Name, Region, Statement, StreamKind};

/// What NVIDIA's OpenCL demands of a sub-buffer's origin. The full profile's least is 128 (O20).
pub(crate) const OPENCL_ALIGNMENT: usize = 512;

/// What every command has: where it goes, what it is called and how long it takes.
#[derive(Clone, Copy)]
pub(crate) struct Header<'a> {
    pub stream: Id,
    pub label: &'a str,
    /// If the user said.
    pub takes_ns: Option<u64>,
    /// Whether the caller means to block, so that pageable memory is no cause for a warning.
    pub blocks: bool,
}

impl<'a> Header<'a> {
    pub(super) fn plain(stream: Stream) -> Self {
        Self { stream: stream.0, label: "", takes_ns: None, blocks: false }
    }

    pub fn of(stream: Id, task: &'a Task) -> Self {
        Self { stream, label: &task.name, takes_ns: Some(task.takes_ns), blocks: false }
    }

    pub fn takes_ns(self) -> u64 {
        self.takes_ns.unwrap_or(DEFAULT_TAKES_NS)
    }
}

impl State {
    /// The bytes that an access conflicts on: in OpenCL, the whole memory object (O21, O22).
    fn conflicts_on(&self, span: Span) -> Result<Region> {
        let (place, region) = self.resolve(span)?;
        let widens = self.profile == Profile::OpenCl
            && place.len > 0
            && self.allocations[span.memory].device.is_some();
        Ok(if widens { Region::whole(region.name()) } else { region })
    }

    pub fn launch_statement(
        &mut self,
        header: Header<'_>,
        joins: Option<(Name, u32)>,
        spans: impl Iterator<Item = (Mode, Span)>,
    ) -> Result<Statement> {
        let stream = self.open_stream(header.stream)?;
        let mut accesses = Vec::with_capacity(spans.size_hint().1.unwrap_or(0));
        for (mode, span) in spans {
            accesses.push((mode, self.conflicts_on(span)?));
        }
        let label = self.witness.label(header.label);
        Ok(Statement::Launch { stream, label, joins, accesses, takes_ns: header.takes_ns() })
    }

    /// A copy statement cannot be wider than its bytes, so a launch that takes no time stands beside it.
    fn say_widened(&mut self, header: Header<'_>, accesses: &[(Mode, Span)]) -> Result<()> {
        let widens =
            |&(_, span): &(Mode, Span)| self.conflicts_on(span) != self.resolve(span).map(|found| found.1);
        if self.profile == Profile::OpenCl && accesses.iter().any(widens) {
            let statement = self.launch_statement(
                Header { takes_ns: Some(0), ..header },
                None,
                accesses.iter().copied(),
            )?;
            self.witness.say(statement);
        }
        Ok(())
    }

    pub fn bind(&self, args: &[Arg], is_kernel: bool) -> Result<Vec<Bound>> {
        let bind = |arg: &Arg| match *arg {
            Arg::Scalar(ref bytes) => Ok(Bound::Scalar(bytes.clone())),
            Arg::Memory(Mode::Use, _) => Ok(Bound::Scalar(Box::default())),
            Arg::Memory(mode, span) => self.bind_memory(span, mode == Mode::Write, is_kernel),
        };
        args.iter().map(bind).collect()
    }

    pub fn bind_memory(&self, span: Span, writable: bool, is_kernel: bool) -> Result<Bound> {
        let (place, _) = if is_kernel { self.resolve(span)? } else { self.resolve_on_host(span)? };
        if is_kernel && self.profile == Profile::OpenCl && !place.offset.is_multiple_of(OPENCL_ALIGNMENT) {
            let message = format!(
                "a kernel argument starts at byte {}, not at a multiple of {OPENCL_ALIGNMENT}",
                place.offset
            );
            return Err(Error::new(Code::InvalidValue, message));
        }
        Ok(Bound::Memory { place, writable })
    }

    /// OpenCL gives a kernel a slice as a sub-buffer, and one that is written must overlap no other argument (O21).
    fn check_slices(&self, task: &Task) -> Result<()> {
        let spans =
            || task.accesses().filter(|(_, span)| self.profile == Profile::OpenCl && span.start < span.end);
        for (_, written) in spans().filter(|&(mode, _)| mode == Mode::Write) {
            let siblings = || spans().map(|(_, span)| span).filter(|span| span.memory == written.memory);
            let clashes =
                |other: Span| other != written && other.start < written.end && written.start < other.end;
            if siblings().any(|other| other.start > 0) && siblings().any(clashes) {
                return Err(Error::new(
                    Code::InvalidValue,
                    "a slice that a kernel writes overlaps another of its arguments",
                ));
            }
        }
        Ok(())
    }

    fn work_of(&self, task: &Task, is_callback: bool) -> Result<Work> {
        let args = self.bind(&task.args, !is_callback)?;
        let body = task.body.clone().or_else(|| is_callback.then(|| Arc::new(|_: &_| Ok(())) as _));
        let (name, site) = (task.name.clone(), self.witness.site);
        Ok(match body {
            Some(body) => {
                Work::Code(Arc::new(queue::Code { name, site, body, grid: task.grid, args, is_callback }))
            }
            None if self.loans.are_made() => Work::Touch(args.into()),
            None => Work::Opaque,
        })
    }

    pub fn check_launch_fault(&mut self) -> Result<()> {
        if self.faults.strikes(Fault::Launch) {
            return Err(Error::new(Code::LaunchRefused, "the launch was refused: an injected fault"));
        }
        Ok(())
    }

    /// Accepts device work that has passed every check.
    pub fn submit(&mut self, header: Header<'_>, statement: Statement, mut work: Work) {
        match statement {
            Statement::Copy { .. } => self.counts.copies += 1,
            Statement::Fill { .. } => self.counts.fills += 1,
            _ => self.counts.launches += 1,
        }
        if let (Statement::Launch { .. }, Some(point)) = (&statement, self.captures.point(header.stream)) {
            self.captures.payload(point.capture).into_iter().for_each(|recording| recording.launches += 1);
        }
        self.witness.say(statement);
        if let Work::Kernel(_, lines) = &mut work {
            lines.own = self.witness.line;
        }
        if self.faults.strikes(Fault::DeviceLoss) {
            self.discarded.push(std::mem::replace(&mut work, Work::Fault));
        }
        let posts = self.posts_of(&work);
        self.enqueue(header.stream, work, header.takes_ns());
        posts.into_iter().for_each(|(flag, value)| self.post(header.stream, flag, value));
    }

    fn copy_statement(&mut self, header: Header<'_>, from: Region, to: Region) -> Statement {
        let (stream, label) = (self.streams.name(header.stream), self.witness.label(header.label));
        Statement::Copy { stream, label, from, to, takes_ns: header.takes_ns() }
    }

    /// Gives a copy or a fill the time that its size needs, unless it has one.
    fn paced<'a>(&self, header: Header<'a>, bytes: usize, within_device: bool) -> Header<'a> {
        Header { takes_ns: header.takes_ns.or(Some(self.bandwidth.takes_ns(bytes, within_device))), ..header }
    }

    pub fn copy(&mut self, header: Header<'_>, source: Span, target: Span) -> Result<()> {
        self.open_stream(header.stream)?;
        let ((from, from_region), (to, to_region)) = (self.resolve(source)?, self.resolve(target)?);
        check_same_size(from.len, to.len)?;
        if source.memory == target.memory && source.start.max(target.start) < source.end.min(target.end) {
            return Err(Error::new(Code::InvalidValue, "the source and the target of a copy overlap"));
        }
        [source, target].into_iter().try_for_each(|span| self.commit(span))?;
        self.say_widened(header, &[(Mode::Read, source), (Mode::Write, target)])?;
        let [first, second] = [source, target].map(|span| self.allocations[span.memory].device);
        let header = self.paced(header, from.len, first.is_some() && first == second);
        let statement = self.copy_statement(header, from_region, to_region);
        self.allocations[target.memory].is_opaque = true;
        self.submit(header, statement, Work::Copy { from, to });
        Ok(())
    }

    pub fn fill(&mut self, header: Header<'_>, target: Span, pattern: &[u8]) -> Result<()> {
        let stream = self.open_stream(header.stream)?;
        let (place, region) = (self.resolve(target)?.0, self.conflicts_on(target)?);
        if pattern.is_empty() || !place.len.is_multiple_of(pattern.len()) {
            let message = format!("a pattern of {} bytes does not divide {} bytes", pattern.len(), place.len);
            return Err(Error::new(Code::InvalidValue, message));
        }
        self.commit(target)?;
        let (label, header) = (self.witness.label(header.label), self.paced(header, place.len, true));
        let statement = Statement::Fill { stream, label, region, takes_ns: header.takes_ns() };
        self.submit(header, statement, Work::Store(place, Contents::repeat(pattern, place.len)));
        Ok(())
    }

    /// Submits a copy to or from ordinary host memory, which has a name only during the call.
    fn pageable_copy(&mut self, header: Header<'_>, mode: Mode, span: Span, work: Work) -> Result<()> {
        let (place, region) = self.resolve(span)?;
        self.commit(span)?;
        self.say_widened(header, &[(mode, span)])?;
        let header = self.paced(header, place.len, false);
        let name = self.witness.names.acquire("pageable");
        let size = place.len as u64;
        self.witness.say(if header.blocks {
            Statement::Staging { name, size }
        } else {
            Statement::Pageable { name, size }
        });
        let (from, to) =
            if mode == Mode::Write { (Region::whole(name), region) } else { (region, Region::whole(name)) };
        let statement = self.copy_statement(header, from, to);
        self.submit(header, statement, work);
        self.witness.say(Statement::Free { buffer: name, on: None });
        self.witness.names.release(name);
        Ok(())
    }

    pub fn upload(&mut self, header: Header<'_>, bytes: &[u8], target: Span) -> Result<()> {
        self.open_stream(header.stream)?;
        let (place, _) = self.resolve(target)?;
        check_same_size(bytes.len(), place.len)?;
        self.check_not_captured(header.stream, "a copy from pageable memory")?;
        self.pageable_copy(header, Mode::Write, target, Work::Store(place, Contents::of(bytes)))
    }

    fn callback(&mut self, stream: Id, task: &Task) -> Result<()> {
        self.open_stream(stream)?;
        let work = self.work_of(task, true)?;
        self.scheduler.has_callbacks = true;
        // O13: an OpenCL callback holds up nothing, just as if it had a stream of its own.
        let own = if self.profile == Profile::OpenCl { Some(self.branch(stream)?) } else { None };
        let stream = own.unwrap_or(stream);
        for (mode, span) in task.accesses().filter(|&(mode, _)| mode != Mode::Use) {
            let region = self.resolve(span)?.1;
            let body = Box::new(if mode == Mode::Write {
                Statement::Write(region)
            } else {
                Statement::Read(region)
            });
            self.witness.say(Statement::Callback { stream: self.streams.name(stream), body });
        }
        if task.accesses().all(|(mode, _)| mode == Mode::Use) {
            let body = Box::new(Statement::Pass);
            self.witness.say(Statement::Callback { stream: self.streams.name(stream), body });
        }
        self.enqueue(stream, work, task.takes_ns);
        if !self.is_captured(stream) {
            self.watch_callback(stream, self.streams[stream].tail)?;
        }
        own.map_or(Ok(()), |own| self.destroy_stream(own))
    }

    /// A new stream that follows all the work so far on `stream`.
    fn branch(&mut self, stream: Id) -> Result<Id> {
        let branch = self.create_stream(self.streams[stream].device, "callback", StreamKind::NonBlocking)?;
        self.link(stream, branch)?;
        Ok(branch)
    }

    /// Makes `later` follow all the work so far on `earlier`, through an event that no user made.
    pub fn link(&mut self, earlier: Id, later: Id) -> Result<()> {
        self.open_stream(earlier)?;
        let site = self.witness.site.take();
        let linked = self.create_event(self.streams[earlier].device, "link", false).and_then(|event| {
            let linked = self.record(event, earlier, false).and_then(|()| self.wait(later, event, false));
            self.destroy_event(event).and(linked)
        });
        self.witness.site = site;
        linked
    }
}

impl Call<'_> {
    pub fn download(&mut self, header: Header<'_>, source: Span, into: &mut [u8]) -> Result<()> {
        let statement = Statement::Sync(self.open_stream(header.stream)?);
        let (from, _) = self.resolve(source)?;
        check_same_size(from.len, into.len())?;
        self.check_not_captured(header.stream, "a copy to pageable memory")?;
        let to = Place { block: self.blocks.add(from.len, None), offset: 0, len: from.len };
        let copied = self.pageable_copy(header, Mode::Read, source, Work::Copy { from, to }).and_then(|()| {
            self.flush(header.stream);
            let state = &self.streams[header.stream];
            self.block_on(state.tail, state.device, &statement)
        });
        if copied.is_ok() {
            self.blocks.load(to).copy_to(into);
        }
        self.blocks.remove(to.block);
        copied
    }
}

/// Work. Each call returns at once, unless it says otherwise.
impl Driver {
    /// Launches a kernel.
    #[track_caller]
    pub fn launch(&self, stream: Stream, task: &Task) -> Result<()> {
        self.call(|call| {
            let header = Header::of(stream.0, task);
            let statement = call.launch_statement(header, None, task.accesses())?;
            let work = match &task.executes {
                Some((code, reach)) => {
                    let reach =
                        reach.iter().map(|&(mode, span)| Ok((call.resolve(span)?.0, mode != Mode::Read)));
                    let reach = reach.collect::<Result<_>>()?;
                    call.kernel(stream.0, &task.name, task.takes_ns, code.clone(), reach)
                }
                None => call.work_of(task, false)?,
            };
            call.check_slices(task)?;
            task.accesses().try_for_each(|(_, span)| call.commit(span))?;
            call.check_launch_fault()?;
            for (_, span) in task.accesses().filter(|&(mode, _)| mode != Mode::Read) {
                call.allocations[span.memory].is_opaque = true;
            }
            call.submit(header, statement, work);
            Ok(())
        })
    }

    /// Copies between spans of one size that do not overlap, on any devices or in pinned memory.
    #[track_caller]
    pub fn copy(&self, stream: Stream, from: impl Into<Span>, to: impl Into<Span>) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        self.call(|call| call.copy(Header::plain(stream), from, to))
    }

    /// Repeats a pattern, whose length divides the span's.
    #[track_caller]
    pub fn fill(&self, stream: Stream, to: impl Into<Span>, pattern: &[u8]) -> Result<()> {
        let to = to.into();
        self.call(|call| call.fill(Header::plain(stream), to, pattern))
    }

    /// Copies from pageable memory. The bytes are taken during the call and arrive later (C22).
    #[track_caller]
    pub fn upload(&self, stream: Stream, from: &[u8], to: impl Into<Span>) -> Result<()> {
        let to = to.into();
        self.call(|call| call.upload(Header::plain(stream), from, to))
    }

    /// Copies to pageable memory, and so waits for the stream (C23).
    #[track_caller]
    pub fn download(&self, stream: Stream, from: impl Into<Span>, to: &mut [u8]) -> Result<()> {
        let from = from.into();
        self.call(|call| call.download(Header::plain(stream), from, to))
    }

    /// Runs a task on the host when `stream` gets here, and holds the stream meanwhile (C14). Its
    /// arguments are pinned memory. It may not call the driver (C16), and a lost device skips it (C18).
    #[track_caller]
    pub fn callback(&self, stream: Stream, task: &Task) -> Result<()> {
        self.call(|call| call.callback(stream.0, task))
    }
}
