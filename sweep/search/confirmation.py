"""The significance test of `confirm`, which compares the top trials on reruns with new seeds.

The sweep's original seed is excluded, because selecting the best trial biases its score on that seed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from sweep.spec.models import Spec
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.metrics import format_metric


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% confidence interval."""

    mean: float
    margin: float
    """The half-width of the interval, from Student's t distribution."""

    @staticmethod
    def from_values(values: Sequence[float], comparison_count: int = 1) -> "Estimate":
        """Estimate the mean of `values`, with a Bonferroni correction for `comparison_count` intervals."""
        from scipy.special import stdtrit

        quantile = float(stdtrit(len(values) - 1, 1 - 0.025 / comparison_count))
        return Estimate(fmean(values), quantile * stdev(values) / math.sqrt(len(values)))

    def __str__(self) -> str:
        return f"{format_metric(self.mean)} ± {format_metric(self.margin)}"


@dataclass(frozen=True)
class Finalist:
    """The rerun results of one top trial. The field names are keys of the status JSON."""

    trial: str
    """The trial's id."""
    scores: list[float]
    """The score of each rerun that neither diverged nor failed."""
    score: Estimate | None
    """The mean score, or None unless every rerun has a finite score."""
    behind: Estimate | None
    """The difference from the best trial, paired by seed and Bonferroni-corrected. Positive is worse."""


@dataclass(frozen=True)
class Confirmation:
    """The result of the significance test. The field names are keys of the status JSON."""

    finalists: list[Finalist]
    """In the order of the search's ranking, best first."""
    verdict: str
    """The conclusion, as a sentence."""


def select_finalists(spec: Spec, trials: Sequence[Trial]) -> list[Trial]:
    """Return the `confirm.top` best of `trials`, best first, excluding those that failed or diverged."""
    assert spec.confirm
    candidates = [trial for trial in trials if trial.search_epoch_count and not trial.has_failed]
    candidates.sort(key=lambda trial: trial.get_objective_value(spec.metric, trial.search_epoch_count))
    return candidates[: spec.confirm.top]


def compute_confirmation(sweep: Sweep, trials: Sequence[Trial]) -> Confirmation | None:
    """Compare the reruns of the top `trials`. Return None if `confirm` is not set or a rerun is unfinished."""
    spec = sweep.spec
    if spec.confirm is None:
        return None
    stored_reruns = {rerun.id: rerun for rerun in sweep.read_trials(reruns=True)}
    top_trials = select_finalists(spec, trials)
    finalists: list[Finalist] = []
    for trial in top_trials:
        reruns = [stored_reruns.get(rerun.id, rerun) for rerun in trial.create_reruns(spec.confirm.seeds)]
        if not all(rerun.has_failed or rerun.search_epoch_count >= spec.epochs for rerun in reruns):
            return None
        scores = [
            rerun.get_best_score(spec.metric, rerun.search_epoch_count) for rerun in reruns if not rerun.has_failed
        ]
        has_all_scores = len(scores) == len(reruns) and all(map(math.isfinite, scores))
        gap = None
        if has_all_scores and finalists and finalists[0].score:
            score_pairs = zip(scores, finalists[0].scores, strict=True)
            differences = [spec.metric.to_minimization(score - best_score) for score, best_score in score_pairs]
            gap = Estimate.from_values(differences, comparison_count=len(top_trials) - 1)
        finalists.append(Finalist(trial.id, scores, Estimate.from_values(scores) if has_all_scores else None, gap))
    return Confirmation(finalists, _format_verdict(*finalists)) if finalists else None


def _format_verdict(best: Finalist, *others: Finalist) -> str:
    if best.score is None:
        return f"Trial {best.trial} is unstable: it diverged or failed with a new seed."
    gaps = {other.trial: other.behind for other in others if other.behind}
    if better_ids := [trial_id for trial_id, gap in gaps.items() if gap.mean + gap.margin < 0]:
        better_id = min(better_ids, key=lambda trial_id: gaps[trial_id].mean)
        return f"Trial {best.trial} is significantly worse than trial {better_id} with new seeds."
    if tied_ids := [trial_id for trial_id, gap in gaps.items() if gap.mean - gap.margin <= 0]:
        return f"Trial {best.trial} is not significantly different from trial {' or '.join(tied_ids)}."
    if not others:
        return f"Trial {best.trial} is the only finalist."
    return f"Trial {best.trial} is significantly better than the other finalists."
