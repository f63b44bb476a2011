"""Single-threaded execution, for operations that are not deterministic on several threads."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def single_thread() -> Iterator[None]:
    """Limit torch to one thread, and restore the thread count on exit.

    On several threads, MKL's QR decomposition of a large matrix rounds differently from run to run.
    """
    thread_count = torch.get_num_threads()
    if thread_count > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if thread_count > 1:
            torch.set_num_threads(thread_count)
