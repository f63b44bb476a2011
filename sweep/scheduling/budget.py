"""The spec's time `budget`: estimates, from measured epoch durations, of the work that still fits in it."""

import math
import time
from collections.abc import Sequence
from statistics import median
from typing import Any

from sweep.scheduling.plan import Plan
from sweep.search.asha_rules import find_incumbent
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from vae.evaluation.importance_samples import resolve_test_sample_count

_INITIAL_PHASE_FRACTION = 0.15  # of the time that remains after startup
_SAMPLER_FRACTION = 0.2  # of the whole budget
# The overhead of finalizing a sweep is mostly imports, so it is proportional to the startup time of Ray and a worker.
_FINALIZE_TO_STARTUP_RATIO = 0.7
_MIN_FINALIZE_SECONDS, _MAX_FINALIZE_SECONDS = 4.0, 12.0
_TEST_OVERHEAD_FRACTION = 0.5
# The rest is counted in equivalent training items: for the baseline, and for each importance sample of a test item.
_MAX_BASELINE_ITEM_COUNT = 10_000
_ITEMS_PER_IMPORTANCE_SAMPLE = 0.3
_TIMING_WINDOW_EPOCHS = 3
_GRACE_SECONDS = 1.0


class Budget:
    """The time budget of a sweep, over all its runs. It is unlimited if the spec has no `budget`.

    Args:
        sweep: The sweep, whose metadata stores the time spent.
        plan: The plan of this run.
        start_time: The `time.monotonic()` value at which this run started.
    """

    def __init__(self, sweep: Sweep, plan: Plan, start_time: float) -> None:
        self.sweep, self.plan, self.total_seconds = sweep, plan, plan.spec.budget
        self._budget_start_time = start_time - sweep.metadata.budget_spent_seconds
        self.deadline = math.inf if self.total_seconds is None else self._budget_start_time + self.total_seconds
        self._training_deadline = self.deadline
        self._incumbents: list[Trial] = []
        self._launch_time = time.monotonic()
        self._startup_seconds: float | None = None

    def record_startup_time(self, training_seconds: float) -> None:
        """On the first report, record the time since launch minus that report's `training_seconds`."""
        if self._startup_seconds is None:
            self._startup_seconds = time.monotonic() - self._launch_time - training_seconds

    def reserve_and_save_time(self, trials: Sequence[Trial]) -> None:
        """Reserve the time to finalize the sweep with the incumbents of `trials`, and store the time spent."""
        if self.total_seconds is None:
            return
        groups = self.plan.asha.group_trials([trial for trial in trials if trial.epochs])
        self._incumbents = [find_incumbent(group, self.plan.spec.metric) for group in groups]
        self._training_deadline = self.deadline - max(map(self.estimate_finalize_seconds, self._incumbents), default=0)
        if any(self.sweep.get_result(trial).needs_learned_sampler for trial in self._incumbents):
            self._training_deadline -= _SAMPLER_FRACTION * self.total_seconds
        self.sweep.update_metadata(budget_spent_seconds=time.monotonic() - self._budget_start_time)

    def estimate_finalize_seconds(self, best_trial: Trial) -> float:
        """Estimate the time to evaluate `best_trial` and write the report, excluding latent sampler training."""
        data, spec = self.plan.data, self.plan.spec
        overhead_seconds = _FINALIZE_TO_STARTUP_RATIO * (self._startup_seconds or 0)
        overhead_seconds = min(_MAX_FINALIZE_SECONDS, max(_MIN_FINALIZE_SECONDS, overhead_seconds))
        item_count = float(min(_MAX_BASELINE_ITEM_COUNT, len(data.train)))
        if data.test is not None:
            overhead_seconds += _TEST_OVERHEAD_FRACTION * overhead_seconds
            sample_count = resolve_test_sample_count(spec.test_draws, data.test.size)
            item_count += _ITEMS_PER_IMPORTANCE_SAMPLE * len(data.test) * sample_count
        return overhead_seconds + _estimate_epoch_seconds(best_trial) / spec.seeds * item_count / len(data.train)

    def get_sampler_seconds(self, best_trial: Trial) -> float:
        """Return the time that remains for training latent samplers."""
        return self.deadline - self.estimate_finalize_seconds(best_trial) - time.monotonic()

    def mark_exhausted(self) -> None:
        """Store the whole budget as spent, so that rerunning the same command trains nothing."""
        if self.total_seconds is not None:
            spent_seconds = max(self.total_seconds, self.sweep.metadata.budget_spent_seconds)
            self.sweep.update_metadata(budget_spent_seconds=spent_seconds)

    @property
    def remaining_training_seconds(self) -> float:
        """The time until training must stop, which may be negative."""
        return self._training_deadline - time.monotonic()

    @property
    def is_past_initial_phase(self) -> bool:
        """Whether so much of the budget is spent that ASHA should no longer wait for more trials."""
        if self.total_seconds is None or self._startup_seconds is None:
            return False
        training_start_time = self._launch_time + self._startup_seconds
        return time.monotonic() > training_start_time + _INITIAL_PHASE_FRACTION * (self.deadline - training_start_time)

    def has_time_for_new_trial(self) -> bool:
        """Return whether half the time that an incumbent took to reach its best score remains.

        Requiring all of that time would leave part of the budget unused.
        """
        metric = self.plan.spec.metric
        durations = (trial.get_best_epoch(metric) * _estimate_epoch_seconds(trial) for trial in self._incumbents)
        return self.remaining_training_seconds > max(durations, default=0) / 2

    def estimate_remaining_epochs(self, trial: Trial) -> float:
        """Estimate how many more epochs `trial` can train. Without a timed epoch, the result is infinity or 0."""
        if self.total_seconds is None or (not trial.epochs and self.remaining_training_seconds > 0):
            return math.inf
        return self.remaining_training_seconds // _estimate_epoch_seconds(trial) if trial.epochs else 0

    def has_time_to_promote(self, trial: Trial, all_trials: Sequence[Trial], has_new_trials: bool) -> bool:
        """Return whether `trial` may train further.

        While new trials are starting, incumbents that could occupy every slot get at most 2/3 of the training time.
        A beta group without a score may always train.
        """
        is_capped = has_new_trials and len(self._incumbents) >= self.plan.slots.count and trial in self._incumbents
        if is_capped and _sum_training_seconds(self._incumbents) > _sum_training_seconds(all_trials) * 2 / 3:
            return False
        group_key = self.plan.spec.ranking.get_group_key(trial.params)
        return self.estimate_remaining_epochs(trial) >= 1 or group_key not in self._scored_group_keys

    @property
    def is_exhausted(self) -> bool:
        """Whether running jobs must be abandoned. It is false until every beta group has a scored trial."""
        is_overdue = self.remaining_training_seconds < -_GRACE_SECONDS
        return is_overdue and len(self._scored_group_keys) == self.plan.asha.group_count

    @property
    def _scored_group_keys(self) -> set[Any]:
        ranking = self.plan.spec.ranking
        return {
            ranking.get_group_key(trial.params)
            for trial in self._incumbents
            if trial.get_objective_value(ranking.metric) < math.inf
        }


def _estimate_epoch_seconds(trial: Trial) -> float:
    return max(1e-6, median(epoch.seconds for epoch in trial.epochs[-_TIMING_WINDOW_EPOCHS:]))


def _sum_training_seconds(trials: Sequence[Trial]) -> float:
    return sum(epoch.seconds for trial in trials for epoch in trial.epochs)
