"""Logging and deletion of run artifacts. On a local artifact store they are hard links, and use no disk space."""

import shutil
import tempfile
from pathlib import Path
from urllib.parse import unquote, urlparse

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from sweep.tracking.backend import CHECKPOINT_DIRECTORY
from sweep.tracking.managed_artifacts import MODELS_DIRECTORY, is_managed_artifact
from vae.support.files import atomic_write


def log_artifacts(
    client: MlflowClient, run_id: str, artifact_uri: str, files: dict[str, Path], texts: dict[str, str]
) -> None:
    """Log `files` and `texts`, both keyed by artifact path, to the run whose artifact root is `artifact_uri`."""
    if artifact_uri.startswith("file:"):
        _write_artifacts(Path(unquote(urlparse(artifact_uri).path)), files, texts)
    elif files:
        with tempfile.TemporaryDirectory() as staging_directory:  # MLflow cannot rename a file while uploading it
            _write_artifacts(Path(staging_directory), files, texts)
            client.log_artifacts(run_id, staging_directory)


def delete_managed_artifacts(client: MlflowClient, artifact_uri: str, directory: str | None = None) -> None:
    """Delete the artifacts that the sweep logged under `artifact_uri`, or only those in `directory`."""
    repository = get_artifact_repository(artifact_uri, client.tracking_uri)  # the client cannot delete artifacts
    for artifact in repository.list_artifacts(directory):
        if is_managed_artifact(artifact.path):
            repository.delete_artifacts(artifact.path)
        elif artifact.path in (CHECKPOINT_DIRECTORY, MODELS_DIRECTORY):
            delete_managed_artifacts(client, artifact_uri, artifact.path)


def _write_artifacts(directory: Path, files: dict[str, Path], texts: dict[str, str]) -> None:
    """Write `texts` and link `files` into `directory`. A hard link is safe: neither path is modified in place."""
    for artifact_path, text in texts.items():
        with atomic_write(directory / artifact_path) as temporary_path:
            temporary_path.write_text(text)
    for artifact_path, source_path in files.items():
        with source_path.open("rb") as source, atomic_write(directory / artifact_path) as temporary_path:
            try:
                temporary_path.hardlink_to(source_path)
            except OSError:  # a different file system, or one without hard links
                with temporary_path.open("wb") as destination:
                    shutil.copyfileobj(source, destination)
