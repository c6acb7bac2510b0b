//! An operation as a handle hands it over, and what the handle gets back.

use super::wait::Patience;
use crate::backend::Use;
use crate::engine::order::{Point, Slot};
use crate::engine::{Constraints, Label, Outcome};

/// The order that the user asked for. Most operations have none.
#[derive(Default)]
pub(crate) struct Extra {
    pub constraints: Constraints,
    /// Earlier operations of a capture: its identity, and their places in it.
    pub captured: Vec<(u64, Point)>,
    /// How long to wait for room on the stream, if not for ever.
    pub patience: Option<Patience>,
}

pub(crate) struct Submission<'a> {
    pub slot: Slot,
    pub label: &'a Label,
    pub uses: &'a [Use],
    pub extra: Option<Box<Extra>>,
}

/// How to learn an accepted operation's result.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub point: Point,
    pub status: Status,
}

#[derive(Clone, Debug)]
pub(crate) enum Status {
    /// It was issued, and only the loss of a device can fail it.
    Issued,
    Pending(Outcome),
    /// It is part of the graph of this capture, and the point is its place there.
    Captured(u64),
}

impl Receipt {
    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.status {
            Status::Pending(outcome) => Some(outcome),
            _ => None,
        }
    }
}
