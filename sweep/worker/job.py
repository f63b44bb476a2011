"""The messages between the driver and a worker: a `Job` and its `TrialReport`s."""

from dataclasses import dataclass, field
from typing import Any, Literal

from sweep.search.asha_rules import PlateauRule
from sweep.store.inputs import TrialInputs
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import TrialFiles
from sweep.worker.threads import EpochTiming
from vae.config.defaults import Defaults
from vae.evaluation.metrics import Metric
from vae.training.epoch import Epoch

FailureKind = Literal["diverged", "failed", "cannot write", "worker died", "fatal CUDA error"]


@dataclass(frozen=True)
class Job:
    """A request to train one trial until it has `target_epoch` epochs."""

    trial_id: str
    params: dict[str, Any]
    defaults: Defaults
    """The sweep's defaults, for any setting that was added after the trial was created."""
    seeds: tuple[int, ...]
    inputs: TrialInputs
    metric: Metric
    extra_metrics: tuple[Metric, ...]
    files: TrialFiles
    recorded_timings: tuple[EpochTiming, ...]
    """The timing of each epoch that is already in the database."""
    recorded_objective_value: float
    """The best objective value of those epochs."""
    target_epoch: int
    thread_count: int
    rungs: tuple[int, ...] = ()
    """The epochs at which an expensive `metric` is evaluated, in addition to `target_epoch`."""
    has_extra_threads: bool = False
    """Whether `threads` includes those of idle slots. The worker stops using them if they slow it down."""
    plateau_rule: PlateauRule | None = None
    """The rule that ends the job early if the trial stops improving."""
    deleted_best_epoch: int = 0
    """The recorded best epoch if its checkpoint was deleted and must be saved again, or else 0."""

    @property
    def recorded_epoch_count(self) -> int:
        """The number of the trial's epochs that are already in the database."""
        return len(self.recorded_timings)

    @staticmethod
    def from_trial(sweep: Sweep, inputs: TrialInputs, trial: Trial, target_epoch: int, threads: int) -> "Job":
        """Create the job that trains `trial` up to `target_epoch` on `threads` CPU threads."""
        spec, result = sweep.spec, sweep.get_result(trial)
        return Job(
            trial_id=trial.id,
            params=trial.params,
            defaults=sweep.defaults,
            seeds=trial.get_seeds(spec.seed, spec.seeds),
            inputs=inputs,
            metric=spec.metric,
            extra_metrics=spec.extra_metrics,
            files=result.files,
            recorded_timings=tuple(EpochTiming(epoch.threads, epoch.seconds) for epoch in trial.epochs),
            recorded_objective_value=trial.get_objective_value(spec.metric),
            target_epoch=target_epoch,
            thread_count=threads,
            deleted_best_epoch=result.best_epoch if result.has_deleted_checkpoints else 0,
        )


@dataclass(frozen=True)
class TrialReport:
    """The epochs that a worker has trained since its last report, and any failure. Checkpoints are already saved."""

    epochs: list[Epoch] = field(default_factory=list)
    failure: FailureKind | None = None
    error: str | None = None
    traceback: str | None = None
    warning: str | None = None
    """A warning about the worker for the driver to log, such as a fallback to the CPU."""
