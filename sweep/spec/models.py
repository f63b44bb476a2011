"""The pydantic models of a spec: every key, with its type, default and description."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
)

from sweep.spec.objectives import MetricName, Objective, Ranking, get_ranking
from sweep.spec.space import Space
from sweep.spec.space_parser import parse_space
from vae.config.modality_defaults import BASE_SPACE
from vae.config.settings import Settings
from vae.data.options import PATH_OPTIONS, DataOptions, ValidationMode, resolve_path
from vae.evaluation.metrics import BITS_PER_DIM, VALIDATION_METRICS, Metric
from vae.support.fields import Auto, CaseInsensitive, FiniteFloat, FrozenConfig, Integer, Scalar
from vae.support.user_code import is_reference

MAX_TRIALS = MAX_EPOCHS = 100_000
DEFAULT_TRIAL_COUNT = 24
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def normalize_sweep_name(name: str) -> str:
    """Return `name` in NFC form. It must be valid for a directory, an MLflow experiment and a registered model."""
    name = unicodedata.normalize("NFC", name)
    if not (name.isprintable() and re.fullmatch(r"(?![-. ])[^/\\:%]+(?<! )", name)):
        raise ValueError(
            "must be printable and non-empty, must not contain / \\ : or %, "
            "and must not start with a dot, a dash or a space, or end with a space"
        )
    if len(name.encode()) > 200:
        raise ValueError("must be at most 200 bytes long")
    return name


def _normalize_storage(location: str, info: ValidationInfo) -> str:
    if "://" not in location:
        return resolve_path(location, info)
    if not re.fullmatch(r"s3://[\w.-]+(/[^?#]*)?", location):
        raise ValueError(
            "should be a directory or s3://BUCKET/PREFIX; "
            "set the credentials and the endpoint in the AWS environment variables"
        )
    return location.rstrip("/")


def _parse_duration_seconds(duration: Any) -> Any:
    if duration is None:
        return None
    part_pattern = r"(\d+(?:\.\d+)?) ?([smhd]) ?"
    if not re.fullmatch(f"(?:{part_pattern})+", str(duration)):
        raise ValueError("should be a duration with a unit, such as 90s, 30m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(part_pattern, duration))


SweepName = Annotated[str, AfterValidator(normalize_sweep_name)]
Duration = Annotated[
    float | None,
    BeforeValidator(_parse_duration_seconds),
    PlainSerializer(lambda seconds: None if seconds is None else f"{seconds:f}".rstrip("0").rstrip(".") + "s"),
]


class Asha(FrozenConfig):
    """Options of ASHA, the scheduler that stops weak trials early."""

    grace_epochs: Annotated[Integer, Field(ge=1)] | Auto = "auto"
    """The first rung: the epoch at which trials are first compared. `auto` waits for about 100 training steps."""
    reduction: Annotated[Integer, Field(ge=2)] = 3
    """The reduction factor. With 3, the best third of a rung is promoted to the next rung, at 3 times the epochs."""


class Resources(FrozenConfig):
    """The resources of each trial, and the cluster that provides them."""

    cpus: Annotated[FiniteFloat, Field(ge=0.01)] | Auto = "auto"
    """CPU cores per trial. `auto` is 1, and the last running trials also share the idle cores."""
    gpus: Annotated[FiniteFloat, Field(ge=0, le=1)] | Auto = "auto"
    """Fraction of a GPU per trial. `auto` runs up to 4 trials per GPU, or uses CPUs if there is no GPU."""
    concurrency: Annotated[Integer, Field(ge=1)] | Auto = "auto"
    """Maximum number of concurrent trials. `auto` is as many as the resources allow."""
    address: str | None = None
    """The Ray cluster to join (`auto` or `HOST:PORT`), or `local` to join none. Defaults to `RAY_ADDRESS`."""


class Confirm(FrozenConfig):
    """Options for retraining the best trials with new seeds."""

    top: Annotated[Integer, Field(ge=1, le=100)] = 3
    """Number of top trials to retrain."""
    seeds: Annotated[Integer, Field(ge=2, le=100)] = 3
    """Number of new seeds for each retrained trial."""


class Spec(FrozenConfig):
    """The definition of a sweep."""

    name: SweepName = "sweep"
    """Name of the sweep's directory, MLflow experiment and registered model. Defaults to the spec file's stem."""
    data: DataOptions = Field(default_factory=DataOptions)
    """The dataset: a source, or a mapping with `source` and options. Defaults to `mnist-5k`."""
    validation: Annotated[ValidationMode, CaseInsensitive] = "holdout"
    """`holdout` reserves the test split for the best trial. `test` validates on it, and trains on all other items."""
    objective: Annotated[Objective, PlainSerializer(Objective.serialize)] = Field(default_factory=Objective)
    """The metric that ranks the trials, or a mapping with `metric` and `goal`. Defaults to `elbo`."""
    metrics: tuple[MetricName, ...] = ()
    """Extra metrics to record for each trial's best checkpoint. They do not affect the ranking."""
    seeds: Annotated[Integer, Field(ge=1, le=100)] = 1
    """Number of seeds that each trial trains with. A trial is ranked by its mean score."""
    search: Annotated[Literal["tpe", "random", "grid"], CaseInsensitive] = "tpe"
    """The search algorithm. `grid` requires choices, or ranges with a step."""
    trials: Annotated[Integer, Field(ge=1, le=MAX_TRIALS)] | Auto = "auto"
    """Number of configurations to try. `auto` is 24, or every point under `search: grid`."""
    epochs: Annotated[Integer, Field(ge=1, le=MAX_EPOCHS)] = 27
    """Maximum number of epochs per trial."""
    time_limit: Duration = None
    """Pause the sweep after this duration, such as `30m`. Run the same command to resume it."""
    budget: Duration = None
    """Total duration of the sweep, including the final evaluation of the best trial. Replaces `trials` and `epochs`."""
    patience: Annotated[Integer, Field(ge=1)] | None = None
    """Start no new trials after this many consecutive trials without a better score."""
    seed: Annotated[Integer, Field(ge=0, lt=2**32)] = 0
    """Random seed of the search, and of every trial's initial weights, batch order and noise."""
    learn_from: Annotated[SweepName | None, Field(alias="from")] = None
    """An earlier sweep in this workspace, whose comparable trials warm-start the search."""
    space: Annotated[Space, PlainValidator(parse_space), PlainSerializer(Space.to_dict)] = Field(
        default_factory=lambda: parse_space(BASE_SPACE)
    )
    """Settings to fix or to search. By default, beta, z_dim, hidden and lr have ranges that depend on the data."""
    asha: Asha | None = Asha()
    """Options for stopping weak trials early. `false` trains every trial for all `epochs`."""
    confirm: Confirm | None = None
    """Retrain the top trials with new seeds, to test whether the best trial is significantly better."""
    sampler_steps: Annotated[Integer, Field(ge=0, le=10_000_000)] | Auto = "auto"
    """Training steps for the best trial's learned latent sampler. `auto` trains one only for more than 64 latents."""
    test_draws: Annotated[Integer, Field(ge=1, le=100_000)] | Auto = "auto"
    """Importance samples per test item for the best trial's NLL. `auto` is 50, or fewer for a large test split."""
    resources: Resources = Resources()
    """The CPUs and GPUs of each trial, and the cluster to run on."""
    storage: Annotated[str, AfterValidator(_normalize_storage)] | None = None
    """A directory or an `s3://` URI for the checkpoints. Defaults to the sweep's directory."""
    code: Annotated[str, AfterValidator(resolve_path)] | None = None
    """The directory with the modules of custom networks, losses and metrics. Defaults to the spec's directory."""

    @field_validator("asha", mode="before")
    @classmethod
    def _expand_asha_flag(cls, value: Any) -> Any:
        if value is None:
            raise ValueError("should be false, or a mapping with grace_epochs or reduction")
        if isinstance(value, bool | str):
            options_by_flag: dict[str, Any] = {"true": {}, "yes": {}, "on": {}, "false": None, "no": None, "off": None}
            return options_by_flag.get(str(value).lower(), value)
        return value

    @field_validator("data", mode="before")
    @classmethod
    def _expand_data_shorthand(cls, value: Any) -> Any:
        return {"source": os.fspath(value)} if isinstance(value, str | os.PathLike) else value

    @field_validator("objective", mode="before")
    @classmethod
    def _expand_objective_shorthand(cls, value: Any) -> Any:
        return {"metric": value} if isinstance(value, str) else value

    @field_validator("metrics", mode="before")
    @classmethod
    def _split_metric_names(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value or []

    @property
    def ranking(self) -> Ranking:
        """The rule by which the objective orders trials."""
        return self.objective.ranking

    @property
    def metric(self) -> Metric:
        """The objective's metric."""
        return self.ranking.metric

    @property
    def extra_metrics(self) -> tuple[Metric, ...]:
        """The metrics that `metrics` names, without duplicates or the objective."""
        return tuple(get_ranking(name).metric for name in dict.fromkeys(self.metrics) if name != str(self.objective))

    def get_leaderboard_metrics(self, scores: Iterable[Mapping[str, float]] = ()) -> list[Metric]:
        """Return the leaderboard's metrics, the objective first. Bits/dim is included only if `scores` have it."""
        has_bits_per_dim = any(BITS_PER_DIM.name in metrics for metrics in scores)
        default_metrics = (metric for metric in VALIDATION_METRICS if has_bits_per_dim or metric != BITS_PER_DIM)
        return list({metric.name: metric for metric in (self.metric, *self.extra_metrics, *default_metrics)}.values())

    @property
    def metric_requirements(self) -> set[str]:
        """The `Metric.requirement` values of the objective and the extra metrics."""
        return {metric.requirement for metric in (self.metric, *self.extra_metrics) if metric.requirement}

    @property
    def group_keys(self) -> tuple[Scalar, ...]:
        """The beta of each beta group, in ascending order. It is empty unless the objective is a frontier."""
        name = self.ranking.group_by
        return tuple(sorted(self.space.get_values(name))) if name else ()

    @property
    def custom_networks(self) -> list[str]:
        """The `module:function` reference of each custom network in the space."""
        return sorted(filter(is_reference, self.space.get_values("network")))

    @property
    def function_references(self) -> list[str]:
        """The `module:function` reference of each custom network, loss and metric."""
        get_values = self.space.get_values
        names = {*get_values("network"), *get_values("loss"), self.objective.metric, *self.metrics}
        return sorted(filter(is_reference, names))

    @property
    def data_options(self) -> DataOptions:
        """The `data` options, with a test split by default if the objective is a downstream task."""
        if self.data.test_share == "auto" and self.metric.is_downstream:
            return self.data.model_copy(update={"test_share": self.data.validation_share})
        return self.data

    @property
    def trial_count(self) -> int:
        """The number of trials to run, which is at most the size of the space."""
        default_count = self.space.size if self.search == "grid" else DEFAULT_TRIAL_COUNT
        return int(min(default_count if self.trials == "auto" else self.trials, self.space.size))

    def to_dict(self, directory: Path, workspace: Path) -> dict[str, Any]:
        """Return a mapping that `parse_spec` converts back to this spec.

        Paths inside `workspace` are made relative to `directory`, so they stay valid if the workspace is moved.
        """

        def to_portable_path(path: str) -> str:
            return f"./{os.path.relpath(path, directory)}" if Path(path).is_relative_to(workspace) else path

        data = self.data.model_dump(mode="json", exclude_defaults=True)
        data |= {key: to_portable_path(path) for key in PATH_OPTIONS if (path := getattr(self.data, key))}
        values = self.model_dump(exclude_none=True) | {
            "metrics": list(self.metrics) or None,
            "data": data if len(data) > 1 else data["source"],
            "asha": self.asha.model_dump() if self.asha else False,
            "code": to_portable_path(self.code) if self.code and self.function_references else None,
            "storage": self.storage and to_portable_path(self.storage),
        }
        return {key: value for key, value in values.items() if value is not None}

    def to_stored_dict(self, workspace: Path) -> dict[str, Any]:
        """Return `to_dict` with every data option explicit, so that new defaults cannot change how data is read."""
        values = self.to_dict(workspace, workspace)
        explicit_options = values["data"] if isinstance(values["data"], dict) else {"source": values["data"]}
        return values | {"data": self.data.model_dump(mode="json") | explicit_options}

    def to_identity_dict(self, defaults: Mapping[str, Scalar]) -> dict[str, Any]:
        """Return the values that start a new sweep if they change, by dotted key.

        The data and the custom code are excluded, because they are compared by content.
        """
        values = self.model_dump(
            include={"validation", "objective", "search", "seed", "seeds", "learn_from", "asha", "storage"}
        ) | {"metrics": sorted(metric.name for metric in self.extra_metrics)}
        space = self.with_space_defaults(Settings().to_params() | dict(defaults)).space
        return values | {f"space.{key}": value for key, value in space.to_dict().items()}

    def with_space_defaults(self, defaults: Mapping[str, Scalar]) -> "Spec":
        """Return a copy whose space fixes each of `defaults` wherever it does not mention that setting."""
        space = self.space
        for name, value in defaults.items():
            space = space.with_default(name, value)
        return self.model_copy(update={"space": space})
