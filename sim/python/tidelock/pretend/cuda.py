"""`torch.cuda` and `torch.accelerator`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from ..patches import Patches
from ..recorder.journal import Journal
from ..recorder.memory import Memory
from . import streams
from .graphs import CUDAGraph
from .state import Unsupported, index_of, state

_PROPERTIES = SimpleNamespace(
    name="tidelock",
    major=8,
    minor=0,
    total_memory=80 << 30,
    multi_processor_count=108,
    max_threads_per_multi_processor=2048,
    warp_size=32,
    is_integrated=0,
    is_multi_gpu_board=0,
)
_DO_NOTHING = (
    *("init", "synchronize", "empty_cache", "ipc_collect", "reset_accumulated_memory_stats"),
    *("set_per_process_memory_fraction", "set_sync_debug_mode", "seed", "seed_all", "set_rng_state_all"),
)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _always(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


def _exchange(device: Any) -> int:
    if isinstance(device, int) and device < 0:
        return -1
    previous, state.device = state.device, index_of(device)
    return previous


def install(patches: Patches, journal: Journal, memory: Memory) -> None:
    def held(table: dict[int, int]) -> Callable[..., int]:
        def read(device: Any = None) -> int:
            with journal.lock:
                memory.collect(journal.here())
            return table[index_of(device)]

        return read

    def reset_peak(device: Any = None) -> None:
        memory.peak[index_of(device)] = held(memory.held)(device)

    def free_and_total(device: Any = None) -> tuple[int, int]:
        return _PROPERTIES.total_memory - held(memory.held)(device), _PROPERTIES.total_memory

    def statistics(device: Any = None) -> dict[str, int]:
        both = {"current": held(memory.held)(device), "peak": held(memory.peak)(device)}
        kinds = ("allocated", "reserved", "active")
        return {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in both.items()}

    def real_cuda() -> NoReturn:
        reason = "the program reached CUDA itself, past the tensors and streams that are pretended"
        journal.note("unsupported", "native CUDA", reason)
        raise Unsupported(reason)

    streams.Progress.journal = journal
    common: dict[str, object] = {
        **dict.fromkeys(_DO_NOTHING, _nothing),
        "is_available": _always(True),
        "device_count": lambda: state.count,
        "current_stream": streams.current_stream,
        "set_stream": streams.set_stream,
        "memory_stats": statistics,
        **dict.fromkeys(("memory_allocated", "memory_reserved"), held(memory.held)),
        **dict.fromkeys(("max_memory_allocated", "max_memory_reserved"), held(memory.peak)),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), reset_peak),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), free_and_total),
    }
    cuda: dict[str, object] = {
        "Stream": streams.Stream,
        "Event": streams.Event,
        "CUDAGraph": CUDAGraph,
        "_lazy_init": real_cuda,
        "_lazy_call": _nothing,
        "is_initialized": _always(True),
        "is_bf16_supported": _always(True),
        "can_device_access_peer": _always(True),
        "is_current_stream_capturing": lambda: CUDAGraph.capturing is not None,
        "graph_pool_handle": _always((0, 1)),
        "default_stream": streams.default_stream,
        "current_device": lambda: state.device,
        "set_device": lambda device: _nothing(_exchange(device)),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), _exchange),
        "get_device_properties": _always(_PROPERTIES),
        "get_device_name": _always(_PROPERTIES.name),
        "get_device_capability": _always((_PROPERTIES.major, _PROPERTIES.minor)),
        # Device tensors draw from the CPU's generator.
        **dict.fromkeys(("manual_seed", "manual_seed_all"), torch.default_generator.manual_seed),
        "initial_seed": torch.initial_seed,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda new_state, device=None: torch.set_rng_state(new_state),
        "get_rng_state_all": lambda: [torch.get_rng_state()] * state.count,
        "default_generators": (torch.default_generator,) * state.count,
    }
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams, torch.cuda.graphs):
        for name in vars(module).keys() & (common | cuda):
            patches.set(module, name, (common | cuda)[name])
    for name in vars(torch.accelerator).keys() & common:
        patches.set(torch.accelerator, name, common[name])
    native = {
        "_accelerator_getAccelerator": _always(torch.device("cuda")),
        "_get_accelerator": _always(torch.device("cuda")),
        "_accelerator_getDeviceIndex": lambda: state.device,
        "_accelerator_setDeviceIndex": _exchange,
        "_accelerator_exchangeDevice": _exchange,
        "_accelerator_maybeExchangeDevice": _exchange,
        "_host_emptyCache": _nothing,
    }
    for name, value in native.items():
        patches.set(torch._C, name, value)
    patches.set(torch, "Stream", streams.Stream)
    patches.set(torch, "Event", streams.Event)
    patches.set(torch.cuda.graph, "default_capture_stream", None)
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        patches.set(torch.cuda.nvtx, name, _nothing)
