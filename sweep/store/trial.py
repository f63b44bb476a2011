"""The `Trial` class, which is a trial as the database stores it, and the objective values of its epochs."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from vae.evaluation.metrics import Metric
from vae.training.epoch import Epoch

TrialState = Literal["running", "paused", "completed", "stopped", "diverged", "failed"]


class Plateau(NamedTuple):
    """The part of a learning curve after its best epoch."""

    epoch_count: int
    score_count: int
    """The number of epochs after the best one that have a finite objective value."""
    total_epochs: int
    """The length of the whole curve."""

    @classmethod
    def from_objective_values(cls, objective_values: Sequence[float]) -> Self:
        """Return the plateau of a learning curve that has one objective value per epoch, where lower is better."""
        after_best = objective_values[objective_values.index(min(objective_values)) + 1 :] if objective_values else []
        return cls(len(after_best), sum(map(math.isfinite, after_best)), len(objective_values))


@dataclass
class Trial:
    """One hyperparameter configuration, with its state and the results of its epochs."""

    number: int
    params: dict[str, Any]
    """The value of every setting. Each `auto` is resolved, except those of `precision` and `latents`."""
    state: TrialState = "paused"
    search_epoch_count: int = 0
    """The number of epochs that the search trained and uses. Any later epochs were added by `sweep.resume`."""
    rerun_index: int = 0
    """The 1-based index among the reruns that `confirm` creates for trial `number`, or 0 for a search trial."""
    error: str | None = None
    traceback: str | None = None
    started_at: float = field(default_factory=time.time)
    revision: int = 0
    """The sweep-wide save counter at the trial's last save. It lets a reader query only the changed trials."""
    run_id: str | None = None
    """The id of the trial's MLflow run."""
    epochs: list[Epoch] = field(default_factory=list)
    epoch_timestamps: list[float] = field(default_factory=list)
    """The time at which each epoch was saved in the database."""
    # ASHA and the sampler query every trial for every job, so results are cached by (metric name, epoch count).
    _objective_value_cache: dict[tuple[str, int], float] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    _plateau_cache: dict[tuple[str, int], Plateau] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def id(self) -> str:
        """The id that users see, such as `3` or `3-rerun-1`."""
        return f"{self.number}-rerun-{self.rerun_index}" if self.rerun_index else str(self.number)

    def create_reruns(self, count: int) -> list["Trial"]:
        """Return `count` new trials with the same params. `get_seeds` gives each of them different seeds."""
        return [Trial(self.number, self.params, rerun_index=index) for index in range(1, count + 1)]

    def get_seeds(self, base_seed: int, seed_count: int) -> tuple[int, ...]:
        """Return consecutive seeds. All search trials start at `base_seed`, and each rerun gets the next block."""
        first_seed = base_seed + self.rerun_index * seed_count
        return tuple((first_seed + index) % 2**32 for index in range(seed_count))

    @property
    def has_failed(self) -> bool:
        """Whether the trial diverged or failed with an error."""
        return self.state in ("diverged", "failed")

    @property
    def has_model(self) -> bool:
        """Whether the trial has a model that can be ranked. A diverged trial has none, whatever its earlier scores."""
        return bool(self.epochs) and self.state != "diverged"

    @property
    def resume_epoch_count(self) -> int:
        """The number of epochs that `sweep.resume` added after the search."""
        return len(self.epochs) - self.search_epoch_count

    def get_objective_value(self, metric: Metric, max_epochs: int | None = None) -> float:
        """Return the minimum of `compute_objective_values` over the first `max_epochs` epochs, by default all."""
        epoch_count = len(self.epochs) if max_epochs is None else min(max_epochs, len(self.epochs))
        if epoch_count and metric.name not in self.epochs[epoch_count - 1].metrics:
            # A resume passed this epoch without evaluating an expensive metric, so use the next evaluated epoch.
            later_epochs = enumerate(self.epochs[epoch_count:], start=epoch_count + 1)
            epoch_count = next((number for number, epoch in later_epochs if metric.name in epoch.metrics), epoch_count)
        key = (metric.name, epoch_count)
        if key not in self._objective_value_cache:
            objective_values = compute_objective_values(self.epochs[:epoch_count], self.params, metric)
            self._objective_value_cache[key] = min(objective_values, default=math.inf)
        return self._objective_value_cache[key]

    def get_plateau(self, metric: Metric) -> Plateau:
        """Return the plateau of `metric` within the epochs that the search trained."""
        key = (metric.name, self.search_epoch_count)
        if key not in self._plateau_cache:
            objective_values = compute_objective_values(self.epochs[: self.search_epoch_count], self.params, metric)
            self._plateau_cache[key] = Plateau.from_objective_values(objective_values)
        return self._plateau_cache[key]

    def get_best_score(self, metric: Metric, max_epochs: int | None = None) -> float:
        """Return the best value of `metric` with its original sign, for display. Rank by `get_objective_value`."""
        return metric.to_minimization(self.get_objective_value(metric, max_epochs))

    def get_best_epoch(self, metric: Metric) -> int:
        """Return the first epoch (1-based) with the best value of `metric`, or the last epoch if none is finite."""
        objective_values = compute_objective_values(self.epochs, self.params, metric)
        best_value = min(objective_values, default=math.inf)
        return objective_values.index(best_value) + 1 if best_value < math.inf else len(objective_values)


def compute_objective_value(epoch: Epoch, epoch_number: int, params: dict[str, Any], metric: Metric) -> float:
    """Return the value of `metric` in `epoch`, signed so that lower is better.

    The result is infinite before the KL warm-up ends, and if the metric was not evaluated in that epoch.
    """
    if epoch_number < params.get("kl_warmup_epochs", 0) or metric.name not in epoch.metrics:
        return math.inf
    return metric.to_minimization(epoch.metrics[metric.name])


def compute_objective_values(epochs: Sequence[Epoch], params: dict[str, Any], metric: Metric) -> list[float]:
    """Return `compute_objective_value` for each of `epochs`, which start at epoch 1."""
    return [compute_objective_value(epoch, number, params, metric) for number, epoch in enumerate(epochs, start=1)]
