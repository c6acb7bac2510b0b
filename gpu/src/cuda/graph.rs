//! Executable graphs, and those among them that are built node by node, so that a node can be changed in place.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{
    CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUcontext, CUdeviceptr, CUgraph, CUgraphExec, CUgraphNode,
    CUmemorytype, CUstream,
};
use tidelock::backend::{HostRegion, Node, Piece, RawGraph, RawStream, Region, Work};
use tidelock::{Grid, Result};

use super::api::{self, KernelNode, cu};
use super::{address, kernel};
use crate::error::unsupported;

/// What a `RawGraph` points to.
pub(super) struct Executable {
    /// The driver does not guard a graph, so its launches must take turns.
    handle: Mutex<CUgraphExec>,
    /// A node is changed through its handle in the graph that this was made from.
    source: Option<CUgraph>,
    nodes: Vec<CUgraphNode>,
}

/// A node, as the driver takes it.
enum Parameters<'a> {
    Kernel(&'a KernelNode),
    Copy(&'a CUDA_MEMCPY3D),
    Fill(&'a CUDA_MEMSET_NODE_PARAMS),
}

impl Executable {
    /// Keeps `graph` only if it has `nodes` to change.
    ///
    /// # Safety
    ///
    /// The caller gives up the graph, and the device's context is current.
    pub(super) unsafe fn instantiate(
        device: u32,
        graph: CUgraph,
        nodes: Vec<CUgraphNode>,
    ) -> Result<RawGraph> {
        let mut handle = null_mut();
        // SAFETY: The pointer is to a local. An executable graph runs without the graph that it was made from.
        let made = unsafe { cu!(cuGraphInstantiateWithFlags(&mut handle, graph, 0)) };
        let source = (made.is_ok() && !nodes.is_empty()).then_some(graph);
        if source.is_none() {
            // SAFETY: Nothing else has the graph.
            unsafe { api::cuGraphDestroy(graph) };
        }
        made.map(|()| {
            RawGraph::new(
                device,
                Box::into_raw(Box::new(Self { handle: Mutex::new(handle), source, nodes })) as u64,
            )
        })
    }

    /// # Safety
    ///
    /// As for `Backend::build_graph`, and `context` is the stream's, and current.
    pub(super) unsafe fn build(stream: RawStream, context: CUcontext, nodes: &[Node]) -> Result<RawGraph> {
        let (mut graph, mut handles, unbound) = (null_mut(), Vec::<CUgraphNode>::new(), api::unbound()?);
        // SAFETY: The pointers are to locals, and to the node before. Each call copies its parameters.
        unsafe {
            cu!(cuGraphCreate(&mut graph, 0))?;
            let added = nodes.iter().try_for_each(|node| {
                let (mut new, count) = (null_mut(), handles.len().min(1));
                let before = handles.last().map_or(std::ptr::null(), std::ptr::from_ref);
                describe(stream, node, |parameters| match parameters {
                    Parameters::Kernel(kernel) => api::check(
                        "cuGraphAddKernelNode",
                        (unbound.add_kernel_node)(&mut new, graph, before, count, kernel),
                    ),
                    Parameters::Copy(copy) => {
                        cu!(cuGraphAddMemcpyNode(&mut new, graph, before, count, copy, context))
                    }
                    Parameters::Fill(fill) => {
                        cu!(cuGraphAddMemsetNode(&mut new, graph, before, count, fill, context))
                    }
                })
                .map(|()| handles.push(new))
            });
            added.inspect_err(|_| _ = api::cuGraphDestroy(graph))?;
            Self::instantiate(stream.device(), graph, handles)
        }
    }

    /// # Safety
    ///
    /// The graph is a live one, and is not destroyed during `'a`.
    unsafe fn of<'a>(graph: RawGraph) -> (&'a Self, MutexGuard<'a, CUgraphExec>) {
        // SAFETY: `instantiate` leaked a box at this address.
        let this = unsafe { &*(graph.bits() as *const Self) };
        (this, this.handle.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// # Safety
    ///
    /// As for `Backend::update_graph`, and `context` is the graph's, and current.
    pub(super) unsafe fn update(
        graph: RawGraph,
        context: CUcontext,
        index: usize,
        node: &Node,
    ) -> Result<()> {
        // SAFETY: The caller vouches for the graph. Launches that were made already are not affected.
        unsafe {
            let (this, handle) = Self::of(graph);
            let (handle, old, unbound) = (*handle, this.nodes[index], api::unbound()?);
            describe(RawStream::new(graph.device(), 0), node, |parameters| match parameters {
                Parameters::Kernel(kernel) => api::check(
                    "cuGraphExecKernelNodeSetParams",
                    (unbound.set_kernel_node)(handle, old, kernel),
                ),
                Parameters::Copy(copy) => cu!(cuGraphExecMemcpyNodeSetParams(handle, old, copy, context)),
                Parameters::Fill(fill) => cu!(cuGraphExecMemsetNodeSetParams(handle, old, fill, context)),
            })
        }
    }

    /// # Safety
    ///
    /// The graph and the stream are live, and their context is current.
    pub(super) unsafe fn launch(graph: RawGraph, stream: CUstream) -> Result<()> {
        // SAFETY: The caller vouches for both, and the lock is held until the driver's call returns.
        unsafe {
            let (_, handle) = Self::of(graph);
            cu!(cuGraphLaunch(*handle, stream))
        }
    }

    /// # Safety
    ///
    /// The graph is a live one, and is not used again.
    pub(super) unsafe fn reclaim(graph: RawGraph) -> Box<Self> {
        // SAFETY: `instantiate` leaked this box.
        unsafe { Box::from_raw(graph.bits() as *mut Self) }
    }

    pub(super) fn destroy(self) -> Result<()> {
        // SAFETY: Both are ours alone, and a launch may be in flight (C60).
        unsafe {
            self.source.into_iter().for_each(|graph| _ = api::cuGraphDestroy(graph));
            cu!(cuGraphExecDestroy(self.handle.into_inner().unwrap_or_else(PoisonError::into_inner)))
        }
    }
}

/// # Safety
///
/// The node's kernel was loaded on the current context.
unsafe fn describe(
    stream: RawStream,
    node: &Node,
    call: impl FnOnce(Parameters<'_>) -> Result<()>,
) -> Result<()> {
    node.with_command(stream, |command| match command.work {
        // SAFETY: The caller vouches for the kernel.
        Work::Launch { loaded, grid, args, .. } => unsafe {
            kernel::with_arguments(loaded, &grid, args, |function, arguments| {
                let Grid { blocks, threads, shared_bytes, .. } = grid;
                call(Parameters::Kernel(&KernelNode {
                    function,
                    blocks,
                    threads,
                    shared_bytes,
                    arguments,
                    extra: null_mut(),
                }))
            })
        },
        Work::Copies(&[piece]) => call(Parameters::Copy(&copy(piece))),
        Work::Fill { to, pattern: pattern @ ([_] | [_, _] | [_, _, _, _]), .. } => {
            let value = pattern.iter().rfold(0, |value, &byte| value << 8 | u32::from(byte));
            let (width, size) = (to.len / pattern.len(), pattern.len() as u32);
            call(Parameters::Fill(&CUDA_MEMSET_NODE_PARAMS {
                dst: address(to),
                pitch: to.len,
                value,
                elementSize: size,
                width,
                height: 1,
            }))
        }
        _ => Err(unsupported("the cuda backend has no graph node for this kind of work")),
    })
}

fn copy(piece: Piece) -> CUDA_MEMCPY3D {
    type Side = (CUmemorytype, *mut c_void, CUdeviceptr);
    let device =
        |region: Region| -> Side { (CUmemorytype::CU_MEMORYTYPE_DEVICE, null_mut(), address(region)) };
    let host = |region: HostRegion| -> Side { (CUmemorytype::CU_MEMORYTYPE_HOST, region.as_ptr().cast(), 0) };
    let (from, to, len) = match piece {
        Piece::Copy(from, to) => (device(from), device(to), to.len),
        Piece::Upload(from, to) => (host(from), device(to), to.len),
        Piece::Download(from, to) => (device(from), host(to), from.len),
    };
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: from.0,
        srcHost: from.1,
        srcDevice: from.2,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: to.0,
        dstHost: to.1,
        dstDevice: to.2,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        WidthInBytes: len,
        Height: 1,
        Depth: 1,
    }
}
