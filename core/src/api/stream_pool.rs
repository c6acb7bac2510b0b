//! Streams to borrow, for work that comes and goes.

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Name, Result, Runtime, Stream, StreamOptions};

/// Lends out streams, and makes another when none is free. A clone is another handle to the same pool.
#[derive(Clone, Debug)]
pub struct StreamPool(Arc<Lender>);

#[derive(Debug)]
struct Lender {
    runtime: Runtime,
    name: Name,
    options: StreamOptions,
    idle: Mutex<Vec<Stream>>,
}

impl Lender {
    /// Fails in a forked child, where the lock may be held for ever.
    fn idle(&self) -> Result<MutexGuard<'_, Vec<Stream>>> {
        self.runtime.core.check_not_forked()?;
        Ok(self.idle.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Runtime {
    /// An empty pool of streams with this name and these options.
    pub fn stream_pool(&self, name: impl Into<Name>, options: StreamOptions) -> StreamPool {
        StreamPool(Arc::new(Lender {
            runtime: self.clone(),
            name: name.into(),
            options,
            idle: Mutex::default(),
        }))
    }
}

impl StreamPool {
    /// Borrows the stream that was returned longest ago. Its last borrower's work may still be running, but
    /// none of it is held on the host, and its failures are left to [`Runtime::synchronize`].
    pub fn borrow(&self) -> Result<PooledStream> {
        let Lender { runtime, name, options, .. } = &*self.0;
        let mut idle = self.0.idle()?;
        let clear = runtime.core.take_clear_stream(idle.iter().map(|stream| stream.0.slot))?;
        let found = clear.map(|index| idle.remove(index));
        drop(idle);
        let stream = found.map_or_else(|| runtime.stream_with(name.clone(), *options), Ok)?;
        Ok(PooledStream { stream, pool: self.clone() })
    }
}

/// A stream from a [`StreamPool`], which it goes back to when this is dropped.
#[derive(Debug)]
pub struct PooledStream {
    stream: Stream,
    pool: StreamPool,
}

impl Deref for PooledStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        if let Ok(mut idle) = self.pool.0.idle() {
            idle.push(self.stream.clone());
        }
    }
}
