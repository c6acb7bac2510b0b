//! Buffers that are handed out before their contents exist.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytemuck::Pod;

use super::draft::Draft;
use super::stream::StreamHandle;
use crate::runtime::{Label, Spans};
use crate::{Buffer, Error, Result, Runtime, Signaller, Stream, StreamOptions};

/// The duty to fill a buffer from [`Stream::promise`]. Share it by reference to write from several threads.
///
/// Work that uses the buffer stays on the host until [`finish`](Self::finish). If the promise fails or is
/// dropped, all such work fails, now and later.
pub struct Promise<T> {
    buffer: Buffer<T>,
    /// The users' streams may be waiting for this buffer, so its chunks need a stream that never waits.
    filler: Stream,
    filled: Signaller,
    written: Mutex<Spans<()>>,
}

/// Past this many fillers, promises share one whatever their memory waits for.
const MOST_FILLERS: usize = 64;

/// The streams that promised buffers are filled on. Each lives while a promise needs it.
pub(super) type Fillers = Mutex<Vec<Filler>>;

pub(super) struct Filler {
    stream: Weak<StreamHandle>,
    device: u32,
    shared: bool,
}

impl Runtime {
    /// Chunks that must wait for their memory's last owner get a stream of their own, so that they hold up no
    /// other promise.
    fn filler(&self, device: u32, chunks_wait: bool) -> Result<Stream> {
        let fillers = || self.fillers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut known = fillers();
        known.retain(|filler| filler.stream.strong_count() > 0);
        let shared = !chunks_wait || known.len() >= MOST_FILLERS;
        let mut usable = known.iter().filter(|filler| shared && filler.shared && filler.device == device);
        if let Some(handle) = usable.find_map(|filler| filler.stream.upgrade()) {
            return Ok(super::stream::Stream(handle));
        }
        drop(known);
        let stream = self.stream_with("promises", StreamOptions::new().device(device))?;
        fillers().push(Filler { stream: Arc::downgrade(&stream.0), device, shared });
        Ok(stream)
    }
}

impl Stream {
    /// Allocates a buffer that can be used at once, and filled later through the promise.
    #[track_caller]
    pub fn promise<T: Pod>(&self, len: usize) -> Result<(Promise<T>, Buffer<T>)> {
        self.core().check_not_capturing("a promise")?;
        let buffer = self.alloc(len)?;

        let filled =
            self.runtime().signaller(format!("promise from {}", Location::caller()).into(), 0, true)?;
        let chunks_wait = self.core().promise(buffer.handle.key, filled.timeline().0.key)?;
        let filler = self.runtime().filler(self.device(), chunks_wait)?;
        Ok((Promise { buffer: buffer.clone(), filler, filled, written: Mutex::default() }, buffer))
    }
}

impl<T: Pod> Promise<T> {
    /// Uploads a chunk, starting at element `offset`. Chunks may come in any order.
    #[track_caller]
    pub fn write(&self, offset: usize, data: &[T]) -> Result<()> {
        let chunk = self.buffer.slice(offset..offset.saturating_add(data.len()))?;
        let label = Label::new("promised chunk");
        let mut draft = Draft::new(&self.filler, &label);
        draft.add(&chunk.overwrite())?;
        draft.uses.iter_mut().for_each(|used| used.fulfils = true);
        draft.upload(bytemuck::try_cast_slice(data).unwrap_or_default(), &chunk.overwrite())?;
        self.written.lock().unwrap_or_else(PoisonError::into_inner).set(offset..offset + data.len(), ());
        Ok(())
    }

    /// Lets the buffer's users go on once the chunks have arrived. If an element was never written, this fails,
    /// and so do they.
    #[track_caller]
    pub fn finish(mut self) -> Result<()> {
        let written = self.written.get_mut().unwrap_or_else(PoisonError::into_inner);
        let result = match written.gaps(0..self.buffer.len()).pop() {
            Some(gap) => {
                Err(Error::invalid(format!("the promise was finished with elements {gap:?} never written")))
            }
            None => self.filler.op("promise finished").signal(&self.filled, 1).submit().map(drop),
        };
        result.inspect_err(|error| self.filled.fail(error.clone()))
    }

    /// Fails all work that uses the buffer, with this cause.
    pub fn fail(self, error: Error) {
        self.filled.fail(error);
    }
}

impl<T> fmt::Debug for Promise<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("buffer", &self.buffer).finish_non_exhaustive()
    }
}
