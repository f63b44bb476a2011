"""The rate-distortion frontier: the trade-off between the KL term and the reconstruction term."""

import math
from collections.abc import Sequence

from sweep.search.leaderboard import Leaderboard, is_eligible
from sweep.spec.models import Spec
from sweep.spec.objectives import find_unit_changing_setting
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.errors import InputError
from vae.evaluation.metrics import ACTIVE_UNITS, KL, RECON

_COLLAPSE_KL_THRESHOLD = 0.1  # nats


def compute_frontier(sweep: Sweep, trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials on the rate-distortion frontier, by ascending rate.

    Under `objective: frontier` they are the best trials of the beta groups, and otherwise the Pareto-optimal trials.
    The result is empty if the trials' likelihoods are incomparable.
    """
    if find_unit_changing_setting(sweep.spec.space):
        return []
    if sweep.spec.ranking.group_by:
        best_trials = Leaderboard(sweep, trials).best_per_group
        return sorted(best_trials, key=lambda trial: get_rate_and_distortion(sweep, trial))
    frontier: list[Trial] = []
    min_distortion = math.inf
    eligible_trials = [trial for trial in trials if is_eligible(sweep, trial)]
    for trial in sorted(eligible_trials, key=lambda trial: get_rate_and_distortion(sweep, trial)):
        if (distortion := get_rate_and_distortion(sweep, trial)[1]) < min_distortion:
            frontier.append(trial)
            min_distortion = distortion
    return frontier


def get_tradeoff_setting(spec: Spec) -> str:
    """Return the name of the setting that trades rate against distortion."""
    return spec.ranking.group_by or "beta"


def get_rate_and_distortion(sweep: Sweep, trial: Trial) -> tuple[float, float]:
    """Return the validation KL and reconstruction terms of `trial` at its best epoch."""
    metrics = sweep.get_result(trial).metrics
    return metrics[KL.name], metrics[RECON.name]


def select_nearest_frontier_trial(sweep: Sweep, beta: float) -> Trial:
    """Return the frontier trial whose beta is nearest to `beta` on a log scale. The better score breaks a tie.

    Raises:
        InputError: `beta` is negative or not finite, or the frontier is empty.
    """
    if not 0 <= beta < math.inf:
        raise InputError(f"beta must be finite and at least 0, got {beta}")
    if not (frontier := compute_frontier(sweep, sweep.read_trials())):
        raise InputError(
            f"the sweep {sweep.name} has no frontier: it has no trained model yet, or its likelihoods are incomparable"
        )

    def compute_log_distance(trial: Trial) -> float:
        return abs(math.log((trial.params["beta"] + 1e-9) / (beta + 1e-9)))  # either beta may be 0

    return min(Leaderboard(sweep, frontier).trials, key=compute_log_distance)


def has_posterior_collapse(metrics: dict[str, float]) -> bool:
    """Return whether `metrics` show that the posterior equals the prior, so that the decoder ignores the latents."""
    return bool(metrics) and (metrics[ACTIVE_UNITS.name] == 0 or metrics[KL.name] < _COLLAPSE_KL_THRESHOLD)
