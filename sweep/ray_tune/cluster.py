"""Connection to an existing Ray cluster, and the computation of its trial slots."""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import sweep
import vae
from sweep.ray_tune import internals, local
from sweep.ray_tune.signals import defer_stop_signals
from sweep.scheduling.slots import Machine, Slots, compute_slots, require_slots
from sweep.spec.models import Resources
from vae.errors import InputError, VaeError
from vae.support.patching import patch_environment

_CONNECT_TIMEOUT_SECONDS = 10
_AUTOSCALER_TIMEOUT_SECONDS = 12


def resolve_address(resources: Resources) -> str | None:
    """Return the cluster address from `resources.address` or RAY_ADDRESS, or None to run locally."""
    environment_address = os.environ.get("RAY_ADDRESS", "").strip()
    address = environment_address if environment_address and resources.address in (None, "auto") else resources.address
    return None if not address or address == "local" else address


@contextmanager
def connect_to_cluster_if_configured(address: str | None) -> Iterator[None]:
    """Connect to the cluster at `address` during the block. Do nothing if it is None or the caller has started Ray."""
    if address is None or local.is_ray_running():
        yield
        return
    if address != "auto":
        _validate_address(address)
    import ray

    # The Ray driver uploads this project's source, so workers need only its dependencies.
    runtime_env = {"py_modules": [str(Path(package.__file__ or "").parent) for package in (vae, sweep)]}
    # An inherited RAY_ADDRESS=local would start a new Ray.
    variables = {"RAY_ADDRESS": address, "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
    with internals.set_cluster_mode(ray, enabled=True), local.guard_ray_connection():
        try:
            with defer_stop_signals(), patch_environment(variables):
                ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:
            raise VaeError(
                f"cannot join the Ray cluster at {address}: {' '.join(str(error).split())[:400]}\n"
                "Run on a cluster node or through `ray job submit`, with the cluster's token in RAY_AUTH_TOKEN."
            ) from error
        yield


def _validate_address(address: str) -> None:
    """Raise if `address` is malformed or unreachable. Ray itself would retry for minutes."""
    host, _, port = address.rpartition(":")
    if "/" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise InputError(
            "resources.address or RAY_ADDRESS must be 'auto', 'local' or the head node's HOST:PORT, such as "
            f"'head:6379', got {address!r}. From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise VaeError(f"cannot reach the Ray cluster at {address}: {error.strerror or error}") from error


def compute_target_slots(resources: Resources, timeout_seconds: float = _AUTOSCALER_TIMEOUT_SECONDS) -> Slots:
    """Return the trial slots of the running Ray cluster.

    An autoscaling cluster gets more slots than fit on its nodes, because pending trials make it scale up.

    Args:
        resources: The requested resources per trial, and the concurrency limit.
        timeout_seconds: How long to wait for the autoscaler's first status if no trial fits on the current nodes.

    Raises:
        InputError: If no trial fits and the cluster has no autoscaler.
    """
    machines, deadline = list_machines(), time.monotonic() + timeout_seconds
    slots = compute_slots(resources, machines, is_exclusive=False)
    while (has_autoscaler := internals.has_autoscaler()) is None and not slots.count and time.monotonic() < deadline:
        time.sleep(0.5)
    if not has_autoscaler:
        return require_slots(slots, machines)
    # Request 25% more slots than fit, plus one, because the autoscaler adds nodes only for pending requests.
    slot_count = slots.count + 1 + slots.count // 4
    if resources.concurrency != "auto":
        slot_count = min(slot_count, resources.concurrency)
    return replace(slots, count=slot_count)


def recompute_slots(slots: Slots, resources: Resources) -> Slots:
    """Recount `slots` for the nodes that are alive now, keeping the CPUs and GPUs per trial.

    At least one slot remains, in which a trial waits for a node.
    """
    pinned_resources = resources.model_copy(update={"cpus": slots.cpus, "gpus": slots.gpus})
    try:
        return compute_target_slots(pinned_resources, timeout_seconds=0)
    except InputError:
        return replace(slots, count=1)


def list_machines() -> list[Machine]:
    """Return the CPU and GPU counts of each live node."""
    node_resources = [node["Resources"] for node in local.import_ray().nodes() if node["Alive"]]
    return [Machine(resources.get("CPU", 0), int(resources.get("GPU", 0))) for resources in node_resources]
