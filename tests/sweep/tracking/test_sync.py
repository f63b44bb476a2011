"""Tests of the MLflow sync process with stores that are busy, outdated or deny access."""

import http.server
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from sweep.cli.terminal import configure_logging
from sweep.tracking.sync import run_mlflow_sync
from vae.errors import VaeError


@contextmanager
def serve_http_error(status_code):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status_code, explain=self.path)

        do_POST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("status_code", [429, 503])
def test_busy_server_does_not_prevent_sweep_from_starting(create_dispatcher, monkeypatch, status_code):
    sweep, trained = create_dispatcher().sweep, []
    with serve_http_error(status_code) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{address}")
        monkeypatch.setattr("sweep.tracking.sync._INTERRUPTED_SYNC_TIMEOUT_SECONDS", 0)
        with pytest.raises(KeyboardInterrupt), run_mlflow_sync(sweep):
            trained.append(True)
            raise KeyboardInterrupt
    assert trained


def test_token_in_uri_is_neither_printed_nor_logged(create_dispatcher, monkeypatch):
    sweep = create_dispatcher().sweep
    with serve_http_error(403) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://hunter2@{address}/?token=hunter3")
        with pytest.raises(VaeError, match="cannot use MLflow") as error, run_mlflow_sync(sweep):
            pass
    assert "403" in sweep.log_path.read_text() and "hunter" not in str(error.value) + sweep.log_path.read_text()


def test_outdated_database_warning_shows_upgrade_command_instead_of_rerun_hint(
    create_dispatcher, empty_mlflow_database, capsys
):
    sweep = create_dispatcher().sweep
    configure_logging()
    with closing(sqlite3.connect(shutil.copy(empty_mlflow_database, sweep.workspace))) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    with run_mlflow_sync(sweep):
        pass
    stderr = capsys.readouterr().err
    assert f"`mlflow db upgrade sqlite:///{sweep.workspace}/mlflow.db`" in stderr and "again" not in stderr


def test_sync_process_ignores_vae_source_bundled_with_loaded_model(
    create_dispatcher, empty_mlflow_database, monkeypatch
):
    sweep = create_dispatcher().sweep
    shutil.copy(empty_mlflow_database, sweep.workspace)
    (bundled_package := sweep.workspace / "code/vae").mkdir(parents=True)
    (bundled_package / "__init__.py").touch()
    monkeypatch.syspath_prepend(bundled_package.parent)
    with run_mlflow_sync(sweep):
        pass
    assert sweep.database.read_metadata().experiment_id
