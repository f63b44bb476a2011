"""Records a task's learning curves and their CPU time on one core.

Usage: python -m benchmarks.search.record TASK...
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.stats import qmc

import vae
from benchmarks.harness import Row
from benchmarks.search.surrogate import get_curves_path
from benchmarks.search.tasks import create_spec_source
from sweep.scheduling.plan import Plan, create_plan
from sweep.scheduling.slots import Slots
from sweep.spec.space import Choice, Point, Space
from sweep.store.file_stores import LocalFileStore
from sweep.store.trial_files import TrialFiles
from sweep.worker.executor import finalize_and_save_model
from vae.config.user_functions import FunctionReference
from vae.evaluation.metrics import EvaluationContext

_PARENT_COUNT = 8
_COSTLY_METRIC_EPOCHS = (1, 3, 9, 27)  # the epochs between these repeat the last value


def decode_point(space: Space, coordinates: np.ndarray) -> Point:
    """Map `coordinates` in the unit cube to a point of `space`."""
    point: Point = {}
    for (name, axis), fraction in zip(space.swept.items(), coordinates.clip(0, 0.999999), strict=True):
        if isinstance(axis, Choice):
            point[name] = axis[int(fraction * axis.size)]
        else:
            low, high = axis.low, axis.high
            value = low * (high / low) ** fraction if axis.log else low + (high - low) * fraction
            point[name] = float(f"{value:.3g}")
    return point


def record_curves(task: str, directory: Path) -> list[Row]:
    """Record Sobol points, and then crossovers of the best points, which is where a search spends its time."""
    plan, rng = create_plan(create_spec_source(task, directory), directory, Slots(1, 1, 0)), np.random.default_rng(0)
    space, curves = plan.spec.space, []
    sobol_count, total_count = (48, 80) if len(space.swept) < 6 else (64, 120)
    coordinates = list(qmc.Sobol(len(space.swept), seed=0).random(64)[:sobol_count])
    for index in range(total_count):
        if index >= sobol_count:
            ranking = np.argsort([min(curve["objective_values"], default=np.inf) for curve in curves])
            parents = np.array(coordinates)[ranking[:_PARENT_COUNT]]
            child = np.array([rng.choice(column) for column in parents.T])
            coordinates.append((child + rng.normal(0, 0.15, len(child))).clip(0, 1))
        curves.append(_record_curve(plan, decode_point(space, coordinates[index]), directory))
    return curves


def _record_curve(plan: Plan, point: Point, directory: Path) -> Row:
    """A curve that ends early has diverged. The overhead is a job's time outside training and evaluation."""
    metric, settings = plan.spec.metric, vae.Settings(**plan.resolve_params(point))
    network = FunctionReference(settings.network, Path(plan.spec.code)) if plan.spec.code else None
    start, values, epoch_seconds, evaluation_seconds = time.process_time(), [], [], []
    trainer = vae.Trainer(settings, plan.data, network=network)
    while len(values) < plan.spec.epochs:
        epoch_start = time.process_time()
        metrics = trainer.run_epoch().metrics
        epoch_seconds.append(time.process_time() - epoch_start)
        if trainer.has_diverged(metrics):
            break
        if metric.schedule == "every epoch" or len(epoch_seconds) in _COSTLY_METRIC_EPOCHS:
            metrics = metrics | metric.evaluate(EvaluationContext(trainer.model, plan.data, metrics))
            value = metric.to_minimization(metrics[metric.name])
            evaluation_seconds.append(time.process_time() - epoch_start - epoch_seconds[-1])
        values.append(round(value, 4))
    if len(values) == plan.spec.epochs:
        trainer.save(directory / "state.safetensors")
        files = TrialFiles(LocalFileStore(directory), "trial")
        finalize_and_save_model(files, trainer.model, trainer.create_model_checkpoint(), plan.data)
    timings = {
        "epoch_seconds": np.mean(epoch_seconds),
        "evaluation_seconds": np.mean(evaluation_seconds or [0]),
        "overhead_seconds": time.process_time() - start - sum(epoch_seconds) - sum(evaluation_seconds),
    }
    return {"point": point, "objective_values": values} | {key: round(float(timings[key]), 4) for key in timings}


if __name__ == "__main__":
    torch.set_num_threads(1)
    for task_name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            lines = map(json.dumps, record_curves(task_name, Path(temporary_directory)))
            get_curves_path(task_name).write_text("\n".join(lines) + "\n")
