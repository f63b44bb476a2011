"""Tests of `prune` and `delete` against a real MLflow store."""

import io
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

import sweep
from sweep.store.disk_usage import compute_disk_usage
from vae.errors import InputError

SPEC = {"trials": 8, "epochs": 3, "asha": False, "space": {"hidden": [8, 12, 16], "z_dim": [2, 3, 4, 5]}}


def create_mlflow_client():
    return MlflowClient(*[f"sqlite:///{Path.cwd()}/mlflow.db"] * 2)


def list_files(*directories):
    return {path for directory in directories for path in Path(directory).rglob("*") if path.is_file()}


def read_metric_histories(results):
    return [[epoch.metrics for epoch in trial.epochs] for trial in results.read_sweep().read_trials()]


@pytest.mark.parametrize("storage", [None, "storage"])
def test_prune_frees_reported_bytes_and_does_not_change_later_results(storage, run_tiny_sweep, run_command):
    spec = SPEC | {"storage": storage, "asha": {"grace_epochs": 1}, "mlflow": storage is None}
    reference, pruned = run_tiny_sweep(name="reference", **spec), run_tiny_sweep(name="pruned", **spec)
    worst_id = pruned.trials().index[-1]
    directories = [pruned.folder / "artifacts", Path(pruned.read_sweep().file_store.get_location("trials"))]

    def compute_checkpoint_bytes():
        return compute_disk_usage(*(path for path in list_files(*directories) if path.suffix == ".safetensors"))

    before, removal = compute_checkpoint_bytes(), pruned.prune()
    assert 0 < removal.bytes == before - compute_checkpoint_bytes() and not pruned.prune().bytes
    assert pruned.trials().val_neg_elbo.equals(reference.trials().val_neg_elbo)
    assert all(pruned.model(trial) for trial in pruned.trials().index[:3])
    assert "was pruned" in run_command("generate", "--trial", worst_id, exit_code=2).stderr
    for results in (pruned, reference):
        results.resume(1, trial=worst_id)
        run_tiny_sweep(name=results.name, **spec | {"epochs": 9, "trials": 10})
    assert read_metric_histories(pruned) == read_metric_histories(reference)
    assert pruned.model(worst_id).sample(2, seed=0).equal(reference.model(worst_id).sample(2, seed=0))


def test_prune_keeps_picked_trial_best_scoring_trial_and_registered_models(run_tiny_sweep):
    results = run_tiny_sweep(mlflow=True, **SPEC)
    client = create_mlflow_client()
    results.pick(worst_id := results.trials().index[-1])
    run_id = results.trials().run_id.iloc[-1]
    client.create_registered_model("mine")
    client.create_model_version("mine", f"runs:/{run_id}/checkpoint", run_id)
    assert results.prune().bytes and sweep.load_model("models:/mine/1")
    assert results.status()["best"] == worst_id and results.model()
    results.pick(None)
    assert all(sweep.load_model(f"models:/tiny{suffix}") for suffix in ("@best", "/1", "/2"))


@pytest.mark.parametrize("verb", ["prune", "delete"])
def test_removal_requires_confirmation_and_rejects_spec_symlink_and_running_sweep(
    verb, run_tiny_sweep, run_command, monkeypatch
):
    results = run_tiny_sweep(**SPEC)
    before = list_files("sweeps")
    for answer, status in (("\n", 1), ("no\n", 1), ("", 2)):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        assert " MB" in run_command(verb, "tiny", exit_code=status).stdout
    assert "is a spec" in run_command(verb, "tiny.yaml", "--yes", exit_code=2).stderr
    Path("other/sweeps").mkdir(parents=True), Path("other/sweeps/linked").symlink_to(results.folder)
    with pytest.raises(InputError, match="is a symbolic link to"):
        getattr(sweep.open_sweep("linked", "other"), verb)()
    with results.read_sweep().lock():
        assert "running" in run_command(verb, "tiny", "--yes", exit_code=1).stderr
    assert list_files("sweeps") == before
    monkeypatch.setattr("sys.stdin", io.StringIO("Yes\n"))
    assert "Freed" in run_command(verb, "tiny").stdout and list_files("sweeps") < before


def test_delete_removes_files_runs_and_model_of_one_sweep_and_frees_its_name(run_tiny_sweep, run_command):
    spec = {"storage": "storage", "mlflow": True}
    other = run_tiny_sweep(name="tiny-2", **spec)
    client = create_mlflow_client()
    expected_paths = list_files(other.folder, "storage")
    run_ids = run_tiny_sweep(**spec).trials().run_id
    run_command("delete", "tiny", "--yes")
    assert list_files(other.folder, "storage") == expected_paths and not Path("sweeps/tiny").exists()
    assert [model.name for model in client.search_registered_models()] == ["tiny-2"]
    assert {client.get_run(run_id).info.lifecycle_stage for run_id in run_ids} == {"deleted"}
    assert sweep.load_model("models:/tiny-2@best") and Path("digits.npz").exists()
    new_results = run_tiny_sweep(seed=1, **spec)
    assert client.get_model_version_by_alias("tiny", "best").run_id == new_results.trials().run_id.iloc[0]
    assert len(client.search_runs([client.get_experiment_by_name("tiny").experiment_id])) == 3


def test_deleting_copy_preserves_original(run_tiny_sweep):
    original = run_tiny_sweep(storage="storage", mlflow=True)
    client = create_mlflow_client()
    shutil.copytree(original.folder, "sweeps/copy")
    with pytest.raises(InputError, match="a copy of it in this workspace"):
        original.prune()
    with pytest.raises(InputError, match="belong to the original sweep"):
        sweep.open_sweep("copy").prune()
    sweep.open_sweep("copy").delete()
    assert original.model().sample(2, seed=0).equal(sweep.load_model("models:/tiny@best").sample(2, seed=0))
    assert len(client.search_runs([client.get_experiment_by_name("tiny").experiment_id])) == 3


def test_delete_preserves_user_run_and_user_registered_model(run_tiny_sweep):
    results = run_tiny_sweep(mlflow=True)
    client = create_mlflow_client()
    user_run_id = client.create_run(client.get_experiment_by_name("tiny").experiment_id).info.run_id
    client.log_text(user_run_id, "my notes", "notes.txt")
    client.copy_model_version("models:/tiny@best", "production")
    with pytest.raises(InputError, match="models:/production/1"):
        results.delete()
    client.delete_registered_model("production")
    results.delete()
    assert Path(client.download_artifacts(user_run_id, "notes.txt")).read_text() == "my notes"
    assert client.get_run(user_run_id).info.lifecycle_stage == "active" and sweep.list_sweeps() == []
    assert run_tiny_sweep(mlflow=True).name == "tiny" and sweep.load_model("models:/tiny@best")


def test_delete_keeps_shared_in_memory_data_and_warm_started_sweep_still_resumes(run_tiny_sweep, digits):
    spec = {"data": digits.train[:300, :, 2::3, 2::3], "space": {"hidden": 8, "z_dim": [2, 3, 4, 5]}}
    first, second = run_tiny_sweep(name="first", **spec), run_tiny_sweep(name="second", **spec, **{"from": "first"})
    first.delete()
    assert len(run_tiny_sweep(name="second", trials=3, **spec, **{"from": "first"}).trials()) == 3
    second.delete()
    assert not list_files("sweeps/.data")


def test_format_1_sweep_can_be_pruned_and_deleted(run_tiny_sweep, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "stored/record-1-checkpoint-1", tmp_path, dirs_exist_ok=True)
    results = sweep.open_sweep("stored")
    results.prune()
    assert results.model() and results.delete().bytes and sweep.list_sweeps() == []
