"""A private local Ray instance. It listens only on loopback, sends no requests, and leaves no processes or files."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import psutil

from sweep.ray_tune import internals
from sweep.ray_tune.reaper import start_reaper
from sweep.ray_tune.signals import defer_stop_signals
from sweep.scheduling.gpu_probe import count_usable_gpus
from sweep.scheduling.slots import Machine
from vae.support.patching import patch_attribute, patch_environment

# Ray reads these at import, and its processes inherit them.
_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this binds Ray to loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise Ray uploads the workspace under `uv run`
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",  # only the dashboard reads task events, and they accumulate in memory
    "RAY_prestart_worker_first_driver": "0",  # Tune's actors have a runtime environment, so cannot use these workers
    "RAY_enable_worker_prestart": "0",
    "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy process starves a trial
}
_MAX_TMPDIR_BYTES = 25  # a socket path is limited to 107 bytes, and Ray adds a long suffix


def import_ray() -> ModuleType:
    """Import Ray with the environment variables that it reads at import, and return the module."""
    # In a notebook, this logger suggests installing ipywidgets.
    with patch_environment(_RAY_ENVIRONMENT), patch_attribute(logging.getLogger("ray.widgets.util"), "disabled", True):
        import ray
    return ray


def is_ray_running() -> bool:
    """Return whether this process is connected to Ray, without importing Ray if it is not loaded."""
    return "ray" in sys.modules and bool(import_ray().is_initialized())


def detect_local_machine(requested_gpus: float | str = "auto") -> Machine:
    """Count the CPUs and the working GPUs that this process can use. `requested_gpus` is `resources.gpus`."""
    ray = import_ray()
    cpu_count = max(1, internals.get_cpu_count(ray))
    if hasattr(os, "sched_getaffinity"):
        cpu_count = min(cpu_count, len(os.sched_getaffinity(0)))  # Slurm and taskset restrict the affinity
    should_probe_gpus = requested_gpus != 0 and internals.has_nvidia_gpus(ray)
    return Machine(cpu_count, count_usable_gpus(requested_gpus != "auto") if should_probe_gpus else 0)


def get_free_memory_bytes() -> int:
    """Return the available memory of this machine or container."""
    return int(min(psutil.virtual_memory().available, internals.get_free_memory_bytes(import_ray())))


@contextmanager
def start_local_ray(machine: Machine | None = None) -> Iterator[None]:
    """Run Ray on this machine during the block. If the caller has started Ray, use it and leave it running."""
    if is_ray_running():
        yield
        return
    ray, machine = import_ray(), machine or detect_local_machine()
    is_tmpdir_short = len(os.fsencode(tempfile.gettempdir())) <= _MAX_TMPDIR_BYTES
    temporary_directory = tempfile.mkdtemp(prefix="ray", dir=tempfile.gettempdir() if is_tmpdir_short else "/tmp")
    with (
        start_reaper(temporary_directory) as marker_variables,
        internals.disable_node_services(ray),
        internals.set_cluster_mode(ray, enabled=False),
        patch_attribute(tempfile, "tempdir", temporary_directory),  # so the reaper deletes Tune's files too
        guard_ray_connection(),
    ):
        with defer_stop_signals(), patch_environment(_RAY_ENVIRONMENT | marker_variables):
            ray.init(
                address="local",  # never connect to another Ray on this machine
                num_cpus=int(machine.cpus),
                num_gpus=machine.gpus,
                include_dashboard=False,
                log_to_driver=False,
                object_store_memory=100 * 2**20,  # it holds only trial reports
                _temp_dir=temporary_directory,
            )
        yield


@contextmanager
def guard_ray_connection() -> Iterator[None]:
    """Disconnect from Ray after the block, and preserve the caller's SIGTERM handler and `sys.excepthook`."""
    ray = import_ray()
    with internals.disable_sigterm_handler(ray), patch_attribute(sys, "excepthook", sys.excepthook):
        try:
            yield
        finally:
            ray.shutdown()
