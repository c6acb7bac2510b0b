//! What a step scope keeps: the commands that it has gathered, and the graphs of those that it gathered before.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::backend::{GraphNodes, Node, NodeWork, RawGraph, RawStream, Use};
use crate::engine::order::Slot;
use crate::engine::{Label, ObjectKey};
use crate::name::Quoted;
use crate::{Kernel, Name};

/// Fewer commands cost less one by one than as a graph.
pub(super) const FEWEST_NODES: usize = 3;
/// Each set of hashes is emptied at this size.
const REMEMBERED: usize = 1 << 14;

/// Why commands went to the driver one by one.
#[derive(Clone, Debug)]
pub(crate) enum Eager {
    NoGraphs,
    Traced,
    Nested,
    New(Name),
    Unfit(Name),
    Waits(Name),
    MayBlock(Name),
    Beside(Name),
    Short(Name),
    NewShape,
    Full,
    Refused(String),
}

impl fmt::Display for Eager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoGraphs => write!(f, "the device cannot build graphs"),
            Self::Traced => write!(f, "the runtime times each operation for its trace"),
            Self::Nested => write!(f, "it ran inside a capture, or inside another step of its stream"),
            Self::New(name) => write!(f, "{} has not run in this step before in that form", Quoted(name)),
            Self::Unfit(name) => write!(f, "{} is not work that this device's graphs can hold", Quoted(name)),
            Self::Waits(name) => write!(f, "{} waits for another stream", Quoted(name)),
            Self::MayBlock(name) => write!(f, "{} may block", Quoted(name)),
            Self::Beside(name) => {
                write!(f, "work on another stream may block until {} has run", Quoted(name))
            }
            Self::Short(name) => {
                write!(f, "from {} to the next break there are too few commands for a graph", Quoted(name))
            }
            Self::NewShape => write!(f, "its shape is new, and gets a graph if it comes again"),
            Self::Full => write!(f, "it has more shapes in use than it keeps graphs"),
            Self::Refused(error) => write!(f, "the driver refused its graph: {error}"),
        }
    }
}

/// Hashes of what has been seen, in bounded memory.
#[derive(Default)]
pub(super) struct Seen(FxHashSet<u64>);

impl Seen {
    #[inline]
    pub fn has(&self, hash: u64) -> bool {
        self.0.contains(&hash)
    }

    pub fn add(&mut self, hash: u64) {
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        self.0.insert(hash);
    }

    pub fn remove(&mut self, hash: u64) -> bool {
        self.0.remove(&hash)
    }
}

/// Commands that count as issued, and that the driver does not have yet.
#[derive(Default)]
pub(super) struct Gathered {
    /// Those past `len` are kept for their storage.
    nodes: Vec<Node>,
    len: usize,
    shape: u64,
    /// Kernels that nodes have given up, to be dropped outside the lock.
    replaced: Vec<Kernel>,
}

impl Gathered {
    #[inline]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes[..self.len]
    }

    pub fn shape(&self) -> u64 {
        self.shape
    }

    #[inline]
    pub fn push(&mut self, label: &Label, uses: &[Use], work: NodeWork<'_>, shape: u64) {
        if self.len == self.nodes.len() {
            self.nodes.push(Node::blank(label.site));
        }
        if let Some(kernel) = self.nodes[self.len].set((&label.name, label.site, label.takes), uses, work) {
            self.replaced.push(kernel);
        }
        self.len += 1;
        self.shape = (self.shape.rotate_left(23) ^ shape).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    /// Runs user code.
    pub fn clear(&mut self) {
        (self.len, self.shape) = (0, 0);
        self.replaced.clear();
    }
}

/// A graph, and what its nodes are now.
pub(super) struct Built {
    pub raw: RawGraph,
    /// It has none between the driver's making it and the lock's being taken again.
    pub object: Option<ObjectKey>,
    pub nodes: Vec<Node>,
    /// The engine's `mappings`, and the scope's `runs`, at its last launch.
    pub mappings: u64,
    pub run: u64,
}

/// What the thread that sends a scope's commands takes with it.
#[derive(Default)]
pub(super) struct Graphs {
    pub built: FxHashMap<u64, Built>,
    /// Shapes that have come once.
    pub candidates: Seen,
    /// Storage for the next commands.
    pub spare: Gathered,
}

pub(crate) struct Scope {
    pub(super) label: Label,
    pub(super) slot: Slot,
    pub(super) stream: RawStream,
    pub(super) nodes: GraphNodes,
    pub(super) gathered: Gathered,
    /// The shapes of commands that the driver has taken. Only these are gathered, since a refusal would come too late.
    pub(super) accepted: Seen,
    /// The engine's `mappings` when those were.
    pub(super) mappings: u64,
    /// `None` while a thread is sending.
    pub(super) graphs: Option<Box<Graphs>>,
    pub(super) runs: u64,
    /// How many series of commands this run has sent that were long enough for a graph.
    pub(super) series: u64,
    /// Its run is ending, and it gathers no more.
    pub(super) closing: bool,
    pub(super) eager: Option<Eager>,
}

impl Scope {
    pub fn new(label: Label, slot: Slot, stream: RawStream, nodes: GraphNodes) -> Box<Self> {
        let (gathered, accepted, graphs) = (Gathered::default(), Seen::default(), Some(Box::default()));
        Box::new(Self {
            label,
            slot,
            stream,
            nodes,
            gathered,
            accepted,
            mappings: 0,
            graphs,
            runs: 0,
            series: 0,
            closing: false,
            eager: None,
        })
    }

    /// The first reason in the last run.
    pub fn eager(&self) -> Option<&Eager> {
        self.eager.as_ref()
    }

    pub(super) fn note(&mut self, reason: Eager) {
        if self.eager.is_none() {
            self.eager = Some(reason);
        }
    }
}
