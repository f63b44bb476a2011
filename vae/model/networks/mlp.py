"""The `mlp` network: dense layers with ReLU activations."""

import math
from itertools import pairwise

from torch import nn

from vae.config.networks import compute_mlp_width
from vae.config.settings import Settings
from vae.data.modality import Shape
from vae.model.networks.layers import Linear, interleave_relus


def build_mlp(settings: Settings, input_shape: Shape, output_shape: Shape) -> tuple[nn.Module, nn.Module]:
    """Return an encoder and a decoder with `depth` hidden layers each."""

    def create_layers(in_features: int, out_features: int) -> list[nn.Module]:
        widths = [in_features, *[compute_mlp_width(settings)] * settings.depth, out_features]
        *hidden_layers, output_layer = (Linear(*pair) for pair in pairwise(widths))
        return [*interleave_relus(*hidden_layers), output_layer]

    encoder = nn.Sequential(nn.Flatten(), *create_layers(math.prod(input_shape), 2 * settings.z_dim))
    decoder = nn.Sequential(*create_layers(settings.z_dim, math.prod(output_shape)), nn.Unflatten(1, output_shape))
    return encoder, decoder
