"""A trial's result: its best epoch under the sweep's objective, with that epoch's metrics and checkpoint."""

from dataclasses import dataclass
from functools import cached_property

from sweep.spec.models import Spec
from sweep.store.metadata import BaselineEvaluation, SweepMetadata
from sweep.store.trial import Trial
from sweep.store.trial_files import TrialFiles
from vae.evaluation.baseline_results import BaselineComparison, DistanceToClosestRecord
from vae.evaluation.metrics import Metric
from vae.training.epoch import Epoch
from vae.training.sampler_steps import MAX_Z_DIM_WITHOUT_LEARNED_SAMPLER


@dataclass(frozen=True)
class TrialResult:
    """A snapshot of a trial's best epoch. Call `Sweep.get_result` again after the trial or the metadata changes."""

    trial: Trial
    spec: Spec
    metadata: SweepMetadata
    files: TrialFiles

    @cached_property
    def best_epoch(self) -> int:
        """The 1-based epoch of `checkpoint`, or 0 if the trial has not trained."""
        return self.trial.get_best_epoch(self.spec.metric)

    @property
    def _best_epoch_result(self) -> Epoch | None:
        return self.trial.epochs[self.best_epoch - 1] if self.trial.epochs else None

    @property
    def metrics(self) -> dict[str, float]:
        """The validation metrics of `checkpoint`."""
        return epoch.metrics if (epoch := self._best_epoch_result) else {}

    @property
    def metrics_by_seed(self) -> list[dict[str, float]]:
        """The metrics of each seed if the spec has several `seeds`. `metrics` is their mean."""
        return epoch.by_seed if (epoch := self._best_epoch_result) else []

    @property
    def kl_by_latent(self) -> list[float]:
        """The KL divergence of each latent dimension."""
        return epoch.kl_by_latent if (epoch := self._best_epoch_result) else []

    @property
    def seed(self) -> int:
        """The seed of the weights in `checkpoint`."""
        seed_index = epoch.leader if (epoch := self._best_epoch_result) else 0
        return self.trial.get_seeds(self.spec.seed, self.spec.seeds)[seed_index]

    @property
    def primary_metric(self) -> Metric:
        """The metric to report for this trial if it is the best."""
        if self.spec.metric.name in self.metrics and not self.spec.group_keys:
            return self.spec.metric
        return self.spec.ranking.cross_group_metric

    @property
    def is_from_resume(self) -> bool:
        """Whether `resume` added `best_epoch`, so that the trial trained longer than the search allowed."""
        return self.best_epoch > self.trial.search_epoch_count

    @property
    def checkpoint(self) -> str:
        """The path or URI of the weights of `best_epoch`."""
        return self.files.get_location(TrialFiles.get_model_filename(self.best_epoch))

    @property
    def checkpoint_version(self) -> str:
        """A version string that changes whenever the contents of `checkpoint` do."""
        return f"epoch-{self.best_epoch}" + (f"-sampler-{self.sampler_steps}" if self.sampler_steps else "")

    @property
    def has_deleted_checkpoints(self) -> bool:
        """Whether `prune` has deleted the trial's checkpoints, and it has not trained since."""
        return self.metadata.deleted_checkpoints.get(self.trial.id) == len(self.trial.epochs)

    def is_checkpoint_missing(self) -> bool:
        """Return whether `checkpoint` is deleted but not marked so, as after an interrupted `prune` on a full disk."""
        should_exist = bool(self.trial.epochs) and not self.has_deleted_checkpoints
        return should_exist and self.files.is_model_known_deleted(self.best_epoch)

    @property
    def needs_learned_sampler(self) -> bool:
        """Whether the trial gets a learned sampler if it is the best."""
        if self.spec.sampler_steps != "auto":
            return self.spec.sampler_steps > 0
        z_dim: int = self.trial.params["z_dim"]
        return self.metadata.defaults.can_train_flow_sampler and z_dim > MAX_Z_DIM_WITHOUT_LEARNED_SAMPLER

    @property
    def sampler_steps(self) -> int:
        """The training steps of the learned sampler in `checkpoint`, or 0 if it has none."""
        epoch, steps = self.metadata.samplers.get(self.trial.id, (None, 0))
        return steps if epoch == self.best_epoch else 0

    @property
    def test_cache_key(self) -> list[int | str | None]:
        """The values that the test scores depend on."""
        key: list[int | str | None] = [self.trial.number, self.best_epoch, self.metadata.data_directory]
        options: list[int | str | None] = [self.sampler_steps, self.spec.test_draws]
        return key if options == [0, "auto"] else key + options

    @property
    def test_scores(self) -> dict[str, float]:
        """The scores of `checkpoint` on the test split. Only the final best trial has any."""
        evaluation = self.metadata.test
        return dict(evaluation.scores) if evaluation and evaluation.cache_key == self.test_cache_key else {}

    @property
    def baseline_cache_key(self) -> tuple[int, int]:
        """The values that the comparison with a baseline depends on."""
        return self.trial.number, self.best_epoch

    @property
    def _baseline_evaluation(self) -> BaselineEvaluation | None:
        evaluation = self.metadata.baseline
        return evaluation if evaluation and evaluation.cache_key == self.baseline_cache_key else None

    @property
    def baseline(self) -> BaselineComparison | None:
        """The comparison of `checkpoint` with a baseline. Only the final best trial has one."""
        return evaluation.scores if (evaluation := self._baseline_evaluation) else None

    @property
    def nearness(self) -> DistanceToClosestRecord | None:
        """The distance to the closest record (DCR). It is computed with `baseline` if the items are rows."""
        return evaluation.nearness if (evaluation := self._baseline_evaluation) else None
