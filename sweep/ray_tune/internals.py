"""All uses of Ray's private API, each with its reason. They are why Ray's version is pinned."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from vae.support.patching import patch_attribute

_DISABLED_NODE_METHODS = (
    "start_api_server",  # requests cloud metadata addresses even with usage statistics off, and has no option
    "start_monitor",  # a local Ray has no autoscaler
    "start_log_monitor",  # worker output is not forwarded to the terminal
    "kill_all_processes",  # takes over a second; the reaper process kills them instead
)


@contextmanager
def disable_node_services(ray: Any) -> Iterator[None]:
    """Disable the services that a sweep does not need on any node that starts during the block."""
    with ExitStack() as stack:
        for method_name in _DISABLED_NODE_METHODS:
            stack.enter_context(patch_attribute(ray._private.node.Node, method_name, _do_nothing))
        yield


def set_cluster_mode(ray: Any, enabled: bool) -> AbstractContextManager[None]:
    """Make Ray listen on all interfaces during the block if `enabled`, or else only on loopback.

    Ray reads the environment variable for this only at import, and the caller may have imported it already.
    """
    return patch_attribute(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", enabled)


def disable_sigterm_handler(ray: Any) -> AbstractContextManager[None]:
    """Keep Ray from installing its SIGTERM handler, which exits before the sweep can record the interruption."""
    return patch_attribute(ray._private.utils, "set_sigterm_handler", _do_nothing)


# The public equivalents of the next three functions need a running Ray, which would add seconds to a dry run.
def get_cpu_count(ray: Any) -> int:
    """Return the number of CPUs, limited by a container's quota and rounded down."""
    return int(ray._private.utils.get_num_cpus(override_docker_cpu_warning=True))


def get_free_memory_bytes(ray: Any) -> int:
    """Return the available memory, within a container's limit."""
    return int(ray._private.utils.estimate_available_memory())


def has_nvidia_gpus(ray: Any) -> bool:
    """Return whether Ray detects an NVIDIA GPU on this machine."""
    return bool(ray._private.accelerators.NvidiaGPUAcceleratorManager.get_current_node_num_accelerators())


def has_autoscaler() -> bool | None:
    """Return whether an autoscaler manages the cluster, or None if it has not published a status yet."""
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    gcs_client = internal_kv_get_gcs_client()  # Ray has no public call for this
    if any(node.node_type_name for node in gcs_client.get_all_node_info().values()):  # set by autoscaler v2
        return True
    # Autoscaler v1 also runs on manually started clusters, where it generates the type node_ID for each node.
    status = json.loads(gcs_client.internal_kv_get(b"__autoscaling_status", None) or "{}")
    node_types = status.get("autoscaler_report", {}).get("active_nodes")
    return not all(re.fullmatch("node_[0-9a-f]{56}", node_type) for node_type in node_types) if node_types else None


def unwrap_controller(tune_controller: Any) -> Any:
    """Return the `TuneController` inside the wrapper that Tune passes to a scheduler, which lacks `cleanup`."""
    return tune_controller._tune_controller


def is_being_reset(tune_controller: Any, trial: Any) -> bool:
    """Return whether a reused actor is still being reset for `trial`. The public status is RUNNING either way."""
    return trial in tune_controller._resetting_trials


def _do_nothing(*_: Any, **__: Any) -> None:
    pass
