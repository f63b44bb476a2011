"""End-to-end tests of the commands, most of them on one finished sweep."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import vae
from sweep.__main__ import VERBS
from sweep.ray_tune.capacity import Capacity
from sweep.store.workspace import open_stored_sweep
from vae.evaluation.validation import evaluate_elbo


def test_run_prints_leaderboard_without_library_output(finished_workspace):
    status = finished_workspace.assert_sweep_complete(trial_count=6)
    best = status["trials"][0]
    assert (best["id"], best["outcome"], best["epochs"]) == (status["best"], "completed", 6)
    assert best["metrics"]["val_neg_elbo"] == min(trial["metrics"]["val_neg_elbo"] for trial in status["trials"])
    assert {(trial["outcome"], trial["epochs"]) for trial in status["trials"]} == {("completed", 6), ("stopped", 2)}
    assert finished_workspace.result.stdout == finished_workspace.run_command("status").stdout
    assert json.loads(finished_workspace.run_command("status", "--json").stdout) == status
    assert "python -m sweep.generate tiny" in finished_workspace.result.stderr
    assert not any(text in finished_workspace.result.stderr for text in ("INFO", "WARNING", "Ray", "\x1b"))
    assert {path.name for path in finished_workspace.path.iterdir()} == {"tiny.yaml", "mlflow.db", "sweeps"}


def test_every_trial_is_reproducible_from_database(finished_workspace, digits):
    sweep, threads = open_stored_sweep(workspace=finished_workspace.path), torch.get_num_threads()
    try:
        for trial in sweep.read_trials():
            trainer = vae.Trainer(vae.Settings(**trial.params), digits, sweep.spec.seed)
            for epoch in trial.epochs:
                assert epoch.threads == 1
                torch.set_num_threads(epoch.threads)
                assert trainer.run_epoch().metrics == epoch.metrics
    finally:
        torch.set_num_threads(threads)


def test_mlflow_has_params_metrics_images_and_checkpoint_of_each_trial(finished_workspace, digits):
    client = finished_workspace.create_mlflow_client()
    assert client.get_experiment_by_name("tiny").tags["mlflow.experimentKind"] == "custom_model_development"
    for trial in finished_workspace.get_status()["trials"]:
        run = client.get_run(trial["run_id"])
        assert run.data.params == {key: str(value) for key, value in (trial["params"] | {"seed": 0}).items()}
        assert {"train_loss", "val_recon", "val_kl", "val_neg_elbo", "active_units"} <= run.data.metrics.keys()
        directory = Path(client.download_artifacts(trial["run_id"], ""))
        assert all(np.ptp(Image.open(directory / name)) > 100 for name in ("samples.png", "reconstructions.png"))
        assert (directory / "checkpoint/state.safetensors").exists() == (trial["outcome"] == "completed")
        score = evaluate_elbo(vae.load(directory / "checkpoint/model.safetensors"), digits.validation).metrics
        assert score["val_neg_elbo"] == pytest.approx(trial["metrics"]["val_neg_elbo"])
    parent = client.get_run(run.data.tags["mlflow.parentRunId"])
    assert parent.data.params["data_fingerprint"] == digits.fingerprint
    assert parent.data.tags["version.torch"] == torch.__version__.partition("+")[0]
    assert {"spec.yaml", "best.yaml", "report.html"} < {
        artifact.path for artifact in client.list_artifacts(parent.info.run_id)
    }
    assert finished_workspace.get_status()["test"] is None and not any(
        key.startswith("test") for key in parent.data.metrics
    )


def test_generate_writes_same_images_as_grid_array_and_directory(copied_workspace):
    for out in ("grid.png", "deep/array.npy", "directory"):
        copied_workspace.run_command("generate", "-n", 300, "--seed", 5, "--out", out)
    array = np.load(copied_workspace.path / "deep/array.npy")
    assert (array.shape, array.dtype) == ((300, 1, 28, 28), np.float32)
    pixels = (array[:, 0] * 255).round()
    assert np.array_equal(
        [Image.open(file) for file in sorted((copied_workspace.path / "directory").iterdir())], pixels
    )
    assert np.array_equal(np.asarray(Image.open(copied_workspace.path / "grid.png"))[:28, 30:58], pixels[1])
    assert "is not empty" in copied_workspace.run_command("generate", "--out", "directory", exit_code=2).stderr

    worst = copied_workspace.get_status()["trials"][-1]["id"]
    for arguments in (["--seed", 6], ["--seed", 5, "--trial", worst]):
        copied_workspace.run_command("generate", "tiny", "-n", 300, "--out", "other.npy", *arguments)
        assert not np.array_equal(np.load(copied_workspace.path / "other.npy"), array)


def test_reconstructions_are_paired_with_originals(copied_workspace, digits):
    copied_workspace.run_command("generate", "--reconstructions", "-n", 5, "--out", "pairs.npy")
    originals, reconstructions = np.split(np.load(copied_workspace.path / "pairs.npy"), 2, axis=3)
    assert {(image * 255).round().astype(np.uint8).tobytes() for image in originals} < {*map(bytes, digits.validation)}
    model = vae.load(copied_workspace.get_status()["trials"][0]["checkpoint"])
    np.testing.assert_allclose(model.reconstruct(torch.from_numpy(originals)), reconstructions, atol=1e-5)


def test_resume_continues_same_mlflow_run_and_updates_alias(copied_workspace):
    before = copied_workspace.get_status()["trials"][0]
    copied_workspace.run_command("resume", "--epochs", 3)
    after = copied_workspace.assert_sweep_complete(trial_count=6)["trials"][0]
    assert (after["run_id"], after["epochs"], after["extra_epochs"]) == (before["run_id"], 9, 3)
    assert after["metrics"]["val_neg_elbo"] < before["metrics"]["val_neg_elbo"]
    assert copied_workspace.create_mlflow_client().get_run(after["run_id"]).data.tags["extra_epochs"] == "3"
    samples_path = Path(copied_workspace.create_mlflow_client().download_artifacts(after["run_id"], "samples.png"))
    assert samples_path.read_bytes() == Path(after["checkpoint"]).with_name("samples.png").read_bytes()

    code = (
        "import mlflow, numpy\n"
        "numpy.save('served', mlflow.pyfunc.load_model('models:/tiny@best').predict({'n': 4, 'seed': 0}))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=copied_workspace.path, check=True)
    copied_workspace.run_command("generate", "-n", 4, "--out", "generated.npy")
    np.testing.assert_allclose(
        np.load(copied_workspace.path / "served.npy"), np.load(copied_workspace.path / "generated.npy"), atol=1e-5
    )


def test_rerun_of_finished_sweep_skips_ray_and_tolerates_mlflow_deletions(
    copied_workspace, finished_workspace, monkeypatch
):
    client = copied_workspace.create_mlflow_client()
    client.delete_experiment(client.get_experiment_by_name("tiny").experiment_id)
    monkeypatch.setattr(Capacity, "run_trials", lambda *_: pytest.fail("Ray would have started"))
    assert copied_workspace.run_sweep().stdout == finished_workspace.result.stdout
    client.delete_run(copied_workspace.get_status()["trials"][0]["run_id"])
    copied_workspace.run_command("resume", "--epochs", 1)
    copied_workspace.assert_sweep_complete(trial_count=6)


def test_larger_limits_extend_sweep_and_changed_spec_starts_new_one(copied_workspace):
    before = {trial["run_id"] for trial in copied_workspace.get_status()["trials"]}
    copied_workspace.run_sweep("trials=9", "epochs=8")
    status = copied_workspace.assert_sweep_complete(trial_count=9)
    assert before < {trial["run_id"] for trial in status["trials"]}
    assert status["trials"][0]["epochs"] == 8

    changed = copied_workspace.run_sweep("space.beta.high=8", "from=tiny", "trials=2")
    assert "differs from the sweep tiny in from, space.beta" in changed.stderr
    assert "9 comparable trials of tiny" in changed.stderr
    assert copied_workspace.assert_sweep_complete(trial_count=2, name="tiny-2") == copied_workspace.get_status()
    assert copied_workspace.get_status("tiny") == status


def test_command_updates_artifact_uris_of_moved_workspace(copied_workspace):
    run_id = json.loads(copied_workspace.run_command("status", "--json").stdout)["trials"][0]["run_id"]
    assert (
        copied_workspace.create_mlflow_client()
        .get_run(run_id)
        .info.artifact_uri.startswith(copied_workspace.path.as_uri())
    )


def test_dry_run_prints_plan_and_writes_nothing(in_process_workspace):
    plan = in_process_workspace.run_sweep("--dry-run", "resources.concurrency=1").stdout
    assert all(part in plan for part in ("0.25 to 4, log scale", "rungs at 2, 6", "about 20 epochs", "1 at once"))
    assert [path.name for path in in_process_workspace.path.iterdir()] == ["tiny.yaml"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "cannot read the spec missing.yaml"),
        (["run", "tiny.yaml", "space.z_dim=2.5"], "should be an integer"),
        (["run", "tiny.yaml", "resources.cpus=9999"], "but there are"),
        (["run", "tiny.yaml", "from=nothing"], "there is no sweep 'nothing'"),
        (["run", "tiny.yaml", "\x1b[31m=1"], "\\x1b[31m"),
        (["status", "tyni"], "there is no sweep 'tyni'"),
        (["status", "../finished0"], "there is no sweep"),
        (["resume", "--epochs", "0"], "must be an integer from 1"),
        (["generate", "--trial", "99"], "its trial ids are 1 to 6"),
        (["generate", "--out", "a.jpg"], "unsupported output format for images: a.jpg; expected one of: .png"),
        (["generate", "--temperature", "nan"], "must be a finite number >= 0"),
        (["generate", "--images", "x"], "--images requires"),
        (["init", "tiny.yaml"], "already exists"),
    ],
)
def test_invalid_input_exits_with_status_2_and_message(
    finished_workspace, create_in_process_workspace, arguments, message
):
    result = create_in_process_workspace(finished_workspace.path).run_command(*arguments, exit_code=2)
    assert message in result.stderr and "\x1b" not in result.stderr and not result.stdout


@pytest.mark.parametrize("verb", VERBS)
def test_help_imports_no_heavy_library(verb):
    script = Path(sys.executable).with_name("vae-sweep")
    result = subprocess.run(
        [sys.executable, "-X", "importtime", script, verb, "--help"], capture_output=True, text=True
    )
    assert result.stdout.startswith(f"usage: python -m sweep.{verb}")
    assert not {"torch", "ray", "mlflow", "optuna"} & set(result.stderr.split())


def test_schema_command_prints_committed_schema():
    output = subprocess.check_output([Path(sys.executable).with_name("vae-sweep"), "schema"], text=True)
    assert output == (Path(__file__).parents[2] / "search_spaces/spec.schema.json").read_text()
