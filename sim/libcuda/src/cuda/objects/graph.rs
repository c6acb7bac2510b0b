//! Graphs, captured or built node by node.

use std::sync::{Arc, Mutex};

use tidelock_sim::{Driver, Task, driver};

use crate::cuda::abi::{Copy3d, Handle, HostCall, Memset};

/// A graph of the simulated driver's, which lasts as long as anything that was made from it.
pub struct Captured {
    pub driver: Driver,
    pub inner: driver::Graph,
}

impl Drop for Captured {
    fn drop(&mut self) {
        // It fails only after exit, which is reported already.
        let _ = self.driver.destroy_graph(self.inner);
    }
}

pub enum Graph {
    Captured(Arc<Captured>),
    Built(Mutex<Vec<Node>>),
}

pub struct Executable {
    pub frees_on_launch: bool,
    /// Held during a launch or a change, to catch a second thread: the driver does not guard a graph.
    pub instance: Mutex<Instance>,
}

pub struct Instance {
    /// `None` if a node has changed since it was made.
    pub graph: Option<Arc<Captured>>,
    /// Its own copy of the nodes, and the graph that their handles belong to, if that was built node by node.
    pub nodes: Option<(Handle, Vec<Node>)>,
    pub last_stream: Option<driver::Stream>,
}

#[derive(Clone)]
pub enum Work {
    Empty,
    Kernel(Task),
    Copy(Copy3d),
    Fill(Memset),
    Host(HostCall),
}

#[derive(Clone)]
pub struct Node {
    /// They rise in the order of a graph's nodes.
    pub handle: Handle,
    pub work: Work,
    /// Where the call that added it, or last changed it, came from.
    pub origin: u32,
    pub after: Vec<usize>,
}
