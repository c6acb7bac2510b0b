//! Turns one command of the runtime's into the driver's waits, work and record.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tidelock::backend::{Argument, Command, Host, Piece, RawEvent, RawStream, Record, Region, Work};

use super::chains::is_chain;
use super::declared::Declared;
use super::host::Pinned;
use super::ptx::Launch;
use super::{Sim, bodies};
use crate::driver::call::Call;
use crate::driver::commands::Header;
use crate::driver::handles::Id;
use crate::driver::queue::{self, Bound};
use crate::driver::task::nanoseconds;
use crate::driver::{Code, Error, Result};
use crate::program::{Mode, Statement};

impl<'a> Header<'a> {
    pub(super) fn of_command(stream: Id, command: &Command<'a>) -> Self {
        Self { stream, label: command.name, takes_ns: command.takes.map(nanoseconds), blocks: false }
    }
}

impl Sim {
    pub(super) fn issue(&self, call: &mut Call<'_>, command: Command<'_>) -> Result<Option<RawEvent>> {
        let Command { stream, record, .. } = command;
        let header = Header::of_command(self.id(stream.bits()), &command);
        call.open_stream(header.stream)?;
        for event in command.waits {
            call.wait(header.stream, self.id(event.bits()), false)?;
        }
        self.issue_work(call, header, command, true)?;
        match record {
            Record::No => Ok(None),
            Record::New => self.record(call, stream, None, false).map(Some),
            Record::Reuse(event) => self.record(call, stream, Some(event), false).map(Some),
        }
    }

    /// A graph is refused whole or not at all, so its nodes are not `refusable`.
    pub(super) fn issue_work(
        &self,
        call: &mut Call<'_>,
        header: Header<'_>,
        command: Command<'_>,
        refusable: bool,
    ) -> Result<()> {
        match command.work {
            Work::Nothing => {}
            Work::Foreign => {
                let statement = self.launch_statement(call, header, &command)?;
                call.submit(header, statement, queue::Work::Opaque);
            }
            Work::Launch { kernel, loaded, grid, args, .. } => {
                let statement = self.launch_statement(call, header, &command)?;
                let declared = |call: &Call<'_>| Declared::new(self, call, args, command.accesses());
                let work = match (
                    kernel.host_body(),
                    self.modules.as_ref().and_then(|all| Some((all, all.entry(loaded.bits())?))),
                ) {
                    (Some(body), _) => {
                        let body = bodies::verified(body, kernel.is_repeatable(), declared(call));
                        let args = args.iter().map(|arg| self.bind(call, arg)).collect::<Result<_>>()?;
                        let (name, site) = (command.name.to_owned().into(), Some(command.location));
                        queue::Work::Code(Arc::new(queue::Code {
                            name,
                            site,
                            body,
                            grid,
                            args,
                            is_callback: false,
                        }))
                    }
                    (None, Some((modules, entry))) => {
                        let launch = Launch::new(modules, entry, grid, args, declared(call));
                        call.kernel(
                            header.stream,
                            header.label,
                            header.takes_ns(),
                            Arc::new(launch),
                            Vec::new(),
                        )
                    }
                    (None, None) => {
                        if command.accesses().any(|(_, mode)| mode.writes()) {
                            self.modules
                                .iter()
                                .for_each(|modules| modules.has_skipped.store(true, Ordering::Relaxed));
                        }
                        queue::Work::Opaque
                    }
                };
                for arg in args {
                    if let Argument::Buffer(region @ Region { len: 1.., .. }, _) = *arg {
                        call.commit(self.span(region))?;
                    }
                }
                if refusable {
                    call.check_launch_fault()?;
                }
                call.submit(header, statement, work);
            }
            Work::Copy { from, to, .. } => call.copy(header, self.span(from), self.span(to))?,
            Work::Fill { to, pattern, .. } => call.fill(header, self.span(to), pattern)?,
            Work::Upload { from: Host::Pageable(bytes), to, .. } => {
                call.upload(header, &bytes[..to.len.min(bytes.len())], self.span(to))?;
            }
            Work::Download { from, to: Host::Pageable(bytes), .. } => {
                let len = from.len.min(bytes.len());
                call.download(header, self.span(from), &mut bytes[..len])?;
            }
            Work::Upload { from: Host::Pinned(memory), to, .. } => {
                let from = call.lend(Pinned::start_of(memory)?, 0, to.len)?;
                call.copy(header, from, self.span(to))?;
            }
            Work::Download { from, to: Host::Pinned(memory), .. } => {
                let to = call.lend(Pinned::start_of(memory)?, 0, from.len)?;
                call.copy(header, self.span(from), to)?;
            }
            Work::Copies(pieces) => {
                let header =
                    Header { takes_ns: header.takes_ns.map(|all| all / pieces.len() as u64), ..header };
                pieces.iter().try_for_each(|&piece| self.copy(call, header, piece))?;
            }
            Work::Graph(graph) if is_chain(graph) => self.launch_chain(call, command.stream, graph)?,
            Work::Graph(graph) => call.launch_graph(header.stream, self.id(graph.bits()))?,
            _ => return Err(Error::new(Code::Unsupported, "the simulator is older than the runtime")),
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn copy(&self, call: &mut Call<'_>, header: Header<'_>, piece: Piece) -> Result<()> {
        let (from, to) = match piece {
            Piece::Copy(from, to) => (self.span(from), self.span(to)),
            Piece::Upload(from, to) if from.pinned => {
                (call.lend(from.base, from.offset, from.len)?, self.span(to))
            }
            Piece::Download(from, to) if to.pinned => {
                (self.span(from), call.lend(to.base, to.offset, to.len)?)
            }
            Piece::Upload(from, to) => {
                // SAFETY: The runtime keeps the memory, and whatever wrote it had finished when it was issued.
                let bytes = unsafe { std::slice::from_raw_parts(from.as_ptr(), from.len) };
                return call.upload(header, bytes, self.span(to));
            }
            Piece::Download(from, to) => {
                let mut bytes = vec![0; to.len];
                call.download(header, self.span(from), &mut bytes)?;
                // SAFETY: The runtime keeps the memory, and the copy has now waited for all that used it before.
                unsafe { to.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), to.len) };
                return Ok(());
            }
        };
        call.copy(header, from, to)
    }

    fn launch_statement(
        &self,
        call: &mut Call<'_>,
        header: Header<'_>,
        command: &Command<'_>,
    ) -> Result<Statement> {
        let accesses = command.accesses();
        let accesses = accesses
            .map(|(region, mode)| (if mode.writes() { Mode::Write } else { Mode::Read }, self.span(region)));
        call.launch_statement(header, None, accesses)
    }

    fn bind(&self, call: &Call<'_>, arg: &Argument<'_>) -> Result<Bound> {
        match *arg {
            // An empty buffer may have no memory.
            Argument::Buffer(region, mode) if region.len == 0 => {
                Ok(Bound::Memory { place: Default::default(), writable: mode.writes() })
            }
            Argument::Buffer(region, mode) => call.bind_memory(self.span(region), mode.writes(), true),
            Argument::Scalar(bytes) => Ok(Bound::Scalar(bytes.into())),
            _ => Err(Error::new(Code::Unsupported, "the simulator is older than the runtime")),
        }
    }

    pub(super) fn record(
        &self,
        call: &mut Call<'_>,
        stream: RawStream,
        reuse: Option<RawEvent>,
        timed: bool,
    ) -> Result<RawEvent> {
        let id = self.id(stream.bits());
        call.open_stream(id)?;
        let event = match reuse {
            Some(event) => self.id(event.bits()),
            None => call.create_event(stream.device(), "event", timed)?,
        };
        call.record(event, id, false)?;
        call.flush(id);
        Ok(RawEvent::new(stream.device(), event.bits()))
    }
}
