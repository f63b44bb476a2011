"""The shapes of the feature maps and latents of `resnet`. A sweep's plan computes them without importing torch."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vae.config.statistics import Shape

if TYPE_CHECKING:
    from vae.config.settings import Settings

GridShape = tuple[int, ...]
MIN_LATENT_CHANNELS = 4
_MIN_GRID_POSITIONS = 9  # with fewer, `latents: auto` selects a vector
_MAX_SIDE_BEFORE_FLATTENING = 4


@dataclass(frozen=True)
class ResnetLayout:
    """The spatial shapes and channel counts of the residual network."""

    patch_size: int
    """The side length of the patches that the first layer embeds."""
    feature_map_shapes: list[GridShape]
    """The spatial shape of each stage. Each stage halves the sides of the previous one."""
    latent_grid: GridShape
    """The spatial shape of the latents. For a latent vector, every side is 1."""
    latent_channels: int
    """The number of latents at each position of `latent_grid`."""
    channels: int
    """The number of channels of every feature map."""

    @staticmethod
    def from_settings(settings: "Settings", shape: Shape) -> "ResnetLayout":
        """Compute the layout for inputs of `shape`, which is (channels, *spatial sides)."""
        z_dim, map_shapes = settings.z_dim, [compute_patch_grid(shape)]
        while math.prod(map_shapes[-1]) > max(1, z_dim // MIN_LATENT_CHANNELS):
            map_shapes.append(_downsample_shape(map_shapes[-1], 2))
        latent_grid = map_shapes[-1]
        is_grid_too_small = math.prod(latent_grid) < _MIN_GRID_POSITIONS
        if settings.latents == "vector" or (settings.latents == "auto" and is_grid_too_small):
            latent_grid, map_shapes = (1,) * len(latent_grid), map_shapes[:1]
            while max(map_shapes[-1]) > _MAX_SIDE_BEFORE_FLATTENING:
                map_shapes.append(_downsample_shape(map_shapes[-1], 2))
        channels = math.ceil(settings.hidden / 4)
        if settings.widen:
            channels = max(channels, math.ceil(2 * z_dim / math.prod(map_shapes[-1])))
        latent_channels = math.ceil(z_dim / math.prod(latent_grid))
        return ResnetLayout(select_patch_size(shape), map_shapes, latent_grid, latent_channels, channels)

    @property
    def latent_grid_2d(self) -> GridShape:
        """`latent_grid` as (height, width), with all axes except the last merged into the height."""
        return math.prod(self.latent_grid[:-1]), self.latent_grid[-1]


def select_patch_size(shape: Shape) -> int:
    """Return the side length of a patch for a signal, image or volume of `shape`."""
    longest_side = max(shape[1:])
    if len(shape) == 2:
        return 8 if longest_side <= 128 else 16 if longest_side <= 2048 else 64
    return 4 if longest_side <= 64 else 8


def compute_patch_grid(shape: Shape) -> GridShape:
    """Return the number of patches along each spatial axis of `shape`, which is the first feature map's shape."""
    return _downsample_shape(shape[1:], select_patch_size(shape))


def _downsample_shape(spatial_shape: GridShape, factor: int) -> GridShape:
    return tuple(math.ceil(side / factor) for side in spatial_shape)
