"""Tests that each sweep has a separate experiment and registered model in MLflow, and of the model's contents."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient

import sweep
import vae
from vae.errors import InputError, VaeError


def generate_same_samples(model, other_model):
    return model.sample(2, seed=0).equal(other_model.sample(2, seed=0))


@pytest.fixture
def shared_store_client(tmp_path, monkeypatch, empty_mlflow_database):
    uri = f"sqlite:///{shutil.copy(empty_mlflow_database, tmp_path / 'team.db')}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return MlflowClient(uri, uri)


def create_workspace_client():
    return MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")


def test_same_name_sweeps_in_shared_store_have_separate_models_and_artifacts(
    run_tiny_sweep, shared_store_client, run_command
):
    results_by_workspace = {
        name: run_tiny_sweep(workspace=name, seed=seed, mlflow=True) for seed, name in enumerate(["first", "second"])
    }
    results_by_workspace["first"].resume(1)
    for name, results in results_by_workspace.items():
        assert generate_same_samples(sweep.load_model("models:/tiny@best", workspace=name), results.model())
        for run_id in results.trials().run_id:
            assert shared_store_client.get_run(run_id).info.artifact_uri.startswith(results.folder.as_uri())
    assert generate_same_samples(sweep.load_model("models:/tiny@best"), results_by_workspace["first"].model())
    assert "several sweeps named tiny" in run_command("generate", "tiny", exit_code=2).stderr


def test_copied_workspace_gets_new_runs_and_moved_workspace_keeps_its_model(run_tiny_sweep, shared_store_client):
    original = run_tiny_sweep(workspace="original", mlflow=True)
    copy = sweep.open_sweep(workspace=shutil.copytree("original", "copy"))
    copy.resume(3)
    assert not set(copy.trials().run_id) & set(original.trials().run_id)
    assert generate_same_samples(sweep.load_model("models:/tiny@best"), original.model())
    moved = sweep.open_sweep(workspace=Path("original").rename("moved"))
    moved.resume(1)
    assert generate_same_samples(sweep.load_model("models:/tiny@best"), moved.model())


def test_user_registered_model_is_not_reused(run_tiny_sweep, shared_store_client):
    shared_store_client.create_registered_model("tiny")
    shared_store_client.create_model_version("tiny", "theirs")
    results = run_tiny_sweep(mlflow=True)
    assert shared_store_client.get_registered_model("tiny").aliases == {}
    assert generate_same_samples(sweep.load_model("models:/tiny@best"), results.model())


def test_renamed_sweep_keeps_its_model_and_releases_its_old_name(run_tiny_sweep):
    model = run_tiny_sweep(mlflow=True).model()
    Path("sweeps/tiny").rename("sweeps/kept")
    assert all(generate_same_samples(sweep.load_model(f"models:/{name}@best"), model) for name in ("tiny", "kept"))
    new_results = run_tiny_sweep(seed=1, mlflow=True)
    sweep.open_sweep("kept").resume(1)
    for results in (new_results, sweep.open_sweep("kept")):
        assert (
            create_workspace_client().get_model_version_by_alias(results.name, "best").run_id
            == results.trials().run_id.iloc[0]
        )
        assert generate_same_samples(sweep.load_model(f"models:/{results.name}@best"), results.model())
    assert "name: kept" in Path("sweeps/kept/spec.yaml").read_text()


def test_new_sweep_reuses_deleted_name_and_its_copy_gets_separate_model(run_tiny_sweep):
    run_tiny_sweep(mlflow=True)
    shutil.rmtree("sweeps/tiny")
    new_results = run_tiny_sweep(seed=1, mlflow=True)
    shutil.copytree("sweeps/tiny", "sweeps/twin")
    sweep.open_sweep("twin").resume(2)
    for results in (new_results, sweep.open_sweep("twin")):
        assert (
            create_workspace_client().get_model_version_by_alias(results.name, "best").run_id
            == results.trials().run_id.iloc[0]
        )
        assert generate_same_samples(sweep.load_model(f"models:/{results.name}@best"), results.model())


def test_registered_model_has_expected_files_and_no_local_path_or_secret(run_tiny_sweep, tmp_path):
    for name in ("pyproject.toml", "uv.lock"):
        Path(name).write_text('url = "https://me:hunter2@index.example"')
    Path("mine.py").write_text(
        "from torch.nn import *\ndef build(shape, z_dim):\n"
        "    return Sequential(Flatten(), Linear(81, 4)), Sequential(Linear(2, 81), Unflatten(1, shape))"
    )
    results = run_tiny_sweep(space={"network": "mine:build", "z_dim": 2}, mlflow=True)
    (model,) = results.folder.glob("artifacts/*/artifacts/models/*")
    files = {str(file.relative_to(model)): file.read_bytes() for file in model.rglob("*") if file.is_file()}
    package_directory = Path(vae.__file__).parent
    source_files = {f"code/vae/{file.relative_to(package_directory)}" for file in package_directory.rglob("*.py")}
    assert files.keys() - source_files == {
        *"MLmodel conda.yaml python_env.yaml requirements.txt served_model.py code/vae/py.typed".split(),
        *("artifacts/model.safetensors", "artifacts/code/mine.py"),
    }
    for private_text in ("hunter2", tmp_path, package_directory.parent, sys.prefix, "/tmp/"):
        assert not [name for name, content in files.items() if str(private_text).encode() in content]


def test_load_model_resolves_latest_and_copied_versions_in_external_registry(
    run_tiny_sweep, monkeypatch, empty_mlflow_database
):
    registry_uri = f"sqlite:///{shutil.copy(empty_mlflow_database, Path.cwd() / 'registry.db')}"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry_uri)
    results = run_tiny_sweep(mlflow=True)
    first = results.model()
    results.resume(1)
    create_workspace_client().copy_model_version("models:/tiny/1", "production")
    assert generate_same_samples(sweep.load_model("models:/tiny/latest"), results.model())
    assert generate_same_samples(sweep.load_model("models:/production/1"), first) and not generate_same_samples(
        first, results.model()
    )


def test_outdated_database_error_shows_upgrade_command(workspace_with_old_database):
    with pytest.raises(VaeError, match="run `mlflow db upgrade sqlite:///"):
        sweep.load_model("models:/tiny@best", workspace=workspace_with_old_database)


@pytest.fixture
def workspace_with_old_database(tmp_path, empty_mlflow_database):
    with closing(sqlite3.connect(shutil.copy(empty_mlflow_database, tmp_path))) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '451aebb31d03'")
    return tmp_path


def test_plan_sweep_rejects_databricks_tracking_uri(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(InputError, match="names Databricks"):
        sweep.plan_sweep({}, workspace=tmp_path)


def test_new_workspace_at_path_of_moved_one_gets_separate_model(run_tiny_sweep, shared_store_client):
    first = run_tiny_sweep(workspace="project", mlflow=True).model()
    Path("project").rename("archived")
    second = run_tiny_sweep(workspace="project", seed=1, mlflow=True).model()
    for workspace, model in (("archived", first), ("project", second)):
        assert generate_same_samples(sweep.load_model("models:/tiny@best", workspace=workspace), model)


def test_load_model_rejects_alias_of_another_sweep_with_same_name(run_tiny_sweep, shared_store_client):
    other_model = run_tiny_sweep(workspace="theirs", mlflow=True).model()
    run_tiny_sweep(workspace="mine", seed=1)
    with pytest.raises(InputError, match=r"belongs to another sweep.*models:/tiny/1"):
        sweep.load_model("models:/tiny@best", workspace="mine")
    assert generate_same_samples(sweep.load_model("models:/tiny/1", workspace="mine"), other_model)
