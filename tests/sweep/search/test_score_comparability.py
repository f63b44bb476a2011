"""Only comparable scores are compared: at equal epoch counts, and with equal likelihoods."""

import random
from dataclasses import replace

import pytest
from mlflow import MlflowClient
from simulation import simulate_sweep

from sweep.cli.leaderboard import print_leaderboard
from sweep.search.confirmation import compute_confirmation
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.workspace import open_stored_sweep
from sweep.worker.job import TrialReport
from vae.errors import InputError
from vae.evaluation.metrics import METRICS
from vae.training.epoch import Epoch


def test_epochs_below_trained_count_is_ignored(create_dispatcher):
    before = simulate_sweep(create_dispatcher(trials=9, epochs=9, confirm={"top": 2}))
    dispatcher = create_dispatcher(trials=9, epochs=3, confirm={"top": 3})
    assert [trial.state for trial in simulate_sweep(dispatcher)] == [trial.state for trial in before]
    assert [len(rerun.epochs) for rerun in dispatcher.sweep.read_trials(reruns=True)] == [9] * 9
    assert "epochs=3 is ignored" in dispatcher.plan.format_summary_lines()[1]


def test_epochs_can_be_reduced_above_trained_count(create_dispatcher):
    simulate_sweep(create_dispatcher(trials=9, epochs=900), max_report_count=6)
    assert max(trial.search_epoch_count for trial in simulate_sweep(create_dispatcher(trials=9, epochs=3))) == 3


@pytest.mark.parametrize("objective", ["nll", "samples"])
def test_resumed_trial_is_scored_at_later_rungs(run_tiny_sweep, objective):
    space = {"hidden": 16, "binarise": True, "lr": [0.001, 0.002, 0.004, 0.005, 0.006, 0.01]}
    spec_keys = {"objective": objective, "space": space, "trials": 6, "asha": {"grace_epochs": 1, "reduction": 2}}
    run_tiny_sweep(epochs=1, **spec_keys).resume(4)
    run_tiny_sweep(epochs=1, name="control", **spec_keys)
    resumed, control = (
        open_stored_sweep(run_tiny_sweep(epochs=8, name=name, **spec_keys).name) for name in ("tiny", "control")
    )
    for resumed_trial, control_trial in zip(resumed.read_trials(), control.read_trials(), strict=True):
        assert resumed_trial.search_epoch_count == control_trial.search_epoch_count
        for rung in (rung for rung in (1, 2, 4) if rung <= resumed_trial.search_epoch_count):
            assert resumed_trial.epochs[rung - 1].metrics == control_trial.epochs[rung - 1].metrics


def test_unmeasured_rung_uses_next_measured_score():
    epochs = [Epoch({"val_nll": score} if score else {}, 0, "cpu", "float32", 1) for score in (9, 0, 0, 0, 5, 0, 3)]
    assert Trial(1, {}, epochs=epochs).get_best_score(METRICS["nll"], 3) == 5


def test_every_output_notes_that_best_trial_trained_longer(run_tiny_sweep, capsys, run_command):
    results = run_tiny_sweep(mlflow=True)
    assert "trained longer" not in results.report().read_text() + repr(results)
    worst_id = results.trials().index[-1]
    results.resume(9, trial=worst_id)
    assert results.status()["best"] == worst_id and results.status()["best_trained_longer"]
    print_leaderboard(Sweep(results.folder))
    leaderboard = capsys.readouterr().out
    client = MlflowClient(f"sqlite:///{results.folder.parent.parent}/mlflow.db")
    parent = client.get_run(client.get_run(results.trials().run_id[worst_id]).data.tags["mlflow.parentRunId"])
    for text in (
        leaderboard,
        repr(results),
        results.report().read_text(),
        (results.folder / "best.yaml").read_text(),
        run_command("generate").stdout,
        run_command("resume", "--epochs", 1).stdout,
        parent.data.tags["best_note"],
        client.get_model_version_by_alias("tiny", "best").description,
    ):
        assert "trained longer" in text


def test_confirmation_controls_false_positives_with_many_finalists(create_dispatcher):
    dispatcher, rng = create_dispatcher(trials=10, epochs=1, confirm={"top": 10}), random.Random(0)
    trials = simulate_sweep(
        dispatcher, lambda job, epoch: TrialReport([Epoch({"val_neg_elbo": 0}, 0, "cpu", "float32", 1)])
    )
    reruns, false_positive_count = dispatcher.sweep.read_trials(reruns=True), 0
    for _ in range(1000):
        noisy_reruns = [
            replace(rerun, epochs=[replace(rerun.epochs[0], metrics={"val_neg_elbo": rng.gauss()})]) for rerun in reruns
        ]
        dispatcher.sweep.read_trials = lambda reruns: noisy_reruns  # noqa: B023
        false_positive_count += "significantly worse" in compute_confirmation(dispatcher.sweep, trials).verdict
    assert 5 < false_positive_count < 40


@pytest.mark.parametrize("likelihood", [["auto", "gaussian"], {"auto": None, "gaussian": {"beta": 2}}])
def test_auto_in_likelihood_choice_is_rejected(create_dispatcher, likelihood):
    with pytest.raises(InputError, match="auto resolves to one of bernoulli, gaussian, logistic"):
        create_dispatcher(objective="samples", space={"likelihood": likelihood})
