"""The `resnet` network: residual convolutional blocks, with a latent grid or a latent vector.

The first layer is a patch embedding, since convolutions at full resolution are slow on a CPU. The skip path around the
blocks is linear, so at initialization the network is a linear autoencoder that can represent PCA.
"""

import math
from typing import override

import torch
from torch import Tensor, nn

from vae.config.resnet_layout import GridShape, ResnetLayout
from vae.config.settings import Settings
from vae.data.modality import Shape
from vae.model.networks.layers import Linear, create_convolution, get_channels_last_format, zero_parameters

_INITIAL_LOGVAR = -4.0  # at 0, posterior noise dominates the latents for fine detail, and many stay inactive


def build_resnet(settings: Settings, input_shape: Shape, output_shape: Shape) -> tuple[nn.Module, nn.Module]:
    """Return an encoder and a mirrored decoder, with `depth` residual blocks at each resolution."""
    layout = ResnetLayout.from_settings(settings, input_shape)
    channels, axis_count = layout.channels, len(layout.latent_grid)
    input_patch, downsampling_patch, unit_patch = ((side,) * axis_count for side in (layout.patch_size, 2, 1))
    last_map_shape = layout.feature_map_shapes[-1]
    # A latent vector is projected from the whole last feature map, and a latent grid from each position.
    latent_patch = last_map_shape if layout.latent_grid == unit_patch else unit_patch

    def create_blocks() -> list[nn.Module]:
        return [_GatedResidualBlock(channels, axis_count) for _ in range(settings.depth)]

    encoder = [PatchEmbedding(input_shape[0], channels, input_patch), *create_blocks()]
    decoder = [*create_blocks(), PatchExpansion(channels, output_shape[0], input_patch, input_shape[1:])]
    for map_shape in layout.feature_map_shapes[:-1]:
        encoder = [*encoder, PatchEmbedding(channels, channels, downsampling_patch), *create_blocks()]
        decoder = [*create_blocks(), PatchExpansion(channels, channels, downsampling_patch, map_shape), *decoder]
    to_posterior = PatchEmbedding(channels, 2 * layout.latent_channels, latent_patch)
    nn.init.constant_(to_posterior.linear.bias[layout.latent_channels :], _INITIAL_LOGVAR)
    from_latents = PatchExpansion(layout.latent_channels, channels, latent_patch, last_map_shape)
    return (
        nn.Sequential(*encoder, to_posterior, GridToVector(settings.z_dim)),
        nn.Sequential(VectorToGrid(layout.latent_grid), from_latents, *decoder),
    )


class _GatedResidualBlock(nn.Module):
    """A residual block whose features are gated by their absolute values. It is the identity at initialization.

    The gate can adapt to local contrast, and on photographs it converges several times faster than a SiLU.

    Attributes:
        filters: The spatial convolution.
        gate: The pointwise convolution from the absolute features to the gate logits.
        mixing: The pointwise output projection.
    """

    def __init__(self, channels: int, axis_count: int) -> None:
        super().__init__()
        self.filters = create_convolution(axis_count, channels, channels, 3, padding=1)
        self.gate = create_convolution(axis_count, channels, channels, 1)
        self.mixing = zero_parameters(create_convolution(axis_count, channels, channels, 1))
        self.to(memory_format=get_channels_last_format(axis_count))

    @override
    def forward(self, x: Tensor) -> Tensor:
        features = self.filters(x)
        residual: Tensor = self.mixing(features * self.gate(features.abs()).sigmoid())
        return x + residual


class PatchEmbedding(nn.Module):
    """A linear map of each non-overlapping patch to one position. Incomplete patches are padded with zeros."""

    def __init__(self, in_channels: int, out_channels: int, patch_shape: GridShape) -> None:
        super().__init__()
        self.patch_shape = patch_shape
        self.linear = Linear(in_channels * math.prod(patch_shape), out_channels)

    @override
    def forward(self, x: Tensor) -> Tensor:
        axis_count = len(self.patch_shape)
        paddings = [-side % patch_side for side, patch_side in zip(x.shape[2:], self.patch_shape, strict=True)]
        if any(paddings):
            x = nn.functional.pad(x, [amount for padding in reversed(paddings) for amount in (0, padding)])
        for axis in reversed(range(axis_count)):
            x = x.unflatten(2 + axis, (-1, self.patch_shape[axis]))
        patches = x.permute(0, *range(2, x.dim(), 2), *range(3, x.dim(), 2), 1)  # (N, *grid, *patch, C)
        embeddings: Tensor = self.linear(patches.flatten(1 + axis_count))  # (N, *grid, C)
        return embeddings.movedim(-1, 1)


class PatchExpansion(nn.Module):
    """A linear map of each position to a patch. The tiled patches are cropped to the spatial shape `output_size`."""

    def __init__(self, in_channels: int, out_channels: int, patch_shape: GridShape, output_size: GridShape) -> None:
        super().__init__()
        self.patch_shape, self.output_size = patch_shape, output_size
        self.linear = Linear(in_channels, out_channels * math.prod(patch_shape))

    @override
    def forward(self, x: Tensor) -> Tensor:
        axis_count = len(self.patch_shape)
        patches: Tensor = self.linear(x.movedim(1, -1)).unflatten(-1, (*self.patch_shape, -1))  # (N, *grid, *patch, C)
        interleaved_axes = (1 + axis + offset for axis in range(axis_count) for offset in (0, axis_count))
        padded_size = (side * patch_side for side, patch_side in zip(x.shape[2:], self.patch_shape, strict=True))
        tiled = patches.permute(0, *interleaved_axes, -1).reshape(-1, *padded_size, patches.shape[-1])
        return tiled.movedim(-1, 1)[:, :, *(slice(side) for side in self.output_size)]


class GridToVector(nn.Module):
    """A layer that flattens the means and the log variances channel-major, and truncates each to `z_dim` values."""

    def __init__(self, z_dim: int) -> None:
        super().__init__()
        self.z_dim = z_dim

    @override
    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x.flatten(1), 1, (2, -1))[:, :, : self.z_dim].flatten(1)  # (N, 2 * z_dim)


class VectorToGrid(nn.Module):
    """A layer that reshapes latents (N, z_dim) to (N, C, *grid). An incomplete last channel is padded with zeros."""

    def __init__(self, grid: GridShape) -> None:
        super().__init__()
        self.grid = grid

    @override
    def forward(self, z: Tensor) -> Tensor:
        padded = nn.functional.pad(z, (0, -z.shape[1] % math.prod(self.grid)))
        memory_format = get_channels_last_format(len(self.grid))
        return torch.unflatten(padded, 1, (-1, *self.grid)).contiguous(memory_format=memory_format)
