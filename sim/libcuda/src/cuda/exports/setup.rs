//! Devices, contexts, modules and functions.

use std::ffi::c_char;

use crate::cuda::abi::{Address, Handle, In, Out};
use crate::cuda::api::{contexts, modules, streams};
use crate::cuda::image::Image;
use crate::cuda::status::require;
use crate::cuda::{card, lock};

calls! { |cuda|
    cuDeviceGet(out: Out<i32>, ordinal: i32) = out.set(cuda.device(ordinal)? as i32);
    cuDeviceGetCount(out: Out<i32>) = out.set(cuda.devices.len() as i32);
    cuDeviceGetName(out: Out<c_char>, len: i32, device: i32) = {
        cuda.device(device)?;
        out.set_text(card::NAME, len.max(0) as usize)
    };
    cuDeviceGetUuid_v2 | cuDeviceGetUuid(out: Out<[u8; 16]>, device: i32) =
        out.set(cuda.device_uuid(device)?);
    cuDeviceGetPCIBusId(out: Out<c_char>, len: i32, device: i32) =
        out.set_text(&format!("0000:{:02x}:00.0", cuda.device(device)? + 1), len.max(0) as usize);
    cuDeviceGetAttribute(out: Out<i32>, attribute: i32, device: i32) =
        out.set(cuda.device_attribute(attribute, device)?);
    cuDeviceComputeCapability(major: Out<i32>, minor: Out<i32>, device: i32) =
        major.set(cuda.device_attribute(75, device)?).and(minor.set(cuda.device_attribute(76, device)?));
    cuDeviceTotalMem_v2(out: Out<usize>, device: i32) =
        cuda.device(device).and_then(|_| out.set(cuda.memory_bytes));
    cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) =
        out.set((cuda.device(device)? != cuda.device(peer)?).into());

    cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) = out.make(|| cuda.retain_primary(device));
    cuDevicePrimaryCtxRelease_v2 | cuDevicePrimaryCtxRelease(device: i32) =
        cuda.release_primary(device, false);
    cuDevicePrimaryCtxReset_v2 | cuDevicePrimaryCtxReset(device: i32) = cuda.release_primary(device, true);
    cuDevicePrimaryCtxSetFlags_v2 | cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) =
        cuda.primary(device).map(|context| lock(&context.state).flags = flags);
    cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, active: Out<i32>) = {
        let context = cuda.primary(device)?;
        active.set(context.is_live().into()).and(flags.set(lock(&context.state).flags))
    };
    cuCtxCreate_v2 | cuCtxCreate(out: Out<Handle>, flags: u32, device: i32) =
        out.make(|| cuda.create_context(flags, device));
    cuCtxCreate_v3(out: Out<Handle>, affinities: In<u8>, count: i32, flags: u32, device: i32) =
        out.make(|| cuda.create_context(flags, device));
    cuCtxCreate_v4(out: Out<Handle>, options: In<u8>, flags: u32, device: i32) =
        out.make(|| cuda.create_context(flags, device));
    cuCtxDestroy_v2 | cuCtxDestroy(context: Handle) = cuda.destroy_context(context);
    cuCtxGetCurrent(out: Out<Handle>) = out.set(contexts::current_handle());
    cuCtxSetCurrent(context: Handle) = cuda.set_current(context);
    cuCtxPushCurrent_v2 | cuCtxPushCurrent(context: Handle) = cuda.push(context);
    cuCtxPopCurrent_v2 | cuCtxPopCurrent(out: Out<Handle>) = contexts::pop().map(|top| out.offer(top));
    cuCtxGetDevice(out: Out<i32>) = out.set(cuda.current_device(0)?);
    cuCtxGetDevice_v2(out: Out<i32>, context: Handle) = out.set(cuda.current_device(context)?);
    cuCtxGetId(context: Handle, out: Out<usize>) = out.set(cuda.context_or_current(context)?.handle);
    cuCtxGetApiVersion(context: Handle, out: Out<u32>) =
        cuda.current_device(context).and_then(|_| out.set(3020));
    cuCtxSynchronize() = cuda.sync_device(cuda.current()?.device);
    cuCtxSynchronize_v2(context: Handle) = cuda.sync_device(cuda.context_or_current(context)?.device);
    cuCtxGetFlags(out: Out<u32>) = out.set(lock(&cuda.current()?.state).flags);
    cuCtxSetFlags(flags: u32) = cuda.current().map(|context| lock(&context.state).flags = flags);
    cuCtxGetCacheConfig(out: Out<u32>) = out.set(lock(&cuda.current()?.state).cache_config);
    cuCtxSetCacheConfig(config: u32) =
        cuda.current().map(|context| lock(&context.state).cache_config = config);
    cuCtxGetLimit(out: Out<usize>, limit: u32) = out.set(cuda.current()?.limit(limit)?);
    cuCtxSetLimit(limit: u32, value: usize) = cuda.current()?.set_limit(limit, value);
    cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) = cuda.current().map(|_| {
        least.offer(0);
        greatest.offer(streams::GREATEST_PRIORITY);
    });
    cuCtxEnablePeerAccess(peer: Handle, flags: u32) =
        require(flags == 0, "the flags must be 0").and_then(|()| cuda.set_peer_access(peer, true));
    cuCtxDisablePeerAccess(peer: Handle) = cuda.set_peer_access(peer, false);
    cuProfilerStart() = cuda.current().map(drop);
    cuProfilerStop() = cuda.current().map(drop);

    cuModuleLoad(out: Out<Handle>, path: In<u8>) =
        out.make(|| cuda.load_module(modules::read_file(&path.text()?)?));
    cuModuleLoadData | cuModuleLoadFatBinary(out: Out<Handle>, image: In<u8>) =
        out.make(|| cuda.load_module(Image::read(image)?));
    cuModuleLoadDataEx(out: Out<Handle>, image: In<u8>, count: u32, options: In<u32>, values: In<usize>) =
        out.make(|| cuda.load_module(Image::read_with(image, count, options, values)?));
    cuModuleUnload(module: Handle) = cuda.check_current().and_then(|()| cuda.unload_module(module));
    cuModuleGetFunction | cuLibraryGetKernel(out: Out<Handle>, module: Handle, name: In<u8>) =
        out.make(|| cuda.function(module, name.text()?));
    cuModuleGetGlobal_v2 | cuLibraryGetGlobal(
        out: Out<Address>, len: Out<usize>, module: Handle, name: In<u8>
    ) =
        cuda.variable(module, name.text()?).map(|variable| {
            out.offer(variable.0);
            len.offer(variable.1);
        });
    cuModuleGetLoadingMode(out: Out<u32>) = out.set(1);
    // The options that follow the image change nothing here.
    cuLibraryLoadData(out: Out<Handle>, image: In<u8>) =
        out.make(|| Ok(cuda.load_in(0, Image::read(image)?)));
    cuLibraryLoadFromFile(out: Out<Handle>, path: In<u8>) =
        out.make(|| Ok(cuda.load_in(0, modules::read_file(&path.text()?)?)));
    cuLibraryUnload(library: Handle) = cuda.unload_module(library);
    cuLibraryGetModule(out: Out<Handle>, library: Handle) =
        cuda.modules.get(library).and_then(|_| out.set(library));
    cuKernelGetFunction(out: Out<Handle>, kernel: Handle) =
        cuda.functions.get(kernel).and_then(|_| out.set(kernel));

    cuFuncGetAttribute(out: Out<i32>, attribute: u32, function: Handle) =
        out.set(cuda.functions.get(function)?.attribute(attribute));
    cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) =
        cuda.functions.get(function)?.set_attribute(attribute, value);
    cuFuncSetCacheConfig(function: Handle, config: u32) = cuda.functions.get(function).map(drop);
    cuFuncLoad(function: Handle) = cuda.functions.get(function).map(drop);
    cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (out: Out<i32>, function: Handle, threads: i32, shared_bytes: usize) =
        out.set(cuda.occupancy(function, threads, shared_bytes)?);
    cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        blocks: Out<i32>, threads: Out<i32>, function: Handle, sizer: usize, shared_bytes: usize, limit: i32
    ) =
        cuda.best_block(function, shared_bytes, limit)
            .and_then(|best| blocks.set(best.0).and(threads.set(best.1)));
    cuOccupancyAvailableDynamicSMemPerBlock(out: Out<usize>, function: Handle, blocks: i32, threads: i32) = {
        let most = cuda.functions.get(function)?.most_shared_bytes() as usize;
        out.set(most.min((card::MOST_SHARED_BYTES / blocks.max(1)) as usize))
    };
}
