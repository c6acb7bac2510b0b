//! Everything that a handle can ask of its runtime, as methods of `Core`.

mod buffers;
mod graphs;
mod interop;
mod lifecycle;
mod operations;
mod residents;
mod streams;
mod timelines;
mod transfers;
mod waits;

pub(crate) use interop::Export;
pub(crate) use residents::Fetched;
pub(crate) use transfers::HostAccess;
pub(crate) use waits::{Awaited, Pending};
