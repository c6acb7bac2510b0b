//! The handles that users hold. They check what can be checked without the lock, and call the runtime.

mod alloc;
mod args;
mod buffer;
mod builder;
mod completion;
mod context;
mod copies;
mod draft;
mod foreign;
mod graph;
mod host_buffer;
mod op;
mod pinned;
mod pool;
mod promise;
mod resident;
mod runtime;
mod step;
mod stream;
mod stream_pool;
mod timeline;
mod timestamp;
mod transfer;

use std::sync::Arc;

pub use alloc::AllocFuture;
pub use args::{Access, Arg, Args, AsArg};
pub use buffer::Buffer;
pub use builder::RuntimeBuilder;
pub use completion::{Completion, CompletionFuture};

pub use copies::CopySide;
pub use foreign::Export;
pub use graph::{Arena, Graph};
pub use host_buffer::HostBuffer;
pub use op::Op;
pub use pinned::Pinned;
pub use pool::Pool;
pub use promise::Promise;
pub use resident::Resident;
pub use runtime::Runtime;
pub use step::Step;
pub use stream::Stream;
pub use stream_pool::{PooledStream, StreamPool};
pub use timeline::{Signaller, Timeline, Wait, WaitFuture};
pub use timestamp::Timestamp;
pub use transfer::{Transfer, TransferFuture};

use crate::runtime::Core;
use crate::{Error, Result};

/// Refuses a handle that belongs to another runtime.
#[inline]
fn check_same_runtime(ours: &Arc<Core>, theirs: &Arc<Core>, what: &str) -> Result<()> {
    if Arc::ptr_eq(ours, theirs) {
        Ok(())
    } else {
        Err(Error::invalid(format!("the {what} belongs to another runtime")))
    }
}

/// The size of `len` elements.
#[inline]
fn bytes_of<T>(len: usize) -> Result<usize> {
    len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(|| {
        Error::invalid(format!("the size of {len} elements of {} bytes overflows", size_of::<T>()))
    })
}
