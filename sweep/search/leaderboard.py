"""The ranking of a sweep's trials."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.errors import VaeError


class Leaderboard:
    """A snapshot of a sweep's trials in rank order. The reruns of `confirm` are excluded.

    Args:
        sweep: The sweep whose objective ranks the trials.
        trials: The trials to rank. By default, those in the sweep's database.
    """

    def __init__(self, sweep: Sweep, trials: Iterable[Trial] | None = None) -> None:
        self.sweep = sweep
        self._unranked_trials = (
            sweep.read_trials() if trials is None else [trial for trial in trials if not trial.rerun_index]
        )

    @cached_property
    def trials(self) -> list[Trial]:
        """The trial that the user picked, if any, and then the others as in `trials_by_score`."""
        return sorted(self.trials_by_score, key=lambda trial: not is_picked(self.sweep, trial))

    @cached_property
    def trials_by_score(self) -> list[Trial]:
        """The trials, best first. Disqualified trials come last, whatever their score."""
        sweep, ranking = self.sweep, self.sweep.spec.ranking
        ranked_trials = sorted(
            self._unranked_trials,
            key=lambda trial: (
                _is_disqualified(sweep, trial),
                trial.get_objective_value(ranking.metric),
                not trial.epochs,
                trial.number,
            ),
        )
        if not ranking.group_by:
            return ranked_trials
        # Scores are comparable only within a group, so each group's best trial goes first, ordered by another metric.
        group_best_ids = {trial.id for trial in self._select_best_per_group(ranked_trials)}
        metric = ranking.cross_group_metric

        def get_sort_key(trial: Trial) -> tuple[bool, bool, float]:
            value = sweep.get_result(trial).metrics.get(metric.name)
            loss = math.inf if value is None else metric.to_minimization(value)
            return _is_disqualified(sweep, trial), trial.id not in group_best_ids, loss

        return sorted(ranked_trials, key=get_sort_key)

    @cached_property
    def best(self) -> Trial | None:
        """The first eligible trial, or None if there is none."""
        return next((trial for trial in self.trials if is_eligible(self.sweep, trial)), None)

    @property
    def best_per_group(self) -> list[Trial]:
        """The first eligible trial of each beta group, by ascending beta. Without a frontier there is one group."""
        return self._select_best_per_group(self.trials)

    @property
    def best_per_group_by_score(self) -> list[Trial]:
        """As `best_per_group`, but ignoring the user's pick."""
        return self._select_best_per_group(self.trials_by_score)

    def _select_best_per_group(self, ranked_trials: Iterable[Trial]) -> list[Trial]:
        best: dict[Any, Trial] = {}
        for trial in ranked_trials:
            if is_eligible(self.sweep, trial):
                best.setdefault(self.sweep.spec.ranking.get_group_key(trial.params), trial)
        return [best[group_key] for group_key in sorted(best)]


def select_trial(sweep: Sweep, trial_id: str | None = None) -> Trial:
    """Return a trial that has trained for at least one epoch.

    Args:
        sweep: The sweep that has the trial.
        trial_id: The trial's id, or None for the best trial.

    Returns:
        The trial.

    Raises:
        InputError: `trial_id` names no trial, or one that has not trained.
        VaeError: `trial_id` is None, and no trial is eligible.
    """
    if trial_id is not None:
        return sweep.read_trial(trial_id)
    if best := Leaderboard(sweep).best:
        return best
    raise VaeError(f"the sweep {sweep.name} has no trained model yet")


def is_eligible(sweep: Sweep, trial: Trial) -> bool:
    """Return whether `trial` can be the best trial of `sweep`: it has a checkpoint and is not disqualified."""
    if not trial.has_model or _is_disqualified(sweep, trial):
        return False
    return not sweep.get_result(trial).has_deleted_checkpoints


def is_picked(sweep: Sweep, trial: Trial) -> bool:
    """Return whether the user has picked `trial` as the best trial of `sweep`, and it is still eligible."""
    return trial.id == sweep.metadata.picked_trial_id and is_eligible(sweep, trial)


def _is_disqualified(sweep: Sweep, trial: Trial) -> bool:
    """Return True if `trial` diverged, or failed in a way that a metric may have caused.

    Any other failure leaves the scores of the earlier epochs valid.
    """
    if trial.state != "failed":
        return trial.state == "diverged"
    spec = sweep.spec
    has_no_score = bool(trial.epochs) and trial.get_objective_value(spec.metric) == math.inf
    return spec.metric.is_downstream or bool(spec.metrics) or has_no_score
