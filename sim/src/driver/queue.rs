//! The commands that have been submitted and have not finished, and what each must follow.
//!
//! A command leaves the queue when it finishes, so a key that is gone means "done" and memory is bounded
//! by the work in flight. This graph decides only when bytes move. The checker never sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use slotmap::SlotMap;
use smallvec::SmallVec;
use tidelock::{Grid, HostBody};

use super::bytes::{BlockKey, Contents, Place};
use super::executable::{Kernel, Lines};
use super::witness::Site;

slotmap::new_key_type! { pub(crate) struct NodeKey; }

#[derive(Clone, Default)]
pub(crate) enum Work {
    /// Only orders. It finishes as soon as nothing holds it, like `Stamp`.
    #[default]
    Join,
    /// Notes the virtual time.
    Stamp(Arc<AtomicU64>),
    /// Takes time and changes no bytes.
    Opaque,
    /// As `Opaque`, for a kernel whose arguments are to be known.
    Touch(Arc<[Bound]>),
    Code(Arc<Code>),
    Kernel(Arc<Kernel>, Lines),
    Copy {
        from: Place,
        to: Place,
    },
    Store(Place, Contents),
    /// A store that other streams, or the host, may be waiting for.
    Post(Place, u64),
    Free(BlockKey),
    /// Loses the device.
    Fault,
}

impl Work {
    /// The bytes that it touches, or if it is a `Kernel` may touch, and whether it writes them.
    pub fn places(&self) -> impl Iterator<Item = (Place, bool)> {
        let (ends, args): (_, &[_]) = match *self {
            Self::Copy { from, to } => ([Some((from, false)), Some((to, true))], &[]),
            Self::Store(to, _) | Self::Post(to, _) => ([None, Some((to, true))], &[]),
            Self::Touch(ref args) => ([None; 2], args),
            Self::Code(ref code) => ([None; 2], &code.args),
            _ => ([None; 2], &[]),
        };
        let reach = if let Self::Kernel(kernel, _) = self { &kernel.reach[..] } else { &[] };
        ends.into_iter().flatten().chain(reach.iter().copied()).chain(args.iter().filter_map(
            |arg| match *arg {
                Bound::Memory { place, writable } => Some((place, writable)),
                Bound::Scalar(_) => None,
            },
        ))
    }
}

/// The body of a kernel or callback, with its arguments.
pub(crate) struct Code {
    pub name: tidelock::Name,
    pub site: Site,
    pub body: Arc<HostBody>,
    pub grid: Grid,
    pub args: Vec<Bound>,
    pub is_callback: bool,
}

#[derive(Clone)]
pub(crate) enum Bound {
    Memory { place: Place, writable: bool },
    Scalar(Box<[u8]>),
}

#[derive(Default)]
pub(crate) struct Node {
    pub work: Work,
    pub device: u32,
    /// Its stream's number, in order of creation.
    pub lane: u32,
    pub takes_ns: u64,
    /// Its own, in order of submission.
    pub number: u64,
    ready_ns: u64,
    blockers: u32,
    needed_in: u64,
    before: SmallVec<[NodeKey; 2]>,
    after: SmallVec<[NodeKey; 2]>,
}

impl Node {
    /// When it ends, if it starts as soon as it can.
    pub fn finish_ns(&self) -> u64 {
        self.ready_ns.saturating_add(self.takes_ns)
    }

    pub fn is_callback(&self) -> bool {
        matches!(&self.work, Work::Code(code) if code.is_callback)
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    pub nodes: SlotMap<NodeKey, Node>,
    /// Commands that could start now.
    pub ready: Vec<NodeKey>,
    /// The host's clock. No finished command ended later.
    pub now_ns: u64,
    pub last_finish_ns: u64,
    /// Rises whenever a command gets nearer to running, or finishes.
    pub changes: u64,
    /// Nodes whose `needed_in` is one more than this are needed, and so is all that they follow.
    epoch: u64,
    added: u64,
    stack: Vec<NodeKey>,
}

impl Queue {
    /// Has room for a short run from the start, since nodes are large to move.
    pub fn new() -> Self {
        Self { nodes: SlotMap::with_capacity_and_key(128), ..Self::default() }
    }

    /// Adds a command that is held until [`Self::unblock`].
    pub fn add(&mut self, work: Work, device: u32, lane: u32, takes_ns: u64) -> NodeKey {
        self.added += 1;
        self.nodes.insert(Node {
            work,
            device,
            lane,
            takes_ns,
            number: self.added,
            blockers: 1,
            ..Node::default()
        })
    }

    pub fn hold(&mut self, node: NodeKey) {
        self.nodes[node].blockers += 1;
    }

    pub fn is_pending(&self, node: NodeKey) -> bool {
        self.nodes.contains_key(node)
    }

    /// Makes a held command wait for `earlier`, if that has not finished.
    pub fn follow(&mut self, node: NodeKey, earlier: NodeKey) {
        let Some(first) = self.nodes.get_mut(earlier) else { return };
        first.after.push(node);
        let second = &mut self.nodes[node];
        second.before.push(earlier);
        second.blockers += 1;
        if second.needed_in > self.epoch {
            self.forget_needs();
        }
    }

    /// Takes away one hold of the host's.
    pub fn unblock(&mut self, node: NodeKey) {
        self.lift(node, self.now_ns);
        self.finish_stacked();
    }

    /// Ends a command that was taken from `ready`.
    pub fn finish(&mut self, node: NodeKey) {
        let finish_ns = self.nodes[node].finish_ns();
        self.last_finish_ns = self.last_finish_ns.max(finish_ns);
        self.now_ns = self.now_ns.max(finish_ns);
        self.stack.push(node);
        self.finish_stacked();
    }

    fn lift(&mut self, key: NodeKey, at_ns: u64) {
        let node = &mut self.nodes[key];
        node.ready_ns = node.ready_ns.max(at_ns);
        node.blockers -= 1;
        match node.work {
            _ if node.blockers > 0 => {}
            Work::Join | Work::Stamp(_) => self.stack.push(key),
            _ => self.ready.push(key),
        }
    }

    fn finish_stacked(&mut self) {
        self.changes += 1;
        while let Some(node) = self.stack.pop().and_then(|key| self.nodes.remove(key)) {
            if let Work::Stamp(time) = &node.work {
                time.store(node.finish_ns(), Ordering::Relaxed);
            }
            for &later in &node.after {
                self.lift(later, node.finish_ns());
            }
        }
    }

    /// Marks a command and all that it follows as needed by a wait of the host's.
    pub fn need(&mut self, target: NodeKey) {
        self.stack.push(target);
        while let Some(key) = self.stack.pop() {
            if let Some(node) = self.nodes.get_mut(key).filter(|node| node.needed_in <= self.epoch) {
                node.needed_in = self.epoch + 1;
                self.stack.extend_from_slice(&node.before);
            }
        }
    }

    pub fn is_needed(&self, node: &Node) -> bool {
        node.needed_in > self.epoch
    }

    pub fn forget_needs(&mut self) {
        self.epoch += 1;
    }
}
