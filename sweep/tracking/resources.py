"""A sweep's experiments, runs and model versions in one MLflow store, and their deletion."""

import re

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.entities.model_registry import ModelVersion

from sweep.store.sweep import Sweep
from sweep.tracking.artifacts import delete_managed_artifacts
from sweep.tracking.backend import DELETED_MARKER, UID_TAG, get_uid_for_store, is_workspace_store
from sweep.tracking.migrations import find_untagged_experiments, find_untagged_model
from sweep.tracking.naming import find_experiments, find_registered_model_name, search_all_runs
from sweep.tracking.pagination import search_all
from sweep.tracking.redaction import redact_secrets
from vae.support.formatting import format_count


class MlflowResources:
    """The resources of a sweep in one MLflow store. Runs are matched by the sweep's UID, never by its name.

    Attributes:
        managed_run_ids: The runs that the sweep created.
        user_run_ids: The other runs in the sweep's experiments.
        user_model_uris: The versions of other registered models whose source is a managed run.
        model_source_run_ids: The managed runs with a model version that reads their checkpoint directly.
    """

    def __init__(self, sweep: Sweep, tracking_uri: str, registry_uri: str | None) -> None:
        registry_uri = registry_uri or tracking_uri
        self._client = client = MlflowClient(tracking_uri, registry_uri)
        self._uid = get_uid_for_store(tracking_uri, sweep)
        self._store_name = "mlflow.db" if is_workspace_store(tracking_uri, sweep) else redact_secrets(tracking_uri)
        self._experiments = find_experiments(client, self._uid) + find_untagged_experiments(client, sweep.name)

        runs = [run for experiment in self._experiments for run in search_all_runs(client, experiment.experiment_id)]
        self._managed_runs = [run.info for run in runs if run.data.tags.get(UID_TAG) == self._uid]
        user_runs = [run.info for run in runs if run.data.tags.get(UID_TAG) != self._uid]
        self._active_user_runs = [run for run in user_runs if run.lifecycle_stage == "active"]
        self.managed_run_ids = {run.run_id for run in self._managed_runs}
        self.user_run_ids = {run.run_id for run in user_runs}

        # No search filter matches a version that was created without `run_id`.
        versions = search_all(client.search_model_versions, order_by=["creation_timestamp ASC"])
        self._versions = [version for version in versions if _get_source_run_id(version) in self.managed_run_ids]
        tagged_model_name = find_registered_model_name(client, get_uid_for_store(registry_uri, sweep))
        self._model_name = tagged_model_name or find_untagged_model(self._versions, sweep.name)
        self.user_model_uris = [
            f"models:/{version.name}/{version.version}"
            for version in self._versions
            if version.name != self._model_name
        ]
        # The versions that the sweep registers have a copy of their weights. A user's version may have none.
        self.model_source_run_ids = {
            _get_source_run_id(version)
            for version in self._versions
            if f"{_get_source_run_id(version)}/models/" not in str(version.source)
        }

    def __str__(self) -> str:
        summary = format_count(len(self._managed_runs), "run")
        if self._model_name:
            summary += f" and {format_count(len(self._versions), 'version')} of models:/{self._model_name}"
        summary += f", in {self._store_name}"
        if self._active_user_runs:
            summary += f"; the experiment is kept for {format_count(len(self._active_user_runs), 'other run')}"
        return summary

    def delete_all(self) -> None:
        """Delete the sweep's model versions, remote artifacts and runs, and its model and experiments if unused.

        A copy of the sweep has the same UID, so whatever remains is retagged or renamed to no longer match it.
        """
        client, released_uid = self._client, f"{DELETED_MARKER}-{self._uid}"
        for version in self._versions:
            client.delete_model_version(version.name, version.version)
        if self._model_name and client.get_registered_model(self._model_name).latest_versions:
            client.set_registered_model_tag(self._model_name, UID_TAG, released_uid)
        elif self._model_name:
            client.delete_registered_model(self._model_name)
        for run in self._managed_runs:
            if not run.artifact_uri.startswith("file:"):  # local artifacts are deleted with the sweep's directory
                delete_managed_artifacts(client, run.artifact_uri)
        for experiment in self._experiments:
            self._delete_experiment_or_managed_runs(experiment, released_uid)

    def _delete_experiment_or_managed_runs(self, experiment: Experiment, released_uid: str) -> None:
        """Delete `experiment`, or only the sweep's runs in it if it has active user runs."""
        client, experiment_id = self._client, experiment.experiment_id
        managed_runs = [run for run in self._managed_runs if run.experiment_id == experiment_id]
        is_claimed = UID_TAG in experiment.tags
        if any(run.experiment_id == experiment_id for run in self._active_user_runs):
            for run in managed_runs:
                if run.lifecycle_stage != "active":  # MLflow sets tags only on active runs
                    client.restore_run(run.run_id)
                client.set_tag(run.run_id, UID_TAG, released_uid, synchronous=True)
                client.delete_run(run.run_id)
            if is_claimed:
                client.set_experiment_tag(experiment_id, UID_TAG, released_uid)
        elif managed_runs or is_claimed:
            if experiment.lifecycle_stage != "active":
                client.restore_experiment(experiment_id)
            # MLflow never releases a deleted experiment's name.
            client.rename_experiment(experiment_id, f"{experiment.name}-{experiment_id}-{released_uid}")
            client.delete_experiment(experiment_id)


def _get_source_run_id(version: ModelVersion) -> str | None:
    """Return the ID of the run whose artifacts `version` reads."""
    match = re.search(r"^runs:/+([0-9a-f]{32})|/([0-9a-f]{32})/artifacts\b", str(version.source))
    return match[1] or match[2] if match else version.run_id
