"""The default network, likelihood and search space of each modality."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from vae.config.resnet_layout import MIN_LATENT_CHANNELS, compute_patch_grid
from vae.config.statistics import DatasetStatistics

# The search space for small grayscale images. It also applies if the data is unknown or the network is overridden.
BASE_SPACE = {
    "beta": {"low": 0.25, "high": 4, "log": True},
    "z_dim": [2, 4, 8, 16, 32, 64],
    "hidden": [128, 256, 512],
    "lr": {"low": 5e-4, "high": 1e-2, "log": True},
}
_FLAT_DATA_SPACE = {
    "beta": {"low": 0.4, "high": 1.5, "log": True},
    "z_dim": [8, 16, 32],
    "hidden": [64, 128],
    "lr": {"low": 3e-3, "high": 2e-2, "log": True},
}
_MIN_SATURATED_FRACTION_FOR_BERNOULLI = 0.5  # Fashion-MNIST has 0.61, and CIFAR-10 0.12
_MAX_PIXELS_FOR_MLP = 32 * 32
_MAX_TRAIN_COUNT_FOR_AUGMENTATION = 10_000  # exclusive
_CONTINUOUS_REASON = "the values are continuous measurements"


@dataclass(frozen=True)
class DataDefaults:
    """The defaults that depend on the data."""

    network: str
    z_dim: int
    likelihood: str
    nll_likelihood: str
    """Replaces `likelihood` if the objective is the NLL."""
    space: dict[str, Any]
    reasons: dict[str, str]
    """Why `network` and `likelihood` were selected, by setting name. Each is a clause that can follow "since"."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The defaults of other settings, by name."""


def _select_image_defaults(statistics: DatasetStatistics) -> DataDefaults:
    channels, height, width = statistics.shape
    if statistics.transform != "pixels":
        likelihoods, likelihood_reason = ("gaussian", "gaussian"), _CONTINUOUS_REASON
    elif channels > 1:
        likelihoods, likelihood_reason = ("gaussian", "logistic"), "the images are in color"
    else:
        is_nearly_binary = statistics.saturated_fraction > _MIN_SATURATED_FRACTION_FOR_BERNOULLI
        likelihoods = ("bernoulli", "bernoulli") if is_nearly_binary else ("gaussian", "logistic")
        likelihood_reason = f"{statistics.saturated_fraction:.0%} of the pixels are nearly black or white"
    reasons = {"likelihood": likelihood_reason}
    if channels == 1 and height * width <= _MAX_PIXELS_FOR_MLP:
        reasons["network"] = "the images are small and grayscale"
        return DataDefaults("mlp", 16, *likelihoods, BASE_SPACE, reasons)
    z_dim, space = _select_resnet_z_dim_and_space(statistics)
    if statistics.train_count < _MAX_TRAIN_COUNT_FOR_AUGMENTATION:
        space["augment"] = ["none", "shift"]  # with flips, the model would generate mirrored images
    reasons["network"] = f"the images have {channels * height * width:,} values each"
    return DataDefaults("resnet", z_dim, *likelihoods, space, reasons)


def _select_signal_or_volume_defaults(statistics: DatasetStatistics) -> DataDefaults:
    reasons = {"network": f"{statistics.modality}s have local structure", "likelihood": _CONTINUOUS_REASON}
    z_dim, space = _select_resnet_z_dim_and_space(statistics)
    # At the learning rates for images, an outlier of 30 standard deviations destabilizes training.
    space |= {"lr": {"low": 7e-4, "high": 7e-3, "log": True}}
    return DataDefaults("resnet", z_dim, "gaussian", "gaussian", space, reasons, {"lr": 2e-3, "hidden": 128})


def _select_resnet_z_dim_and_space(statistics: DatasetStatistics) -> tuple[int, dict[str, Any]]:
    z_dim = math.prod(compute_patch_grid(statistics.shape)) * MIN_LATENT_CHANNELS
    return z_dim, BASE_SPACE | {
        "z_dim": [z_dim // 4, z_dim // 2, z_dim, z_dim * 2],
        "hidden": [128, 256],
        "lr": {"low": 2e-3, "high": 1.5e-2, "log": True},
    }


def _select_vector_defaults(statistics: DatasetStatistics) -> DataDefaults:
    return _create_flat_data_defaults("gaussian", _CONTINUOUS_REASON, prior="mixture")


def _select_table_defaults(statistics: DatasetStatistics) -> DataDefaults:
    # Columns are conditionally independent given the latents. The latents must therefore encode all dependencies
    # between columns, which requires a low beta.
    defaults = _create_flat_data_defaults(
        "columns", "each column has its own type", prior="mixture", beta=0.5, double_batch_after=0
    )
    return replace(defaults, space=defaults.space | {"beta": {"low": 0.25, "high": 1, "log": True}})


def _select_counts_defaults(statistics: DatasetStatistics) -> DataDefaults:
    return _create_flat_data_defaults("negative_binomial", "the values are counts")


def _create_flat_data_defaults(likelihood: str, likelihood_reason: str, **settings: Any) -> DataDefaults:
    reasons = {"network": "the features have no spatial order", "likelihood": likelihood_reason}
    return DataDefaults("resmlp", 16, likelihood, likelihood, _FLAT_DATA_SPACE, reasons, {"hidden": 128} | settings)


MODALITY_DEFAULTS: dict[str, Callable[[DatasetStatistics], DataDefaults]] = {
    "image": _select_image_defaults,
    "vector": _select_vector_defaults,
    "signal": _select_signal_or_volume_defaults,
    "volume": _select_signal_or_volume_defaults,
    "table": _select_table_defaults,
    "counts": _select_counts_defaults,
}
