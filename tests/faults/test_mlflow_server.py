"""Tests of the real sync process with a real MLflow server that is down, dies or hangs."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from workspaces import InProcessWorkspace

from sweep.cli.progress import ProgressDisplay
from sweep.tracking.backend import MLFLOW_ENVIRONMENT


@pytest.fixture
def client_workspace(tmp_path, run_command, monkeypatch, without_ray, free_port):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{free_port}")
    workspace = InProcessWorkspace(tmp_path, run_command, monkeypatch)
    yield workspace
    assert not (tmp_path / "mlflow.db").exists()
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_unreachable_server_at_start_is_reported_without_password(client_workspace, free_port):
    result = client_workspace.run_sweep(exit_code=1)
    assert f"cannot use MLflow at http://me:***@127.0.0.1:{free_port}" in result.stderr
    assert "hunter2" not in result.stdout + result.stderr and not client_workspace.get_status()["trials"]


@pytest.fixture
def start_server(create_workspace, tmp_path_factory, free_port, empty_mlflow_database):
    server_workspace = create_workspace(tmp_path_factory.mktemp("server"))
    server_workspace.environment.pop("MLFLOW_TRACKING_URI", None)
    shutil.copy(empty_mlflow_database, server_workspace.path)

    def is_healthy():
        with suppress(OSError), socket.create_connection(("127.0.0.1", free_port)) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\nHost: localhost\r\n\r\n")
            return b"200" in connection.recv(100)

    def start():
        command = [sys.executable, "-m", "mlflow", "server", "--port", str(free_port), "--workers", "1"]
        discard_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.Popen(
            command, cwd=server_workspace.path, env=server_workspace.environment | MLFLOW_ENVIRONMENT, **discard_output
        )
        server_workspace.wait_until(is_healthy, interval_seconds=0.2)
        return server_workspace

    yield start
    server_workspace.kill_processes()


def test_mlflow_sync_recovers_after_outage(client_workspace, start_server, monkeypatch):
    workspace, server = client_workspace, start_server()
    faults_by_trial_id, on_trial_update = {}, ProgressDisplay.on_trial_update

    def inject_fault_and_update(self, trial):
        if trial.id in faults_by_trial_id:
            faults_by_trial_id.pop(trial.id)()
        on_trial_update(self, trial)

    monkeypatch.setattr(ProgressDisplay, "on_trial_update", inject_fault_and_update)

    def signal_server(signal_number):
        for process in server.list_processes():
            process.send_signal(signal_number)

    faults_by_trial_id["2"] = server.kill_processes
    assert "MLflow is behind" in workspace.run_sweep().stderr
    assert workspace.get_status()["trials"][0]["outcome"] == "completed" and not faults_by_trial_id

    # The server restarts and receives the backlog. Then it hangs during training, and recovers before the end.
    server = start_server()
    faults_by_trial_id |= {
        "7": lambda: signal_server(signal.SIGSTOP),
        "12": lambda: time.sleep(1.5) or signal_server(signal.SIGCONT),
    }
    assert "behind" not in workspace.run_sweep("trials=12").stderr and not faults_by_trial_id
    workspace.assert_sweep_complete(trial_count=12)

    def count_server_checkpoints():
        return len(list(server.path.rglob("*.safetensors")))

    count_before_prune = count_server_checkpoints()
    workspace.run_command("prune", "--yes")
    assert 0 < count_server_checkpoints() < count_before_prune
    assert "hunter2" not in workspace.run_command("delete", "tiny", "--yes").stdout
    assert not count_server_checkpoints() and not workspace.create_mlflow_client().search_registered_models()
