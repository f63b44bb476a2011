"""Device and dtype selection, GPU memory limits, and CPU performance settings."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from vae.config.settings import Settings
from vae.support.torch_internals import cpu_has_bfloat16

_CUDA_CONTEXT_BYTES = 700 * 2**20


def select_compute_dtype(settings: Settings, device: torch.device, spatial_axis_count: int = 0) -> torch.dtype:
    """Return the dtype for `settings.precision`. `auto` selects bfloat16 only if it is native: emulation is slow."""
    if settings.precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[settings.precision]
    is_cuda = device.type == "cuda"
    # oneDNN's 3D convolution computes wrong gradients in bfloat16 on a feature map of depth 2.
    if spatial_axis_count == 3 and not is_cuda:
        return torch.float32
    has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False) if is_cuda else cpu_has_bfloat16()
    return torch.bfloat16 if has_bfloat16 else torch.float32


def find_device_error(device: str) -> str | None:
    """Run a small computation on `device`, and return its error message, or None if it succeeds.

    `torch.cuda.is_available` is not enough: it returns True even if this torch build has no kernels for the GPU.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            matrix = torch.ones(8, 8, device=device)
            float((matrix @ matrix).sum())
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        return f"torch {torch.__version__} cannot use {device}: {str(error).strip().splitlines()[0]}"
    return None


def select_device(on_fallback: Callable[[str], None]) -> str:
    """Return "cuda" if a GPU is usable, and otherwise "cpu". If a GPU fails, pass a warning to `on_fallback`."""
    if not torch.cuda.is_available():
        return "cpu"
    if device_error := find_device_error("cuda"):
        on_fallback(f"{device_error}. Falling back to the CPU.")
    return "cpu" if device_error else "cuda"


def is_fatal_cuda_error(device: str, error: Exception) -> bool:
    """Return True if this process can no longer use its GPU after `error`. Out-of-memory errors are recoverable."""
    if "out of memory" in str(error) or "ALLOC_FAILED" in str(error):
        return False
    is_cuda_error = isinstance(error, RuntimeError) and str(error).startswith(("CUDA error", "cuDNN error"))
    return is_cuda_error or (device != "cpu" and find_device_error(device) is not None)


def raise_malloc_trim_threshold() -> None:
    """Stop glibc from returning each step's temporaries to the kernel, which costs a third of a step in page faults.

    glibc raises its trim threshold to twice the size of the largest freed block, if that block is under 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)


@contextmanager
def flush_denormals() -> Iterator[None]:
    """Flush denormal floats to zero inside the context.

    The momentum of a dead unit or a rarely active pixel decays into denormals, which double the time of an Adam step.
    """
    was_enabled = bool(torch.tensor(1e-30) * 1e-10 == 0)  # torch has no getter
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_enabled)


def set_gpu_memory_fraction(fraction: float) -> None:
    """Limit this process to `fraction` of its GPU's memory, including the memory of the CUDA context."""
    total_bytes = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(max(fraction / 4, fraction - _CUDA_CONTEXT_BYTES / total_bytes))


def get_gpu_memory_limit(device: torch.device) -> float:
    """Return the number of bytes that this process may allocate on `device`."""
    total_bytes: int = torch.cuda.get_device_properties(device).total_memory
    return total_bytes * torch.cuda.get_per_process_memory_fraction(device.index)


def fits_in_gpu_memory(byte_count: int, device: torch.device) -> bool:
    """Return True if `device` is not a GPU, or `byte_count` more bytes keep it under a quarter of its limit."""
    return device.type != "cuda" or torch.cuda.memory_allocated(device) + byte_count < get_gpu_memory_limit(device) / 4
