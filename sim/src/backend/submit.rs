//! Turns one command of the runtime's into the driver's waits, work and record.

use std::any::Any;
use std::sync::Arc;

use tidelock::backend::{Argument, Command, Host, HostMemory, RawEvent, RawStream, Record, Work};

use super::Sim;
use super::pinned::Pinned;
use crate::driver::call::Call;
use crate::driver::commands::Header;
use crate::driver::queue::{self, Bound};
use crate::driver::task::nanoseconds;
use crate::driver::{Code, Error, Result};
use crate::program::{DEFAULT_TAKES_NS, Mode, Statement};

impl Sim {
    pub(super) fn issue(&self, call: &mut Call<'_>, command: Command<'_>) -> Result<Option<RawEvent>> {
        let Command { stream, record, .. } = command;
        let takes_ns = command.takes.map_or(DEFAULT_TAKES_NS, nanoseconds);
        let header = Header { stream: self.id(stream.bits()), label: command.name, takes_ns };
        call.open_stream(header.stream)?;
        for event in command.waits {
            call.wait(header.stream, self.id(event.bits()), false)?;
        }
        self.issue_work(call, header, command)?;
        match record {
            Record::No => Ok(None),
            Record::New => self.record(call, stream, None, false).map(Some),
            Record::Reuse(event) => self.record(call, stream, Some(event), false).map(Some),
        }
    }

    fn issue_work(&self, call: &mut Call<'_>, header: Header<'_>, command: Command<'_>) -> Result<()> {
        match command.work {
            Work::Nothing => {}
            Work::Foreign => {
                let statement = self.launch_statement(call, header, &command)?;
                call.submit(header, statement, queue::Work::Opaque);
            }
            Work::Launch { kernel, grid, args, .. } => {
                let statement = self.launch_statement(call, header, &command)?;
                let work = match kernel.host_body() {
                    None => queue::Work::Opaque,
                    Some(body) => {
                        let args = args.iter().map(|arg| self.bind(call, arg)).collect::<Result<_>>()?;
                        let (name, body) = (kernel.name().clone(), body.clone());
                        queue::Work::Code(Arc::new(queue::Code {
                            name,
                            site: Some(command.location),
                            body,
                            grid,
                            args,
                            is_callback: false,
                        }))
                    }
                };
                call.check_launch_fault()?;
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
                let from = pinned(memory)?.lend(call, to.len, Mode::Read)?;
                call.copy(header, from, self.span(to))?;
            }
            Work::Download { from, to: Host::Pinned(memory), .. } => {
                let to = pinned(memory)?.lend(call, from.len, Mode::Write)?;
                call.copy(header, self.span(from), to)?;
            }
            Work::Graph(graph) => call.launch_graph(header.stream, self.id(graph.bits()))?,
            _ => return Err(Error::new(Code::Unsupported, "the simulator is older than the runtime")),
        }
        Ok(())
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

fn pinned(memory: &mut dyn HostMemory) -> Result<&mut Pinned> {
    let foreign = || Error::new(Code::InvalidHandle, "the pinned memory is another backend's");
    (memory as &mut dyn Any).downcast_mut().ok_or_else(foreign)
}
