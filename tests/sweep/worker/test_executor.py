import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import vae
from sweep.search.asha_rules import PlateauRule
from sweep.spec.loader import SpecSource
from sweep.store.identity import open_matching_or_create_sweep
from sweep.store.inputs import TrialInputs, load_sweep_data
from sweep.store.recorder import TrialRecorder
from sweep.store.trial import Trial
from sweep.worker import executor
from sweep.worker.job import Job
from sweep.worker.threads import EpochTiming
from vae.config.defaults import create_defaults, resolve_settings
from vae.config.statistics import DatasetStatistics
from vae.evaluation.metrics import NEG_ELBO
from vae.evaluation.nll import compute_importance_weighted_bound
from vae.evaluation.sample_distance import SampleDistance
from vae.evaluation.validation import evaluate_elbo
from vae.training.feature_extractor import ensure_feature_extractor


@pytest.fixture
def sweep(digits, tmp_path):
    return open_matching_or_create_sweep(SpecSource.from_dict({"space": {}}), digits, 1, tmp_path)


def create_trial(number=1, **settings):
    defaults = create_defaults(DatasetStatistics("image", (1, 28, 28), "pixels", 4500))
    return Trial(number, resolve_settings(vae.Settings(**{"hidden": 16} | settings), defaults, 4500).to_params())


def create_job(sweep, trial, target_epoch):
    return Job.from_trial(
        sweep, TrialInputs.from_sweep(sweep, load_sweep_data(sweep)), trial, target_epoch, torch.get_num_threads()
    )


def save_trial(sweep, trial):
    recorder = TrialRecorder(sweep)
    recorder.save_trial_and_delete_stale_checkpoints(trial)
    recorder.wait_for_cleanup()


def get_trial_directory(sweep, trial):
    return sweep.directory / "trials" / trial.id


def train_trial(sweep, trial, target_epoch, should_save=True):
    for report in executor.run_job(create_job(sweep, trial, target_epoch), "cpu"):
        if should_save:
            trial.epochs += report.epochs
            save_trial(sweep, trial)
    return report


def assert_checkpoint_matches_recorded_score(sweep, trial, digits):
    metrics = evaluate_elbo(vae.load(sweep.get_result(trial).checkpoint), digits.validation).metrics
    assert metrics["val_neg_elbo"] == pytest.approx(trial.get_best_score(NEG_ELBO))


def test_only_best_epoch_checkpoint_is_kept(sweep, digits, monkeypatch):
    monkeypatch.setattr(executor, "CHECKPOINT_INTERVAL_SECONDS", 0.05)
    trial = create_trial(beta=0)  # with no KL term, the ELBO soon gets worse
    train_trial(sweep, trial, 8)
    assert trial.get_best_epoch(NEG_ELBO) < len(trial.epochs) == 8
    assert_checkpoint_matches_recorded_score(sweep, trial, digits)
    names = {path.name for path in get_trial_directory(sweep, trial).iterdir()}
    assert names == {
        Path(sweep.get_result(trial).checkpoint).name,
        "state.safetensors",
        "samples.png",
        "reconstructions.png",
    }


@pytest.mark.parametrize("fault", ["killed before the database write", "state deleted", "torn write"])
def test_fault_between_jobs_does_not_change_metrics(sweep, digits, fault):
    reference, trial = create_trial(2), create_trial()
    train_trial(sweep, reference, 4)
    train_trial(sweep, trial, 2)
    state_path = get_trial_directory(sweep, trial) / "state.safetensors"
    if fault == "killed before the database write":
        train_trial(sweep, trial, 4, should_save=False)
        save_trial(sweep, trial)  # as the driver does when the worker dies
    elif fault == "state deleted":
        state_path.unlink()
    else:
        state_path.with_name(".partial-1-state.safetensors").write_bytes(b"half")
    train_trial(sweep, trial, 4)
    assert [epoch.metrics for epoch in trial.epochs] == [epoch.metrics for epoch in reference.epochs]
    assert_checkpoint_matches_recorded_score(sweep, trial, digits)
    assert len(list(state_path.parent.iterdir())) == 4


def test_corrupt_training_state_is_reported_and_best_checkpoint_is_kept(sweep, digits):
    trial = create_trial()
    train_trial(sweep, trial, 1)
    state_path = get_trial_directory(sweep, trial) / "state.safetensors"
    state_path.write_bytes(state_path.read_bytes()[:1000])
    report = train_trial(sweep, trial, 2)
    assert report.failure == "failed" and str(state_path) in report.error
    assert_checkpoint_matches_recorded_score(sweep, trial, digits)


@pytest.mark.parametrize("objective", ["nll", "samples"])
def test_expensive_metric_is_evaluated_at_end_of_job_and_matches_checkpoint(objective, digits, tmp_path):
    sweep = open_matching_or_create_sweep(
        SpecSource.from_dict({"objective": objective, "space": {"binarise": True}}), digits, 1, tmp_path
    )
    trial, metric = create_trial(binarise=True), sweep.spec.metric
    train_trial(sweep, trial, 2), train_trial(sweep, trial, 5)
    assert [metric.name in epoch.metrics for epoch in trial.epochs] == [False, True, False, False, True]
    model = vae.load(sweep.get_result(trial).checkpoint)
    if objective == "nll":
        assert trial.get_best_score(metric) < sweep.get_result(trial).metrics["val_neg_elbo"]
        expected_score = compute_importance_weighted_bound(model, digits.validation, sample_count=50)
    else:
        expected_score = SampleDistance(ensure_feature_extractor(digits), digits, digits.validation).evaluate_items(
            [model.sample(4000, seed=0)]
        )
    assert trial.get_best_score(metric) == pytest.approx(expected_score, rel=1e-4)


def test_diverged_trial_stops_immediately(sweep):
    report = train_trial(sweep, create_trial(lr=1e4), 27)
    assert (report.failure, report.epochs, report.error) == ("diverged", [], "the loss diverged in epoch 1")


def test_epoch_longer_than_checkpoint_interval_gets_separate_report(sweep, monkeypatch):
    monkeypatch.setattr(executor, "CHECKPOINT_INTERVAL_SECONDS", 1e-3)
    reports = list(executor.run_job(create_job(sweep, create_trial(), 3), "cpu"))
    assert [len(report.epochs) for report in reports] == [1, 1, 1]
    assert all(math.isfinite(value) for report in reports for value in report.epochs[0].metrics.values())


def test_plateau_rule_ends_job_early(sweep):
    reports = list(
        executor.run_job(
            replace(create_job(sweep, create_trial(lr=1e-20, hidden=4), 27), plateau_rule=PlateauRule()), "cpu"
        )
    )
    assert sum(len(report.epochs) for report in reports) == 9


@pytest.mark.parametrize(("single_thread_seconds", "expected_threads"), [(1e-6, [2, 1]), (1e6, [2, 2])])
def test_extra_thread_is_dropped_if_it_slows_training(sweep, single_thread_seconds, expected_threads):
    train_trial(sweep, trial := create_trial(), 1)
    job = replace(
        create_job(sweep, trial, 3),
        thread_count=2,
        has_extra_threads=True,
        recorded_timings=(EpochTiming(1, single_thread_seconds),),
    )
    assert [epoch.threads for report in executor.run_job(job, "cpu") for epoch in report.epochs] == expected_threads
    torch.set_num_threads(1)
