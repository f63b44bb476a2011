"""The compute capacity for a sweep's trials: a running or configured Ray cluster, or else the local machine."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sweep.ray_tune import cluster, local
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.slots import Machine, Slots, compute_slots, require_slots
from sweep.spec.models import Resources


@dataclass(frozen=True)
class Capacity:
    """The trial slots and the memory that are available to a sweep."""

    slots: Slots
    free_memory_bytes: float
    """Infinity on a cluster, whose free memory is unknown."""
    local_machine: Machine | None
    """The machine to start Ray on, or None if Ray is already running."""

    def run_trials(self, dispatcher: Dispatcher) -> None:
        """Run the jobs of `dispatcher` on Ray until it has no more."""
        with local.start_local_ray(self.local_machine):
            from sweep.ray_tune.runner import run_jobs

            run_jobs(dispatcher, is_shared_ray=self.local_machine is None)


@contextmanager
def open_capacity(resources: Resources) -> Iterator[Capacity]:
    """Yield the capacity for `resources`, staying connected to the configured cluster, if any, during the block."""
    with cluster.connect_to_cluster_if_configured(cluster.resolve_address(resources)):
        if local.is_ray_running():
            yield Capacity(cluster.compute_target_slots(resources), math.inf, None)
        else:
            machine = local.detect_local_machine(resources.gpus)
            slots = require_slots(compute_slots(resources, [machine], is_exclusive=True), [machine])
            yield Capacity(slots, local.get_free_memory_bytes(), machine)
