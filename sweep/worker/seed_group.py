"""The trainers of a trial, one per seed. They train in lockstep, and the sweep ranks their mean metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from sweep.worker.job import Job
from vae.config.defaults import resolve_settings
from vae.config.settings import Settings
from vae.config.user_functions import FunctionReference
from vae.data.dataset import Data
from vae.evaluation.metrics import EvaluationContext, Metric
from vae.inference.checkpoint import Checkpoint
from vae.inference.trained_model import Vae
from vae.training.epoch import Epoch
from vae.training.trainer import Trainer


def create_function_reference(job: Job, setting: str) -> FunctionReference | None:
    """Return a reference to the `network` or `loss` in the sweep's code copy, or None if there is no such copy."""
    code_directory = job.inputs.code_directory
    return FunctionReference(job.params.get(setting, ""), code_directory) if code_directory else None


@dataclass(frozen=True)
class SeedGroup:
    """One trainer for each of the seeds of `job`. All trainers have the same number of epochs."""

    job: Job
    trainers: list[Trainer]

    @staticmethod
    def create(job: Job, data: Data, device: str) -> "SeedGroup":
        """Create untrained trainers for `job`."""
        settings = resolve_settings(Settings(**job.params), job.defaults, len(data.train))
        network, loss = create_function_reference(job, "network"), create_function_reference(job, "loss")
        return SeedGroup(job, [Trainer(settings, data, seed, device, network, loss) for seed in job.seeds])

    @staticmethod
    def restore(job: Job, path: Path, data: Data, device: str) -> "SeedGroup":
        """Restore the trainers from the file that `save_state` wrote at `path`."""
        first_state = Checkpoint.read(path)
        states = [first_state]
        for index, metadata in enumerate(first_state.metadata.get("other_seeds", []), start=1):
            states.append(Checkpoint(metadata, first_state.get_tensors(f"seed.{index}.")))
        network, loss = create_function_reference(job, "network"), create_function_reference(job, "loss")
        return SeedGroup(job, [Trainer.from_state(state, str(path), data, device, network, loss) for state in states])

    def save_state(self, path: Path) -> None:
        """Save the training states of all seeds in one file, so that a killed process cannot leave them inconsistent.

        `Trainer.restore` reads the file as the training state of the first seed.
        """
        first_state, *other_states = (trainer.create_training_state() for trainer in self.trainers)
        for index, state in enumerate(other_states, start=1):
            first_state.tensors.update({f"seed.{index}.{name}": tensor for name, tensor in state.tensors.items()})
        metadata = first_state.metadata | {"other_seeds": [state.metadata for state in other_states]}
        Checkpoint(metadata, first_state.tensors).write(path)

    @property
    def epoch_count(self) -> int:
        """The number of epochs that each trainer has completed."""
        return len(self.trainers[0].history)

    def run_epoch(self) -> None:
        """Train every seed for one epoch."""
        for trainer in self.trainers:
            trainer.run_epoch()

    def has_diverged(self) -> bool:
        """Return whether any seed diverged in the last epoch."""
        return any(trainer.has_diverged(trainer.history[-1].metrics) for trainer in self.trainers)

    def evaluate_metrics(self, metrics: Sequence[Metric], models: Sequence[Vae], epoch_number: int) -> None:
        """Evaluate `metrics` on `models`, one per seed, and add the values to the results of epoch `epoch_number`."""
        inputs = self.job.inputs
        for trainer, model in zip(self.trainers, models, strict=True):
            epoch_metrics = trainer.history[epoch_number - 1].metrics
            peer_models = [other for other in models if other is not model]
            for metric in metrics:
                context = EvaluationContext(
                    model,
                    trainer.data,
                    epoch_metrics,
                    inputs.feature_extractor_path,
                    peer_models,
                    inputs.code_directory,
                )
                epoch_metrics.update(metric.evaluate(context))

    def get_history(self, after_epoch: int) -> list[Epoch]:
        """Return the combined result of each epoch after `after_epoch`."""
        return [self.get_epoch_result(number) for number in range(after_epoch + 1, self.epoch_count + 1)]

    def get_epoch_result(self, epoch_number: int) -> Epoch:
        """Return the best seed's result for a 1-based epoch, with the mean metrics and total time of all seeds."""
        results, objective = [trainer.history[epoch_number - 1] for trainer in self.trainers], self.job.metric
        if len(results) == 1:
            return results[0]
        metrics_by_seed = [dict(result.metrics) for result in results]
        objective_values = [objective.to_minimization(metrics.get(objective.name, 0)) for metrics in metrics_by_seed]
        best_index = objective_values.index(min(objective_values))
        return replace(
            results[best_index],
            metrics={name: fmean(metrics[name] for metrics in metrics_by_seed) for name in metrics_by_seed[0]},
            seconds=sum(result.seconds for result in results),
            by_seed=metrics_by_seed,
            leader=best_index,
        )
