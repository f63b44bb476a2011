"""The typed contents of the `facts` table of a sweep's database."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from vae.config.defaults import Defaults
from vae.data.preprocessing import PreprocessingConfig
from vae.evaluation.baseline_results import BaselineComparison, DistanceToClosestRecord

# The database key of each field whose name differs from it.
_STORED_KEYS = {
    "cache_key": "of",
    "directory_identity": "marks",
    "requested_name": "asked_name",
    "created_at": "created",
    "last_run_at": "last_run",
    "modality": "kind",
    "annotation_digests": "answers",
    "data_directory": "data_folder",
    "preprocessing": "conventions",
    "budget_spent_seconds": "budget_spent",
    "picked_trial_id": "picked",
    "deleted_checkpoints": "pruned",
    "has_leaderboard_view": "has_a_view",
    "registered_model_name": "registered_as",
}


class _StoredModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: _STORED_KEYS.get(name, name),
        validate_by_name=True,
        serialize_by_alias=True,
    )


class TestEvaluation(_StoredModel):
    """The scores of the best trial on the test split."""

    cache_key: list[int | str | None]
    """The value of `TrialResult.test_cache_key` when the scores were computed."""
    scores: dict[str, float]
    is_first: bool | None = None
    """Whether this was the sweep's first evaluation on the test split, or None if that is unknown."""


class BaselineEvaluation(_StoredModel):
    """The comparison of the best trial with a baseline."""

    cache_key: tuple[int, int]
    """The value of `TrialResult.baseline_cache_key` when the comparison was computed."""
    scores: BaselineComparison
    nearness: DistanceToClosestRecord | None = Field(default=None, exclude_if=lambda nearness: nearness is None)


class SweepMetadata(_StoredModel):
    """Everything that a sweep stores except its trials. A field with a default may be written after creation."""

    # Identity. See sweep/store/ownership.py.
    uid: str
    workspace_uid: str
    storage_uid: str
    directory_identity: list[int]
    """The result of `read_directory_identity`, which detects a copied sweep. Empty if none was recorded."""
    requested_name: str
    """The spec's `name`. The directory may have a numeric suffix."""

    # Provenance
    created_at: float
    last_run_at: float
    versions: dict[str, str]
    git_commit: str | None

    # Configuration
    spec: dict[str, Any]
    defaults: Defaults
    """The defaults of the version that created the sweep, so that all its trials use the same ones."""
    first_rung: int
    rungs: tuple[int, ...] = ()

    # Data
    modality: str
    item_shape: tuple[int, ...]
    data_fingerprint: str
    labels_fingerprint: str | None
    """None if it is unknown."""
    annotation_digests: dict[str, str]
    data_directory: str | None = None
    """The name of the prepared data's directory in the cache."""
    preprocessing: PreprocessingConfig | None = None

    # Progress and results
    budget_spent_seconds: float = 0
    picked_trial_id: str | None = None
    deleted_checkpoints: dict[str, int]
    """By trial id, the trial's epoch count when its checkpoints were deleted."""
    samplers: dict[str, tuple[int, int]] = {}
    """By trial id, the epoch of the model that has a learned sampler, and the sampler's training steps."""
    test: TestEvaluation | None = None
    baseline: BaselineEvaluation | None = None

    # MLflow
    experiment_id: str | None = None
    has_leaderboard_view: bool = False
    registered_model_name: str | None = None
