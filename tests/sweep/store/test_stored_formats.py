"""Tests that every released storage format opens. Never regenerate the fixtures: add a directory for a new format."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

import sweep
import vae
from sweep.search.leaderboard import select_trial
from sweep.store.database import DATABASE_FORMAT
from sweep.store.inputs import load_sweep_data
from sweep.store.workspace import open_stored_sweep
from vae.evaluation.validation import evaluate_elbo
from vae.inference import checkpoint

FIXTURES_DIRECTORY = Path(__file__).parents[2] / "stored"


def test_current_formats_have_a_fixture():
    assert (FIXTURES_DIRECTORY / f"record-{DATABASE_FORMAT}-checkpoint-{checkpoint.FORMAT}").is_dir()


@pytest.mark.parametrize(
    "directory", sorted(FIXTURES_DIRECTORY.glob("record-*-checkpoint-*")), ids=lambda directory: directory.name
)
def test_stored_sweep_reproduces_scores_and_resumes(directory, create_in_process_workspace, tmp_path, digits):
    workspace = create_in_process_workspace(shutil.copytree(directory, tmp_path / "stored"))
    expected = json.loads((directory / "expected.json").read_text())
    for trial, expected_trial in zip(workspace.get_status()["trials"], expected, strict=True):
        assert {key: trial[key] for key in ("id", "epochs", "metrics", "outcome")} == expected_trial
        score = evaluate_elbo(vae.load(trial["checkpoint"]), digits.validation).metrics["val_neg_elbo"]
        assert score == pytest.approx(expected_trial["metrics"]["val_neg_elbo"], abs=0.01)
    assert "Sweep stored, resumed" in workspace.run_command("run", "stored.yaml", "epochs=6", "trials=4").stderr
    best = workspace.assert_sweep_complete(trial_count=4, name="stored")["trials"][0]
    assert best["metrics"]["val_neg_elbo"] < expected[0]["metrics"]["val_neg_elbo"]


def test_newer_database_format_is_rejected_and_not_modified(copied_workspace):
    path = copied_workspace.path / "sweeps/tiny/record.db"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    original_bytes = path.read_bytes()
    assert f"{path} has database format 99" in copied_workspace.run_sweep(exit_code=1).stderr
    assert path.read_bytes() == original_bytes


FORMAT_1_EXPECTED = json.loads((FIXTURES_DIRECTORY / "record-1-four-kinds/expected.json").read_text())
# The verdict is display text that is not stored in the sweep, and the fixture has its earlier wording.
FORMAT_1_EXPECTED["confirmed"]["confirmation"]["verdict"] = "Trial 1 is not significantly different from trial 2."


def round_floats(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 6))


@pytest.fixture
def format_1_workspace(tmp_path, monkeypatch):
    """Sweeps of format 1, on small copies of MNIST digits. Their prepared images are no longer in the cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(FIXTURES_DIRECTORY / "record-1-four-kinds", tmp_path / "stored"))
    return Path.cwd()


@pytest.mark.parametrize("name", FORMAT_1_EXPECTED)
def test_format_1_sweep_opens_unchanged_and_reproduces_next_epoch(name, format_1_workspace):
    expected, stored_sweep = FORMAT_1_EXPECTED[name], open_stored_sweep(name)
    original_bytes, status = stored_sweep.database.path.read_bytes(), sweep.open_sweep(name).status()
    assert [{key: trial[key] for key in ("id", "epochs", "metrics", "outcome")} for trial in status["trials"]] == (
        expected["trials"]
    )
    for key in ("best", "test", "confirmation"):  # the last digits of an interval depend on SciPy's version
        assert round_floats(status[key]) == round_floats(expected[key])
    data, model = load_sweep_data(stored_sweep), sweep.open_sweep(name).model()
    score = evaluate_elbo(model, data.validation).metrics["val_neg_elbo"]
    assert score == pytest.approx(expected["trials"][0]["metrics"]["val_neg_elbo"], abs=1e-3)
    state_path = stored_sweep.get_trial_files(select_trial(stored_sweep)).get_location("state.safetensors")
    trainer = vae.Trainer.restore(state_path, data, network=model.settings.network)
    metrics = trainer.run_epoch().metrics
    assert {name: metrics[name] for name in expected["next_epoch"]} == pytest.approx(expected["next_epoch"], rel=1e-4)
    assert sweep.open_sweep(name).report().exists() and stored_sweep.database.path.read_bytes() == original_bytes


@pytest.mark.parametrize("name", ["conv", "network", "confirmed"])
def test_format_1_sweep_resumes_from_its_original_spec(name, run_tiny_sweep, format_1_workspace):
    results = sweep.run_sweep(f"{name}.yaml", "epochs=6")
    assert (results.name, results.trials().epochs.max()) == (name, 6)
    with closing(sqlite3.connect(results.folder / "record.db")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (DATABASE_FORMAT,)


def test_format_1_sweep_with_duplicates_across_splits_resumes_only_with_stored_split(
    run_tiny_sweep, format_1_workspace
):
    sweep.open_sweep("gaussian").resume(1)
    assert "differs from the sweep gaussian in its images" in sweep.plan_sweep("gaussian.yaml")
    assert "Sweep gaussian, resumed" in sweep.plan_sweep("sweeps/gaussian/spec.yaml")


def test_format_1_sweep_reads_inference_input_with_training_pixel_range(run_tiny_sweep, format_1_workspace):
    np.save("dim.npy", dim_images := np.load("deep.npy") // 257)
    results = sweep.open_sweep("conv")
    expected = results.model().encode(torch.tensor(dim_images[:, None] / 65_535, dtype=torch.float32))[0]
    for generator in (results.generator(), sweep.open_generator(model=results.trials().checkpoint.iloc[0])):
        generator.encode("latents.npy", "dim.npy")
        np.testing.assert_allclose(np.load("latents.npy"), expected, atol=1e-5)
    results.resume(1)
    assert vae.load(results.trials().checkpoint.iloc[0]).schema.preprocessing.ranges == {"uint16": (0, 65_535)}


def test_migration_replaces_auto_in_swept_likelihoods(format_1_workspace):
    with closing(sqlite3.connect("sweeps/network/record.db")) as connection, connection:
        replacement = '"likelihood": ["auto", "gaussian"], "z_dim"'
        connection.execute("UPDATE facts SET value = replace(value, '\"z_dim\"', ?) WHERE key = 'spec'", [replacement])
    assert open_stored_sweep("network").spec.space.get_values("likelihood") == {"bernoulli", "gaussian"}


def test_import_error_names_vae_package_of_older_registered_model(tmp_path):
    (tmp_path / "vae").mkdir()
    (tmp_path / "vae/__init__.py").touch()
    code = "import vae, sweep; sweep.open_sweep()"
    process = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "a registered model of an older version bundles" in process.stderr.splitlines()[-1]


def test_format_1_sweep_keeps_its_widen_setting_and_default_space(run_tiny_sweep, format_1_workspace):
    results = sweep.run_sweep("conv.yaml", "epochs=4")
    assert not results.model().settings.widen and "widen: false" in (results.folder / "best.yaml").read_text()
    assert results.read_sweep().defaults.space["z_dim"] == [2, 4, 8, 16, 32, 64]


def test_format_1_sweep_warm_starts_new_sweep(run_tiny_sweep, tmp_path):
    shutil.copytree(FIXTURES_DIRECTORY / "record-1-checkpoint-1", tmp_path, dirs_exist_ok=True)
    assert "2 comparable trials of stored" in sweep.plan_sweep("stored.yaml", "name=new", "from=stored")
    assert not sweep.open_sweep("stored").read_sweep().defaults.can_train_flow_sampler
