"""Context managers that use the global random number generators and then restore their state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restore the state of Python's and NumPy's global generators on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def temporary_seed(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch (on the CPU and `device`), and restore them on exit."""
    import torch

    is_cuda = device.startswith("cuda")
    with preserve_rng_state(), torch.random.fork_rng(devices=[device] if is_cuda else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if is_cuda:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield
