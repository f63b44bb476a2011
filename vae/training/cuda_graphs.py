"""CUDA graph capture and replay. Launching a small kernel takes several times as long as running it."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from weakref import WeakKeyDictionary

import torch
from torch import nn

from vae.support.torch_internals import has_hooks
from vae.training import hardware

# A graph never frees its temporaries. A step that needs more memory than this is no faster as one, and might not fit.
_MAX_MEMORY_FRACTION = 1 / 3
# The graphs on a device share one memory pool, because it contains the cuBLAS workspace that all of them use.
_live_graphs: WeakKeyDictionary[torch.cuda.CUDAGraph, torch.device] = WeakKeyDictionary()


class CudaGraphCache:
    """A runner that calls each function eagerly once, then replays it as a CUDA graph if it can be captured."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.graphs: dict[Hashable, torch.cuda.CUDAGraph | None] = {}
        self._warmed_up_keys: set[Hashable] = set()
        if device.type == "cuda" and not _live_graphs:
            torch.cuda.empty_cache()  # the only way to release the memory pool of deleted graphs

    def run(self, key: Hashable, function: Callable[[], None]) -> None:
        """Call `function`, or replay the graph that is cached under `key`.

        For a given `key`, `function` must always launch the same kernels, and write its results to existing tensors.
        """
        if key in self._warmed_up_keys and key not in self.graphs:
            self.graphs[key] = _capture_graph(function, self._device)
        if graph := self.graphs.get(key):
            graph.replay()
            return
        function()
        if self._device.type == "cuda":
            self._warmed_up_keys.add(key)


def is_capturable(network: nn.Module) -> bool:
    """Return True if `network` sets `capturable`, or consists of `torch.nn` layers without hooks.

    A replay runs no Python code, so a custom layer or hook that counts steps or samples with NumPy would be frozen.
    """
    if getattr(network, "capturable", False):
        return True
    is_torch_layer = type(network).__module__.startswith("torch.nn.modules.")
    return is_torch_layer and not has_hooks(network) and all(map(is_capturable, network.children()))


def _capture_graph(function: Callable[[], None], device: torch.device) -> torch.cuda.CUDAGraph | None:
    """Record the kernels of `function` without running them. Return None if it fails or uses too much memory.

    This avoids `torch.cuda.graph`, which is slow because it also collects garbage and empties the cache.
    """
    if torch.cuda.memory_reserved(device) > _MAX_MEMORY_FRACTION * hardware.get_gpu_memory_limit(device):
        return None
    graph = torch.cuda.CUDAGraph()
    pool = next((other.pool() for other, other_device in _live_graphs.items() if other_device == device), None)
    with warnings.catch_warnings(action="ignore"), torch.cuda.stream(_get_capture_stream(device)):
        graph.capture_begin(pool, capture_error_mode="relaxed")
        try:
            with _forbid_synchronization():
                function()
        except RuntimeError:
            return None
        finally:
            graph.capture_end()
    _live_graphs[graph] = device
    return graph


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _forbid_synchronization() -> Iterator[None]:
    """Make torch raise on a device-to-host read. CUDA's own error leaves a capture that cannot be ended."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
