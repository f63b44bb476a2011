"""Each of ASHA's extra rules can be omitted, and then changes the decisions of a simulated sweep."""

import math
from dataclasses import replace

import pytest
from simulation import simulate_sweep

from sweep.scheduling.dispatcher import Dispatcher
from sweep.search.asha import AshaPolicy
from sweep.search.asha_rules import DEFAULT_RULES, LowestRungFirstRule
from sweep.worker.job import TrialReport
from vae.training.epoch import Epoch


def fake_plateau_epoch(job, epoch):
    score = 100 + math.log(job.params["beta"] / 3) ** 2 + 50 / min(epoch, 40)
    return TrialReport([Epoch({"val_neg_elbo": score}, 0, "cpu", "float32", 1)])


@pytest.fixture
def record_decisions(create_dispatcher):
    """A function that simulates a sweep with `rules`, and returns the trial number and epoch count of each report."""

    def record_decisions(name, rules):
        dispatcher, decisions = create_dispatcher(name=name, trials=40, epochs=81, asha=True, search="random"), []
        plan = replace(dispatcher.plan, asha=AshaPolicy.from_spec(dispatcher.plan.spec, 9, 81, rules))

        def on_update(trial):
            decisions.append((trial.number, trial.search_epoch_count))

        simulate_sweep(Dispatcher(dispatcher.sweep, plan, on_update, retry_failed=False), fake_plateau_epoch)
        assert dispatcher.sweep.is_complete()
        return decisions

    return record_decisions


def test_omitting_any_rule_changes_decisions(record_decisions):
    default_decisions = record_decisions("all", DEFAULT_RULES)
    for omitted_rule in DEFAULT_RULES:
        if not isinstance(omitted_rule, LowestRungFirstRule):
            rules = [rule for rule in DEFAULT_RULES if rule is not omitted_rule]
            assert record_decisions(type(omitted_rule).__name__, rules) != default_decisions, omitted_rule


def test_asha_without_rules_promotes_once_rung_has_three_trials(record_decisions):
    decisions = record_decisions("none", [])
    assert decisions[:27] == [(number, epoch) for number in (1, 2, 3) for epoch in range(1, 10)]
    assert decisions[27][1] == 10 and max(epoch for _, epoch in decisions) == 81


@pytest.mark.parametrize(("rules", "expected_rung"), [([], 3), ([LowestRungFirstRule()], 1)])
def test_highest_rung_promotes_first_unless_lowest_rung_first_rule_applies(create_dispatcher, rules, expected_rung):
    dispatcher = create_dispatcher(trials=7, epochs=9, asha=False)
    trials = sorted(
        simulate_sweep(dispatcher), key=lambda trial: trial.get_objective_value(dispatcher.plan.spec.metric)
    )
    for trial, rung in zip(trials, [3, 1, 3, 3, 1, 1, 1], strict=True):
        trial.search_epoch_count, trial.state = rung, "paused"
    policy = AshaPolicy.from_spec(create_dispatcher(name="asha", epochs=9).plan.spec, 1, 9, rules)
    assert policy.select_promotion(trials, has_new_trials=True).search_epoch_count == expected_rung
