"""Registration of a sweep's best model in the MLflow Model Registry, and resolution of model URIs."""

import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

import vae
from sweep.store.sweep import Sweep
from sweep.store.trial import Trial
from sweep.store.trial_files import TrialFiles
from sweep.store.workspace import list_sweep_directories, open_valid_sweeps
from sweep.tracking.backend import (
    CHECKPOINT_DIRECTORY,
    UID_TAG,
    get_external_registry_uri,
    get_external_tracking_uri,
    get_uid_for_store,
)
from sweep.tracking.managed_artifacts import CHECKPOINT_ARTIFACT, MODELS_DIRECTORY
from sweep.tracking.naming import MANAGED_TAG, UID_SUFFIX_LENGTH, find_registered_model_name
from sweep.tracking.pagination import search_all
from sweep.tracking.requirements import list_requirements
from sweep.tracking.resume_note import format_resume_note
from vae.errors import InputError
from vae.evaluation.metrics import format_metric

BEST_ALIAS = "best"
_PACKAGED_CHECKPOINT = "model.safetensors"
_MODEL_URI_PATTERN = r"models:/([^/]+?)(?:@([\w-]+)|/(\d+|(?i:latest)))?"  # groups: name, alias, version


def register_best_model(client: MlflowClient, model_name: str, sweep: Sweep, trial: Trial, run_id: str) -> None:
    """Register the best checkpoint of `trial` as a version of `model_name`, unless it is one, and alias it `best`."""
    result = sweep.get_result(trial)
    epoch = result.best_epoch
    # Each version has its own path, so that older versions keep their weights.
    artifact_path = f"{MODELS_DIRECTORY}/{result.checkpoint_version}"
    source_uri = f"runs:/{run_id}/{artifact_path}"
    versions = search_all(client.search_model_versions, f"run_id = '{run_id}'")
    version = next((entry for entry in versions if (entry.name, entry.source) == (model_name, source_uri)), None)
    if version is None:
        with (
            tempfile.TemporaryDirectory() as directory,
            result.files.open_for_read(TrialFiles.get_model_filename(epoch)) as checkpoint_path,
        ):
            _save_pyfunc_model(sweep, trial, checkpoint_path, Path(directory))
            client.log_artifacts(run_id, f"{directory}/model", artifact_path)
        metric_name = result.primary_metric.name
        tags = {"trial": trial.id, "epoch": str(epoch), metric_name: format_metric(result.metrics[metric_name])}
        summary = f"Trial {trial.id} at epoch {epoch}, {metric_name} {tags[metric_name]}"
        description = "; ".join(filter(None, [summary, format_resume_note(result)]))
        version = client.create_model_version(
            model_name, source_uri, run_id, tags, description=f"{description}.", await_creation_for=0
        )
    client.set_registered_model_alias(model_name, BEST_ALIAS, version.version)


def _save_pyfunc_model(sweep: Sweep, trial: Trial, checkpoint_path: Path, directory: Path) -> None:
    """Write an MLflow model to `directory / "model"`, bundling the source of `vae` and of any custom network."""
    artifacts = {"checkpoint": str(shutil.copyfile(checkpoint_path, directory / _PACKAGED_CHECKPOINT))}
    if sweep.spec.custom_networks and sweep.code_directory.exists():
        artifacts["code"] = str(sweep.code_directory)
    column_types: dict[str, Any] = {"n": "long", "temperature": "double"}
    # MLflow's server rejects a null in a `long` column, and validates an `Array` column element by element.
    column_types |= dict.fromkeys(["seed", "label", "encode", "decode", "score"], AnyType())
    signature = ModelSignature(
        inputs=Schema([ColSpec(column_type, name, required=False) for name, column_type in column_types.items()]),
        outputs=Schema([ColSpec(AnyType())]),
    )
    mlflow.pyfunc.save_model(
        str(directory / "model"),
        python_model=str(Path(__file__).with_name("served_model.py")),
        artifacts=artifacts,
        model_config={"network": trial.params["network"]},
        code_paths=[str(Path(vae.__file__).parent)],
        signature=signature,
        pip_requirements=list_requirements(sweep),
    )
    _remove_local_paths(directory / "model" / "MLmodel")


def _remove_local_paths(mlmodel_path: Path) -> None:
    """Remove the source paths that MLflow records. They reveal the user's directories, and loading ignores them."""
    model = Model.load(mlmodel_path)
    flavor = model.flavors["python_function"]
    flavor["model_code_path"] = Path(flavor["model_code_path"]).name
    for artifact in flavor["artifacts"].values():
        artifact["uri"] = artifact["path"]
    model.save(mlmodel_path)


def resolve_best_model_uri(client: MlflowClient, sweep_name: str | None) -> str:
    """Return the URI of the best model of `sweep_name`, or of the latest sweep if that is None."""
    models = search_all(
        client.search_registered_models, f"tags.`{MANAGED_TAG}` = 'true'", 1000, ["last_updated_timestamp DESC"]
    )
    if sweep_name is None:
        if not models:
            raise InputError("no sweep was found in this workspace or in MLflow. Start one with `python -m sweep.run`.")
        return f"models:/{models[0].name}@{BEST_ALIAS}"
    matching_uris = [
        f"models:/{model.name}@{BEST_ALIAS}"
        for model in models
        if model.name in (sweep_name, f"{sweep_name}-{model.tags.get(UID_TAG, '')[:UID_SUFFIX_LENGTH]}")
    ]
    if len(matching_uris) > 1:
        raise InputError(
            f"MLflow has several sweeps named {sweep_name}. Set --model to one of: {', '.join(matching_uris)}"
        )
    return matching_uris[0] if matching_uris else f"models:/{sweep_name}@{BEST_ALIAS}"


def resolve_workspace_model_uri(client: MlflowClient, uri: str, workspace: Path) -> str:
    """Return `uri` with the name of a sweep in `workspace` replaced by the name of that sweep's registered model.

    Raises:
        InputError: If that sweep has no registered model, and the alias in `uri` points to another sweep's.
    """
    if not (match := re.fullmatch(_MODEL_URI_PATTERN, uri)):
        return uri
    name, alias, version_number = match.groups()
    sweeps, _ = open_valid_sweeps(path for path in list_sweep_directories(workspace) if path.name == name)
    if not sweeps:
        return uri
    uid = get_uid_for_store(get_external_registry_uri() or get_external_tracking_uri(), sweeps[0])
    if registered_name := find_registered_model_name(client, uid):
        return uri.replace(f"models:/{name}", f"models:/{registered_name}", 1)
    if not version_number:  # an explicit version is unambiguous
        version = client.get_model_version_by_alias(name, alias or BEST_ALIAS)
        if version.run_id not in {trial.run_id for trial in sweeps[0].read_trials()}:
            raise InputError(
                f"{uri} belongs to another sweep, not to {name} in this workspace. Run this sweep again to register "
                f"its model, or select the other model with models:/{name}/{version.version}"
            )
    return uri


def _resolve_source_uri(client: MlflowClient, uri: str) -> str:
    """Resolve a `models:/` URI to its artifact URI. This loops because a copied version's source is another version."""
    while match := re.fullmatch(_MODEL_URI_PATTERN, uri):
        name, alias, version_number = match.groups()
        if version_number and not version_number.isdecimal():  # "latest"
            versions = client.get_registered_model(name).latest_versions or []
            version_number = str(max((int(version.version) for version in versions), default=1))
        if version_number:
            uri = str(client.get_model_version(name, version_number).source)
        else:
            uri = str(client.get_model_version_by_alias(name, alias or BEST_ALIAS).source)
    return uri


def download_checkpoint(client: MlflowClient, uri: str, directory: str) -> Path:
    """Download the checkpoint at `uri` to `directory`, and return its path. The model's code is never downloaded."""
    source_uri = _resolve_source_uri(client, uri)
    if not (match := re.fullmatch(r"runs:/([^/]+)/?(.*?)/?", source_uri)):
        raise InputError(f"the model URI must be runs:/RUN_ID, models:/NAME@ALIAS or models:/NAME/VERSION, got {uri!r}")
    run_id, artifact_path = match.groups()
    if not artifact_path:
        run_id = client.get_run(run_id).data.tags.get("best_run_id", run_id)  # a parent run means its best trial
        artifact_path = CHECKPOINT_ARTIFACT
    elif artifact_path == CHECKPOINT_DIRECTORY:
        artifact_path = CHECKPOINT_ARTIFACT
    elif not artifact_path.endswith(".safetensors"):
        artifact_path = f"{artifact_path}/artifacts/{_PACKAGED_CHECKPOINT}"
    return Path(client.download_artifacts(run_id, artifact_path, directory))
