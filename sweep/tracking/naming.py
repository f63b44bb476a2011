"""Naming and lookup of a sweep's experiment and registered model, in a store where other sweeps may share its name.

The first sweep gets the name NAME, and tags the experiment or model with its UID. A later sweep gets NAME-UID.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import unquote

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Experiment, Run, ViewType

from sweep.store.sweep import Sweep
from sweep.store.workspace import get_sweeps_directory
from sweep.tracking.backend import ARTIFACTS_DIRECTORY, DELETED_MARKER, UID_TAG, get_artifacts_uri, is_workspace_store
from sweep.tracking.pagination import search_all
from vae.errors import VaeError

MANAGED_TAG = "vae-sweep"
UID_SUFFIX_LENGTH = 6


def find_experiments(client: MlflowClient, uid: str) -> list[Experiment]:
    """Return the experiments that are tagged with `uid`.

    One that `sweep.delete` removed is excluded: a sweep that still has its UID is a copy of the deleted one.
    """
    experiments = search_all(client.search_experiments, ViewType.ALL, filter_string=f"tags.`{UID_TAG}` = '{uid}'")
    return [
        experiment
        for experiment in experiments
        if experiment.lifecycle_stage == "active" or not experiment.name.endswith(f"-{DELETED_MARKER}-{uid}")
    ]


def claim_experiment(client: MlflowClient, sweep: Sweep, uid: str) -> Experiment:
    """Return the experiment of `sweep`, after creating, restoring or tagging it with `uid` as needed."""
    experiments = find_experiments(client, uid)
    experiment = experiments[0] if experiments else _create_or_reuse_experiment(client, sweep, uid)
    if experiment.lifecycle_stage == "deleted":  # MLflow never releases a deleted experiment's name
        client.restore_experiment(experiment.experiment_id)
    if experiment.tags.get(UID_TAG) != uid:
        client.set_experiment_tag(experiment.experiment_id, UID_TAG, uid)
    return experiment


def _create_or_reuse_experiment(client: MlflowClient, sweep: Sweep, uid: str) -> Experiment:
    artifact_location = get_artifacts_uri(sweep) if client.tracking_uri.startswith("sqlite:") else None
    tags = {UID_TAG: uid, "mlflow.experimentKind": "custom_model_development"}  # otherwise the UI opens its GenAI view
    candidate_names = _get_candidate_names(sweep.name, uid)
    for name in candidate_names:
        if experiment := client.get_experiment_by_name(name):
            _release_name_of_renamed_sweep(client, experiment, sweep)
        try:
            return client.get_experiment(client.create_experiment(name, artifact_location, tags))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        experiment = client.get_experiment_by_name(name)
        if experiment and _can_reuse_experiment(client, experiment, sweep, uid):
            return experiment
    raise VaeError(f"the experiments {' and '.join(candidate_names)} belong to other sweeps. Rename this sweep.")


def _can_reuse_experiment(client: MlflowClient, experiment: Experiment, sweep: Sweep, uid: str) -> bool:
    location = experiment.artifact_location
    if location.startswith("file:") and location.endswith(f"/{ARTIFACTS_DIRECTORY}") and "/sweeps/" in location:
        if location != get_artifacts_uri(sweep):
            return False
        if is_workspace_store(client.tracking_uri, sweep):
            return True  # its previous owner had this directory, so it has been deleted
    if UID_TAG in experiment.tags:
        return bool(experiment.tags[UID_TAG] == uid)
    owner_uids = list_sweep_uids(client, experiment.experiment_id)
    return uid in owner_uids or not owner_uids


def _release_name_of_renamed_sweep(client: MlflowClient, experiment: Experiment, new_sweep: Sweep) -> None:
    """Rename `experiment` and its model if they belong to a renamed sweep in the workspace of `new_sweep`."""
    sweeps_uri_pattern = re.escape(get_sweeps_directory(new_sweep.workspace).as_uri())
    match = re.fullmatch(f"{sweeps_uri_pattern}/([^/]+)/{ARTIFACTS_DIRECTORY}", experiment.artifact_location)
    if match and (owner_name := unquote(match[1])) != new_sweep.name:
        with suppress(MlflowException):  # `new_sweep` then gets the name with a UID suffix
            client.rename_experiment(experiment.experiment_id, owner_name)
            model = client.get_registered_model(experiment.name)
            if MANAGED_TAG in model.tags and model.tags.get(UID_TAG) == experiment.tags.get(UID_TAG):
                client.rename_registered_model(experiment.name, owner_name)


def search_all_runs(client: MlflowClient, experiment_id: str, filter_string: str = "") -> list[Run]:
    """Return the runs of an experiment that match `filter_string`, including deleted runs."""
    return search_all(client.search_runs, [experiment_id], filter_string, ViewType.ALL)


def list_sweep_uids(client: MlflowClient, experiment_id: str) -> set[str]:
    """Return the UIDs of the sweeps that have a parent run in an experiment."""
    parent_runs = search_all_runs(client, experiment_id, "tags.`sweep.trial` = 'parent'")
    return {run.data.tags[UID_TAG] for run in parent_runs}


def find_registered_model_name(client: MlflowClient, uid: str) -> str | None:
    """Return the name of the registered model that is tagged with `uid`, or None."""
    models = search_all(client.search_registered_models, f"tags.`{UID_TAG}` = '{uid}'")
    return models[0].name if models else None


def claim_registered_model(
    client: MlflowClient, preferred_name: str, uid: str, predecessor_uids: Collection[str]
) -> str:
    """Return the name of the registered model that is tagged with `uid`, creating the model if needed.

    An existing model is reused if it has no owner, or if its owner is in `predecessor_uids`.
    """
    if name := find_registered_model_name(client, uid):
        return name
    tags = {MANAGED_TAG: "true", UID_TAG: uid}
    candidate_names = _get_candidate_names(preferred_name, uid)
    for name in candidate_names:
        try:
            client.create_registered_model(name, tags, description=f"The best VAE of the sweep {preferred_name}.")
            return name
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        model = client.get_registered_model(name)
        has_no_owner = UID_TAG not in model.tags and (MANAGED_TAG in model.tags or not model.latest_versions)
        if has_no_owner or model.tags.get(UID_TAG) in predecessor_uids:
            for key, value in tags.items():
                client.set_registered_model_tag(name, key, value)
            return name
    raise VaeError(f"the registered models {' and '.join(candidate_names)} have other owners. Rename one of them.")


def _get_candidate_names(name: str, uid: str) -> tuple[str, str]:
    return name, f"{name}-{uid[:UID_SUFFIX_LENGTH]}"
