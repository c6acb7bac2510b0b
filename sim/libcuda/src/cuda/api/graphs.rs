//! Captures and executable graphs (C53 to C62).

use std::sync::{Arc, Mutex, MutexGuard};

use tidelock_sim::driver::{self, CaptureMode, CaptureStatus};

use crate::cuda::abi::{Handle, Out};
use crate::cuda::lock;
use crate::cuda::objects::{Captured, Executable, Graph, Instance};
use crate::cuda::process::Cuda;
use crate::cuda::status::{INVALID_VALUE, Result, misuse, not_supported, require};

const MODES: [CaptureMode; 3] = [CaptureMode::Global, CaptureMode::ThreadLocal, CaptureMode::Relaxed];
const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;

fn capture_mode(number: u32) -> Result<CaptureMode> {
    MODES.get(number as usize).copied().ok_or_else(|| misuse(INVALID_VALUE, "there is no such capture mode"))
}

pub fn exchange_mode(mode: Out<u32>) -> Result {
    let before = capture_mode(mode.get()?)?.exchange();
    mode.set(MODES.iter().position(|&mode| mode == before).unwrap_or(0) as u32)
}

/// Refuses a question about an open capture's graph or nodes, which is asked by passing an output.
pub fn refuse_nodes(outputs: &[Out<usize>]) -> Result {
    if outputs.iter().any(|out| out.check().is_ok()) {
        Err(not_supported("a capture's nodes"))
    } else {
        Ok(())
    }
}

impl Cuda {
    pub fn begin_capture(&self, stream: Handle, mode: u32) -> Result {
        Ok(self.driver.begin_capture(self.stream(stream)?.inner, capture_mode(mode)?)?)
    }

    pub fn finish_capture(&self, stream: driver::Stream) -> Result<Arc<Captured>> {
        Ok(Arc::new(Captured {
            driver: self.driver.clone(),
            inner: self.driver.end_capture(stream, "graph")?,
        }))
    }

    pub fn end_capture(&self, stream: Handle, out: Out<Handle>) -> Result {
        out.offer(0);
        let graph = self.finish_capture(self.stream(stream)?.inner)?;
        out.make(|| Ok(self.graphs.insert(Graph::Captured(graph))))
    }

    /// `id` is the same for all the streams of one capture.
    pub fn capture_status(&self, stream: Handle, id: Option<Out<u64>>) -> Result<u32> {
        Ok(match self.driver.capture_status(self.stream(stream)?.inner)? {
            CaptureStatus::None => 0,
            CaptureStatus::Active(origin) => {
                if let Some(id) = id {
                    id.offer(
                        self.streams
                            .select(|stream| stream.inner == origin)
                            .first()
                            .map_or(0, |found| found.0 as u64),
                    );
                }
                1
            }
            _ => 2,
        })
    }

    pub fn instantiate(&self, graph: Handle, flags: u64) -> Result<Handle> {
        self.check_current()?;
        let clashes = flags & AUTO_FREE_ON_LAUNCH != 0 && flags & DEVICE_LAUNCH != 0;
        require(flags < 16 && flags & UPLOAD == 0 && !clashes, "the graph's flags are invalid")?;
        let (captured, nodes) = match &*self.graphs.get(graph)? {
            Graph::Captured(graph) => (graph.clone(), None),
            Graph::Built(nodes) => {
                let nodes = lock(nodes).clone();
                (self.capture_nodes(&nodes)?, Some((graph, nodes)))
            }
        };
        Ok(self.executables.insert(Executable {
            frees_on_launch: flags & AUTO_FREE_ON_LAUNCH != 0,
            instance: Mutex::new(Instance { graph: Some(captured), nodes, last_stream: None }),
        }))
    }

    /// `flags` is the first field of `CUDA_GRAPH_INSTANTIATE_PARAMS`, where an upload is allowed.
    pub fn instantiate_with(&self, graph: Handle, flags: u64) -> Result<Handle> {
        self.instantiate(graph, flags & !UPLOAD)
    }

    pub fn launch_graph(&self, executable: Handle, stream: Handle) -> Result {
        let (executable, stream) = (self.executables.get(executable)?, self.stream(stream)?.inner);
        let instance = &mut *executable.take_turn()?;
        let graph = match (&instance.graph, &instance.nodes) {
            (Some(graph), _) => graph.inner,
            (None, Some((_, nodes))) if instance.last_stream.is_none_or(|last| last == stream) => {
                instance.graph.insert(self.capture_nodes(nodes)?).inner
            }
            // It would be a new graph to the checker, which would not order it after the old one's launches (C60).
            (None, _) => {
                return Err(not_supported("moving a graph to another stream just after a change to it"));
            }
        };
        instance.last_stream = Some(stream);
        if executable.frees_on_launch {
            self.driver.free_graph_memory(stream, graph)?;
        }
        Ok(self.driver.launch_graph(stream, graph)?)
    }
}

impl Executable {
    pub fn take_turn(&self) -> Result<MutexGuard<'_, Instance>> {
        let busy =
            |_| misuse(INVALID_VALUE, "another thread is launching this graph, and the two must take turns");
        self.instance.try_lock().map_err(busy)
    }
}
