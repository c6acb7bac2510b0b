//! The graph of a run, for pictures. Nodes are listed after all that they follow.

use super::Site;
use crate::program::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Work,
    /// A wait that a statement asks for.
    Wait,
    /// A wait that comes from the default stream's rule or from a graph launch.
    Implied,
    /// `sync all`, which follows every earlier node.
    WaitForAll,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub site: Site,
    pub stream: Option<Name>,
    pub role: Role,
    /// The node before it on its stream, and the host's latest when it was submitted.
    pub after: [Option<u32>; 2],
    /// What it waits for.
    pub source: Option<u32>,
}

impl Node {
    pub(super) fn add_to(self, trace: &mut Vec<Self>) -> u32 {
        trace.push(self);
        u32::try_from(trace.len() - 1).expect("the limit on statements bounds the trace")
    }
}
