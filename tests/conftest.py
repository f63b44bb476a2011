import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from importlib import import_module

from sweep.spec.loader import SpecSource

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import numpy as np
import pytest
import torch
from hypothesis import settings
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

import sweep
from sweep.ray_tune.capacity import Capacity
from sweep.scheduling.dispatcher import Dispatcher
from sweep.scheduling.plan import create_plan
from sweep.scheduling.slots import Machine, compute_slots
from sweep.store.identity import open_matching_or_create_sweep
from sweep.store.sweep import Sweep
from sweep.tracking.backend import create_client_environment, get_external_tracking_uri, prepare_store
from sweep.tracking.tracker import Tracker
from vae import Data, load_data
from vae.support.patching import patch_environment

pytest.register_assert_rewrite("workspaces")

from simulation import BETA_SPACE, train_in_process  # noqa: E402
from workspaces import InProcessWorkspace, Workspace  # noqa: E402

torch.set_num_threads(1)  # the test models are too small to benefit from a second thread
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    if "browser" in item.fixturenames:
        item.add_marker("browser")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU is available")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "RAY_ADDRESS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def digits(isolated_environment):
    return load_data("mnist-5k")


@pytest.fixture(scope="session")
def small_digits(digits):
    return Data("few", digits.train[:401], digits.validation[:100])


@pytest.fixture(scope="session")
def patches(isolated_environment):
    """Color patches of 16x16 pixels, cropped from photographs."""
    data = load_data("photo-patches")
    return Data("patches", *(np.ascontiguousarray(split[..., :16, :16]) for split in (data.train, data.validation)))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        loopback_only_option = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=chromium, args=[loopback_only_option, "--no-proxy-server"])


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="session")
def empty_mlflow_database(tmp_path_factory):
    prepare_store(directory := tmp_path_factory.mktemp("mlflow"))
    return directory / "mlflow.db"


@pytest.fixture
def create_dispatcher(tmp_path):
    """A function that opens a sweep with the given spec keys, and returns its dispatcher for `simulate_sweep`."""

    def create(cores=1, retry_failed=False, **spec_keys):
        source = SpecSource.from_dict({"space": BETA_SPACE, "asha": {"grace_epochs": 1}} | spec_keys)
        slots = compute_slots(source.parse().resources, [Machine(cores, 0)], is_exclusive=True)
        plan = create_plan(source, tmp_path, slots, 10**10)
        stored_sweep = open_matching_or_create_sweep(source, plan.data, plan.asha.rungs[0], tmp_path)
        stored_sweep.save_spec(plan.spec, rungs=plan.asha.all_rungs)
        return Dispatcher(stored_sweep, plan, lambda trial: None, retry_failed)

    return create


@pytest.fixture
def without_ray(monkeypatch):
    """Run trials in this process."""
    thread_count = torch.get_num_threads()
    monkeypatch.setattr(Capacity, "run_trials", train_in_process)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def set_mlflow_sync(monkeypatch, empty_mlflow_database):
    """A function that sets whether the real tracker runs in this process after each workflow, or not at all."""

    @contextmanager
    def sync_in_process(stored_sweep):
        yield
        if not (get_external_tracking_uri() or (stored_sweep.workspace / "mlflow.db").exists()):
            shutil.copy(empty_mlflow_database, stored_sweep.workspace)
        _artifact_repos_cache.clear()  # it caches a moved run's old path; the real sync process starts empty
        with patch_environment(create_client_environment()):
            Tracker(Sweep(stored_sweep.directory), prepare_store(stored_sweep.workspace)).sync_final_state()

    def set_enabled(is_enabled):
        replacement = sync_in_process if is_enabled else nullcontext
        for workflow in ("run", "resume", "pick", "prune"):
            monkeypatch.setattr(f"sweep.workflows.{workflow}.run_mlflow_sync", replacement)

    return set_enabled


@pytest.fixture
def run_tiny_sweep(tmp_path, monkeypatch, digits, without_ray, set_mlflow_sync):
    """A function that calls `run_sweep` in this process on 300 downscaled digits, in a new working directory."""

    def run(*overrides, workspace=".", mlflow=False, **spec_keys):
        set_mlflow_sync(mlflow)
        spec = {"name": "tiny", "data": str(tmp_path / "digits.npz"), "trials": 2, "epochs": 2}
        spec |= {"resources": {"cpus": 1, "concurrency": 1}, "space": {"hidden": 8, "z_dim": [2, 3, 4, 5]}}
        return sweep.run_sweep(spec | spec_keys, *overrides, workspace=workspace)

    set_mlflow_sync(False)
    monkeypatch.chdir(tmp_path)
    np.savez("digits.npz", images=digits.train[:300, :, 2::3, 2::3])
    return run


@pytest.fixture
def run_command(monkeypatch, capsys):
    """A function that runs `python -m sweep.VERB` in this process, and asserts its exit code."""
    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)

    def run(verb, *arguments, exit_code=0):
        capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch, patch_environment({}), pytest.raises(SystemExit) as exit_info:
            patch.setattr(signal, "signal", lambda *_: None)
            patch.setattr(sys, "argv", [verb, *map(str, arguments)])
            import_module(f"sweep.{verb}").main()
        captured = capsys.readouterr()
        assert exit_info.value.code == exit_code, captured.err
        return subprocess.CompletedProcess(arguments, exit_code, captured.out, captured.err)

    return run


@pytest.fixture
def create_in_process_workspace(run_command, monkeypatch, without_ray, set_mlflow_sync):
    set_mlflow_sync(True)
    return lambda path: InProcessWorkspace(path, run_command, monkeypatch)


@pytest.fixture
def in_process_workspace(create_in_process_workspace, tmp_path):
    return create_in_process_workspace(tmp_path)


@pytest.fixture(scope="session")
def create_workspace():
    workspaces = []
    yield lambda path: workspaces.append(Workspace(path)) or workspaces[-1]
    for workspace in workspaces:
        workspace.kill_processes()


@pytest.fixture
def workspace(create_workspace, tmp_path, empty_mlflow_database):
    workspace = create_workspace(tmp_path)
    shutil.copy(empty_mlflow_database, tmp_path)
    yield workspace
    workspace.kill_processes()


@pytest.fixture(scope="session")
def finished_workspace(create_workspace, tmp_path_factory):
    """A workspace whose sweep ran on Ray, to read or to copy. It ran one trial at a time, so it is deterministic."""
    workspace = create_workspace(tmp_path_factory.mktemp("finished"))
    workspace.result = workspace.run_sweep("resources.concurrency=1", "resources.cpus=1")
    return workspace


@pytest.fixture
def copied_workspace(finished_workspace, create_in_process_workspace, tmp_path):
    return create_in_process_workspace(shutil.copytree(finished_workspace.path, tmp_path / "a copy 복사본"))
