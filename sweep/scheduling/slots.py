"""Slots: the number of concurrent trials, and the CPUs and GPU fraction of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.spec.models import Resources
from vae.errors import InputError

_MAX_TRIALS_PER_GPU = 4
MAX_SHARED_THREADS = 4  # the matrices of a training step are too small to benefit from more
# OpenMP threads spin between kernels. With the default spin count, 2 threads on a busy machine ran 10x slower than 1.
OPENMP_ENVIRONMENT = {"GOMP_SPINCOUNT": "1000"}
_RAY_UNITS_PER_RESOURCE = 10_000  # Ray stores resource amounts in fixed point


@dataclass(frozen=True)
class Machine:
    """The CPU cores and GPUs of one node."""

    cpus: float
    gpus: int


@dataclass(frozen=True)
class Slots:
    """The resource allocation of a sweep's trials.

    Attributes:
        count: The number of concurrent trials.
        cpus: The CPU cores of each trial.
        gpus: The GPU fraction of each trial.
        shared_core_count: The cores that the last running trials divide among themselves, or 0 to disable that.
    """

    count: int
    cpus: float
    gpus: float
    shared_core_count: int = 0

    def get_thread_count(self, active_trial_count: int) -> int:
        """Return a trial's thread count, given that at most `active_trial_count` trials will run from now on."""
        shared_thread_count = min(MAX_SHARED_THREADS, self.shared_core_count // max(1, active_trial_count))
        return max(1, int(self.cpus), shared_thread_count)

    def __str__(self) -> str:
        cores = f"{self.cpus:g} {'core' if self.cpus <= 1 else 'cores'}"
        return f"{self.count} at once, each with {cores}" + (f" and {self.gpus:g} of a GPU" if self.gpus else "")


def compute_slots(resources: Resources, machines: Sequence[Machine], is_exclusive: bool) -> Slots:
    """Resolve the `auto` values of `resources`, and count the trials that fit on `machines`.

    Args:
        resources: The spec's request for each trial.
        machines: The available nodes.
        is_exclusive: Whether no other Ray tasks use the nodes. Only then can trials use idle cores.

    Returns:
        The slots. Their `count` is 0 if no machine can run a trial.
    """
    core_count, gpu_count = sum(machine.cpus for machine in machines), sum(machine.gpus for machine in machines)
    default_gpus = 1 / min(_MAX_TRIALS_PER_GPU, max(2, core_count // gpu_count)) if gpu_count else 0
    gpus = _floor_to_ray_units(default_gpus if resources.gpus == "auto" else resources.gpus)

    def count_gpu_slots(machine: Machine) -> float:
        return machine.gpus * _count_allocations(gpus, 1) if gpus else math.inf

    if resources.cpus != "auto":
        cpus = resources.cpus
    else:  # use less than one core per trial if GPU slots would otherwise stay idle
        gpu_machines = [machine for machine in machines if gpus and machine.gpus and machine.cpus]
        cpus = min([1, *(machine.cpus / count_gpu_slots(machine) for machine in gpu_machines)])
    cpus = _floor_to_ray_units(cpus)

    slot_count = int(sum(min(_count_allocations(cpus, machine.cpus), count_gpu_slots(machine)) for machine in machines))
    if resources.concurrency != "auto":
        slot_count = min(slot_count, resources.concurrency)
    can_share_cores = is_exclusive and resources.cpus == "auto" and not gpus
    return Slots(slot_count, cpus, gpus, int(core_count) if can_share_cores else 0)


def require_slots(slots: Slots, machines: Sequence[Machine]) -> Slots:
    """Return `slots`, or raise `InputError` if none of `machines` can run a trial."""
    if not slots.count:
        available = "; ".join(f"{machine.cpus:g} CPUs and {machine.gpus} GPUs" for machine in machines)
        raise InputError(
            f"resources: each trial requests {slots.cpus:g} CPUs and {slots.gpus:g} GPUs, but there are {available}. "
            "Reduce resources.cpus or resources.gpus, or set them to auto"
        )
    return slots


def _floor_to_ray_units(amount: float) -> float:
    """Round `amount` down to Ray's precision, but keep a positive amount positive."""
    return amount and max(1, math.floor(amount * _RAY_UNITS_PER_RESOURCE + 1e-6)) / _RAY_UNITS_PER_RESOURCE


def _count_allocations(amount: float, capacity: float) -> int:
    """Return `capacity // amount` in Ray's fixed-point arithmetic."""
    return round(capacity * _RAY_UNITS_PER_RESOURCE) // round(amount * _RAY_UNITS_PER_RESOURCE)
