"""Tests that a sweep overwrites and deletes only the files and MLflow objects that it created."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient

import sweep
from sweep.store.database import DATABASE_FORMAT
from sweep.store.workspace import open_stored_sweep
from sweep.tracking.registry import resolve_best_model_uri
from vae.errors import InputError

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "stored/record-2-six-kinds"


def create_mlflow_client():
    return MlflowClient(*[f"sqlite:///{Path.cwd()}/mlflow.db"] * 2)


def read_files(*directories):
    return {
        file: file.read_bytes() for directory in directories for file in Path(directory).rglob("*") if file.is_file()
    }


def write_user_files(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"the user's {path.name}")
    return {Path(path): Path(path).read_bytes() for path in paths}


@pytest.fixture
def stored_workspace(tmp_path, monkeypatch, set_mlflow_sync):
    """A copy of the format-2 fixture. In its sweep `pruned`, only trials 2, 4 and 5 of the 6 have checkpoints."""
    set_mlflow_sync(False)
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "stored"))


@pytest.mark.parametrize("name", ["spec.yaml", "report.html", "code/model.py", "trials/1/samples.png"])
def test_new_sweep_avoids_directory_with_conflicting_file(name, create_dispatcher, tmp_path):
    expected = write_user_files(tmp_path / "sweeps/cars" / name)
    first = create_dispatcher(name="cars")
    assert first.sweep.name == create_dispatcher(name="cars").sweep.name == "cars-2"
    assert f"sweeps/cars/{Path(name).parts[0]} exists" in first.plan.format_summary_lines()[1]
    assert read_files(tmp_path / "sweeps/cars") == expected


def test_new_sweep_avoids_directory_that_is_its_data_source(run_tiny_sweep):
    Path("sweeps/cars").mkdir(parents=True)
    for index, image in enumerate(np.load("digits.npz")["images"][:40]):
        np.save(f"sweeps/cars/{index}.npy", image[0])
    assert sweep.plan_sweep({"name": "cars", "data": "sweeps/cars"}).startswith("Sweep cars-2, new")


def test_sweep_killed_before_creating_database_keeps_its_name(create_dispatcher, tmp_path):
    write_user_files(tmp_path / "sweeps/cars/.home", tmp_path / "sweeps/cars/code/model.py")
    assert create_dispatcher(name="cars").sweep.name == "cars"


def test_resume_prune_and_delete_preserve_user_files(run_tiny_sweep):
    shutil.copy(FIXTURE_DIRECTORY / "my_nets.py", ".")
    expected = write_user_files("sweeps/tiny/notes/thesis.txt")
    space = {"network": "my_nets:build", "network__prior": "relu", "z_dim": 2, "width": [2, 3, 4, 5, 6]}
    results = run_tiny_sweep(trials=5, epochs=1, space=space, storage="storage", mlflow=True)
    trials, storage = (
        results.trials(),
        Path(results.read_sweep().file_store.get_location("trials")).relative_to(Path.cwd()),
    )
    expected |= write_user_files(
        *(f"sweeps/tiny/{name}" for name in ("samples.png", "code/notes.py", "features/z.npy", "artifacts/plot.png")),
        *(f"sweeps/tiny/artifacts/{run_id}/artifacts/checkpoint/model.onnx" for run_id in trials.run_id),
        *(storage / trial / name for trial in trials.index for name in ("epoch-2.onnx", "epoch-1-mine.safetensors")),
        storage / trials.index[0] / ".tmp-notes",
    )
    results.resume(2)
    assert results.prune().bytes
    assert f"It keeps {len(expected) - 11} files" in "\n".join(results.delete().lines)  # 11 are in `storage`
    assert read_files("sweeps/tiny", "storage") == expected


def test_delete_preserves_user_files_in_format_2_sweep_and_frees_its_name(stored_workspace):
    expected = write_user_files("sweeps/keywords/cars.csv", "sweeps/keywords/exported/encoder.onnx")
    sweep.open_sweep("keywords").delete()
    assert read_files("sweeps/keywords") == expected
    assert sweep.plan_sweep("keywords.yaml", "space.prior=normal", "space.network__prior=tanh").startswith(
        "Sweep keywords, new"
    )
    sweep.open_sweep("signal").delete()
    assert not Path("sweeps/signal").exists()


def test_delete_keeps_in_memory_data_that_another_sweep_uses(create_dispatcher, tmp_path, digits):
    (directory := tmp_path / "sweeps/.data").mkdir(parents=True)
    np.save(copy := directory / "array-0123456789ab.npy", digits.validation[:100])
    create_dispatcher(name="first", data=str(copy))
    create_dispatcher(name="second", data={"source": "mnist-5k", "anomalies": str(copy)})
    sweep.open_sweep("first", tmp_path).delete()
    assert copy.exists()
    sweep.open_sweep("second", tmp_path).delete()
    assert not copy.exists()


def insert_newer_rows(count):
    """Add experiments and registered models that fill the first page of a search."""
    rows = [(f"other-{index}", 2**42 + index) for index in range(count)]
    with closing(sqlite3.connect("mlflow.db")) as connection, connection:
        connection.executemany(
            "INSERT INTO experiments (name, creation_time, lifecycle_stage) VALUES (?, ?, 'active')", rows
        )
        connection.executemany("INSERT INTO registered_models (name, last_updated_time) VALUES (?, ?)", rows)
        connection.executemany(
            "INSERT INTO registered_model_tags (key, value, name) VALUES ('vae-sweep', 'true', ?)",
            [row[:1] for row in rows],
        )


def test_mlflow_runs_and_models_are_found_beyond_first_page(run_tiny_sweep):
    results = run_tiny_sweep(trials=6, epochs=1, space={"hidden": [4, 8], "z_dim": [2, 3, 4]}, mlflow=True)
    client = create_mlflow_client()
    status = results.status()
    run_ids = [trial["run_id"] for trial in status["trials"][3:]]
    client.create_registered_model("production")
    for index, run_id in enumerate(run_ids):  # `run_id` is optional
        client.create_model_version("production", f"runs:/{run_id}/checkpoint", None if index else run_id)
    model_name = f"tiny-{results.read_sweep().metadata.uid[:6]}"
    client.rename_registered_model("tiny", model_name)
    insert_newer_rows(1000)
    assert resolve_best_model_uri(client, "tiny") == f"models:/{model_name}@best"
    assert results.prune().bytes == 0
    with pytest.raises(InputError, match="models:/production/"):
        results.delete()
    client.delete_registered_model("production")
    results.delete()
    assert {client.get_run(run_id).info.lifecycle_stage for run_id in run_ids} == {"deleted"}
    assert not client.search_registered_models(f"name = '{model_name}'")


def test_second_prune_preserves_deleted_checkpoint_metadata(stored_workspace):
    results = sweep.open_sweep("pruned")
    stored_sweep = results.read_sweep()
    promoted_trial = stored_sweep.read_trial("1")
    promoted_trial.state = "paused"  # as after an interrupted extension
    stored_sweep.database.save_trials(promoted_trial)
    results.resume(1, trial=3)  # creates a checkpoint for the next prune to delete
    results.resume(1, trial=6)
    assert results.prune().bytes
    with pytest.raises(InputError, match="trial 1 was pruned"):
        results.model(1)


def test_prune_marks_missing_checkpoints_as_deleted(stored_workspace):
    results = sweep.open_sweep("pruned")
    results.read_sweep().update_metadata(deleted_checkpoints={})
    best = results.status()["best"]
    with pytest.raises(InputError, match="trial 1 was pruned"):
        results.pick(1)
    assert results.status()["best"] == best
    results.prune()
    assert results.read_sweep().metadata.deleted_checkpoints == {"1": 2, "3": 2, "6": 2}


def test_first_write_migrates_format_2_database(stored_workspace):
    original_metadata = {name: open_stored_sweep(name).metadata for name in ("table", "pruned")}
    assert [metadata.deleted_checkpoints for metadata in original_metadata.values()] == [{}, {"1": 2, "3": 2, "6": 2}]
    for name, metadata in original_metadata.items():
        open_stored_sweep(name).update_metadata()
        with closing(sqlite3.connect(f"sweeps/{name}/record.db")) as connection:
            assert connection.execute("PRAGMA user_version").fetchone() == (DATABASE_FORMAT,)
        assert open_stored_sweep(name).metadata == metadata


@pytest.mark.parametrize("has_user_run", [False, True])
def test_copy_gets_new_mlflow_runs_and_model_after_original_is_deleted(has_user_run, run_tiny_sweep):
    original, client = run_tiny_sweep(trials=1, epochs=1, mlflow=True), create_mlflow_client()
    original_run = client.get_run(original.trials().run_id.iloc[0]).info
    user_run = client.create_run(original_run.experiment_id).info if has_user_run else None
    shutil.copytree(original.folder, "sweeps/keep")
    original.delete()
    copy = sweep.open_sweep("keep")
    copy.pick(1)
    version = client.get_model_version_by_alias("keep", "best")
    assert version.run_id == copy.trials().run_id.iloc[0] != original_run.run_id
    assert client.get_run(original_run.run_id).info.lifecycle_stage == "deleted"
    assert client.get_run(original_run.run_id).info.artifact_uri == original_run.artifact_uri
    copy.delete()
    assert not Path("sweeps/keep").exists()
    assert {experiment.name for experiment in client.search_experiments()} == {"Default", *["tiny"] * has_user_run}
    assert not user_run or client.get_run(user_run.run_id).info.artifact_uri == user_run.artifact_uri


FULL_DISK_SCRIPT = """
import contextlib, os, shutil, sweep
from sweep.workflows import prune

def fill_disk():
    with contextlib.suppress(OSError), open("disk/filler", "ab", buffering=0) as file:
        while True:
            file.write(bytes(65536))
    assert shutil.disk_usage("disk").free == 0

prune.run_mlflow_sync = contextlib.nullcontext
shutil.move("workspace", "disk")
results = sweep.open_sweep(workspace="disk/workspace")
fill_disk()
assert results.prune().bytes and shutil.disk_usage("disk").free and results.read_sweep().metadata.deleted_checkpoints
fill_disk()
results.delete()
assert not results.folder.exists()
"""


def test_prune_and_delete_succeed_on_full_disk(run_tiny_sweep):
    Path("disk").mkdir()
    shell_script = 'mount -t tmpfs -o size=24m tmpfs disk && "$@"'
    mount_command = ["unshare", "--map-root-user", "--mount", "sh", "-c", shell_script, "-"]
    if not shutil.which("unshare") or subprocess.run([*mount_command, "true"], capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted")
    run_tiny_sweep(
        trials=6, epochs=1, space={"hidden": [24, 32], "z_dim": [2, 3, 4]}, workspace="workspace", mlflow=True
    )
    process = subprocess.run([*mount_command, sys.executable, "-c", FULL_DISK_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
