"""The time budget, with a fake clock that advances only during simulated epochs."""

import time

import pytest
from simulation import BETA_SPACE, fake_quadratic_epoch, simulate_sweep

from sweep.search.leaderboard import select_trial
from sweep.worker.job import TrialReport
from vae.errors import InputError
from vae.training.epoch import Epoch


class FakeClock:
    now = 0.0

    def create_fake_epoch(self, seconds, cores=1, metric="val_neg_elbo", only_at_rungs=False):
        def fake_epoch(job, epoch):
            self.now += seconds / cores
            score = {metric: fake_quadratic_epoch(job, epoch).epochs[0].metrics["val_neg_elbo"]}
            return TrialReport(
                [Epoch({} if only_at_rungs and epoch < job.target_epoch else score, seconds, "cpu", "float32", 1)]
            )

        return fake_epoch


@pytest.fixture
def clock(monkeypatch):
    clock = FakeClock()
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock


@pytest.mark.parametrize(("cores", "seconds", "min_trial_count"), [(1, 1, 15), (1, 12, 2), (2, 2, 15)])
def test_training_fills_budget_and_reserves_finalize_time(create_dispatcher, clock, cores, seconds, min_trial_count):
    dispatcher = create_dispatcher(cores, budget="5m", trials=1, epochs=2)
    trials, sweep = simulate_sweep(dispatcher, clock.create_fake_epoch(seconds, cores)), dispatcher.sweep
    assert 200 < clock.now <= 300 - dispatcher.budget.estimate_finalize_seconds(select_trial(sweep)) + seconds
    assert sweep.is_complete() and len(trials) == sweep.spec.trials >= min_trial_count
    assert sweep.spec.epochs == max(trial.search_epoch_count for trial in trials) > 100 / seconds / cores


def test_spent_time_survives_interruption_and_larger_budget_resumes(create_dispatcher, clock):
    simulate_sweep(create_dispatcher(budget="100s"), clock.create_fake_epoch(1), max_report_count=40)
    clock.now += 1000
    dispatcher = create_dispatcher(budget="100s")
    simulate_sweep(dispatcher, clock.create_fake_epoch(1))
    assert 1080 < clock.now < 1100
    dispatcher.budget.mark_exhausted()
    assert create_dispatcher(budget="100s").is_complete()
    end_time = clock.now
    simulate_sweep(create_dispatcher(budget="150s"), clock.create_fake_epoch(1))
    assert 30 < clock.now - end_time < 50


def test_tiny_budget_scores_every_beta_group(create_dispatcher, clock):
    dispatcher = create_dispatcher(objective="frontier", budget="1s", space={"beta": [1, 2, 3], "z_dim": [2, 4]})
    trials = simulate_sweep(dispatcher, clock.create_fake_epoch(9, metric="val_beta_loss"))
    assert [trial.search_epoch_count for trial in trials] == [1, 1, 1] and dispatcher.sweep.is_complete()


def test_expensive_metric_is_measured_at_last_epoch_of_best_trial(create_dispatcher, clock):
    dispatcher = create_dispatcher(objective="nll", budget="100s", space=BETA_SPACE | {"binarise": True})
    simulate_sweep(dispatcher, clock.create_fake_epoch(1, metric="val_nll", only_at_rungs=True))
    assert (
        dispatcher.sweep.get_result(best := select_trial(dispatcher.sweep)).best_epoch == best.search_epoch_count > 27
    )


def test_budget_ends_sweep_when_every_trial_diverges(create_dispatcher, clock):
    def fake_diverged_epoch(job, epoch):
        clock.now += 1
        return TrialReport([], "diverged", "NaN loss")

    assert len(simulate_sweep(create_dispatcher(budget="10s"), fake_diverged_epoch)) == 10


def test_budget_with_confirm_is_rejected(create_dispatcher):
    with pytest.raises(InputError, match="confirm the sweep afterwards"):
        create_dispatcher(budget="1m", confirm={})


def test_budgeted_sweep_is_finalized_and_rerun_trains_nothing(run_tiny_sweep):
    results = run_tiny_sweep(budget="0s")
    status = results.status()
    assert (
        status["baseline"]
        and results.read_sweep().is_complete()
        and "budget" in results.read_sweep().spec_path.read_text()
    )
    assert run_tiny_sweep(budget="0s").status() == status
