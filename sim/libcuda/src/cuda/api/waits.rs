//! Every call in which the host learns that work has finished. In a recorded run, each takes a [turn](turns).

use std::sync::atomic::Ordering;

use tidelock_sim::Span;
use tidelock_sim::driver::{self, Awaited, Code, Stream};

use super::copies::Order;
use crate::cuda::abi::Handle;
use crate::cuda::journal::{JOURNAL, ORIGIN};
use crate::cuda::phase::EXITED;
use crate::cuda::process::Cuda;
use crate::cuda::status::{DEINITIALIZED, NOT_READY, Result, answer};
use crate::cuda::{lock, turns};

fn in_turn<T>(wait: impl FnOnce() -> driver::Result<T>) -> Result<T> {
    let turn = turns::take();
    // The call began in time, and was held until after the exit.
    if turn.is_some() && EXITED.load(Ordering::SeqCst) { Err(answer(DEINITIALIZED)) } else { Ok(wait()?) }
}

impl Cuda {
    pub fn sync_stream(&self, stream: Stream) -> Result {
        in_turn(|| self.driver.sync_stream(stream))
    }

    pub fn sync_event(&self, event: Handle) -> Result {
        let event = self.event(event)?;
        in_turn(|| self.driver.sync(event))
    }

    pub fn sync_device(&self, device: u32) -> Result {
        in_turn(|| self.driver.sync_device(device))
    }

    pub fn download(&self, from: Span, to: &mut [u8], order: Order) -> Result {
        in_turn(|| self.driver.download_in(order.stream, from, to, order.may_wait))
    }

    fn query(&self, handle: Handle, awaited: Awaited, ask: impl FnOnce() -> driver::Result<bool>) -> Result {
        let origin = ORIGIN.get();
        let is_ready = if !JOURNAL.is_recording()
            || (self.driver.is_pending(awaited) && lock(&self.answers).refuses(origin, handle))
        {
            ask()?
        } else if turns::set_polling(false) && !self.driver.hurry(awaited) {
            // It has had its turn, and what is left is up to a callback or to another thread.
            turns::set_polling(true);
            return Err(answer(NOT_READY));
        } else {
            in_turn(|| {
                turns::set_polling(!self.driver.hurry(awaited));
                ask()
            })?
        };
        is_ready.then(|| lock(&self.answers).forget(origin, handle)).ok_or(answer(NOT_READY))
    }

    pub fn query_stream(&self, handle: Handle) -> Result {
        let stream = self.stream(handle)?.inner;
        self.query(handle, Awaited::Stream(stream), || self.driver.query_stream(stream))
    }

    pub fn query_event(&self, handle: Handle) -> Result {
        let event = self.event(handle)?;
        self.query(handle, Awaited::Event(event), || self.driver.query(event))
    }

    /// It is a query of both events too.
    pub fn elapsed_ms(&self, start: Handle, end: Handle) -> Result<f32> {
        let events = [self.event(start)?, self.event(end)?];
        let elapsed = || self.driver.elapsed(events[0], events[1]);
        if JOURNAL.is_recording() && elapsed().err().is_none_or(|error| error.code() == Code::NotReady) {
            self.query_event(end).and_then(|()| self.query_event(start))?;
        }
        Ok((elapsed()?.as_secs_f64() * 1e3) as f32)
    }
}
