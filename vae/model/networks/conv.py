"""The `conv` network: a plain convolutional encoder and decoder."""

import math

from torch import nn

from vae.config.networks import compute_conv_dense_width
from vae.config.settings import Settings
from vae.data.modality import Shape
from vae.model.networks.layers import Linear, Permute, create_convolution, get_channels_last_format, interleave_relus


def build_conv(settings: Settings, input_shape: Shape, output_shape: Shape) -> tuple[nn.Module, nn.Module]:
    """Return an encoder with one strided convolution, and a decoder with one transposed convolution."""
    input_channels, *sides = input_shape
    axis_count = len(sides)
    outer_channels, inner_channels = math.ceil(settings.hidden / 8), math.ceil(settings.hidden / 4)
    feature_shape = (*(math.ceil(side / 2) for side in sides), inner_channels)  # channels last
    dense_width = compute_conv_dense_width(settings)
    encoder = nn.Sequential(
        *interleave_relus(
            create_convolution(axis_count, input_channels, outer_channels, 3, padding=1),
            create_convolution(axis_count, outer_channels, inner_channels, 3, stride=2, padding=1),
            *(
                create_convolution(axis_count, inner_channels, inner_channels, 3, padding=1)
                for _ in range(settings.depth)
            ),
        ),
        Permute(0, *range(2, axis_count + 2), 1),
        nn.Flatten(),
        *interleave_relus(Linear(math.prod(feature_shape), dense_width)),
        Linear(dense_width, 2 * settings.z_dim),
    )
    output_padding = tuple(1 - side % 2 for side in sides)
    decoder = nn.Sequential(
        *interleave_relus(Linear(settings.z_dim, math.prod(feature_shape))),
        nn.Unflatten(1, feature_shape),
        Permute(0, axis_count + 1, *range(1, axis_count + 1)),
        *interleave_relus(
            create_convolution(
                axis_count,
                inner_channels,
                outer_channels,
                3,
                transposed=True,
                stride=2,
                padding=1,
                output_padding=output_padding,
            )
        ),
        create_convolution(axis_count, outer_channels, output_shape[0], 3, padding=1),
    )
    for network in (encoder, decoder):
        # With PyTorch's default initialization, the signal vanishes over this many layers and the posterior collapses.
        for layer in network[:-1]:
            if (weight := dict(layer.named_parameters()).get("weight")) is not None:
                nn.init.kaiming_uniform_(weight, nonlinearity="relu")
        network.to(memory_format=get_channels_last_format(axis_count))
    return encoder, decoder
