//! Streams, events, launches, callbacks and graphs.

use crate::cuda::abi::{
    Address, Copy3d, Handle, HostCall, HostFunction, In, KernelCall, LaunchConfig, MemoryOperation, Memset,
    Out, Shape, StreamCallback, UserData,
};
use crate::cuda::api::graphs;
use crate::cuda::objects::Work;

calls! { |cuda|
    cuStreamCreate(out: Out<Handle>, flags: u32) = out.make(|| cuda.create_stream(flags, 0));
    cuStreamCreateWithPriority(out: Out<Handle>, flags: u32, priority: i32) =
        out.make(|| cuda.create_stream(flags, priority));
    cuStreamDestroy_v2 | cuStreamDestroy(stream: Handle) = cuda.destroy_stream(stream);
    cuStreamSynchronize["_ptsz"](stream: Handle) = cuda.sync_stream(cuda.stream(stream)?.inner);
    cuStreamQuery["_ptsz"](stream: Handle) = cuda.query_stream(stream);
    cuStreamWaitEvent["_ptsz"](stream: Handle, event: Handle, flags: u32) = cuda.wait(stream, event, flags);
    cuStreamGetCtx["_ptsz"](stream: Handle, out: Out<Handle>) =
        out.set(cuda.live_stream(stream)?.context.handle);
    cuStreamGetCtx_v2["_ptsz"](stream: Handle, out: Out<Handle>, green: Out<Handle>) = {
        green.offer(0);
        out.set(cuda.live_stream(stream)?.context.handle)
    };
    cuStreamGetDevice["_ptsz"](stream: Handle, out: Out<u32>) =
        out.set(cuda.live_stream(stream)?.context.device);
    cuStreamGetFlags["_ptsz"](stream: Handle, out: Out<u32>) = out.set(cuda.live_stream(stream)?.flags);
    cuStreamGetPriority["_ptsz"](stream: Handle, out: Out<i32>) = out.set(cuda.live_stream(stream)?.priority);

    cuStreamWriteValue32["_ptsz"](stream: Handle, flag: Address, value: u32, flags: u32) =
        cuda.write_value(stream, flag, 4, value.into());
    cuStreamWaitValue32["_ptsz"](stream: Handle, flag: Address, value: u32, flags: u32) =
        cuda.wait_value(stream, flag, 4, value.into(), flags);
    cuStreamWriteValue64["_ptsz"](stream: Handle, flag: Address, value: u64, flags: u32) =
        cuda.write_value(stream, flag, 8, value);
    cuStreamWaitValue64["_ptsz"](stream: Handle, flag: Address, value: u64, flags: u32) =
        cuda.wait_value(stream, flag, 8, value, flags);
    cuStreamBatchMemOp["_ptsz"](stream: Handle, count: u32, operations: In<MemoryOperation>) =
        cuda.run_batch(stream, &operations.first(count as usize)?);
    cuStreamWriteValue32_v2["_ptsz"](stream: Handle, flag: Address, value: u32, flags: u32) =
        cuda.write_value(stream, flag, 4, value.into());
    cuStreamWaitValue32_v2["_ptsz"](stream: Handle, flag: Address, value: u32, flags: u32) =
        cuda.wait_value(stream, flag, 4, value.into(), flags);
    cuStreamWriteValue64_v2["_ptsz"](stream: Handle, flag: Address, value: u64, flags: u32) =
        cuda.write_value(stream, flag, 8, value);
    cuStreamWaitValue64_v2["_ptsz"](stream: Handle, flag: Address, value: u64, flags: u32) =
        cuda.wait_value(stream, flag, 8, value, flags);
    cuStreamBatchMemOp_v2["_ptsz"](stream: Handle, count: u32, operations: In<MemoryOperation>) =
        cuda.run_batch(stream, &operations.first(count as usize)?);

    cuEventCreate(out: Out<Handle>, flags: u32) = out.make(|| cuda.create_event(flags));
    cuEventDestroy_v2 | cuEventDestroy(event: Handle) = cuda.destroy_event(event);
    cuEventRecord["_ptsz"](event: Handle, stream: Handle) = cuda.record(event, stream, 0);
    cuEventRecordWithFlags["_ptsz"](event: Handle, stream: Handle, flags: u32) =
        cuda.record(event, stream, flags);
    cuEventQuery(event: Handle) = cuda.query_event(event);
    cuEventSynchronize(event: Handle) = cuda.sync_event(event);
    cuEventElapsedTime_v2 | cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) =
        out.set(cuda.elapsed_ms(start, end)?);

    cuLaunchKernel["_ptsz"](
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32,
        stream: Handle, arguments: In<In<u8>>, extra: In<In<u8>>
    ) = {
        let shape = Shape { blocks: [gx, gy, gz], threads: [bx, by, bz], shared_bytes };
        cuda.launch(KernelCall { function, shape, arguments, extra }, stream)
    };
    cuLaunchCooperativeKernel["_ptsz"](
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared_bytes: u32,
        stream: Handle, arguments: In<In<u8>>
    ) = {
        let shape = Shape { blocks: [gx, gy, gz], threads: [bx, by, bz], shared_bytes };
        cuda.launch(KernelCall { function, shape, arguments, extra: In::NULL }, stream)
    };
    cuLaunchKernelEx["_ptsz"](
        config: In<LaunchConfig>, function: Handle, arguments: In<In<u8>>, extra: In<In<u8>>
    ) = {
        let LaunchConfig { shape, stream } = config.get()?;
        cuda.launch(KernelCall { function, shape, arguments, extra }, stream)
    };
    cuLaunchHostFunc["_ptsz"](stream: Handle, function: HostFunction, data: UserData) =
        cuda.launch_host_function(cuda.stream(stream)?.inner, HostCall { function, data });
    cuLaunchHostFunc_v2["_ptsz"](stream: Handle, function: HostFunction, data: UserData, mode: u32) =
        cuda.launch_host_function(cuda.stream(stream)?.inner, HostCall { function, data });
    cuStreamAddCallback["_ptsz"](stream: Handle, callback: StreamCallback, data: UserData, flags: u32) =
        cuda.add_callback(stream, callback, data);

    cuStreamBeginCapture["_ptsz"](stream: Handle) = cuda.begin_capture(stream, 0);
    cuStreamBeginCapture_v2["_ptsz"](stream: Handle, mode: u32) = cuda.begin_capture(stream, mode);
    cuStreamEndCapture["_ptsz"](stream: Handle, out: Out<Handle>) = cuda.end_capture(stream, out);
    cuStreamIsCapturing["_ptsz"](stream: Handle, out: Out<u32>) = out.set(cuda.capture_status(stream, None)?);
    cuStreamGetCaptureInfo["_ptsz"](stream: Handle, out: Out<u32>, id: Out<u64>) =
        out.set(cuda.capture_status(stream, Some(id))?);
    cuStreamGetCaptureInfo_v2["_ptsz"](
        stream: Handle, out: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, count: Out<usize>
    ) = graphs::refuse_nodes(&[graph, nodes, count])
        .and_then(|()| out.set(cuda.capture_status(stream, Some(id))?));
    cuStreamGetCaptureInfo_v3["_ptsz"](
        stream: Handle, out: Out<u32>, id: Out<u64>, graph: Out<Handle>, nodes: Out<usize>, edges: Out<usize>,
        count: Out<usize>
    ) = graphs::refuse_nodes(&[graph, nodes, edges, count])
        .and_then(|()| out.set(cuda.capture_status(stream, Some(id))?));
    cuThreadExchangeStreamCaptureMode(mode: Out<u32>) = graphs::exchange_mode(mode);

    cuGraphCreate(out: Out<Handle>, flags: u32) = out.make(|| Ok(cuda.create_graph()));
    cuGraphAddEmptyNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) =
        out.make(|| cuda.add_node(graph, after.first(count)?, Work::Empty));
    cuGraphAddKernelNode_v2 | cuGraphAddKernelNode
        (out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<KernelCall>) = {
        let task = cuda.task(call.get()?, cuda.current()?.handle)?;
        out.make(|| cuda.add_node(graph, after.first(count)?, Work::Kernel(task)))
    };
    cuGraphAddMemcpyNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, copy: In<Copy3d>) =
        out.make(|| cuda.add_node(graph, after.first(count)?, Work::Copy(copy.get()?)));
    cuGraphAddMemsetNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, fill: In<Memset>) =
        out.make(|| cuda.add_node(graph, after.first(count)?, Work::Fill(fill.get()?)));
    cuGraphAddHostNode(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, call: In<HostCall>) =
        out.make(|| cuda.add_node(graph, after.first(count)?, Work::Host(call.get()?)));
    cuGraphAddDependencies(graph: Handle, from: In<Handle>, to: In<Handle>, count: usize) =
        cuda.add_edges(graph, from.first(count)?, to.first(count)?);
    cuGraphAddDependencies_v2(graph: Handle, from: In<Handle>, to: In<Handle>, kinds: In<u8>, count: usize) =
        cuda.add_edges(graph, from.first(count)?, to.first(count)?);
    cuGraphDestroy(graph: Handle) = cuda.graphs.remove(graph).map(drop);
    cuGraphInstantiate_v2 | cuGraphInstantiate(out: Out<Handle>, graph: Handle) =
        out.make(|| cuda.instantiate(graph, 0));
    cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) =
        out.make(|| cuda.instantiate(graph, flags));
    cuGraphInstantiateWithParams["_ptsz"](out: Out<Handle>, graph: Handle, flags: In<u64>) =
        out.make(|| cuda.instantiate_with(graph, flags.get()?));
    cuGraphUpload["_ptsz"](executable: Handle, stream: Handle) =
        cuda.executables.get(executable).and(cuda.hint(stream));
    cuGraphLaunch["_ptsz"](executable: Handle, stream: Handle) = cuda.launch_graph(executable, stream);
    cuGraphExecKernelNodeSetParams_v2 | cuGraphExecKernelNodeSetParams
        (executable: Handle, node: Handle, call: In<KernelCall>) =
        cuda.set_node(executable, node, Work::Kernel(cuda.task(call.get()?, cuda.current()?.handle)?));
    cuGraphExecMemcpyNodeSetParams(executable: Handle, node: Handle, copy: In<Copy3d>) =
        cuda.set_node(executable, node, Work::Copy(copy.get()?));
    cuGraphExecMemsetNodeSetParams(executable: Handle, node: Handle, fill: In<Memset>) =
        cuda.set_node(executable, node, Work::Fill(fill.get()?));
    cuGraphExecDestroy(executable: Handle) = cuda.executables.remove(executable).map(drop);

    tidelock_stall(stream: Handle, out: Out<Handle>) =
        out.make(|| Ok(cuda.stalls.insert(cuda.driver.stall(cuda.live_stream(stream)?.inner)?)));
    tidelock_release(stall: Handle) = cuda.stalls.remove(stall).map(drop);
    tidelock_inject(fault: In<u8>, after: u64) = cuda.inject(&fault.text()?, after);
    tidelock_lose_device(device: i32) = Ok(cuda.driver.lose_device(cuda.device(device)?)?);
}
