"""Tests that MLflow orders a sweep's runs like the leaderboard."""

import json

from mlflow import MlflowClient

from sweep.tracking.leaderboard_view import VIEW_TAG
from sweep.tracking.sync import run_mlflow_sync
from sweep.workflows import resume


def test_view_matches_leaderboard_order_and_winner_after_resume_and_pick(run_tiny_sweep, tmp_path):
    results = run_tiny_sweep(
        objective="frontier", trials=4, space={"hidden": 8, "z_dim": [2, 4], "beta": [0.5, 4]}, mlflow=True
    )
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    for modify_sweep in (lambda: results.resume(4, trial=results.trials().index[-1]), lambda: results.pick(2)):
        modify_sweep()
        experiment, trials = client.get_experiment_by_name("tiny"), results.status()["trials"]
        view = json.loads(experiment.tags[VIEW_TAG])
        runs = client.search_runs([experiment.experiment_id], view["searchFilter"], order_by=[view["orderByKey"]])
        assert [run.info.run_id for run in runs] == [trial["run_id"] for trial in trials]
        scores = [run.data.metrics["best_val_neg_elbo"] for run in runs]
        assert scores == [trial["metrics"]["val_neg_elbo"] for trial in trials]
        assert [run.data.tags.get("winner") == "true" for run in runs] == [True, False, False, False]


def test_reruns_and_diverged_trials_rank_last(run_tiny_sweep, tmp_path):
    space = {"hidden": 8, "optimizer": "adam", "warmup_steps": 0, "lr": [1e-3, 2e-3, 1e4]}
    results = run_tiny_sweep(trials=3, space=space, confirm={"top": 2, "seeds": 2}, mlflow=True)
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id], order_by=["metrics.rank"])
    assert [run.info.run_id for run in runs[:3]] == list(results.trials().run_id)
    assert runs[2].data.tags["outcome"] == "diverged" and len(runs) > 5


def test_resume_registers_one_model_version_with_epoch_and_score(copied_workspace, monkeypatch):
    monkeypatch.setattr(resume, "run_mlflow_sync", run_mlflow_sync)
    monkeypatch.setattr("sweep.worker.executor.CHECKPOINT_INTERVAL_SECONDS", 0.01)
    copied_workspace.run_command("resume", "--epochs", 60)
    best_trial = copied_workspace.get_status()["trials"][0]
    versions = copied_workspace.create_mlflow_client().search_model_versions(order_by=["version_number"])
    score = best_trial["metrics"]["val_neg_elbo"]
    assert (
        len(versions) == 2 and f"epoch {best_trial['best_epoch']}, val_neg_elbo {score:.2f}" in versions[1].description
    )
