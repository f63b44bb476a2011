"""The MLflow sync process. It is separate from the driver, so that a slow or unavailable server never blocks training.

The process reports each result as one line on its standard output: empty for success, or else the error message.
"""

import logging
import os
import select
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.store.sweep import Sweep
from sweep.tracking.backend import (
    add_error_hint,
    create_client_environment,
    format_root_cause,
    get_external_tracking_uri,
    is_server_busy,
    prepare_store,
)
from sweep.tracking.redaction import redact_secrets
from vae.errors import VaeError
from vae.support.garbage_collection import reduce_gc_overhead
from vae.support.patching import get_python_path

logger = logging.getLogger(__name__)
_SYNC_INTERVAL_SECONDS = 1.0
_CONNECT_TIMEOUT_SECONDS = 15
_INTERRUPTED_SYNC_TIMEOUT_SECONDS = 4
_BUSY_SERVER_BACKOFF_SECONDS = (1, 2, 4, 8)


@contextmanager
def run_mlflow_sync(sweep: Sweep) -> Iterator[None]:
    """Sync the sweep database to MLflow during the block, and wait for a final sync after it.

    Raises:
        VaeError: If the external store cannot be used at the start. A later failure is only logged.
    """
    with sweep.log_path.open("a") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(sweep.directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            bufsize=0,
            env=create_client_environment() | {"PYTHONPATH": get_python_path()},
            start_new_session=True,  # so that Ctrl-C reaches only the driver
        )
    with process:
        try:
            _validate_connection(process, sweep)
            timeout_seconds = None
            try:
                yield
            except KeyboardInterrupt:
                timeout_seconds = _INTERRUPTED_SYNC_TIMEOUT_SECONDS
                raise
            finally:
                _wait_for_final_sync(process, sweep, timeout_seconds)
        finally:
            process.kill()


def _validate_connection(process: "subprocess.Popen[bytes]", sweep: Sweep) -> None:
    if not (uri := get_external_tracking_uri()):
        return
    error_message = _read_sync_error(process, _CONNECT_TIMEOUT_SECONDS)
    if error_message and not is_server_busy(error_message):
        hint = "Start the server, or unset MLFLOW_TRACKING_URI to track in the workspace."
        cause = add_error_hint(error_message, sweep.workspace, hint)
        raise VaeError(f"cannot use MLflow at {redact_secrets(uri)}: {cause}")


def _wait_for_final_sync(process: "subprocess.Popen[bytes]", sweep: Sweep, timeout_seconds: float | None) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.write(b"\n")
    if error_message := _read_sync_error(process, timeout_seconds):
        cause = add_error_hint(error_message, sweep.workspace, "Run the sweep again to update MLflow.")
        logger.warning(f"No results are lost, but MLflow is behind: {cause}")
    elif (model_name := sweep.database.read_metadata().registered_model_name or sweep.name) != sweep.name:
        logger.warning(f"In MLflow, the best model of {sweep.name} has a different name: models:/{model_name}@best")


def _read_sync_error(process: "subprocess.Popen[bytes]", timeout_seconds: float | None) -> str:
    """Wait for the next result of the sync process, and return its error message, or "" on success."""
    assert process.stdout
    if not select.select([process.stdout], [], [], timeout_seconds)[0]:
        return f"no response within {timeout_seconds} s"
    return (process.stdout.readline().decode() or "the sync process exited unexpectedly").strip()


def _run_sync_loop(sweep: Sweep) -> None:
    result_pipe = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # MLflow prints URLs that contain the password
    logging.disable()
    reduce_gc_overhead()
    final_sync_requested = threading.Event()
    threading.Thread(target=_watch_driver_pipe, args=[final_sync_requested], daemon=True).start()

    from sweep.tracking.tracker import Tracker

    tracker: Tracker | None = None
    last_error_message = ""

    def try_sync(operation: Callable[[Tracker], None]) -> str:
        """Connect if needed, run `operation`, and return its error message, or "" on success."""
        nonlocal tracker, last_error_message
        try:
            tracker = tracker or Tracker(Sweep(sweep.directory), prepare_store(sweep.workspace))
            operation(tracker)
        except Exception as error:
            tracker = None  # its cached run states may be stale, and a new tracker fetches them again
            error_message = format_root_cause(error)
            if error_message != last_error_message:
                sys.stderr.write(f"{time.ctime()} {redact_secrets(traceback.format_exc())}\n")
            last_error_message = error_message or type(error).__name__
            return last_error_message
        return ""

    if get_external_tracking_uri():
        result_pipe.write(f"{try_sync(lambda _: None)}\n")
    while not final_sync_requested.is_set():
        try_sync(Tracker.sync_progress)
        final_sync_requested.wait(_SYNC_INTERVAL_SECONDS)
    # Retry once, because the first failure may only mean that a run was deleted in the UI.
    final_error_message = try_sync(Tracker.sync_final_state) and try_sync(Tracker.sync_final_state)
    for backoff_seconds in _BUSY_SERVER_BACKOFF_SECONDS:
        if is_server_busy(final_error_message):
            time.sleep(backoff_seconds)
            final_error_message = try_sync(Tracker.sync_final_state)
    result_pipe.write(f"{final_error_message}\n")


def _watch_driver_pipe(final_sync_requested: threading.Event) -> None:
    """Set the event when the driver writes to standard input. Exit at end of file, which means that the driver died."""
    while os.read(0, 1):
        final_sync_requested.set()
    os._exit(1)


if __name__ == "__main__":
    _run_sync_loop(Sweep(Path(sys.argv[1])))
