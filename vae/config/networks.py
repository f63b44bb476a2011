"""The registry of built-in networks.

Each entry names a builder, `(settings, input_shape, output_shape) -> (encoder, decoder)`. The encoder maps inputs to
(N, 2 * z_dim): the posterior means, then the log variances. The decoder maps latents to the likelihood's parameters,
(N, *output_shape).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vae.config.optimizer_defaults import OptimizerDefaults
from vae.config.resnet_layout import GridShape, ResnetLayout
from vae.config.statistics import Shape

if TYPE_CHECKING:
    from vae.config.settings import Settings

# SOAP takes a full-size step in every direction, including those that a small batch estimates poorly. It diverges
# at batch sizes far below this.
_MIN_SOAP_BATCH_SIZE = 64
# The defaults of a custom network, between those of mlp and conv.
_UNTUNED_SOAP = OptimizerDefaults(lr=3e-3, batch_size=128, warmup_steps=30, min_batch_size=_MIN_SOAP_BATCH_SIZE)
_UNTUNED_ADAM = OptimizerDefaults(lr=1e-3, batch_size=128, warmup_steps=30)


@dataclass(frozen=True)
class Network:
    """The registry entry of a network."""

    builder_reference: str
    """The `module:function` of the builder, which is imported on demand."""
    soap: OptimizerDefaults = _UNTUNED_SOAP
    """The values of `auto` with `optimizer: soap`."""
    adam: OptimizerDefaults = _UNTUNED_ADAM
    """The values of `auto` with `optimizer: adam`."""
    estimate_parameter_count: Callable[["Settings", Shape], float] | None = None
    """Takes the settings and the input shape. If None, planning a sweep imports torch to count the parameters."""
    get_latent_grid: Callable[["Settings", Shape], GridShape] = lambda settings, shape: (1, 1)
    """Returns the height and width of the latent grid, which is flattened channel-major. A vector has (1, 1)."""
    is_convolutional: bool = False
    """Whether the network requires inputs with spatial axes."""
    has_patch_embedding: bool = False
    """If true, SOAP also preconditions the first layer, so that it learns the low-variance directions of a patch."""


def compute_mlp_width(settings: "Settings") -> int:
    """Return the width of the hidden layers of `mlp` and `resmlp`."""
    return max(settings.hidden, settings.z_dim if settings.widen else 0)


def compute_conv_dense_width(settings: "Settings") -> int:
    """Return the width of the dense layer in the encoder of `conv`."""
    return max(math.ceil(settings.hidden / 8), 2 * settings.z_dim if settings.widen else 0)


def _estimate_mlp_parameter_count(settings: "Settings", shape: Shape) -> float:
    width = compute_mlp_width(settings)
    return width * (2 * math.prod(shape) + 2 * (settings.depth - 1) * width + 3 * settings.z_dim)


def _estimate_resmlp_parameter_count(settings: "Settings", shape: Shape) -> float:
    width = compute_mlp_width(settings)
    return width * (2 * math.prod(shape) + 6 * settings.depth * width + 3 * settings.z_dim)


def _estimate_conv_parameter_count(settings: "Settings", shape: Shape) -> float:
    feature_count = math.prod(shape[1:]) * settings.hidden / (2 << len(shape))
    dense_width = compute_conv_dense_width(settings)
    conv_parameter_count = (settings.depth + 1) * 3.0 ** (len(shape) - 1) * settings.hidden**2 / 16
    return feature_count * (dense_width + settings.z_dim) + 2 * dense_width * settings.z_dim + conv_parameter_count


def _estimate_resnet_parameter_count(settings: "Settings", shape: Shape) -> float:
    layout = ResnetLayout.from_settings(settings, shape)
    axis_count = len(shape) - 1
    weights_per_channel_pair = (2 * 3.0**axis_count + 4) * settings.depth + 2 * 2.0**axis_count
    conv_parameter_count = len(layout.feature_map_shapes) * weights_per_channel_pair * layout.channels**2
    latent_patch_volume = math.prod(layout.feature_map_shapes[-1]) / math.prod(layout.latent_grid)
    return conv_parameter_count + layout.channels * (
        3 * layout.latent_channels * latent_patch_volume + 2 * shape[0] * math.pow(layout.patch_size, axis_count)
    )


# These values converged fastest among those tried on MNIST, and for resnet on CIFAR-10. resmlp reuses those of mlp.
_DENSE_SOAP = OptimizerDefaults(
    lr=6e-3, batch_size=500, warmup_steps=10, double_batch_after=300, min_batch_size=_MIN_SOAP_BATCH_SIZE
)
_DENSE_ADAM = OptimizerDefaults(lr=2e-3, batch_size=125, warmup_steps=10)
NETWORKS = {
    "mlp": Network(
        "vae.model.networks.mlp:build_mlp",
        soap=_DENSE_SOAP,
        adam=_DENSE_ADAM,
        estimate_parameter_count=_estimate_mlp_parameter_count,
    ),
    "conv": Network(
        "vae.model.networks.conv:build_conv",
        soap=OptimizerDefaults(lr=6e-3, batch_size=32, warmup_steps=50, min_batch_size=_MIN_SOAP_BATCH_SIZE),
        adam=OptimizerDefaults(lr=1e-3, batch_size=32, warmup_steps=50),
        estimate_parameter_count=_estimate_conv_parameter_count,
        is_convolutional=True,
    ),
    "resnet": Network(
        "vae.model.networks.resnet:build_resnet",
        soap=OptimizerDefaults(lr=8e-3, batch_size=64, warmup_steps=50, min_batch_size=32, min_steps_per_epoch=100),
        adam=OptimizerDefaults(lr=1e-3, batch_size=32, warmup_steps=50),
        estimate_parameter_count=_estimate_resnet_parameter_count,
        get_latent_grid=lambda settings, shape: ResnetLayout.from_settings(settings, shape).latent_grid_2d,
        is_convolutional=True,
        has_patch_embedding=True,
    ),
    "resmlp": Network(
        "vae.model.networks.resmlp:build_resmlp",
        soap=_DENSE_SOAP,
        adam=_DENSE_ADAM,
        estimate_parameter_count=_estimate_resmlp_parameter_count,
    ),
}
CUSTOM_NETWORK = Network(builder_reference="")


def get_network(settings: "Settings") -> Network:
    """Return the registry entry of `settings.network`, or `CUSTOM_NETWORK` if it is not a built-in network."""
    return NETWORKS.get(settings.network, CUSTOM_NETWORK)
