"""Tests that the report's recommended commands work, in any order and after an interruption."""

import html
import re
import shlex
import shutil
from itertools import pairwise

import pytest
from simulation import fake_vae_epoch, simulate_sweep

import sweep
from sweep.cli.leaderboard import format_trial_table
from sweep.ray_tune.capacity import Capacity
from sweep.results.report.recommendations import get_recommendations
from sweep.search.leaderboard import Leaderboard
from sweep.store.trial import Trial
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps
from sweep.workflows.errors import SweepInterrupted
from vae.config.modality_defaults import BASE_SPACE


@pytest.fixture
def run_command_line(run_command):
    def run_command_line(command_line):
        _, _, module, *arguments = shlex.split(command_line)
        run_command(module.removeprefix("sweep."), *arguments)

    return run_command_line


def count_workspace_epochs(workspace):
    return sum(
        len(trial.epochs)
        for stored_sweep in open_valid_sweeps(list_sweep_directories(workspace))[0]
        for trial in stored_sweep.database.read_trials()
    )


def test_recommendations_match_findings_and_run_in_any_order(run_tiny_sweep, run_command_line, monkeypatch, tmp_path):
    monkeypatch.setattr(Capacity, "run_trials", lambda capacity, dispatcher: simulate_sweep(dispatcher, fake_vae_epoch))
    monkeypatch.setattr("sweep.workflows.finalize._evaluate_baseline", lambda *_: None)  # these trials have no weights
    monkeypatch.setattr("sweep.results.report.page.write_page", lambda *_: None)
    monkeypatch.setattr("sweep.results.report.page._create_results_context", lambda *_: {})
    spec_keys = {"trials": 40, "epochs": 27, "asha": {"grace_epochs": 1}, "workspace": "first"}
    stored_sweep = run_tiny_sweep(name="my sweep", space=BASE_SPACE | {"z_dim": [2, 32]}, **spec_keys).read_sweep()
    trials = Leaderboard(stored_sweep).trials
    commands_by_finding = dict(get_recommendations(Leaderboard(stored_sweep)))
    for pattern in (
        "22 of the best trial's 32 latents are inactive",
        "still improving",
        "posterior collapsed",
        r"best lr, .* top of its range",
        "is only .* worse",
        "favors",
    ):
        assert any(re.search(pattern, finding) for finding in commands_by_finding), pattern
    assert (
        format_trial_table(stored_sweep, trials).plain.count("collapsed")
        == sum(trial.params["z_dim"] == 2 for trial in trials)
        > 0
    )

    for order in (1, -1):
        monkeypatch.chdir(shutil.copytree(stored_sweep.workspace, tmp_path / str(order)))
        epoch_counts = [
            count_workspace_epochs("."),
            *(
                run_command_line(command_line) or count_workspace_epochs(".")
                for command_line in list(commands_by_finding.values())[::order]
            ),
        ]
        assert all(before < after for before, after in pairwise(epoch_counts))


@pytest.mark.parametrize("earlier_trial_count", [0, 1])
def test_recommended_command_finishes_interrupted_sweep(
    earlier_trial_count, run_tiny_sweep, run_command_line, monkeypatch
):
    def write_report_and_interrupt(capacity, dispatcher):
        sweep.open_sweep().report()
        raise KeyboardInterrupt

    if earlier_trial_count:
        run_tiny_sweep(trials=earlier_trial_count)
    with monkeypatch.context() as patch, pytest.raises(SweepInterrupted):
        patch.setattr(Capacity, "run_trials", write_report_and_interrupt)
        run_tiny_sweep(trials=4)
    page = (sweep.open_sweep().folder / "report.html").read_text().partition("<script>")[0]
    assert "unfinished" in page and "running when" not in page
    run_command_line(html.unescape(re.findall("<code>(.*?)</code>", page)[-1]))
    assert [(summary["name"], summary["state"], summary["trials"]) for summary in sweep.list_sweeps()] == [
        ("tiny", "finished", 4)
    ]


@pytest.mark.parametrize(
    ("best_lr", "diverged_lrs", "expected_high"),
    [
        (0.002, [0.009], 0.0045),
        (0.006, [0.009], 0.0073),
        (0.00951, [0.00954], 0.00952),
        (0.006, [0.003, 0.009], 0.0073),
        (0.0095, [0.003], None),
    ],
)
def test_lr_recommendation_keeps_stable_rates_and_excludes_diverged_ones(
    create_dispatcher, best_lr, diverged_lrs, expected_high
):
    stable_lrs = [best_lr, *(0.001 + index / 10_000 for index in range(7))]
    space = {"lr": {"low": 5e-4, "high": 1e-2, "log": True}}
    dispatcher = create_dispatcher(space=space, epochs=1, asha=False, trials=len(stable_lrs + diverged_lrs))
    trials = [
        Trial(number, dispatcher.plan.resolve_params({"lr": lr}), "diverged")
        for number, lr in enumerate(stable_lrs + diverged_lrs, 1)
    ]
    for trial in trials[: len(stable_lrs)]:
        trial.state, trial.search_epoch_count, trial.epochs = "completed", 1, fake_vae_epoch(trial, 1).epochs
    dispatcher.sweep.database.save_trials(*trials)
    commands = " ".join(
        recommendation.command for recommendation in get_recommendations(Leaderboard(dispatcher.sweep, trials))
    )
    highs = [float(high) for high in re.findall(r"space\.lr\.high=(\S+)", commands)]
    assert highs == ([expected_high] if expected_high else [])
    assert ("space.lr=" in commands) == (expected_high is None)  # the recommendation to raise lr.high
