"""Lookup of the MLflow resources of version 0.1.0, which tagged a sweep's runs, but not its experiment or model."""

from collections.abc import Iterable

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.entities.model_registry import ModelVersion

from sweep.tracking.backend import UID_TAG


def find_untagged_experiments(client: MlflowClient, sweep_name: str) -> list[Experiment]:
    """Return the experiment named `sweep_name` if no sweep has tagged it, or else an empty list."""
    experiment = client.get_experiment_by_name(sweep_name)
    return [experiment] if experiment and UID_TAG not in experiment.tags else []


def find_untagged_model(versions: Iterable[ModelVersion], sweep_name: str) -> str | None:
    """Return `sweep_name` if one of the sweep's model `versions` is registered under it."""
    return sweep_name if any(version.name == sweep_name for version in versions) else None
