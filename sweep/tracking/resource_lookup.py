"""Lookup of a sweep's resources in all its MLflow stores. MLflow is imported only when they are opened."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sweep.store.ownership import has_duplicate_uid, is_copy, is_possible_copy
from sweep.store.sweep import Sweep
from sweep.tracking.backend import (
    add_error_hint,
    create_client_environment,
    find_workspace_store_uri,
    format_root_cause,
    get_external_registry_uri,
    get_external_tracking_uri,
    is_workspace_store,
    update_artifact_locations,
)
from vae.errors import VaeError
from vae.support.patching import patch_environment

if TYPE_CHECKING:
    from sweep.tracking.resources import MlflowResources


@contextmanager
def open_mlflow_resources(sweep: Sweep) -> Iterator[list["MlflowResources"]]:
    """Yield the resources of `sweep` in the workspace store and in the external store.

    A store is skipped if `sweep` may be a copy, and the resources there may belong to its original.

    Raises:
        VaeError: If an MLflow call fails, here or in the block.
    """
    update_artifact_locations(sweep.workspace)
    workspace_uri, external_uri = find_workspace_store_uri(sweep.workspace), get_external_tracking_uri()
    store_uris = []
    if workspace_uri and not (is_possible_copy(sweep) and has_duplicate_uid(sweep)):
        store_uris.append(workspace_uri)
    if external_uri and not is_workspace_store(external_uri, sweep) and not _may_share_external_store(sweep):
        store_uris.append(external_uri)
    with patch_environment(create_client_environment()):
        from mlflow import MlflowException

        from sweep.tracking.resources import MlflowResources

        active_uri = external_uri or workspace_uri
        registry_uri = None if is_copy(sweep) else get_external_registry_uri()
        try:
            yield [MlflowResources(sweep, uri, registry_uri if uri == active_uri else None) for uri in store_uris]
        except MlflowException as error:
            hint = "Repeat this command when MLflow is available."
            cause = add_error_hint(format_root_cause(error), sweep.workspace, hint)
            raise VaeError(f"cannot use MLflow, so the sweep database of {sweep.name} is kept: {cause}") from None


def _may_share_external_store(sweep: Sweep) -> bool:
    """Return whether another sweep may have the same UID as `sweep` in the external store."""
    return is_copy(sweep) or (is_possible_copy(sweep) and has_duplicate_uid(sweep, "uid"))
