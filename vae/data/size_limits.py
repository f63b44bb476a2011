"""Limits on what a reader allocates. A small file can declare any size, so readers check before they allocate."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from vae.errors import InputError
from vae.support.formatting import format_bytes

_CGROUP_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def validate_memory_size(description: str, byte_count: int) -> None:
    """Raise InputError if `byte_count` exceeds half of the available memory. Preparing the data copies it."""
    available_bytes = min(psutil.virtual_memory().available, _get_container_memory(), _get_free_address_space())
    _validate_size(description, byte_count, available_bytes, "available memory")


def validate_disk_size(description: str, byte_count: int, directory: Path) -> None:
    """Raise InputError if `byte_count` exceeds half of the free disk space. The prepared copy needs the other half."""
    _validate_size(description, byte_count, shutil.disk_usage(directory).free, "free disk space")


def validate_mapped_file_size(description: str, byte_count: int, directory: Path) -> None:
    """Raise InputError if a file of `byte_count` bytes is too large to write to `directory` and memory-map."""
    validate_disk_size(description, byte_count, directory)
    _validate_size(description, byte_count, _get_free_address_space(), "address space left under ulimit -v")


def _validate_size(description: str, byte_count: int, available_bytes: float, resource: str) -> None:
    if byte_count > available_bytes / 2:
        raise InputError(
            f"{description} needs {format_bytes(byte_count)}, "
            f"and the limit is {format_bytes(available_bytes / 2)}: half of the {resource}"
        )


def _get_container_memory() -> float:
    for path in _CGROUP_MEMORY_LIMITS:
        with suppress(OSError, ValueError):  # without a limit, the file is absent or holds "max"
            return int(path.read_text())
    return math.inf


def _get_free_address_space() -> float:
    if not hasattr(psutil, "RLIMIT_AS"):
        return math.inf
    process = psutil.Process()
    limit, _ = process.rlimit(psutil.RLIMIT_AS)
    return math.inf if limit == psutil.RLIM_INFINITY else max(0, limit - process.memory_info().vms)
