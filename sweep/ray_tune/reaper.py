"""A process that cleans up after Ray however the driver exits. After a `kill -9`, Ray's agents run on for a minute."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_MARKER_VARIABLE = "VAE_SWEEP_SCRATCH"


@contextmanager
def start_reaper(temporary_directory: str) -> Iterator[dict[str, str]]:
    """Start the reaper process, and yield the environment variables that mark a process for it.

    When the block ends or the driver dies, the reaper kills the marked processes and deletes `temporary_directory`.
    """
    command = [sys.executable, "-P", __file__, temporary_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        # Without SPT_NOENV, Ray's process titles overwrite the environment, including the marker.
        yield {_MARKER_VARIABLE: temporary_directory, "SPT_NOENV": "1"}


def _kill_marked_processes(marker: str) -> bool:
    """Kill the processes whose marker variable equals `marker`, and return whether there were any."""
    has_killed = False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARKER_VARIABLE) == marker:
                process.kill()
                has_killed = True
    return has_killed


if __name__ == "__main__":
    os.read(0, 1)  # blocks until the driver closes the pipe or dies
    while _kill_marked_processes(sys.argv[1]):  # repeated, in case a worker was starting during the scan
        pass
    shutil.rmtree(sys.argv[1], ignore_errors=True)
