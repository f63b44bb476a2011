"""Detection of a search that no longer improves, for the spec's `patience`."""

from collections.abc import Sequence
from itertools import product

from sweep.search.asha import AshaPolicy
from sweep.store.trial import Trial


def count_trials_since_improvement(asha: AshaPolicy, trials: Sequence[Trial]) -> int:
    """Return the number of evaluated trials that started after the latest trial that is the best at any rung."""
    metric, last_improving_number = asha.ranking.metric, 0
    for rung, group in product(asha.all_rungs, asha.group_trials(trials)):
        if trials_at_rung := [trial for trial in group if trial.search_epoch_count >= rung or asha.is_finished(trial)]:
            best = min(trials_at_rung, key=lambda trial: trial.get_objective_value(metric, rung))
            last_improving_number = max(last_improving_number, best.number)
    later_trials = (trial for trial in trials if trial.number > last_improving_number)
    return sum(trial.has_failed or trial.search_epoch_count >= asha.all_rungs[0] for trial in later_trials)
