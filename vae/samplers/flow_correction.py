"""The network that predicts the residual velocity of a `FlowSampler`.

It is convolutional for a latent grid, and dense for a latent vector. Checkpoints store the names of its submodules and
parameters.
"""

import math

import torch
from torch import Tensor, nn

from vae.config.resnet_layout import GridShape
from vae.model.networks.layers import Linear, zero_parameters
from vae.model.networks.resnet import VectorToGrid
from vae.support.randomness import temporary_seed

_BLOCK_COUNT, _TIME_FREQUENCY_COUNT = 5, 8
_GRID_CHANNELS_AND_KERNEL_SIZE, _VECTOR_CHANNELS_AND_KERNEL_SIZE = (64, 3), (256, 1)


class FlowCorrection(nn.Module):
    """A time-conditioned residual network whose output is zero at initialization.

    Attributes:
        first: The input projection.
        places: The positional embedding. It is flat, so that SOAP does not treat it as a weight matrix.
        times: The projection of the sinusoidal time features to one embedding per block.
        last: The output projection.
    """

    def __init__(self, z_dim: int, grid: GridShape) -> None:
        super().__init__()
        latent_channels = math.ceil(z_dim / math.prod(grid))
        channels, kernel_size = _VECTOR_CHANNELS_AND_KERNEL_SIZE if grid == (1, 1) else _GRID_CHANNELS_AND_KERNEL_SIZE
        self.to_grid = VectorToGrid(grid)
        self.first = Linear(2 * latent_channels, channels)
        self.places = nn.Parameter(torch.zeros(math.prod(grid) * channels))
        self.times = Linear(2 * _TIME_FREQUENCY_COUNT, _BLOCK_COUNT * channels)
        self.blocks = nn.ModuleList(_ResidualBlock(channels, kernel_size) for _ in range(_BLOCK_COUNT))
        self.last = zero_parameters(Linear(channels, 3 * latent_channels))

    def forward(self, offsets: Tensor, velocity: Tensor, time: Tensor) -> Tensor:
        """Return the correction (N, z_dim) to the Gaussian's `velocity` at `offsets` (N, z_dim) and `time` (N, 1)."""
        angles = time * torch.arange(1, _TIME_FREQUENCY_COUNT + 1, device=time.device) * (math.pi / 2)
        time_features = torch.cat([angles.sin(), angles.cos()], 1).to(self.places)
        time_embeddings = self.times(time_features).chunk(_BLOCK_COUNT, 1)  # each (N, C)
        inputs = torch.cat([self.to_grid(offsets), self.to_grid(velocity)], 1).permute(0, 2, 3, 1)
        hidden = self.first(inputs.to(self.places))  # (N, H, W, C)
        hidden = hidden + self.places.view(hidden.shape[1:])
        for block, time_embedding in zip(self.blocks, time_embeddings, strict=True):
            hidden = block(hidden + time_embedding[:, None, None])
        outputs: Tensor = self.last(hidden).permute(0, 3, 1, 2).reshape(len(offsets), 3, -1)
        # Images differ from a Gaussian mostly in local contrast, which is hard to learn without multiplicative gains.
        bias, offset_gain, velocity_gain = outputs[:, :, : offsets.shape[1]].float().unbind(1)
        return bias + offset_gain * offsets + velocity_gain * velocity


class _ResidualBlock(nn.Module):
    """A pre-norm residual block over (N, H, W, C), with the absolute value as its activation.

    Attributes:
        nearby: The convolution, for local context.
        overall: The projection of the spatial mean, for global context.
        mixing: The output projection.
    """

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__()
        self.nearby = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2)
        self.overall = Linear(channels, channels)
        self.mixing = Linear(channels, channels)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        normalized = nn.functional.layer_norm(x, x.shape[-1:])
        local_features = self.nearby(normalized.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        global_features = self.overall(normalized.mean((1, 2), keepdim=True))
        residual: Tensor = self.mixing((local_features + global_features).abs())
        return x + residual


def create_flow_correction(z_dim: int, grid: GridShape, weights: dict[str, Tensor], seed: int = 0) -> FlowCorrection:
    """Create the network and load the state dict `weights`. If that is empty, the network is initialized by `seed`."""
    with temporary_seed(seed):
        correction = FlowCorrection(z_dim, grid)
    if weights:
        correction.load_state_dict(weights)
    return correction
