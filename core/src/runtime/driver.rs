//! The only place that calls a backend's unsafe methods.
//!
//! Every call here rests on the same ground. The engine got each handle from this backend, and gives it up
//! once, as a chore, when no thread has it pinned and no unfinished operation uses it. Regions were checked
//! against their buffers when the operation was built, and buffers are released only after their uses (P1).
#![allow(unsafe_code)]

use std::time::Duration;

use super::Shared;
use crate::Result;
use crate::backend::{Backend, Command, HostRegion, Parameter, RawEvent, RawGraph, RawKernel, RawStream};
use crate::engine::{Chore, Object};
use crate::sync::user_code;

/// The right to call the backend, which `Locked::driver` grants.
#[derive(Clone, Copy)]
pub(crate) struct Driver<'a> {
    pub shared: &'a Shared,
}

impl<'a> Driver<'a> {
    #[inline]
    pub(super) fn new(shared: &'a Shared) -> Self {
        Self { shared }
    }

    #[inline]
    pub fn backend(self) -> &'a dyn Backend {
        &*self.shared.backend
    }

    /// For calls that come in a series: the exit hook may have stopped waiting for this thread.
    #[inline(always)]
    pub fn check_gate(self) -> Result<()> {
        match &self.shared.gate {
            Some(gate) => gate.check(),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub fn submit(self, command: Command<'_>) -> Result<Option<RawEvent>> {
        self.check_gate()?;
        // SAFETY: See the module's comment. The waits are pinned, and the host memory of a transfer stays
        // with the engine until the command has finished. `launch` is unsafe for what the kernel does.
        unsafe { self.backend().submit(command) }
    }

    pub fn query(self, event: RawEvent) -> Result<bool> {
        self.check_gate()?;
        // SAFETY: The caller has the event pinned.
        unsafe { self.backend().query(event) }
    }

    pub fn wait(self, event: RawEvent) -> Result<()> {
        self.check_gate()?;
        // SAFETY: The caller has the event pinned.
        unsafe { self.backend().wait(event) }
    }

    /// For an event that the engine has never heard of.
    pub fn wait_and_destroy(self, event: RawEvent) -> Result<()> {
        let waited = self.wait(event);
        self.check_gate()?;
        self.carry_out(Chore::Destroy(Object::Event(event)));
        waited
    }

    pub fn parameters(self, kernel: RawKernel) -> Option<Vec<Parameter>> {
        // SAFETY: The backend has just loaded the kernel.
        unsafe { self.backend().parameters(kernel) }
    }

    pub fn pin(self, memory: HostRegion, writable: bool) -> Result<()> {
        // SAFETY: The caller holds the memory's owner, which the engine then keeps until `unpin`.
        unsafe { self.backend().pin(memory, writable) }
    }

    pub fn timestamp(self, stream: RawStream) -> Result<RawEvent> {
        self.check_gate()?;
        // SAFETY: The caller has the stream's turn, so the stream is live.
        unsafe { self.backend().timestamp(stream) }
    }

    pub fn elapsed(self, start: RawEvent, end: RawEvent) -> Result<Duration> {
        self.check_gate()?;
        // SAFETY: The caller keeps both timestamps, and has seen both finish.
        unsafe { self.backend().elapsed(start, end) }
    }

    pub fn begin_capture(self, streams: &[RawStream]) -> Result<()> {
        // SAFETY: The caller has the turn of each stream. They are distinct, and of one device.
        unsafe { self.backend().begin_capture(streams) }
    }

    pub fn end_capture(self, streams: &[RawStream]) -> Result<RawGraph> {
        // SAFETY: This thread began the capture, and still has the turn of each stream.
        unsafe { self.backend().end_capture(streams) }
    }

    pub fn carry_out(self, chore: Chore) {
        let backend = self.backend();
        // SAFETY: The engine makes one chore for each object, after its last use.
        unsafe {
            match chore {
                Chore::Destroy(Object::Event(event)) => backend.destroy_event(event),
                Chore::Destroy(Object::Graph(graph)) => backend.destroy_graph(graph),
                Chore::Free(_, memory, _) => backend.free(memory),
                Chore::FreeHost(memory) => backend.free_host(memory),
                Chore::Return(borrowed) => {
                    if borrowed.region().pinned {
                        backend.unpin(borrowed.region());
                    }
                    // The panic hook has reported a panic, and there is nobody else to tell.
                    let _ = user_code(|| {
                        borrowed.release();
                        Ok(())
                    });
                }
                Chore::DestroyStream(stream) => backend.destroy_stream(stream),
            }
        }
    }

    pub fn close(self) {
        // SAFETY: `shutdown` calls this once, after every chore, in a phase that admits no other call.
        unsafe { self.backend().close() }
    }
}
