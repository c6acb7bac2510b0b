//! What a runtime writes for its user: the allocation log and the trace. Nothing here takes a lock or calls a driver.

mod chrome;
mod log;
mod sink;
mod timeline;

pub(crate) use log::{Action, Log};
pub(super) use sink::Sink;
pub(super) use timeline::{Anchor, Span, Timeline};
