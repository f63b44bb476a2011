"""End-to-end tests of an image directory and a custom network, from the spec to the registered model."""

import csv
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

import sweep
from sweep.ray_tune.capacity import Capacity
from vae.errors import InputError

NETWORK_CODE = """
from torch import nn
from layers import block

def build(shape, z_dim, width=16, dropout=0.0):
    pixels = shape[0] * shape[1] * shape[2]
    decoder = nn.Sequential(block(z_dim, width, pixels, 0), nn.Unflatten(1, shape))
    return block(pixels, width, 2 * z_dim, dropout), decoder
"""
LAYERS_CODE = """
from torch.nn import *

def block(inputs, width, outputs, dropout):
    middle = BatchNorm1d(width), ReLU(), Dropout(dropout)
    return Sequential(Flatten(), Linear(inputs, width), *middle, Linear(width, outputs))
"""
SPEC = """
data: {source: photos, size: 12}
objective: samples
trials: 4
epochs: 6
confirm: {top: 2, seeds: 2}
resources: {cpus: 1}
space:
  z_dim: 4
  network: my_nets:build
  width: [16, 32]
  dropout: {low: 0, high: 0.2}
"""


@pytest.fixture(scope="module")
def custom_workspace(create_workspace, tmp_path_factory):
    """A finished sweep whose path has spaces and Korean letters, run with a very long TMPDIR."""
    workspace = create_workspace(tmp_path_factory.mktemp("custom") / "my 실험 100%")
    project, rng = workspace.path / "project", np.random.default_rng(0)
    for class_name, photo in zip(("temple", "flower"), load_sample_images().images, strict=True):
        for split, count in (("train", 100), ("test", 20)):
            (directory := project / "photos" / split / class_name).mkdir(parents=True)
            for index, (y, x) in enumerate(rng.integers(350, size=(count, 2))):
                Image.fromarray(photo[y : y + 48, x : x + 64]).save(directory / f"{index}.jpg")
    for name, text in (("my_nets.py", NETWORK_CODE), ("layers.py", LAYERS_CODE), ("mine.yaml", SPEC)):
        (project / name).write_text(text)
    workspace.result, workspace.activity = workspace.run_monitored_sweep("project/mine.yaml")
    return workspace


def test_sweep_sends_no_requests_binds_loopback_and_leaves_no_processes_or_files(custom_workspace):
    assert custom_workspace.activity.requests == []
    assert custom_workspace.activity.addresses and custom_workspace.activity.addresses <= {
        "127.0.0.1",
        "::ffff:127.0.0.1",
        "::1",
    }
    assert any("raylet" in command for command in custom_workspace.activity.commands)
    assert not any("dashboard.py" in command for command in custom_workspace.activity.commands)
    custom_workspace.wait_until(lambda: not custom_workspace.list_processes(), timeout_seconds=15)
    assert not any(custom_workspace.activity.temporary_directory.iterdir())


def test_run_describes_images_and_tests_and_confirms_best_trial(custom_workspace):
    assert (
        "180 training, 20 validation, 40 test images of 3x12x12, 8-bit, 2 classes (flower, temple)"
        in custom_workspace.result.stderr
    )
    assert "240 resized and center-cropped from 48x64" in custom_workspace.result.stderr
    status, client = custom_workspace.get_status(), custom_workspace.create_mlflow_client()
    assert set(status["test"]) == {
        f"test_{name}" for name in ("neg_elbo", "nll", "bits_per_dim", "sample_distance", "sample_floor")
    }
    assert status["test"]["test_nll"] < status["test"]["test_neg_elbo"]
    top_finalist = status["confirmation"]["finalists"][0]
    assert (
        top_finalist["trial"] == status["best"]
        and len({*top_finalist["scores"], status["trials"][0]["metrics"]["val_sample_distance"]}) == 3
    )
    assert status["confirmation"]["verdict"] in custom_workspace.result.stdout
    runs = {run.info.run_name: run for run in client.search_runs([client.get_experiment_by_name("mine").experiment_id])}
    assert len(runs) == 1 + 4 + 4 and runs[f"trial-{status['best']}-rerun-2"].data.params["seed"] == "2"
    assert status["test"].items() <= runs["mine"].data.metrics.items()
    rows = list(csv.DictReader(custom_workspace.run_command("status", "--csv").stdout.splitlines()))
    assert [(row["id"], float(row["dropout"])) for row in rows] == [
        (trial["id"], trial["params"]["dropout"]) for trial in status["trials"]
    ]
    assert (custom_workspace.path / "sweeps/mine/report.html").read_text().count("data:image/png") >= 4


def test_moved_workspace_reproduces_and_resumes_best_trial_without_network_file(
    custom_workspace, create_in_process_workspace, tmp_path
):
    moved = create_in_process_workspace(shutil.copytree(custom_workspace.path, tmp_path / "moved"))
    (moved.path / "project/my_nets.py").unlink()
    status_before = moved.get_status()
    moved.run_command("run", "sweeps/mine/best.yaml")
    reproduced_metrics, original_metrics = (
        status["trials"][0]["metrics"] for status in (moved.get_status("mine-best"), status_before)
    )
    # The feature extractor is retrained, here with fewer threads.
    assert reproduced_metrics["val_neg_elbo"] == original_metrics[
        "val_neg_elbo"
    ] and reproduced_metrics == pytest.approx(original_metrics, rel=1e-4)
    moved.run_command("resume", "mine", "--epochs", 20)
    status_after = moved.get_status("mine")
    assert status_after["trials"][0]["best_epoch"] > 6 and status_after["test"] not in (None, status_before["test"])


def test_checkpoint_requires_network_argument_but_registered_model_bundles_it(custom_workspace, in_process_workspace):
    results = sweep.open_sweep(workspace=custom_workspace.path)
    checkpoint, expected = results.trials().checkpoint.iloc[0], results.model().sample(2, seed=0)
    for name in ("my_nets.py", "layers.py"):
        shutil.copy(custom_workspace.path / "project" / name, in_process_workspace.path)
    with pytest.raises(InputError, match="--network my_nets:build"):
        sweep.load_model("models:/mine@best", workspace=custom_workspace.path)
    in_process_workspace.run_command(
        "generate", "--model", checkpoint, "--network", "my_nets:build", "-n", 2, "--out", "named.npy"
    )
    served_path = in_process_workspace.path / "served.npy"
    predict_expression = "mlflow.pyfunc.load_model('models:/mine@best').predict({'n': 2, 'seed': 0})"
    tracking_variables = {"MLFLOW_TRACKING_URI": custom_workspace.create_mlflow_client().tracking_uri}
    code = f"import mlflow, numpy; numpy.save({str(served_path)!r}, {predict_expression})"
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=custom_workspace.path,
        env=custom_workspace.environment | tracking_variables,
        check=True,
    )
    for file in (served_path, in_process_workspace.path / "named.npy"):
        np.testing.assert_allclose(np.load(file), expected, atol=1e-5)


def test_code_change_starts_new_sweep_but_comment_change_resumes(custom_workspace, tmp_path):
    project = shutil.copytree(custom_workspace.path / "project", tmp_path / "project")
    spec_path, layers_path = project / "mine.yaml", project / "layers.py"
    layers_path.write_text(f"# a comment\n{LAYERS_CODE}")
    assert "Sweep mine, resumed" in sweep.plan_sweep(spec_path, workspace=custom_workspace.path)
    layers_path.write_text(LAYERS_CODE.replace("ReLU", "GELU"))
    assert "differs from the sweep mine in its network's code" in sweep.plan_sweep(
        spec_path, workspace=custom_workspace.path
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("space.widht=8", "no such parameter of my_nets:build; did you mean width?"),
        ("space.hidden=[8, 16]", "space.hidden: has no effect"),
        ("space.dropout={low: 0, high: 1}", "expects a float; write 1.0"),
        ("space.width=[-1, 8]", "width=-1"),
        ("space.network=my_nets:bild", "cannot import my_nets:bild"),
    ],
)
def test_invalid_network_settings_are_rejected_before_ray_starts(custom_workspace, override, message, monkeypatch):
    monkeypatch.setattr(Capacity, "run_trials", lambda *_: pytest.fail("Ray would have started"))
    with pytest.raises(InputError) as error:
        sweep.run_sweep(custom_workspace.path / "project/mine.yaml", override, workspace=custom_workspace.path)
    assert message in str(error.value)
    assert [directory.name for directory in custom_workspace.path.glob("sweeps/[!.]*")] == ["mine"]
