"""Tests of trial failures and disk errors, through the real commands."""

import resource
from pathlib import Path

import pytest
import torch

from vae import Trainer


@pytest.fixture
def out_of_memory_z_dims(monkeypatch):
    """A mutable set of `z_dim` values. A trial whose `z_dim` is in it runs out of memory."""
    z_dims, run_epoch = set(), Trainer.run_epoch

    def run_epoch_or_fail(self, *arguments):
        if self.settings.z_dim in z_dims:
            torch.empty(2**60, dtype=torch.uint8)
        return run_epoch(self, *arguments)

    monkeypatch.setattr(Trainer, "run_epoch", run_epoch_or_fail)
    return z_dims


def test_out_of_memory_and_divergence_do_not_affect_other_trials(in_process_workspace, out_of_memory_z_dims):
    out_of_memory_z_dims.add(2)
    overrides = ("search=grid", "space={z_dim: [2, 8], hidden: 16, lr: [0.003, 0.01, 1e4]}")
    result = in_process_workspace.run_sweep(*overrides)
    trials = in_process_workspace.assert_sweep_complete(trial_count=6)["trials"]
    outcomes = {(trial["params"]["z_dim"], trial["params"]["lr"] > 1, trial["outcome"]) for trial in trials}
    assert outcomes - {(8, False, "stopped")} == {
        (2, False, "failed"),
        (2, True, "failed"),
        (8, True, "diverged"),
        (8, False, "completed"),
    }
    assert result.stdout.count("can't allocate memory") == 1 and "diverged in epoch 1" in result.stdout
    failed_trial = next(trial for trial in trials if trial["outcome"] == "failed")
    assert (
        "in run_epoch_or_fail"
        in Path(
            in_process_workspace.create_mlflow_client().download_artifacts(failed_trial["run_id"], "traceback.txt")
        ).read_text()
    )

    out_of_memory_z_dims.clear()
    in_process_workspace.run_sweep(*overrides, "--retry-failed")
    assert "failed" not in {
        trial["outcome"] for trial in in_process_workspace.assert_sweep_complete(trial_count=6)["trials"]
    }


def test_identical_failures_of_first_trials_abort_sweep_with_one_error(in_process_workspace, out_of_memory_z_dims):
    out_of_memory_z_dims.update([2, 8])
    result = in_process_workspace.run_sweep("trials=50", exit_code=1)
    assert (result.stdout + result.stderr).count("can't allocate memory") == 1
    assert len(in_process_workspace.get_status()["trials"]) < 50


def test_sweep_without_model_exits_with_status_1(in_process_workspace):
    result = in_process_workspace.run_sweep("trials=2", "space.lr=1e4", exit_code=1)
    assert "no trial produced a model" in result.stderr and "2 diverged" in result.stdout
    assert in_process_workspace.get_status()["best"] is None
    assert "no trained model" in in_process_workspace.run_command("generate", exit_code=1).stderr


def test_time_limit_leaves_usable_best_trial(in_process_workspace):
    assert "time limit" in in_process_workspace.run_sweep("time_limit=0s", "trials=500").stderr
    status = in_process_workspace.get_status()
    assert len(status["trials"]) < 10
    assert (
        in_process_workspace.create_mlflow_client().get_model_version_by_alias("tiny", "best").run_id
        == status["trials"][0]["run_id"]
    )
    in_process_workspace.run_command("generate")


def test_write_error_and_corrupt_checkpoint_are_reported_and_last_valid_checkpoint_is_kept(copied_workspace):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    copied_workspace.get_status()  # updates MLflow's paths for the copy while it is still writable
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = copied_workspace.run_sweep("epochs=8", exit_code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"cannot write {copied_workspace.path}/sweeps/tiny/trials/" in result.stderr
    copied_workspace.run_command("generate")
    copied_workspace.run_sweep("epochs=8")
    model_path = Path(copied_workspace.assert_sweep_complete(trial_count=6)["trials"][0]["checkpoint"])

    state_path = model_path.with_name("state.safetensors")
    state_path.write_bytes(state_path.read_bytes()[:-1])
    assert f"{state_path} is corrupt" in copied_workspace.run_command("resume", "--epochs", 1, exit_code=1).stderr
    copied_workspace.run_command("generate")
    model_path.write_bytes(model_path.read_bytes()[:-4] + b"oops")
    assert f"{model_path} is corrupt" in copied_workspace.run_command("generate", exit_code=1).stderr
