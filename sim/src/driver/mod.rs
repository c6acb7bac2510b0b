//! The simulated driver, for code that does its own synchronisation.
//!
//! It has streams, events, memory with real bytes, callbacks, graphs, collectives and faults. It shares no
//! ordering logic with the engine, and knows no wall time: with one thread, the seed decides everything.
//! Every call is also told to the [checker](crate::checker), which finds a race even in a run that got lucky.
//!
//! ```
//! use tidelock_sim::checker::Kind;
//! use tidelock_sim::{Driver, Task};
//!
//! let driver = Driver::new(7);
//! let (a, b) = (driver.stream(0, "a")?, driver.stream(0, "b")?);
//! let x = driver.alloc(0, "x", 1024)?;
//! driver.launch(a, &Task::new("produce").writes(x))?;
//! driver.launch(b, &Task::new("consume").reads(x))?;
//! assert_eq!(driver.errors()[0].kind(), Kind::Race);
//! # Ok::<(), tidelock_sim::driver::Error>(())
//! ```

pub(crate) mod bytes;
pub(crate) mod call;
mod capture;
mod collective;
pub(crate) mod commands;
mod error;
mod events;
mod faults;
mod graphs;
pub(crate) mod handles;
mod handover;
mod inspect;
pub(crate) mod memory;
mod options;
pub(crate) mod progress;
pub(crate) mod queue;
pub(crate) mod quirks;
mod schedule;
mod state;
mod streams;
pub(crate) mod task;
mod views;
mod witness;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

#[doc(hidden)]
pub use bytes::Backing;
use call::{Call, Shared};
pub use capture::{CaptureMode, CaptureStatus};
pub use error::{Code, Error, Result};
pub use faults::Fault;
pub use handles::{Collective, Event, Graph, Memory, Span, Stream};
pub use inspect::{Counts, Diagnosis};
pub use options::{Builder, Profile};
pub use quirks::Quirk;
pub use schedule::Schedule;
pub use streams::Stall;
pub use task::Task;

/// A simulated GPU driver. Clones share it, and any thread may call it.
///
/// A name that is given to an object is what findings and saved programs call it.
#[derive(Clone)]
pub struct Driver {
    pub(crate) shared: Arc<Shared>,
}

impl Driver {
    /// One CUDA device, on a random schedule.
    pub fn new(seed: u64) -> Self {
        Self::builder(seed).build_driver()
    }

    /// Sets up another kind of simulator.
    pub fn builder(seed: u64) -> Builder {
        Builder::new(seed)
    }

    fn from_options(options: Builder) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { shared: Arc::new(Shared::new(id, state::State::new(id, options))) }
    }

    #[track_caller]
    fn call<T>(&self, body: impl FnOnce(&mut Call<'_>) -> Result<T>) -> Result<T> {
        self.shared.call(Some(Location::caller()), body)
    }

    #[track_caller]
    fn lock_here(&self) -> Call<'_> {
        self.shared.lock(Some(Location::caller()))
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
