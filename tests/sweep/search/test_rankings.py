"""Only `Metric` defines the direction of an objective, and only `Ranking` defines how a frontier groups trials."""

import json
import math
import re

import pytest
from mlflow import MlflowClient
from simulation import fake_quadratic_epoch, simulate_sweep

from sweep.results.report.page import write_report
from sweep.search.confirmation import compute_confirmation
from sweep.search.leaderboard import Leaderboard, select_trial
from sweep.spec.models import Spec
from sweep.spec.objectives import RANKINGS, Ranking
from sweep.worker.job import TrialReport
from vae.evaluation.metrics import ACTIVE_UNITS, NEG_ELBO, Metric
from vae.training.epoch import Epoch

GAIN = Metric("val_gain", "gain", "the ELBO itself", goal="max")


@pytest.fixture(autouse=True)
def register_test_rankings():
    test_rankings = {
        "gain": Ranking(GAIN),
        "active": Ranking(ACTIVE_UNITS),
        "sizes": Ranking(NEG_ELBO, group_by="z_dim"),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, ranking in test_rankings.items():
            patch.setitem(RANKINGS, name, ranking)
        Spec.model_rebuild(force=True)
        yield
    Spec.model_rebuild(force=True)


def fake_loss_and_gain_epoch(job, epoch):
    loss = fake_quadratic_epoch(job, epoch).epochs[0].metrics["val_neg_elbo"] + job.seeds[0] * job.params["beta"] / 100
    metrics = {"val_neg_elbo": loss, "val_gain": -loss, "val_recon": loss - 9, "val_kl": 9, "active_units": 2}
    return TrialReport([Epoch(metrics, 0, "cpu", "float32", 1)])


def test_maximizing_metric_equals_minimizing_its_negation(create_dispatcher):
    minimizing, maximizing = (
        create_dispatcher(2, name=name, objective=name, trials=30, confirm={}) for name in ("elbo", "gain")
    )
    leaderboards = [
        Leaderboard(dispatcher.sweep, simulate_sweep(dispatcher, fake_loss_and_gain_epoch)).trials
        for dispatcher in (minimizing, maximizing)
    ]
    summaries = [
        [(trial.id, trial.params, trial.state, trial.search_epoch_count) for trial in trials] for trials in leaderboards
    ]
    assert summaries[0] == summaries[1]
    assert (
        leaderboards[1][0].get_best_score(GAIN) == -leaderboards[0][0].get_best_score(NEG_ELBO)
        and leaderboards[1][0].get_best_epoch(GAIN) == 27
    )
    first, second = (
        compute_confirmation(minimizing.sweep, leaderboards[0]),
        compute_confirmation(maximizing.sweep, leaderboards[1]),
    )
    assert first.verdict == second.verdict and first.finalists[1].behind == second.finalists[1].behind
    assert first.finalists[0].score.mean == -second.finalists[0].score.mean

    pages = [write_report(dispatcher.sweep).read_text() for dispatcher in (minimizing, maximizing)]
    assert "lower is better" in pages[0] and "higher is better" in pages[1] and "still improving" in pages[1]
    y_ranges = [
        json.loads(re.search(r'by epoch"><script[^>]*>(.*?)</script>', page)[1])["layout"]["yaxis"]["range"]
        for page in pages
    ]
    assert y_ranges[1] == [-bound for bound in reversed(y_ranges[0])]


def test_worker_and_mlflow_keep_highest_score_of_maximized_metric(run_tiny_sweep):
    results = run_tiny_sweep(
        objective="active", epochs=6, space={"hidden": 32, "z_dim": [2, 12], "beta": 0.1}, mlflow=True
    )
    best = select_trial(results.read_sweep())
    max_active_units = max(epoch.metrics["active_units"] for epoch in best.epochs)
    assert results.model().settings.z_dim == 12 and results.trials().active_units.iloc[0] == max_active_units
    client = MlflowClient(f"sqlite:///{results.folder.parents[1]}/mlflow.db")
    assert client.get_run(best.run_id).data.metrics["best_active_units"] == max_active_units


def test_frontier_can_group_by_any_setting(create_dispatcher):
    space = {"z_dim": [2, 8, 32], "beta": {"low": 0.1, "high": 10, "log": True}}
    dispatcher = create_dispatcher(2, objective="sizes", trials=18, space=space)
    trials = Leaderboard(dispatcher.sweep, simulate_sweep(dispatcher, fake_loss_and_gain_epoch)).trials
    for group_best in trials[:3]:
        group = [trial for trial in trials if trial.params["z_dim"] == group_best.params["z_dim"]]
        assert len(group) == 6 and group_best.state == "completed"
        assert group_best == min(group, key=lambda trial: (abs(math.log(trial.params["beta"] / 3)), trial.number))
    assert "<span>z_dim 32" in write_report(dispatcher.sweep).read_text()
