"""The registry of metrics that can rank a sweep's trials, keyed by the value of `objective`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal

from vae.config.likelihoods import LIKELIHOODS
from vae.errors import VaeError

if TYPE_CHECKING:
    from vae.config.settings import Settings
    from vae.data.dataset import Data
    from vae.inference.trained_model import Vae
    from vae.samplers.ppca import ProbabilisticPca

CUSTOM_METRIC_PARAMETERS = ("model", "data")

Requirement = Literal["a likelihood", "features", "labels", "factors", "anomalies", "seeds", "custom code"]


@dataclass(frozen=True)
class EvaluationContext:
    """The inputs of a metric function."""

    model: "Vae"
    data: "Data"
    validation_metrics: dict[str, float]
    """The metrics that `evaluate_elbo` has already computed for `model`."""
    extractor_path: Path | None = None
    """The weights of the feature extractor, for a metric that requires `features`."""
    peers: Sequence["Vae"] = ()
    """Models with the same settings and other seeds."""
    code_directory: Path | None = None
    """The directory from which a custom metric is imported."""
    pca: "ProbabilisticPca | None" = None
    """A baseline that downstream metrics evaluate instead of `model`, if it is set."""


@dataclass(frozen=True)
class Metric:
    """The registry entry of a metric."""

    name: str
    """The key in the sweep database and in MLflow."""
    label: str
    """The column header in tables."""
    description: str
    """A noun phrase that can follow "Ranked by"."""
    function_reference: str | None = None
    """A `module:function` that maps an `EvaluationContext` to a float. None if `evaluate_elbo` computes the metric."""
    goal: Literal["min", "max"] = "min"
    schedule: Literal["every epoch", "at rungs"] = "every epoch"
    """When the metric is evaluated. `at rungs` is for a metric that costs about as much as a training epoch."""
    requirement: Requirement | None = None
    """What the metric needs besides the model and the items.

    `features` is a feature extractor, which depends on the labels. `custom code` marks a custom metric.
    """
    is_in_nats: bool = True
    """If true, values are comparable only between trials with the same likelihood."""
    floor_metric: "Metric | None" = None
    """The value that a perfect model would get. It is evaluated together with this metric."""
    favored_beta: str | None = None
    """A phrase for the beta that optimizes this metric by construction, if there is one."""

    @staticmethod
    def from_reference(reference: str) -> "Metric":
        """Create the entry for the custom metric `module:function`."""
        function_name = reference.partition(":")[2]
        return Metric(
            name=f"val_{function_name}",
            label=function_name,
            description=reference,
            function_reference=reference,
            schedule="at rungs",
            requirement="custom code",
            is_in_nats=False,
        )

    @property
    def is_custom(self) -> bool:
        """Whether a user's function computes the metric."""
        return self.requirement == "custom code"

    @property
    def is_downstream(self) -> bool:
        """Whether the metric measures a downstream task, which a better fit to the data need not improve."""
        return self.is_custom or self.requirement in ("labels", "factors", "anomalies", "seeds")

    @property
    def is_disentanglement(self) -> bool:
        """Whether the metric measures disentanglement."""
        return self.requirement in ("factors", "seeds")

    @property
    def test_name(self) -> str | None:
        """The name on the test set of a built-in downstream metric, or None. User code never receives test items."""
        return self.name.replace("val_", "test_") if self.is_downstream and not self.is_custom else None

    def to_minimization(self, value: float) -> float:
        """Negate `value` if the goal is `max`, so that lower is better. The conversion is its own inverse."""
        return value if self.goal == "min" else -value

    def evaluate(self, context: EvaluationContext) -> dict[str, float]:
        """Return the values of this metric and of `floor_metric` by name, unless `evaluate_elbo` computes them.

        Raises:
            VaeError: If a value is not finite.
        """
        values = {
            metric.name: metric._compute_value(context)
            for metric in (self, self.floor_metric)
            if metric and metric.function_reference
        }
        for value in values.values():
            if not math.isfinite(value):
                display_name = self.function_reference if self.is_custom else self.label
                raise VaeError(f"the metric {display_name} returned {value}, expected a finite number")
        return values

    def _compute_value(self, context: EvaluationContext) -> float:
        if self.is_custom:
            evaluate_custom_metric = resolve_name("vae.evaluation.custom_metric:evaluate_custom_metric")
            return float(evaluate_custom_metric(self.function_reference, context))
        return float(resolve_name(str(self.function_reference))(context))


def has_true_likelihood(settings: "Settings", data: "Data") -> bool:
    """Return False for cross-entropy on non-binary pixels, whose bound is not an NLL. `settings` must be resolved."""
    return not LIKELIHOODS[settings.likelihood].is_binary or settings.binarise or data.is_binary


def format_metric(value: float | None) -> str:
    """Format a float with two decimals, or with three significant digits if it is below 1. None is empty."""
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    if 0 < abs(value) < 1:
        return f"{value:#.3g}"
    return f"{value:.2f}" if abs(value) < 1e6 else f"{value:.1e}"


NEG_ELBO = Metric(
    "val_neg_elbo", "-ELBO", "the negative ELBO at beta 1, regardless of the training beta", favored_beta="beta near 1"
)
RECON = Metric("val_recon", "recon", "the reconstruction loss", favored_beta="the smallest beta")
KL = Metric("val_kl", "KL", "the KL divergence (rate)")
ACTIVE_UNITS = Metric("active_units", "active", "the number of active latents", goal="max", is_in_nats=False)
BITS_PER_DIM = Metric("val_bits_per_dim", "bits/dim", "the negative ELBO in bits per dimension")
VALIDATION_METRICS = (NEG_ELBO, RECON, KL, ACTIVE_UNITS, BITS_PER_DIM)
BETA_LOSS = Metric(
    "val_beta_loss",
    "D+beta*R",
    "reconstruction loss + beta x KL, within each beta group",
    "vae.evaluation.validation:evaluate_beta_loss",
)

_create_downstream_metric = partial(Metric, goal="max", schedule="at rungs", is_in_nats=False)
METRICS = {
    "elbo": NEG_ELBO,
    "reconstruction": RECON,
    "nll": Metric(
        "val_nll",
        "NLL",
        "the importance-weighted estimate of -log p(x)",
        "vae.evaluation.nll:evaluate_nll",
        schedule="at rungs",
        requirement="a likelihood",
        favored_beta="beta near 1",
    ),
    "samples": Metric(
        "val_sample_distance",
        "distance",
        "the Frechet distance between generated and held-out items",
        "vae.evaluation.sample_distance:evaluate_sample_distance",
        schedule="at rungs",
        requirement="features",
        is_in_nats=False,
        floor_metric=Metric(
            "val_sample_floor", "floor", "real items", "vae.evaluation.sample_distance:evaluate_sample_floor"
        ),
    ),
    "mig": _create_downstream_metric(
        "val_mig",
        "MIG",
        "the mutual information gap",
        "vae.evaluation.disentanglement:evaluate_mig",
        requirement="factors",
    ),
    "dci": _create_downstream_metric(
        "val_dci",
        "DCI",
        "the DCI disentanglement score",
        "vae.evaluation.disentanglement:evaluate_dci",
        requirement="factors",
    ),
    "udr": _create_downstream_metric(
        "val_udr",
        "UDR",
        "the agreement of the latents across seeds (UDR)",
        "vae.evaluation.disentanglement:evaluate_udr",
        requirement="seeds",
    ),
    "probe": _create_downstream_metric(
        "val_probe",
        "probe",
        "the accuracy of a linear classifier on the latents",
        "vae.evaluation.downstream:evaluate_linear_probe",
        requirement="labels",
    ),
    "anomaly": _create_downstream_metric(
        "val_anomaly",
        "AUROC",
        "the AUROC of the -ELBO as an anomaly score",
        "vae.evaluation.downstream:evaluate_anomaly_auroc",
        requirement="anomalies",
    ),
}
