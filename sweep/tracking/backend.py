"""Selection and maintenance of a workspace's MLflow store, and formatting of MLflow's errors.

The workspace store is the workspace's `mlflow.db`. An external store is one that MLFLOW_TRACKING_URI or
MLFLOW_REGISTRY_URI names. MLflow is imported only to create the workspace store.
"""

import os
import re
import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlparse

from filelock import FileLock

from sweep.store.ownership import is_copy
from sweep.store.sweep import Sweep
from sweep.store.workspace import get_sweeps_directory, list_sweep_directories, open_valid_sweeps
from sweep.tracking.redaction import redact_secrets
from vae.errors import InputError
from vae.support.files import atomic_write

ARTIFACTS_DIRECTORY = "artifacts"
CHECKPOINT_DIRECTORY = "checkpoint"  # relative to the artifact root of a trial's run
UID_TAG = "sweep.uid"
DELETED_MARKER = "deleted"  # the experiment name of a deleted sweep ends in -deleted-UID
_DATABASE_FILE = "mlflow.db"
# MLflow reads these at import.
MLFLOW_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # it starts nine processes that tracking does not use
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}
_SWEEP_EXPERIMENTS_QUERY = f"""
SELECT experiment_id, artifact_location, group_concat(DISTINCT tags.value)
FROM experiments JOIN runs USING (experiment_id) JOIN tags USING (run_uuid)
WHERE tags.key = '{UID_TAG}' AND artifact_location LIKE 'file:%/sweeps/%/{ARTIFACTS_DIRECTORY}'
AND NOT (experiments.lifecycle_stage = 'deleted' AND experiments.name LIKE '%-{DELETED_MARKER}-' || tags.value)
GROUP BY experiment_id
"""


def create_client_environment(max_retries: int = 0) -> dict[str, str]:
    """Return the environment for an MLflow client, with short timeouts unless the user has set others.

    By default MLflow retries for four minutes. A client that writes must not retry, because a slow server may apply
    both requests.
    """
    defaults = {
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": str(max_retries),
        "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "8",
    }
    overrides = {
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
        "MLFLOW_UV_AUTO_DETECT": "false",  # otherwise a model includes the workspace's uv.lock and its index passwords
    }
    return defaults | os.environ | MLFLOW_ENVIRONMENT | overrides


def get_external_tracking_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI, or None if it is unset or empty."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_external_registry_uri() -> str | None:
    """Return MLFLOW_REGISTRY_URI, or None if it is unset or empty."""
    return os.environ.get("MLFLOW_REGISTRY_URI") or None


def validate_tracking_uri() -> None:
    """Raise `InputError` if MLFLOW_TRACKING_URI names an unsupported store."""
    if re.match(r"databricks(-uc)?(:|$)", get_external_tracking_uri() or ""):
        raise InputError(
            "MLFLOW_TRACKING_URI names Databricks, which is not supported because sweep names are not valid "
            "experiment or model names there. Set it to another MLflow server, or unset it to track in the workspace."
        )


def get_uid_for_store(uri: str | None, sweep: Sweep) -> str:
    """Return the UID that identifies `sweep` in the store at `uri`. None means the workspace store."""
    return sweep.metadata.workspace_uid if uri is None or is_workspace_store(uri, sweep) else sweep.metadata.uid


def is_workspace_store(uri: str, sweep: Sweep) -> bool:
    """Return whether `uri` is the `mlflow.db` in the workspace of `sweep`."""
    return _parse_sqlite_path(uri) == sweep.workspace / _DATABASE_FILE


def _parse_sqlite_path(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///"):
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()


def is_server_busy(error_message: str) -> bool:
    """Return whether `error_message` reports HTTP 429 or 503, after which a later request may succeed."""
    return re.search(r"(too many|error code) (429|503)", error_message) is not None


def add_error_hint(error_message: str, workspace: Path, default_hint: str = "") -> str:
    """Return `error_message` followed by `default_hint`, or upgrade instructions if it reports a schema mismatch."""
    if "out-of-date database schema" not in error_message:
        return f"{error_message}\n{default_hint}".strip()
    uri = redact_secrets(get_external_tracking_uri() or _to_sqlite_uri(workspace / _DATABASE_FILE))
    return (
        "the database has the schema of another MLflow version.\n"
        f"If that version is older, back up the database, run `mlflow db upgrade {shlex.quote(uri)}`, and repeat "
        "this command. If it is newer, upgrade MLflow."
    )


def format_root_cause(error: BaseException) -> str:
    """Return the message of the root cause of `error` as one truncated line, with secrets redacted."""
    cause = error.__cause__ or error.__context__
    return format_root_cause(cause) if cause else redact_secrets(" ".join(str(error).split()))[:300]


def prepare_existing_store(workspace: Path) -> str:
    """Return the tracking URI as `prepare_store` does, but raise `InputError` instead of creating a store."""
    if not (get_external_tracking_uri() or find_workspace_store_uri(workspace)):
        raise InputError(f"{workspace / _DATABASE_FILE} does not exist. Set MLFLOW_TRACKING_URI to the MLflow server.")
    return prepare_store(workspace)


def find_workspace_store_uri(workspace: Path) -> str | None:
    """Return the URI of the workspace store, or None if it does not exist."""
    return _to_sqlite_uri(workspace / _DATABASE_FILE) if (workspace / _DATABASE_FILE).exists() else None


def prepare_store(workspace: Path) -> str:
    """Return the tracking URI, after creating the workspace store if needed and updating its artifact locations."""
    if external_uri := get_external_tracking_uri():
        update_artifact_locations(workspace)
        return external_uri
    database_path = workspace / _DATABASE_FILE
    with FileLock(get_sweeps_directory(workspace) / ".mlflow.lock"):
        if not database_path.exists():
            from mlflow import MlflowClient

            for partial_path in workspace.glob(f".partial-*-{_DATABASE_FILE}*"):
                partial_path.unlink()
            with atomic_write(database_path) as temporary_path:  # a kill during the schema migrations corrupts it
                MlflowClient(_to_sqlite_uri(temporary_path))
    update_artifact_locations(workspace)
    return _to_sqlite_uri(database_path)


def _to_sqlite_uri(database_path: Path) -> str:
    return f"sqlite:///{quote(str(database_path))}"


def update_artifact_locations(workspace: Path) -> None:
    """Update the artifact locations of moved or renamed sweeps in the workspace store and an external SQLite store.

    MLflow stores absolute artifact paths and has no API to change them, so this uses SQL.
    """
    workspace_database = workspace / _DATABASE_FILE
    sweeps, _ = open_valid_sweeps(list_sweep_directories(workspace))
    _update_locations_in_database(sweeps, workspace_database, None)
    external_uri = get_external_tracking_uri()
    external_database = _parse_sqlite_path(external_uri) if external_uri else None
    if external_database and external_database != workspace_database:
        original_sweeps = [sweep for sweep in sweeps if not is_copy(sweep)]
        _update_locations_in_database(original_sweeps, external_database, external_uri)


def _update_locations_in_database(sweeps: list[Sweep], database_path: Path, external_uri: str | None) -> None:
    # The store may be missing or read-only. If it is corrupt, MLflow reports that later.
    with (
        suppress(sqlite3.DatabaseError),
        closing(sqlite3.connect(f"{database_path.as_uri()}?mode=rw", timeout=60, uri=True)) as connection,
        connection,
    ):
        for experiment_id, old_location, joined_uids in connection.execute(_SWEEP_EXPERIMENTS_QUERY).fetchall():
            uids = joined_uids.split(",")
            locations = [get_artifacts_uri(sweep) for sweep in sweeps if get_uid_for_store(external_uri, sweep) in uids]
            old_directory = Path(unquote(urlparse(old_location).path)).parent
            sweeps_at_old_location, _ = open_valid_sweeps([old_directory] if external_uri else [])
            is_old_location_in_use = any(sweep.metadata.uid in uids for sweep in sweeps_at_old_location)
            if locations and old_location not in locations and not is_old_location_in_use:
                values = {"new": locations[0], "old": old_location, "id": experiment_id}
                connection.execute("UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id", values)
                connection.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) WHERE experiment_id = :id", values
                )


def get_artifacts_uri(sweep: Sweep) -> str:
    """Return the artifact location of the sweep's experiment in a SQLite store."""
    return (sweep.directory / ARTIFACTS_DIRECTORY).as_uri()
