"""The URL and the server command that show a sweep in the MLflow UI."""

import os
import socket
import sys
from dataclasses import dataclass

from sweep.store.sweep import Sweep
from sweep.tracking.backend import MLFLOW_ENVIRONMENT, prepare_store
from sweep.tracking.leaderboard_view import format_runs_url_fragment
from sweep.tracking.redaction import redact_secrets
from vae.errors import InputError
from vae.support.patching import patch_environment

ENTRY_PAGE_PATH = "/sweep"
_HOST, _DEFAULT_PORTS = "127.0.0.1", range(5000, 5100)


@dataclass(frozen=True)
class UiServer:
    """The URL of a sweep in the MLflow UI, and the command that serves it."""

    link: str
    """The URL of the sweep's runs."""
    command: list[str] | None
    """The command that starts the server on loopback, or None if the tracking URI is already a server."""
    environment: dict[str, str]
    """The environment variables that `command` needs."""


def configure_ui_server(sweep: Sweep, port: int | None) -> UiServer:
    """Return the UI server for `sweep` without starting it. If `port` is None, use the first free port from 5000."""
    with patch_environment(MLFLOW_ENVIRONMENT):
        tracking_uri = prepare_store(sweep.workspace)
    fragment = format_runs_url_fragment(sweep)
    if tracking_uri.startswith(("http:", "https:")):
        return UiServer(f"{redact_secrets(tracking_uri).rstrip('/')}/{fragment}", None, {})
    port = _select_free_port(port)
    options = f"--app-name vae-sweep --host {_HOST} --port {port} --workers 1 --uvicorn-opts=--log-level=warning"
    command = [sys.executable, "-m", "mlflow", "server", *options.split()]
    environment = {"PYTHONWARNINGS": "ignore"} | os.environ | MLFLOW_ENVIRONMENT
    environment["MLFLOW_BACKEND_STORE_URI"] = tracking_uri  # other users can read command-line arguments
    return UiServer(f"http://{_HOST}:{port}{ENTRY_PAGE_PATH}{fragment}", command, environment)


def _select_free_port(requested_port: int | None) -> int:
    for port in [requested_port] if requested_port else _DEFAULT_PORTS:
        try:
            with socket.create_server((_HOST, port)):
                return port
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise InputError(f"cannot listen on port {port}: {cause}. Choose another port with --port.")
