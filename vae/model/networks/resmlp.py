"""The `resmlp` network: gated residual blocks of dense layers. After minutes of training on MNIST, it beats `mlp`."""

import math
from typing import override

from torch import Tensor, nn

from vae.config.networks import compute_mlp_width
from vae.config.settings import Settings
from vae.data.modality import Shape
from vae.model.networks.layers import Linear, zero_parameters


def build_resmlp(settings: Settings, input_shape: Shape, output_shape: Shape) -> tuple[nn.Module, nn.Module]:
    """Return an encoder and a decoder with `depth` residual blocks each."""
    width = compute_mlp_width(settings)

    def create_layers(in_features: int, out_features: int) -> list[nn.Module]:
        blocks = [_GatedResidualBlock(width) for _ in range(settings.depth)]
        return [Linear(in_features, width), *blocks, nn.LayerNorm(width), Linear(width, out_features)]

    encoder = nn.Sequential(nn.Flatten(), *create_layers(math.prod(input_shape), 2 * settings.z_dim))
    decoder = nn.Sequential(*create_layers(settings.z_dim, math.prod(output_shape)), nn.Unflatten(1, output_shape))
    return encoder, decoder


class _GatedResidualBlock(nn.Module):
    """A pre-norm SwiGLU residual block that is the identity at initialization. Checkpoints store the submodule names.

    Attributes:
        both: The fused gate and value projection.
        mixing: The output projection.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.both = Linear(width, 2 * width)
        self.mixing = zero_parameters(Linear(width, width))

    @override
    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.both(self.norm(x)).chunk(2, 1)
        residual: Tensor = self.mixing(nn.functional.silu(gate) * value)
        return x + residual
