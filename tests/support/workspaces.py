"""Workspaces in which tests run the real commands, in subprocesses or in the test's process."""

import json
import os
import socketserver
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import psutil
from mlflow import MlflowClient

import sweep

TINY_SPEC = """\
trials: 6
epochs: 6
asha: {grace_epochs: 2}
space:
  beta: {low: 0.25, high: 4, log: true}
  z_dim: [2, 8]
  hidden: [24, 32]
  lr: {low: 1e-3, high: 2e-2, log: true}
"""


class Workspace:
    """A directory with the spec `tiny.yaml`, whose commands run in subprocesses."""

    def __init__(self, path):
        self.path, self.process_marker = path, uuid.uuid4().hex
        self.environment = os.environ | {"TEST_WORKSPACE": self.process_marker}
        path.mkdir(exist_ok=True)
        (path / "tiny.yaml").write_text(TINY_SPEC)

    def start_command(self, verb, *arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True} | options
        command = [sys.executable, "-m", f"sweep.{verb}", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.path, env=self.environment, text=True, **options)

    def wait_for_exit(self, process, exit_code=0):
        stdout, stderr = process.communicate(timeout=240)
        assert process.returncode == exit_code, stderr
        assert "Traceback" not in (stderr or "")
        return subprocess.CompletedProcess(process.args, exit_code, stdout, stderr)

    def run_command(self, verb, *arguments, exit_code=0):
        return self.wait_for_exit(self.start_command(verb, *arguments), exit_code)

    def run_sweep(self, *overrides, exit_code=0):
        return self.run_command("run", "tiny.yaml", *overrides, exit_code=exit_code)

    def get_status(self, *name):
        return json.loads(json.dumps(sweep.open_sweep(*name, workspace=self.path).status()))

    def create_mlflow_client(self):
        uri = self.environment.get("MLFLOW_TRACKING_URI", f"sqlite:///{quote(str(self.path))}/mlflow.db")
        return MlflowClient(uri, uri)

    def run_monitored_sweep(self, *arguments):
        """Run a sweep with a new HOME, behind a proxy. Return its result, and its requests, sockets and processes."""
        activity = SimpleNamespace(requests=[], addresses=set(), commands=set())

        class RequestRecorder(socketserver.StreamRequestHandler):
            def handle(self):
                activity.requests.append(self.rfile.readline())

        original_environment, home = self.environment, self.path.with_name("home")
        activity.temporary_directory = self.path.with_name("t" * 100)
        activity.temporary_directory.mkdir(), home.mkdir()
        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RequestRecorder) as proxy:
            threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
            # Libraries disable telemetry when they see the variables of pytest or CI, so pass only these.
            inherited_variables = ("PATH", "PYTHONPATH", "TEST_WORKSPACE")
            self.environment = (
                {key: value for key, value in original_environment.items() if key in inherited_variables}
                | {"HOME": str(home), "TMPDIR": str(activity.temporary_directory)}
                | {f"{scheme}_proxy": f"http://127.0.0.1:{proxy.server_address[1]}" for scheme in ("http", "https")}
            )
            process, self.environment = self.start_command("run", *arguments), original_environment
            while process.poll() is None:
                for descendant in self.list_processes():
                    with suppress(psutil.Error):
                        activity.commands.add(" ".join(descendant.cmdline()[:3]))
                        for connection in descendant.net_connections("tcp"):
                            activity.addresses |= {
                                address.ip for address in (connection.laddr, connection.raddr) if address
                            }
                time.sleep(0.3)
            proxy.shutdown()
        return self.wait_for_exit(process), activity

    def set_worker_startup_code(self, code):
        """Run `code` at the start of each Ray worker."""
        (self.path / "site").mkdir(exist_ok=True)
        hook = f"import sys\nif any('default_worker.py' in part for part in sys.orig_argv):\n    exec({code!r}, {{}})"
        (self.path / "site" / "sitecustomize.py").write_text(hook)
        self.environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(self.path / "site"), os.getenv("PYTHONPATH")])
        )

    def list_processes(self):
        """Return the running processes that this workspace's commands have started."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_WORKSPACE") == self.process_marker:
                    processes.append(process)
        return processes

    def kill_processes(self):
        for process in self.list_processes():
            with suppress(psutil.Error):
                process.kill()

    @staticmethod
    def wait_until(condition, timeout_seconds=90, interval_seconds=0.02):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
            time.sleep(interval_seconds)
        return result

    def wait_for_checkpoint(self):
        self.wait_until(lambda: any(self.path.glob("sweeps/*/trials/*/state.safetensors")))
        self.wait_until(lambda: self.get_status()["best"])

    def assert_sweep_complete(self, trial_count, name="tiny"):
        """Assert that the sweep is complete, no process remains, and MLflow has one run per trial, each step once."""
        self.wait_until(lambda: not self.list_processes(), timeout_seconds=15)
        status, client = self.get_status(name), self.create_mlflow_client()
        assert len({json.dumps(trial["params"]) for trial in status["trials"]}) == len(status["trials"]) == trial_count
        runs = {run.info.run_id: run for run in client.search_runs([client.get_experiment_by_name(name).experiment_id])}
        for trial in status["trials"]:
            run = runs.pop(trial["run_id"])
            assert run.data.tags["outcome"] == trial["outcome"] not in ("running", "paused")
            assert run.info.status == ("FAILED" if trial["error"] else "FINISHED")
            history = client.get_metric_history(trial["run_id"], "val_neg_elbo")
            assert sorted(metric.step for metric in history) == list(range(1, trial["epochs"] + 1))
            assert not history or min(metric.value for metric in history) == trial["metrics"]["val_neg_elbo"]
            assert not history or Path(trial["checkpoint"]).exists()
        (parent_run,) = runs.values()
        assert (parent_run.info.status, parent_run.data.tags["best_trial"]) == ("FINISHED", status["best"])
        assert client.get_model_version_by_alias(name, "best").run_id == status["trials"][0]["run_id"]
        return status


class InProcessWorkspace(Workspace):
    """A workspace whose commands run in the test's process, to avoid starting Ray and importing torch for each."""

    def __init__(self, path, run_in_process, monkeypatch):
        super().__init__(path)
        self.run_in_process, self.monkeypatch = run_in_process, monkeypatch

    def run_command(self, verb, *arguments, exit_code=0):
        self.monkeypatch.chdir(self.path)
        return self.run_in_process(verb, *arguments, exit_code=exit_code)
