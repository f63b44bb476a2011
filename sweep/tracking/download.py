"""Download of a checkpoint from MLflow to a temporary file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweep.tracking.backend import (
    add_error_hint,
    create_client_environment,
    format_root_cause,
    get_external_registry_uri,
    prepare_existing_store,
)
from vae.errors import InputError, VaeError
from vae.support.patching import patch_environment


@contextmanager
def download_temporary_checkpoint(
    uri: str | None, sweep_name: str | None, workspace: Path
) -> Iterator[tuple[Path, str]]:
    """Download a checkpoint for the duration of the block, and yield its path and its resolved URI.

    If `uri` is None, use the best model of `sweep_name`. If that is None too, use the latest sweep.
    """
    with patch_environment(create_client_environment(max_retries=3)), tempfile.TemporaryDirectory() as directory:
        tracking_uri = prepare_existing_store(workspace)

        from mlflow import MlflowClient, MlflowException

        from sweep.tracking.registry import download_checkpoint, resolve_best_model_uri, resolve_workspace_model_uri

        try:
            client = MlflowClient(tracking_uri, get_external_registry_uri() or tracking_uri)
            if uri:
                uri = resolve_workspace_model_uri(client, uri, workspace)
            else:
                uri = resolve_best_model_uri(client, sweep_name)
            checkpoint_path = download_checkpoint(client, uri, directory)
        except (MlflowException, OSError) as error:
            is_missing = getattr(error, "error_code", "") in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")
            error_type = InputError if is_missing else VaeError
            cause = add_error_hint(format_root_cause(error), workspace)
            raise error_type(f"cannot get {uri or 'a model'} from MLflow: {cause}") from None
        yield checkpoint_path, uri
