"""Selection of a worker's thread count. On a loaded machine, extra threads can make an epoch several times slower."""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_SLOWDOWN = 1.1


class EpochTiming(NamedTuple):
    """The thread count and the duration of one epoch."""

    threads: int
    seconds: float


def select_thread_count(max_threads: int, timings: Sequence[EpochTiming]) -> int:
    """Return `max_threads`, unless its latest epoch was slower than the latest epoch with fewer threads.

    In that case, return the thread count of the faster epoch.
    """
    with_max = next((timing for timing in reversed(timings) if timing.threads == max_threads), None)
    with_fewer = next((timing for timing in reversed(timings) if timing.threads < max_threads), None)
    if with_max and with_fewer and with_max.seconds > _MAX_SLOWDOWN * with_fewer.seconds:
        return with_fewer.threads
    return max_threads
