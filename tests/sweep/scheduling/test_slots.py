"""Allocation of CPUs and GPUs to concurrent trials."""

import pytest

from sweep.scheduling.slots import Machine, compute_slots, require_slots
from sweep.spec.models import Resources
from vae.errors import InputError


@pytest.mark.parametrize(
    ("resources", "machines", "expected"),
    [
        ({}, [(8, 0)], (8, 1, 0)),
        ({"cpus": 3}, [(8, 0)], (2, 3, 0)),
        ({"concurrency": 1}, [(8, 0)], (1, 1, 0)),
        ({}, [(16, 2)], (8, 1, 0.25)),
        ({}, [(3, 1)], (3, 1, 0.3333)),
        ({"gpus": 0}, [(16, 2)], (16, 1, 0)),
        ({"gpus": 0.25}, [(2, 1)], (4, 0.5, 0.25)),
        ({"gpus": 0.25, "cpus": 1}, [(2, 1)], (2, 1, 0.25)),
        ({"gpus": 0.1}, [(16, 1)], (10, 1, 0.1)),
        ({"gpus": 0.6}, [(16, 2)], (2, 1, 0.6)),
        ({"gpus": 0.5}, [(4, 1), (4, 0)], (2, 1, 0.5)),
    ],
)
def test_compute_slots_packs_trials_onto_machines(resources, machines, expected):
    slots = compute_slots(Resources(**resources), [Machine(*machine) for machine in machines], is_exclusive=True)
    assert (slots.count, slots.cpus, slots.gpus) == expected


@pytest.mark.parametrize("resources", [{"gpus": 0.25}, {"cpus": 3}])
def test_require_slots_error_lists_available_resources(resources):
    with pytest.raises(InputError, match="there are 2 CPUs and 0 GPUs"):
        require_slots(compute_slots(Resources(**resources), [Machine(2, 0)], is_exclusive=True), [Machine(2, 0)])
