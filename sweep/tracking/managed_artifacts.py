"""The managed artifacts: those that a sweep logs to its runs, as opposed to the user's. MLflow is not imported."""

import re
from collections.abc import Collection
from pathlib import Path

from sweep.store.disk_usage import iter_files
from sweep.store.sweep import Sweep
from sweep.store.trial_files import RECONSTRUCTIONS_FILE, SAMPLES_FILE, STATE_FILE
from sweep.tracking.backend import ARTIFACTS_DIRECTORY, CHECKPOINT_DIRECTORY
from vae.support.files import strip_partial_prefix

CHECKPOINT_ARTIFACT = f"{CHECKPOINT_DIRECTORY}/model.safetensors"
STATE_ARTIFACT = f"{CHECKPOINT_DIRECTORY}/{STATE_FILE}"
MODELS_DIRECTORY = "models"
_MODEL_ARTIFACT_PATTERN = rf"{MODELS_DIRECTORY}/epoch-\d+(-sampler-\d+)?(/.*)?"
# The first artifact that is logged to the run of a trial, to that of a failed trial, and to the parent run.
_IDENTIFYING_ARTIFACTS = ("kl_by_latent.json", "traceback.txt", "spec.yaml")
_MANAGED_ARTIFACTS = (
    *_IDENTIFYING_ARTIFACTS,
    CHECKPOINT_ARTIFACT,
    STATE_ARTIFACT,
    SAMPLES_FILE,
    RECONSTRUCTIONS_FILE,
    "report.html",
    "best.yaml",
)


def is_managed_artifact(path: str) -> bool:
    """Return whether `path`, relative to a run's artifact root, is a managed artifact or a partial write of one."""
    final_path = Path(path).with_name(strip_partial_prefix(Path(path).name)).as_posix()
    return final_path in _MANAGED_ARTIFACTS or re.fullmatch(_MODEL_ARTIFACT_PATTERN, path) is not None


def get_artifact_root(sweep: Sweep, run_id: str) -> Path:
    """Return the directory in which a SQLite store keeps the artifacts of `run_id`."""
    return sweep.directory / ARTIFACTS_DIRECTORY / run_id / "artifacts"


def list_managed_artifact_roots(
    sweep: Sweep, known_run_ids: Collection[str | None], user_run_ids: Collection[str]
) -> list[Path]:
    """Return the artifact roots of the runs that the sweep created in its directory, excluding `user_run_ids`.

    A run that belongs to an earlier store, or to the original of a copied sweep, is not in `known_run_ids`. It is
    identified by its artifacts.
    """
    return [
        root
        for root in sweep.directory.glob(f"{ARTIFACTS_DIRECTORY}/{'[0-9a-f]' * 32}/artifacts")
        if root.parent.name not in user_run_ids
        and (root.parent.name in known_run_ids or any((root / name).exists() for name in _IDENTIFYING_ARTIFACTS))
    ]


def list_managed_artifacts(artifact_root: Path) -> list[Path]:
    """Return the paths of the managed artifacts under `artifact_root`."""
    paths = (path for path, _ in iter_files(artifact_root))
    return [path for path in paths if is_managed_artifact(path.relative_to(artifact_root).as_posix())]
